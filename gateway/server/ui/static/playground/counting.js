// Counts the draft's tokens as it is typed.

import { isTransient, requestJson } from "../lib/api.js";
import { useEffect, useMemo, useState } from "../lib/preact.js";
import { chatOf, textOf } from "./prompt.js";

export const PAGE_TOKENS = 1024; // The most that /ui/tokens shows from an engine.
const PAUSE_MS = 200;
const RETRY_MS = 3000;

/** `answer` is from /ui/tokens, with the spans from `offset` on. While `isStale`, it is for an earlier draft. */
export function useCount(model, draft, isChat, offset) {
  const { modelName, text, system, tools, turns, input } = draft;
  const [result, setResult] = useState({});
  const prompt = useMemo(() => {
    try {
      return { body: (isChat ? chatOf : textOf)(model, draft) };
    } catch (error) {
      return { error };
    }
  }, [model.name, model.window, modelName, isChat, text, system, tools, turns, input]);

  useEffect(() => {
    if (!prompt.body) return setResult({});
    const controller = new AbortController();
    const finish = (outcome) => controller.signal.aborted || setResult({ ...outcome, prompt, offset });
    const body = { ...prompt.body, span_offset: offset, span_limit: PAGE_TOKENS };
    async function count() {
      try {
        finish({ answer: await requestJson("ui/tokens", { body, signal: controller.signal }) });
      } catch (error) {
        finish({ error });
        if (isTransient(error) && !controller.signal.aborted) timer = setTimeout(count, RETRY_MS);
      }
    }
    let timer = setTimeout(count, PAUSE_MS);
    return () => {
      clearTimeout(timer);
      controller.abort();
    };
  }, [prompt, offset]);

  if (!prompt.body) return { error: prompt.error, isStale: false };
  return { ...result, isStale: result.prompt !== prompt || result.offset !== offset };
}

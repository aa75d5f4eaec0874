// Sends the chat and adds its answer to the conversation. It goes on while another view is open.

import { request, requestJson, withQuery } from "../lib/api.js";
import { Store } from "../lib/store.js";
import { commitInput, draft, editPrompt, newTurn } from "./draft.js";
import { awaitsAnswer, chatOf } from "./prompt.js";
import { addDelta, chunksOf, hasOutput } from "./stream.js";

const EXCERPT_TOKENS = 8; // On each side of the token that changed.

/** `answer` is the turn that is arriving. `error` is why the last one failed. */
export const sending = new Store({ answer: null, error: null });
let controller;

export const stop = () => controller?.abort();

export async function send(model) {
  if (sending.state.answer || !awaitsAnswer(draft.state)) return;
  let chat;
  try {
    chat = chatOf(model, draft.state);
  } catch (error) {
    return sending.update({ error });
  }
  commitInput();
  editPrompt({});
  controller = new AbortController();
  const answer = newTurn({ role: "assistant", content: "" }, { reasoning: "", facts: {} });
  sending.update({ answer, error: null });

  let error = null;
  try {
    await receive(chat, answer, controller.signal);
  } catch (failure) {
    if (controller.signal.aborted) answer.facts.finish = "stopped by you";
    else error = Object.assign(failure, { requestId: failure.requestId ?? answer.facts.requestId });
  }
  sending.update({ answer: null, error });
  if (hasOutput(answer) || answer.facts.usage) await keep(chat, answer);
}

async function receive(chat, answer, signal) {
  const { facts } = answer;
  const maximum = Number(draft.state.maxTokens) || undefined;
  const body = { ...chat, max_tokens: maximum, stream: true, stream_options: { include_usage: true } };
  const started = performance.now();
  const response = await request("v1/chat/completions", { body, signal });
  Object.assign(facts, factsOf(response.headers));
  for await (const { choices, usage, model, service_tier } of chunksOf(response)) {
    addDelta(answer, choices?.[0]?.delta ?? {});
    if (hasOutput(answer)) facts.firstTokenMs ??= performance.now() - started;
    facts.usage = usage ?? facts.usage;
    facts.finish = choices?.[0]?.finish_reason ?? facts.finish;
    facts.model = model ?? facts.model;
    facts.serviceTier = service_tier ?? facts.serviceTier;
    sending.update({ answer });
  }
}

function factsOf(headers) {
  const miss = headers.get("x-gateway-cache-miss");
  return {
    requestId: headers.get("x-request-id"),
    backend: headers.get("x-gateway-backend"),
    attempts: Number(headers.get("x-gateway-attempts")),
    queueMs: Number(headers.get("x-gateway-queue-ms")),
    miss: miss && Object.fromEntries(miss.split("; ").map((part) => part.split("="))),
  };
}

/** Adds the answer, an empty result for each tool call, and then the facts that take further requests. */
async function keep(chat, answer) {
  const calls = answer.message.tool_calls ?? [];
  const results = calls.map(({ id, function: { name } }) => newTurn({ role: "tool", tool_call_id: id, content: "" }, { name }));
  draft.update({ turns: [...draft.state.turns, answer, ...results] });

  const asked = draft.state;
  const [count, cost] = await Promise.all([countOf(chat, answer.facts), costOf(chat, answer.facts)]);
  const completed = (turn) => (turn.id === answer.id ? { ...turn, facts: { ...turn.facts, ...count, cost } } : turn);
  const isUnchanged = ["model", "system", "tools", "turns"].every((part) => asked[part] === draft.state[part]);
  const changedToken = count.excerpt && isUnchanged ? Number(answer.facts.miss.token) : null;
  draft.update({ turns: draft.state.turns.map(completed), changedToken });
}

/** The gateway's own count of the prompt and, after a cache miss, the tokens around the change. */
async function countOf(chat, { miss }) {
  const hasChanged = miss && miss.reason !== "rerouted";
  const offset = hasChanged ? Math.max(miss.token - EXCERPT_TOKENS, 0) : 0;
  const body = { ...chat, span_offset: offset, span_limit: hasChanged ? 2 * EXCERPT_TOKENS : 1 };
  const { count, source, spans } = await requestJson("ui/tokens", { body }).catch(() => ({}));
  // The header's position is among the local tokenizer's ids, even where those are only an estimate.
  return { count, source, excerpt: hasChanged && source !== "engine" && spans ? { offset, spans } : null };
}

async function costOf(chat, { usage, backend, model, serviceTier }) {
  if (!usage) return null;
  const path = withQuery("ui/cost", {
    model: chat.model,
    backend,
    answered_by: model,
    service_tier: serviceTier,
    input: usage.prompt_tokens,
    output: usage.completion_tokens,
    cached_input: usage.prompt_tokens_details?.cached_tokens,
    cache_write: usage.prompt_tokens_details?.cache_write_tokens,
  });
  return requestJson(path).catch(() => null);
}

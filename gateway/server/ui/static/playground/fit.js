// Whether a prompt fits. It follows the gateway's own rule, which is `_fit` in pipeline/preparation.py.

import { plural, whole } from "../lib/format.js";

/** `answer` is from /ui/tokens. Returns `{tone, verdict, detail, share}`, and `room` if Max tokens should be lowered to it. */
export function fitOf(answer, model, maxTokens) {
  const { count } = answer;
  const isEstimate = answer.source === "estimate";
  const tokens = `${isEstimate ? "About " : ""}${plural(count, "token")}`;
  // A request goes to any target that it fits, so the largest window decides.
  const windows = model.windows.length > 1 ? model.windows : [answer.max_model_len ?? model.window];
  const window = Math.max(...windows.filter(Boolean), 0);
  if (!window) return { tone: "", verdict: "Window unknown", detail: `${tokens}. The backend decides whether it fits.` };

  const [share, room] = [count / window, window - count];
  const size = `${tokens} of ${whole(window)}.`;
  const fit = (tone, verdict, more = "") => ({ tone, verdict, share, detail: `${size} ${more}`.trim() });
  if (room <= 0) {
    if (isEstimate) return fit("warn", "May not fit", "The count is an estimate, so the backend decides.");
    if (windows.includes(null)) return fit("warn", "May not fit", "It goes to a target whose window is unknown.");
    return fit("bad", "Does not fit", `It will be refused. Remove at least ${plural(1 - room, "token")}.`);
  }
  if (maxTokens > room) {
    if (model.clamps_max_tokens && !isEstimate) {
      return fit("warn", "Fits, with a shorter answer", `The gateway lowers Max tokens to ${whole(room)}.`);
    }
    return { ...fit("warn", "Max tokens does not fit", "The backend may refuse it, or cut the answer short."), room };
  }
  return isEstimate ? fit("", "Probably fits") : fit("good", "Fits");
}

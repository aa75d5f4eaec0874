// Whether a prompt fits. It follows the gateway's own rule, which is `_fit` in pipeline/preparation.py.

import { plural, whole } from "../lib/format.js";

/** `answer` is from /ui/tokens. Returns `{tone, verdict, detail, share}`, and `room` if Max tokens should be lowered to it. */
export function fitOf(answer, model, maxTokens) {
  const { count } = answer;
  const isEstimate = answer.source === "estimate";
  const tokens = `${isEstimate ? "About " : ""}${plural(count, "token")}`;
  const windows = model.windows.length > 1 ? model.windows : [answer.max_model_len ?? model.windows[0] ?? model.window];
  const window = windowFor(count, maxTokens, windows.filter(Boolean));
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
  if (windows[0] && window > windows[0]) {
    return fit("warn", "Needs a fallback", `With its answer, that is over the first target’s ${whole(windows[0])}.`);
  }
  return isEstimate ? fit("", "Probably fits") : fit("good", "Fits");
}

/** A request goes to the first target that holds its answer too, or else to the first that holds its prompt. */
function windowFor(count, maxTokens, windows) {
  const holding = (output) => windows.find((window) => count + output <= window);
  return holding(maxTokens || 1) ?? holding(1) ?? Math.max(...windows, 0);
}

// Says whether the prompt fits. It stands beside Send, so that it is seen first.

import { Badge, Bar } from "../components/values.js";
import { whole } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { draft } from "./draft.js";
import { fitOf } from "./fit.js";

export function Meter({ count: { answer, error, isStale }, model, maxTokens }) {
  let fit = { detail: isStale ? "Counting…" : "Nothing to count yet." };
  if (error?.code === "blocked_by_guardrail") fit = { tone: "bad", verdict: "Blocked", detail: error.message };
  else if (error) fit = { tone: "warn", verdict: "No count", detail: error.message };
  else if (answer) fit = fitOf(answer, model, maxTokens);
  const lower = () => draft.update({ maxTokens: String(fit.room) });
  return html`
    <div class="meter ${fit.tone ?? ""}" role="status" aria-label="Fit" aria-busy=${isStale}>
      <p>
        ${fit.verdict && html`<${Badge} tone=${fit.tone}>${fit.verdict}<//>`} <span>${fit.detail}</span>${" "}
        ${fit.room && html`<button type="button" class="link" onClick=${lower}>Lower it to ${whole(fit.room)}</button>`}
      </p>
      <${Bar} share=${fit.share ?? 0} tone=${fit.tone} />
    </div>
  `;
}

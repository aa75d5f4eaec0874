// Each guardrail's checks. One that fails under `on_failure: allow` causes no error, so it shows only here.

import { Table } from "../components/table.js";
import { Detail } from "../components/values.js";
import { whole } from "../lib/format.js";
import { html } from "../lib/preact.js";

const ON_FAILURE = { allow: "goes on unchecked", deny: "is refused" };

export function Guardrails({ guardrails, totals }) {
  const checks = (label, result, tone = "") => ({
    label,
    kind: "number",
    cell({ name }) {
      const count = totals[name]?.[result] ?? 0;
      return html`<span class=${count ? tone : ""}>${whole(count)}</span>`;
    },
  });
  const columns = [
    { label: "Guardrail", cell: ({ name, check }) => html`${name}<${Detail}>checks the ${check.join(" and the ")}<//>` },
    checks("Passed", "passed"),
    checks("Rewritten", "rewritten"),
    checks("Blocked", "blocked"),
    checks("Failed", "failed", "bad"),
    { label: "If it fails", kind: "wide", cell: ({ on_failure }) => `The request ${ON_FAILURE[on_failure]}` },
  ];
  return html`<div class="card"><${Table} label="Guardrails" columns=${columns} rows=${guardrails} /></div>`;
}

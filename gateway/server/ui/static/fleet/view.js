// The fleet: traffic, replicas, models, guardrails and backends, as they are now.

import { Empty, Loading, Problem } from "../components/states.js";
import { Table } from "../components/table.js";
import { moment, plural, totalCost, whole } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { useStore } from "../lib/store.js";
import { Guardrails } from "./guardrails.js";
import { Model } from "./models.js";
import { Replicas, replicasOf } from "./replicas.js";
import { statusStore } from "./status.js";
import { Traffic } from "./traffic.js";

export function Fleet({ session }) {
  const { status, samples, error } = useStore(statusStore);
  if (!session.admin) {
    return html`<${Empty} title="This view needs an admin">The fleet is shown to keys with <code>admin: true</code>.<//>`;
  }
  if (!status) return error ? html`<${Problem} error=${error} />` : html`<${Loading} />`;

  const { time, workers, models, backends, guardrails, totals } = status;
  const isStale = Boolean(error);
  const replicas = replicasOf(backends, isStale);
  const live = { samples, isStale };
  return html`
    <h1>Fleet</h1>
    ${isStale
      ? html`<p class="notice warn" role="alert">The present state is unknown, and the totals are from ${moment(1000 * time)}. ${error.status && error.message}</p>`
      : warningsOf(totals).map((text) => html`<p class="notice bad" role="alert">${text}</p>`)}
    <${Traffic} totals=${totals} replicas=${replicas} ...${live} />
    <h2>Replicas</h2>
    ${replicas.length ? html`<${Replicas} replicas=${replicas} now=${!isStale && time} />` : html`<${Empty} title="No backend is configured" />`}
    <h2>Models</h2>
    ${models.map((model) => html`<${Model} key=${model.name} model=${model} totals=${totals.models[model.name]} ...${live} />`)}
    ${guardrails.length > 0 && html`<h2>Guardrails</h2><${Guardrails} guardrails=${guardrails} totals=${totals.guardrails} />`}
    ${backends.length > 0 && html`<h2>Backends</h2><${Backends} backends=${backends} totals=${totals.backends} />`}
    <p class="muted small">
      Totals run from the gateway’s start, and charts cover the last two minutes that this tab was open. An error is a
      request that was refused, or that failed after every retry. Running, waiting and KV use come from an engine’s
      metrics, which are read under <code>balance: tokens</code>.
      ${workers > 1 && ` Replicas are shown as one of the ${workers} workers sees them.`}
    </p>
  `;
}

const warningsOf = ({ last_reload_successful, database_up, ledger_rows_dropped }) =>
  [
    last_reload_successful === false &&
      "The last reload of the configuration failed, so the one before it is still in force. The log says why, and so does gateway check.",
    database_up === false && "The database is down. Keys that are loaded keep working, and the ledger’s rows wait.",
    ledger_rows_dropped > 0 && `The ledger has lost ${plural(ledger_rows_dropped, "row")}.`,
  ].filter(Boolean);

function Backends({ backends, totals }) {
  const sum = (label, field) => ({ label, kind: "number", cell: ({ name }) => whole(totals[name]?.[field] ?? 0) });
  const columns = [
    { label: "Backend", cell: ({ name }) => name },
    { label: "Replicas", kind: "number", cell: ({ replicas }) => replicas.length },
    sum("Tokens in", "input_tokens"),
    sum("Tokens out", "output_tokens"),
    { label: "Cost", kind: "number", cell: ({ name }) => totalCost(totals[name]) },
  ];
  return html`<div class="card"><${Table} label="Backends" columns=${columns} rows=${backends} /></div>`;
}

// What a caller that is no admin may know: its own key or team, and what is left of the limits.

import { Empty, Loaded } from "../components/states.js";
import { Table } from "../components/table.js";
import { Facts, known } from "../components/values.js";
import { useJson } from "../lib/fetching.js";
import { moment, whole } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { OwnBudgets } from "../usage/own-budgets.js";

const COLUMNS = [
  { label: "Limit", cell: ({ type }) => type.replaceAll("_", " ") },
  { label: "Of", cell: ({ scope, name }) => `the ${scope} ${name}` },
  { label: "Model", cell: ({ model }) => model ?? "all" },
  { label: "Allowed", kind: "number", cell: ({ limit }) => whole(limit) },
  { label: "Left", kind: "number", cell: ({ remaining }) => known(remaining, whole) },
];

export const Own = ({ kind, session }) => html`
  <h1>Your ${kind}</h1>
  <${Loaded} resource=${useJson("v1/usage")}>${(own) => html`<${Details} kind=${kind} own=${own} session=${session} />`}<//>
`;

function Details({ kind, own, session }) {
  if (kind === "team" && !own.team) return html`<${Empty} title="Your key is in no team" />`;
  // A key is held to its team's limits too.
  const applies = ({ scope }) => kind === "key" || scope === "team";
  const limits = own.limits.filter(applies);
  const ofKey = {
    Key: own.key,
    User: own.user,
    Expires: own.expires && moment(own.expires),
    Models: session.models.map((model) => model.name).join(", ") || "none",
  };
  return html`
    <div class="card"><${Facts} items=${{ ...(kind === "key" && ofKey), Team: own.team }} /></div>
    <${OwnBudgets} budgets=${own.budgets.filter(applies)} />
    ${limits.length > 0 && html`<div class="card"><${Table} label="Limits" columns=${COLUMNS} rows=${limits} /></div>`}
  `;
}

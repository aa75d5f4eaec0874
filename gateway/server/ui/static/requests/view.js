// Finds requests in the ledger. A search by id shows each match in full.

import { Field, SearchForm } from "../components/controls.js";
import { Empty, Loaded, NeedsDatabase } from "../components/states.js";
import { Table } from "../components/table.js";
import { Detail } from "../components/values.js";
import { linkTo } from "../lib/address.js";
import { withQuery } from "../lib/api.js";
import { useJson } from "../lib/fetching.js";
import { duration, moment, whole } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { costOf, RequestDetail, Status } from "./detail.js";

const PAGE_SIZE = 50;
const CHAT_ROUTE = "/v1/chat/completions"; // The list names only the other routes.

export const Requests = (props) => html`<${NeedsDatabase} session=${props.session}><${Search} ...${props} /><//>`;

function Search({ session: { admin }, parameters }) {
  const resource = useJson(withQuery(admin ? "admin/requests" : "v1/requests", { ...parameters, limit: PAGE_SIZE }));
  const field = (label, name, attributes) => html`
    <${Field} label=${label}><input name=${name} spellcheck=${false} autocomplete="off" ...${attributes} /><//>
  `;
  return html`
    <h1>${admin ? "Requests" : "Your requests"}</h1>
    <${SearchForm} view="requests" parameters=${parameters} onRepeat=${resource.reload} action="Search">
      ${field("Request id", "request_id")} ${admin && field("Key", "key")} ${admin && field("Team", "team")} ${field("Model", "model")}
      ${field("Status", "status", { placeholder: "429, or failed", list: "statuses" })}
      <datalist id="statuses">${["failed", 200, 400, 401, 429, 502, 503].map((status) => html`<option value=${status} />`)}</datalist>
    <//>
    <${Loaded} resource=${resource}>${(page) => html`<${Results} page=${page} parameters=${parameters} admin=${admin} />`}<//>
  `;
}

function Results({ page: { data, next }, parameters, admin }) {
  if (!data.length) {
    return html`<${Empty} title="No request matches">A request appears within a second of its end, and stays for <code>keep_requests</code>.<//>`;
  }
  const link = (text, cursor) => html`<a class="button" href=${linkTo("requests", { ...parameters, cursor })}>${text}</a>`;
  return html`
    ${parameters.request_id && data.every((request) => request.request_id === parameters.request_id)
      ? data.map((request) => html`<${RequestDetail} request=${request} />`)
      : html`<div class="card"><${Table} label="Requests" columns=${columnsFor(admin)} rows=${data} /></div>`}
    <div class="row end">${parameters.cursor && link("Newest", null)} ${next && link("Older", next)}</div>
  `;
}

const columnsFor = (admin) => [
  { label: "Time", cell: ({ time, request_id }) => html`<a class="nowrap" href=${linkTo("requests", { request_id })}>${moment(time)}</a>` },
  { label: "Status", cell: ({ status }) => html`<${Status} status=${status} />` },
  admin && { label: "Key", cell: ({ key, team }) => key && html`${key}<${Detail}>${team}<//>` },
  { label: "Model", cell: ({ model, route }) => html`${model}<${Detail}>${route !== CHAT_ROUTE && route}<//>` },
  { label: "Backend", cell: ({ backend, attempts }) => backend && html`${backend}<${Detail}>${attempts > 1 && `${attempts} attempts`}<//>` },
  { label: "Duration", kind: "number", cell: ({ duration_ms }) => duration(duration_ms) },
  { label: "Tokens in", kind: "number", cell: ({ input_tokens }) => input_tokens !== null && whole(input_tokens) },
  { label: "Tokens out", kind: "number", cell: ({ output_tokens }) => output_tokens !== null && whole(output_tokens) },
  { label: "Cost", kind: "number", cell: costOf },
  { label: "Error", kind: "wide", cell: ({ error }) => error },
];

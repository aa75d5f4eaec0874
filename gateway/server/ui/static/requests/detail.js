// One request of the ledger, with each of its attempts.

import { Table } from "../components/table.js";
import { Badge, Facts } from "../components/values.js";
import { dollars, duration, moment, whole } from "../lib/format.js";
import { html } from "../lib/preact.js";

const CLIENT_LEFT = 499;

export function Status({ status }) {
  const tone = status < 400 ? "good" : status < 500 ? "warn" : "bad";
  return html`<${Badge} tone=${tone}>${status}${status === CLIENT_LEFT && " client left"}<//>`;
}

export const costOf = ({ cost_usd, unpriced }) => (cost_usd !== null ? dollars(cost_usd) : unpriced ? "no price" : null);

export function RequestDetail({ request }) {
  const shown = (field, format) => request[field] !== null && format(request[field]);
  const items = {
    Time: moment(request.time),
    Route: request.route,
    Model: request.model,
    Key: request.key,
    Team: request.team,
    User: request.user,
    Client: request.client,
    Streamed: request.stream && "yes",
    Queue: shown("queue_ms", duration),
    "First token": shown("first_token_ms", duration),
    Duration: shown("duration_ms", duration),
    "Tokens in": shown("input_tokens", whole),
    Cached: shown("cached_input_tokens", whole),
    "Written to cache": shown("cache_write_tokens", whole),
    "Tokens out": shown("output_tokens", whole),
    Reasoning: shown("reasoning_tokens", whole),
    Usage: request.usage_estimated && "estimated",
    Cost: costOf(request),
    "Cache miss": request.cache_miss,
    Trace: request.trace_id,
  };
  const columns = [
    { label: "Attempt", cell: (_, position) => `Attempt ${position + 1}` },
    { label: "Backend", cell: ({ backend }) => backend },
    { label: "Status", cell: ({ status }) => html`<${Status} status=${status} />` },
    { label: "Error", kind: "wide", cell: ({ error }) => error },
  ];
  return html`
    <article class="card request" aria-label="Request ${request.request_id}">
      <header><h2><code>${request.request_id}</code></h2><${Status} status=${request.status} /> ${request.error}</header>
      <${Facts} items=${items} />
      ${request.tried?.length
        ? html`<${Table} label="Attempts" columns=${columns} rows=${request.tried} />`
        : html`<footer class="muted">No backend was called.</footer>`}
    </article>
  `;
}

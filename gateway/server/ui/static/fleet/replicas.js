// Each replica's state and load, the worst first.

import { Table } from "../components/table.js";
import { Badge, Detail, known } from "../components/values.js";
import { ago, joined, moment, percent, whole } from "../lib/format.js";
import { html, useState } from "../lib/preact.js";

const FIRST_ROWS = 12;
const TONES = { failing: "bad", unstable: "warn", "cooling down": "warn", unknown: "", drained: "", reachable: "", up: "good" };
const rank = (replica) => Object.keys(TONES).indexOf(replica.state);
const NOT_KNOWN = { state: "unknown", cool_downs: [], in_flight: null, load: null, cache_hit_rate: null };

/** A status that `isStale` says nothing about the present. */
export function replicasOf(backends, isStale) {
  const described = (backend) => backend.replicas.map((replica) => ({ ...replica, backend, ...(isStale && NOT_KNOWN) }));
  return backends.flatMap(described).sort((one, other) => rank(one) - rank(other));
}

export function Replicas({ replicas, now }) {
  const [showsAll, setShowsAll] = useState(false);
  const number = (label, cell) => ({ label, cell, kind: "number" });
  const columns = [
    { label: "Replica", cell: ({ backend, address }) => html`${backend.name}<${Detail}>${joined(backend.type, address ?? backend.origin)}<//>` },
    { label: "State", cell: (replica) => html`<${State} ...${replica} />` },
    number("Calls", ({ calls }) => whole(calls)),
    number("Failed", ({ failures }) => html`<span class=${failures ? "bad" : ""}>${whole(failures)}</span>`),
    number("In flight", ({ in_flight }) => known(in_flight, whole)),
    number("Running", ({ load }) => known(load?.running, whole)),
    number("Waiting", ({ load }) => known(load?.waiting, whole)),
    number("KV use", ({ load }) => known(load?.kv_usage, percent)),
    number("Cache hits", ({ cache_hit_rate }) => known(cache_hit_rate, percent)),
    { label: "Last error", kind: "wide", cell: ({ last_error }) => last_error && html`<${LastError} ...${last_error} now=${now} />` },
  ];
  const keyOf = ({ backend, address }) => `${backend.name} ${address}`;
  return html`
    <div class="card">
      <${Table} label="Replicas" columns=${columns} rows=${showsAll ? replicas : replicas.slice(0, FIRST_ROWS)} keyOf=${keyOf} />
      ${replicas.length > FIRST_ROWS &&
      html`<footer><button onClick=${() => setShowsAll(!showsAll)}>${showsAll ? "Show fewer" : `Show all ${replicas.length}`}</button></footer>`}
    </div>
  `;
}

const State = ({ state, cool_downs }) => html`
  <${Badge} tone=${TONES[state]}>${state}<//>
  ${cool_downs.map(({ model, seconds, status }) => html`<${Detail}>${model}: ${Math.ceil(seconds)} s left after a ${status}<//>`)}
`;

const LastError = ({ time, status, code, message, now }) => html`
  <div class="last-error">
    ${joined(status, code)}${" · "}
    <time class="muted" datetime=${new Date(1000 * time).toISOString()} title=${moment(1000 * time)}>
      ${now ? ago(now - time) : moment(1000 * time)}
    </time>
    <${Detail}>${message}<//>
  </div>
`;

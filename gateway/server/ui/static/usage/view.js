// Spend and tokens over time, by team, key or model.

import { Budget } from "../components/budget.js";
import { Field, SearchForm, Segments } from "../components/controls.js";
import { Empty, Loaded, NeedsDatabase, Problem } from "../components/states.js";
import { Table } from "../components/table.js";
import { Detail, Tile } from "../components/values.js";
import { goTo, linkTo } from "../lib/address.js";
import { download, withQuery } from "../lib/api.js";
import { useJson } from "../lib/fetching.js";
import { compact, percent, plural, totalCost, unpricedNote, whole } from "../lib/format.js";
import { html, useState } from "../lib/preact.js";
import { UsageChart } from "./chart.js";
import { OwnBudgets } from "./own-budgets.js";

const GROUPS = { team: "Team", key: "Key", model: "Model" };
const MEASURES = { cost: "Spend", tokens: "Tokens", requests: "Requests" };
const NEXT_GROUP = { team: "key", key: "model", model: "key" };

export const Usage = (props) => html`<${NeedsDatabase} session=${props.session}><${UsageReport} ...${props} /><//>`;

function UsageReport({ session, parameters }) {
  const today = new Date().toISOString().slice(0, 10);
  const defaults = { from: `${today.slice(0, 8)}01`, to: today, by: session.admin ? "team" : "model", measure: "cost" };
  const query = { ...defaults, ...parameters };
  const resource = useJson(withQuery("ui/usage", query));
  const [downloadError, setDownloadError] = useState(null);
  const change = (changes) => goTo("usage", { ...parameters, ...changes });

  function downloadCsv() {
    setDownloadError(null);
    download(withQuery("ui/usage", { ...query, format: "csv" }), `usage-${query.from}-to-${query.to}.csv`).catch(setDownloadError);
  }
  const filter = (name) => html`
    <a class="chip" href=${linkTo("usage", { ...parameters, [name]: null })} title="Remove this filter">${name}: ${query[name]} ×</a>
  `;
  return html`
    <div class="row spread">
      <h1>${session.admin ? "Usage" : "Your usage"}</h1>
      <button onClick=${downloadCsv}>Download CSV</button>
    </div>
    <div class="filters">
      <${SearchForm} view="usage" parameters=${query} onRepeat=${resource.reload} action="Show">
        <${Field} label="From (UTC)"><input type="date" name="from" required /><//>
        <${Field} label="To"><input type="date" name="to" required /><//>
      <//>
      ${session.admin && html`<${Segments} label="Group by" options=${GROUPS} value=${query.by} onChange=${(by) => change({ by })} />`}
      <${Segments} label="Measure" options=${MEASURES} value=${query.measure} onChange=${(measure) => change({ measure })} />
      ${Object.keys(GROUPS).filter((name) => query[name]).map(filter)}
    </div>
    <${Problem} error=${downloadError} />
    ${!session.admin && html`<${CallersBudgets} />`}
    <${Loaded} resource=${resource}>${(report) => html`<${Report} report=${report} session=${session} parameters=${parameters} />`}<//>
  `;
}

const CallersBudgets = () => html`<${OwnBudgets} budgets=${useJson("v1/usage").data?.budgets} />`;

function Report({ report, session, parameters }) {
  const { by, rows, row_count: count, days } = report;
  if (!count) return html`<${Empty} title="No usage on these days">A request appears here within a second of its end.<//>`;

  const nameOf = (row) => row[by] ?? `no ${by}`;
  const narrowed = (row) => linkTo("usage", { ...parameters, [by]: row[by], by: NEXT_GROUP[by] });
  const sum = (label, field) => ({ label, kind: "number", cell: (row) => whole(row[field]) });
  const columns = [
    { label: GROUPS[by], cell: (row) => (row[by] && session.admin ? html`<a href=${narrowed(row)}>${row[by]}</a>` : nameOf(row)) },
    { label: "Spend", kind: "number", cell: (row) => html`${totalCost(row)}<${Detail}>${unpricedNote(row)}<//>` },
    sum("Requests", "requests"),
    sum("Tokens in", "input_tokens"),
    sum("Cached", "cached_input_tokens"),
    sum("Tokens out", "output_tokens"),
    rows.some((row) => row.budget) && { label: "Budget", kind: "wide", cell: (row) => html`<${Budget} budget=${row.budget} />` },
  ];
  return html`
    <${Totals} days=${days} />
    <${UsageChart} report=${report} nameOf=${nameOf} tokensLink=${linkTo("usage", { ...parameters, measure: "tokens" })} />
    <div class="card">
      <${Table} label="Usage by ${by}" columns=${columns} rows=${rows} />
      ${count > rows.length && html`<footer class="muted">The largest ${rows.length} of ${whole(count)}. The CSV has them all.</footer>`}
    </div>
  `;
}

function Totals({ days }) {
  const fields = Object.keys(days[0] ?? {}).filter((field) => field !== "day");
  const all = Object.fromEntries(fields.map((field) => [field, days.reduce((sum, day) => sum + day[field], 0)]));
  const estimated = all.estimated_requests > 0 && `${plural(all.estimated_requests, "request")} with estimated usage`;
  const cached = all.cached_input_tokens > 0 && `${percent(all.cached_input_tokens / all.input_tokens)} cached`;
  return html`
    <dl class="card tiles" aria-label="Totals">
      <${Tile} label="Spend" value=${totalCost(all)} detail=${unpricedNote(all)} />
      <${Tile} label="Requests" value=${compact(all.requests)} detail=${estimated} />
      <${Tile} label="Tokens in" value=${compact(all.input_tokens)} detail=${cached} />
      <${Tile} label="Tokens out" value=${compact(all.output_tokens)} />
    </dl>
  `;
}

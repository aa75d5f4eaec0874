// A stacked bar for each day: the largest few rows of the report, and the rest.

import { compact, dollars, whole } from "../lib/format.js";
import { html, useState } from "../lib/preact.js";

const DAY_MS = 86_400_000;
const MEASURES = {
  cost: { of: (total) => total.cost_usd, exact: dollars, short: dollars },
  tokens: { of: (total) => total.input_tokens + total.output_tokens, exact: whole, short: compact },
  requests: { of: (total) => total.requests, exact: whole, short: compact },
};

export function UsageChart({ report, nameOf, tokensLink }) {
  const [chosen, setChosen] = useState(null);
  const measure = MEASURES[report.measure];
  const days = daysOf(report, measure);
  const peak = Math.max(...days.map((day) => day.total));
  if (!peak && report.measure === "cost") {
    return html`<p class="card empty muted">There is no spend to chart. <a href=${tokensLink}>Chart the tokens</a></p>`;
  }
  if (!peak) return html`<p class="card empty muted">There are no tokens to chart.</p>`;

  const names = report.series.map((_, position) => nameOf(report.rows[position]));
  if (report.row_count > names.length) names.push("Others");
  const top = roundedUp(peak);
  const day = days[chosen];
  const amountOf = (position) => (day ? day.parts[position] : days.reduce((sum, each) => sum + each.parts[position], 0));

  function onKeyDown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    setChosen(day ? Math.min(Math.max(chosen + step, 0), days.length - 1) : days.length - 1);
  }
  const column = ({ parts }, position) => html`
    <div class=${position === chosen ? "chosen" : ""} onPointerEnter=${() => setChosen(position)}>
      ${parts.map((value, series) => value > 0 && html`<div class="series-${series}" style=${{ height: `${(100 * value) / top}%` }} />`)}
    </div>
  `;
  return html`
    <figure class="card chart">
      <div class="y-axis" aria-hidden="true">${[top, top / 2, 0].map((value) => html`<span>${measure.short(value)}</span>`)}</div>
      <div
        class="columns"
        role="group"
        tabindex="0"
        aria-label="Chart by day. The arrow keys choose a day."
        onKeyDown=${onKeyDown}
        onBlur=${() => setChosen(null)}
        onMouseLeave=${() => setChosen(null)}
      >
        ${days.map(column)}
      </div>
      <div class="x-axis" aria-hidden="true"><span>${report.from}</span><span>${report.to}</span></div>
      <figcaption aria-live="polite">
        <strong>${day?.date ?? "All days"}</strong>
        ${names.map((name, position) => html` <span><i class="series-${position}" />${name} <span class="muted">${measure.exact(amountOf(position))}</span></span>`)}
      </figcaption>
    </figure>
  `;
}

/** Every day of the report, those without usage too. The last of a day's parts is the rest. */
function daysOf({ from, to, days, series }, measure) {
  const byDate = (totals) => new Map(totals.map((total) => [total.day, measure.of(total)]));
  const [all, ...largest] = [days, ...series].map(byDate);
  return Array.from({ length: (Date.parse(to) - Date.parse(from)) / DAY_MS + 1 }, (_, position) => {
    const date = new Date(Date.parse(from) + position * DAY_MS).toISOString().slice(0, 10);
    const total = all.get(date) ?? 0;
    const parts = largest.map((amounts) => amounts.get(date) ?? 0);
    return { date, total, parts: [...parts, Math.max(total - parts.reduce((sum, part) => sum + part, 0), 0)] };
  });
}

/** To one significant digit that halves neatly. */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [2, 3, 4, 6, 8, 10].find((factor) => factor * unit >= value);
}

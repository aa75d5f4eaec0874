// The gateway's totals since its start, and their present rates.

import { Tile } from "../components/values.js";
import { compact, dollars, joined, totalCost, unpricedNote, whole } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { Sparkline } from "./sparkline.js";
import { lately, perSecond, pointsOf } from "./status.js";

const eachSecond = (rate) => `${compact(rate)}/s`;
const eachHour = (rate) => `${dollars(rate * 3600)}/h`;

export function Traffic({ totals, replicas, samples, isStale }) {
  function tile(label, field, { value = compact(totals.all[field]), format = eachSecond, note } = {}) {
    const rate = isStale ? null : lately(samples, perSecond(field));
    return html`
      <${Tile} label=${label} value=${value} detail=${joined(rate !== null && format(rate), note)}>
        <${Sparkline} label=${label} points=${pointsOf(samples, perSecond(field))} format=${format} />
      <//>
    `;
  }
  const { without_model: refused, cost_usd: cost } = totals.all;
  return html`
    <dl class="card tiles" aria-label="Traffic">
      <${ReplicasUp} replicas=${replicas} isStale=${isStale} />
      ${tile("Requests", "requests")}
      ${tile("Errors", "errors", { note: refused && `${whole(refused)} reached no model` })}
      ${tile("Tokens in", "input_tokens")} ${tile("Tokens out", "output_tokens")}
      ${tile("Cost", "cost_usd", { value: totalCost(totals.all), format: cost ? eachHour : () => "", note: unpricedNote(totals.all) })}
    </dl>
  `;
}

function ReplicasUp({ replicas, isStale }) {
  if (isStale) return html`<${Tile} label="Replicas up" value="unknown" />`;
  const { up = [], reachable = [], ...others } = Object.groupBy(replicas, (replica) => replica.state);
  const detail = joined(...Object.entries(others).map(([state, { length }]) => `${length} ${state}`), reachable.length && `${reachable.length} only probed`);
  return html`<${Tile} label="Replicas up" value="${up.length + reachable.length} of ${replicas.length}" tone=${others.failing ? "bad" : ""} detail=${detail} />`;
}

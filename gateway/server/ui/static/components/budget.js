// How much of a budget is spent.

import { dollars, moment } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { Bar, Detail, known } from "./values.js";

const NEARLY_SPENT = 0.8;
const PERIODS = { day: "today", week: "this week", month: "this month" };

export function Budget({ budget }) {
  if (!budget) return null;
  const { usd, per, spent_usd: spent, resets } = budget;
  const share = spent / usd;
  const tone = share >= 1 ? "bad" : share >= NEARLY_SPENT ? "warn" : "";
  return html`
    <div class="budget" title="It resets at ${moment(resets)}.">
      <span class=${tone}>${known(spent, dollars)} of ${dollars(usd)} ${PERIODS[per]}</span>
      <${Bar} share=${share} tone=${tone} />
      <${Detail}>${share >= 1 && `Used up until ${moment(resets)}`}<//>
    </div>
  `;
}

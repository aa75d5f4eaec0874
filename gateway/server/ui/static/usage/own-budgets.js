// The budgets that the caller's own requests are held to.

import { Budget } from "../components/budget.js";
import { html } from "../lib/preact.js";

/** `budgets` is from /v1/usage. */
export function OwnBudgets({ budgets }) {
  if (!budgets?.length) return null;
  const tile = (budget) => html`<div><dt>Budget of the ${budget.scope} ${budget.name}</dt><dd><${Budget} budget=${budget} /></dd></div>`;
  return html`<dl class="card tiles" aria-label="Your budgets">${budgets.map(tile)}</dl>`;
}

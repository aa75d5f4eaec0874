// Small pieces that show one value.

import { html } from "../lib/preact.js";

/** `tone` is good, warn or bad. Without one it is grey. */
export const Badge = ({ tone = "", title, children }) => html`<span class="badge ${tone}" title=${title}>${children}</span>`;

export const Detail = ({ children }) => (children ? html`<div class="detail">${children}</div>` : null);

/** The formatted value, or the word "unknown". */
export const known = (value, format) => (value == null ? html`<span class="muted">unknown</span>` : format(value));

/** `share` runs from 0 to 1. The text beside the bar says the same, so a screen reader skips it. */
export const Bar = ({ share, tone = "" }) => html`
  <div class="bar ${tone}" aria-hidden="true"><div style=${{ width: `${100 * Math.min(share, 1)}%` }} /></div>
`;

/** One figure in a `<dl class="tiles">`. */
export const Tile = ({ label, value, detail, tone = "", children }) => html`
  <div>
    <dt>${label}</dt>
    <dd><strong class=${tone}>${value}</strong><${Detail}>${detail}<//>${children}</dd>
  </div>
`;

/** `items` maps each label to its value. Those without a value are left out. */
export function Facts({ items }) {
  const shown = Object.entries(items).filter(([, value]) => value != null && value !== false && value !== "");
  return html`<dl class="facts">${shown.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}</dl>`;
}

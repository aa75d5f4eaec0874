// A table whose rows become blocks on a phone.

import { html } from "../lib/preact.js";

/**
 * A column is `{label, cell, kind}`, where `cell` takes a row. `kind` is "number", or "wide" for a cell that
 * takes a whole line on a phone. The first column names the row. Columns that are false are left out.
 */
export function Table({ label, columns, rows, keyOf }) {
  const shown = columns.filter(Boolean);
  const [first, ...others] = shown;
  const line = (row, position) => html`
    <tr key=${keyOf?.(row)}>
      <th scope="row">${first.cell(row, position)}</th>
      ${others.map(({ label, cell, kind }) => html`<td class=${kind} data-label=${label}>${cell(row)}</td>`)}
    </tr>
  `;
  return html`
    <div class="table">
      <table aria-label=${label}>
        <thead><tr>${shown.map(({ label, kind }) => html`<th scope="col" class=${kind}>${label}</th>`)}</tr></thead>
        <tbody>${rows.map(line)}</tbody>
      </table>
    </div>
  `;
}

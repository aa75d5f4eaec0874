// What a view shows in place of its data.

import { isTransient } from "../lib/api.js";
import { html } from "../lib/preact.js";
import { askForKey } from "../session.js";

export const Loading = () => html`<p class="empty muted" role="status">Loading…</p>`;

export const Empty = ({ title, children }) => html`
  <div class="card empty">
    <h2>${title}</h2>
    ${children && html`<p class="muted">${children}</p>`}
  </div>
`;

export const Problem = ({ error, onRetry, children }) =>
  error &&
  html`
    <p class="notice bad" role="alert">
      <span>${error.message}</span>
      ${children} ${onRetry && html`<button onClick=${onRetry}>Try again</button>`}
    </p>
  `;

/** `resource` comes from `useJson`, and the child is a function of its data. */
export function Loaded({ resource: { data, error, isLoading, reload }, children }) {
  if (error) return html`<${Problem} error=${error} onRetry=${isTransient(error) && reload} />`;
  if (!data) return html`<${Loading} />`;
  return html`<div class="stack" aria-busy=${isLoading}>${children(data)}</div>`;
}

/** Shows its children only to a caller with a key, on a gateway with a database. */
export function NeedsDatabase({ session, children }) {
  if (!session.database) {
    return html`
      <${Empty} title="This view needs a database">
        To turn it on, add <code>database: gateway.db</code> to the configuration file and restart the gateway.
        Callers then need a key, and <code>gateway keys create ops --manage</code> makes the first.
      <//>
    `;
  }
  if (session.key) return children;
  return html`<${Empty} title="This view needs a key"><button onClick=${() => askForKey(true)}>Enter a key</button><//>`;
}

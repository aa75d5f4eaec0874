// The page's frame: the navigation, the key, and the view that the address names.

import { Empty, Loading, Problem } from "./components/states.js";
import { refreshStatus, STATUS_INTERVAL_MS } from "./fleet/status.js";
import { Fleet } from "./fleet/view.js";
import { KeyForm } from "./key-form.js";
import { NewSecret } from "./keys/secret.js";
import { Keys, Teams } from "./keys/view.js";
import { address, linkTo } from "./lib/address.js";
import { usePolling } from "./lib/fetching.js";
import { html, render, useEffect } from "./lib/preact.js";
import { useStore } from "./lib/store.js";
import { Playground } from "./playground/view.js";
import { Requests } from "./requests/view.js";
import { askForKey, leave, refreshSession, sessionStore } from "./session.js";
import { Usage } from "./usage/view.js";

const SESSION_INTERVAL_MS = 5000;
const VIEWS = new Map([
  ["playground", { title: "Playground", View: Playground }],
  ["fleet", { title: "Fleet", View: Fleet }],
  ["usage", { title: "Usage", View: Usage }],
  ["requests", { title: "Requests", View: Requests }],
  ["keys", { title: "Keys", View: Keys }],
  ["teams", { title: "Teams", View: Teams }],
]);
const NOT_FOUND = { title: "Not found", View: () => html`<${Empty} title="There is no view at this address" />` };

function App() {
  const { session, error, asksForKey, keyError } = useStore(sessionStore);
  const { view, parameters } = useStore(address);
  const { title, View } = VIEWS.get(view) ?? NOT_FOUND;
  const isOpen = Boolean(session) && !session.needs_key && !asksForKey;

  usePolling(refreshSession, SESSION_INTERVAL_MS);
  // In every view, so that the fleet's charts already have a history when it is opened.
  usePolling(refreshStatus, STATUS_INTERVAL_MS, isOpen && session.admin);
  useEffect(() => {
    document.title = `${title} · Token Gateway`;
    scrollTo(0, 0);
  }, [view]);

  return html`
    <header class="masthead">
      <span class="brand"><img src="ui/icon.svg" alt="" width="20" height="20" />Token Gateway</span>
      ${isOpen && html`<${Navigation} current=${view} /><${Caller} session=${session} />`}
    </header>
    <main>
      <${Problem} error=${error} />
      ${!session && !error && html`<${Loading} />`}
      ${session && !isOpen && html`<${KeyForm} error=${keyError} isOptional=${!session.needs_key} />`}
      ${isOpen && html`<${View} session=${session} parameters=${parameters} />`}
    </main>
    <${NewSecret} />
  `;
}

function Navigation({ current }) {
  const link = ([view, { title }]) =>
    html`<a href=${linkTo(view)} aria-current=${view === current && "page"}>${title}</a>`;
  return html`<nav aria-label="Views">${[...VIEWS].map(link)}</nav>`;
}

function Caller({ session }) {
  if (!session.key) {
    return session.database && html`<button class="quiet caller" onClick=${() => askForKey(true)}>Enter a key</button>`;
  }
  return html`
    <div class="caller">
      <span class="muted">${session.user ?? session.key}</span>
      <button class="quiet" onClick=${leave}>Forget key</button>
    </div>
  `;
}

render(html`<${App} />`, document.getElementById("app"));

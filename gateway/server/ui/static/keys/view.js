// The lists of keys and of teams.

import { Budget } from "../components/budget.js";
import { Field, SearchForm } from "../components/controls.js";
import { Empty, Loaded, NeedsDatabase } from "../components/states.js";
import { Table } from "../components/table.js";
import { Badge, Detail } from "../components/values.js";
import { linkTo } from "../lib/address.js";
import { withQuery } from "../lib/api.js";
import { useJson } from "../lib/fetching.js";
import { compact, joined, moment, plural } from "../lib/format.js";
import { html, useState } from "../lib/preact.js";
import { Create, Edit, removalOf, Remove, Rotate } from "./actions.js";
import { Own } from "./own.js";

const viewOf = (kind) => (props) => html`
  <${NeedsDatabase} session=${props.session}><${props.session.admin ? Listing : Own} kind=${kind} ...${props} /><//>
`;
export const Keys = viewOf("key");
export const Teams = viewOf("team");

function Listing({ kind, session, parameters }) {
  const view = `${kind}s`;
  const resource = useJson(withQuery(`ui/${view}`, parameters));
  const [{ Action, entry }, setOpen] = useState({});
  const open = session.manage && ((Action, entry) => setOpen({ Action, entry }));

  function results({ data, total, page, pages }) {
    if (!total) return html`<${Empty} title=${parameters.search ? `No ${kind} has that in its name` : `There is no ${kind} yet`} />`;
    const link = (text, page) => html`<a class="button" href=${linkTo(view, { ...parameters, page })}>${text}</a>`;
    return html`
      <div class="card">
        <${Table} label=${view} columns=${columnsOf(kind, open)} rows=${data} keyOf=${(row) => row.name} />
        <footer class="row">
          <span class="muted grow">${joined(plural(total, kind), pages > 1 && `page ${page} of ${pages}`)}</span>
          ${page > 1 && link("Previous", page - 1)} ${page < pages && link("Next", page + 1)}
        </footer>
      </div>
    `;
  }
  return html`
    <div class="row spread">
      <h1>${kind === "key" ? "Keys" : "Teams"}</h1>
      ${open
        ? html`<button class="primary" onClick=${() => open(Create)}>New ${kind}</button>`
        : html`<span class="muted small">Changes need a key with <code>manage: true</code>.</span>`}
    </div>
    <${SearchForm} view=${view} parameters=${parameters} onRepeat=${resource.reload} action="Search">
      <${Field} label="Name contains"><input name="search" autocomplete="off" spellcheck=${false} /><//>
    <//>
    <${Loaded} resource=${resource}>${results}<//>
    ${Action && html`<${Action} kind=${kind} entry=${entry} session=${session} onDone=${resource.reload} onClose=${() => setOpen({})} />`}
  `;
}

const columnsOf = (kind, open) => [
  { label: "Name", cell: (entry) => html`<${Name} kind=${kind} ...${entry} />` },
  kind === "key" && { label: "Team", cell: ({ team }) => team },
  { label: "Models", cell: modelsOf },
  { label: "Limits", kind: "wide", cell: ({ limits }) => limits && limitsOf(limits) },
  { label: "Budget", kind: "wide", cell: ({ spending }) => html`<${Budget} budget=${spending} />` },
  open && { label: "Change", kind: "wide", cell: (entry) => html`<${Buttons} kind=${kind} entry=${entry} open=${open} />` },
];

function Name({ kind, name, admin, manage, expires }) {
  const hasExpired = Date.parse(expires) <= Date.now();
  return html`
    <a href=${linkTo("usage", { [kind]: name, by: "model" })} title="See its usage">${name}</a>${" "}
    ${(admin || manage) && html`<${Badge}>${manage ? "manage" : "admin"}<//> `} ${hasExpired && html`<${Badge} tone="bad">expired<//>`}
    <${Detail}>${expires && `Until ${moment(expires)}`}<//>
  `;
}

function modelsOf({ models, team }) {
  if (models) return models.join(", ") || "none";
  return team ? "its team’s" : "all";
}

const limitsOf = ({ requests_per_minute: requests, tokens_per_minute: tokens, concurrent }) =>
  joined(requests && `${compact(requests)} requests/min`, tokens && `${compact(tokens)} tokens/min`, concurrent && `${concurrent} at once`);

function Buttons({ kind, entry, open }) {
  if (entry.source === "file") return html`<span class="muted">in the configuration file</span>`;
  const button = (text, Action) => html`<button class="link" aria-label="${text} ${entry.name}" onClick=${() => open(Action, entry)}>${text}</button>`;
  return html`<div class="actions">${button("Edit", Edit)}${kind === "key" && button("Rotate", Rotate)}${button(removalOf(kind), Remove)}</div>`;
}

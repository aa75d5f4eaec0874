// The dialogs that change a key or a team. Each takes `kind`, `entry`, `session`, `onDone` and `onClose`.

import { Field } from "../components/controls.js";
import { FormDialog } from "../components/dialog.js";
import { requestJson } from "../lib/api.js";
import { html } from "../lib/preact.js";
import { replaceKey } from "../session.js";
import { showSecret } from "./secret.js";
import { changesOf, SettingsFields } from "./settings.js";

const GRACES = { "1h": "In an hour", "1d": "In a day", "7d": "In a week", "0s": "At once" };

const pathOf = (kind, { name }) => `admin/${kind}s/${encodeURIComponent(name)}`;

export function Create({ kind, onDone, onClose }) {
  const create = (fields) => requestJson(`admin/${kind}s`, { body: { name: fields.name, ...changesOf({}, fields) } });
  function finish(created) {
    if (kind === "key") showSecret(created);
    onDone();
  }
  return html`
    <${FormDialog} title="New ${kind}" action="Create" onSubmit=${create} onSuccess=${finish} onClose=${onClose}>
      <${SettingsFields} kind=${kind} entry=${{}} />
    <//>
  `;
}

export function Edit({ kind, entry, onDone, onClose }) {
  const save = (fields) => requestJson(pathOf(kind, entry), { method: "PATCH", body: changesOf(entry, fields) });
  return html`
    <${FormDialog} title="Edit ${entry.name}" action="Save" onSubmit=${save} onSuccess=${onDone} onClose=${onClose}>
      <${SettingsFields} kind=${kind} entry=${entry} />
    <//>
  `;
}

export function Rotate({ kind, entry, session, onDone, onClose }) {
  const rotate = ({ grace }) => requestJson(`${pathOf(kind, entry)}/rotate`, { body: { grace } });
  function finish(rotated) {
    if (entry.name === session.key) replaceKey(rotated.key);
    showSecret(rotated);
    onDone();
  }
  return html`
    <${FormDialog} title="Rotate ${entry.name}" action="Rotate" onSubmit=${rotate} onSuccess=${finish} onClose=${onClose}>
      <p>The key gets a new secret. Its usage and budget carry on.</p>
      <${Field} label="The old secret stops working">
        <select name="grace">${Object.entries(GRACES).map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select>
      <//>
    <//>
  `;
}

export const removalOf = (kind) => (kind === "key" ? "Revoke" : "Delete");

export function Remove({ kind, entry, session, onDone, onClose }) {
  const remove = () => requestJson(pathOf(kind, entry), { method: "DELETE" });
  const action = removalOf(kind);
  return html`
    <${FormDialog} title="${action} ${entry.name}?" action=${action} isDangerous onSubmit=${remove} onSuccess=${onDone} onClose=${onClose}>
      <p>${kind === "key" ? "It stops working at once, and cannot be brought back." : "It must have no keys left."} Its past usage stays in the reports.</p>
      ${kind === "key" && entry.name === session.key && html`<p class="notice warn">This is the key that you are using.</p>`}
    <//>
  `;
}

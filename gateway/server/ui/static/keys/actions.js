// The dialogs that change a key or a team. Each takes `kind`, `entry`, `session`, `onDone` and `onClose`.

import { Field } from "../components/controls.js";
import { FormDialog } from "../components/dialog.js";
import { requestJson, storeKey } from "../lib/api.js";
import { html } from "../lib/preact.js";
import { showSecret } from "./secret.js";
import { changesOf, SettingsFields } from "./settings.js";

const GRACES = { "1h": "In an hour", "1d": "In a day", "7d": "In a week", "0s": "At once" };

const pathOf = (kind, { name }) => `admin/${kind}s/${encodeURIComponent(name)}`;

export function Create({ kind, onDone, onClose }) {
  async function create(fields) {
    const created = await requestJson(`admin/${kind}s`, { body: { name: fields.name, ...changesOf({}, fields) } });
    if (kind === "key") showSecret(created);
    onDone();
  }
  return html`
    <${FormDialog} title="New ${kind}" action="Create" onSubmit=${create} onClose=${onClose}><${SettingsFields} kind=${kind} entry=${{}} /><//>
  `;
}

export function Edit({ kind, entry, onDone, onClose }) {
  const save = (fields) => requestJson(pathOf(kind, entry), { method: "PATCH", body: changesOf(entry, fields) }).then(onDone);
  return html`
    <${FormDialog} title="Edit ${entry.name}" action="Save" onSubmit=${save} onClose=${onClose}><${SettingsFields} kind=${kind} entry=${entry} /><//>
  `;
}

export function Rotate({ kind, entry, session, onDone, onClose }) {
  async function rotate({ grace }) {
    const rotated = await requestJson(`${pathOf(kind, entry)}/rotate`, { body: { grace } });
    if (entry.name === session.key) storeKey(rotated.key);
    showSecret(rotated);
    onDone();
  }
  return html`
    <${FormDialog} title="Rotate ${entry.name}" action="Rotate" onSubmit=${rotate} onClose=${onClose}>
      <p>The key gets a new secret. Its usage and budget carry on.</p>
      <${Field} label="The old secret stops working">
        <select name="grace">${Object.entries(GRACES).map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select>
      <//>
    <//>
  `;
}

export const removalOf = (kind) => (kind === "key" ? "Revoke" : "Delete");

export function Remove({ kind, entry, session, onDone, onClose }) {
  const remove = () => requestJson(pathOf(kind, entry), { method: "DELETE" }).then(onDone);
  const action = removalOf(kind);
  return html`
    <${FormDialog} title="${action} ${entry.name}?" action=${action} isDangerous onSubmit=${remove} onClose=${onClose}>
      <p>${kind === "key" ? "It stops working at once, and cannot be brought back." : "It must have no keys left."} Its past usage stays in the reports.</p>
      ${kind === "key" && entry.name === session.key && html`<p class="notice warn">This is the key that you are using.</p>`}
    <//>
  `;
}

// The form for a key's or a team's settings, and the body that the admin API takes for it.

import { Field } from "../components/controls.js";
import { html } from "../lib/preact.js";

const LIMITS = { requests_per_minute: "Requests a minute", tokens_per_minute: "Tokens a minute", concurrent: "Requests at once" };
const MODELS_HINTS = {
  key: "Names or patterns, with commas between them. A key in a team gets no more than the team has.",
  team: "Names or patterns, with commas between them.",
};
const RIGHTS = { "": "Use models", admin: "Admin: also see everything", manage: "Manage: also change keys and teams" };

/** The text of each field. `entry` is a row of /ui/keys or /ui/teams, or empty for a new one. */
const fieldsOf = (entry) => ({
  team: entry.team ?? "",
  models: entry.models?.join(", ") ?? "",
  usd: String(entry.budget?.usd ?? ""),
  per: entry.budget?.per ?? "month",
  expires: entry.expires ? new Date(entry.expires).toISOString().slice(0, 10) : "",
  rights: entry.manage ? "manage" : entry.admin ? "admin" : "",
  ...Object.fromEntries(Object.keys(LIMITS).map((name) => [name, String(entry.limits?.[name] ?? "")])),
});

/** A merge patch of what was changed, so that an edit keeps what the form cannot show, such as a time of day. */
export function changesOf(entry, fields) {
  const before = fieldsOf(entry);
  const changed = (...names) => names.some((name) => name in fields && fields[name] !== before[name]);
  const limits = Object.keys(LIMITS).map((name) => [name, Number(fields[name]) || null]);
  const body = {};
  if (changed("team")) body.team = fields.team || null;
  if (changed("models")) body.models = fields.models ? fields.models.split(",").map((name) => name.trim()).filter(Boolean) : null;
  if (changed("usd", "per")) body.budget = fields.usd ? { usd: Number(fields.usd), per: fields.per } : null;
  if (changed("expires")) body.expires = fields.expires || null;
  if (changed("rights")) Object.assign(body, { admin: fields.rights === "admin", manage: fields.rights === "manage" });
  if (changed(...Object.keys(LIMITS))) body.limits = limits.some(([, limit]) => limit) ? Object.fromEntries(limits) : null;
  return body;
}

export function SettingsFields({ kind, entry }) {
  const values = fieldsOf(entry);
  const input = (label, name, { hint, ...attributes } = {}) => html`
    <${Field} label=${label} hint=${hint}>
      <input name=${name} defaultValue=${values[name]} autocomplete="off" spellcheck=${false} ...${attributes} />
    <//>
  `;
  const select = (label, name, options) => html`
    <${Field} label=${label}>
      <select name=${name}>
        ${Object.entries(options).map(([value, text]) => html`<option value=${value} defaultSelected=${value === values[name]}>${text}</option>`)}
      </select>
    <//>
  `;
  return html`
    ${!entry.name && input("Name", "name", { required: true })}
    ${kind === "key" && html`<div class="filters">${input("Team", "team", { placeholder: "None" })}${input("Expires (UTC)", "expires", { type: "date" })}</div>`}
    ${input("Models", "models", { placeholder: entry.models?.length === 0 ? "None" : "All", hint: MODELS_HINTS[kind] })}
    <div class="filters">
      ${input("Budget in USD", "usd", { type: "number", min: 0, step: "any", placeholder: "None" })}
      ${select("Period", "per", { day: "a day", week: "a week", month: "a month" })}
    </div>
    <div class="filters">${Object.entries(LIMITS).map(([name, label]) => input(label, name, { type: "number", min: 1, placeholder: "No limit" }))}</div>
    ${kind === "key" && select("Rights", "rights", RIGHTS)}
  `;
}

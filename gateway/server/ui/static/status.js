// Polls /ui/status, and draws the tables of models and backends.

import { requestJson } from "./api.js";
import { byId, dollars, element, update, whole } from "./dom.js";
import { SOURCES } from "./tokens.js";
import { showTraffic } from "./traffic.js";

const POLL_MS = 2000;
const PATIENCE_MS = 10000;
const NONE = "–";

export async function watchStatus() {
  try {
    if (!document.hidden) show(await requestJson("ui/status", { signal: AbortSignal.timeout(PATIENCE_MS) }));
    byId("page-error").textContent = "";
  } catch (error) {
    byId("page-error").textContent = `The status is out of date. ${error.message}`;
  }
  setTimeout(watchStatus, POLL_MS);
}

function show(status) {
  const { models, backends, totals, workers } = status;
  showTraffic(status);
  update(byId("models"), models.flatMap((model) => modelRows(model, totals.models[model.name], backends)));
  update(byId("backends"), backends.map((backend) => backendRow(backend, totals.backends[backend.name])));
  byId("status-note").textContent =
    "Totals run from the gateway’s start, and rates cover the last 10 seconds. " +
    "An error is a request that failed after every retry." +
    (workers > 1 ? ` Health and trust are as one of the ${workers} workers sees them.` : "");
  byId("traffic").hidden = byId("status").hidden = false;
}

const cell = (...children) => element("td", {}, ...children);
const number = (text) => element("td", { className: "number" }, text);
const muted = (text) => element("span", { className: "muted" }, text);
const detail = (text) => text && element("div", { className: "muted small" }, text);
const badge = (tone, text, title = "") => element("span", { className: `badge ${tone}`, title }, text);
const heading = (name, more) => element("th", { scope: "row" }, element("div", {}, name), detail(more));

function totalCells(totals) {
  const count = (field) => number(whole(totals?.[field] ?? 0));
  const errors = count("errors");
  errors.classList.toggle("bad", totals?.errors > 0);
  const cost = number(totals?.cost_usd ? dollars(totals.cost_usd) : NONE);
  return [count("requests"), errors, count("input_tokens"), count("output_tokens"), cost];
}

function modelRows(model, totals, backends) {
  const { name, balance, targets } = model;
  const [first = targetlessCells(model), ...rest] = targets.map((target) => targetCells(target, backends));
  const title = heading(name, rest.length && balance.replace("_", " "));
  const sums = totalCells(totals);
  for (const shared of [title, ...sums]) shared.rowSpan = rest.length + 1;
  return [
    element("tr", {}, title, ...first, ...sums),
    ...rest.map((cells) => element("tr", { className: "continued" }, ...cells)),
  ];
}

function targetlessCells(model) {
  return [cell(muted("None: tokens only")), number(NONE), number(NONE), ...tokenCells(model)];
}

function targetCells(target, backends) {
  const { backend, type, model, priority, weight } = target;
  const conditions = [...target.when_headers, ...target.when_teams, ...target.when_keys];
  const isDown = !backends.find(({ name }) => name === backend).replicas.some(({ up }) => up);
  const more = [type, model, conditions.length && `when ${conditions.join(", ")}`].filter(Boolean).join(" · ");
  const where = cell(`${backend} `, isDown && badge("bad", "down"), detail(more));
  return [where, number(`${priority}`), number(`${weight}`), ...tokenCells(target)];
}

function tokenCells({ window: limit, tokens }) {
  const doubts = tokens?.distrusted.length ? `for ${tokens.distrusted.join(", ")}` : null;
  const source = cell(sourceBadge(tokens), detail(doubts), detail(tokens?.tokenizer));
  return [number(limit ? whole(limit) : NONE), source];
}

function sourceBadge(tokens) {
  if (!tokens) return muted("None");
  const { source, trusted } = tokens;
  if (trusted === null) return badge(source === "estimate" ? "warn" : "", source, SOURCES[source]);
  if (trusted) return badge("good", "local, trusted", SOURCES.local);
  return badge("warn", "local, not trusted", "Its counts keep differing from the backend’s usage.");
}

function backendRow({ name, type, origin, replicas }, totals) {
  const health = cell(...replicas.map(replicaHealth));
  const inFlight = number(whole(totals?.in_flight ?? 0));
  return element("tr", {}, heading(name, origin), cell(type), health, inFlight, ...totalCells(totals));
}

function replicaHealth({ address, up, cool_downs: pauses }) {
  const [tone, state] = !up ? ["bad", "down"] : pauses.length ? ["warn", "cooling down"] : ["good", "up"];
  const reasons = pauses.map(({ model, seconds, status }) =>
    detail(`${model}: ${Math.ceil(seconds)} s left after a ${status}`),
  );
  const place = address && muted(` ${address}`);
  return element("div", { className: "replica" }, badge(tone, state), place, ...reasons);
}

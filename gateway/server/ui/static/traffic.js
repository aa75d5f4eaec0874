// The strip of live figures. Rates come from the totals of successive polls.

import { byId, compact, dollars, element, percent, update, whole } from "./dom.js";

const KEPT_SAMPLES = 31;
const RATE_SAMPLES = 6;
const LONGEST_GAP_SECONDS = 15;
const SVG = "http://www.w3.org/2000/svg";
const FIELDS = ["requests", "errors", "input_tokens", "output_tokens", "cost_usd"];

let samples = [];

export function showTraffic({ totals, backends }) {
  const now = { seconds: performance.now() / 1000 };
  for (const field of FIELDS) now[field] = sum(totals.models, field);
  // After a restart, or a time in a hidden tab, the earlier samples say nothing about now.
  const last = samples.at(-1);
  if (last && (now.requests < last.requests || now.seconds - last.seconds > LONGEST_GAP_SECONDS)) samples = [];
  samples = [...samples, now].slice(-KEPT_SAMPLES);

  const perSecond = (field) => `${compact(rate(field))}/s`;
  const tile = (label, field, value, detail) => figure(label, value, detail, sparkline(field));
  update(byId("traffic"), [
    health(backends, sum(totals.backends, "in_flight")),
    tile("Requests", "requests", compact(now.requests), perSecond("requests")),
    tile("Errors", "errors", compact(now.errors), errorShare()),
    tile("Tokens in", "input_tokens", compact(now.input_tokens), perSecond("input_tokens")),
    tile("Tokens out", "output_tokens", compact(now.output_tokens), perSecond("output_tokens")),
    tile("Cost", "cost_usd", dollars(now.cost_usd), `${dollars(rate("cost_usd") * 3600)}/h`),
  ]);
}

const sum = (rows, field) => Object.values(rows).reduce((total, row) => total + row[field], 0);
const slope = (field, from, to) => (to[field] - from[field]) / (to.seconds - from.seconds) || 0;
const rate = (field) => slope(field, samples.slice(-RATE_SAMPLES)[0], samples.at(-1));
const errorShare = () => `${percent(rate("errors") / rate("requests") || 0)} now`;

function figure(label, value, detail, chart) {
  const figures = [element("strong", {}, value), element("span", { className: "muted small" }, detail)];
  return element("div", {}, element("dt", {}, label), element("dd", {}, ...figures, chart));
}

function health(backends, inFlight) {
  const up = backends.filter(({ replicas }) => replicas.some((replica) => replica.up)).length;
  const tile = figure("Backends up", `${up} of ${backends.length}`, `${whole(inFlight)} in flight`);
  tile.classList.toggle("bad", up < backends.length);
  return tile;
}

function sparkline(field) {
  const rates = samples.slice(1).map((sample, position) => slope(field, samples[position], sample));
  const peak = Math.max(...rates, 0) || 1;
  const first = KEPT_SAMPLES - 1 - rates.length;
  const bars = rates.map((value, position) => `M${first + position + 0.5} 1v${-value / peak}`);
  const chart = document.createElementNS(SVG, "svg");
  chart.setAttribute("viewBox", `0 0 ${KEPT_SAMPLES - 1} 1`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.setAttribute("aria-hidden", "true");
  chart.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", bars.join(""));
  return chart;
}

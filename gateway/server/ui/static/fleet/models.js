// Each model's queue, time to first token, totals and targets.

import { Table } from "../components/table.js";
import { Badge, Detail, Facts, known, Tile } from "../components/values.js";
import { duration, joined, plural, totalCost, whole } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { peakOf, Sparkline } from "./sparkline.js";
import { firstTokenOf, pointsOf } from "./status.js";

const NO_QUEUE = html`<span class="muted">no queue</span>`;

export function Model({ model, totals, samples, isStale }) {
  const { name, targets } = model;
  const sum = (field) => whole(totals?.[field] ?? 0);
  const figures = {
    Requests: sum("requests"),
    Errors: sum("errors"),
    "Tokens in": sum("input_tokens"),
    "Tokens out": sum("output_tokens"),
    Cost: totalCost(totals),
  };
  return html`
    <article class="card model" aria-label=${name}>
      <header>
        <h3>${name}</h3>
        <span class="muted small">${settingsOf(model)}</span>
        <${Facts} items=${figures} />
      </header>
      ${targets.length > 0 &&
      html`
        <${Charts} model=${model} totals=${totals} samples=${samples} isStale=${isStale} />
        <${Targets} model=${model} checks=${totals?.count_checks ?? {}} />
      `}
    </article>
  `;
}

function settingsOf({ balance, targets, tokens, aliases, guardrails }) {
  const listed = (label, names) => names.length && `${label}: ${names.join(", ")}`;
  const serving = targets.length ? `balance: ${balance}` : joined("Tokens only", tokens?.tokenizer);
  return joined(serving, listed("aliases", aliases), listed("guardrails", guardrails));
}

function Charts({ model: { name, has_queue }, totals, samples, isStale }) {
  const queued = pointsOf(samples, (_, sample) => sample.totals.models[name]?.queued ?? 0);
  const firstToken = firstTokenOf(name);
  const firstTokens = pointsOf(samples, firstToken);
  const peak = (points, format) => peakOf(points) > 0 && `peak ${format(peakOf(points))}`;
  const mean = isStale ? null : firstToken(samples[0], samples.at(-1));
  const waiting = known(isStale ? null : (totals?.queued ?? 0), (count) => `${whole(count)} waiting`);
  return html`
    <dl class="tiles">
      <${Tile} label="Queue" value=${has_queue ? waiting : NO_QUEUE} detail=${peak(queued, whole)}>
        ${has_queue && html`<${Sparkline} label="Waiting requests" points=${queued} format=${whole} />`}
      <//>
      <${Tile} label="Time to first token" value=${known(mean, duration)} detail=${peak(firstTokens, duration)}>
        <${Sparkline} label="Time to first token" points=${firstTokens} format=${duration} />
      <//>
    </dl>
  `;
}

function Targets({ model, checks }) {
  const columns = [
    { label: "Target", cell: (target) => html`${target.backend}<${Detail}>${describeTarget(target)}<//>` },
    { label: "Priority", kind: "number", cell: (target) => target.priority },
    { label: "Weight", kind: "number", cell: (target) => target.weight },
    { label: "Window", kind: "number", cell: (target) => known(target.window, whole) },
    { label: "Token counts", kind: "wide", cell: (target) => html`<${Counts} tokens=${target.tokens} checks=${checks[target.backend]} />` },
  ];
  return html`<${Table} label="Targets of ${model.name}" columns=${columns} rows=${model.targets} />`;
}

function describeTarget({ model, fallback, when_headers, when_teams, when_keys }) {
  const names = [...when_headers, ...when_teams, ...when_keys];
  return joined(fallback && `fallback to ${fallback}`, model !== fallback && model, names.length && `when ${names.join(", ")}`);
}

/** Local counts are trusted from the start, but they agree only once they have been compared. */
function Counts({ tokens, checks: { match = 0, mismatch = 0 } = {} }) {
  if (!tokens) return html`<span class="muted">estimated</span>`;
  const { source, tokenizer, trusted, distrusted } = tokens;
  const described = (tone, text, ...details) => html`<${Badge} tone=${tone}>${text}<//><${Detail}>${joined(...details, tokenizer)}<//>`;
  if (source !== "local") return described("", source === "estimate" ? "estimated" : `by the ${source}`);
  const tally = match + mismatch > 0 && `${whole(match)} of ${plural(match + mismatch, "count")} matched`;
  if (!trusted) return described("bad", "local, disagree with the engine", `For ${distrusted.join(", ")}`, tally);
  if (!tally) return described("", "local, not compared yet");
  return mismatch ? described("warn", "local, some differed", tally) : described("good", "local, agree with the engine", tally);
}

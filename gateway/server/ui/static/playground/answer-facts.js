// What is known about an answer: who served it, the wait, its tokens and cost, and any cache miss.

import { Badge, Facts, known } from "../components/values.js";
import { linkTo } from "../lib/address.js";
import { dollars, duration, plural, whole } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { Tokens } from "./tokens.js";

const USUAL_ENDS = ["stop", "tool_calls"];
const MISS_REASONS = {
  prompt_changed: "The prompt changed",
  tools_changed: "The tools changed the prompt",
  template_rewrote: "The chat template rewrote an earlier turn",
};

export const RequestLink = ({ id, session }) =>
  id && session.database && session.key && html`<a href=${linkTo("requests", { request_id: id })}>See the request</a>`;

export function AnswerFacts({ facts, session }) {
  const { backend, attempts, queueMs, firstTokenMs, usage, cost, finish, miss, excerpt } = facts;
  const items = {
    "Served by": backend && `${backend}${attempts > 1 ? `, on attempt ${attempts}` : ""}`,
    Queue: queueMs ? duration(queueMs) : "no wait",
    "First token": known(firstTokenMs, duration),
    Tokens: known(usage, () => `${whole(usage.prompt_tokens)} in, ${whole(usage.completion_tokens)} out`),
    Cached: known(usage?.prompt_tokens_details?.cached_tokens, whole),
    Cost: cost?.has_price === false ? "no price" : known(cost?.cost_usd, dollars),
    Ended: !USUAL_ENDS.includes(finish) && (finish === "length" ? "at the token limit" : finish),
  };
  return html`
    <div class="answer-facts">
      <${Facts} items=${items} />
      <p class="row small">
        <${Comparison} ...${facts} />
        <${RequestLink} id=${facts.requestId} session=${session} />
      </p>
      ${miss && html`<${CacheMiss} miss=${miss} excerpt=${excerpt} />`}
    </div>
  `;
}

function Comparison({ count, source, usage }) {
  if (!usage || count == null) return null;
  const ours = `${source === "estimate" ? "estimated" : "counted"} ${whole(count)}`;
  if (count === usage.prompt_tokens) return html`<${Badge} tone="good">${ours}, as reported<//>`;
  return html`<${Badge} tone=${source === "estimate" ? "" : "warn"}>${ours}, reported ${whole(usage.prompt_tokens)}<//>`;
}

function CacheMiss({ miss, excerpt }) {
  const token = Number(miss.token);
  const cause =
    miss.reason === "rerouted"
      ? "Another replica served this turn"
      : `${MISS_REASONS[miss.reason] ?? miss.reason} ${excerpt ? "at" : "near"} token ${whole(token)}`;
  return html`
    <div class="notice warn cache-miss">
      <p><strong>Cache miss.</strong> ${cause}, so ${plural(Number(miss.lost), "token")} could not be reused.</p>
      ${excerpt && html`<div class="tokens"><${Tokens} ...${excerpt} marked=${token} /></div>`}
    </div>
  `;
}

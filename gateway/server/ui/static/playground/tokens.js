// The prompt's tokens, a page at a time.

import { Segments } from "../components/controls.js";
import { Badge } from "../components/values.js";
import { plural, whole } from "../lib/format.js";
import { html, useEffect, useMemo, useRef, useState } from "../lib/preact.js";
import { PAGE_TOKENS } from "./counting.js";

const SOURCES = {
  local: "Counted by a tokenizer in the gateway.",
  engine: "Counted by the engine.",
  provider: "Counted by the provider.",
  estimate: "A guess: the backend may count differently.",
};
const DISPLAYS = { tokens: "Tokens", rendered: "Rendered", ids: "Ids" };

export const pageOf = (position) => position - (position % PAGE_TOKENS);

export function TokenPane({ count: { answer, error, isStale, offset }, changedToken, onOffset }) {
  const [display, setDisplay] = useState("tokens");
  const [pointedAt, setPointedAt] = useState("");
  const spans = answer?.spans;
  // Typing redraws the pane, and must not redraw a thousand tokens each time.
  const content = useMemo(() => {
    if (!spans) return null;
    if (display === "rendered") return spans.map((span) => span.text).join("");
    if (display === "ids") return spans.flatMap((span) => span.ids).join(", ");
    return html`<${Tokens} spans=${spans} offset=${offset} marked=${changedToken} />`;
  }, [spans, display, changedToken]);
  const body = useRef();
  useEffect(() => {
    const mark = body.current.querySelector("mark");
    // Not scrollIntoView, which on a phone would take the whole page away from the answer.
    if (mark) body.current.scrollTo(0, mark.offsetTop - body.current.clientHeight / 2);
  }, [offset, changedToken]);
  const point = ({ target }) => setPointedAt(target.closest(".token")?.title ?? "");
  const tone = answer?.source === "estimate" ? "warn" : "";

  return html`
    <section class="card pane token-pane" aria-label="Token view">
      <header>
        <h2>${error ? "No count" : plural(answer?.count ?? 0, "token")}</h2>
        ${answer && html`<${Badge} tone=${tone} title=${SOURCES[answer.source]}>${answer.source}<//>`}
        <${Segments} label="Show as" options=${DISPLAYS} value=${display} onChange=${setDisplay} />
      </header>
      <div class="body" ref=${body} tabindex="0" role="group" aria-label="The prompt" aria-busy=${isStale} onPointerOver=${point}>
        ${content ? html`<div class="tokens">${content}</div>` : html`<p class="muted">${error?.message ?? whyNone(answer)}</p>`}
      </div>
      <footer class="row">
        <code class="muted pointed-at">${spans && display === "tokens" && (pointedAt || "Point at a token for its id.")}</code>
        ${spans && answer.count > PAGE_TOKENS && html`<${Pages} count=${answer.count} offset=${offset} onOffset=${onOffset} />`}
      </footer>
    </section>
  `;
}

/** `offset` is the position of the first token, and `marked` that of the one to mark. */
export function Tokens({ spans, offset, marked }) {
  let end = offset;
  return spans.map(({ text, ids }) => {
    const start = end;
    end += ids.length;
    const Tag = marked !== null && start <= marked && marked < end ? "mark" : "span";
    const title = `token ${start} · ${ids.length > 1 ? "ids" : "id"} ${ids.join(", ")} · ${JSON.stringify(text)}`;
    // The style sheet draws a sign for each line break, so that copied text has none.
    const parts = text.split(/(\n)/).map((part) => (part === "\n" ? html`<i>${part}</i>` : part));
    return html`<${Tag} class="token" title=${title}>${parts}<//>`;
  });
}

function whyNone(answer) {
  if (!answer) return "Tokens appear here as you type.";
  if (answer.reason) return `This count is a guess. ${answer.reason}`;
  return `The ${answer.source} gives a count, but not the tokens’ text.`;
}

function Pages({ count, offset, onOffset }) {
  const last = pageOf(count - 1);
  const button = (label, sign, target) => html`
    <button class="quiet" aria-label=${label} disabled=${target === offset} onClick=${() => onOffset(target)}>${sign}</button>
  `;
  return html`
    <div class="pages">
      ${button("First tokens", "«", 0)} ${button("Earlier tokens", "‹", Math.max(offset - PAGE_TOKENS, 0))}
      <span class="small">${whole(offset)} to ${whole(Math.min(offset + PAGE_TOKENS, count) - 1)}</span>
      ${button("Later tokens", "›", Math.min(offset + PAGE_TOKENS, last))} ${button("Last tokens", "»", last)}
    </div>
  `;
}

// The conversation, and the box for its next message.

import { Problem } from "../components/states.js";
import { plural } from "../lib/format.js";
import { html, useLayoutEffect, useRef } from "../lib/preact.js";
import { useStore } from "../lib/store.js";
import { RequestLink } from "./answer-facts.js";
import { commitInput, draft, editPrompt, undoRemoval } from "./draft.js";
import { Meter } from "./meter.js";
import { awaitsAnswer } from "./prompt.js";
import { send, sending, stop } from "./sending.js";
import { Text } from "./text.js";
import { ArrivingTurn, Turn } from "./turn.js";

const NEAR_END_PX = 40;
const ANSWER_END_PX = 80;
const EXAMPLE_TOOLS = '[{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]';

export function Chat({ session, model, count }) {
  const { system, tools, turns, input, maxTokens, removed } = useStore(draft);
  const { answer, error } = useStore(sending);
  const [transcript, follow] = useScrollToEnd();
  const canSend = model.generates && !answer && awaitsAnswer(draft.state);

  function submit(event) {
    event.preventDefault();
    if (!canSend) return;
    follow();
    send(model);
  }

  function onKeyDown(event) {
    if (event.key === "Escape") stop();
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    event.currentTarget.requestSubmit();
  }

  // Enter in Max tokens must not send, and neither must the second half of a double click.
  const ignoreEnter = (event) => event.key === "Enter" && event.preventDefault();
  const ignoreRepeat = (event) => event.detail > 1 && event.preventDefault();

  return html`
    <form class="editor" onSubmit=${submit} onKeyDown=${onKeyDown}>
      <div class="body" ref=${transcript}>
        <ol class="turns" aria-label="Conversation">
          <li class="turn system">
            <label>
              <span class="role">System prompt</span>
              <${Text} value=${system} placeholder="Optional" onEdit=${(system) => editPrompt({ system })} />
            </label>
            <details>
              <summary>Tools${tools.trim() ? " (set)" : ""}</summary>
              <${Text} class="code" aria-label="Tools as JSON" value=${tools} placeholder=${EXAMPLE_TOOLS} onEdit=${(tools) => editPrompt({ tools })} />
            </details>
          </li>
          ${turns.map((turn) => html`<${Turn} key=${turn.id} turn=${turn} session=${session} />`)}
          ${answer && html`<${ArrivingTurn} turn=${answer} />`}
        </ol>
        <${Problem} error=${error}><${RequestLink} id=${error?.requestId} session=${session} /><//>
      </div>
      <footer>
        ${removed && html`<${Removed} count=${removed.turns.length} />`}
        <${Text} aria-label="Message" value=${input} placeholder="Type a message. Ctrl+Enter sends it." onEdit=${(input) => draft.update({ input })} />
        <${Meter} count=${count} model=${model} maxTokens=${Number(maxTokens)} />
        <div class="row">
          <label class="max-tokens muted">
            Max tokens
            <input type="number" min="1" value=${maxTokens} onKeyDown=${ignoreEnter} onInput=${(event) => draft.update({ maxTokens: event.target.value })} />
          </label>
          ${answer
            ? html`<button type="button" key="stop" onClick=${stop}>Stop</button>`
            : html`<button type="button" title="Add the message without sending it" disabled=${!input.trim()} onClick=${commitInput}>Add</button>`}
          <button class="primary" key="send" aria-disabled=${!canSend} onClick=${ignoreRepeat}>Send</button>
        </div>
        ${!model.generates && html`<p class="muted small">This model has no targets, so it only counts tokens.</p>`}
      </footer>
    </form>
  `;
}

const Removed = ({ count }) => html`
  <p class="row small muted">
    ${plural(count, "message")} removed.
    <button type="button" class="link" onClick=${undoRemoval}>Undo</button>
    <button type="button" class="link" onClick=${() => draft.update({ removed: null })}>Dismiss</button>
  </p>
`;

/** On a phone the facts of an answer can fill the pane, so it stops while the answer's last lines are in view. */
function scrollDown(transcript) {
  const facts = transcript.querySelector(".turns:last-child > :last-child .answer-facts");
  const end = facts ? facts.offsetTop - ANSWER_END_PX : transcript.scrollHeight;
  if (end > transcript.scrollTop) transcript.scrollTo(0, end);
}

/** Keeps an element scrolled to its end, until the reader scrolls up or edits in it. `follow` resumes that. */
function useScrollToEnd() {
  const ref = useRef();
  const isFollowing = useRef(true);
  const scroll = () => isFollowing.current && ref.current && scrollDown(ref.current);

  useLayoutEffect(() => {
    const element = ref.current;
    let lastTop = 0;
    element.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = element;
      if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) isFollowing.current = true;
      else if (scrollTop < lastTop) isFollowing.current = false;
      lastTop = scrollTop;
    });
    element.addEventListener("input", () => (isFollowing.current = false));
    const observer = new ResizeObserver(scroll);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => void scroll());

  function follow() {
    isFollowing.current = true;
    ref.current.closest(".pane").scrollIntoView({ block: "nearest" });
  }
  return [ref, follow];
}

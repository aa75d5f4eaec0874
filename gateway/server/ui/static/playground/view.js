// The playground: a chat or a plain text, beside its tokens.

import { Segments } from "../components/controls.js";
import { Empty } from "../components/states.js";
import { html, useEffect, useState } from "../lib/preact.js";
import { useStore } from "../lib/store.js";
import { Chat } from "./chat.js";
import { useCount } from "./counting.js";
import { draft, editPrompt, removeAllTurns, saving } from "./draft.js";
import { chosenModel } from "./prompt.js";
import { sending } from "./sending.js";
import { Text } from "./text.js";
import { pageOf, TokenPane } from "./tokens.js";

const MODES = { chat: "Chat", text: "Text" };

export function Playground({ session }) {
  const state = useStore(draft);
  const { hasFailed } = useStore(saving);
  const model = chosenModel(session, state);
  if (!model) return html`<${Empty} title="There is no model that you may use" />`;
  const isGone = state.model !== null && state.model !== model.name;
  return html`
    <h1 class="visually-hidden">Playground</h1>
    ${isGone && html`<p class="notice warn" role="alert">The model ${state.model} is no longer offered, so ${model.name} is chosen.</p>`}
    ${hasFailed && html`<p class="notice warn" role="alert">This is more text than the browser keeps, so a reload would lose the latest changes.</p>`}
    <${Panes} session=${session} model=${model} state=${state} />
  `;
}

function Panes({ session, model, state }) {
  const mode = state.mode ?? (model.generates ? "chat" : "text");
  const changedToken = mode === "chat" ? state.changedToken : null;
  const [offset, setOffset] = useState(0);
  const count = useCount(model, state, mode === "chat", offset);

  useEffect(() => {
    if (changedToken !== null) setOffset(pageOf(changedToken));
  }, [changedToken]);
  useEffect(() => {
    if (count.answer && offset >= count.answer.count) setOffset(0);
  }, [count.answer]);

  return html`
    <div class="playground">
      <section class="card pane" aria-label="Editor">
        <header>
          <${ModelChoice} models=${session.models} model=${model} name=${state.modelName} />
          ${mode === "chat" && state.turns.length > 0 && html`<${NewChat} />`}
          <${Segments} label="Input" options=${MODES} value=${mode} onChange=${(mode) => draft.update({ mode })} />
        </header>
        ${mode === "chat" ? html`<${Chat} session=${session} model=${model} count=${count} />` : html`<${PlainText} state=${state} />`}
      </section>
      <${TokenPane} count=${count} changedToken=${changedToken} onOffset=${setOffset} />
    </div>
  `;
}

const ModelChoice = ({ models, model, name }) => html`
  <select aria-label="Model" value=${model.name} onChange=${(event) => editPrompt({ model: event.target.value })}>
    ${models.map((each) => html`<option key=${each.name} value=${each.name}>${each.name}</option>`)}
  </select>
  ${model.is_pattern &&
  html`
    <input
      aria-label="Model name"
      placeholder="A name that matches ${model.name}"
      spellcheck=${false}
      value=${name}
      onInput=${(event) => editPrompt({ modelName: event.target.value })}
    />
  `}
`;

function NewChat() {
  const { answer } = useStore(sending);
  function clear() {
    removeAllTurns();
    sending.update({ error: null });
  }
  return html`<button class="quiet" disabled=${Boolean(answer)} onClick=${clear}>New chat</button>`;
}

/** It has no Send, because a chat's template would add tokens that this count lacks. */
function PlainText({ state: { text, input } }) {
  const copyToChat = () => draft.update({ mode: "chat", input: input ? `${input}\n\n${text}` : text });
  return html`
    <div class="editor">
      <${Text} class="body code" aria-label="Plain text" value=${text} placeholder="Type or paste text to see its tokens." onEdit=${(text) => draft.update({ text })} />
      <footer>
        <div class="row spread">
          <span class="muted small">Counted without a chat template.</span>
          <button disabled=${!text} onClick=${copyToChat}>Copy to the chat</button>
        </div>
      </footer>
    </div>
  `;
}

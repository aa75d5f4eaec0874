// One message of the conversation. Every part that is sent can be edited.

import { html } from "../lib/preact.js";
import { AnswerFacts } from "./answer-facts.js";
import { editMessage, removeTurn } from "./draft.js";
import { hasOutput } from "./stream.js";
import { Text } from "./text.js";

const ROLES = ["user", "assistant", "system", "developer"];

export function Turn({ turn, session }) {
  const { id, message, reasoning, facts } = turn;
  const { role, content, tool_calls: calls } = message;
  const edit = (changes) => editMessage(id, changes);
  if (role === "tool") {
    return html`
      <li class="turn tool">
        <label>
          <span class="role">Result of ${turn.name}</span>
          <${Text} value=${content} placeholder="Type what the tool returned, then Send." onEdit=${(content) => edit({ content })} />
        </label>
      </li>
    `;
  }

  const editArguments = (call) => (text) => {
    const edited = { ...call, function: { ...call.function, arguments: text } };
    edit({ tool_calls: calls.map((each) => (each === call ? edited : each)) });
  };
  const roles = html`
    <select class="role" aria-label="Role" value=${role} onChange=${(event) => edit({ role: event.target.value })}>
      ${ROLES.map((each) => html`<option>${each}</option>`)}
    </select>
  `;
  return html`
    <li class="turn ${role}">
      <div class="row spread">
        ${facts ? html`<span class="role">${role}</span>` : roles}
        <button type="button" class="quiet" aria-label="Remove this message" onClick=${() => removeTurn(id)}>×</button>
      </div>
      ${reasoning && html`<details><summary>Reasoning</summary><p class="prose muted" dir="auto">${reasoning}</p></details>`}
      ${(content || !calls) && html`<${Text} aria-label="Text of the ${role} turn" value=${content} onEdit=${(content) => edit({ content })} />`}
      ${calls?.map(
        (call) => html`
          <label class="call">
            <span class="role">Calls ${call.function.name}</span>
            <${Text} value=${call.function.arguments} onEdit=${editArguments(call)} />
          </label>
        `,
      )}
      ${facts && html`<${AnswerFacts} facts=${facts} session=${session} />`}
    </li>
  `;
}

/** The answer while it streams. */
export function ArrivingTurn({ turn }) {
  const { message, reasoning } = turn;
  const call = ({ function: { name, arguments: text } }) => html`<p class="prose"><code>${name} ${text}</code></p>`;
  return html`
    <li class="turn assistant arriving">
      <span class="role">assistant</span>
      ${!hasOutput(turn) && html`<p class="prose muted">Waiting for the first token…</p>`}
      ${reasoning && html`<p class="prose muted" dir="auto">${reasoning}</p>`}
      ${message.content && html`<p class="prose" dir="auto">${message.content}</p>`}
      ${message.tool_calls?.map(call)}
    </li>
  `;
}

// Asks for an API key.

import { Field } from "./components/controls.js";
import { Problem } from "./components/states.js";
import { html, useLayoutEffect, useRef } from "./lib/preact.js";
import { askForKey, enterKey } from "./session.js";

export function KeyForm({ error, isOptional }) {
  const input = useRef();
  useLayoutEffect(() => input.current.focus(), []);

  function submit(event) {
    event.preventDefault();
    enterKey(input.current.value.trim());
    event.target.reset();
  }

  return html`
    <form class="card key-form" onSubmit=${submit}>
      <h1>${isOptional ? "Enter a key" : "This gateway needs a key"}</h1>
      <p class="muted">Any key opens its own models, usage and requests. An admin key shows everyone’s.</p>
      <${Field} label="API key">
        <input ref=${input} type="password" autocomplete="off" required pattern="[ -~]+" title="A key is plain ASCII." />
      <//>
      <${Problem} error=${error} />
      <button class="primary">Continue</button>
      ${isOptional && html`<button type="button" onClick=${() => askForKey(false)}>Cancel</button>`}
      <p class="muted small">It is kept for this tab only.</p>
    </form>
  `;
}

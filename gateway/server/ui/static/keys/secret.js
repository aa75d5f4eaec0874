// Shows a new secret, once. It is above the views, so that neither Back nor a lost key closes it.

import { Dialog } from "../components/dialog.js";
import { html, useRef, useState } from "../lib/preact.js";
import { Store, useStore } from "../lib/store.js";

const shown = new Store({ name: null, secret: null });

/** Takes the admin API's answer. */
export const showSecret = ({ name, key }) => shown.update({ name, secret: key });

export function NewSecret() {
  const { name, secret } = useStore(shown);
  return secret && html`<${SecretDialog} name=${name} secret=${secret} onClose=${() => shown.update({ secret: null })} />`;
}

function SecretDialog({ name, secret, onClose }) {
  const text = useRef();
  const [outcome, setOutcome] = useState("");

  async function copy() {
    text.current.select();
    try {
      await navigator.clipboard.writeText(secret);
      setOutcome("Copied.");
    } catch {
      setOutcome("It is selected. Copy it by hand."); // Plain HTTP has no clipboard.
    }
  }
  return html`
    <${Dialog} title="The secret of ${name}" onClose=${onClose}>
      <div class="stack">
        <p>Copy it now. It is shown only this once, and the gateway keeps only its hash.</p>
        <textarea ref=${text} class="code" aria-label="Secret" readonly value=${secret} />
        <div class="row end">
          <span class="muted small" role="status">${outcome}</span>
          <button onClick=${onClose}>Done</button>
          <button class="primary" onClick=${copy}>Copy</button>
        </div>
      </div>
    <//>
  `;
}

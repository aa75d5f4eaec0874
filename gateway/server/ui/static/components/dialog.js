// Modal dialogs. The browser keeps the focus inside, and gives it back afterwards.

import { html, useLayoutEffect, useRef, useState } from "../lib/preact.js";
import { withFields } from "./controls.js";
import { Problem } from "./states.js";

export function Dialog({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    return () => element.close();
  }, []);
  return html`
    <dialog ref=${dialog} class="card" aria-label=${title} onClose=${onClose}>
      <h2>${title}</h2>
      ${children}
    </dialog>
  `;
}

/** `onSubmit` takes the fields, and `onSuccess` its result. If it fails, the dialog stays open and says why. */
export function FormDialog({ title, action, isDangerous, onSubmit, onSuccess, onClose, children }) {
  const form = useRef();
  const [{ isBusy, error }, setState] = useState({});

  async function submit(fields) {
    if (isBusy) return;
    setState({ isBusy: true });
    try {
      const result = await onSubmit(fields);
      form.current?.closest("dialog").close(); // First, so that the focus is back before another dialog opens.
      onSuccess(result);
    } catch (error) {
      setState({ error });
    }
  }

  return html`
    <${Dialog} title=${title} onClose=${onClose}>
      <form class="stack" ref=${form} onSubmit=${withFields(submit)}>
        ${children}
        <div class="stack dialog-end">
          <${Problem} error=${error} />
          <div class="row end">
            <button type="button" onClick=${onClose}>Cancel</button>
            <button class=${isDangerous ? "primary danger" : "primary"} aria-disabled=${isBusy}>${action}</button>
          </div>
        </div>
      </form>
    <//>
  `;
}

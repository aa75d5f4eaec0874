// Form controls.

import { goTo, linkTo } from "../lib/address.js";
import { html, useLayoutEffect, useRef } from "../lib/preact.js";

export const Field = ({ label, hint, children }) => html`
  <div class="field">
    <label><span>${label}</span>${children}</label>
    ${hint && html`<small class="muted">${hint}</small>`}
  </div>
`;

/** Radio buttons that look like one control. `options` maps each value to its text. */
export function Segments({ label, options, value, onChange }) {
  const option = ([each, text]) => html`
    <label><input type="radio" name=${label} checked=${each === value} onChange=${() => onChange(each)} />${text}</label>
  `;
  return html`<div class="segments" role="radiogroup" aria-label=${label}>${Object.entries(options).map(option)}</div>`;
}

/** A submit handler that passes on the form's fields, trimmed. */
export const withFields = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, value.trim()])));
};

/** Its fields are parameters of the view's address, and follow it on Back. The same search again calls `onRepeat`. */
export function SearchForm({ view, parameters, action, onRepeat, children }) {
  const form = useRef();
  const current = linkTo(view, parameters);
  useLayoutEffect(() => {
    for (const input of form.current.querySelectorAll("input")) input.value = parameters[input.name] ?? "";
  }, [current]);

  function search(fields) {
    const wanted = { ...parameters, ...fields, cursor: null, page: null };
    if (linkTo(view, wanted) === current) onRepeat();
    else goTo(view, wanted);
  }
  return html`<form class="filters" role="search" ref=${form} onSubmit=${withFields(search)}>${children}<button>${action}</button></form>`;
}

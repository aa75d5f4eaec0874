// A text box that grows with its text.

import { html, useLayoutEffect, useRef } from "../lib/preact.js";

// Without this property a long answer would show only its first two lines.
const GROWS_ITSELF = CSS.supports("field-sizing", "content");

export function Text({ onEdit, ...attributes }) {
  const box = useRef();
  useLayoutEffect(() => {
    if (!GROWS_ITSELF) fitToText(box.current);
  }, [attributes.value]);
  const onInput = (event) => onEdit(event.target.value);
  return html`<textarea ref=${box} dir="auto" spellcheck=${false} ...${attributes} onInput=${onInput} />`;
}

function fitToText(box) {
  if (!box.offsetHeight) return; // It is in a closed section.
  // The margin holds the box's place while it is measured, so that the conversation does not scroll.
  Object.assign(box.style, { marginBottom: `${box.offsetHeight}px`, height: 0 });
  const borders = box.offsetHeight - box.clientHeight;
  Object.assign(box.style, { marginBottom: "", height: `${box.scrollHeight + borders}px` });
}

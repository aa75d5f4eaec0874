// The playground's left pane: the model, and a prompt or a conversation.

import { byId, element } from "./dom.js";

const form = byId("editor");
let models = [];

export const chosenModel = () => models[byId("model").selectedIndex];
export const isConversation = () => form.elements.mode.value === "conversation";

/** Any edit is announced as an `input` event on the form. */
export function openEditor(session) {
  models = session.models;
  byId("model").append(...models.map(({ name }) => element("option", { value: name }, name)));
  byId("model").value = session.default_model ?? (models.find((m) => !m.is_pattern) ?? models[0])?.name;
  byId("model").addEventListener("input", offerName);
  byId("add-message").addEventListener("click", () => {
    addMessage(messages().at(-1)?.role === "user" ? "assistant" : "user").focus();
    announce();
  });
  form.addEventListener("input", showMode);
  offerName();
}

/** The body for /ui/tokens, or null while there is nothing to ask. A mistake is thrown. */
export function question() {
  if (!isConversation()) {
    const prompt = byId("prompt").value;
    return prompt ? { model: modelName(), prompt } : null;
  }
  const written = messages().filter(({ content }) => content);
  return written.length ? { model: modelName(), messages: written, tools: tools() } : null;
}

/** Replaces the conversation, and leaves room for the next turn. */
export function continueFrom(history) {
  byId("messages").replaceChildren();
  history.forEach(({ role, content }) => addMessage(role, content));
  const next = addMessage("user");
  form.elements.mode.value = "conversation";
  announce();
  next.focus();
}

const announce = () => form.dispatchEvent(new Event("input"));

function showMode() {
  const opens = isConversation() && byId("conversation-editor").hidden;
  if (opens && !messages().some(({ content }) => content)) {
    byId("messages").replaceChildren();
    addMessage("system");
    addMessage("user", byId("prompt").value);
  }
  byId("prompt-editor").hidden = isConversation();
  byId("conversation-editor").hidden = !isConversation();
}

function offerName() {
  const model = chosenModel();
  byId("model-name").hidden = !model?.is_pattern;
  byId("model-name").placeholder = `A name that matches ${model?.name}`;
  byId("model-name").value = "";
}

function modelName() {
  const model = chosenModel();
  if (!model) throw new Error("There is no model that you may use.");
  const name = model.is_pattern ? byId("model-name").value.trim() : model.name;
  if (!name) throw new Error(`Type a model name that matches ${model.name}.`);
  return name;
}

function addMessage(role, content = "") {
  const row = byId("message").content.firstElementChild.cloneNode(true);
  const [roles, text, remove] = row.children;
  roles.value = role;
  text.value = content;
  remove.addEventListener("click", () => {
    row.remove();
    byId("add-message").focus();
    announce();
  });
  byId("messages").append(row);
  return text;
}

function messages() {
  const rows = [...byId("messages").children];
  return rows.map(({ children: [roles, text] }) => ({ role: roles.value, content: text.value }));
}

function tools() {
  const text = byId("tools").value.trim();
  try {
    return text ? JSON.parse(text) : undefined;
  } catch (error) {
    throw new Error(`The tools are not valid JSON: ${error.message}`);
  }
}

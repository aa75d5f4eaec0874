// The request that a draft stands for. Counting and sending both use it, so they cannot differ.

/** The draft's model if it is still offered, or else the default one. */
export function chosenModel({ models, default_model }, draft) {
  const named = (name) => models.find((model) => model.name === name);
  return named(draft.model) ?? named(default_model) ?? models.find((model) => !model.is_pattern) ?? models[0];
}

/** Null while there is nothing in it. A mistake is thrown. */
export function chatOf(model, draft) {
  const messages = [
    { role: "system", content: draft.system },
    ...draft.turns.map((turn) => turn.message),
    { role: "user", content: draft.input },
  ].filter(hasContent);
  return messages.length ? { model: nameOf(model, draft), messages, tools: toolsOf(draft) } : null;
}

export const textOf = (model, draft) => (draft.text ? { model: nameOf(model, draft), prompt: draft.text } : null);

/** Whether the chat ends with something that the model has not answered. */
export function awaitsAnswer({ turns, input }) {
  const last = turns.findLast((turn) => hasContent(turn.message));
  return Boolean(input.trim() || (last && last.message.role !== "assistant"));
}

const hasContent = ({ role, content, tool_calls }) => role === "tool" || tool_calls || /\S/.test(content);

function nameOf(model, draft) {
  const name = model.is_pattern ? draft.modelName.trim() : model.name;
  if (!name) throw new Error(`Type a model name that matches ${model.name}.`);
  return name;
}

function toolsOf({ tools }) {
  try {
    return tools.trim() ? JSON.parse(tools) : undefined;
  } catch (error) {
    throw new Error(`The tools are not valid JSON: ${error.message}`);
  }
}

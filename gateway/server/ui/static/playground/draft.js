// Everything that is typed in the playground. It is kept in the tab's storage, so a reload loses nothing.

import { Store } from "../lib/store.js";

const STORAGE_KEY = "token-gateway.draft.v1";
const SAVE_DELAY_MS = 300;

/** A turn is `{id, message}`, where `message` is what is sent. An answer also has `reasoning` and `facts`. */
export const draft = new Store({
  model: null,
  modelName: "", // For a model whose name is a pattern.
  mode: null,
  text: "",
  system: "",
  tools: "",
  turns: [],
  input: "",
  maxTokens: "256",
  removed: null, // For Undo: the turns, and where they were.
  changedToken: null, // Where the last prompt that was sent missed the cache.
  ...JSON.parse(sessionStorage.getItem(STORAGE_KEY)),
});

export const saving = new Store({ hasFailed: false });

/** For a change that can move the prompt's tokens, which makes the mark of a cache miss wrong. */
export const editPrompt = (changes) => draft.update({ ...changes, changedToken: null });

export const newTurn = (message, more) => ({ id: Math.random(), message, ...more });

export function editMessage(id, changes) {
  const edited = (turn) => (turn.id === id ? { ...turn, message: { ...turn.message, ...changes } } : turn);
  editPrompt({ turns: draft.state.turns.map(edited) });
}

/** Moves the text of the message box into the conversation. */
export function commitInput() {
  const { turns, input } = draft.state;
  if (input.trim()) draft.update({ turns: [...turns, newTurn({ role: "user", content: input })], input: "" });
}

/** Tool results go with the turn that called for them. */
export function removeTurn(id) {
  const { turns } = draft.state;
  const start = turns.findIndex((turn) => turn.id === id);
  let end = start + 1;
  while (turns[end]?.message.role === "tool") end += 1;
  remove(start, end);
}

export const removeAllTurns = () => remove(0, draft.state.turns.length);

function remove(start, end) {
  const { turns } = draft.state;
  editPrompt({ turns: turns.toSpliced(start, end - start), removed: { start, turns: turns.slice(start, end) } });
}

export function undoRemoval() {
  const { turns, removed } = draft.state;
  editPrompt({ turns: turns.toSpliced(removed.start, 0, ...removed.turns), removed: null });
}

let saveTimer = null;

function save() {
  clearTimeout(saveTimer);
  saveTimer = null;
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(draft.state));
    saving.update({ hasFailed: false });
  } catch {
    saving.update({ hasFailed: true });
  }
}

draft.subscribe(() => (saveTimer ??= setTimeout(save, SAVE_DELAY_MS)));
addEventListener("pagehide", save);

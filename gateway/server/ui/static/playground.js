// Joins the editor to the token view and the chat.

import { requestJson } from "./api.js";
import { send } from "./chat.js";
import { byId } from "./dom.js";
import { chosenModel, isConversation, openEditor, question } from "./editor.js";
import { showPending, showProblem, showTokens } from "./tokens.js";

const PAUSE_MS = 200;
let timer;
let latest;

export function openPlayground(session) {
  const form = byId("editor");
  openEditor(session);
  form.addEventListener("input", ({ target }) => target === byId("max-tokens") || edited());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (chosenModel()?.generates) send();
  });
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  });
  byId("playground").hidden = false;
  edited();
}

function edited() {
  const generates = chosenModel()?.generates;
  const hint = isConversation() ? "Ctrl+Enter sends" : "Ctrl+Enter sends it as a user message";
  byId("send").disabled = !generates;
  byId("send-hint").textContent = generates ? hint : "No targets: tokens only";

  clearTimeout(timer);
  latest?.abort();
  latest = new AbortController();
  timer = setTimeout(tokenize, PAUSE_MS, latest.signal);
  showPending();
}

async function tokenize(signal) {
  try {
    const body = question();
    const answer = body && (await requestJson("ui/tokens", { body, signal }));
    if (!signal.aborted) showTokens(answer, answer?.max_model_len ?? chosenModel()?.window);
  } catch (error) {
    if (!signal.aborted) showProblem(error.message);
  }
}

// Asks for a key where one is needed, then opens the parts of the page that it may see.

import { forgetKey, requestJson, storedKey, storeKey } from "./api.js";
import { byId } from "./dom.js";
import { openPlayground } from "./playground.js";
import { watchStatus } from "./status.js";

async function enter(key) {
  byId("key-error").textContent = byId("page-error").textContent = "";
  try {
    const session = await requestJson("ui/session", { key });
    if (session.needs_key) return askForKey("");
    if (session.key) storeKey(key);
    open(session);
  } catch (error) {
    if (error.status === 401) askForKey(error.message);
    else byId("page-error").textContent = error.message;
  }
}

function askForKey(problem) {
  forgetKey();
  byId("key-error").textContent = problem;
  byId("key-form").hidden = false;
  byId("key").focus();
}

function open(session) {
  if (!byId("playground").hidden) return; // The key was submitted twice.
  byId("key-form").hidden = true;
  byId("key-name").textContent = session.key ?? "";
  byId("forget-key").hidden = !session.key;
  byId("status-locked").hidden = session.admin;
  openPlayground(session);
  if (session.admin) watchStatus();
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  event.target.reset();
  enter(key);
});

byId("forget-key").addEventListener("click", () => {
  forgetKey();
  location.reload(); // Whatever the key revealed goes with it.
});

enter(storedKey());

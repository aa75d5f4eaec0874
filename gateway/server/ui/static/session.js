// Who the caller is, and what it may use. It is read again and again, because keys and models change.

import { apiEvents, forgetKey, requestJson, storedKey, storeKey } from "./lib/api.js";
import { Store } from "./lib/store.js";

/** `session` is the answer of /ui/session. `error` says why it could not be read. */
export const sessionStore = new Store({ session: null, error: null, asksForKey: false, keyError: null });

export async function refreshSession(signal) {
  const key = storedKey();
  let changes;
  try {
    changes = { session: await requestJson("ui/session", { key, signal }), error: null };
  } catch (error) {
    changes = error.status === 401 ? keyRefused(error) : { error };
  }
  if (key !== storedKey()) return; // Another key was entered meanwhile.
  if (changes.keyError) forgetKey();
  sessionStore.update(changes);
}

/** The form stays even if the gateway serves anonymous callers, so that the loss of the key is seen. */
const keyRefused = (keyError) => ({ session: { needs_key: true }, error: null, asksForKey: true, keyError });

export async function enterKey(key) {
  try {
    const session = await requestJson("ui/session", { key });
    if (session.key) storeKey(key);
    sessionStore.update({ session, error: null, asksForKey: false, keyError: null });
  } catch (error) {
    sessionStore.update({ keyError: error });
  }
}

/** For a key that was rotated. A request with its old secret may already have been refused. */
export function replaceKey(key) {
  storeKey(key);
  return enterKey(key);
}

/** For a gateway that also serves anonymous callers. */
export const askForKey = (asksForKey) => sessionStore.update({ asksForKey, keyError: null });

export function leave() {
  forgetKey();
  location.reload(); // The figures that the key revealed go with it.
}

let isChecking = false;
apiEvents.addEventListener("unauthorized", async () => {
  if (isChecking) return; // The check's own 401.
  isChecking = true;
  await refreshSession();
  isChecking = false;
});

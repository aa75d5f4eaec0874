// Requests to the gateway, and the key that they carry.

const KEY = "token-gateway.key";
// Relative to this file, so that the page works under a proxy's path prefix.
const ROOT = new URL("../..", import.meta.url);

export const storedKey = () => sessionStorage.getItem(KEY);
export const storeKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** Fires `unauthorized` after a 401. */
export const apiEvents = new EventTarget();

export class GatewayError extends Error {
  constructor({ message, code }, status) {
    const label = [status, code].filter(Boolean).join(" ");
    super(label ? `${message} (${label})` : message);
    this.status = status;
    this.code = code;
  }
}

/** Whether the same request may succeed later. */
export const isTransient = ({ status }) => !status || status === 429 || status >= 500;

/** `path` with those of the parameters that have a value. */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** Anything but a success is thrown. */
export async function request(path, { body, method = body ? "POST" : "GET", signal, key = storedKey() } = {}) {
  const headers = {
    ...(key && { authorization: `Bearer ${key}` }),
    ...(body && { "content-type": "application/json" }),
  };
  const options = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(new URL(path, ROOT), options).catch(() => {
    throw new Error("The gateway cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) apiEvents.dispatchEvent(new Event("unauthorized"));
  const answer = await response.json().catch(() => null);
  const error = new GatewayError(answer?.error ?? { message: "The request failed." }, response.status);
  error.requestId = response.headers.get("x-request-id");
  throw error;
}

export const requestJson = async (path, options) => (await request(path, options)).json();

/** A plain link cannot carry the key, so the file is fetched first. */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

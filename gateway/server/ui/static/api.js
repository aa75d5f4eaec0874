// Requests to the gateway, and the key that they carry.

const KEY = "token-gateway.key";
// Relative to this file, so that the page works under a proxy's path prefix.
const ROOT = new URL("..", import.meta.url);

export const storedKey = () => sessionStorage.getItem(KEY);
export const storeKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

export class GatewayError extends Error {
  constructor({ message, code }, status) {
    const label = [status, code].filter(Boolean).join(" ");
    super(label ? `${message} (${label})` : message);
    this.status = status;
  }
}

/** A GET, or a POST when there is a body. Anything but a success is thrown. */
export async function request(path, { body, signal, key = storedKey() } = {}) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const options = { headers, signal };
  if (body) {
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
    headers["content-type"] = "application/json";
  }
  const response = await fetch(new URL(path, ROOT), options).catch(() => {
    throw new Error("The gateway cannot be reached.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new GatewayError(answer?.error ?? { message: "The request failed." }, response.status);
}

export const requestJson = async (path, options) => (await request(path, options)).json();

/** The chunks of a streamed chat. An error event is thrown, and so is an end without [DONE]. */
export async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let data = [];
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection closed before the answer was complete.");
    const lines = (unfinished + value).split(/\r?\n/);
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) data.push(line.slice("data:".length).trim());
      if (line || !data.length) continue;
      if (data[0] === "[DONE]") return;
      const chunk = JSON.parse(data.join("\n"));
      if (chunk.error) throw new GatewayError(chunk.error);
      yield chunk;
      data = [];
    }
  }
}

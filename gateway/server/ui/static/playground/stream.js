// Reads a streamed chat completion.

import { GatewayError } from "../lib/api.js";

/** The chunks of a response. An error event is thrown, and so is an end without [DONE]. */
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

/** Adds a chunk's delta to an answer's turn. */
export function addDelta(turn, delta) {
  const { message } = turn;
  message.content += delta.content ?? "";
  turn.reasoning += delta.reasoning_content ?? delta.reasoning ?? "";
  // These and a call's extra_content hold signatures, without which some models refuse the next turn.
  if (delta.thinking_blocks) (message.thinking_blocks ??= []).push(...delta.thinking_blocks);
  for (const { index = 0, id, function: part, extra_content } of delta.tool_calls ?? []) {
    const calls = (message.tool_calls ??= []);
    const position = Math.min(index, calls.length);
    const call = (calls[position] ??= { id: `call_${position}`, type: "function", function: { name: "", arguments: "" } });
    call.id = id || call.id;
    call.function.name = part?.name || call.function.name;
    call.function.arguments += part?.arguments ?? "";
    if (extra_content) call.extra_content = extra_content;
  }
}

export const hasOutput = ({ message, reasoning }) => Boolean(message.content || reasoning || message.tool_calls);

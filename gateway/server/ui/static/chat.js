// Sending the playground's text as a streamed chat, and showing the answer.

import { chunksOf, request, requestJson } from "./api.js";
import { byId, element, plural, whole } from "./dom.js";
import { continueFrom, question } from "./editor.js";

let running = null;
let history = [];

export async function send() {
  if (running) return;
  running = new AbortController();
  const { signal } = running;
  const reply = { started: performance.now(), calls: [] };
  begin();
  try {
    const chat = asChat(question());
    history = chat.messages;
    await stream(chat, reply, signal);
    // Counted afresh, since the token pane may be behind or show a prompt without its template.
    // It comes second so that it never takes the chat's place under a key's limits.
    reply.counted = await requestJson("ui/tokens", { body: chat, signal }).catch(() => null);
  } catch (error) {
    if (signal.aborted) reply.finish = "stopped by you";
    else byId("chat-error").textContent = error.message;
  }
  running = null;
  end(reply);
}

function asChat(asked) {
  if (!asked) throw new Error("There is nothing to send yet.");
  const { model, prompt, messages = [{ role: "user", content: prompt }], tools } = asked;
  return { model, messages, tools };
}

async function stream(chat, reply, signal) {
  const body = { ...chat, stream: true, stream_options: { include_usage: true } };
  if (byId("max-tokens").value) body.max_tokens = byId("max-tokens").valueAsNumber;
  const response = await request("v1/chat/completions", { body, signal });
  reply.backend = response.headers.get("x-gateway-backend");
  for await (const { choices, usage } of chunksOf(response)) {
    reply.usage = usage ?? reply.usage;
    reply.finish = choices?.[0]?.finish_reason ?? reply.finish;
    showDelta(choices?.[0]?.delta ?? {}, reply);
  }
}

function showDelta(delta, reply) {
  const reasoning = delta.reasoning_content ?? delta.reasoning;
  if (reasoning) byId("reasoning").append(reasoning);
  if (delta.content) byId("answer").append(delta.content);
  for (const { index = 0, function: part } of delta.tool_calls ?? []) {
    reply.calls[index] ??= byId("calls").appendChild(element("code"));
    reply.calls[index].append(part?.name ? `${part.name} ` : "", part?.arguments ?? "");
  }
  if (reasoning || delta.content || reply.calls.length) reply.firstToken ??= performance.now();
}

function begin() {
  for (const id of ["facts", "reasoning", "answer", "calls", "chat-error"]) byId(id).replaceChildren();
  byId("keep").hidden = true;
  byId("reply").hidden = false;
  byId("reply").scrollIntoView({ block: "nearest" });
  showRunning(true);
}

function end(reply) {
  showRunning(false);
  byId("keep").hidden = !byId("answer").textContent;
  showFacts(reply);
}

function showRunning(isRunning) {
  const [leaving, coming] = (isRunning ? ["send", "stop"] : ["stop", "send"]).map(byId);
  const hadFocus = document.activeElement === leaving;
  leaving.hidden = true;
  coming.hidden = false;
  if (hadFocus) coming.focus();
  byId("reply").setAttribute("aria-busy", isRunning);
}

function showFacts({ usage, counted, backend, started, firstToken, finish }) {
  const facts = [
    usage && `${plural(usage.prompt_tokens, "token")} in, ${whole(usage.completion_tokens)} out`,
    firstToken && `first token in ${whole(firstToken - started)} ms`,
    backend && `from ${backend}`,
    finish && `finish: ${finish}`,
  ];
  const verdict = usage && counted ? comparison(usage.prompt_tokens, counted) : "";
  byId("facts").replaceChildren(verdict, facts.filter(Boolean).join(" · "));
}

function comparison(reported, { count, source }) {
  const verb = source === "estimate" ? "estimated" : "counted";
  const [tone, words] =
    count === reported
      ? ["good", `${verb} ${whole(count)}, as reported`]
      : ["warn", `${verb} ${whole(count)}, reported ${whole(reported)}`];
  return element("span", { className: `badge ${tone}` }, words);
}

byId("stop").addEventListener("click", () => running?.abort());
byId("keep").addEventListener("click", () => {
  byId("reply").hidden = true;
  continueFrom([...history, { role: "assistant", content: byId("answer").textContent }]);
});

// The playground's right pane: tokens, their count and its source, and the share of the window.

import { byId, element, percent, plural, whole } from "./dom.js";

export const SOURCES = {
  local: "Counted by a tokenizer in the gateway.",
  engine: "Counted by the engine.",
  provider: "Counted by the provider.",
  estimate: "A guess: the backend may count differently.",
};
const NEARLY_FULL = 0.9;
const VIEWS = {
  tokens: (spans) => spans.map(token),
  rendered: (spans) => [spans.map(({ text }) => text).join("")],
  ids: (spans) => [spans.flatMap(({ ids }) => ids).join(", ")],
};

let shown = [];

export const showPending = () => byId("inspector").setAttribute("aria-busy", "true");

/** `answer` is null while nothing is typed. */
export function showTokens(answer, limit) {
  shown = answer?.spans ?? [];
  byId("inspector").removeAttribute("aria-busy");
  byId("token-error").textContent = "";
  byId("count").textContent = plural(answer?.count ?? 0, "token");
  byId("token-note").textContent = note(answer);
  Object.assign(byId("source"), {
    textContent: answer?.source ?? "",
    title: SOURCES[answer?.source] ?? "",
    className: answer?.source === "estimate" ? "badge warn" : "badge good",
  });
  showFill(answer?.count ?? 0, limit);
  draw();
}

export function showProblem(message) {
  showTokens(null, null);
  byId("count").textContent = "No count";
  byId("token-note").textContent = byId("window").textContent = "";
  byId("token-error").textContent = message;
}

function note(answer) {
  if (!answer) return "Tokens appear here as you type.";
  if (answer.reason) return `This count is a guess. ${answer.reason}`;
  if (!answer.spans) return `The ${answer.source} gives a count, but not the tokens’ text.`;
  const drawn = answer.spans.reduce((sum, { ids }) => sum + ids.length, 0);
  return drawn < answer.count ? `The first ${whole(drawn)} tokens are shown.` : "";
}

function showFill(count, limit) {
  const share = limit ? count / limit : 0;
  const className = share > 1 ? "bad" : share > NEARLY_FULL ? "warn" : "";
  Object.assign(byId("fill"), { value: Math.min(share, 1), hidden: !limit, className });
  byId("window").textContent = limit ? fillInWords(count, limit) : "The context window is not known.";
}

function fillInWords(count, limit) {
  const window = `the ${whole(limit)}-token window`;
  if (count > limit) return `${whole(count - limit)} over ${window}`;
  const share = count && count / limit < 0.001 ? "Under 0.1%" : percent(count / limit);
  return `${share} of ${window} · ${whole(limit - count)} left`;
}

function draw() {
  const view = byId("views").querySelector(":checked").value;
  byId("tokens").replaceChildren(...VIEWS[view](shown));
  byId("tokens").hidden = !shown.length;
  byId("hovered").textContent = "";
}

function token({ text, ids }) {
  const title = `${ids.length > 1 ? "ids" : "id"} ${ids.join(", ")} · ${JSON.stringify(text)}`;
  // The style sheet draws a mark for each line break, so that copied text has none.
  const parts = text.split(/(\n)/).map((part) => (part === "\n" ? element("i", {}, part) : part));
  return element("span", { className: "token", title }, ...parts);
}

byId("views").addEventListener("change", draw);
byId("tokens").addEventListener("pointerover", ({ target }) => {
  byId("hovered").textContent = target.closest(".token")?.title ?? "";
});

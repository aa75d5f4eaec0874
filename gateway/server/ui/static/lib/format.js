// Numbers and times as text.

const formatter = (options) => new Intl.NumberFormat("en-US", options).format;
const cents = formatter({ style: "currency", currency: "USD" });
const partsOfCents = formatter({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });

export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumFractionDigits: 1 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 0 });
export const dollars = (usd) => (usd > 0 && usd < 0.01 ? partsOfCents(usd) : cents(usd));
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const duration = (ms) => (ms < 1000 ? `${whole(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

/** In UTC, as the ledger's days and the budgets' periods are. */
export const moment = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

export function ago(seconds) {
  if (seconds < 60) return `${Math.max(Math.floor(seconds), 0)} s ago`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ago`;
  return `${plural(Math.floor(seconds / 86400), "day")} ago`;
}

/** The cost of a total. Requests without a price were not free, so they never show as $0.00. */
export function totalCost(total) {
  if (total?.cost_usd) return dollars(total.cost_usd);
  if (total?.unpriced_requests) return "no price";
  return total?.input_tokens ? dollars(0) : "–";
}

/** What the cost of a total leaves out, if anything. */
export const unpricedNote = (total) =>
  total?.cost_usd && total.unpriced_requests ? `${plural(total.unpriced_requests, "request")} unpriced` : "";

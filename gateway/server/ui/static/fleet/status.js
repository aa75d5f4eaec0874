// Polls /ui/status. Rates and charts come from the differences between its totals.

import { requestJson } from "../lib/api.js";
import { Store } from "../lib/store.js";

export const STATUS_INTERVAL_MS = 2000;
export const HISTORY_SECONDS = 120;
const RATE_SECONDS = 10;
const LONGEST_GAP_SECONDS = 15;

/** Each of `samples` is `{time, totals}`. With an `error`, `status` is the last one that was read. */
export const statusStore = new Store({ status: null, samples: [], error: null });

export async function refreshStatus(signal) {
  try {
    const status = await requestJson("ui/status", { signal });
    statusStore.update({ status, samples: withSample(statusStore.state.samples, status), error: null });
  } catch (error) {
    statusStore.update({ error });
  }
}

function withSample(samples, { time, totals }) {
  const last = samples.at(-1);
  // After a restart, or a time in a hidden tab, the earlier samples say nothing about now.
  const follows = last && totals.all.requests >= last.totals.all.requests && time > last.time && time - last.time < LONGEST_GAP_SECONDS;
  return [...(follows ? samples.filter((sample) => sample.time > time - HISTORY_SECONDS) : []), { time, totals }];
}

/** A chart's points. `measure` takes two successive samples. */
export const pointsOf = (samples, measure) => samples.slice(1).map((sample, at) => ({ time: sample.time, value: measure(samples[at], sample) }));

/** What `measure` gives over the last few seconds. Null until there are two samples. */
export function lately(samples, measure) {
  const last = samples.at(-1);
  const first = samples.find((sample) => sample.time >= last.time - RATE_SECONDS);
  return first === last ? null : measure(first, last);
}

export const perSecond = (field) => (from, to) => (to.totals.all[field] - from.totals.all[field]) / (to.time - from.time);

/** The mean in milliseconds, of the streams that ended between two samples. Null if none did. */
export const firstTokenOf = (model) => (from, to) => {
  const growth = (field) => (to.totals.models[model]?.[field] ?? 0) - (from.totals.models[model]?.[field] ?? 0);
  return growth("first_tokens") > 0 ? (1000 * growth("first_token_seconds")) / growth("first_tokens") : null;
};

// A small bar chart of the last two minutes. A value that is not known leaves a gap.

import { html } from "../lib/preact.js";
import { HISTORY_SECONDS } from "./status.js";

export const peakOf = (points) => Math.max(...points.map(({ value }) => value), 0);

export function Sparkline({ label, points, format }) {
  const shown = points.filter(({ value }) => value > 0);
  const peak = peakOf(points);
  const now = points.at(-1)?.time;
  const bars = shown.map(({ time, value }) => `M${time - now - 1} 1v${-Math.max(value / peak, 0.04)}`);
  const summary = `${label} in the last two minutes: ${peak ? `at most ${format(peak)}` : "none"}`;
  return html`
    <svg class="sparkline" viewBox="${-HISTORY_SECONDS} 0 ${HISTORY_SECONDS} 1" preserveAspectRatio="none" role="img" aria-label=${summary}>
      <title>${summary}</title>
      <path d=${bars.join("")} />
    </svg>
  `;
}

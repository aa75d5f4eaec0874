// Hooks that read from the gateway.

import { requestJson } from "./api.js";
import { useEffect, useState } from "./preact.js";

const POLL_TIMEOUT_MS = 5000;

/** The JSON at `path`. While it is read again, the earlier answer stays. */
export function useJson(path) {
  const [result, setResult] = useState({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    const controller = new AbortController();
    const finish = (outcome) => controller.signal.aborted || setResult({ ...outcome, path, round });
    requestJson(path, { signal: controller.signal }).then(
      (data) => finish({ data }),
      (error) => finish({ error }),
    );
    return () => controller.abort();
  }, [path, round]);
  const isLoading = result.path !== path || result.round !== round;
  const reload = () => setRound((count) => count + 1);
  return { data: result.data, error: isLoading ? undefined : result.error, isLoading, reload };
}

/** Calls `poll` now and at each interval while the tab is visible. Calls never overlap. */
export function usePolling(poll, intervalMs, isOn = true) {
  useEffect(() => {
    if (!isOn) return;
    let isBusy = false;
    async function run() {
      if (isBusy || document.hidden) return;
      isBusy = true;
      await poll(AbortSignal.timeout(POLL_TIMEOUT_MS)).finally(() => (isBusy = false));
    }
    const timer = setInterval(run, intervalMs);
    document.addEventListener("visibilitychange", run);
    run();
    return () => {
      clearInterval(timer);
      document.removeEventListener("visibilitychange", run);
    };
  }, [isOn]);
}

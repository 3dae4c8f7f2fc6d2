// Asks for the status for ever, one request at a time, and only while the page can be seen.

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 15000;
// Once a request has taken this long, the page is marked as stale, although the request has not failed yet.
const LATE_MS = 4000;
// The job counts as gone after this long without an answer. A restart in place takes less time.
const GONE_MS = 5000;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Returns null without a status, as when a proxy answers in the job's place. */
async function fetchStatus() {
  try {
    const response = await fetch("status", { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const status = await response.json();
    return response.ok && Array.isArray(status.ranks) ? status : null;
  } catch {
    return null;
  }
}

/** Calls `onStatus` with each status. Meanwhile it calls `onSilence`, with whether the job counts as gone. */
export async function poll(onStatus, onSilence) {
  let unansweredSince = null;
  const isGone = () => unansweredSince !== null && performance.now() - unansweredSince >= GONE_MS;
  for (;;) {
    await untilVisible();
    const began = performance.now();
    const late = setInterval(() => performance.now() - began >= LATE_MS && onSilence(isGone()), INTERVAL_MS);
    const status = await fetchStatus();
    clearInterval(late);
    unansweredSince = status ? null : (unansweredSince ?? began);
    try {
      if (status) onStatus(status);
      else onSilence(isGone());
    } catch (error) {
      reportError(error); // A status that cannot be drawn must not stop the polling.
    }
    // A large world is asked less often, so that watching it takes little from its controller.
    await sleep(
      status ? Math.min(Math.max(INTERVAL_MS, 4 * (performance.now() - began)), 5 * INTERVAL_MS) : INTERVAL_MS,
    );
  }
}

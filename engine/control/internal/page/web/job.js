// Works out from a status what the panels show: each rank's condition, the hosts, and the pace of training.

/** The conditions of a rank, the worst first. Each has a sign, so that colour is never the only difference. */
export const CONDITIONS = {
  lost: { sign: "×", name: "lost" },
  reconnecting: { sign: "?", name: "reconnecting" },
  behind: { sign: "!", name: "not moving" },
  slow: { sign: "S", name: "slow" },
  absent: { sign: "–", name: "not joined" },
  awaited: { sign: "A", name: "awaited by the action" },
  fine: { sign: "\u00a0", name: "fine" },
};

// A wait gets a warning once it has lasted this many seconds, and as long as this many usual steps.
export const MIN_WAIT_SECONDS = 10;
const MIN_WAIT_STEPS = 3;
// The usual step time is the median of this many, as it is for the controller.
const USUAL_WINDOW = 15;
const WAITING_PHASE = "wait";

const secondsOf = (time) => Date.parse(time) / 1000;
const highest = (members, field) => members.reduce((most, member) => Math.max(most, member[field]), 0);

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

export function quantile(values, share) {
  return [...values].sort((a, b) => a - b)[Math.floor((values.length - 1) * share)];
}

/** Adds `condition` and `straggler` to the status's members. Times become seconds since 1970, by the job's clock. */
export function readJob(status) {
  const now = secondsOf(status.time);
  const members = status.ranks;
  const connected = members.filter((member) => member.state === "connected");
  const points = status.step_times.map((point) => ({ ...point, time: secondsOf(point.time) }));
  const recent = points.slice(-USUAL_WINDOW).map((point) => point.seconds);
  const usual = quantile(recent, 0.5);
  // As for the controller, the limit of one rank's long phase covers the ranks that wait for it too.
  const inPhase = connected.filter((member) => member.phase_limit_ms);
  const isUnlimited = inPhase.some((member) => member.phase_limit_ms < 0);
  const phaseLimit = isUnlimited ? Infinity : highest(inPhase, "phase_limit_ms") / 1000;
  const waitLimit = Math.max(MIN_WAIT_SECONDS, MIN_WAIT_STEPS * (usual ?? 0), phaseLimit);
  // The newest step time may be from an earlier launch, so the idle time is limited to how long the ranks have stood
  // still.
  const idle = points.length ? Math.min(now - points.at(-1).time, highest(connected, "still_ms") / 1000) : 0;

  for (const member of members) {
    // A MindIO processor states no host, so its address stands in.
    member.host ??= member.address?.replace(/:\d+$/, "") ?? "";
    member.condition = member.state === "connected" ? "fine" : member.state;
  }
  const awaited = awaitedMembers(status);
  const stragglers = status.stragglers.map((straggler) => Object.assign(members[straggler.rank], { straggler }));
  for (const [condition, marked] of Object.entries({
    behind: membersBehind(connected, waitLimit),
    slow: stragglers,
    awaited,
  })) {
    for (const member of marked) {
      if (member.condition === "fine") member.condition = condition;
    }
  }

  const firstNumber = Math.max(status.totals.incidents - status.incidents.length, 0) + 1;
  return {
    status,
    now,
    members,
    connected,
    inPhase,
    awaited,
    hosts: groupBy(members, (member) => member.host),
    byCondition: groupBy(members, (member) => member.condition),
    step: highest(connected, "step") || (points.at(-1)?.step ?? highest(members, "step")),
    points,
    usual,
    idle,
    waitLimit,
    incidents: status.incidents.map((each, index) => ({
      ...each,
      time: secondsOf(each.time),
      id: firstNumber + index,
    })),
  };
}

function awaitedMembers({ action, ranks }) {
  if (action?.result !== "running") return [];
  const awaited = action.ranks.filter(({ state }) => state === "pending" || state === "not_sent");
  return awaited.map(({ rank }) => ranks[rank]).sort((a, b) => a.rank - b.rank);
}

/**
 * Returns the ranks that the others wait for. They have stood still for long, and others are ahead or say that they
 * wait.
 */
function membersBehind(connected, waitLimit) {
  const works = (member) => member.phase !== WAITING_PHASE;
  const still = connected.filter((member) => member.still_ms > waitLimit * 1000);
  const lead = highest(connected, "step");
  const behind = still.filter((member) => member.step < lead);
  const waitedFor = connected.every(works) ? [] : still.filter(works);
  const suspects = [behind.filter(works), waitedFor, behind].find((some) => some.length) ?? [];
  // Only those at the lowest step are shown. The rest may merely be waiting for them, and would hide the cause.
  const lowest = suspects.reduce((least, member) => Math.min(least, member.step), Infinity);
  return suspects.filter((member) => member.step === lowest);
}

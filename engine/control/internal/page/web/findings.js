// Says in words what is wrong with a job, the worst first, and sums it up in a headline.

import { CONDITIONS, groupBy, MIN_WAIT_SECONDS } from "./job.js";
import { age, capital, count, duration, number, rankNames, ranksAndHosts, shorten } from "./words.js";

const LEVELS = ["bad", "warning", "neutral"];
const LINES_PER_FINDING = 4;
// An evaluation or a checkpoint also holds training up, so a wait is only a warning until it is this many times the
// limit.
const ALARM_FACTOR = 6;
const GUARDS_ACTION = /^(torch\.|dump_)/;

export const position = ({ step, phase }) => `step ${number(step)}${phase ? `, in “${phase}”` : ""}`;

/** Why a member is in its condition. */
export function explain(member) {
  const { straggler } = member;
  switch (member.condition) {
    case "lost":
    case "reconnecting":
      return `${shorten(member.cause ?? "no cause is known", 200)}; last heard ${age(member.silent_ms / 1000)} ago`;
    case "behind":
      return `at ${position(member)} for ${age(member.still_ms / 1000)}`;
    case "slow": {
      const percent = number(Math.round(straggler.slowdown * 100));
      return `works ${percent}% longer on a step than the others; found at step ${number(straggler.since_step)}`;
    }
    default:
      return "";
  }
}

/**
 * A finding has a `level`, a `title` that can be the headline, and `lines`. A line has a `text`, a `detail`, and
 * perhaps a `condition` and a `query` that finds its ranks.
 */
export function findingsOf(job) {
  const { action, role } = job.status;
  const inCondition = (condition) => job.byCondition.get(condition) ?? [];
  const incident = job.incidents.at(-1);
  const starting = !job.points.length && !job.step;
  const slowestFirst = (a, b) => b.straggler.slowdown - a.straggler.slowdown;
  const levelOfWait = (seconds) => (incident?.ongoing || seconds > ALARM_FACTOR * job.waitLimit ? "bad" : "warning");
  const behind = inCondition("behind");
  const findings = [
    role === "superseded" &&
      aboutJob("bad", "A newer controller has taken command", "this one no longer follows the job"),
    aboutRanks("bad", inCondition("lost"), "is lost", "are lost"),
    aboutRanks(levelOfWait(behind[0]?.still_ms / 1000), behind, "is not moving", "are not moving"),
    incident?.ongoing &&
      aboutJob("bad", `Interrupted: ${shorten(incident.cause, 140)}`, `${age(job.now - incident.time)} ago`),
    job.idle > job.waitLimit &&
      aboutJob(
        levelOfWait(job.idle),
        `No step for ${age(job.idle)}`,
        `one usually takes ${duration(job.usual)}. ${describePositions(job)}`,
      ),
    aboutRanks("warning", inCondition("reconnecting"), "is reconnecting", "are reconnecting"),
    aboutRanks("warning", inCondition("slow"), "is slow", "are slow", slowestFirst),
    aboutRanks(starting ? "neutral" : "warning", inCondition("absent"), "has not joined", "have not joined"),
    action?.result === "running" && action.elapsed_ms > MIN_WAIT_SECONDS * 1000 && aboutWait(job),
    // A Guard's own actions fail whenever a rank is busy for a moment. The Guard handles that, so it is not shown.
    action?.result === "failed" &&
      !(job.status.directory && GUARDS_ACTION.test(action.name)) &&
      aboutJob("warning", `The last action, “${shorten(action.name, 64)}”, failed`, describeFailure(job)),
  ].filter(Boolean);
  return findings.sort((a, b) => LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level));
}

const aboutJob = (level, title, detail) => ({ level, title, lines: [{ text: title, detail }] });

/** Makes a finding with a line for each host. With an `order` it has one for each rank, since their details differ. */
function aboutRanks(level, members, singular, plural, order) {
  if (!members.length) return null;
  const sentence = (some) => `${capital(ranksAndHosts(some))} ${some.length === 1 ? singular : plural}`;
  const { condition } = members[0];
  const { name } = CONDITIONS[condition];
  const groups = order
    ? [...members].sort(order).map((member) => [member])
    : [...groupBy(members, (member) => member.host).values()];
  const lines = groups.slice(0, LINES_PER_FINDING).map((group) => ({
    condition,
    text: sentence(group),
    detail: explain(group[0]),
    query: group.length === 1 ? String(group[0].rank) : group[0].host || name,
  }));
  const rest = groups.slice(LINES_PER_FINDING).flat();
  rest.sort((a, b) => a.rank - b.rank);
  if (rest.length) lines.push({ condition, text: `${sentence(rest)} too`, query: name });
  return { level, title: sentence(members), lines };
}

function aboutWait({ awaited, status: { action } }) {
  if (!awaited.length) return null;
  const title = `“${shorten(action.name, 64)}” is waiting for ${ranksAndHosts(awaited)}`;
  const detail = `${age(action.elapsed_ms / 1000)} so far`;
  return { level: "warning", title, lines: [{ condition: "awaited", text: title, detail, query: "awaited" }] };
}

function describeFailure({ members, status: { action } }) {
  const failing = action.ranks.filter(({ state }) => !["ok", "pending", "not_sent"].includes(state));
  const named = failing.map(({ rank }) => members[rank]).sort((a, b) => a.rank - b.rank);
  return named.length ? `because of ${ranksAndHosts(named)}` : action.cause;
}

/** Says where the ranks are. The smallest group comes first, since it is the likeliest cause of a hang. */
function describePositions({ connected }) {
  const groups = [...groupBy(connected, (member) => `${member.step} ${member.phase}`).values()];
  if (groups.length === 1) return `All connected ranks are at ${position(connected[0])}.`;
  groups.sort((a, b) => a.length - b.length);
  return groups
    .slice(0, 3)
    .map((group, index) => `${capital((index ? rankNames : ranksAndHosts)(group))}: ${position(group[0])}.`)
    .join(" ");
}

export function headlineOf(job, findings) {
  const hosts = job.hosts.size - job.hosts.has("");
  const where = hosts ? `, on ${count(hosts, "host")}` : "";
  const incident = job.incidents.at(-1);
  const summary = [
    `${number(job.connected.length)} of ${count(job.members.length, "rank")} connected${where}.`,
    job.status.role === "waiting" && "This controller has not taken command yet, or is a standby.",
    job.inPhase.length > 0 && `In “${shorten(job.inPhase[0].phase, 64)}”: ${rankNames(job.inPhase)}.`,
    !job.points.length && "No step has been timed yet.",
    incident &&
      !incident.ongoing &&
      `The last incident was ${age(job.now - incident.time)} ago: ${shorten(incident.cause, 140)}`,
  ];
  const fine = { level: "good", title: job.points.length ? "Training normally" : "All ranks are connected" };
  const { level, title } = findings[0] ?? fine;
  return { level, title, summary: summary.filter(Boolean).join(" ") };
}

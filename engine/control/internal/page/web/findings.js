// Says in words what is wrong with a job, the worst first, and sums it up in a headline.

import { groupBy, PATIENCE_SECONDS } from "./job.js";
import { age, capital, count, duration, number, rankNames, ranksAndHosts, shorten } from "./words.js";

const HOSTS_PER_FINDING = 4;

export const position = ({ step, phase }) => `step ${number(step)}${phase ? `, in “${phase}”` : ""}`;

/** Why a member is in its condition. */
export function explain(member) {
  const { straggler } = member;
  switch (member.condition) {
    case "lost":
    case "reconnecting":
      return `${shorten(member.cause ?? "no cause is known", 200)}; last heard ${age(member.silent_ms / 1000)} ago`;
    case "behind":
      return `has stood still for ${age(member.still_ms / 1000)} at ${position(member)}`;
    case "slow":
      return `works ${number(Math.round(straggler.slowdown * 100))}% longer on a step than the others, since step ${number(straggler.since_step)}`;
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
  return [
    role === "superseded" &&
      aboutJob("bad", "A newer controller has taken command", "this one no longer follows the job"),
    aboutRanks("bad", inCondition("lost"), "is lost", "are lost"),
    aboutRanks("bad", inCondition("behind"), "is stuck", "are stuck"),
    incident?.ongoing &&
      aboutJob("bad", `Interrupted: ${shorten(incident.cause, 140)}`, `${age(job.now - incident.time)} ago`),
    job.halted &&
      aboutJob("bad", `No step for ${age(job.idle)}`, `one usually takes ${duration(job.usual)}. ${whereabouts(job)}`),
    aboutRanks("warning", inCondition("reconnecting"), "is reconnecting", "are reconnecting"),
    aboutRanks("warning", inCondition("slow"), "is slow", "are slow", slowestFirst),
    role === "waiting" &&
      aboutJob("neutral", "This controller is not in command", "it is a standby, or too few ranks have joined it"),
    aboutRanks(starting ? "neutral" : "warning", inCondition("absent"), "has not joined", "have not joined"),
    action?.result === "running" && action.elapsed_ms > PATIENCE_SECONDS * 1000 && aboutWait(job),
    action?.result === "failed" &&
      aboutJob("warning", `The last action, “${shorten(action.name, 64)}”, failed`, culprits(job)),
  ].filter(Boolean);
}

const aboutJob = (level, title, detail) => ({ level, title, lines: [{ text: title, detail }] });

/** Has a line for each host. With an `order`, it has one for each rank instead, since their details differ. */
function aboutRanks(level, members, singular, plural, order) {
  if (!members.length) return null;
  const sentence = (some) => `${capital(ranksAndHosts(some))} ${some.length === 1 ? singular : plural}`;
  const { condition } = members[0];
  const groups = order
    ? [...members].sort(order).map((member) => [member])
    : [...groupBy(members, (member) => member.host).values()];
  const lines = groups.slice(0, HOSTS_PER_FINDING).map((group) => ({
    condition,
    text: sentence(group),
    detail: explain(group[0]),
    query: (group.length > 1 && group[0].host) || (group.length > 1 ? condition : String(group[0].rank)),
  }));
  const rest = groups.slice(HOSTS_PER_FINDING).flat();
  rest.sort((a, b) => a.rank - b.rank);
  if (rest.length) lines.push({ condition, text: `${sentence(rest)} too`, query: condition });
  return { level, title: sentence(members), lines };
}

function aboutWait({ awaited, status: { action } }) {
  if (!awaited.length) return null;
  const title = `“${shorten(action.name, 64)}” is waiting for ${ranksAndHosts(awaited)}`;
  const detail = `${age(action.elapsed_ms / 1000)} so far`;
  return { level: "warning", title, lines: [{ condition: "awaited", text: title, detail, query: "awaited" }] };
}

function culprits({ members, status: { action } }) {
  const guilty = action.ranks.filter(({ state }) => !["ok", "pending", "not_sent"].includes(state));
  const named = guilty.map(({ rank }) => members[rank]).sort((a, b) => a.rank - b.rank);
  return named.length ? `because of ${ranksAndHosts(named)}` : action.cause;
}

/** The smallest group comes first, since the odd ones out are the likeliest cause of a hang. */
function whereabouts({ connected }) {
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
  const incident = job.incidents.at(-1);
  const summary = [
    `${number(job.connected.length)} of ${count(job.members.length, "rank")} connected${hosts ? `, on ${count(hosts, "host")}` : ""}.`,
    !job.points.length && "No step has been timed yet.",
    incident &&
      !incident.ongoing &&
      `The last incident was ${age(job.now - incident.time)} ago: ${shorten(incident.cause, 140)}.`,
  ];
  const fine = { level: "good", title: job.points.length ? "Training normally" : "All ranks are connected" };
  const { level, title } = findings[0] ?? fine;
  return { level, title, summary: summary.filter(Boolean).join(" ") };
}

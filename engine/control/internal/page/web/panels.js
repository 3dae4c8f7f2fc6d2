// Shows the parts of the page that are only text: the banner, the findings, the figures, the incidents and the action.

import { byId, cell, html, note, proseCell, show, table } from "./dom.js";
import { CONDITIONS, groupBy, quantile } from "./job.js";
import { age, capital, clock, count, duration, harmless, number, ranksAndHosts, shorten } from "./words.js";

const LEVEL_SIGNS = { good: "✓ ", warning: "▲ ", bad: "✕ ", gone: "■ ", neutral: "" };
const OUTCOMES_SHOWN = 8;

export const mark = (condition) =>
  html("span", { class: `mark ${condition ?? ""}`, "aria-hidden": true }, CONDITIONS[condition]?.sign ?? "•");

/** A link that puts a query in the box for finding ranks. */
export const findLink = (query, text) => html("a", { href: "#ranks", "data-find": query }, text);

export function showBanner({ level, title, summary }) {
  byId("banner").className = level;
  show(byId("headline"), html("span", { "aria-hidden": true }, LEVEL_SIGNS[level]), title);
  show(byId("summary"), summary);
  document.title = harmless(`${LEVEL_SIGNS[level]}${title} · ${byId("title").textContent || "rankcall"}`);
}

export function showFindings(findings) {
  const item = ({ condition, text, detail, query }) => {
    const subject = html("b", {}, query ? findLink(query, text) : text);
    return html("li", {}, mark(condition), html("span", {}, subject, detail && `: ${detail}`));
  };
  byId("attention").hidden = !findings.length;
  show(byId("findings"), ...findings.flatMap((finding) => finding.lines).map(item));
}

export function showFigures({ status, step, points, now, incidents }) {
  const figure = (id, name, value, remark) =>
    html(
      "div",
      { id },
      html("dt", {}, name),
      html("dd", { class: "figure" }, value),
      html("dd", { class: "faint" }, remark),
    );
  const saved = (copy) => {
    if (copy) return [`${age(copy.age_seconds)} old`, `of step ${number(copy.step)}`];
    return status.directory ? ["None", "so far"] : ["–", "needs a Guard"];
  };
  const unknown = ["–", "no step timed yet"];
  const newest = points.at(-1);
  // This is over the whole chart, so that a job that has slowed down shows it.
  const times = points.map((point) => point.seconds);
  const median = quantile(times, 0.5);
  const use = status.time_use;
  const lost = incidents.reduce((sum, incident) => sum + incident.lost_seconds, 0);
  const which = incidents.length < status.totals.incidents ? `the last ${incidents.length} ` : "";
  show(
    byId("figures"),
    figure("step", "Step", number(step), newest && `timed ${age(now - newest.time)} ago`),
    figure("pace", "Step time", ...(newest ? [duration(newest.seconds), `median ${duration(median)}`] : unknown)),
    figure(
      "useful",
      "Useful time",
      ...(use ? [`${Math.floor(use.useful_share * 1000) / 10}%`, `of ${age(use.total_seconds)}`] : unknown),
    ),
    figure("snapshot", "Newest snapshot", ...saved(status.snapshot)),
    figure("checkpoint", "Newest checkpoint", ...saved(status.checkpoint)),
    figure(
      "incident-count",
      "Incidents",
      number(status.totals.incidents),
      lost > 0 && `${which}cost ${duration(lost)}`,
    ),
  );
}

export function costOf({ lost_seconds, lost_steps, ongoing }) {
  if (ongoing) return `${age(lost_seconds)} so far`;
  const parts = [lost_seconds > 0 && duration(lost_seconds), lost_steps > 0 && `${count(lost_steps, "step")} repeated`];
  return parts.filter(Boolean).join(", ") || "none";
}

export function showIncidents({ incidents, now }) {
  const row = (incident) => [
    cell(html("span", { class: "mark lost" }, String(incident.id))),
    cell(clock(incident.time, now), note(`step ${number(incident.step)}`)),
    proseCell(shorten(incident.cause, 240)),
    proseCell(costOf(incident)),
  ];
  const rows = incidents.map(row).reverse();
  show(byId("incidents"), rows.length ? table(["", "When", "Cause", "Cost"], rows) : note("None so far."));
}

export function showAction({ status: { action }, members, awaited }) {
  if (!action) {
    show(byId("action"), html("h2", {}, "Action"), note("None has run."));
    return;
  }
  const running = action.result === "running";
  const elapsed = action.elapsed_ms / 1000;
  const ending = { ok: "succeeded", cancelled: "was cancelled" }[action.result] ?? action.result;
  const progress = running
    ? `has run for ${age(elapsed)}, with a limit of ${age(action.limit_ms / 1000)}`
    : `${ending} after ${duration(elapsed)}`;
  const done = `${number(action.counts.ok)} of ${count(action.ranks.length, "rank")} ok`;

  const isSettled = ({ state }) => state !== "ok" && !(running && (state === "pending" || state === "not_sent"));
  const outcome = ({ state, error }) =>
    `${capital(state.replace("_", " "))}${error ? ` (${shorten(error, 200)})` : ""}`;
  const outcomes = [...groupBy(action.ranks.filter(isSettled), outcome)];
  const outcomeLine = ([text, lines]) => {
    const named = lines.map(({ rank }) => members[rank]).sort((a, b) => a.rank - b.rank);
    return html("p", {}, `${text}: ${ranksAndHosts(named)}`);
  };
  show(
    byId("action"),
    html("h2", {}, running ? "Running action" : "Last action"),
    html("p", {}, html("b", {}, action.name), ` ${progress}: ${done}.`, action.cause && ` Cause: ${action.cause}`),
    awaited.length && html("p", {}, mark("awaited"), "Waiting for ", findLink("awaited", ranksAndHosts(awaited))),
    ...outcomes.slice(0, OUTCOMES_SHOWN).map(outcomeLine),
    outcomes.length > OUTCOMES_SHOWN && note(`And ${count(outcomes.length - OUTCOMES_SHOWN, "other outcome")}.`),
  );
}

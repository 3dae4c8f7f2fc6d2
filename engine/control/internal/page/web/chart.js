// Draws step time against the time of day, with a numbered line for each incident.

import { addTip, byId, note, show, svg } from "./dom.js";
import { quantile } from "./job.js";
import { costOf } from "./panels.js";
import { clock, count, duration, number, shorten } from "./words.js";

const PLOT = { height: 200, top: 24, bottom: 178, left: 64, rightMargin: 12 };
// One stall must not flatten the rest, so the scale ends at this multiple of the 90th percentile.
const OUTLIER_FACTOR = 4;
const TIME_INTERVALS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

let plotted = null;

export function showChart({ points, incidents, now }) {
  const chart = byId("chart");
  if (!points.length) {
    plotted = null;
    show(chart, note("No step has been timed yet."));
    return;
  }
  const right = chart.clientWidth - PLOT.rightMargin;
  const start = Math.min(points[0].time, now - 10);
  const times = points.map((point) => point.seconds);
  const longest = Math.max(...times);
  const levels = levelsUpTo(Math.min(longest, OUTLIER_FACTOR * quantile(times, 0.9)));
  const top = levels.at(-1);
  const x = (time) => Math.round(PLOT.left + ((time - start) / (now - start)) * (right - PLOT.left));
  const y = (seconds) => PLOT.bottom - Math.min(seconds / top, 1) * (PLOT.bottom - PLOT.top);
  plotted = { points, incidents: incidents.filter((incident) => incident.time >= start), x, now };

  const rules = levels.flatMap((seconds) => {
    const level = y(seconds);
    const label = `${seconds === top && longest > top ? "≥" : ""}${seconds ? duration(seconds) : "0"}`;
    return [
      svg("line", { class: "rule", x1: PLOT.left, x2: right, y1: level, y2: level }),
      svg("text", { x: PLOT.left - 6, y: level + 4, "text-anchor": "end" }, label),
    ];
  });
  const labels = tickTimes(start, now, (right - PLOT.left) / 80)
    .filter((time) => x(time) < right - 16)
    .map((time) => svg("text", { x: x(time), y: PLOT.height - 4, "text-anchor": "middle" }, clock(time, now)));
  const path = points.map(
    (point, index) =>
      `${follows(points[index - 1], point) ? "L" : "M"}${x(point.time)} ${y(point.seconds).toFixed(1)}h0`,
  );
  const markers = incidentMarkers(plotted.incidents, x);
  const newest = svg("circle", { r: 3, cx: x(points.at(-1).time), cy: y(times.at(-1)) });
  const attributes = { height: PLOT.height, role: "img", "aria-label": `Step time since ${clock(start, now)}` };
  show(
    chart,
    svg("svg", attributes, ...rules, ...labels, svg("path", { class: "steps", d: path.join("") }), newest, ...markers),
  );
}

/** Draws a line for each incident. Where two numbers would overlap, only the newer incident's is shown. */
function incidentMarkers(incidents, x) {
  let freeUpTo = Infinity;
  return [...incidents].reverse().map(({ time, id }) => {
    const half = 5 + 4 * String(id).length;
    const fits = x(time) + half < freeUpTo;
    if (fits) freeUpTo = x(time) - half;
    return svg(
      "g",
      { class: "incident", transform: `translate(${x(time)})` },
      svg("line", { y1: 18, y2: PLOT.bottom }),
      fits && svg("rect", { x: -half, y: 1, width: 2 * half, height: 17, rx: 4 }),
      fits && svg("text", { y: 14, "text-anchor": "middle" }, String(id)),
    );
  });
}

/** The line has a gap where no step ran, as during a restart. A report may come two seconds after its steps. */
const follows = (before, point) => before && point.time - point.seconds * point.steps - before.time < 2;

/** Up to six round times, from zero to just above the highest. */
function levelsUpTo(highest) {
  const end = Math.max(highest * 1.05, 1e-6);
  const power = 10 ** Math.floor(Math.log10(end / 5));
  const intervals = end > 50 ? TIME_INTERVALS : [1, 2, 5, 10].map((factor) => factor * power);
  const interval = intervals.find((each) => each >= end / 5) ?? end / 5;
  return Array.from({ length: Math.ceil(end / interval) + 1 }, (_, index) => index * interval);
}

function tickTimes(start, end, most) {
  const least = (end - start) / Math.max(most, 1);
  const interval = TIME_INTERVALS.find((each) => each >= least) ?? Math.ceil(least / 86400) * 86400;
  const ticks = [];
  for (let time = Math.ceil(start / interval) * interval; time <= end; time += interval) ticks.push(time);
  return ticks;
}

function describeMoment(pointerX) {
  if (!plotted) return null;
  const { points, incidents, x, now } = plotted;
  const distance = (item) => Math.abs(x(item.time) - pointerX);
  const nearest = (items) => items.reduce((best, item) => (distance(item) < distance(best) ? item : best), items[0]);
  const incident = nearest(incidents);
  if (incident && distance(incident) <= 8) {
    return [
      `Incident ${incident.id} (${incident.kind}), at ${clock(incident.time, now)}`,
      shorten(incident.cause, 200),
      `Cost: ${costOf(incident)}`,
    ];
  }
  const { seconds, steps, step, time } = nearest(points);
  return [
    duration(seconds),
    `Step ${number(step)}, at ${clock(time, now)}`,
    steps > 1 && `The mean of ${count(steps, "step")}`,
  ];
}

addTip(byId("chart"), describeMoment);

// Joins the parts: each status is drawn, and the last one stays, marked as stale, while none comes.

import { showChart } from "./chart.js";
import { byId, show } from "./dom.js";
import { findingsOf, headlineOf } from "./findings.js";
import { readJob } from "./job.js";
import { showAction, showBanner, showFigures, showFindings, showIncidents } from "./panels.js";
import { poll } from "./poll.js";
import { showRanks } from "./ranks.js";
import { age, clock } from "./words.js";

const picture = document.querySelector("main");
// The last status as a job, and when it came by the browser's clock.
let latest = null;

function showStatus(status) {
  const job = readJob(status);
  const findings = findingsOf(job);
  latest = { job, cameAt: Date.now() };
  picture.hidden = false;
  picture.classList.remove("stale");
  show(byId("title"), status.directory ?? status.job);
  showBanner(headlineOf(job, findings));
  showFindings(findings);
  showFigures(job);
  showIncidents(job);
  showAction(job);
  showDrawings();
  show(byId("freshness"), `Live, ${clock(job.now)}`);
}

/** These depend on the width and the colours, as well as on the status. */
function showDrawings() {
  if (!latest) return;
  showRanks(latest.job);
  showChart(latest.job);
}

function showSilence(gone) {
  const [level, title] = gone ? ["gone", "The job has gone"] : ["neutral", "The job is not answering"];
  const reason = gone
    ? "It has ended, is being launched again, or cannot be reached from here."
    : "It may be restarting.";
  if (!latest) {
    showBanner({ level, title, summary: `${reason} This page keeps trying.` });
    return;
  }
  const silence = (Date.now() - latest.cameAt) / 1000;
  const since = clock(latest.job.now, latest.job.now + silence);
  const promise = "This page keeps trying, and shows the last state meanwhile.";
  showBanner({ level, title, summary: `No answer since ${since}, ${age(silence)} ago. ${reason} ${promise}` });
  picture.classList.add("stale");
  show(byId("freshness"), `Stale, from ${since}`);
}

addEventListener("resize", showDrawings);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showDrawings);
poll(showStatus, showSilence);

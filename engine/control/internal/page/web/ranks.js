// Shows the card of the ranks: the legend, the grid, and the details of the ranks that the reader has asked for.

import { addTip, byId, cell, html, note, proseCell, show, table } from "./dom.js";
import { explain, position } from "./findings.js";
import { drawGrid, rankAt } from "./grid.js";
import { CONDITIONS } from "./job.js";
import { findLink, mark } from "./panels.js";
import { age, capital, count, number, ranksAndHosts } from "./words.js";

const MOST_ROWS = 32;
// A world of up to this many ranks is listed without being asked for.
const SMALL_WORLD = 8;

let shownJob = null;

export function showRanks(job) {
  shownJob = job;
  const entry = ([condition, { name }]) =>
    html("li", {}, mark(condition), findLink(name, `${number(job.byCondition.get(condition).length)} ${name}`));
  const present = Object.entries(CONDITIONS).filter(([condition]) => job.byCondition.has(condition));
  show(byId("legend"), ...present.map(entry));

  const query = byId("find").value.trim();
  const found = query ? search(job, query) : [];
  drawGrid(job, found);
  if (found.length) showDetails(found);
  else if (query)
    show(byId("found"), note("No rank or host matches. Try a rank, a range such as 8-15, or part of a host's name."));
  else if (job.members.length <= SMALL_WORLD) showDetails(job.members);
  else
    show(byId("found"), note("Each square is a rank, and each block a host. Point at a square or tap it for details."));
}

/** A query is a rank, a range of ranks, a host, a condition, or part of a host's name, and is tried in that order. */
function search({ members, hosts, byCondition, awaited }, query) {
  const [, first, last = first] = query.match(/^(?:ranks? *)?(\d+)(?:-(\d+))?$/i) ?? [];
  if (first && Number(first) < members.length) return members.slice(Number(first), Number(last) + 1);
  const part = query.toLowerCase();
  const condition = Object.keys(CONDITIONS).find((key) => key === part || CONDITIONS[key].name === part);
  if (hosts.has(query)) return hosts.get(query);
  if (condition) return condition === "awaited" ? awaited : (byCondition.get(condition) ?? []);
  return members.filter((member) => member.host.toLowerCase().includes(part));
}

function showDetails(members) {
  const row = (member) => {
    const known = (text) => (member.state === "absent" ? "" : text);
    return [
      cell(String(member.rank)),
      proseCell(member.host && findLink(member.host, member.host)),
      cell(mark(member.condition), CONDITIONS[member.condition].name),
      cell(known(number(member.step))),
      proseCell(member.phase),
      cell(known(`${age(member.still_ms / 1000)} ago`)),
      cell(known(`${age(member.silent_ms / 1000)} ago`)),
      cell(member.pid && String(member.pid)),
      cell(member.address),
    ];
  };
  const headings = ["Rank", "Host", "State", "Step", "Phase", "Moved", "Heard", "Process", "Address"];
  show(
    byId("found"),
    table(headings, members.slice(0, MOST_ROWS).map(row)),
    members.length === 1 && note(explain(members[0])),
    members.length > MOST_ROWS &&
      note(`And ${count(members.length - MOST_ROWS, "more rank")}: ${ranksAndHosts(members.slice(MOST_ROWS))}.`),
  );
}

function describeSquare(x, y) {
  const member = shownJob.members[rankAt(x, y)];
  if (!member) return null;
  const state = capital(CONDITIONS[member.condition].name);
  return [
    capital(ranksAndHosts([member])),
    member.state === "absent" ? state : `${state}, at ${position(member)}`,
    explain(member),
  ];
}

function find(query) {
  byId("find").value = query;
  showRanks(shownJob);
}

addTip(byId("grid"), describeSquare);
byId("grid").addEventListener("click", ({ offsetX, offsetY }) => find(String(rankAt(offsetX, offsetY) ?? "")));
byId("find").addEventListener("input", () => showRanks(shownJob));
addEventListener("click", ({ target }) => {
  if (target.dataset?.find) find(target.dataset.find);
});

// Draws the ranks on a canvas, since an element for each would make a large world slow.

import { byId } from "./dom.js";
import { CONDITIONS } from "./job.js";
import { LABEL_HEIGHT, layOut, ROOMY_PITCH } from "./layout.js";
import { harmless } from "./words.js";

// Where squares are tiny, a rank in trouble gets a badge of this size, unless there are so many that they show anyway.
const BADGE = 15;
const MOST_BADGES = 400;
const WIDEST_LABEL = 220;

const canvas = byId("grid");
const pen = canvas.getContext("2d");
const font = (size, weight = "normal") => `${weight} ${size}px system-ui, sans-serif`;
const labelOf = (host) => harmless(host || "not joined");

// What is on the canvas: the size of a square, the corner of each by rank, and the members that have badges.
let drawn = { size: 0, xs: [], ys: [], badged: [] };

export function drawGrid(job, found) {
  const width = canvas.clientWidth;
  pen.font = font(12);
  const labelWidth = (host) => Math.min(Math.ceil(pen.measureText(labelOf(host)).width), WIDEST_LABEL);
  const { pitch, blocks, height } = layOut(job.hosts, width, labelWidth);
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";

  const roomy = pitch >= ROOMY_PITCH;
  const size = pitch - (roomy ? 2 : pitch > 3 ? 1 : 0);
  drawn = { size, ...corners(blocks, pitch, job.members.length), badged: [] };
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(
    [...Object.keys(CONDITIONS), "card", "text", "faint"].map((name) => [name, style.getPropertyValue(`--${name}`)]),
  );
  if (roomy) drawLabels(blocks, colours);
  pen.textAlign = "center";
  // The worst come last, so that their badges lie on top.
  const groups = Object.keys(CONDITIONS)
    .reverse()
    .map((condition) => [condition, job.byCondition.get(condition) ?? []]);
  for (const [condition, members] of groups) {
    pen.fillStyle = colours[condition];
    for (const { rank } of members) pen.fillRect(drawn.xs[rank], drawn.ys[rank], size, size);
  }
  for (const [condition, members] of groups) {
    if (roomy) drawCaptions(members, condition, colours);
    else if (condition !== "fine" && members.length <= MOST_BADGES) drawBadges(members, condition, colours);
  }
  if (found.length < job.members.length) drawOutlines(found, colours);
}

function corners(blocks, pitch, world) {
  const [xs, ys] = [new Int32Array(world), new Int32Array(world)];
  for (const { members, columns, x, y } of blocks) {
    members.forEach(({ rank }, index) => {
      xs[rank] = x + (index % columns) * pitch;
      ys[rank] = y + Math.floor(index / columns) * pitch;
    });
  }
  return { xs, ys };
}

function drawLabels(blocks, colours) {
  pen.font = font(12);
  pen.fillStyle = colours.faint;
  for (const { host, x, y, width } of blocks) {
    // Hosts' names differ at their start or at their end, so a long one loses its middle.
    const whole = labelOf(host);
    let label = whole;
    for (let kept = whole.length >> 1; kept > 0 && pen.measureText(label).width > width; kept--) {
      label = `${whole.slice(0, kept)}…${whole.slice(-kept)}`;
    }
    pen.fillText(label, x, y - LABEL_HEIGHT / 2);
  }
}

/** Writes in each square its sign and, if there is room, its rank. */
function drawCaptions(members, condition, colours) {
  const { size, xs, ys } = drawn;
  const [numbered, signed] = [size >= 30, condition !== "fine"];
  const write = (textOf, share) => {
    for (const { rank } of members) pen.fillText(textOf(rank), xs[rank] + size / 2, ys[rank] + size * share + 1);
  };
  pen.fillStyle = signed ? colours.card : colours.text;
  pen.font = font(size > 30 ? 14 : 12, signed ? "bold" : "normal");
  if (numbered) write(String, signed ? 0.72 : 0.5);
  if (signed) write(() => CONDITIONS[condition].sign, numbered ? 0.28 : 0.5);
}

/** Neighbours in the same condition share a badge, since badges that overlap cannot be read. */
function drawBadges(members, condition, colours) {
  const { size, xs, ys } = drawn;
  const placed = [];
  pen.font = font(13, "bold");
  pen.strokeStyle = colours.card;
  for (const member of members) {
    const [x, y] = [xs[member.rank] + size / 2, ys[member.rank] + size / 2];
    if (placed.some((other) => Math.abs(other.x - x) < BADGE && Math.abs(other.y - y) < BADGE)) continue;
    placed.push({ x, y });
    drawn.badged.push(member);
    const square = [Math.round(x - BADGE / 2), Math.round(y - BADGE / 2), BADGE, BADGE];
    pen.fillStyle = colours[condition];
    pen.strokeRect(...square);
    pen.fillRect(...square);
    pen.fillStyle = colours.card;
    pen.fillText(CONDITIONS[condition].sign, x, y + 1);
  }
}

/** Frames each square, or all of them together where they are too small for that and lie side by side. */
function drawOutlines(members, colours) {
  const { size, xs, ys } = drawn;
  const reach = size < BADGE - 1 && members.length <= MOST_BADGES ? (BADGE - size) / 2 + 2 : 0;
  const frames = [];
  for (const { rank } of members) {
    const frame = {
      left: xs[rank] - reach,
      top: ys[rank] - reach,
      right: xs[rank] + size + reach,
      bottom: ys[rank] + size + reach,
    };
    const last = frames.at(-1);
    if (
      reach &&
      last &&
      frame.left >= last.left &&
      frame.left < last.right &&
      frame.top >= last.top &&
      frame.top < last.bottom
    ) {
      [last.right, last.bottom] = [Math.max(last.right, frame.right), Math.max(last.bottom, frame.bottom)];
    } else {
      frames.push(frame);
    }
  }
  pen.strokeStyle = colours.text;
  pen.lineWidth = reach || size > BADGE ? 2 : 1;
  for (const { left, top, right, bottom } of frames) pen.strokeRect(left, top, right - left, bottom - top);
}

/** The rank whose badge or square is at a point of the canvas, or else undefined. */
export function rankAt(x, y) {
  const { size, xs, ys, badged } = drawn;
  const distance = (rank) => Math.max(Math.abs(xs[rank] + size / 2 - x), Math.abs(ys[rank] + size / 2 - y));
  const badge = badged.findLast(({ rank }) => distance(rank) <= BADGE / 2);
  if (badge) return badge.rank;
  let nearest = 0;
  for (let rank = 1; rank < xs.length; rank++) {
    if (distance(rank) < distance(nearest)) nearest = rank;
  }
  return distance(nearest) <= size / 2 + 3 ? nearest : undefined;
}

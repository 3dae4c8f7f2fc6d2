// Decides where each rank's square goes. The hosts' blocks fill rows from left to right, and the squares are as large
// as the height allows.

const PITCHES = [44, 32, 22, 16, 10, 8, 6, 5, 4, 3, 2];
const WANTED_HEIGHT = 540;
// From this pitch on, there is room for the hosts' names, and for a sign in each square.
export const ROOMY_PITCH = 16;
export const LABEL_HEIGHT = 18;
// The signs of small squares reach beyond them, so the edges are kept free.
const EDGE = 8;

/**
 * Returns the `pitch` from one square to the next, the `height` of all, and a block for each host, with its `members`,
 * its `x`, `y` and `width`, and its number of `columns`.
 */
export function layOut(hosts, width, labelWidth) {
  for (const pitch of PITCHES) {
    const layout = flow(hosts, width, labelWidth, pitch, pitch === PITCHES.at(-1) ? Infinity : WANTED_HEIGHT);
    if (layout) return layout;
  }
}

function flow(hosts, width, labelWidth, pitch, mostHeight) {
  const roomy = pitch >= ROOMY_PITCH;
  const [edge, label, gap] = roomy ? [2, LABEL_HEIGHT, 12] : [EDGE, 0, Math.ceil(pitch / 2)];
  const room = Math.max(width - 2 * edge, pitch);
  const blocks = [];
  let [x, y, bottom] = [0, 0, 0];
  for (const [host, members] of hosts) {
    // Without a name, two rows make a host easier to tell from its neighbours.
    const wanted = roomy || members.length < 4 ? members.length : Math.ceil(members.length / 2);
    const columns = Math.min(wanted, Math.floor(room / pitch));
    const blockWidth = Math.min(Math.max(columns * pitch, roomy ? labelWidth(host) : 0), room);
    if (x + blockWidth > room) [x, y] = [0, bottom + (roomy ? gap / 2 : gap)];
    blocks.push({ host, members, columns, x: x + edge, y: y + edge + label, width: blockWidth });
    x += blockWidth + gap;
    bottom = Math.max(bottom, y + label + Math.ceil(members.length / columns) * pitch);
    if (bottom > mostHeight) return null;
  }
  return { pitch, blocks, height: bottom + 2 * edge };
}

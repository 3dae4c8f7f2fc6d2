// Puts numbers, times and sets of ranks into words.

const numberFormat = new Intl.NumberFormat("en-US");
const clockFormat = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const dayFormat = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

export const number = (n) => numberFormat.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** Replaces control characters, and those that reverse the direction of text, since they could disguise other words. */
export const harmless = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, " ");

export function duration(seconds) {
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3))} ms`;
  if (seconds < 59.5) return `${Number(seconds.toPrecision(3))} s`;
  return age(seconds);
}

/** As `duration`, in whole seconds, for a time that changes with every refresh. */
export function age(seconds) {
  const whole = Math.max(Math.round(seconds), 0);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(whole / unit));
  const rest = (value, unit) => (value ? ` ${value} ${unit}` : "");
  if (days) return `${days} d${rest(hours % 24, "h")}`;
  if (hours) return `${hours} h${rest(minutes % 60, "min")}`;
  return minutes ? `${minutes} min${rest(whole % 60, "s")}` : `${whole} s`;
}

/** A time in the reader's zone, with its date unless that is the date of `now`. Both are in seconds since 1970. */
export function clock(time, now = time) {
  const day = dayFormat.format(time * 1000);
  return `${day === dayFormat.format(now * 1000) ? "" : `${day} `}${clockFormat.format(time * 1000)}`;
}

/** Names members, which must be in the order of their ranks: "rank 3", "ranks 0-7, 9", or only how many they are. */
export function rankNames(members, mostRanges = 4) {
  const ranges = [];
  for (const { rank } of members) {
    if (ranges.at(-1)?.last === rank - 1) ranges.at(-1).last = rank;
    else ranges.push({ first: rank, last: rank });
    if (ranges.length > mostRanges) return count(members.length, "rank");
  }
  const folded = ranges.map(({ first, last }) => (first === last ? first : `${first}-${last}`));
  return `${members.length === 1 ? "rank" : "ranks"} ${folded.join(", ")}`;
}

/** As `rankNames`, with their hosts: "rank 3 on node-1", "ranks 0-63 on 8 hosts". */
export function ranksAndHosts(members) {
  const hosts = [...new Set(members.map((member) => member.host))].filter(Boolean);
  const where = hosts.length > 2 ? count(hosts.length, "host") : hosts.map((host) => shorten(host, 64)).join(" and ");
  return where ? `${rankNames(members)} on ${where}` : rankNames(members);
}

// Numbers and times in words. A count of null is one that is not known.

import { serverTime } from "./api.js";

export const number = (value) => (value === null ? "unknown" : value.toLocaleString("en"));
export const rounded = (value) => number(Number(value.toPrecision(3)));
export const counted = (count, one, many) => `${number(count)} ${count === 1 ? one : many}`;
export const sum = (counts) => (counts.includes(null) ? null : counts.reduce((total, count) => total + count, 0));

export function duration(seconds) {
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  if (seconds < 600) return `${rounded(seconds)} s`;
  return seconds < 10800 ? `${rounded(seconds / 60)} min` : `${rounded(seconds / 3600)} h`;
}

// From one timestamp to another, or to now.
export function elapsed(from, to) {
  return duration(Math.max(0, (to ? Date.parse(to) : serverTime()) - Date.parse(from)) / 1000);
}

export function moment(time) {
  const date = new Date(time);
  return date.toDateString() === new Date(serverTime()).toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

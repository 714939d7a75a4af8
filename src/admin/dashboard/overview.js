// Everything on the dashboard but its jobs.

import { act } from "./api.js";
import { byId, fill, isInUse, notify, setText } from "./dom.js";
import { counted, duration, number, rounded, sum } from "./format.js";
import { plotDuration, plotThroughput } from "./plot.js";

const FAILURES = ["upstream_5xx", "own_error", "refused"];
const ROUTE_FIGURES = ["queued", "running", "answered", ...FAILURES, "cancelled", "passed", "saved"];
const TILE_FIGURES = ["queued", "running", ...FAILURES, "saved", "webhook_failures", "webhooks_given_up"];

const markOf = (value, mark) => (value === null ? "unknown" : value ? mark : "none");
const figure = (value, mark = "") => ({ text: number(value), kind: `figure ${markOf(value, mark)}` });

// Each thing that is wrong, in a few words.
export function troubles({ routes, servers, trend, is_store_up, is_draining }) {
  const some = (count, one, many) => count > 0 && counted(count, one, many);
  const failures = [
    some(trend.last_minute.refused, "refusal", "refusals"),
    some(trend.last_minute.own_error, "own error", "own errors"),
    some(trend.last_minute.upstream_5xx, "upstream 5xx", "upstream 5xx"),
  ].filter(Boolean);
  return [
    !is_store_up && "The store is down",
    is_draining && "Stopping",
    some(servers.filter(({ state }) => state === "down").length, "server is down", "servers are down"),
    some(routes.filter(({ paused }) => paused).length, "route is paused", "routes are paused"),
    failures.length > 0 && `${failures.join(", ")} in the last minute`,
  ].filter(Boolean);
}

function setTile(id, value, text = number(value)) {
  setText(byId(id), text);
  byId(id).className = value === null || (value && FAILURES.includes(id)) ? markOf(value, id) : "";
}

export function forgetTiles() {
  for (const { id } of document.querySelectorAll(".tiles dd")) setTile(id, null);
}

export function offerRoute(name) {
  if (![...byId("route").options].some((option) => option.value === name)) byId("route").append(new Option(name, name));
}

export function showOverview(overview, refresh) {
  const { servers, memory } = overview;
  const routes = overview.routes.map((route) => ({ ...route, ...route.outcomes }));
  const total = (key) => sum(routes.map((route) => route[key]));
  setText(byId("about"), `${overview.version} · ${overview.store}`);
  for (const key of TILE_FIGURES) setTile(key, total(key));
  document.body.classList.toggle("has-webhooks", overview.has_webhooks || total("webhook_failures") > 0);
  setTile("connections", overview.connections);
  setTile("memory", memory.used, `${((100 * memory.used) / memory.limit).toFixed(1)}%`);

  fill(byId("routes"), routes.map((route) => routeRow(route, refresh)), isInUse(byId("routes")));
  fill(byId("servers"), servers.map(serverRow));
  showUncollected(overview.uncollected);
  showDryRun(overview.observed);

  for (const { name } of routes) offerRoute(name);
  const chosen = byId("route").value;
  byId("no-such-route").hidden = !chosen || routes.some(({ name }) => name === chosen);
  plotDuration(byId("duration"), overview.trend, duration);
  plotThroughput(byId("throughput"), overview.trend, rounded);
}

function showUncollected(uncollected) {
  const clients = Object.entries(uncollected ?? {}).filter(([, { waiting, expired }]) => waiting + expired > 0);
  const row = ([name, { waiting, expired }]) => [{ text: name }, figure(waiting, "queued"), figure(expired, "failed")];
  setTile("expired", uncollected && sum(clients.map(([, { expired }]) => expired)));
  byId("clients").dataset.empty = uncollected ? "Every result has been collected." : "Unknown while the store is down.";
  fill(byId("clients"), clients.map(row));
}

function showDryRun(observed) {
  byId("dry-run").hidden = !observed;
  if (!observed) return;
  const { endpoints, count, config } = observed;
  const time = (ms) => ({ text: ms === null ? "" : duration(ms / 1000), kind: "figure" });
  const endpointRow = (row) => [
    { text: row.endpoint, key: JSON.stringify([row.endpoint, row.route_matches, row.client]) },
    { text: row.client },
    { text: row.why, kind: `words ${row.would_fail ? "failed" : ""}` },
    figure(row.requests),
    ...[row.median_ms, row.p95_ms, row.max_ms, row.can_wait_ms].map(time),
    figure(row.left_early),
    figure(row.redirected),
    figure(row.would_fail, "failed"),
    figure(row.may_fail, "queued"),
  ];
  fill(byId("endpoints"), endpoints.map(endpointRow));
  setText(byId("unlisted"), count > endpoints.length ? `These are the first ${endpoints.length} of ${number(count)}; longhold report lists all.` : "");
  byId("suggestion").hidden = !config;
  setText(byId("suggested-config"), config ?? "");
}

function routeRow(route, refresh) {
  const why = route.explanation ?? (route.paused ? "the route is paused" : "");
  const toggle = async () => {
    const detail = await act(`routes/${encodeURIComponent(route.name)}/${route.paused ? "resume" : "pause"}`);
    notify(`Route ${route.name}: ${detail}`);
    refresh();
  };
  return [
    { text: route.name },
    route.can_pause ? { text: route.paused ? "Resume" : "Pause", kind: "switch", action: toggle } : { text: "" },
    { text: why, kind: `words ${route.paused ? "paused" : (route.queue_reason ?? "")}` },
    ...ROUTE_FIGURES.map((key) => figure(route[key], key)),
  ];
}

function serverRow({ upstream, server, state, cause }) {
  return [
    { text: server, key: `${upstream} ${server}` },
    { text: state, kind: state },
    { text: upstream === server ? "" : upstream },
    { text: cause ?? "", kind: "words" },
  ];
}

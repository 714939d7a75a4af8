// Asks for the figures and the jobs every second. All that clients chose is set as text.

import { plotDuration, plotThroughput } from "./plot.js";

const INTERVAL_MS = 1000;
const LISTED_JOBS = 25;
const ROUTE_FIGURES = ["queued", "running", "completed", "failed", "cancelled", "passed", "saved"];
const TILE_FIGURES = ["queued", "running", "saved", "webhook_failures", "webhooks_given_up"];

const byId = (id) => document.getElementById(id);
const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);
const number = (value) => value.toLocaleString("en");
const rounded = (value) => number(Number(value.toPrecision(3)));
const figure = (value, mark = "") => ({ text: number(value), kind: `figure ${value ? mark : "none"}` });

function duration(seconds) {
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  return seconds < 600 ? `${rounded(seconds)} s` : `${rounded(seconds / 60)} min`;
}

async function ask(path, parameters, method = "GET") {
  // Not relative to the page's own URL, since fetch refuses one that holds a login.
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await fetch(url, { method, signal: AbortSignal.timeout(10 * INTERVAL_MS) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Rows stay in place from one refresh to the next, so that no click or selection is lost.
function fill(body, rows) {
  const keyOf = ([first]) => first.key ?? first.text;
  const wanted = new Set(rows.map(keyOf));
  const kept = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  kept.forEach((row, key) => wanted.has(key) || row.remove());
  for (const [index, cells] of rows.entries()) {
    const row = kept.get(keyOf(cells)) ?? body.insertRow(index);
    if (row !== body.rows[index]) body.insertBefore(row, body.rows[index]);
    row.dataset.key = keyOf(cells);
    for (const [column, { text, kind = "", action }] of cells.entries()) {
      const cell = row.cells[column] ?? row.insertCell();
      cell.className = kind;
      cell.dataset.label ??= body.parentElement.rows[0].cells[column].textContent;
      if (!action) setText(cell, text);
      else {
        const button = cell.querySelector("button") ?? cell.appendChild(document.createElement("button"));
        setText(button, text);
        button.onclick = action;
      }
    }
  }
}

function showHealth(trouble) {
  setText(byId("health"), trouble || "Serving");
  byId("health").classList.toggle("unwell", Boolean(trouble));
}

function showOverview(overview) {
  const { routes, servers, memory } = overview;
  const clients = Object.entries(overview.uncollected)
    .map(([name, counts]) => ({ name, ...counts }))
    .filter((client) => client.waiting + client.expired > 0);
  setText(byId("about"), `${overview.version} · ${overview.store}`);
  const counted = (count, one, many) => count > 0 && `${count} ${count === 1 ? one : many}`;
  const troubles = [
    !overview.is_store_up && "The store is down",
    overview.is_draining && "Stopping",
    counted(servers.filter(({ state }) => state === "down").length, "server is down", "servers are down"),
    counted(routes.filter(({ paused }) => paused).length, "route is paused", "routes are paused"),
  ];
  showHealth(troubles.filter(Boolean).join(" · "));
  for (const key of TILE_FIGURES) setText(byId(key), number(sum(routes, key)));
  document.body.classList.toggle("has-webhooks", overview.has_webhooks || sum(routes, "webhook_failures") > 0);
  setText(byId("expired"), number(sum(clients, "expired")));
  setText(byId("connections"), number(overview.connections));
  setText(byId("memory"), `${((100 * memory.used) / memory.limit).toFixed(1)}%`);

  fill(byId("routes"), routes.map(routeRow));
  fill(byId("servers"), servers.map(serverRow));
  const clientRow = (client) => [{ text: client.name }, figure(client.waiting, "queued"), figure(client.expired, "failed")];
  fill(byId("clients"), clients.map(clientRow));
  showDryRun(overview.observed);

  const offered = new Set([...byId("route").options].map((option) => option.value));
  byId("route").append(...routes.filter(({ name }) => !offered.has(name)).map(({ name }) => new Option(name, name)));
  plotDuration(byId("duration"), overview.trend, duration);
  plotThroughput(byId("throughput"), overview.trend, rounded);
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

function routeRow(route) {
  const why = route.explanation ?? (route.paused ? "the route is paused" : "");
  const toggle = { text: route.paused ? "Resume" : "Pause", kind: "switch", action: () => setPaused(route.name, !route.paused) };
  return [
    { text: route.name },
    route.can_pause ? toggle : { text: "" },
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

async function act(path, notice, subject) {
  const detail = await ask(path, {}, "POST").then((answer) => answer.detail, (error) => error.message);
  setText(byId(notice), `${subject}: ${detail}`);
  await refresh();
}

function setPaused(name, paused) {
  return act(`routes/${encodeURIComponent(name)}/${paused ? "pause" : "resume"}`, "route-notice", `Route ${name}`);
}

function jobRow(job) {
  // A span that is still open counts up.
  const span = (ms, began) => {
    const known = ms ?? (began && !job.finished_at ? Math.max(0, Date.now() - Date.parse(began)) : null);
    return { text: known === null ? "" : duration(known / 1000), kind: "figure" };
  };
  const arrived = new Date(job.created_at);
  const isToday = arrived.toDateString() === new Date().toDateString();
  return [
    { text: String(job.job) },
    { text: isToday ? arrived.toLocaleTimeString() : arrived.toLocaleString(), kind: "none" },
    { text: job.route },
    { text: `${job.method} ${job.path}` },
    { text: job.state.replace("_", " "), kind: job.state },
    { text: String(job.status ?? job.code ?? "") },
    span(job.queue_ms, job.created_at),
    span(job.upstream_ms, job.started_at),
    { text: { true: "yes", false: "no" }[job.delivered] ?? "", kind: job.delivered === false ? "failed" : "" },
    { text: job.client_name ?? "" },
    { text: job.request_id ?? "", kind: "id" },
    { text: [job.webhook, job.webhook_error].filter(Boolean).join(": "), kind: `webhooks ${job.webhook_error ? "failed" : ""}` },
    job.finished_at ? { text: "" } : { text: "Cancel", action: () => cancel(job) },
  ];
}

async function cancel(job) {
  if (!confirm(`Cancel job ${job.job}, ${job.method} ${job.path}, for every client that waits for it?`)) return;
  await act(`jobs/${job.job}/cancel`, "notice", `Job ${job.job}`);
}

function jobFilters() {
  const typed = [...new FormData(byId("job-filters"))].map(([name, value]) => [name, value.trim()]);
  return { route: byId("route").value, ...Object.fromEntries(typed) };
}

async function showJobs() {
  const filters = jobFilters();
  const page = await ask("jobs", { ...filters, limit: LISTED_JOBS }).catch((error) => {
    // For any other failure the header says why, and the last list is better than none.
    if (error.status === 400) return { jobs: [], fault: error.message };
  });
  // A slow search must not replace the answer to a later one.
  if (!page || JSON.stringify(filters) !== JSON.stringify(jobFilters())) return;
  setText(byId("filter-fault"), page.fault ?? "");
  fill(byId("jobs"), page.jobs.map(jobRow));
}

async function refresh() {
  const overview = ask("dashboard.json", { route: byId("route").value });
  await Promise.all([overview.then(showOverview, () => showHealth("No answer from longhold")), showJobs()]);
}

byId("route").onchange = refresh;
byId("job-filters").onchange = showJobs;
byId("job-filters").onsubmit = (event) => event.preventDefault();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, INTERVAL_MS));
}

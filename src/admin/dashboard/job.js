// One job in full, and cancelling it.

import { act } from "./api.js";
import { byId, fill, notify, setText } from "./dom.js";
import { counted, elapsed, moment } from "./format.js";

const CAUSES = {
  upstream_unreachable: "No connection to the upstream could be made, so the request was not sent.",
  upstream_failed: "The upstream broke off, or its response was not valid HTTP. The request may have run.",
  upstream_timeout: "The upstream did not answer within the route's timeout. The request may have run.",
  response_too_large: "The response was larger than the route's max_response_body.",
  queue_timeout: "It waited in the queue for all of the route's queue_timeout, and was not sent.",
  queue_full: "It was refused and not sent, because the route's queue was at max_queue.",
  tenant_queue_full: "It was refused and not sent, because its tenant was at tenant_max_queue.",
  overloaded: "There was no room for its response within limits.memory and limits.disk. The request may have run.",
  store_unavailable: "It needed the store, which was down.",
  interrupted: "longhold stopped while the upstream was working on it. The request may have run.",
  job_lost: "Its id had expired or was lost, or its route was removed.",
  bad_request: "Its body had no place for the route's tracking id, so it was not sent.",
  client_left: "Its client left before the upstream answered. The request may have run.",
};
const UNDER_WAY = {
  queued: "It waits in its route's queue.",
  running: "The upstream is working on it.",
  awaiting_callback: "The upstream has acknowledged it, and has yet to call back.",
};

export const stateOf = (job) => ({ text: job.state.replace("_", " "), kind: job.status >= 500 ? "upstream_5xx" : job.state });
export const deliveredOf = (job) => ({ true: "yes", false: "no" })[job.delivered] ?? "";
export const webhookOf = (job) => [job.webhook, job.webhook_error].filter(Boolean).join(": ");

// After a restart a number may be another job's, so longhold is told when this one arrived.
export async function cancel(job, refresh) {
  if (!confirm(`Cancel job ${job.job}, ${job.method} ${job.path}, for every client that waits for it?`)) return;
  const outcome = `Job ${job.job}: ${await act(`jobs/${job.job}/cancel`, { created_at: job.created_at })}`;
  if (byId("job").open) setText(byId("job-notice"), outcome);
  else notify(outcome);
  refresh();
}

function outcomeOf(job) {
  if (!job.finished_at) return UNDER_WAY[job.state];
  if (job.code === "overloaded" && !job.started_at) return "It was refused and not sent, for lack of room within limits.memory or limits.disk.";
  if (job.code in CAUSES) return CAUSES[job.code];
  if (job.state === "cancelled") {
    return job.started_at ? "It was cancelled after it was sent, so a write may have run." : "It was cancelled before it was sent.";
  }
  if (job.state === "failed") return `It failed with ${job.code}.`;
  const answer = job.status >= 500 ? `The upstream answered with an error of its own, ${job.status}.` : `The upstream answered ${job.status}.`;
  return job.delivered === false ? `${answer} No client has had that answer.` : answer;
}

function timeline({ created_at, started_at, finished_at, state }) {
  const latest = started_at ?? created_at;
  const events = [
    ["Arrived", moment(created_at)],
    started_at && ["Sent", `${moment(started_at)}, after ${elapsed(created_at, started_at)} in the queue`],
    finished_at
      ? [state[0].toUpperCase() + state.slice(1), `${moment(finished_at)}, ${elapsed(latest, finished_at)} later`]
      : ["Now", `${state.replace("_", " ")}, ${elapsed(latest)} later`],
  ];
  return events.filter(Boolean);
}

function facts(job) {
  const bytes = (count) => count !== null && counted(count, "byte", "bytes");
  const all = [
    ["Route", job.route],
    ["State", stateOf(job).text],
    ["Upstream's status", job.status],
    ["Error code", job.code],
    ["Delivered", deliveredOf(job)],
    ["Client", job.client_name],
    ["Request id", job.request_id],
    ["Shared with", job.joined_request_ids.join(", ")],
    ["Request body", bytes(job.request_bytes)],
    ["Response body", bytes(job.response_bytes)],
    ["Webhook", webhookOf(job)],
  ];
  return all.filter(([, value]) => value);
}

// `number` is null if no job is chosen.
export function openJob(number) {
  if (number === null) return byId("job").close();
  setText(byId("job-title"), `Job ${number}`);
  for (const id of ["job-fault", "job-notice"]) setText(byId(id), "");
  byId("job-details").hidden = byId("job-cancel").hidden = true;
}

export function showJob({ answer: job, error }, refresh) {
  if (!byId("job").open) byId("job").showModal();
  setText(byId("job-fault"), error?.message ?? "");
  byId("job-cancel").hidden = !job || Boolean(job.finished_at);
  byId("job-details").hidden = !job;
  if (!job) return;
  byId("job-cancel").onclick = () => cancel(job, refresh);
  setText(byId("job-request"), `${job.method} ${job.path}`);
  setText(byId("job-outcome"), outcomeOf(job));
  byId("job-outcome").className = stateOf(job).kind;
  const row = (cells) => cells.map((text) => ({ text: String(text) }));
  fill(byId("job-timeline"), timeline(job).map(row));
  fill(byId("job-facts"), facts(job).map(row));
}

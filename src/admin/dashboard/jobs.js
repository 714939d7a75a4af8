// The list of jobs. Its filters and its page are in the URL, under the names that `/jobs` takes.

import { ask } from "./api.js";
import { byId, fill, isInUse, setText } from "./dom.js";
import { counted, elapsed, moment } from "./format.js";
import { cancel, deliveredOf, stateOf, webhookOf } from "./job.js";

const PAGE_SIZE = 25;
const fields = [...byId("job-filters").elements];

// The query whose answer is on show.
let listed;

// The page's own query with `changes`, in which null or an empty value removes a parameter.
export function changed(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `?${query}`;
}

export function typedFilters() {
  return changed({ ...Object.fromEntries(fields.map(({ name, value }) => [name, value.trim()])), after: null });
}

export function showFilters(query) {
  for (const field of fields) field.value = query.get(field.name) ?? "";
}

export async function askForJobs(query) {
  const names = [...fields.map(({ name }) => name), "after"].filter((name) => query.get(name));
  const parameters = { limit: PAGE_SIZE, ...Object.fromEntries(names.map((name) => [name, query.get(name)])) };
  // A search may have to read all of history.
  return { ...(await ask("jobs", parameters, { seconds: 15 })), asked: JSON.stringify(parameters) };
}

function jobRow(job, refresh) {
  const span = (from, to) => ({ text: from ? elapsed(from, to ?? job.finished_at) : "", kind: "figure" });
  const { created_at } = job;
  return [
    { text: String(job.job), key: `${job.job} ${created_at}`, href: changed({ job: job.job, created_at }) },
    { text: `${job.method} ${job.path}`, kind: "request" },
    job.finished_at ? { text: "" } : { text: "Cancel", kind: "cancel", action: () => cancel(job, refresh) },
    stateOf(job),
    { text: String(job.status ?? job.code ?? ""), kind: job.status >= 500 ? "upstream_5xx" : "" },
    { text: job.route, kind: "labelled name" },
    { text: moment(created_at), kind: "none" },
    span(created_at, job.started_at),
    span(job.started_at),
    { text: deliveredOf(job), kind: `labelled ${job.delivered === false ? "failed" : ""}` },
    { text: job.client_name ?? "", kind: "name" },
    { text: job.request_id ?? "", kind: "id" },
    { text: webhookOf(job), kind: `labelled webhooks ${job.webhook_error ? "failed" : ""}` },
  ];
}

function showLink(id, href) {
  byId(id).hidden = !href;
  if (href) byId(id).href = href;
}

export function showJobs({ answer: page, error }, refresh) {
  const [body, query] = [byId("jobs"), new URLSearchParams(location.search)];
  setText(byId("filter-fault"), error?.message ?? "");
  showLink("first-page", query.has("after") && changed({ after: null }));
  showLink("next-page", page?.next_after && changed({ after: page.next_after }));
  byId("previous-page").hidden = !history.state?.isNextPage;
  body.dataset.empty = page ? "No jobs match. A quick success leaves no record." : "Which jobs there are is unknown.";
  if (!page) {
    listed = null;
    setText(byId("extent"), "");
    return fill(body, []);
  }
  const keepsOrder = page.asked === listed && body.rows.length > 0 && isInUse(body);
  const isBehind = fill(body, page.jobs.map((job) => jobRow(job, refresh)), keepsOrder);
  listed = page.asked;
  const more = query.get("order") === "oldest" ? "Newer" : "Older";
  const extent = [
    page.jobs.length > 0 && `${counted(page.jobs.length, "job", "jobs")} on this page.`,
    page.next_after && `${more} ones may follow.`,
    isBehind && "The list has changed, and holds still while you point at it.",
  ];
  setText(byId("extent"), extent.filter(Boolean).join(" "));
}

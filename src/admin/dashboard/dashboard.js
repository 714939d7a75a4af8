// Asks longhold every second for what the page's URL chooses, and says when it gets no answer.

import { ask, serverTime, setServerTime, useToken } from "./api.js";
import { byId, holdingStill, setText } from "./dom.js";
import { moment } from "./format.js";
import { openJob, showJob } from "./job.js";
import { askForJobs, changed, showFilters, showJobs, typedFilters } from "./jobs.js";
import { forgetTiles, offerRoute, showOverview, troubles } from "./overview.js";

const INTERVAL_MS = 1000;
const main = document.querySelector("main");

let lastAnswer = null;
let isTokenNew = false;
let latestRound = 0;

function showHealth(trouble) {
  setText(byId("health"), trouble || "Serving");
  byId("health").classList.toggle("unwell", Boolean(trouble));
}

// The first refusal of a token says why. Later requests have none, since it is then forgotten.
function askForToken(error) {
  const [login, cause] = [byId("login"), byId("login-cause")];
  if (isTokenNew || !cause.textContent) setText(cause, error.message);
  if (login.hidden && lastAnswer) setText(cause, "The admin token has changed, so yours is now wrong.");
  isTokenNew = false;
  if (login.hidden) {
    byId("job").close();
    login.hidden = false;
    byId("token").focus();
  }
  return cause.textContent;
}

function showFailure(error) {
  const cause = error.status === 401 ? askForToken(error) : error.message;
  const age = lastAnswer ? ` What is below is from ${moment(lastAnswer)}.` : "";
  showHealth(`${cause.replace(/\.$/, "")}.${age}`);
  forgetTiles();
}

async function refresh() {
  const [round, query] = [++latestRound, new URLSearchParams(location.search)];
  const only = (name) => (query.get(name) ? { [name]: query.get(name) } : {});
  const settled = (asking) => asking.then((answer) => ({ answer }), (error) => ({ error }));
  const asking = {
    overview: settled(ask("dashboard.json", only("route"))),
    jobs: settled(askForJobs(query)),
    job: query.has("job") && settled(ask(`jobs/${encodeURIComponent(query.get("job"))}`, only("created_at"))),
  };
  // A slow answer must not replace that to a later question.
  const show = (change) => round === latestRound && holdingStill(change);
  const { answer: overview, error } = await asking.overview;
  show(() => {
    document.body.classList.toggle("stale", Boolean(error));
    if (error) return showFailure(error);
    setServerTime(overview.now);
    [lastAnswer, isTokenNew] = [serverTime(), false];
    [main.hidden, byId("login").hidden] = [false, true];
    showHealth(troubles(overview).join(" · "));
    showOverview(overview, refresh);
  });
  // A store that is silent would keep the old rows on show until the request for new ones timed out.
  const storeDown = overview?.uncollected === null && { error: new Error("The jobs cannot be read: the store is down.") };
  const [jobs, job] = [storeDown || (await asking.jobs), asking.job && (storeDown || (await asking.job))];
  show(() => {
    if (!error) showJobs(jobs, refresh);
    if (job && error?.status !== 401) showJob(job, refresh);
  });
}

function readUrl() {
  const query = new URLSearchParams(location.search);
  offerRoute(query.get("route") ?? "");
  showFilters(query);
  openJob(query.get("job"));
}

async function go(query, state = null) {
  if (new URL(query, location.href).search !== location.search) history.pushState(state, "", query);
  readUrl();
  await refresh();
}

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-go]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  await go(link.search || "?", { isNextPage: link.id === "next-page" });
  if (link.closest("nav")) byId("job-filters").scrollIntoView();
});
addEventListener("popstate", () => go(location.search || "?"));
byId("previous-page").onclick = () => history.back();
byId("route").onchange = byId("job-filters").onchange = () => go(typedFilters());
byId("job-filters").onsubmit = (event) => event.preventDefault();
byId("job-close").onclick = byId("job").oncancel = () => go(changed({ job: null, created_at: null }));
byId("dismiss").onclick = () => (byId("toast").hidden = true);
byId("login").onsubmit = (event) => {
  event.preventDefault();
  useToken(byId("token").value.trim());
  byId("token").value = "";
  isTokenNew = true;
  refresh();
};
document.addEventListener("visibilitychange", () => document.hidden || refresh());

readUrl();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, INTERVAL_MS));
}

// The server writes every word, and this asks it for news. It polls, since a stream would take one of the six
// connections that a browser has for a site.
const FIRST_GAP_MS = 250;
const GAP_MS = { visible: 1000, hidden: 3000 };
const LOST_AFTER_MS = 5000;
const GIVE_UP_MS = 15000;

const byId = (id) => document.getElementById(id);
const main = () => document.querySelector("main");
const { view, reload } = main().dataset;
// No server sees a fragment, so only the page can carry it on.
const { hash } = location;
let wake = () => {};

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// A link to the page's own URL would only scroll, if it has a fragment.
function openAgain(link) {
  if (link.href.split("#")[0] === location.href.split("#")[0]) location.reload();
  else location.replace(link.href);
}

// Readies a card that is new on the page.
function prepare() {
  for (const link of main().querySelectorAll("a")) link.hash = hash;
  byId("again")?.addEventListener("click", (event) => {
    event.preventDefault();
    openAgain(byId("again"));
  });
  if (byId("resend")) Object.assign(byId("resend"), { hidden: false, onclick: () => location.reload() });
  if (byId("back")) Object.assign(byId("back"), { hidden: history.length < 2, onclick: () => history.back() });
  if (main().dataset.result) location.replace(main().dataset.result + hash);
}

function show(page) {
  const fresh = page.querySelector("main");
  document.title = page.title;
  if (!page.getElementById("bar")) {
    main().replaceWith(fresh);
    return prepare();
  }
  // In place, so that the bar glides and the button keeps its focus.
  main().dataset.state = fresh.dataset.state;
  for (const id of ["title", "detail", "count", "eta", "message"]) setText(id, page.getElementById(id).textContent);
  for (const name of ["max", "value"]) {
    const value = page.getElementById("bar").getAttribute(name);
    if (value === null) byId("bar").removeAttribute(name);
    else byId("bar").setAttribute(name, value);
  }
}

function showDisconnected() {
  const words = byId("disconnected")?.dataset;
  if (!words) return;
  document.title = document.title.replace(byId("title").textContent, () => words.title);
  main().dataset.state = "disconnected";
  setText("title", words.title);
  setText("detail", words.detail);
  for (const id of ["count", "eta", "message"]) setText(id, "");
}

async function refresh() {
  const silence = setTimeout(showDisconnected, LOST_AFTER_MS);
  try {
    const response = await fetch(`${view}?update`, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    // The style of a whole page would only trip this page's content policy.
    const html = (await response.text()).replace(/<style[^]*?<\/style>/g, "");
    const page = new DOMParser().parseFromString(html, "text/html");
    // Any other answer is a gateway's, or says that the store is down.
    if (page.querySelector("main[data-view], main[data-state=expired]")) show(page);
    else showDisconnected();
  } catch {
    showDisconnected();
  }
  clearTimeout(silence);
}

async function cancel(event) {
  event.preventDefault();
  const [warning, options] = [byId("not-cancelled"), { method: "POST", signal: AbortSignal.timeout(GIVE_UP_MS) }];
  const response = await fetch(event.target.action, options).catch(() => null);
  // A 409 says that the job had ended, which the next update shows.
  warning.hidden = [200, 409].includes(response?.status);
  wake();
}

async function follow() {
  byId("cancel").form.onsubmit = cancel;
  addEventListener("offline", showDisconnected);
  addEventListener("online", () => wake());
  document.addEventListener("visibilitychange", () => wake());
  for (let gap = FIRST_GAP_MS; byId("bar"); gap = Math.min(2 * gap, GAP_MS[document.visibilityState])) {
    await new Promise((resume) => setTimeout((wake = resume), gap));
    await refresh();
  }
}

// Reloading the first URL would send the request again.
if (view && new URL(view, location.href).origin === location.origin) history.replaceState(null, "", view + hash);
prepare();
if (byId("bar")) follow();
if (reload) setTimeout(() => openAgain(byId("again")), reload * 1000);

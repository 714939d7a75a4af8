// The tabs of the Chromium or Firefox named first, with the options (JSON) given second, under a test's control.
// Each input line is a JSON array: an action and its arguments. Each output line is JSON too: "ready",
// "redirected" or an action's outcome.
"use strict";

const { readFile } = require("node:fs/promises");
const readline = require("node:readline");
const { chromium, firefox } = require("playwright-core");

const report = (event) => console.log(JSON.stringify(event));

// Everything that the tab has asked for, and every script error or breach of a page's own policy.
const requests = [];
const faults = [];

async function shownAfter(page, action) {
  const [response] = await Promise.all([page.waitForNavigation(), action()]);
  return { status: response.status(), url: page.url(), text: (await page.innerText("body")).trim() };
}

// Waits, across navigations, for a visible element.
async function see(page, selector) {
  const element = page.locator(selector).filter({ visible: true });
  const found = await element.evaluate((it) => ({
    text: it.innerText?.trim(),
    children: it.childElementCount,
    position: it.position,
    href: it.href,
  }));
  return { url: page.url(), ...found };
}

async function describe(request) {
  const { referer } = await request.allHeaders();
  return { url: request.url(), type: request.resourceType(), referer };
}

// Runs in the page, so the browser's cross-origin rules apply.
async function fetchInPage([url, options]) {
  try {
    const response = await fetch(url, options);
    return { status: response.status, text: await response.text() };
  } catch (error) {
    return { error: String(error) };
  }
}

// Whether the element has the focus again once the page has refreshed itself.
async function focusAcrossRefresh(page, selector) {
  try {
    await Promise.all([page.waitForEvent("load"), page.focus(selector)]);
    await page.locator(`${selector}[autofocus]:focus`).waitFor({ timeout: 1000 });
    return true;
  } catch {
    return false;
  }
}

const actions = {
  open: (page, url) => shownAfter(page, () => page.goto(url)),
  go: (page, url) => page.goto(url, { waitUntil: "commit" }).then(() => "gone"),
  click: (page, selector) => shownAfter(page, () => page.click(selector)),
  reload: (page) => shownAfter(page, () => page.reload()),
  fetch: (page, ...request) => page.evaluate(fetchInPage, request),
  press: (page, selector) => page.click(selector).then(() => "pressed"),
  choose: (page, selector, value) => page.selectOption(selector, value),
  enter: async (page, selector, text) => {
    await page.fill(selector, text);
    await page.press(selector, "Enter");
    return "entered";
  },
  protocol: (page) => page.evaluate(() => performance.getEntriesByType("navigation")[0].nextHopProtocol),
  download: async (page, selector) => {
    const [download] = await Promise.all([page.waitForEvent("download"), page.click(selector)]);
    return readFile(await download.path(), "utf8");
  },
  see,
  count: (page, selector) => page.locator(selector).count(),
  back: (page) => page.goBack({ waitUntil: "commit" }).then(() => "gone"),
  focusAcrossRefresh,
  key: (page, key) => page.keyboard.press(key).then(() => "pressed"),
  point: (page, selector) => page.hover(selector).then(() => "pointing"),
  offline: (page, isOffline) => page.context().setOffline(isOffline).then(() => isOffline),
  resize: (page, width, height) => page.setViewportSize({ width, height }).then(() => "resized"),
  evaluate: (page, expression) => page.evaluate(expression).then((value) => value ?? null),
  record: async () => ({ requests: await Promise.all(requests.map(describe)), faults }),
};

function watched(page) {
  page.on("console", (message) => {
    console.error(message.text());
    if (message.text().includes("Content Security Policy")) faults.push(message.text());
  });
  page.on("dialog", (dialog) => dialog.accept());
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("request", (request) => requests.push(request));
  page.on("request", (request) => request.redirectedFrom() && report("redirected"));
  return page;
}

// No other name resolves, so a browser's own background traffic never leaves the machine.
function launch(executablePath, { javaScriptEnabled = true }) {
  if (executablePath.includes("firefox")) {
    const firefoxUserPrefs = {
      "network.dns.disabled": true,
      "javascript.enabled": javaScriptEnabled,
      "ui.prefersReducedMotion": 1,
      // As a person would answer the question whether to send a form again.
      "dom.confirm_repost.testing.always_accept": true,
      // Playwright loses track of a page that comes back from this cache.
      "browser.sessionhistory.max_total_viewers": 0,
    };
    return firefox.launch({ executablePath, channel: "moz-firefox", firefoxUserPrefs });
  }
  const args = ["--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"];
  return chromium.launch({ executablePath, args });
}

async function main() {
  const options = JSON.parse(process.argv[3]);
  const browser = await launch(process.argv[2], options);
  try {
    // With no graphics card, each bar that sweeps takes much of a core.
    const context = await browser.newContext({ reducedMotion: "reduce", ...options });
    const pages = [watched(await context.newPage())];
    report("ready");
    for await (const line of readline.createInterface({ input: process.stdin })) {
      const [action, ...parameters] = JSON.parse(line);
      if (action === "newTab") report(pages.unshift(watched(await context.newPage())));
      else if (action === "nextTab") report(pages.push(pages.shift()));
      else report(await actions[action](pages[0], ...parameters));
    }
  } finally {
    await browser.close();
  }
}

// Playwright kills its browser when this process exits. Firefox would outlive one that is killed.
process.on("SIGTERM", () => process.exit(1));
main();

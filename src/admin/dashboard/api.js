// Requests to the admin listener, and its clock.

const TOKEN = "longhold-token";

let clockOffset = 0;

// A failure has a `status` only if longhold answered.
export async function ask(path, parameters = {}, { method = "GET", seconds = 5 } = {}) {
  // Not relative to the page's own URL, since fetch refuses one that holds a login.
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(parameters);
  const token = sessionStorage.getItem(TOKEN);
  const headers = { "Longhold-Dashboard": "1", ...(token && { Authorization: `Bearer ${token}` }) };
  let response, answer;
  try {
    response = await fetch(url, { method, headers, signal: AbortSignal.timeout(seconds * 1000) });
    answer = await response.json();
  } catch {
    throw new Error("No answer from longhold");
  }
  // The browser's own login may be newer.
  if (response.status === 401 && sessionStorage.getItem(TOKEN) === token) sessionStorage.removeItem(TOKEN);
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

// Says in a sentence how an action came out.
export function act(path, parameters) {
  const failed = (error) => (error.status ? error.message : `${error.message}, so it is not known whether that was done.`);
  return ask(path, parameters, { method: "POST", seconds: 10 }).then((answer) => answer.detail, failed);
}

// It takes the place of the browser's own login, for as long as the tab is open.
export function useToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

export function setServerTime(timestamp) {
  clockOffset = Date.parse(timestamp) - performance.now();
}

// A job's times are the server's, and the browser's own clock may be hours from that.
export function serverTime() {
  return clockOffset + performance.now();
}

// Keeps the page current, sends its forms, and says so whenever it can do neither.
import { notify } from "./notices.js";
import { keepForLater, restoreKept, swapIn } from "./swap.js";
import { showTimes } from "./times.js";

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 10_000;
const REFRESH_MS = 15_000; // ages move, and an agent's death or an edit of a sealed file is no event
const { root, who, follows, recovers } = document.body.dataset;
const KEY = `key${root}`;
const say = (id, text) => (document.getElementById(id).textContent = text);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
// After a form that was sent without this script, the address is the form's.
const address = follows ? `${root}/runs/${follows}${location.search}` : location.pathname + location.search;
const sending = new Set(); // Each has the fields of a form that is on its way, with what they held.
let latestRefresh = 0;

async function pageOf(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function problemIn(response) {
  const text = await response.text();
  if (response.headers.get("content-type")?.includes("json")) return JSON.parse(text).message;
  const page = new DOMParser().parseFromString(text, "text/html");
  return page.querySelector("#problem span")?.textContent || "The server cannot be reached.";
}

async function get(url, type, patience) {
  let response;
  try {
    response = await fetch(url, { headers: { Accept: type }, signal: AbortSignal.timeout(patience) });
  } catch (error) {
    throw new Error(error.name === "TimeoutError" ? "The server is not answering." : "The server cannot be reached.");
  }
  if (response.status === 401) {
    keepForLater(who, [...sending].flat());
    location.replace(address); // A reload would send any form again.
  }
  if (!response.ok) throw new Error(await problemIn(response));
  return response;
}

async function refresh() {
  const mine = ++latestRefresh;
  const page = await pageOf(await get(address, "text/html", 60_000));
  if (mine === latestRefresh) swapIn(page);
}

async function follow() {
  let shown = null;
  let shownAt = 0;
  for (;;) {
    try {
      const { version } = await (await get(`${root}/changes?run=${follows ?? ""}`, "application/json", 8000)).json();
      if (recovers !== undefined) {
        await get(address, "text/html", 60_000);
        return location.replace(address);
      }
      if (version !== shown || (Date.now() - shownAt > REFRESH_MS && !document.hidden)) {
        await refresh();
        [shown, shownAt] = [version, Date.now()];
      }
      say("live", "");
    } catch (error) {
      shown = null;
      if (recovers === undefined) say("live", `Not live. ${error.message} Trying again.`);
    }
    await Promise.race([pause(document.hidden ? HIDDEN_POLL_MS : POLL_MS), comingIntoView]);
  }
}

let comingIntoView;
function awaitTheReader() {
  comingIntoView = new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  comingIntoView.then(awaitTheReader);
}

async function send(form, body) {
  let response;
  try {
    const signal = AbortSignal.timeout(120_000);
    response = await fetch(form.action, { method: "POST", body, headers: { Accept: "text/html" }, redirect: "manual", signal });
  } catch {
    return "The server did not answer, so this may not have been done. The page shows it once it is live again.";
  }
  if (response.ok && response.headers.get("content-type")?.includes("json")) {
    location.assign((await response.json()).leave_for);
    return "";
  }
  if (response.status === 401) return "Nothing was done, since you are no longer signed in.";
  if (response.status === 403) document.getElementById("no-key").hidden = false;
  return response.type === "opaqueredirect" ? "" : (await problemIn(response));
}

function confirmation(form, body) {
  const { done, awaited } = form.dataset;
  const isInVain = awaited && !JSON.parse(awaited).includes(body.get("name").trim());
  return isInVain ? "Nothing there awaits that signal, so it is kept for later." : done;
}

async function copy(event) {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  getSelection().selectAllChildren(button.previousElementSibling);
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    notify("done", "It is copied.");
  } catch {
    notify("done", "It is selected, for you to copy.");
  }
}

async function submit(event) {
  const form = event.target;
  if (!form.dataset.done) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  body.set("csrf", localStorage.getItem(KEY) ?? "");
  body.set("who", who);
  const typed = [...form.querySelectorAll("input[id], textarea")].map((input) => [input, input.value]);
  form.reset(); // or an update that comes first would take it for unsent
  form.ariaBusy = "true";
  sending.add(typed);
  const problem = await send(form, body);
  sending.delete(typed);
  for (const [input, value] of problem ? typed : []) input.value = value;
  say("problem", "");
  notify(problem ? "problem" : "done", problem || confirmation(form, body));
  if (follows !== undefined) await refresh().catch(() => {}); // `follow` says what is wrong
  if (document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
  form.ariaBusy = null;
}

// The key that forms need arrives once, in the sign-in's fragment, which no server sees.
if (location.hash.startsWith("#key=")) {
  localStorage.setItem(KEY, location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}
const noKey = document.getElementById("no-key");
if (noKey) {
  noKey.querySelector("a").search = new URLSearchParams({ next: address.slice(root.length) });
  noKey.hidden = Boolean(localStorage.getItem(KEY));
}
document.addEventListener("submit", submit);
document.addEventListener("click", copy);
showTimes(document);
if (follows !== undefined) restoreKept(who);
awaitTheReader();
if (follows !== undefined || recovers !== undefined) follow();

// Shows a newer state of the page, without moving a decision under the reader's hand or losing what they typed.
import { morph } from "./morph.js";
import { notify } from "./notices.js";
import { showTimes } from "./times.js";

const SETTLING_MS = 700;
const AFTER_A_CLICK_MS = 3000;
const main = document.querySelector("main");
const settling = new WeakMap();
let lastClick = null;

document.addEventListener("click", (event) => {
  if (event.detail && event.target.closest("form[data-done] button")) {
    lastClick = { x: event.clientX, y: event.clientY, at: performance.now() };
  }
});

function actionButtons() {
  return [...main.querySelectorAll("form[data-done] button[id]")];
}

function placeOf(button) {
  const { x, y } = button.getBoundingClientRect();
  return `${Math.round(x)} ${Math.round(y)}`;
}

function isUnderTheLastClick(button) {
  if (!lastClick || performance.now() - lastClick.at > 10_000) return false;
  const { left, right, top, bottom } = button.getBoundingClientRect();
  return left - 20 <= lastClick.x && lastClick.x <= right + 20 && top - 20 <= lastClick.y && lastClick.y <= bottom + 20;
}

function letSettle(button) {
  button.style.pointerEvents = "none";
  clearTimeout(settling.get(button));
  const wait = isUnderTheLastClick(button) ? AFTER_A_CLICK_MS : SETTLING_MS;
  settling.set(button, setTimeout(() => (button.style.pointerEvents = ""), wait));
}

function typedIn() {
  const fields = [...main.querySelectorAll("form[data-done] :is(input[id], textarea)")];
  return fields.filter((each) => each.value !== each.defaultValue);
}

// A sign-in has ended. This tab keeps what was typed, for the same person on the same page.
export function keepForLater(who, unsent) {
  const fields = [...unsent, ...typedIn().map((each) => [each, each.value])].filter(([, value]) => value);
  const kept = fields.map(([field, value]) => ({ id: field.id, value, about: field.closest(".ask")?.dataset.about }));
  if (kept.length) sessionStorage.setItem(`typed ${who} ${location.pathname}`, JSON.stringify(kept));
}

export function restoreKept(who) {
  const key = `typed ${who} ${location.pathname}`;
  for (const each of JSON.parse(sessionStorage.getItem(key) ?? "[]")) keepTyped(each, each.about);
  sessionStorage.removeItem(key);
}

function keepTyped(input, about) {
  const twin = document.getElementById(input.id);
  if (twin) {
    twin.value = input.value;
    return;
  }
  const typed = Object.assign(document.createElement("q"), { className: "written", textContent: input.value });
  notify("unsent", `${about ? `“${about}”` : "That"} is no longer open, so what you typed was not sent: `, typed);
}

export function swapIn(page) {
  const places = new Map(actionButtons().map((each) => [each, placeOf(each)]));
  const heights = [...main.querySelectorAll(".ask")].map((each) => [each, each.offsetHeight]);
  const typed = typedIn();
  const abouts = typed.map((each) => each.closest(".ask")?.dataset.about);
  const focused = document.activeElement.id;

  showTimes(page);
  document.title = page.title;
  morph(main, page.querySelector("main"));

  // A request that was decided takes no less room than before, so the next one stays where it is.
  for (const [ask, height] of heights) if (ask.querySelector(".receipt")) ask.style.minHeight = `${height}px`;
  typed.forEach((input, index) => input.isConnected || keepTyped(input, abouts[index]));
  if (document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
  for (const button of actionButtons()) if (places.get(button) !== placeOf(button)) letSettle(button);
}

// Each notice stands by itself, and can be closed. A confirmation also goes after a while.
const CONFIRMATION_MS = 6000;

export function notify(place, ...content) {
  const notice = Object.assign(document.createElement("p"), { className: place === "done" ? "success" : "problem" });
  const text = document.createElement("span");
  const close = Object.assign(document.createElement("button"), { className: "close", ariaLabel: "Close", textContent: "×" });
  text.append(...content);
  notice.append(text, close);
  document.getElementById(place).append(notice);
  if (place === "done") setTimeout(() => notice.remove(), CONFIRMATION_MS);
}

document.querySelector(".notices").addEventListener("click", (event) => {
  event.target.closest(".close")?.parentElement.remove();
});

// Keeps the page current: when the server says that something changed, fetch it again and swap what it shows.
const main = document.querySelector("main");
const status = document.getElementById("live");
// After a refused form the address is the form's, so the page is named by its first two parts.
const address = location.pathname.split("/").slice(0, 3).join("/") + location.search;
let shown = main.innerHTML;
let latest = 0;

async function refresh() {
  const mine = ++latest;
  const response = await fetch(address, { headers: { Accept: "text/html" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (mine !== latest) return;
  status.textContent = response.ok ? "" : response.status === 401 ? "Signed out ·" : "Not live ·";
  const fresh = page.querySelector("main");
  if (!response.ok || fresh.innerHTML === shown) return;
  shown = fresh.innerHTML;
  document.title = page.title;

  // What the person was doing survives the swap.
  for (const old of main.querySelectorAll("input[id], details[id]")) {
    const twin = page.getElementById(old.id);
    if (twin) Object.assign(twin, old.matches("input") ? { value: old.value } : { open: old.open });
  }
  const focused = document.activeElement.id;
  const problem = document.getElementById("problem");
  const places = new Map([...main.querySelectorAll("button[id]")].map((each) => [each.id, each.offsetTop]));
  main.replaceChildren(...(problem ? [problem] : []), ...fresh.childNodes);
  document.getElementById(focused)?.focus({ preventScroll: true });

  // A click aimed at one run's button must not land on another's that has just moved under it.
  for (const button of main.querySelectorAll("button[id]")) {
    if (places.get(button.id) === button.offsetTop) continue;
    button.style.pointerEvents = "none";
    setTimeout(() => (button.style.pointerEvents = ""), 700);
  }
}

const offline = () => (status.textContent = "Not live ·");
const events = new EventSource("/events");
events.onmessage = () => refresh().catch(offline);
events.onerror = offline;

// The key that forms need arrives once, in the sign-in's fragment, which no server sees.
if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname);
}
document.addEventListener("submit", (event) => (event.target.elements.csrf.value = localStorage.getItem("key") ?? ""));

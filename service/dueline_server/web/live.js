// Keeps the page fresh, and says so whenever it does not. Everything else works without it.

const REFRESH_MS = 5000;
// A page takes under a second, so a server that is silent for this long is stuck.
const PATIENCE_MS = 5000;

const live = document.querySelector("#live");
const main = document.querySelector("main");
let freshAt = new Date();

function say(text) {
  const status = document.querySelector("#status");
  if (status.textContent !== text) status.textContent = text;
}

// A refresh must not put another run's button under the pointer, or change what is being copied.
function reasonToHold() {
  if (main.querySelector(".action:hover")) return "the pointer is on a button";
  if (main.querySelector(".action :focus-visible")) return "a button has the focus";
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && !document.activeElement.matches("input, textarea");
  return isSelecting ? "text is selected" : "";
}

// A log is laid out from its end, so new lines would move the ones that are being read.
function isScrolledUp(element) {
  return element.matches(".log") && element.scrollTop < -1;
}

// A notice is about the states and buttons that came with it, and goes when they change.
function states() {
  const shown = [...main.querySelectorAll(".badge, .action button")];
  return shown.map((element) => element.textContent).join();
}

// Changes only what differs, so focus, scrolling and open details stay as they are.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || shown.id !== fresh.id) return shown.replaceWith(fresh);
  if (shown.nodeType !== Node.ELEMENT_NODE) return void (shown.data = fresh.data);
  if (shown.hasAttribute("data-kept") || isScrolledUp(shown)) return;
  if (shown.matches("details")) fresh.toggleAttribute("open", shown.open);
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  patchChildren(shown, fresh);
}

// Children are paired by id where they have one, so a row stays itself when another comes before it.
function patchChildren(shown, fresh) {
  const children = [...fresh.childNodes];
  const ids = new Set(children.map((child) => child.id));
  for (const child of [...shown.children]) {
    if (child.id && !ids.has(child.id)) child.remove();
  }
  children.forEach((child, at) => {
    const there = shown.childNodes[at];
    const twin = child.id ? [...shown.children].find(({ id }) => id === child.id) : there;
    if (!twin || (twin.id && !child.id)) return shown.insertBefore(child, there ?? null);
    if (twin !== there) shown.insertBefore(twin, there);
    patch(twin, child);
  });
  while (shown.childNodes.length > children.length) shown.lastChild.remove();
}

async function refresh() {
  const response = await fetch(location.href, {
    headers: { accept: "text/html", "dueline-refresh": "1" },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new RangeError(`the server answered ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!live.checked) return;
  const reason = reasonToHold();
  if (reason) return say(`Live is on hold while ${reason}.`);
  whileWatchingButtons(() => {
    const before = states();
    patchChildren(main, page.querySelector("main"));
    if (states() !== before) document.querySelector("#notice").replaceChildren();
  });
  freshAt = new Date();
  const isLogHeld = [...main.querySelectorAll(".log")].some(isScrolledUp);
  say(isLogHeld ? "The log is on hold while it is scrolled up." : "");
}

function sayOutOfDate(error) {
  const causes = { RangeError: error.message, TimeoutError: "the server does not answer" };
  const time = freshAt.toISOString().slice(11, 19);
  say(`Out of date since ${time} UTC: ${causes[error.name] ?? "the server cannot be reached"}.`);
}

async function keepFresh() {
  if (live.checked && !document.hidden) await refresh().catch(sayOutOfDate);
  setTimeout(keepFresh, REFRESH_MS);
}

if (live) {
  live.checked = sessionStorage.getItem("live") !== "false";
  live.addEventListener("change", () => {
    sessionStorage.setItem("live", live.checked);
    say("");
  });
  document.addEventListener("visibilitychange", () => {
    if (live.checked && !document.hidden) refresh().catch(sayOutOfDate);
  });
  setTimeout(keepFresh, REFRESH_MS);
}

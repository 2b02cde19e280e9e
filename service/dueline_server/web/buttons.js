// Makes a press of a button count once, and only for the button that the reader was aiming at.

// About the time that it takes to see that a page has changed.
const REACTION_MS = 700;
// How far a pointer drifts between the clicks of a double click.
const DRIFT_PX = 8;

// The press that led to this page, if one did.
const earlier = JSON.parse(sessionStorage.getItem("press"));
sessionStorage.removeItem("press");
const loadedAt = performance.now();
const movedAt = new WeakMap();
let isPosting = false;

// Notes which buttons `change` moves or gives another meaning.
function whileWatchingButtons(change) {
  const forms = () => [...document.querySelectorAll(".action")];
  const placeOf = (form) =>
    [form.action, form.id, form.elements[0].value, form.getBoundingClientRect().top].join();
  const before = new Set(forms().map(placeOf));
  change();
  for (const form of forms()) {
    if (!before.has(placeOf(form))) movedAt.set(form, performance.now());
  }
}

// The second half of a double click can land on the next page, where Pause has become Resume.
function isEcho(click) {
  if (click.detail > 1) return true;
  if (!earlier || performance.now() - loadedAt > REACTION_MS) return false;
  return Math.hypot(click.clientX - earlier.x, click.clientY - earlier.y) <= DRIFT_PX;
}

document.addEventListener("click", (click) => {
  const form = click.target.closest("button")?.form;
  if (!form?.matches(".action")) return;
  if (isPosting || isEcho(click)) return click.preventDefault();
  if (performance.now() - (movedAt.get(form) ?? -Infinity) < REACTION_MS) {
    say("Nothing was done: the page changed just as you pressed. Look, and press again.");
    return click.preventDefault();
  }
  const press = { x: click.clientX, y: click.clientY, page: location.href, scrollY };
  sessionStorage.setItem("press", JSON.stringify(press));
});

document.addEventListener("submit", ({ target, submitter }) => {
  if (!target.matches(".action")) return;
  isPosting = true;
  submitter?.setAttribute("aria-busy", "true");
});

// The reader may stop a post that hangs, or come back to this page from the browser's cache.
for (const [source, event] of [[window.navigation, "navigateerror"], [window, "pageshow"]]) {
  source?.addEventListener(event, () => (isPosting = false));
}

if (earlier?.page === location.href) scrollTo(0, earlier.scrollY);

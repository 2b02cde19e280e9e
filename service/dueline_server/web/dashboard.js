// Keeps the page fresh. Everything else works without it.
"use strict";

const REFRESH_MS = 5000;

const live = document.querySelector("#live");
const stale = document.querySelector("#stale");

// Replacing the page would take away what the reader is typing, selecting or pressing.
function isInUse(main) {
  const isEdited = (input) => input.value !== input.defaultValue;
  return (
    !getSelection().isCollapsed ||
    main.querySelector(":focus-visible, :active") !== null ||
    [...main.querySelectorAll("input")].some(isEdited)
  );
}

async function refresh() {
  const response = await fetch(location.href, { headers: { accept: "text/html" } });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const shown = document.querySelector("main");
  const fresh = page.querySelector("main");
  if (!live.checked || isInUse(shown)) return;
  for (const details of shown.querySelectorAll("details")) {
    page.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  const offsets = [...shown.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  shown.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((table, at) => (table.scrollLeft = offsets[at] ?? 0));
}

async function keepFresh() {
  if (live.checked && !document.hidden) {
    stale.hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, REFRESH_MS);
}

if (live) {
  live.checked = sessionStorage.getItem("live") !== "false";
  live.addEventListener("change", () => sessionStorage.setItem("live", live.checked));
  setTimeout(keepFresh, REFRESH_MS);
}

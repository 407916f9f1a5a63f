// The messages page: its filter, and the live tail.

import { valueOf } from "./forms.js";

const MOST_ROWS = 500;
const filter = document.getElementById("filter");
const button = document.getElementById("live");
const rows = document.getElementById("rows");
const isLive = () => button?.dataset.live === "true";

filter.addEventListener("submit", (event) => {
  event.preventDefault();
  const filled = [...filter.querySelectorAll("input")].filter((input) => input.value);
  const url = new URL(filter.action);
  url.search = new URLSearchParams(filled.map((input) => [input.name, valueOf(input)]));
  if (isLive()) url.searchParams.set("live", "true");
  location.assign(url);
});

button?.addEventListener("click", () => {
  const live = !isLive();
  const url = new URL(location);
  button.dataset.live = live;
  button.textContent = live ? "Pause" : "Live tail";
  if (live) url.searchParams.set("live", "true");
  else url.searchParams.delete("live");
  history.replaceState(null, "", url);
});

// The poller holds the position, so a paused tail goes on from where it stopped.
for (const type of ["htmx:beforeRequest", "htmx:beforeSwap"]) {
  rows?.addEventListener(type, (event) => {
    if (event.target.id === "poller" && (!isLive() || document.hidden)) event.preventDefault();
  });
}

rows?.addEventListener("htmx:afterSwap", ({ target }) => {
  if (target.id !== "poller" || rows.rows.length <= MOST_ROWS) return;
  while (rows.rows.length >= MOST_ROWS) rows.lastElementChild.remove();
  rows.append(document.getElementById("trimmed").content.cloneNode(true));
});

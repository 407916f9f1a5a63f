// What every page does: preferences, keys, simple actions and refreshing.

import { api } from "./api.js";
import { ask, counted, finish, on, showCarried, toast } from "./feedback.js";
import { rewriteTimes } from "./times.js";

for (const name of ["zone", "theme"]) {
  const select = document.getElementById(name);
  select.value = localStorage.getItem(`bus.${name}`) ?? select.options[0].value;
  select.addEventListener("change", () => {
    localStorage.setItem(`bus.${name}`, select.value);
    document.dispatchEvent(new Event("bus:preferences"));
  });
}

document.addEventListener("bus:preferences", () => {
  document.documentElement.dataset.theme = document.getElementById("theme").value;
  rewriteTimes();
});

document.addEventListener("keydown", (event) => {
  const { target, key, ctrlKey, metaKey } = event;
  if (key === "Enter" && (ctrlKey || metaKey) && target.form) {
    event.preventDefault();
    target.form.requestSubmit();
  } else if (key === "/" && !target.matches("input, textarea, select")) {
    const field = document.querySelector("[data-slash]");
    if (field) event.preventDefault();
    field?.focus();
  }
});

// A button that is one call to the API. `data-noun` names what the answer counts.
on("click", "button[data-method]", async (button) => {
  const { method, url, body, ask: question, detail, done, noun, then } = button.dataset;
  const dangerous = button.classList.contains("danger");
  if (question && !(await ask(question, detail, button.textContent, dangerous))) return;
  const answer = await (await api(method, url, body && JSON.parse(body))).json();
  finish(noun ? `${done} ${counted(answer.count ?? answer.files.length, noun)}.` : done, then);
});

on("change", "[data-submits-on-change]", (form) => form.requestSubmit());
on("click", "[data-open]", (button) => document.getElementById(button.dataset.open).showModal());
on("click", "[data-close]", (button) => button.closest("dialog").close());

on("click", "[data-copy]", async (button) => {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // Browsers give the clipboard only to HTTPS and loopback.
  await navigator.clipboard?.writeText(text.textContent);
  toast(navigator.clipboard ? "Copied." : "Selected. Copy it with Ctrl+C.");
});

// A refresh must not take away what someone is using.
document.addEventListener("htmx:beforeRequest", (event) => {
  const region = event.target;
  if (!("refreshing" in region.dataset)) return;
  const selected = !getSelection().isCollapsed && getSelection().containsNode(region, true);
  if (document.hidden || selected || region.querySelector(":focus-visible, :active")) {
    event.preventDefault();
  }
});

// An element with `data-shows-problems` shows the server's refusal in place of its content.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const ours = detail.serverResponse.includes("data-problem");
  if (ours && "showsProblems" in detail.target.dataset) detail.shouldSwap = true;
});

document.addEventListener("htmx:afterRequest", ({ detail: { xhr, target, successful } }) => {
  if (!xhr.status) return;
  const answer = new DOMParser().parseFromString(successful ? "" : xhr.responseText, "text/html");
  const problem = answer.querySelector("[data-problem]")?.textContent;
  const shown = successful || (problem && "showsProblems" in target.dataset);
  setStale(shown ? "" : (problem ?? `The server answered ${xhr.status}.`));
});
document.addEventListener("htmx:sendError", () => setStale("The server is not answering."));
document.addEventListener("htmx:afterSettle", rewriteTimes);

function setStale(cause) {
  const textContent = `${cause} This page may be out of date.`;
  Object.assign(document.getElementById("stale"), { textContent, hidden: !cause });
}

rewriteTimes();
showCarried();

import { api } from "./api.js";
import { ask, counted, finish, on } from "./feedback.js";
import { fieldsOf, tagsOf } from "./forms.js";

on("submit", "#subscription", async (form) => {
  const { url, then, name = form.elements.name.value } = form.dataset;
  const creating = !form.dataset.name;
  if (creating) {
    // A PUT would change a subscription that already has this name.
    const { subscriptions } = await (await api("GET", url)).json();
    if (subscriptions.some((each) => each.name === name)) throw new Error(`${name} exists already.`);
  }
  const settings = {
    ...fieldsOf(form, ["mode", "from", "ack_timeout", "backoff", "max_backoff"]),
    max_attempts: form.elements.max_attempts.valueAsNumber || undefined,
    topics: form.elements.topics.value.split("\n").filter((line) => line.trim()),
    tags: tagsOf(form),
  };
  await api("PUT", `${url}/${encodeURIComponent(name)}`, settings);
  finish(creating ? "Created." : "Saved.", `${then}/${encodeURIComponent(name)}`);
});

on("submit", "#seek", async (form) => {
  const moved = await api("POST", form.dataset.url, fieldsOf(form, ["from", "consumer"]));
  finish(`Moved. The lag is now ${counted((await moved.json()).lag, "message")}.`);
});

const letters = document.getElementById("letters");
const boxes = [...document.querySelectorAll("[name=letter]")];
const chosen = () => boxes.filter((box) => box.checked).map((box) => Number(box.value));
const WORDS = {
  redrive: ["Redrive", "Redrove", "They go back to this subscription alone, as a first attempt."],
  discard: ["Discard", "Discarded", "This subscription will never get them. It cannot be undone."],
};

function showChoice() {
  for (const button of document.querySelectorAll("[data-letters]")) {
    button.textContent = `${WORDS[button.dataset.letters][0]} ${chosen().length || "all"}`;
  }
}

letters?.addEventListener("change", ({ target }) => {
  if (target.id === "all-letters") for (const box of boxes) box.checked = target.checked;
  showChoice();
});
addEventListener("pageshow", showChoice);

on("click", "[data-letters]", async ({ dataset: { letters: action } }) => {
  const [verb, done, detail] = WORDS[action];
  const seqs = chosen();
  const which = seqs.length ? counted(seqs.length, "dead letter") : "all dead letters";
  if (!(await ask(`${verb} ${which}?`, detail, verb, action === "discard"))) return;
  const answer = await api("POST", letters.dataset[action], seqs.length ? { seqs } : {});
  finish(`${done} ${counted((await answer.json()).count, "dead letter")}.`);
});

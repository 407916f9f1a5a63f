import { api } from "./api.js";
import { ask, counted, finish, on } from "./feedback.js";

document.getElementById("search").addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
  if (xhr.status) history.replaceState(null, "", xhr.responseURL);
});

on("click", "[data-erase]", async (button) => {
  const { url, erase: topic } = button.dataset;
  const erase = async (dry_run) => {
    const answer = await (await api("POST", url, { topics: [topic], dry_run })).json();
    return counted(answer.count, "message");
  };
  const detail = `This removes ${await erase(true)} from the disk, with any dead letters made from them. It cannot be undone.`;
  if (await ask(`Erase ${topic}?`, detail, "Erase")) finish(`Erased ${await erase(false)}.`);
});

import { api } from "./api.js";
import { on, toast } from "./feedback.js";

const form = document.getElementById("query");
const examples = document.getElementById("examples");

form.addEventListener("htmx:beforeRequest", () => {
  history.replaceState(null, "", `?${new URLSearchParams({ sql: form.elements.sql.value })}`);
});

examples.addEventListener("change", () => {
  if (examples.value) form.elements.sql.value = examples.value;
});

on("click", "[data-download]", async ({ dataset: { url, sql, download, accept } }) => {
  const answer = await api("POST", url, { sql }, accept);
  const href = URL.createObjectURL(await answer.blob());
  Object.assign(document.createElement("a"), { href, download }).click();
  URL.revokeObjectURL(href);
  if (answer.headers.get("Bus-Truncated") === "true") {
    toast("The download was cut at the server's limit. Narrow the query for the rest.", "warn");
  }
});

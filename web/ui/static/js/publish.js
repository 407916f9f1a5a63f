import { api } from "./api.js";
import { finish, on } from "./feedback.js";
import { fieldsOf, tagsOf } from "./forms.js";

function base64Of(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob.slice(0, blob.size, "application/octet-stream"));
  });
}

// The payload is never parsed here: JavaScript would round its large numbers.
async function payloadOf({ elements, dataset }) {
  switch (elements.form.value) {
    case "text":
      return { text: elements.payload.value };
    case "base64":
      return { base64: elements.payload.value.replace(/\s/g, "") };
    case "original":
      return { base64: await base64Of(await (await api("GET", dataset.original)).blob()) };
    default:
      if (!elements.file.files.length) throw new Error("Choose a file.");
      return { base64: await base64Of(elements.file.files[0]) };
  }
}

on("submit", "#publish", async (form) => {
  const envelope = fieldsOf(form, ["topic", "key", "id", "content_type", "event_time"]);
  const message = { ...envelope, tags: tagsOf(form), ...(await payloadOf(form)) };
  const answer = await (await api("POST", form.dataset.url, [message])).json();
  if (!answer.count) throw new Error("Nothing was stored: this topic has just had a message with this id.");
  finish("Published.", `${form.dataset.then}/${answer.first_seq}`);
});

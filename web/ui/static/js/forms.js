// What the forms share: a tag editor, and reading their fields.

import { on } from "./feedback.js";
import { withZone } from "./times.js";

on("click", "[data-add-tag]", (button) => {
  const template = button.parentElement.querySelector("template");
  template.before(template.content.cloneNode(true));
  template.previousElementSibling.querySelector("input").focus();
});

on("click", "[data-remove-tag]", (button) => {
  button.closest("fieldset").querySelector("[data-add-tag]").focus();
  button.parentElement.remove();
});

export function tagsOf(form) {
  const data = new FormData(form);
  const values = [...form.querySelectorAll("[name=tag-value]")].map((box) => box.value);
  const pairs = data.getAll("tag-name").map((name, index) => [name, values[index]]);
  const given = pairs.filter(([name, value]) => name || value);
  const tags = Object.fromEntries(given);
  if (Object.keys(tags).length < given.length) throw new Error("Two tags have the same name.");
  return tags;
}

/** A text box drops line breaks, so a value that was not edited is taken from the page. */
export function valueOf(input) {
  if ("place" in input.dataset) return withZone(input.value);
  const original = input.defaultValue ?? "";
  return input.value === original.replace(/[\r\n]/g, "") ? original : input.value;
}

/** The named fields that are not empty. */
export function fieldsOf(form, names) {
  const inputs = names.map((name) => form.elements[name]).filter((input) => input?.value);
  return Object.fromEntries(inputs.map((input) => [input.name, valueOf(input)]));
}

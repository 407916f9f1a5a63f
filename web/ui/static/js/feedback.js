// Asking before an action, and saying how it went.

const CARRIED = "bus.toast";

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function toast(text, tone = "good") {
  const shown = document.createElement("p");
  shown.className = `notice ${tone}`;
  shown.textContent = text;
  document.getElementById("toasts").append(shown);
  setTimeout(() => shown.remove(), tone === "good" ? 5000 : 15000);
}

/** Shows the text on the next page: `url`, or this one again. */
export function finish(text, url) {
  sessionStorage.setItem(CARRIED, text);
  if (url) location.assign(url);
  else location.reload();
}

export function showCarried() {
  const text = sessionStorage.getItem(CARRIED);
  sessionStorage.removeItem(CARRIED);
  if (text) toast(text);
}

/** Resolves to whether the user agreed. The focus starts on Cancel. */
export function ask(title, detail, verb, dangerous = true) {
  const dialog = document.getElementById("confirm");
  const yes = document.getElementById("confirm-yes");
  document.getElementById("confirm-title").textContent = title;
  document.getElementById("confirm-detail").textContent = detail;
  yes.textContent = verb;
  yes.className = dangerous ? "primary danger" : "primary";
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/** Runs `work` unless it is already running. A failure goes to the form's alert, or to a toast. */
async function attempt(element, work) {
  if (element.ariaBusy) return;
  const alert = element.querySelector("[role=alert]");
  element.ariaBusy = "true";
  if (alert) alert.hidden = true;
  try {
    await work(element);
  } catch (error) {
    if (alert) Object.assign(alert, { textContent: error.message, hidden: false });
    else toast(error.message, "bad");
  } finally {
    element.ariaBusy = null;
  }
}

/** Handles an event for matching elements, including those that are added later. */
export function on(type, selector, work) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest(selector);
    if (!element) return;
    event.preventDefault();
    attempt(element, work);
  });
}

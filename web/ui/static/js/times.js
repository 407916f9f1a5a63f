// Times in UTC or in the browser's zone. The server writes UTC.

export const isLocal = () => localStorage.getItem("bus.zone") === "local";

/** `2027-01-02 03:04:05` in the chosen zone. */
export function written(milliseconds) {
  const offset = isLocal() ? new Date(milliseconds).getTimezoneOffset() * 60_000 : 0;
  return new Date(milliseconds - offset).toISOString().slice(0, 19).replace("T", " ");
}

export function rewriteTimes() {
  for (const time of document.querySelectorAll("time")) {
    // The fraction is the same in every zone, and a Date would round it.
    const seconds = Date.parse(`${time.dateTime.slice(0, 19)}Z`);
    const text = written(seconds) + time.textContent.slice(19);
    if (text !== time.textContent) time.textContent = text;
  }
}

/** Gives a time that was typed with no offset the chosen zone's. Other text is left alone. */
export function withZone(text) {
  const typed = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d)?(\.\d+)?)?$/.exec(text.trim());
  if (!typed) return text.trim();
  const [, day, minute = "00:00", second = ":00", fraction = ""] = typed;
  const plain = `${day}T${minute}${second}`;
  const east = isLocal() ? -new Date(plain).getTimezoneOffset() : 0;
  if (!east) return `${plain}${fraction}Z`;
  const offset = new Date(Math.abs(east) * 60_000).toISOString().slice(11, 16);
  return `${plain}${fraction}${east < 0 ? "-" : "+"}${offset}`;
}

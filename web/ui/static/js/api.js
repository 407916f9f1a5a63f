/** Calls the JSON API. Every change that the UI makes goes through here. */
export async function api(method, url, body, accept = "application/json") {
  const headers = { Accept: accept, ...(body && { "Content-Type": "application/json" }) };
  let response;
  try {
    response = await fetch(url, { method, headers, body: body && JSON.stringify(body) });
  } catch {
    throw new Error("The server did not answer. Check what happened before you try again.");
  }
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The server answered ${response.status}.`);
  }
  return response;
}

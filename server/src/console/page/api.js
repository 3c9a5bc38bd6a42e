// Requests to the server.

/** The milliseconds after which a process that has not answered is taken to be frozen. */
const TIMEOUT = 4000;

/** Tells this page's requests from those of others, so that a process can give each page its last state before it exits. */
const VIEWER = crypto.getRandomValues(new Uint32Array(1))[0];

/** The server has not answered. */
export class NoAnswer extends Error {
  constructor(cause) {
    const isFrozen = cause.name === "TimeoutError";
    super(isFrozen ? "Tamias does not answer in time; it may be frozen or overloaded." : "Tamias does not answer; it may have ended.");
  }
}

/** The server has answered with an error. One of the gateway has its parts in `details`. */
export class Refusal extends Error {
  constructor(status, text) {
    const { errors, tamias } = membersOf(text);
    super(errors?.[0] ?? `The server has answered with the status ${status}.`);
    this.status = status;
    this.details = tamias;
  }
}

/** The members of one of Tamias's errors. A proxy's error has none. */
function membersOf(text) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

/** The options of a request whose work may take any time. */
export const PATIENT = { signal: null };

/** Gives the JSON of the answer, or throws `NoAnswer` or `Refusal`. The `options` are those of `fetch`. */
export async function request(path, method = "GET", options = {}) {
  // `fetch` refuses an address with a password in it, which a relative one would inherit.
  const url = new URL(path, location.origin + location.pathname);
  let response, text;
  try {
    response = await fetch(url, { method, signal: AbortSignal.timeout(TIMEOUT), ...options });
    text = await response.text();
  } catch (cause) {
    throw new NoAnswer(cause);
  }
  if (!response.ok) throw new Refusal(response.status, text);
  return JSON.parse(text);
}

/** A request that the page repeats for as long as it is open. */
export const poll = (path, parameters = {}) => request(`${path}?${new URLSearchParams({ page: VIEWER, ...parameters })}`);

export const pause = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

// The tab's session of the SQL gateway. It outlasts a reload, and another is opened when the server no longer has it.

import { PATIENT, request } from "../api.js";

const GATEWAY = "console/gateway";
const STORAGE_KEY = "tamias.session";

/** The milliseconds between heartbeats. They also tell soon that the server has started again. */
const HEARTBEAT = 3000;

/** With this, a script can be run again, as a CREATE of what is there already passes. */
const PROPERTIES = { "tamias.catalog.redeclare": "if-same" };

const post = (path, body = {}) => request(`${GATEWAY}${path}?details=true`, "POST", { ...PATIENT, body: JSON.stringify(body) });

/** Closes a session or an operation, also while the tab closes. If that fails, the server does so after a while. */
const discard = (path) => request(GATEWAY + path, "DELETE", { keepalive: true }).catch(() => {});

export class Session {
  /** A promise of the session's path, once one has been asked for. */
  #path = null;
  #onLoss;
  #isBeating = false;

  /** `onLoss` is called when the session turns out to be gone. The next request opens another. */
  constructor(onLoss) {
    const stored = sessionStorage.getItem(STORAGE_KEY);
    if (stored) this.#path = Promise.resolve(stored);
    this.#onLoss = onLoss;
    setInterval(() => this.#beat(), HEARTBEAT);
  }

  /** Closes the session, so that the next request opens another. */
  reset() {
    this.#path?.then(discard, () => {});
    this.#forget();
  }

  /** The candidates for the place `position` of `statement`, and the `start` of the text that they replace. */
  async complete(statement, position) {
    const { candidates, tamias } = await this.#use((path) => post(`${path}/complete-statement`, { statement, position }));
    return { candidates, start: tamias.start };
  }

  /**
   * Executes a statement, with the options `executionConfig` for it alone, and yields the pages of its result. Each value is its
   * SQL text, or null. The operation is closed, which ends a query, as soon as `signal` aborts or the caller stops reading.
   */
  async *execute(statement, { executionConfig, signal } = {}) {
    signal?.throwIfAborted();
    const operation = await this.#use(async (path) => {
      const { operationHandle } = await post(`${path}/statements`, { statement, executionConfig });
      return `${path}/operations/${operationHandle}`;
    });
    const close = () => discard(`${operation}/close`);
    signal?.addEventListener("abort", close);
    try {
      let next = `${operation}/result/0?rowFormat=PLAIN_TEXT&details=true`;
      while (next) {
        signal?.throwIfAborted();
        const page = await request(GATEWAY + next, "GET", { signal });
        if (page.resultType !== "NOT_READY") yield page;
        next = page.nextResultUri;
      }
    } finally {
      signal?.removeEventListener("abort", close);
      close();
    }
  }

  /** All rows of a statement whose result ends, each as an array of its values. */
  async rows(statement) {
    const pages = [];
    for await (const { results } of this.execute(statement)) pages.push(results.data);
    return pages.flat().map((row) => row.fields);
  }

  /** Calls `action` with the session's path. It is not repeated in a new session, where it could mean something else. */
  async #use(action) {
    this.#path ??= this.#open();
    const used = this.#path;
    try {
      return await action(await used);
    } catch (error) {
      if (this.#path === used && /^Session '.*' does not exist/.test(error.message)) {
        this.#forget();
        this.#onLoss();
      }
      throw error;
    }
  }

  async #open() {
    try {
      const { sessionHandle } = await post("/v4/sessions", { properties: PROPERTIES });
      const path = `/v4/sessions/${sessionHandle}`;
      sessionStorage.setItem(STORAGE_KEY, path);
      return path;
    } catch (error) {
      this.#forget();
      throw error;
    }
  }

  #forget() {
    this.#path = null;
    sessionStorage.removeItem(STORAGE_KEY);
  }

  async #beat() {
    if (!this.#path || this.#isBeating) return;
    this.#isBeating = true;
    // The page's notice says so if the server does not answer.
    await this.#use((path) => post(`${path}/heartbeat`)).catch(() => {});
    this.#isBeating = false;
  }
}

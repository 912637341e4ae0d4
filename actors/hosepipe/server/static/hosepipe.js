// A client for Hosepipe's WebSocket protocol, with no dependencies. It reconnects and resumes by itself.
//
//   const client = new Client("ws://127.0.0.1:8765/ws");
//   for await (const text of client.start("chat", "Hello")) show(text);

const PING_AFTER_MS = 15000;

export class RunError extends Error {
  constructor(code, message, retryable = false) {
    super(message);
    Object.assign(this, { name: "RunError", code, retryable });
  }
}

const hex = (byte) => byte.toString(16).padStart(2, "0");
// crypto.randomUUID is missing from pages that are served without TLS.
const newId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), hex).join("");
const base64url = (text) =>
  btoa(String.fromCharCode(...new TextEncoder().encode(text)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

/** One run. Iterate over it once; leaving the loop early cancels it. `seq` counts the items read. */
class Run {
  /** "end", "cancelled" or "error", once the run is over. */
  outcome = null;
  #items = [];
  #wake = () => {};
  #error = null;
  #stopping = false;
  // The last item read, once the loop has been left.
  #after = undefined;
  #stamp = undefined;
  // Each `start` or `resume` that got no answer may yet arrive, and take the run from a later one.
  #unanswered = 0;
  #answerDue = false;

  constructor(id, after, start, { window = 256, onTree = null }, send) {
    Object.assign(this, { id, seq: after, received: after, acked: after, start, window, onTree, send });
  }

  cancel() {
    this.#stopping = true;
    if (!this.outcome) this.send({ type: "cancel", run: this.id, after: this.#after });
  }

  async *[Symbol.asyncIterator]() {
    try {
      while (this.#items.length || !this.outcome) {
        if (!this.#items.length) {
          await new Promise((resolve) => (this.#wake = resolve));
          continue;
        }
        this.seq += 1;
        yield this.#items.shift();
        if (!this.outcome && (!this.#items.length || this.seq - this.acked >= this.window / 2)) {
          this.send({ type: "ack", run: this.id, seq: (this.acked = this.seq) });
        }
      }
      if (this.#error) throw this.#error;
    } finally {
      this.#after = this.seq;
      this.cancel();
    }
  }

  // The rest is for the Client.

  open(stamp) {
    const { id: run, received: after, window } = this;
    this.acked = this.seq;
    if (this.#answerDue) this.#unanswered += 1;
    this.#answerDue = true;
    // Until the server has answered, it may or may not have the run. With `again`, it never runs it twice.
    const again = this.#stamp;
    this.#stamp ??= stamp;
    if (this.start && !this.#stopping) this.send({ type: "start", run, window, again, ...this.start });
    else if (!this.start) this.send({ type: "resume", run, after, ack: this.acked, window });
    if (this.#stopping) this.cancel();
  }

  accept(frame) {
    this.start = null;
    this.#answerDue = false;
    if (frame.type === "chunks") {
      const fresh = frame.data.slice(this.received + 1 - frame.seq);
      this.#items.push(...fresh);
      this.received += fresh.length;
    } else if (frame.type === "tree") {
      this.onTree?.(frame);
    } else if (frame.type === "error" && this.#stopping && frame.code === "unknown_run") {
      this.finish("cancelled");
    } else if (frame.type === "error" && frame.code === "taken_over" && this.#unanswered) {
      this.#unanswered -= 1;
      this.open();
    } else if (frame.type === "error") {
      this.finish("error", new RunError(frame.code, frame.message, frame.retryable));
    } else if (frame.type === "end" || frame.type === "cancelled") {
      this.finish(frame.type);
    }
    // Nothing will be asked for again, so the server may let the run go.
    if (this.outcome) this.send({ type: "ack", run: this.id, seq: this.received });
    this.#wake();
  }

  finish(outcome, error = null) {
    this.outcome = outcome;
    this.#error = error;
    this.#wake();
  }
}

/** One connection, for any number of runs. `onState` hears "open", "reconnecting", "unauthorized" and "closed". */
export class Client {
  /** The server's `hello`, once it is connected: its `targets`, and what it will `allow`. */
  offer = null;
  #runs = new Map();
  #socket = null;
  #failures = 0;
  #lostAt = 0;
  #timer = 0;
  #closed = false;
  #token;

  constructor(url, { token = null, reconnectFor = 30, onState = () => {} } = {}) {
    Object.assign(this, { url, reconnectFor, onState });
    this.#token = token;
    this.#connect();
  }

  /** Options: `id`, `mode` ("stream", "invoke" or "events"), `window` and `onTree`. */
  start(target, input, options = {}) {
    const start = { target, input: input ?? null, mode: options.mode, tree: Boolean(options.onTree) };
    return this.#add(options.id ?? newId(), 0, start, options);
  }

  /** Carry on after item number `after`, as after a reload. */
  resume(id, after = 0, options = {}) {
    return this.#add(id, after, null, options);
  }

  /** The runs go on at the server for its grace period, and can be resumed. */
  close() {
    this.#end("closed", new RunError("closed", "the client was closed"));
  }

  #add(id, after, start, options) {
    if (this.#closed) throw new RunError("closed", "the client is closed");
    const run = new Run(id, after, start, options, (message) => this.#send(message));
    this.#runs.set(id, run);
    if (this.#socket?.ready) run.open(this.offer.stamp);
    else if (this.#runs.size === 1) this.#lostAt = Date.now();
    return run;
  }

  #send(message) {
    if (!this.#socket?.ready) return;
    const text = JSON.stringify(message);
    if (text.length <= this.offer.frame_bytes) return this.#socket.send(text);
    // Far over the limit it would close the connection, again at each reconnect.
    const error = new RunError("too_large", `a message may have ${this.offer.frame_bytes} bytes`);
    this.#runs.get(message.run)?.finish("error", error);
    this.#runs.delete(message.run);
  }

  #connect() {
    const protocols = ["hosepipe.v1", ...(this.#token ? [`hosepipe.token.${base64url(this.#token)}`] : [])];
    const socket = (this.#socket = new WebSocket(this.url, protocols));
    const hello = () => socket.readyState === WebSocket.OPEN && socket.send('{"type":"hello"}');
    socket.onopen = hello;
    socket.onclose = () => this.#lost();
    socket.onmessage = ({ data }) => {
      silences = 0;
      this.#accept(socket, JSON.parse(data));
    };
    // A page cannot see pings, so it asks for a sign of life itself.
    let silences = 0;
    this.#timer = setInterval(() => (++silences > 2 ? this.#lost() : hello()), PING_AFTER_MS);
  }

  #accept(socket, frame) {
    if (frame.type === "hello") this.offer = frame;
    if (frame.type === "hello" && !socket.ready) {
      socket.ready = true;
      this.#failures = 0;
      for (const run of this.#runs.values()) run.open(frame.stamp);
      this.onState("open");
    }
    const run = this.#runs.get(frame.run);
    run?.accept(frame);
    if (run?.outcome) this.#runs.delete(run.id);
  }

  async #lost() {
    const wasOpen = this.#socket.ready;
    this.#drop();
    if (!this.#failures) this.#lostAt = Date.now();
    const refused = !wasOpen && (await this.#isUnauthorized());
    if (this.#closed) return;
    if (refused) return this.#end("unauthorized", new RunError("unauthorized", "the token is missing or wrong"));
    if (Date.now() - this.#lostAt >= this.reconnectFor * 1000) {
      this.#failAll(new RunError("connection_lost", "the server cannot be reached", true));
    }
    const delay = Math.min(50 * 2 ** this.#failures++, 3000) * (0.5 + Math.random() / 2);
    this.#timer = setTimeout(() => this.#connect(), delay);
    this.onState("reconnecting");
  }

  // A page is not told why a handshake failed, but a plain request to the same path is.
  async #isUnauthorized() {
    try {
      const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
      const url = String(this.url).replace(/^ws/, "http");
      return (await fetch(url, { headers, signal: AbortSignal.timeout(3000) })).status === 401;
    } catch {
      return false;
    }
  }

  #drop() {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onclose = this.#socket.onmessage = null;
      this.#socket.close();
      this.#socket = null;
    }
  }

  #failAll(error) {
    for (const run of this.#runs.values()) run.finish("error", error);
    this.#runs.clear();
  }

  #end(state, error) {
    this.#closed = true;
    this.#drop();
    this.#failAll(error);
    this.onState(state);
  }
}

// Plain words for an answer that is cut off, and for each kind of failure.

const CUT_OFF = {
  max_tokens: "The answer was cut off, because it reached the limit on its length.",
  content_filter: "The answer was cut off by the provider's content filter.",
  refusal: "The model refused to answer this.",
  other: "The model stopped before the end of its answer.",
};

const ASK_OWNER = "Whoever runs the server has to put that right.";

const FAILURES = {
  provider_auth: `The model's provider did not accept the server's key. ${ASK_OWNER}`,
  unknown_model: `The provider has no model of the name that the server asked for. ${ASK_OWNER}`,
  rate_limited: "The model's provider is limiting how often it may be called.",
  context_overflow: "This conversation is too long for the model. Start a new chat, or send a shorter message.",
  provider_error: "The model's provider could not be reached, or could not answer.",
  stream_truncated: "The model's answer broke off.",
  stream_timeout: "The model went silent for too long.",
  answer_incomplete: CUT_OFF.other,
  validation_failed: "The answer did not pass the server's checks.",
  guard_rejected: "One of the server's guards stopped this answer.",
  limit_exceeded: "This went past one of the server's limits. A shorter message or a new chat may help.",
  budget_exceeded: "The budget of tokens has been spent.",
  too_large: "That message is too long for the server.",
  too_many_runs: "You have too many answers in progress.",
  overloaded: "The server is too busy at the moment.",
  busy: "This chat is still answering another message.",
  shutting_down: "The server was shut down before the answer was complete.",
  server_lost: "The server stopped before the answer was complete.",
  log_unavailable: "The server cannot reach its storage.",
  store_unavailable: "The server cannot reach its storage.",
  diverged: "The server's program or this chat has changed since the answer began, so it cannot carry on.",
  unknown_target: "The server no longer offers this target.",
  unknown_run: "The server no longer has this answer, so it cannot carry on.",
  cursor_too_old: "The server no longer has the next part of this answer.",
  tool_calls_pending: "The model asked for a tool that this server cannot run.",
  cannot_ask: "The answer needs to ask you something, but this server has no store to wait in.",
  cancelled: "The server stopped this answer, because the page was away too long or another tab asked it to.",
  unauthorized: "The server stopped accepting your token.",
  internal: "Something went wrong on the server. Its log has the details.",
};

// The protocol does not call these retryable, since the run may have done its work. A person can judge that.
const WORTH_ANOTHER_TRY = ["unknown_run", "cursor_too_old", "diverged", "unauthorized"];

/** Return a sentence for an error, which has the fields of a `RunError`. */
export function wordsFor({ code, message, restarted, retryAfter }) {
  if (restarted) return "The server restarted, and the rest of this answer was lost.";
  const wait = retryAfter ? ` Try again in ${Math.ceil(retryAfter)}\u00a0s.` : "";
  return (FAILURES[code] ?? `The server refused this: ${message}.`) + wait;
}

/** Return what must be said of a turn: its `text`, a `detail`, `isFailure` and `canRetry`. Null if all is well. */
export function noticeFor({ status, error, stopReason, wasRewritten }) {
  if (status === "elsewhere") return { text: "This answer is going to another tab, or to one that has been closed." };
  if (CUT_OFF[stopReason]) return { text: CUT_OFF[stopReason] };
  if (status === "failed" && !error) return { text: "This answer failed.", isFailure: true };
  if (status === "failed") {
    const canRetry = error.retryable || WORTH_ANOTHER_TRY.includes(error.code);
    // The server's own message says more only where its owner allows "errors", and then it names an exception.
    const detail = /^\w+: /.test(error.message) ? `${error.code} · ${error.message}` : error.code;
    return { text: wordsFor(error), detail, isFailure: true, canRetry };
  }
  if (wasRewritten) return { text: "The server was interrupted, so part of this answer was written again." };
  return null;
}

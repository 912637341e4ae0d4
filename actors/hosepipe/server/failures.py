"""Error codes, and how they map to exceptions at both ends of the wire."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import isfinite
from typing import Any

from trio import Cancelled

from ..errors import (
    AlreadyAnswered,
    AnswerIncomplete,
    BudgetExceeded,
    ContextOverflow,
    Diverged,
    GuardRejected,
    HosepipeError,
    JobBusy,
    JobNeeded,
    LimitExceeded,
    ProviderError,
    StorageError,
    StreamTimeout,
    StreamTruncated,
    ToolCallsPending,
    UnknownJob,
    ValidationFailed,
)

#: Each code's standard message, and whether a new attempt may succeed.
CODES: dict[str, tuple[str, bool]] = {
    "bad_request": ("the message is malformed", False),
    "too_large": ("the message is too large", False),
    "not_allowed": ("this server does not allow that", False),
    "unknown_target": ("this server has no target of that name", False),
    "unknown_run": ("there is no such run, or it has expired", False),
    "cursor_too_old": ("the items after that number are no longer kept", False),
    "taken_over": ("a newer connection resumed this run", False),
    "too_many_runs": ("this identity has too many runs", True),
    "overloaded": ("the server has no room for another run", True),
    "shutting_down": ("the server is shutting down", True),
    "server_lost": ("the server that ran this run is gone", True),
    "log_unavailable": ("the run log is unavailable", True),
    "stream_truncated": ("the model's stream was cut off", True),
    "stream_timeout": ("the model sent nothing for too long", True),
    "context_overflow": ("the prompt is longer than the model's context window", False),
    "answer_incomplete": ("the model stopped before the end of its answer", False),
    "provider_auth": ("the model's provider refused this server's credentials", False),
    "unknown_model": ("the provider has no such model at that address", False),
    "rate_limited": ("the model's provider is limiting the rate of requests", True),
    "provider_error": ("the model call failed", False),
    "tool_calls_pending": (
        "the model called a tool that only a client could run, and it cannot be asked",
        False,
    ),
    "paused": ("the run is waiting for answers", False),
    "cannot_ask": (
        "the run has a question, but cannot pause: that needs a store, a whole input, "
        "and a mode and a format that can carry an answer",
        False,
    ),
    "already_answered": ("the question already has a different answer", False),
    "busy": ("the run or its thread is in use", True),
    "store_unavailable": ("the server cannot use its store", True),
    "diverged": ("the run no longer matches the server's code or its thread", False),
    "validation_failed": ("the answer was rejected", False),
    "guard_rejected": ("a guard stopped the answer", False),
    "limit_exceeded": ("the run went past a limit", False),
    "budget_exceeded": ("the token budget is spent", False),
    "internal": ("the run failed; the server's log has the details", False),
}

# Subclasses come before their bases.
_ENGINE_ERRORS: dict[str, type[HosepipeError]] = {
    "stream_truncated": StreamTruncated,
    "stream_timeout": StreamTimeout,
    "context_overflow": ContextOverflow,
    "provider_error": ProviderError,
    "tool_calls_pending": ToolCallsPending,
    "answer_incomplete": AnswerIncomplete,
    "already_answered": AlreadyAnswered,
    "cannot_ask": JobNeeded,
    "busy": JobBusy,
    "store_unavailable": StorageError,
    "diverged": Diverged,
    "validation_failed": ValidationFailed,
    "guard_rejected": GuardRejected,
    "limit_exceeded": LimitExceeded,
    "budget_exceeded": BudgetExceeded,
}
#: The kinds of `provider_error` that have a code of their own, by the provider's HTTP status.
_PROVIDER_CODES = {401: "provider_auth", 403: "provider_auth", 404: "unknown_model", 429: "rate_limited"}
_ERROR_CLASSES = _ENGINE_ERRORS | dict.fromkeys(_PROVIDER_CODES.values(), ProviderError)


class Refusal(Exception):
    """An error whose code and text are safe to send to a client.

    Args:
        code: One of `CODES`.
        message: Text to use in place of the code's standard message.
        retryable: Whether a new run may succeed, if that is not as `CODES` says.
        details: More fields for the client, such as `stop_reason`.
    """

    def __init__(
        self,
        code: str,
        message: str | None = None,
        retryable: bool | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        standard, usually_retryable = CODES[code]
        super().__init__(message or standard)
        self.code, self.details = code, details or {}
        self.retryable = usually_retryable if retryable is None else retryable


def is_failure(error: BaseException) -> bool:
    """Return whether `error` is the fault of the code that raised it, and not a cancellation or Ctrl-C.

    `SystemExit` counts as a failure, so that a served function cannot end the server.
    """
    group = BaseExceptionGroup("", [error])
    return group.subgroup(KeyboardInterrupt) is None and group.split(Cancelled)[1] is not None


def refusal_for(error: BaseException, *, with_text: bool) -> Refusal:
    """Return what a client is told of a run's failure: its kind and, only `with_text`, its message."""
    code = next((code for code, kind in _ENGINE_ERRORS.items() if isinstance(error, kind)), "internal")
    retryable = bool(error.retryable) if isinstance(error, ProviderError | RemoteError) else None
    details: dict[str, Any] = {}
    if code == "provider_error" and isinstance(error, ProviderError):
        code = error.code if isinstance(error, RemoteError) else _PROVIDER_CODES.get(error.status or 0, code)
        if code == "rate_limited" and error.retry_after is not None and isfinite(error.retry_after):
            details["retry_after"] = error.retry_after
    elif isinstance(error, AnswerIncomplete) and error.partial and error.partial.metadata.stop_reason:
        details["stop_reason"] = error.partial.metadata.stop_reason
    return Refusal(code, f"{type(error).__name__}: {error}" if with_text else None, retryable, details)


@contextmanager
def refusing_failures() -> Iterator[None]:
    """Turn the errors of a store or a chat in the block into a `Refusal`, and log those that are the server's."""
    try:
        yield
    except UnknownJob:
        raise Refusal("unknown_run") from None
    except HosepipeError as error:
        if not isinstance(error, AlreadyAnswered | JobBusy):
            logging.getLogger("hosepipe.server").error("a request failed", exc_info=error)
        raise refusal_for(error, with_text=False) from None


class RemoteError(HosepipeError):
    """A remote run failed, or its server could not be reached.

    Where the run failed with one of Hosepipe's own errors, this is an instance of that class too.

    Attributes:
        code: The protocol's error code, such as `"provider_error"`.
        retryable: Whether a new call may succeed.
        run: The id of the run on the server, for `Remote.resume`, if the server reported the error.
    """

    run: str | None = None
    code = "internal"
    retryable = False


@cache
def _remote_kind(code: str) -> type[RemoteError]:
    kind = _ERROR_CLASSES[code]
    return type(f"Remote{kind.__name__}", (RemoteError, kind), {})


def remote_error(code: str, message: str, retryable: bool = False) -> RemoteError:
    """Return a `RemoteError` for `code`, which is also of the matching Hosepipe class if there is one."""
    error = (_remote_kind(code) if code in _ERROR_CLASSES else RemoteError)(f"{message} ({code})")
    error.code, error.retryable = code, retryable
    return error

"""What the encoders of all formats share."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple
from uuid import uuid4

from ..frames import Fields, dumps
from ..service.chat_output import CHAT_FORMAT

#: The HTTP status of each error code that has one other than 500.
_STATUSES = {
    "bad_request": 400,
    "context_overflow": 400,
    "not_allowed": 403,
    "unknown_target": 404,
    "unknown_run": 404,
    "cancelled": 409,
    "taken_over": 409,
    "paused": 409,
    "already_answered": 409,
    "busy": 409,
    "diverged": 409,
    "cursor_too_old": 410,
    "too_large": 413,
    "guard_rejected": 422,
    "too_many_runs": 429,
    "budget_exceeded": 429,
    "rate_limited": 429,
    "cannot_ask": 501,
    "provider_error": 502,
    "provider_auth": 502,
    "unknown_model": 502,
    "tool_calls_pending": 502,
    "stream_truncated": 502,
    "answer_incomplete": 502,
    "validation_failed": 502,
    "overloaded": 503,
    "shutting_down": 503,
    "server_lost": 503,
    "log_unavailable": 503,
    "store_unavailable": 503,
    "stream_timeout": 504,
}


def status_of(error: Fields) -> int:
    """Return the HTTP status for an error: its own "status" if it has one, or else that of its "code"."""
    return error.get("status") or _STATUSES.get(error["code"], 500)


def new_run_id() -> str:
    """Return an id for a run in the mode "chat". Clients see it in the ids of messages."""
    return f"c{CHAT_FORMAT}-{uuid4().hex}"


def question_name(run: str, question: Fields) -> str:
    """Return the id under which a client is shown a question. It names the run, which the answer must find."""
    return f"{run}.{question['id']}"


def run_asking(name: str) -> str:
    """Return the run in a `question_name`."""
    return name.rpartition(".")[0]


def event(**fields: object) -> str:
    """Return a server-sent event whose data is a JSON object. The JSON is ASCII, and has no line break."""
    return f"data: {dumps(fields)}\n\n"


def text_event_start(**fields: object) -> str:
    """Return an `event` up to the value of a last field, "delta", so that logged JSON can follow as it is."""
    return f'data: {dumps(fields)[:-1]},"delta":'


def arguments_text(call: Fields) -> str:
    """Return the arguments of a "tool_call" item as text."""
    return (call["raw_input"] or "") if call["input"] is None else dumps(call["input"])


class ErrorResponse(NamedTuple):
    """The body of a response that reports an error in place of a stream."""

    body: str
    media_type: str = "application/json"


class Encoder(ABC):
    """Turns one run into the text of one response: `start`, then `items` any number of times, then `end` or `fail`.

    The same items always give the same parts, so a response can be replayed from the log on any server.
    """

    #: Headers that the format adds to a stream.
    headers: ClassVar[Mapping[str, str]] = {}
    #: Whether the format has a way to ask its client a question, and to take the answer.
    can_pause = False
    #: Whether the response is a stream of server-sent events. If not, `end` gives all of it, as JSON.
    is_stream = True
    #: Whether the response should wait a moment for the first item, so that an early failure gets an HTTP status.
    waits_for_first_item = False

    def start(self) -> str:
        """Return what comes before the first item."""
        return ""

    def items(self, items: list[str]) -> str:
        """Return the text for a run's next items, each of which is JSON."""
        return "".join([self.text(item) if item[0] == '"' else self.part(json.loads(item)) for item in items])

    @abstractmethod
    def text(self, encoded: str) -> str:
        """Return the text for a piece of the answer, given as a JSON string."""

    @abstractmethod
    def part(self, part: Fields) -> str:
        """Return the text for any other item."""

    def as_end(self, error: Fields) -> Fields | None:
        """Return an ending to use in place of `error`, if the format's clients expect it as a finish reason."""
        return None

    @abstractmethod
    def end(self, ending: Fields) -> str:
        """Return the last text of a run that finished."""

    @abstractmethod
    def fail(self, error: Fields) -> str:
        """Return the last text of a run that failed. `error` has "code", "message" and "retryable"."""

    @staticmethod
    @abstractmethod
    def refuse(error: Fields) -> ErrorResponse:
        """Return the body that reports `error` when no stream has begun."""

"""What all wire decoders share. A decoder does no I/O: bytes go in, and deltas come out.

The deltas, and the error if there is one, do not depend on where the bytes were cut. Any input gives
well-typed deltas, a `ProviderError` or `LimitExceeded`.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from attrs import astuple
from jiter import from_json

from hosepipe import LimitExceeded, ProviderError, Usage
from hosepipe.events import StopReason
from hosepipe.models import Delta, ReasoningDelta, Report, TextBlock

# What Python raises when JSON is broken, or has a different shape than the code expects.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

# All the APIs' words in one table, since gateways pass on those of the model behind them.
_STOP_REASONS: Mapping[StopReason, tuple[str, ...]] = {
    "end_turn": ("end_turn", "stop", "eos", "eos_token", "completed", "finish", "finished"),
    "max_tokens": (
        "max_tokens",
        "length",
        "max_output_tokens",
        "model_length",
        "model_context_window_exceeded",
    ),
    "tool_use": ("tool_use", "tool_calls", "function_call"),
    "stop_sequence": ("stop_sequence", "stop_criteria_met"),
    "content_filter": ("content_filter", "content_filtered", "guardrail_intervened", "safety"),
    "refusal": ("refusal",),
}


def stop_reason(raw: str) -> StopReason:
    return next((reason for reason, words in _STOP_REASONS.items() if raw.lower() in words), "other")


def parse(data: bytes) -> Any:
    try:
        return from_json(data, cache_mode="keys")
    except ValueError:
        # Five times slower, but it accepts half of a surrogate pair, which the next delta completes.
        return json.loads(data.decode(errors="replace"), strict=False)


def string(value: object) -> str:
    """A JSON string, where null means empty."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError("expected a string")


def count(value: object) -> int | None:
    """A JSON count, where anything else means unknown."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**63 else None


def frame_too_large(limit: int) -> LimitExceeded:
    return LimitExceeded(f"the provider sent a frame of more than {limit} bytes")


class Framing(Protocol):
    """Cuts a response body into events, each a name and a JSON value."""

    def feed(self, data: bytes) -> Iterator[tuple[str, Any]]:
        """The events that `data` completes. Empty `data` is the end of the body."""


class Decoder(ABC):
    """Decodes one response."""

    def __init__(self, framing: Framing) -> None:
        #: The protocol's last event has come, and what follows it means nothing.
        self.done = False
        #: The answer is whole, and only facts about it are still to come.
        self.stopped = False
        self._framing = framing
        self._text_block: int | None = None
        self._usage = Usage()

    def feed(self, data: bytes) -> Iterator[Delta]:
        """The deltas that `data` completes. Empty `data` is the end of the body."""
        if self.done:
            return
        try:
            for name, event in self._framing.feed(data):
                yield from self._decode(name, event)
                if self.done:
                    return
            if not data:
                yield from self._flush()
        except _MALFORMED as error:
            # Neither quoted nor chained: the event may hold text that no guard has seen.
            problem = type(error).__name__
            raise ProviderError(f"the provider sent a malformed event ({problem})", retryable=True) from None

    @abstractmethod
    def _decode(self, name: str, event: Any) -> Iterator[Delta]:
        """The deltas in one event."""

    def _flush(self) -> Iterator[Delta]:
        """What was held back in case more would come."""
        return iter(())

    def _text(self, index: int, text: object) -> tuple[Delta, ...]:
        if not (piece := string(text)):
            return ()
        if index == self._text_block:
            return (piece,)
        self._text_block = index
        return TextBlock(index), piece

    def _thought_and_text(self, thought_index: int, index: int, thought: str, text: str) -> tuple[Delta, ...]:
        answer = self._text(index, text)
        return (ReasoningDelta(thought_index, thought), *answer) if thought else answer

    def _used(self, usage: Usage) -> Iterator[Delta]:
        """Servers fill in zeros for what they do not know, so a zero never replaces a count."""
        pairs = zip(astuple(usage, recurse=False), astuple(self._usage, recurse=False), strict=True)
        usage = Usage(*(new if new or old is None else old for new, old in pairs))
        if usage != self._usage:
            self._usage = usage
            yield Report(usage=usage)

    def _stop(self, reason: str, model: str | None = None) -> Report:
        self.stopped = True
        return Report(stop_reason(reason), reason, model)

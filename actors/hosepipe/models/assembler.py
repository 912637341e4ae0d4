"""Builds one model call's message and metadata from its deltas, for every provider. It does no I/O.

Text that `add` has returned may already be with a reader, so it is never reordered or changed afterwards.
The text parts of the message are in the same order as the stream.
"""

from __future__ import annotations

from collections.abc import Iterator
from io import StringIO
from typing import Any
from uuid import uuid4

from attrs import Factory, define, evolve, fields

from ..errors import ConfigurationError, ProviderError, StreamTruncated
from ..events import CallMetadata, Citation, Part, Reasoning, Text, ToolCall, encodable
from ..streams import DEFAULT_LIMITS, size_of, too_large
from .arguments import parse_arguments
from .deltas import (
    CitationDelta,
    Delta,
    Progress,
    ReasoningDelta,
    RefusalDelta,
    Report,
    TextBlock,
    TextPhase,
    ToolDelta,
)

#: What each block counts against the limit, beside its content.
_BLOCK_OVERHEAD = 256
_PARAGRAPH_BREAK = "\n\n"
_COMMENTARY = "commentary"
_FIRST_CHECK, _LAST_CHECK = 2**12, 2**23


class _TextBuffer:
    """Text that arrives in pieces, which may divide a UTF-16 surrogate pair."""

    def __init__(self) -> None:
        self.buffer = StringIO(newline="")
        #: The first half of a surrogate pair, kept until the next piece brings the second.
        self.high_surrogate = ""

    def join_surrogates(self, text: str) -> str:
        """Return `text` in a form that UTF-8 can encode, holding back a trailing high surrogate."""
        text, self.high_surrogate = self.high_surrogate + text, ""
        if text.isprintable():
            return text
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.high_surrogate = text[:-1], text[-1]
        return encodable(text)

    def add(self, text: str) -> str:
        """Append `text`, and return what was appended."""
        text = self.join_surrogates(text)
        self.buffer.write(text)
        return text


@define
class _Block:
    """A block of reasoning, or a tool call."""

    content: _TextBuffer = Factory(_TextBuffer)
    signature: list[str] = Factory(list)
    redacted: list[bytes] = Factory(list)
    extra: dict[str, Any] = Factory(dict)
    id: str | None = None
    name: str | None = None
    server: bool = False
    #: The latest piece of the arguments, for as long as each piece has begun with the one before it.
    cumulative: str | None = ""


@define
class _Span:
    """A run of the answer's text that belongs to one block. It ends where the next span starts."""

    index: int
    start: int
    #: Whether it starts with a paragraph break that the assembler added.
    has_break: bool = False


class Assembler:
    """Collects the deltas of one model call.

    Call `add` for each delta, and then `finish`. What has arrived can be read at any time.

    Args:
        origin: The provider's `origin`, which is recorded on reasoning and on opaque tool-call data.
        limit: How many bytes the answer may take. Past that, adding raises `LimitExceeded`.
        may_forget: For an answer that is only passing through. Past `limit` the assembler then stops
            keeping the text, and raises `LimitExceeded` only when it is asked for it.

    Attributes:
        room: How many bytes of `limit` are left.
    """

    def __init__(
        self, origin: str | None = None, limit: int = DEFAULT_LIMITS.value_bytes, may_forget: bool = False
    ) -> None:
        self._origin = origin
        self._limit = self.room = limit
        self._check_at = max(limit - _FIRST_CHECK, 0)
        self._may_forget = may_forget
        self._forgotten = False
        self._room_at_stop: int | None = None
        self._text = _TextBuffer()
        self._write = self._text.buffer.write
        self._last_piece = ""
        self._break_due = False
        #: Whether a held surrogate or a due break changes the next piece. One flag keeps `add_text` quick.
        self._next_needs_work = False
        self._spans: list[_Span] = []
        self._phases: dict[int, str] = {}
        self._thoughts: dict[int, _Block] = {}
        self._calls: dict[int, _Block] = {}
        self._latest_call: int | None = None
        self._citations: dict[int, list[tuple[Citation, _TextBuffer]]] = {}
        self._refusal = _TextBuffer()
        #: What the provider has reported, as arguments for `CallMetadata`.
        self._reported: dict[str, Any] = {}
        self._metadata: CallMetadata | None = None

    def add_text(self, text: str) -> str:
        """Add a piece of the answer, and return the text to show for it, which may be empty.

        Raises:
            LimitExceeded: The answer has outgrown the limit.
        """
        if self._next_needs_work or not text.isascii():
            text = self._text.join_surrogates(text)
            if self._break_due and text:
                text = self._after_break(text)
            self._next_needs_work = self._break_due or self._text.high_surrogate != ""
        self._last_piece = text or self._last_piece
        self.room -= self._write(text)
        if self.room < self._check_at:
            self._check_size()
        return text

    def _check_size(self) -> None:
        if self.room < 0:
            self._forget()
        # Python 3.11's StringIO keeps up to 100,000 separate pieces, and joins them only when it is read.
        size = len(self._text.buffer.getvalue())
        self._check_at = max(self.room - max(size // 32, _FIRST_CHECK), 0) if size < _LAST_CHECK else 0

    def _after_break(self, text: str) -> str:
        self._break_due = False
        if text[0].isspace():
            return text
        self._spans[-1].has_break = True
        return _PARAGRAPH_BREAK + text

    def _forget(self) -> None:
        if not self._may_forget:
            raise too_large(self._limit)
        self._forgotten = True
        self._text.buffer = StringIO(newline="")
        self._write, self.room = lambda text: 0, self._limit

    def add(self, delta: Delta) -> str:
        """Add any delta, and return the answer text or the thinking to show for it, which may be empty.

        Raises:
            LimitExceeded: The answer has outgrown the limit.
            ProviderError: The delta starts a second tool call at the index of another.
            ConfigurationError: `delta` is neither text nor a delta.
        """
        if isinstance(delta, str):
            return self.add_text(str(delta))
        if isinstance(delta, ReasoningDelta):
            block = self._block(
                self._thoughts, delta, len(delta.text) + len(delta.signature) + len(delta.redacted)
            )
            if delta.signature or delta.redacted:
                block.signature.append(delta.signature)
                block.redacted.append(delta.redacted)
            return block.content.add(delta.text)
        if isinstance(delta, ToolDelta):
            self._add_to_call(delta)
        elif isinstance(delta, Report):
            self._report(delta)
        elif isinstance(delta, TextBlock):
            self._start_span(delta.index)
        elif isinstance(delta, TextPhase):
            if self._phases.get(delta.index) != delta.phase:
                self._spend(_BLOCK_OVERHEAD + len(delta.phase))
                self._phases[delta.index] = delta.phase
        elif isinstance(delta, CitationDelta):
            self._cite(delta.index, delta.citation)
        elif isinstance(delta, RefusalDelta):
            self._spend(len(self._refusal.add(delta.text)))
        elif not isinstance(delta, Progress):
            raise ConfigurationError(f"a provider yields text or deltas, not {type(delta).__name__}")
        return ""

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise too_large(self._limit)

    def _start_span(self, index: int) -> None:
        previous = self._spans[-1].index if self._spans else None
        if index == previous:
            return
        self._spend(_BLOCK_OVERHEAD)
        self._spans.append(_Span(index, self._text.buffer.tell()))
        # Citations divide a sentence into blocks, so only commentary or a tool call ends a paragraph.
        if previous is not None and self._last_piece[-1:].strip():
            follows_call = self._latest_call is not None and previous < self._latest_call < index
            if follows_call or self._phases.get(previous) == _COMMENTARY:
                self._break_due = self._next_needs_work = True

    def _block(self, blocks: dict[int, _Block], delta: ReasoningDelta | ToolDelta, size: int) -> _Block:
        block = blocks.get(delta.index)
        if block is None:
            block = blocks[delta.index] = _Block()
            size += _BLOCK_OVERHEAD
        if delta.extra:
            size += size_of(delta.extra) - size_of([block.extra.get(key, "") for key in delta.extra])
            block.extra.update(delta.extra)
        self._spend(size)
        return block

    def _add_to_call(self, delta: ToolDelta) -> None:
        block = self._block(self._calls, delta, len(delta.arguments))
        if delta.name and not isinstance(delta.name, str):
            raise ProviderError("the provider sent a tool call whose name is not text")
        # A new id with no name is a server that gives each fragment an id of its own.
        if delta.name and block.name and (delta.name != block.name or _differ(delta.id, block.id)):
            raise ProviderError(f"the provider sent two different tool calls with the index {delta.index}")
        block.id, block.name = block.id or delta.id, block.name or delta.name
        block.server |= delta.server
        self._latest_call = delta.index
        piece = block.content.add(delta.arguments)
        if piece and block.cumulative is not None:
            block.cumulative = piece if piece.startswith(block.cumulative) else None

    def _cite(self, index: int, citation: Citation) -> None:
        cited = self._citations.setdefault(index, [])
        if cited and _continues(citation, cited[-1][0]):
            known, quote = cited[-1]
            merged = evolve(citation, **_known(known))
            if merged != known:
                self._spend(size_of(citation))
                cited[-1] = merged, quote
        else:
            self._spend(_BLOCK_OVERHEAD + size_of(citation))
            cited.append((citation, _TextBuffer()))
        self._spend(len(cited[-1][1].add(citation.text)))

    def _report(self, report: Report) -> None:
        if report.stop_reason is not None:
            self._room_at_stop = self.room
        facts = _known(report)
        if report.usage is not None and "usage" in self._reported:
            facts["usage"] = evolve(self._reported["usage"], **_known(report.usage))
        self._reported |= facts
        self._metadata = None

    def note_latency(self, milliseconds: float) -> None:
        """Record how long the call took, unless the provider has reported its own figure."""
        self._reported.setdefault("latency_ms", milliseconds)
        self._metadata = None

    @property
    def whole(self) -> bool:
        """Whether the stop reason has come, and no content after it."""
        return self._room_at_stop == self.room

    def finish(self) -> str:
        """End the call, and return any text that was still held back.

        Raises:
            StreamTruncated: No stop reason came.
            ProviderError: The model stopped in order to call a tool, but neither a call nor text came.
        """
        if "stop_reason" not in self._reported:
            raise StreamTruncated("the stream ended before the model had finished")
        if self._reported["stop_reason"] == "tool_use" and not (self._calls or self._last_piece):
            raise ProviderError("the model stopped to call a tool, but sent no call", retryable=True)
        held, self._text.high_surrogate = self._text.high_surrogate, ""
        return held and self.add_text(encodable(held))

    @property
    def text(self) -> str:
        """All the text so far, as it was shown. Raises `LimitExceeded` if it was too long to keep."""
        if self._forgotten:
            raise too_large(self._limit)
        return self._text.buffer.getvalue()

    @property
    def answer(self) -> str:
        """The text without the blocks that the model marked as commentary. Structured output is in this."""
        if _COMMENTARY not in self._phases.values():
            return self.text
        return "".join(text for _, text, phase in self._text_runs() if phase != _COMMENTARY)

    @property
    def reasoning(self) -> str:
        """All the thinking so far, in the order of its blocks."""
        return "".join(block.content.buffer.getvalue() for _, block in sorted(self._thoughts.items()))

    def parts(self) -> list[Part]:
        """Return the message, in the order of its blocks, without the calls that the provider ran itself."""
        placed: list[tuple[float, Part]] = [
            (index, self._thought(block)) for index, block in self._thoughts.items()
        ]
        placed += [(position, Text(text, phase=phase)) for position, text, phase in self._text_runs()]
        placed += [(index, call) for index, call in self._tool_calls().items() if not call.server]
        return [part for _, part in sorted(placed, key=lambda one: one[0])]

    def _text_runs(self) -> Iterator[tuple[float, str, str | None]]:
        """Yield the position in the message, the text and the phase of each span that has text."""
        text = self.text
        ends = [*(span.start for span in self._spans), len(text)]
        position, previous_phase = float("-inf"), None
        if ends[0]:  # This text came before any `TextBlock`.
            position = max(self._thoughts, default=-1) + 0.5
            yield position, text[: ends[0]], None
        for span, end in zip(self._spans, ends[1:], strict=True):
            start, phase = span.start, self._phases.get(span.index)
            if start == end:
                continue
            if span.has_break and phase != previous_phase:
                start += len(_PARAGRAPH_BREAK)  # These are separate messages, which need no break.
            position, previous_phase = max(position, span.index), phase
            yield position, text[start:end], phase

    def _thought(self, block: _Block) -> Reasoning:
        signature, redacted = "".join(block.signature), b"".join(block.redacted)
        text = block.content.buffer.getvalue()
        return Reasoning(text, signature or None, redacted or None, block.extra or None, self._origin)

    def _tool_calls(self) -> dict[int, ToolCall]:
        calls: dict[int, ToolCall] = {}
        ids: set[str | None] = {None, ""}
        last = max(self._calls, default=None)
        for index, block in sorted(self._calls.items()):
            if block.id in ids:
                block.id = f"call_{uuid4().hex[:24]}"
            ids.add(block.id)
            raw = block.content.buffer.getvalue()
            cut_off = index == last and self._reported.get("stop_reason") not in ("end_turn", "tool_use")
            arguments = None if cut_off and not raw.strip() else parse_arguments(raw)
            if arguments is None and block.cumulative and not cut_off:
                arguments = parse_arguments(block.cumulative)  # Each delta held all the arguments so far.
            calls[index] = ToolCall(
                block.id or "",
                block.name or "",
                arguments,
                raw if arguments is None else None,
                block.server,
                block.extra or None,
                self._origin if block.extra else None,
            )
        return calls

    def call_ids(self) -> dict[int, str]:
        """Return the id of each tool call by the index of its block, including the ids that were invented."""
        return {index: call.id for index, call in self._tool_calls().items()}

    def metadata(self) -> CallMetadata:
        """Return what the call has reported beside its text, with its tool calls and citations."""
        if self._metadata is None:
            self._metadata = CallMetadata(**self._reported)
        refusal, stop_reason = self._refusal.buffer.getvalue() or None, self._metadata.stop_reason
        if not (self._calls or self._citations or refusal or stop_reason == "tool_use"):
            return self._metadata
        calls = self._tool_calls().values()
        tool_use = tuple(call for call in calls if not call.server)
        if stop_reason == "end_turn" and (tool_use or refusal):
            stop_reason = "tool_use" if tool_use else "refusal"
        elif stop_reason == "tool_use" and not calls:
            stop_reason = "other"  # The server lost the call, so the text is only the lead-up to it.
        return evolve(
            self._metadata,
            stop_reason=stop_reason,
            tool_use=tool_use,
            server_tool_use=tuple(call for call in calls if call.server),
            citations=tuple(
                evolve(citation, text=quote.buffer.getvalue())
                for _, cited in sorted(self._citations.items())
                for citation, quote in cited
            ),
            refusal=refusal,
        )


def _known(value: Any) -> dict[str, Any]:
    """Return the fields of an attrs object that are not None."""
    return {
        field.name: item for field in fields(type(value)) if (item := getattr(value, field.name)) is not None
    }


def _differ(one: object, other: object) -> bool:
    return bool(one and other and one != other)


def _continues(fragment: Citation, previous: Citation) -> bool:
    """Return whether `fragment` is more of `previous`, whose `text` is that of its own first fragment."""
    if any(
        _differ(getattr(fragment, name), getattr(previous, name)) for name in ("title", "source", "location")
    ):
        return False
    # The same place with no further text is the same source, cited a second time.
    return not (fragment.location and previous.location and fragment.text in ("", previous.text))

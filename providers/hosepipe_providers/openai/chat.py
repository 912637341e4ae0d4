"""Decodes a Chat Completions stream."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hosepipe import StreamTruncated
from hosepipe.models import CitationDelta, Delta, ReasoningDelta, RefusalDelta, Report

from ..decoding import Decoder, stop_reason, string
from ..failures import reported
from .reasoning_details import ReasoningDetails
from .shared import check_for_error, read_citation, read_usage
from .sse import DONE, ServerSentEvents
from .think import ThinkTags
from .tool_calls import ToolCalls

_REASONING, _TEXT, _FIRST_TOOL = range(3)
_WHOLE = "chat.completion"
_GAVE_UP = ("error", "abort", "network_error", "insufficient_system_resource")


class ChatDecoder(Decoder):
    def __init__(self, max_frame_bytes: int) -> None:
        super().__init__(ServerSentEvents(max_frame_bytes))
        self._tags = ThinkTags()
        self._tools = ToolCalls(_FIRST_TOOL, max_frame_bytes)
        self._details = ReasoningDetails(max_frame_bytes)
        self._details_changed = False
        self._reasoning_field = ""
        self._finish_reason = ""
        self._model: object = None

    def _decode(self, name: str, event: Any) -> Iterator[Delta]:
        if name == DONE:
            self.done = True
            yield from self._flush()
            return
        if not isinstance(event, dict):
            check_for_error(event)
            return
        self._model = event.get("model") or self._model
        choices = event.get("choices")
        for choice in choices or ():
            if choice.get("index") and choice["index"] != "0":
                continue
            if delta := choice.get("delta"):
                if self.stopped and any(value for key, value in delta.items() if key != "role"):
                    self.stopped = False  # This server's finish reason does not mean that it has finished.
                content = delta.get("content")
                if len(delta) == 1 and content and type(content) is str and self._text_block == _TEXT:
                    yield content  # Nearly every chunk of a long answer.
                else:
                    yield from self._delta(delta)
            elif self._text_block is None and choice.get("message") and event.get("object") == _WHOLE:
                yield from self._delta(choice["message"])  # The server ignored "stream".
            if choice.get("error"):
                raise reported(choice["error"])
            if (reason := choice.get("finish_reason")) and reason != "null":
                yield from self._finish(string(reason), event)
        if usage := event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage")):
            yield from self._used(read_usage(usage, "prompt_tokens", "completion_tokens"))
        if not choices or "error" in event:
            check_for_error(event)

    def _delta(self, delta: Any) -> Iterator[Delta]:
        detailed = ""
        if fragments := delta.get("reasoning_details"):
            self._details_changed = True
            detailed = "".join(map(self._details.feed, fragments))
        # Servers that use several of these fields put the same text in each.
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if reasoning := string(delta.get(field)):
            extra = None if field == self._reasoning_field else {"field": field}
            self._reasoning_field = field
            yield ReasoningDelta(_REASONING, reasoning, extra=extra)
        elif detailed:
            yield ReasoningDelta(_REASONING, detailed)
        if opaque := delta.get("extra_content"):
            yield ReasoningDelta(_REASONING, extra={"extra_content": opaque})

        if content := delta.get("content"):
            yield from self._content(content)
        if refusal := delta.get("refusal"):
            yield RefusalDelta(string(refusal))
        for annotation in delta.get("annotations") or ():
            if citation := read_citation(annotation):
                yield CitationDelta(_TEXT, citation)
        for call in delta.get("tool_calls") or ():
            yield from self._tools.feed(call)
        if delta.get("function_call") and not delta.get("tool_calls"):
            yield from self._tools.feed({"function": delta["function_call"]})

    def _content(self, content: Any) -> Iterator[Delta]:
        if isinstance(content, str):
            yield from self._split(*self._tags.feed(content))
        elif isinstance(content, list):
            for part in content:
                yield from self._content(part)
        elif content.get("type") == "thinking":
            thinking = content.get("thinking")
            if isinstance(thinking, list):
                thinking = "".join(string(part.get("text")) for part in thinking)
            yield from self._split(string(thinking), "")
        elif content.get("type") == "refusal" and content.get("refusal"):
            yield RefusalDelta(string(content["refusal"]))
        elif content.get("type") in ("text", "output_text", None):
            yield from self._content(string(content.get("text")))

    def _split(self, reasoning: str, text: str) -> tuple[Delta, ...]:
        return self._thought_and_text(_REASONING, _TEXT, reasoning, text)

    def _finish(self, reason: str, event: Any) -> Iterator[Delta]:
        yield from self._flush()
        if reason in _GAVE_UP:
            check_for_error(event)
            raise StreamTruncated(f"the provider gave up on the answer ({reason})")
        self.stopped = True
        # A closing chunk that says "stop" must not hide an earlier "length".
        if reason != self._finish_reason and not (self._finish_reason and reason == "stop"):
            self._finish_reason = reason
            yield Report(stop_reason(reason), reason, string(self._model) or None)

    def _flush(self) -> Iterator[Delta]:
        yield from self._split(*self._tags.flush())
        yield from self._tools.flush()
        if self._details_changed:
            self._details_changed = False
            yield ReasoningDelta(_REASONING, extra={"reasoning_details": self._details.pieces})

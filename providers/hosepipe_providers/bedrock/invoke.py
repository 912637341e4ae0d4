"""Decodes InvokeModelWithResponseStream, where each frame wraps an event in the model's own format."""

from __future__ import annotations

from abc import abstractmethod
from binascii import a2b_base64
from collections.abc import Iterator, Mapping
from typing import Any

from hosepipe import Citation
from hosepipe.events import CitationLocation, GuardAssessment
from hosepipe.models import CitationDelta, Delta, ReasoningDelta, Report, ToolDelta

from ..decoding import count, parse, string
from ..failures import reported
from .converse import ConverseDecoder, bedrock_usage, block_index, total_usage
from .guardrails import assessments

_ANTHROPIC_LOCATIONS: Mapping[str, tuple[Any, str]] = {
    "char_location": ("characters", "char_index"),
    "page_location": ("pages", "page_number"),
    "content_block_location": ("chunks", "block_index"),
    "search_result_location": ("search_result", "block_index"),
}


class _InvokeDecoder(ConverseDecoder):
    """Unwraps each event, and reads the fields that Bedrock adds to every family's."""

    def __init__(self, max_frame_bytes: int) -> None:
        super().__init__(max_frame_bytes)
        self._assessments: tuple[GuardAssessment, ...] = ()

    def _decode(self, name: str, event: Any) -> Iterator[Delta]:
        if name != "chunk":
            return
        event = parse(a2b_base64(event["bytes"]))
        yield from self._model_event(event)
        if metrics := event.get("amazon-bedrock-invocationMetrics"):
            # The model's own counts are the same, and may tell more about the cache.
            if self._usage.cache_read_input_tokens is None:
                yield from self._used(bedrock_usage(metrics))
            yield Report(latency_ms=count(metrics.get("invocationLatency")))
        if (trace := event.get("amazon-bedrock-trace")) and (
            new := assessments(trace.get("guardrail") or {})
        ):
            self._assessments += new
            yield Report(guard_assessments=self._assessments)

    @abstractmethod
    def _model_event(self, event: Any) -> Iterator[Delta]: ...

    def _text_and_reason(self, text: object, raw_reason: object) -> Iterator[Delta]:
        yield from self._text(0, text)
        if reason := string(raw_reason):
            yield self._stop(reason)


class LlamaDecoder(_InvokeDecoder):
    def _model_event(self, event: Any) -> Iterator[Delta]:
        return self._text_and_reason(event.get("generation"), event.get("stop_reason"))


class TitanDecoder(_InvokeDecoder):
    def _model_event(self, event: Any) -> Iterator[Delta]:
        return self._text_and_reason(event.get("outputText"), event.get("completionReason"))


class NovaDecoder(_InvokeDecoder):
    """Nova's events are those of Converse, each under its name."""

    def _model_event(self, event: Any) -> Iterator[Delta]:
        for name, body in event.items():
            yield from ConverseDecoder._decode(self, name, body)

    def _text(self, index: int, text: object) -> tuple[Delta, ...]:
        # Nova may open a new block for every token.
        return super()._text(index if self._text_block is None else self._text_block, text)


class AnthropicDecoder(_InvokeDecoder):
    def __init__(self, max_frame_bytes: int) -> None:
        super().__init__(max_frame_bytes)
        self._counts: dict[str, object] = dict.fromkeys(
            ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        )
        self._model = self._reason = ""

    def _model_event(self, event: Any) -> Iterator[Delta]:
        match event.get("type"):
            case "content_block_delta":
                yield from self._content(block_index(event.get("index")), event["delta"])
            case "content_block_start":
                yield from self._content(block_index(event.get("index")), event["content_block"])
            case "message_start":
                self._model = string(event["message"].get("model"))
                self._count(event["message"])
            case "message_delta":
                self._reason = string(event["delta"].get("stop_reason")) or self._reason
                self._count(event)
                yield from self._used(total_usage(*self._counts.values()))
            case "message_stop" if self._reason:
                yield self._stop(self._reason, self._model or None)
            case "error":
                raise reported(event)

    def _count(self, event: Any) -> None:
        usage = event.get("usage") or {}
        for name, known in self._counts.items():
            if usage.get(name) or known is None:
                self._counts[name] = usage.get(name)

    def _content(self, index: int, content: Any) -> tuple[Delta, ...]:
        match kind := content.get("type"):
            case "text_delta" | "text":
                return self._text(index, content.get("text"))
            case "thinking_delta" | "signature_delta" | "thinking":
                text, signature = string(content.get("thinking")), string(content.get("signature"))
                return (ReasoningDelta(index, text, signature),) if text or signature else ()
            case "redacted_thinking":
                return (ReasoningDelta(index, redacted=string(content["data"]).encode()),)
            case "tool_use" | "server_tool_use":
                call_id, name = string(content["id"]), string(content["name"])
                return (ToolDelta(index, id=call_id, name=name, server=kind == "server_tool_use"),)
            case "input_json_delta" if content.get("partial_json"):
                return (ToolDelta(index, string(content["partial_json"])),)
            case "citations_delta":
                return (CitationDelta(index, _anthropic_citation(content["citation"])),)
        return ()


def _anthropic_citation(cited: Any) -> Citation:
    location = None
    if cited.get("type") in _ANTHROPIC_LOCATIONS:
        kind, unit = _ANTHROPIC_LOCATIONS[cited["type"]]
        index = count(cited.get("document_index", cited.get("search_result_index")))
        location = CitationLocation(
            kind, index, count(cited.get(f"start_{unit}")), count(cited.get(f"end_{unit}"))
        )
    title, source = string(cited.get("document_title") or cited.get("title")), string(cited.get("source"))
    return Citation(title or None, source or None, location, string(cited.get("cited_text")))

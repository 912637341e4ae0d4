"""Decodes a ConverseStream response."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterator, Mapping
from typing import Any

from hosepipe import Citation, Usage
from hosepipe.events import CitationLocation
from hosepipe.models import CitationDelta, Delta, ReasoningDelta, Report, ToolDelta

from ..decoding import Decoder, count, string
from .frames import Frames
from .guardrails import assessments

_LOCATIONS: Mapping[str, Any] = {
    "documentChar": "characters",
    "documentPage": "pages",
    "documentChunk": "chunks",
    "searchResultLocation": "search_result",
    "web": "web",
}


def total_usage(uncached: object, output: object, cache_read: object, cache_write: object) -> Usage:
    """Bedrock's input count leaves out cached tokens, and ours includes them."""
    fresh, read, written = count(uncached), count(cache_read), count(cache_write)
    return Usage(
        None if fresh is None else fresh + (read or 0) + (written or 0), count(output), read, written
    )


def block_index(value: object) -> int:
    return value if type(value) is int else 0


class ConverseDecoder(Decoder):
    """It is never `done` before the body ends, because the metadata follows `messageStop`."""

    def __init__(self, max_frame_bytes: int) -> None:
        super().__init__(Frames(max_frame_bytes))

    def _decode(self, name: str, event: Any) -> Iterator[Delta]:
        if name == "contentBlockDelta":
            index, delta = block_index(event.get("contentBlockIndex")), event.get("delta") or {}
            if "text" in delta:
                yield from self._text(index, delta["text"])
            if len(delta) > 1 or "text" not in delta:
                yield from _other_delta(index, delta)
        elif name == "contentBlockStart":
            if tool := (event.get("start") or {}).get("toolUse"):
                yield ToolDelta(
                    block_index(event.get("contentBlockIndex")),
                    id=string(tool.get("toolUseId")) or None,
                    name=string(tool.get("name")) or None,
                    server=tool.get("type") == "server_tool_use",
                )
        elif name == "messageStop":
            yield self._stop(string(event["stopReason"]))
        elif name == "metadata":
            yield from self._used(bedrock_usage(event.get("usage")))
            if (report := _metadata(event)) != Report():
                yield report


def _other_delta(index: int, delta: Any) -> Iterator[Delta]:
    if arguments := string((delta.get("toolUse") or {}).get("input")):
        yield ToolDelta(index, arguments)
    if reasoning := delta.get("reasoningContent"):
        text, signature = string(reasoning.get("text")), string(reasoning.get("signature"))
        redacted = b64decode(reasoning["redactedContent"]) if reasoning.get("redactedContent") else b""
        if text or signature or redacted:
            yield ReasoningDelta(index, text, signature, redacted)
    if citation := delta.get("citation"):
        yield CitationDelta(
            index,
            Citation(
                string(citation.get("title")) or None,
                string(citation.get("source")) or None,
                _location(citation.get("location") or {}),
                "".join(string(part.get("text")) for part in citation.get("sourceContent") or ()),
            ),
        )


def _location(location: Any) -> CitationLocation | None:
    for key, kind in _LOCATIONS.items():
        if (place := location.get(key)) is not None:
            return CitationLocation(
                kind,
                count(place.get("documentIndex", place.get("searchResultIndex"))),
                count(place.get("start")),
                count(place.get("end")),
                string(place.get("url")) or None,
                string(place.get("domain")) or None,
            )
    return None


def bedrock_usage(usage: Any) -> Usage:
    """Each count has two spellings: `inputTokens` and `inputTokenCount`."""
    names = ("inputToken", "outputToken", "cacheReadInputToken", "cacheWriteInputToken")
    usage = usage or {}
    return total_usage(*(usage.get(f"{name}s", usage.get(f"{name}Count")) for name in names))


def _metadata(event: Any) -> Report:
    trace = event.get("trace") or {}
    return Report(
        model=string((trace.get("promptRouter") or {}).get("invokedModelId")) or None,
        latency_ms=count((event.get("metrics") or {}).get("latencyMs")),
        guard_assessments=assessments(trace.get("guardrail") or {}) or None,
    )

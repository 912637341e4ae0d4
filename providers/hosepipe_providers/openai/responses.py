"""Decodes a Responses stream. Each output item is a block."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from hosepipe import StreamTruncated
from hosepipe.models import CitationDelta, Delta, ReasoningDelta, RefusalDelta, Report, ToolDelta

from ..bodies import present
from ..decoding import Decoder, count, stop_reason, string
from ..failures import reported
from .shared import check_for_error, read_citation, read_usage
from .sse import DONE, ServerSentEvents
from .tool_calls import arguments_text

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_SERVER_CALLS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)
_SERVER_CALL_INPUTS = ("action", "queries", "code", "revised_prompt", "server_label", "name", "arguments")


class ResponsesDecoder(Decoder):
    """Content comes as deltas, and again whole when its item and the response end. The first holds."""

    def __init__(self, max_frame_bytes: int) -> None:
        super().__init__(ServerSentEvents(max_frame_bytes))
        self._blocks_by_id: dict[str, int] = {}
        self._latest = -1
        self._streamed: set[int] = set()
        self._cited: set[int] = set()
        self._finished: set[int] = set()

    def _decode(self, name: str, event: Any) -> Iterator[Delta]:
        if not isinstance(event, dict):
            self.done = name == DONE
            check_for_error(event)
            return
        kind = string(event.get("type"))
        if kind.endswith(".delta"):
            if piece := event.get("delta"):
                yield from self._piece(kind, self._block(event), piece)
        elif kind in ("response.output_item.added", "response.output_item.done"):
            item, added = event["item"], kind.endswith("added")
            block = self._item_block(count(event.get("output_index")), item, added)
            yield from self._call(block, item) if added else self._whole(block, item)
        elif kind == "response.output_text.annotation.added":
            self._cited.add(block := self._block(event))
            yield from self._citations(block, [event["annotation"]])
        elif kind in _ENDINGS:
            yield from self._end(event["response"], kind.removeprefix("response."))
        elif event.get("object") == "response":
            yield from self._end(event, "incomplete")  # The server ignored "stream".
        elif not kind.startswith("response."):
            check_for_error(event)

    def _block(self, event: Any) -> int:
        """llama.cpp, for one, sends no `output_index`."""
        index = event.get("output_index")
        return (
            index
            if type(index) is int
            else self._blocks_by_id.get(event.get("item_id"), max(self._latest, 0))
        )

    def _item_block(self, index: int | None, item: Any, is_new: bool) -> int:
        ids = [string(item[key]) for key in ("id", "call_id") if item.get(key)]
        if index is None:
            is_new = is_new or self._latest < 0 or self._latest in self._finished
            unknown = self._latest + 1 if is_new else self._latest
            index = next((self._blocks_by_id[key] for key in ids if key in self._blocks_by_id), unknown)
        self._blocks_by_id.update(dict.fromkeys(ids, index))
        self._latest = max(self._latest, index)
        return index

    def _piece(self, kind: str, block: int, piece: object) -> tuple[Delta, ...]:
        self._streamed.add(block)
        match kind:
            case "response.output_text.delta":
                return self._text(block, piece)
            case "response.function_call_arguments.delta":
                return (ToolDelta(block, string(piece)),)
            case (
                "response.reasoning_summary_text.delta"
                | "response.reasoning_text.delta"
                | "response.reasoning.delta"
            ):
                return (ReasoningDelta(block, string(piece)),)
            case "response.refusal.delta":
                return (RefusalDelta(string(piece)),)
        return ()

    def _call(self, block: int, item: Any, arguments: str = "") -> Iterator[Delta]:
        if item.get("type") == "function_call":
            call_id, name = string(item.get("call_id") or item.get("id")), string(item.get("name"))
            yield ToolDelta(block, arguments, call_id or None, name or None)

    def _whole(self, block: int, item: Any) -> Iterator[Delta]:
        """What a finished item holds that its deltas did not."""
        if block in self._finished:
            return
        self._finished.add(block)
        kind, unseen = item.get("type"), block not in self._streamed
        if kind == "message":
            for part in item.get("content") or ():
                if unseen:
                    yield from self._text(block, part.get("text"))
                    if part.get("refusal"):
                        yield RefusalDelta(string(part["refusal"]))
                if block not in self._cited:
                    yield from self._citations(block, part.get("annotations") or ())
        elif kind == "reasoning":
            field = "content" if item.get("content") else "summary"
            text = "".join(string(part.get("text")) for part in item.get(field) or ()) if unseen else ""
            extra = present(id=item.get("id"), field=field)
            yield ReasoningDelta(block, text, signature=string(item.get("encrypted_content")), extra=extra)
        elif kind in _SERVER_CALLS:
            inputs = json.dumps({key: item[key] for key in _SERVER_CALL_INPUTS if key in item})
            yield ToolDelta(
                block, inputs, string(item.get("id")) or None, kind.removesuffix("_call"), server=True
            )
        elif kind == "function_call":
            yield from self._call(block, item, arguments_text(item.get("arguments")) if unseen else "")

    def _citations(self, block: int, annotations: Any) -> Iterator[Delta]:
        return (CitationDelta(block, citation) for citation in map(read_citation, annotations) if citation)

    def _end(self, response: Any, default_status: str) -> Iterator[Delta]:
        self.done = True
        # Gateways renumber and rename items here, so an item counts only if it is known or nothing else came.
        nothing_came = not (self._streamed or self._finished)
        for position, item in enumerate(response.get("output") or ()):
            block = self._blocks_by_id.get(item.get("id"), position if nothing_came else None)
            if block is not None:
                yield from self._whole(block, item)
        yield from self._used(read_usage(response.get("usage") or {}, "input_tokens", "output_tokens"))
        status = string(response.get("status")) or default_status
        if status == "failed" or response.get("error"):
            raise reported(response.get("error"))
        if status in ("cancelled", "in_progress", "queued"):
            raise StreamTruncated(f"the response ended with the status {status}")
        reason = string((response.get("incomplete_details") or {}).get("reason"))
        yield Report(stop_reason(reason or status), status, string(response.get("model")) or None)

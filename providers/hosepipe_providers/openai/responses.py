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
from .progress import Progress
from .shared import check_for_error, read_citation, read_usage
from .sse import DONE, ServerSentEvents
from .think import ThinkTags
from .tool_calls import arguments_text

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_CONTENTS = {
    "output_text": "text",
    "refusal": "refusal",
    "function_call_arguments": "arguments",
    "reasoning_summary_text": "reasoning",
    "reasoning_text": "reasoning",
    "reasoning": "reasoning",
}
_DELTAS = {f"response.{name}.delta": content for name, content in _CONTENTS.items()}
_DONES = {f"response.{name}.done": content for name, content in _CONTENTS.items()}
_PART_DONES = ("response.content_part.done", "response.reasoning_summary_part.done")
_PARTS = _CONTENTS | {"summary_text": "reasoning"}
_SERVER_CALLS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)
_SERVER_CALL_INPUTS = ("action", "queries", "code", "revised_prompt", "server_label", "name", "arguments")


def _part(event: Any) -> int | None:
    index = event.get("summary_index", event.get("content_index"))
    return index if type(index) is int else None


class ResponsesDecoder(Decoder):
    """Content comes as deltas, and again whole when its part, its item and the response end.

    Servers leave out any of these, so each copy adds what those before it lacked.
    """

    def __init__(self, max_frame_bytes: int) -> None:
        super().__init__(ServerSentEvents(max_frame_bytes))
        self._blocks_by_id: dict[str, int] = {}
        self._latest = -1
        self._progress: dict[tuple[int, str], Progress] = {}
        self._tags = ThinkTags()
        self._tagged_block = 0
        self._has_cut_call = False
        self._cited: set[int] = set()
        self._finished: set[int] = set()

    def _decode(self, name: str, event: Any) -> Iterator[Delta]:
        if not isinstance(event, dict):
            self.done = name == DONE
            check_for_error(event)
            return
        kind = string(event.get("type"))
        if content := _DELTAS.get(kind):
            if piece := string(event.get("delta")):
                block = self._block(event)
                text = self._sent(block, content).add(piece, _part(event))
                if content == "text" and block == self._text_block and self._tags.is_past:
                    yield text  # Nearly every event of a long answer.
                else:
                    yield from self._deltas(block, content, text)
        elif kind in _DONES:
            yield from self._part_done(event, _DONES[kind], event)
        elif kind in _PART_DONES:
            part = event.get("part") or {}
            yield from self._part_done(event, _PARTS.get(string(part.get("type"))), part)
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

    def _sent(self, block: int, content: str) -> Progress:
        if (progress := self._progress.get((block, content))) is None:
            progress = self._progress[block, content] = Progress("\n\n" if content == "reasoning" else "")
        return progress

    def _deltas(self, block: int, content: str, text: str) -> tuple[Delta, ...]:
        if not text:
            return ()
        if content == "text":
            self._tagged_block = block
            return self._thought_and_text(block, block, *self._tags.feed(text))
        if content == "refusal":
            return (RefusalDelta(text),)
        return (ToolDelta(block, text) if content == "arguments" else ReasoningDelta(block, text),)

    def _part_done(self, event: Any, content: str | None, fields: Any) -> Iterator[Delta]:
        block = self._block(event)
        if content is None or block in self._finished:
            return
        if text := arguments_text(fields.get("text" if content == "reasoning" else content)):
            yield from self._deltas(
                block, content, self._sent(block, content).complete_part(text, _part(event))
            )

    def _flush(self) -> Iterator[Delta]:
        yield from self._thought_and_text(self._tagged_block, self._tagged_block, *self._tags.flush())

    def _call(self, block: int, item: Any, arguments: str = "") -> Iterator[Delta]:
        if item.get("type") == "function_call":
            call_id, name = string(item.get("call_id") or item.get("id")), string(item.get("name"))
            yield ToolDelta(block, arguments, call_id or None, name or None)

    def _whole(self, block: int, item: Any) -> Iterator[Delta]:
        """What a finished item holds that its deltas did not."""
        if block in self._finished:
            return
        self._finished.add(block)
        kind = item.get("type")
        if kind == "message":
            parts = item.get("content") or ()
            for content in ("text", "refusal"):
                rest = self._sent(block, content).complete([string(part.get(content)) for part in parts])
                yield from self._deltas(block, content, rest)
            yield from self._flush()
            for part in parts:
                if block not in self._cited:
                    yield from self._citations(block, part.get("annotations") or ())
        elif kind == "reasoning":
            field = "content" if item.get("content") else "summary"
            text = self._sent(block, kind).complete(
                [string(part.get("text")) for part in item.get(field) or ()]
            )
            extra = present(id=item.get("id"), field=field)
            yield ReasoningDelta(block, text, signature=string(item.get("encrypted_content")), extra=extra)
        elif kind in _SERVER_CALLS:
            inputs = json.dumps({key: item[key] for key in _SERVER_CALL_INPUTS if key in item})
            yield ToolDelta(
                block, inputs, string(item.get("id")) or None, kind.removesuffix("_call"), server=True
            )
        elif kind == "function_call":
            arguments = arguments_text(item.get("arguments"))
            self._has_cut_call |= item.get("status") == "incomplete"
            yield from self._call(block, item, self._sent(block, "arguments").complete([arguments]))

    def _citations(self, block: int, annotations: Any) -> Iterator[Delta]:
        return (CitationDelta(block, citation) for citation in map(read_citation, annotations) if citation)

    def _end(self, response: Any, default_status: str) -> Iterator[Delta]:
        self.done = True
        # Gateways renumber and rename items here, so an item counts only if it is known or nothing else came.
        nothing_came = not (self._progress or self._finished)
        for position, item in enumerate(response.get("output") or ()):
            block = self._blocks_by_id.get(item.get("id"), position if nothing_came else None)
            if block is not None:
                yield from self._whole(block, item)
        yield from self._flush()
        yield from self._used(read_usage(response.get("usage") or {}, "input_tokens", "output_tokens"))
        status = string(response.get("status")) or default_status
        if status == "failed" or response.get("error"):
            raise reported(response.get("error"))
        if status in ("cancelled", "in_progress", "queued"):
            raise StreamTruncated(f"the response ended with the status {status}")
        if status == "completed" and self._has_cut_call:
            raise StreamTruncated("the response ended with an incomplete tool call")
        reason = string((response.get("incomplete_details") or {}).get("reason"))
        yield Report(stop_reason(reason or status), status, string(response.get("model")) or None)

"""Server-sent events, and what servers send in their place when they fail."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from hosepipe import ProviderError, StreamTruncated

from ..decoding import frame_too_large, parse
from ..failures import error_body, reported

DONE = "[DONE]"
_KEEP_ALIVES = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
_PLAIN_EVENT = re.compile(rb"(?:event: response\.[\w.]+\n)?data: (\{.*+)\n\n")


class ServerSentEvents:
    """Cuts a body into server-sent events of at most `max_frame_bytes` each."""

    def __init__(self, max_frame_bytes: int) -> None:
        self._limit = max_frame_bytes
        self._unfinished_line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []
        self._non_event_lines: list[bytes] = []
        self._size = 0
        self._seen_event = False

    def feed(self, data: bytes) -> Iterator[tuple[str, Any]]:
        """Yield the events that `data` completes. Empty `data` is the end of the body.

        Each is an empty name and its JSON, which tells its own type. The end mark is `(DONE, None)`.

        Raises:
            ProviderError: The server sent an error event, no event stream, or half an event at the end.
            LimitExceeded: An event is too large.
            ValueError: An event's data is not JSON.
        """
        at_end = not data
        if self._after_cr or b"\r" in data:
            data = data.removeprefix(b"\n") if self._after_cr else data
            self._after_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if at_end:
            # Servers often leave out the blank line after their last event.
            yield from self._read_lines(b"\n\n", at_end)
        start, size = 0, len(data)
        while start < size:
            # Nearly every event is plain and arrives whole, and needs no reading line by line.
            is_between = not (self._size or self._name or self._unfinished_line)
            plain = _PLAIN_EVENT.match(data, start) if is_between else None
            if plain and (end := plain.end()) - start <= self._limit:
                self._seen_event = True
                yield "", parse(plain[1].rstrip())
            else:
                end = size if (blank := data.find(b"\n\n", start)) < 0 else blank + 2
                yield from self._read_lines(data[start:end], at_end)
            start = end

    def _read_lines(self, data: bytes, at_end: bool) -> Iterator[tuple[str, Any]]:
        lines = data.split(b"\n")
        rest = lines.pop()
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()

        for line in lines:
            if not line:
                if event := self._end_event(at_end):
                    yield event
            elif self._size + len(line) > self._limit:
                raise frame_too_large(self._limit)
            elif line.startswith(b"data:"):
                self._size += len(line)
                self._data.append(line[5:])
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            else:
                self._other_line(line)
        if rest:
            self._unfinished_line += rest
            if self._size + len(self._unfinished_line) > self._limit:
                raise frame_too_large(self._limit)

    def _other_line(self, line: bytes) -> None:
        field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if field in (b"", b"id", b"retry"):
            return
        self._size += len(line)
        if field == b"event":
            self._name = value.strip()
        elif field == b"data":
            self._data.append(value)
        elif field == b"error":
            self._name = field
            self._data.append(value)
        else:
            self._non_event_lines.append(line)

    def _end_event(self, at_end: bool) -> tuple[str, Any] | None:
        data, name = b"\n".join(self._data).strip(), self._name
        self._data.clear()
        self._name, self._size = b"", 0
        if self._non_event_lines:
            other_text = b"\n".join(self._non_event_lines).lstrip()
            self._non_event_lines.clear()
            if not data and other_text.startswith((b"{", b"[")):
                data = other_text
            elif not data and not self._seen_event and (at_end or other_text.startswith(b"<")):
                raise ProviderError("the response is not an event stream; check the base URL")
        if name == b"error":
            raise reported(error_body(data))
        if not data or name in _KEEP_ALIVES:
            return None
        self._seen_event = True
        if data == b"[DONE]":
            return DONE, None
        try:
            return "", parse(data)
        except ValueError:
            if at_end:
                raise StreamTruncated("the stream ended in the middle of an event") from None
            raise

"""One run in Redis, as its owner writes it and as a cursor on any server reads it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..failures import Refusal
from ..frames import BATCH_BYTES, Fields, batch, dumps, failure
from .interface import Cursor, Owner, Tape
from .redis_batch import Batcher, Operation


class RedisEntry:
    """Gathers what the run writes while Redis is busy, and writes it in one go.

    Once Redis has the items, a reader among this server's `cursors` gets them from here.
    """

    def __init__(
        self,
        batcher: Batcher,
        key: str,
        owner: Owner,
        cursors: Mapping[str, Iterable[RedisCursor]],
        on_forget: Callable[[], object],
    ) -> None:
        self.owner = owner
        #: The run's reader, whose name begins with that of its server.
        self.reader: str | None = None
        self._batcher, self._key, self._cursors, self._on_forget = batcher, key, cursors, on_forget
        self._items: list[str] = []
        # For each write that is under way: its last number, and its items unless it holds more than those.
        self._sent: list[tuple[int, list[str]]] = []
        self._notes: dict[str, str] = {}
        self._ending = ""
        self._last = 0
        self._due = False

    def append(self, item: str) -> None:
        self._items.append(item)
        if not self._due:
            self._schedule()

    def note(self, fields: Fields) -> None:
        self._notes[f"note:{fields['type']}"] = dumps(fields)
        self._schedule()

    def end(self, ending: Fields) -> None:
        self._ending = dumps(ending)
        self._schedule()

    def trim(self, seq: int) -> None:
        self._batcher.submit(("trim", self._key, seq))

    def forget(self, early: bool) -> None:
        self._on_forget()
        self._batcher.submit(("forget", self._key, int(early)))

    @property
    def unwritten(self) -> bool:
        return self._due

    def _schedule(self) -> None:
        if not self._due:
            self._due = True
            self._batcher.submit(self._write, self._written)

    def _write(self) -> Operation:
        items = batch(self._items[:4096])
        del self._items[: len(items)]
        self._last += len(items)
        notes, self._notes, self._due = self._notes, {}, False
        if self._items:
            self._schedule()
        ending = "" if self._items else self._ending
        self._sent.append((self._last, [] if ending or notes else items))
        return ("write", self._key, self._last, "\n".join(items), ending, *sum(notes.items(), ()))

    def _written(self, reader: str | int) -> None:
        last, items = self._sent.pop(0)
        if reader == 0:
            self.owner.stop(failure(Refusal("log_unavailable")))
        for cursor in self._cursors.get(self._key, ()):
            if not (items and cursor.name == reader and cursor.extend(items, last)):
                cursor.refresh()


class DistantOwner:
    """Sends each call to the inbox of the server that owns the run."""

    def __init__(self, batcher: Batcher, key: str) -> None:
        self._batcher, self._key = batcher, key
        self._progress: tuple[str, int, int] | None = None
        #: The run itself, once it is known to be on this server and to have this reader.
        self.near: Owner | None = None

    def _tell(self, *call: Any) -> None:
        self._batcher.submit(("tell", self._key, dumps(call)))

    def attached(self, reader: str, sent: int, acked: int) -> None:
        self._tell("attached", reader, sent, acked)

    def progressed(self, reader: str, sent: int, acked: int) -> None:
        if self.near is not None:
            self.near.progressed(reader, sent, acked)
            return
        if self._progress is None:
            self._batcher.submit(self._latest_progress)
        self._progress = (reader, sent, acked)

    def _latest_progress(self) -> Operation:
        progress, self._progress = self._progress or (), None
        return ("tell", self._key, dumps(["progressed", *progress]))

    def detached(self, reader: str) -> None:
        self._tell("detached", reader)

    def acknowledged(self, seq: int) -> None:
        self._tell("acknowledged", seq)

    def feed(self, seq: int, items: list[Any]) -> None:
        self._tell("feed", seq, items)

    def end_input(self) -> None:
        self._tell("end_input")

    def stop(self, ending: Fields) -> None:
        self._tell("stop", ending)


def run_fields(reply: Any) -> dict[str, str]:
    return dict(zip(reply[0][::2], reply[0][1::2], strict=True))


class RedisCursor(Cursor):
    """Holds one fetch of items, and fetches again when they are taken and Redis has more."""

    owner: DistantOwner

    def __init__(
        self,
        batcher: Batcher,
        key: str,
        name: str,
        after: int | None,
        on_close: Callable[[RedisCursor], None],
    ) -> None:
        super().__init__(name, Tape(None), after or 0, DistantOwner(batcher, key))
        self.key = key
        #: The server that owns the run.
        self.server = ""
        self.tape.dropped = self.position
        self._batcher, self._on_close, self._reads = batcher, on_close, after is not None
        self._notes: dict[str, str] = {}
        self._due = self._fetching = False

    def take(self, most: int) -> list[str]:
        items = super().take(most)
        self.tape.trim(self.position)
        if items and not self.tape.items and self.position < self.tape.total:
            self.refresh()
        return items

    def extend(self, items: list[str], last: int) -> bool:
        """Take the items up to number `last` without a fetch, if they are the next and there is room."""
        tape = self.tape
        if tape.dropped + len(tape.items) + len(items) != last or sum(map(len, tape.items)) > BATCH_BYTES:
            return False
        tape.items += items
        tape.total = last
        tape.changed()
        return True

    def refresh(self) -> None:
        if not self._due:
            self._due = True
            self._batcher.submit(self._read, self.load)

    def _read(self) -> Operation:
        self._due, self._fetching = False, self._reads and not self.tape.items
        return ("read", self.key, self.position if self._fetching else "")

    def load(self, reply: Any) -> None:
        tape, fields = self.tape, run_fields(reply)
        if not fields:
            return self.fail("unknown_run")
        if self._reads and fields.get("reader") != self.name:
            return self.fail("taken_over")
        for last, text in reply[1]:
            items, wanted = text.split("\n"), int(last) - tape.dropped - len(tape.items)
            if wanted > len(items):
                return self.fail("cursor_too_old")  # Redis has evicted the stream, and it has begun again.
            tape.items += items[len(items) - wanted :]
        if self._fetching and not tape.items and self.position < int(fields["last"]):
            return self.fail("cursor_too_old")
        for name, text in fields.items():
            if name.startswith("note:") and self._notes.get(name) != text:
                self._notes[name], tape.notes[name] = text, json.loads(text)
        self.server, tape.window, tape.total = (
            fields["owner"],
            int(fields["window"]) or None,
            int(fields["last"]),
        )
        if "ending" in fields:
            tape.ending = json.loads(fields["ending"])
        if self._reads and not tape.items and self.position < tape.total:
            self.refresh()
        return tape.changed()

    def close(self) -> None:
        super().close()
        self._on_close(self)

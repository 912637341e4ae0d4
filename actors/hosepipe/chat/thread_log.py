"""The stored form of a thread: an append-only list of JSON records, each of which is written once.

- `thread` comes first, and has the `format`.
- `begin` starts an attempt at a turn, with its prompt. A later attempt at the same turn replaces the earlier.
- `end` has the answer and the status of the attempt before it.
- `cut` shortens the answer of an attempt.

A cut must not wait for the thread's lease, so it is first stored as one of the store's answers, under the id
`ATTEMPT:LENGTH`. The next turn copies it into the records. So the records before a `begin` always give the very
history that its turn was sent, which a job needs in order to carry on.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from attrs import define, evolve

from ..errors import ConfigurationError, StorageError
from ..events import Message, from_data, to_data
from .turns import Turn, cut_turn, history_of, is_signed, without_parts

FORMAT = 1

_BEGIN_FIELDS = ("id", "started", "prompt", "job")
_END_FIELDS = ("status", "text", "answer", "stop_reason", "usage", "error")


@define
class Entry:
    """A turn, with what is needed to repeat it.

    Attributes:
        turn: As its latest attempt left it.
        attempt: The number of that attempt's `begin` record, counting from 0.
        first_attempt: The same for the first attempt.
        ticket: The random text that its job has recorded, if it has one.
        items: The encoded items of a named turn's output, unless they were text.
    """

    turn: Turn
    attempt: int
    first_attempt: int
    ticket: str | None
    items: list[Any] | None = None


class ThreadLog:
    """A thread's records and cuts, read.

    Attributes:
        entries: By the ids of their turns, in order.

    Raises:
        StorageError: The records are damaged, or of a format that this release cannot read.
    """

    def __init__(self, records: Sequence[str], cuts: Iterable[str] = ()) -> None:
        self._records = records
        self.entries: dict[str, Entry] = {}
        self._by_attempt: dict[int, Entry] = {}
        try:
            for number, record in enumerate(records):
                self._apply(number, json.loads(record))
            requested = sorted(tuple(map(int, cut.split(":"))) for cut in cuts)
            self._new_cuts = [
                (attempt, length) for attempt, length in requested if self._cut(attempt, length)
            ]
        except (ValueError, LookupError, TypeError, ConfigurationError):
            raise StorageError("the thread's records are damaged, or were not written by a chat") from None

    @property
    def turns(self) -> list[Turn]:
        return [entry.turn for entry in self.entries.values()]

    @property
    def attempts(self) -> int:
        return len(self._by_attempt)

    @property
    def jobs(self) -> set[tuple[str, str]]:
        """The name and the ticket of each job that an attempt has run in."""
        return {
            (one.turn.job, one.ticket) for one in self._by_attempt.values() if one.turn.job and one.ticket
        }

    @property
    def last(self) -> Entry | None:
        return next(reversed(self.entries.values()), None)

    def history_before(self, entry: Entry | None) -> list[Message]:
        """Return the history that a turn was first sent, or for None the history of a new turn."""
        log = self if entry is None else ThreadLog(self._records[: entry.first_attempt])
        return history_of(log.turns)

    def begin_records(self, turn: Turn, ticket: str | None) -> list[str]:
        """Return the records that start an attempt at `turn`."""
        records = [] if self._records else [_record("thread", format=FORMAT)]
        records += [_record("cut", attempt=attempt, length=length) for attempt, length in self._new_cuts]
        return [*records, _record("begin", **_fields(turn, _BEGIN_FIELDS), ticket=ticket)]

    def _apply(self, number: int, record: dict[str, Any]) -> None:
        kind = record["type"]
        if (kind == "thread") != (number == 0):
            raise ValueError(kind)
        if kind == "thread":
            if record["format"] != FORMAT:
                raise StorageError(
                    f"the thread has format {record['format']!r}; this release reads format {FORMAT}"
                )
        elif kind == "begin":
            turn = from_data({name: record[name] for name in _BEGIN_FIELDS}, Turn)
            first = self.entries[turn.id].first_attempt if turn.id in self.entries else number
            self.entries[turn.id] = self._by_attempt[number] = Entry(turn, number, first, record["ticket"])
        elif kind == "end":
            entry = self._by_attempt[number - 1]
            ended = from_data(
                {**record, "id": "", "started": to_data(entry.turn.started), "prompt": ()}, Turn
            )
            entry.turn = evolve(entry.turn, **{name: getattr(ended, name) for name in _END_FIELDS})
            entry.items = record["items"]
        elif kind == "cut":
            self._cut(record["attempt"], record["length"])
        else:
            raise ValueError(kind)

    def _cut(self, attempt: int, length: int) -> bool:
        """Shorten an attempt's answer, and return whether that changed the thread."""
        entry = self._by_attempt.get(attempt)
        if entry is None or entry is not self.entries[entry.turn.id] or length >= len(entry.turn.text):
            return False
        entry.turn = cut_turn(entry.turn, length)
        for later in reversed(self.entries.values()):
            if later is entry:
                break
            later.turn = evolve(later.turn, answer=without_parts(later.turn.answer, is_signed))
        return True


def end_record(turn: Turn, items: list[Any] | None) -> str:
    """Return the record that ends the attempt at `turn`."""
    return _record("end", **_fields(turn, _END_FIELDS), items=items)


def cut_id(entry: Entry, length: int) -> str:
    """Return the id of the store's answer that asks for a cut."""
    return f"{entry.attempt}:{length}"


def _fields(turn: Turn, names: Sequence[str]) -> dict[str, Any]:
    return {name: to_data(getattr(turn, name)) for name in names}


def _record(kind: str, **fields: Any) -> str:
    return json.dumps({"type": kind, **fields}, ensure_ascii=False, separators=(",", ":"))

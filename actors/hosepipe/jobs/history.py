"""What a journal's records add up to. It does no I/O. docs/job-format.md describes each record."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from ..errors import StorageError
from .identity import NO_LIKENESS, Likeness
from .records import check_record
from .sharing import SharedSequences
from .values import Json, reporting_damage

FORMAT = 1

#: One part for each run from the outermost down, each of the form `edge:name#position`.
Address: TypeAlias = tuple[str, ...]


def label(address: Iterable[str]) -> str:
    """Return an address as people read it."""
    return "/".join(part.partition(":")[2].removesuffix("#") for part in address)


class Entry:
    """What is recorded at one address.

    Attributes:
        input: The fingerprint of the input that the work began with, if it was a value.
        likeness: For a step, digests of the data in the objects that it used.
        end: The record that lets the work be replayed.
        attempts: How often an effect has begun here.
        in_doubt: Whether the latest of those attempts may have been cut short.
        is_binding: Whether it is an effect or an answered question, or is finished work that held one.
        is_finished: Whether a graph that is recorded only by its nodes got to its end.
        is_stopped: Whether it was cancelled while the job went on.
        stopped_after: For an effect or an awaited call that was so cancelled, the seconds that it had run.
        output_before: For a model's answer that began and did not end, the job's output count at that time.
    """

    input: str | None = None
    likeness = NO_LIKENESS
    end: Json = None
    attempts = 0
    in_doubt = is_binding = is_finished = is_stopped = False
    output_before: int | None = None
    stopped_after: float | None = None

    def __init__(self, address: Address) -> None:
        self.address = address
        self.children: dict[str, Entry] = {}
        #: At a fan-in, the sender of each chunk.
        self.senders: list[str] = []

    def walk(self, *, whole: bool = True) -> Iterator[Entry]:
        """Yield this entry and all those below it, or without `whole` only those that a replay must come to."""
        unvisited = [self]
        while unvisited:
            entry = unvisited.pop()
            if whole or not entry.is_stopped:
                yield entry
            if whole or not (entry.is_stopped or entry.end):
                unvisited += entry.children.values()

    def holds_binding(self) -> bool:
        """Return whether running this work afresh could repeat an effect, or misapply an answer."""
        return any(entry.is_binding for entry in self.walk())

    def forget(self) -> None:
        """Drop what was recorded here, for work that is done afresh."""
        self.children, self.end, self.is_finished, self.is_stopped = {}, None, False, False
        self.stopped_after = None


class History:
    """A job as its journal and its answers describe it. Values stay linked: `sequences.expand` gives their JSON.

    Raises:
        StorageError: The journal is damaged, or has a newer format.
    """

    def __init__(self, name: str, lines: Iterable[str], answers: dict[str, str]) -> None:
        self.answers = answers
        self.sequences = SharedSequences()
        self.root = Entry(())
        self.header: Json = None
        self.input_items: list[Json] = []
        self.input_has_ended = False
        self.output: list[Json] = []
        #: For each time that output was discarded: how many items were kept, and how many there were.
        self.discards: list[tuple[int, int]] = []
        #: The questions of the latest pause, answered or not, and all that were ever asked, by id.
        self.questions: list[Json] = []
        self.asked: dict[str, Json] = {}
        #: The latest `finished` or `failed` record, unless the job has paused since.
        self.ending: Json = None
        #: The entries of the model answers that have begun since the job was last called.
        self.open_answers: set[Entry] = set()
        #: The model turns of guards, by the fingerprint of their request.
        self.guard_turns: dict[str, deque[Json]] = {}
        #: The places where one model turn followed another under guards, as arguments of `TurnEnds.add`.
        self.turn_ends: set[tuple[str, str]] = set()
        for number, line in enumerate(lines, 1):
            with reporting_damage(f"record {number} of the job {name!r}"):
                record = json.loads(line)
                if number == 1 and record["format"] != FORMAT:
                    raise StorageError(
                        f"the job {name!r} has format {record['format']!r}; this release reads format {FORMAT}"
                    )
                address = record.pop("at", [])
                fields = {key: self.sequences.link(item) for key, item in record.items()}
                check_record(fields, address, is_first=number == 1)
                self._apply(fields["type"], self._entry(address), fields)
        # Found later, inside a tool, the damage would be taken for that tool's failure.
        for question_id in self.asked.keys() & answers.keys():
            with reporting_damage(f"an answer of the job {name!r}"):
                json.loads(answers[question_id])

    def _entry(self, address: Iterable[str]) -> Entry:
        entry = self.root
        for part in address:
            if (child := entry.children.get(part)) is None:
                child = entry.children[part] = Entry((*entry.address, part))
            entry = child
        return entry

    def _apply(self, kind: str, entry: Entry, record: dict[str, Any]) -> None:
        expand = self.sequences.expand
        match kind:
            case "job":
                self.header = record
            case "input":
                self.input_items += expand(record["items"])
                self.input_has_ended = record.get("ended", False)
            case "start":
                entry.input = record["input"]
                entry.likeness = Likeness.from_fields(
                    *expand([record.get("names", ""), record.get("traits", "")])
                )
            case "forget":
                entry.forget()
            case "effect":
                entry.attempts += 1
                entry.in_doubt = entry.is_binding = True
                entry.is_stopped, entry.stopped_after = False, None
            case "suspend":
                entry.in_doubt = False
            case "reopen":
                entry.end, entry.in_doubt = None, entry.attempts > 0
            case "end":
                entry.is_binding, entry.is_stopped, entry.stopped_after = entry.holds_binding(), False, None
                if "error" not in record:  # An effect that failed may be reopened, with what it had done.
                    entry.children = {}
                entry.end, entry.in_doubt, entry.output_before = record, False, None
                entry.input = record.get("input", entry.input)
                self.open_answers.discard(entry)
            case "graph_end":
                entry.is_finished, entry.is_stopped, entry.stopped_after = True, False, None
            case "stop":
                entry.is_stopped, entry.end = True, record if "items" in record else None
                entry.stopped_after = abs(float(record["seconds"])) if "seconds" in record else None
            case "text":
                entry.output_before = record["output"]
                self.open_answers.add(entry)
            case "guard_turn":
                self.guard_turns.setdefault(record["request"], deque()).append(record)
            case "turn_end":
                self.turn_ends.add((expand(record["text"]), expand(record["following"])))
            case "order":
                del entry.senders[record["from"] :]
                for sender, count in expand(record["senders"]):
                    entry.senders += [str(sender)] * count
            case "output":
                self.output += expand(record["items"])
            case "discard":
                self.discard(record["keep"])
            case "resume":
                for answer in self.open_answers:
                    answer.output_before = None
                self.open_answers.clear()
            case "question":
                self.asked[record["id"]] = question = expand(record)
                entry.is_binding |= question["id"] in self.answers
            case "paused":
                self.questions, self.ending = [self.asked[one] for one in expand(record["questions"])], None
            case "finished":
                self.questions, self.ending = [], record
            case "failed":
                self.ending = record
                if record["error"] == "GuardRejected":  # Calling the job again asks for a new verdict.
                    self.guard_turns.clear()
            case _:
                raise ValueError("unknown type")

    def discard(self, keep: int) -> None:
        """Drop the output that follows the first `keep` items."""
        self.discards.append((keep, len(self.output)))
        del self.output[keep:]
        for answer in self.open_answers:
            if answer.output_before is not None:
                answer.output_before = min(answer.output_before, keep)

    def valid_output(self) -> int:
        """Return how many output items came before the first model answer that was cut off."""
        cuts = (entry.output_before for entry in self.root.walk(whole=False))
        return min([len(self.output), *(count for count in cuts if count is not None)])

    def reader_keeps(self, count: int, discards_seen: int) -> int:
        """Return how many of a reader's `count` items still hold, if it knows of the first `discards_seen`."""
        for keep, length in self.discards[discards_seen:]:
            if keep < count <= length:
                count = keep
        return count

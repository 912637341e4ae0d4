"""A run's place in the journal: its address, what is recorded there, and the addresses of the work inside it."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from itertools import islice

from .history import Entry
from .identity import NO_LIKENESS, Likeness
from .supervisor import Supervisor
from .values import Json

_CLAIMED = ("call:", "ask:")
#: How many look-alike records a step is compared with, so that a replay takes linear time.
_MAX_CANDIDATES = 1000


class Place:
    """One address, as one call of the job uses it.

    Args:
        job: The job's supervisor.
        parent: The place of the enclosing run.
        entry: What earlier calls recorded here.
        digest: The fingerprint of the input, if that is a value.
    """

    def __init__(self, job: Supervisor, parent: Place | None, entry: Entry, digest: str | None) -> None:
        self._job, self._parent, self.entry, self.digest = job, parent, entry, digest
        #: Whether this call has added a record here or below.
        self.is_written = False
        #: For a step, digests of the data in the objects that it uses.
        self.likeness = NO_LIKENESS
        #: Whether it fits a record better than the earlier step that was given that record.
        self.was_mistaken = False
        #: By name and input, the traits of records that were given to steps with other traits, and how many agreed.
        self._guesses: dict[tuple[str, str | None], dict[frozenset[str], int]] = {}
        self._uses: dict[str, int] = {}
        self._unclaimed: dict[str, dict[str | None, _Unclaimed]] | None = None

    def add(self, kind: str, /, **fields: Json) -> None:
        """Put a record about this address in the next commit."""
        self._add_starts(is_needed=kind != "end")
        if kind == "end" and self.digest is not None:
            fields["input"] = self.digest
        self._job.writer.add(kind, self.entry.address, **fields)

    def _add_starts(self, is_needed: bool) -> None:
        """Record the inputs of this run and those around it, so that what follows is bound to them."""
        if self.is_written:
            return
        self.is_written = True
        if self._parent is not None:
            self._parent._add_starts(is_needed=True)
        if is_needed and self.digest not in (None, self.entry.input):
            self._job.writer.add("start", self.entry.address, input=self.digest, **self.likeness.as_fields())

    def fixed(self, edge: str, name: str, position: str, digest: str | None = None) -> Place:
        """Return the place of work whose `position` the engine decides. Repeats of one are numbered."""
        part = f"{edge}:{name}#{position}"
        self._uses[part] = count = self._uses.get(part, 0) + 1
        if count > 1:
            part += f"~{count}"
        entry = self.entry.children.get(part) or Entry((*self.entry.address, part))
        return Place(self._job, self, entry, digest)

    def claim(self, edge: str, name: str, digest: str | None, likeness: Likeness = NO_LIKENESS) -> Place:
        """Return the place of a call, a step or a question in the user's code.

        The user's tasks may come to them in any order, so this is the first unused place with the same input.
        Among several, it is the first that shares the most traits. It is never that of other objects.
        """
        prefix = f"{edge}:{name}"
        same_input = self._recorded(prefix).get(digest)
        if same_input is None or (entry := same_input.take_best_fit(likeness)) is None:
            self._uses[prefix] = number = self._uses.get(prefix, 0) + 1
            entry = Entry((*self.entry.address, f"{prefix}#{number}"))
        traits, recorded = likeness.traits, entry.likeness.traits
        place, shared = Place(self._job, self, entry, digest), len(traits & recorded)
        place.likeness = likeness
        guesses = self._guesses.get((prefix, digest), {})
        place.was_mistaken = any(
            len(traits & theirs) > max(agreed, shared) for theirs, agreed in guesses.items()
        )
        if shared < len(recorded):
            self._guesses.setdefault((prefix, digest), {}).setdefault(recorded, shared)
        return place

    def rivals(self) -> list[Entry]:
        """Return the recorded effects and answers beside this place that the same code has yet to come to."""
        if self._parent is None or not self._job.unreached:
            return []
        beside = self._parent.entry.children.items()
        return [one for part, one in beside if part.startswith(_CLAIMED) and one in self._job.unreached]

    def _recorded(self, prefix: str) -> dict[str | None, _Unclaimed]:
        if not self.entry.children:
            return {}
        if self._unclaimed is None:
            self._unclaimed = defaultdict(lambda: defaultdict(_Unclaimed))
            numbered = [
                (int(number), name, entry)
                for part, entry in self.entry.children.items()
                if part.startswith(_CLAIMED)
                for name, _, number in [part.rpartition("#")]
            ]
            for number, name, entry in sorted(numbered, key=lambda one: one[0]):
                self._unclaimed[name][entry.input].add(entry)
                self._uses[name] = number
        return self._unclaimed[prefix]


class _Unclaimed:
    """The unused records that have one name and input, in the order in which they were made."""

    def __init__(self) -> None:
        self._all: OrderedDict[Entry, None] = OrderedDict()
        self._by_names: dict[object, OrderedDict[Entry, None]] = defaultdict(OrderedDict)

    def add(self, entry: Entry) -> None:
        self._all[entry] = self._with_names_of(entry.likeness)[entry] = None

    def take_best_fit(self, likeness: Likeness) -> Entry | None:
        """Remove and return the record that is most like `likeness`, or None if all are of other objects."""
        entries = (likeness.names and self._with_names_of(likeness)) or self._all
        best = next(iter(entries), None)
        if best is not None and likeness not in (NO_LIKENESS, best.likeness):
            fitting = (
                one for one in islice(entries, _MAX_CANDIDATES) if not one.likeness.contradicts(likeness)
            )
            best = max(fitting, key=lambda one: len(likeness.traits & one.likeness.traits), default=None)
        if best is not None:
            del self._all[best], self._with_names_of(best.likeness)[best]
        return best

    def _with_names_of(self, likeness: Likeness) -> OrderedDict[Entry, None]:
        return self._by_names[frozenset(likeness.names.items())]

"""Writes each long list, text or dict as what it adds to an earlier one, so that a journal grows linearly.

All the sequences of a journal form one prefix tree. Node 0 is the empty sequence, and every element that is
written makes the next node. A sequence is written as runs: `[node, element, ...]` stands for the sequence that
ends at `node`, followed by the new elements. The reader numbers the nodes in the same order as the writer did.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import NamedTuple

from .values import Json

_SHORTEST_LIST = 4
_SHORTEST_DICT = 16
#: Text is cut into pieces of this many characters.
_PIECE = 256
#: The kinds of sequence, with the type that each expands to.
KINDS = {"text": str, "list": list, "dict": dict}


class LinkedSequence(NamedTuple):
    """A sequence that has been read, as the nodes at which its runs end."""

    kind: str
    ends: list[int]


def _key(element: Json) -> bytes:
    return blake2b(repr(element).encode(), digest_size=16).digest()


def _kinds_that_hold(element: Json) -> tuple[str, ...]:
    if type(element) is str:
        return ("list", "text")
    is_pair = type(element) is list and len(element) == 2 and type(element[0]) not in (list, dict)
    return ("list", "dict") if is_pair else ("list",)


class SharedSequences:
    """The prefix tree of one journal. Pass every old record through `link`, and every new one through `pack`."""

    def __init__(self) -> None:
        #: The parent and the element of each node that was read.
        self._read: list[tuple[int, Json]] = [(0, None)]
        #: For each of those nodes, the kinds of sequence that may end there.
        self._kinds: list[tuple[str, ...]] = [tuple(KINDS)]
        self._count = 1
        self._children: dict[tuple[int, bytes], int] = {}
        self._known: set[bytes] = set()

    def pack(self, data: Json) -> Json:
        """Return `data` as it is to be written. The result must reach the journal before any later one."""
        kind = type(data)
        if kind is str and len(data) > _PIECE:
            return self._runs("text", [data[at : at + _PIECE] for at in range(0, len(data), _PIECE)])
        if kind is list:
            return self._runs("list", data) if len(data) >= _SHORTEST_LIST else list(map(self.pack, data))
        if kind is dict and len(data) >= _SHORTEST_DICT:
            return self._runs("dict", list(map(list, data.items())))
        if kind is dict:
            return {key: self.pack(item) for key, item in data.items()}
        return data

    def _runs(self, kind: str, elements: list[Json]) -> Json:
        runs: list[list[Json]] = [[0]]
        node, follows_new = 0, False
        for element in elements:
            key = _key(element)
            is_known = key in self._known
            # A history may follow something that changes each time, such as a system turn.
            if follows_new and is_known and len(runs) == 1 and len(runs[0]) <= _SHORTEST_LIST:
                node = 0
                runs.append([0])
            follows_new = not is_known
            if (child := self._children.get((node, key))) is not None:
                node = runs[-1][0] = child
            else:
                runs[-1].append(self.pack(element))
                node = self._add(node, key)
        return {"$": "shared", kind: runs}

    def _add(self, parent: int, key: bytes) -> int:
        self._children[parent, key] = node = self._count
        self._count += 1
        self._known.add(key)
        return node

    def link(self, packed: Json) -> Json:
        """Take in what `pack` wrote. The result takes no more memory than that, and `expand` gives its data.

        Data that could not be expanded raises an error here, before any work depends on it.
        """
        if type(packed) is list:
            return list(map(self.link, packed))
        if type(packed) is not dict:
            return packed
        if packed.get("$") != "shared":
            return {key: self.link(item) for key, item in packed.items()}
        (kind,) = packed.keys() - {"$"}
        if kind not in KINDS:
            raise ValueError("a sequence is of an unknown kind")
        ends = []
        for node, *elements in packed[kind]:
            if not 0 <= node < self._count:
                raise ValueError("it refers to a sequence that was never written")
            for element in map(self.link, elements):
                self._read.append((node, element))
                data = self.expand(element)
                kinds = _kinds_that_hold(data)
                self._kinds.append(kinds if node == 0 or kinds == self._kinds[node] else ("list",))
                node = self._add(node, _key(data))
            if kind not in self._kinds[node]:
                raise ValueError("a sequence holds an element of the wrong type")
            ends.append(node)
        return LinkedSequence(kind, ends)

    def expand(self, linked: Json) -> Json:
        """Return the data that a result of `link` stands for."""
        kind = type(linked)
        if kind is list:
            return [item if type(item) is str else self.expand(item) for item in linked]
        if kind is dict:
            return {key: item if type(item) is str else self.expand(item) for key, item in linked.items()}
        if kind is not LinkedSequence:
            return linked
        elements = []
        for node in reversed(linked.ends):
            while node:
                node, element = self._read[node]
                elements.append(element)
        elements = self.expand(elements[::-1])
        return (
            "".join(elements)
            if linked.kind == "text"
            else dict(elements)
            if linked.kind == "dict"
            else elements
        )

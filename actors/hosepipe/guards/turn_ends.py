"""Finds the ends of a model's turns again, in text that work inside a run has passed around."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .boundaries import Boundary, join_pieces
from .escapes import find_escape_start, unescape
from .readings import Readings

_REMEMBERED = 12  # characters at the end of each turn
_LONGEST_SPELLING = 256  # of those characters, with escapes
#: What a node may have made of a paragraph break, once its escapes are decoded.
_GAP = r"\s|</?(?:p|br) ?/?>"
_BREAK = re.compile(rf"(?:{_GAP}){{1,64}}", re.IGNORECASE)
_UNFINISHED_BREAK = re.compile(rf"(?:{_GAP}){{0,64}}(?:</?[bpr]{{0,2}} ?/?)?\Z", re.IGNORECASE)
_SPACE = re.compile(r"[\s+]")
_UNUSUAL_SPACE = re.compile(r"[^\S ]| {2}")


class TurnEnds:
    """Remembers what the turns in one call ended with, before the paragraph break that followed each.

    A pipe gives its children and its parent plain text, in which that break may cut a secret in two. Put this
    first in a list of guards, and the others read the break as a `Boundary`. That still works after a node has
    escaped the text, changed its case, or written the break as other whitespace or as HTML.
    """

    def __init__(self) -> None:
        #: For each end, the characters that have followed its break. An empty one stands for any.
        self._ends: dict[str, set[str]] = {}
        self._lengths: set[int] = set()
        self._last_characters = ""
        #: Skips quickly to where a break may begin.
        self._candidates = re.compile("(?!)")

    def __bool__(self) -> bool:
        return bool(self._ends)

    def __call__(self) -> BreakMarker:
        """Return a guard for one text."""
        return BreakMarker(self)

    def add(self, turn: str, following: str) -> tuple[str, str]:
        """Remember the text of a turn that a paragraph break follows, and how the next turn begins.

        Returns:
            As much of each argument as another `TurnEnds` needs to find the same place.
        """
        turn, first = turn[-_LONGEST_SPELLING:], following[:1]
        end = unescape(turn).rstrip()[-_REMEMBERED:]
        if not (folded := _folded(_UNUSUAL_SPACE.split(end)[-1].lstrip())[-_REMEMBERED:]):
            return turn, first
        self._ends.setdefault(folded, set()).add("" if find_escape_start(first) else _folded(first)[:1])
        self._lengths.add(len(folded))
        if end[-1] not in self._last_characters:
            self._last_characters += end[-1] + folded[-1]
            self._candidates = re.compile(rf"[\s<](?<=(?i:[{re.escape(self._last_characters)}])[\s<])")
        return turn, first

    def find(self, decoded: str, start: int) -> Iterator[int]:
        """Yield each place, in a text with no escapes, where a turn ends and a break may begin."""
        for candidate in self._candidates.finditer(decoded, start):
            place = candidate.start()
            if any(self._ends_at(decoded, place)):
                yield place

    def is_break(self, gap: re.Match[str]) -> bool:
        """Return whether a gap, at a place that `find` has given, is the break after that turn.

        Prose is full of gaps, and a turn as short as `Sure` is also the end of `ensure`. So a gap that is not
        the break as it was written must follow a whole word, and lead to the next turn's first character.
        """
        first = _folded(gap.string[gap.end() : gap.end() + 1])[:1]
        return gap[0] == "\n\n" or any(
            self._ends[end] & {first, ""} and (len(end) == _REMEMBERED or not earlier[-1:].isalnum())
            for earlier, end in self._ends_at(gap.string, gap.start())
        )

    def _ends_at(self, decoded: str, place: int) -> Iterator[tuple[str, str]]:
        """Yield each remembered end that the text has before `place`, with a little of what precedes it."""
        before = _folded(decoded[max(place - _REMEMBERED, 0) : place])
        for length in self._lengths:
            if before[-length:] in self._ends:
                yield before[:-length], before[-length:]

    def may_be_in(self, text: str) -> bool:
        """Return whether a complete text may have a break after the end of a turn."""
        return any(self.find(unescape(text) if find_escape_start(text) else text, 0))


class BreakMarker:
    """Makes a `Boundary` of each break that follows one of `ends`."""

    def __init__(self, ends: TurnEnds) -> None:
        self._ends = ends
        self._before = self._held = ""

    def feed(self, text: str, ended: bool = False) -> str:
        """Take a chunk, and return it less any unfinished break or escape."""
        done, text = len(self._before), self._before + self._held + text
        if not self._ends:
            self._before = text[-_LONGEST_SPELLING:]
            return text[done:]
        readings = Readings(text, {}, ended)
        decoded = readings.decoded[0]
        pieces: list[str] = []
        end = decoded.limit
        for place in self._ends.find(decoded.text, decoded.index(done)):
            start = decoded.offset(place)
            if not ended and _UNFINISHED_BREAK.match(decoded.text, place):
                end = start
                break
            if start >= done and (found := _BREAK.match(decoded.text, place)) and self._ends.is_break(found):
                pieces += text[done:start], Boundary(text[start : (done := decoded.offset(found.end()))])
        end = max(end, done)
        self._before, self._held = text[readings.context_start(end, _REMEMBERED) : end], text[end:]
        return join_pieces([*pieces, text[done:end]])

    def finish(self) -> str:
        """Return the rest of the text."""
        return self.feed("", ended=True)


def _folded(text: str) -> str:
    """Return `text` in one spelling, whatever its case, and whichever whitespace or `+` it has for spaces."""
    # Folding alone would keep Turkish's dotless i apart from its capital.
    return _SPACE.sub(" ", text.upper().casefold())

"""Where one stretch of a model's words meets the next. Readers see the two both joined and apart."""

from __future__ import annotations

from collections.abc import Iterable

from ...errors import GuardRejected
from ...runs import Guard
from .matching import Redactor


class Stretch:
    """A turn's text, or unbroken thinking, on its way to `guards`. Its start is held until the seam is judged.

    `before` is the `tail()` of the stretch before it. If `joined`, the guards are still reading that text;
    otherwise they have released it, and begin anew.
    """

    def __init__(self, guards: Iterable[Guard], before: str, joined: bool) -> None:
        self._patterns = [guard for guard in guards if isinstance(guard, Redactor)]
        self._reach = max((pattern.reach for pattern in self._patterns), default=0)
        self._before, self._joined = before, joined
        self._said: list[str] = []
        self._holding = bool(before)
        self._wait = 0

    def feed(self, text: str) -> str:
        self._said.append(text)
        if not self._holding:
            return text
        self._wait -= len(text)
        return "" if self._wait > 0 else self._judge(ended=False)

    def finish(self) -> str:
        return self._judge(ended=True) if self._holding else ""

    def tail(self) -> str:
        return "".join([self._before, *self._said])[-self._reach :] if self._reach else ""

    def _judge(self, ended: bool) -> str:
        text, seam = "".join(self._said), len(self._before)
        head = text[: self._reach]
        ended |= len(text) > self._reach
        glued = self._matches(self._before + head, seam, ended)
        # A match that runs over the seam may swallow the start of another.
        horizon = max((end for start, end, _ in glued or () if start < seam < end), default=seam)
        parted = self._matches(f"{self._before}\n{head}", horizon + 1, ended)
        if glued is None or parted is None:
            self._said, self._wait = [text], len(text) // 8  # So that a long match is not scanned too often.
            return ""
        self._holding = False
        # From here on, both are counted in the glued text. The trial break itself was never said.
        parted = [
            (start - (start > seam), end - (end > seam), one)
            for start, end, one in parted
            if not start <= seam < end or one.matches_at_edge(self._before, head)
        ]
        if not self._joined:
            return self._without_overhang(text, glued, parted)
        glued, parted = _as_chained(glued), _as_chained(parted)
        if _covered(parted) <= _covered(glued):
            return text
        if not _covered(glued) <= _covered(parted):
            raise GuardRejected("two matches overlap at the end of a turn, and only one could be replaced")
        self._before += "\n"
        return f"\n{text}"

    def _matches(self, text: str, seam: int, ended: bool) -> list[_Match] | None:
        """Those that the seam may have made or spoilt, or None while more text could change them."""
        found = []
        for pattern in self._patterns:
            if (spans := pattern.spans_until(text, seam, ended)) is None:
                return None
            found += [(start, end, pattern) for start, end in spans]
        return found

    def _without_overhang(self, text: str, glued: list[_Match], parted: list[_Match]) -> str:
        """Replace the rest of a match that began in released text, unless new guards will find it too."""
        seam, found_anyway = len(self._before), _covered(parted)
        for start, end, pattern in sorted(glued, key=lambda match: -match[1]):
            if start < seam < end and not found_anyway.issuperset(range(seam, end)):
                replacement = pattern.replacement_at(self._before + text[: self._reach], start)
                # What is left of a match whose start went with it would no longer be recognised.
                end = max(other_end for other_start, other_end, _ in glued + parted if other_start < end)
                return replacement + text[end - seam :]
        return text


_Match = tuple[int, int, Redactor]


def _as_chained(matches: list[_Match]) -> list[_Match]:
    """Guards run in order, so a match is spoilt where an earlier guard has replaced a part of it."""
    kept: list[_Match] = []
    replaced: set[int] = set()
    for start, end, pattern in matches:
        if replaced.isdisjoint(range(start, end)):
            replaced.update(range(start, end))
            kept.append((start, end, pattern))
    return kept


def _covered(matches: list[_Match]) -> set[int]:
    return {position for start, end, _ in matches for position in range(start, end)}

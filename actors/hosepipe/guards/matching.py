"""Guards that find a regular expression's matches in a stream, as `re` would in the whole text."""

from __future__ import annotations

import re
from collections.abc import Callable

import attrs

from ..errors import ConfigurationError, GuardRejected
from .boundaries import Boundary, Replacement, is_mark, join_pieces, pieces_of, plain
from .escapes import find_escape_start
from .findings import Finding, Overlap, find, overlaps, without_touching_words
from .json_text import JsonPosition
from .patterns import READY_PATTERNS, CheckedPattern
from .probe import Check, Probe, probe_for
from .protocol import rejection
from .quotes import OpenQuotes
from .readings import Readings

Replace = Callable[[re.Match[str]], str]

_MAX_LENGTH = 100_000
# Each mark in the window adds readings of all of it, so the limit is on marks times characters.
_MAX_SCAN_SIZE = 250_000
_ALWAYS_ALLOWED_MARKS = 10
# Much held text must grow by an eighth between scans, and a window with many readings must double unless it
# is small. That keeps the total time linear.
_ALWAYS_SCAN_BELOW = 512
_ALWAYS_SCAN_BELOW_READINGS = 6
_SMALL_WINDOW = 64
_PLACEHOLDER = "\0"


def redact(
    pattern: str | re.Pattern[str], replacement: str | Replace = "[redacted]", max_length: int = _MAX_LENGTH
) -> Redactor:
    """Return a guard that replaces matches, and holds back only text that may be part of one.

    It gives what `re.sub` gives on the whole text. It also replaces matches that are escaped, or that touch
    or cross the end of a turn.

    Args:
        pattern: A regular expression.
        replacement: A template or a function, as for `re.sub`. A function may rely on its match's groups, but
            not on its positions or its `string`.
        max_length: The guard raises `GuardRejected` when a match, or text that could still become one, is
            longer than this.

    Raises:
        ConfigurationError: An argument is not valid.
    """
    if callable(replacement):
        return Redactor(_rule(pattern, max_length, replacement))
    rule = _rule(pattern, max_length, lambda match: match.expand(replacement))
    try:
        rule.probe.pattern.sub(replacement, "")
    except (re.error, IndexError, TypeError) as error:
        raise ConfigurationError(f"the replacement is not valid: {error}") from error
    return Redactor(rule)


def stop_on(pattern: str | re.Pattern[str], max_length: int = _MAX_LENGTH) -> Redactor:
    """Return a guard that raises `GuardRejected` at the first match, and releases no part of it.

    Args:
        pattern: A regular expression. It matches wherever it would for `redact`.
        max_length: The guard also raises when text that could still become a match is longer than this.

    Raises:
        ConfigurationError: An argument is not valid.
    """
    return Redactor(_rule(pattern, max_length, _stop))


def _stop(match: re.Match[str]) -> str:
    raise rejection("the text matched a forbidden pattern")


@attrs.frozen
class _Rule:
    probe: Probe
    check: Check | None
    replace: Replace
    max_length: int
    max_held: int  # a match, and the text after it that the pattern looks at
    is_ready: bool  # it is one of the ready patterns


def _rule(pattern: str | re.Pattern[str], max_length: int, replace: Replace) -> _Rule:
    if max_length < 1:
        raise ConfigurationError(f"max_length must be at least 1, not {max_length}")
    source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    if not isinstance(source, str):
        raise ConfigurationError(
            f"a pattern must be a str, or one compiled by re, not {type(pattern).__name__}"
        )
    try:
        probe = probe_for(re.compile(pattern))
    except re.error as error:
        raise ConfigurationError(f"the pattern is not valid: {error}") from error
    check = source.check if isinstance(source, CheckedPattern) else None
    max_held = max_length + min(probe.ahead, max_length)
    return _Rule(probe, check, replace, max_length, max_held, source in READY_PATTERNS)


class Redactor:
    """The guard that `redact` and `stop_on` return.

    It scans a window: a little released text, for the pattern to look back on, and then the held text.
    """

    def __init__(self, rule: _Rule) -> None:
        self._rule = rule
        self._window = ""
        self._marks: dict[int, str] = {}  # what each placeholder in the window stands for
        self._start = 0  # where the held text starts in the window
        self._room = rule.max_held + 1  # this many more characters could take the held text over its limit
        self._unscanned: list[str] = []
        self._wait = 0  # characters still to come before the next scan
        self._json, self._quotes = JsonPosition(), OpenQuotes()

    def __deepcopy__(self, memo: object) -> Redactor:
        return Redactor(self._rule)

    def feed(self, text: str) -> str:
        """Take a chunk, and return the text that no match can include any more."""
        if type(text) is str and not self._wait and len(text) <= self._room:
            self._window += text
            return self._scan()
        released: list[str] = []
        for piece in pieces_of(text):
            if self._keeps_as_mark(piece):
                self._add_mark(piece)
                released += pieces_of(self._add(_PLACEHOLDER))
                continue
            # A scan whenever the limit could be passed makes it apply to the same texts however they are cut.
            done = 0
            while done < len(piece):
                part = piece[done : done + self._room]
                released += pieces_of(self._add(part))
                done += len(part)
        return join_pieces(released)

    def finish(self) -> str:
        """End the text, and return the rest of it."""
        self._catch_up()
        return self._scan_readings(ended=True)

    def surely_passes(self, text: str) -> bool:
        """Return whether one quick search shows that a complete text would be released unchanged."""
        rule = self._rule
        return len(text) <= rule.max_length and not (find_escape_start(text) or rule.probe.search(text, 0))

    def _keeps_as_mark(self, piece: str) -> bool:
        """Return whether a piece is to be a mark in the window, and not plain text.

        Within one turn, only a ready pattern looks behind a replacement: a user's own may rely on the order of
        the guards. It does not if the replacement itself has a match, since a mark is hidden only as a whole.
        """
        if isinstance(piece, Replacement) and not piece.crosses_boundary:
            return self._rule.is_ready and not self._rule.probe.search(piece, 0)
        return is_mark(piece)

    def _add_mark(self, mark: str) -> None:
        self._catch_up()
        if (
            len(self._marks) >= _ALWAYS_ALLOWED_MARKS
            and len(self._marks) * len(self._window) > _MAX_SCAN_SIZE
        ):
            raise rejection(f"a possible match ran across too many turns ({len(self._marks)})")
        self._marks[len(self._window)] = mark

    def _add(self, text: str) -> str:
        self._unscanned.append(text)
        self._room -= len(text)
        self._wait -= len(text)
        if self._wait > 0 and self._room > 0:
            return ""
        self._catch_up()
        self._wait = 0
        return self._scan()

    def _catch_up(self) -> None:
        self._window += "".join(self._unscanned)
        self._unscanned.clear()

    def _scan(self) -> str:
        """Release what is decided. The usual window, with one reading and no match, is handled here."""
        window, probe = self._window, self._rule.probe
        if self._marks or find_escape_start(window):
            return self._scan_readings(ended=False)
        first = probe.search_rewritten(window, self._start)
        assert first is not None  # A probe always matches at the end.
        undecided, end = first.span()
        if end < len(window):
            return self._scan_readings(ended=False)
        released = window[self._start : undecided]
        self._quotes.advance(released)
        if self._json.may_be_json:
            self._json.advance(released)
        if (
            self._rule.replace is _stop
            and probe.monotonic
            and (match := probe.pattern.match(window, undecided))
        ):
            _stop(match)
        self._hold(undecided - probe.behind, undecided, end - undecided)
        return released

    def _scan_readings(self, ended: bool) -> str:
        rule = self._rule
        readings = Readings(self._window, self._marks, ended)
        findings, decided = find(rule.probe, rule.check, readings, self._start, self._marks)
        released: list[str] = []
        self._replace_all(findings, released)
        released += self._advance(decided)
        decoded = readings.decoded[0]
        held = len(decoded.text) - decoded.index(decided)
        self._hold(readings.context_start(decided, rule.probe.behind), decided, held)
        if len(readings.all) >= _ALWAYS_SCAN_BELOW_READINGS and len(self._window) >= _SMALL_WINDOW:
            self._wait = len(self._window)
        return join_pieces(released)

    def _hold(self, keep_from: int, start: int, held: int) -> None:
        """Keep the window from `keep_from` on. The text from `start` on is undecided, and `held` long."""
        self._room = self._rule.max_held + 1 - held
        if self._room <= 0:
            raise self._too_long()
        if held >= _ALWAYS_SCAN_BELOW:
            self._wait = (len(self._window) - start) // 8
        if keep_from > 0:
            self._window = self._window[keep_from:]
            start -= keep_from
            if self._marks:
                self._marks = {at - keep_from: mark for at, mark in self._marks.items() if at >= keep_from}
        self._start = start

    def _replace_all(self, findings: list[Finding], released: list[str]) -> None:
        """Release the window as far as the last finding, with one replacement for those that overlap."""
        waiting = overlaps(findings)[::-1]
        while waiting:
            overlap = waiting.pop()
            if level := overlap.findings[0].escape_level:
                released += self._advance(overlap.start)
                if max(self._quotes.depth, self._json.in_string) >= level:
                    waiting += overlaps(overlap.findings[1:])[::-1]
                    continue
            longest = max(overlap.findings, key=lambda one: (one.end - one.start, not one.restored))
            secret = self._marks and without_touching_words(longest, overlap, self._window, self._marks)
            # A function may let a match pass, but not the others.
            if (secret and self._is_hidden(secret)) or not self._is_hidden(longest):
                waiting += overlaps(one for one in overlap.findings if one is not longest)[::-1]
            else:
                released += self._advance(overlap.start)
                released += self._replace(overlap, None if longest.restored else longest.replacement)

    def _is_hidden(self, finding: Finding) -> bool:
        """Work out a finding's replacement, once, and return whether it differs from the match."""
        if finding.replacement is None:
            if len(finding.match[0]) > self._rule.max_length:
                raise self._too_long()
            finding.replacement = self._rule.replace(finding.match) or ""
        return finding.replacement != finding.match[0]

    def _replace(self, overlap: Overlap, replacement: str | None) -> list[str]:
        """Move past an overlap, and return its replacement, followed by the boundaries that were in it."""
        source = self._window[overlap.start : overlap.end]
        following = self._window[overlap.end : overlap.end + 1]
        fitted = replacement and self._json.fit(replacement, source, following)
        pieces = self._advance(overlap.end)
        if fitted is None:
            # A template could bring back what an earlier guard hid, so that guard's replacement is widened.
            fitted = "".join(piece for piece in pieces if isinstance(piece, Replacement))
        if not (self._rule.is_ready or any(map(is_mark, pieces))):
            return [plain(fitted)]
        marked = Replacement(fitted)
        marked.original = [
            part
            for piece in pieces
            for part in (piece.original if isinstance(piece, Replacement) else [piece])
        ]
        return [marked, *(piece for piece in pieces if isinstance(piece, Boundary))]

    def _advance(self, end: int) -> list[str]:
        """Move the start of the held text to `end`, and return the pieces that it has passed."""
        pieces: list[str] = []
        for offset, mark in self._marks.items():
            if self._start <= offset < end:
                pieces += self._window[self._start : offset], mark
                self._start = offset + 1
        pieces.append(self._window[self._start : end])
        self._start = end
        for piece in pieces:
            self._quotes.advance(piece)
            if isinstance(piece, Boundary) and not piece.strip("\n"):
                self._json = JsonPosition()  # JSON may follow a turn of prose.
            elif self._json.may_be_json:
                self._json.advance(piece)
        return pieces

    def _too_long(self) -> GuardRejected:
        return rejection(f"a possible match outgrew max_length ({self._rule.max_length} characters)")

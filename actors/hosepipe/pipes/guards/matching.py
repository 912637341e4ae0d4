"""Guards that find a regular expression's matches in a stream, as `re` would in the whole text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

from ...errors import ConfigurationError, GuardRejected
from .probe import Probe, probe_for

Replacement = str | Callable[[re.Match[str]], str]

_ALWAYS_SCAN_BELOW = 512  # held characters; beyond this, they must grow by an eighth between scans


def redact(
    pattern: str | re.Pattern[str], replacement: Replacement = "[redacted]", max_length: int = 256
) -> Redactor:
    """A guard that gives what `re.sub` gives on the whole text, and holds back only what may be in a match.

    Raises `GuardRejected` when a match, or text that could still become one, outgrows `max_length`. A
    replacement function may rely on its match's groups, but not on its positions or its `string`.
    """
    probe = _checked(pattern, max_length)
    if callable(replacement):
        return Redactor(probe, max_length, replacement)
    try:
        probe.pattern.sub(replacement, "")
    except (re.error, IndexError, TypeError) as error:
        raise ConfigurationError(f"the replacement is not valid: {error}") from error
    return Redactor(probe, max_length, lambda match: match.expand(replacement))


def stop_on(pattern: str | re.Pattern[str], max_length: int = 256) -> Redactor:
    """A guard that raises `GuardRejected` at the first match, no part of which is ever released."""
    return Redactor(_checked(pattern, max_length), max_length, _stop)


def _stop(match: re.Match[str]) -> str:
    raise GuardRejected("the text matched a forbidden pattern")


def _checked(pattern: str | re.Pattern[str], max_length: int) -> Probe:
    if max_length < 1:
        raise ConfigurationError(f"max_length must be at least 1, not {max_length}")
    if not isinstance(pattern.pattern if isinstance(pattern, re.Pattern) else pattern, str):
        raise ConfigurationError(
            f"a pattern must be a str, or one compiled by re, not {type(pattern).__name__}"
        )
    try:
        return probe_for(re.compile(pattern))
    except re.error as error:
        raise ConfigurationError(f"the pattern is not valid: {error}") from error


class Redactor:
    """Scans a window: a little released text, for the pattern to look back on, and then the held text."""

    def __init__(self, probe: Probe, max_length: int, replace: Callable[[re.Match[str]], str]) -> None:
        self._probe = probe
        self._max_length = max_length
        self._replace = replace
        self._max_held = max_length + min(probe.ahead, max_length)
        #: How far from a place the text can matter to the matches around it.
        self.reach = 2 * (self._max_held + probe.behind)
        self._stops_early = replace is _stop and probe.monotonic
        self._window = ""
        self._start = 0  # where the held text starts in the window
        self._empty_done = False  # an empty match at `_start` has been replaced already
        self._unscanned: list[str] = []
        self._wait = 0  # characters still to come before the next scan

    def __deepcopy__(self, memo: object) -> Redactor:
        return Redactor(self._probe, self._max_length, self._replace)

    def feed(self, text: str) -> str:
        if self._wait:
            self._unscanned.append(text)
            self._wait = max(self._wait - len(text), 0)
            return "" if self._wait else self._catch_up()
        if len(self._window) - self._start + len(text) <= self._max_held:
            return self._scan(text)
        # Never more than one character too many at a time: that bounds the cost of a scan, and makes
        # the limit apply to the same texts however they are cut.
        released = []
        done = 0
        while done < len(text):
            room = self._max_held + 1 - (len(self._window) - self._start)
            released.append(self._scan(text[done : done + room]))
            done += room
        return "".join(released)

    def finish(self) -> str:
        released = self._catch_up() + self._substitute(None)
        released += self._window[self._start :]
        self._start = len(self._window)
        return released

    def spans_until(self, text: str, place: int, ended: bool) -> list[tuple[int, int]] | None:
        """The matches in `text` that begin before `place` or look back at it; None if they are undecided."""
        spans = []
        for match in (self._probe.pattern if ended else self._probe.rewritten).finditer(text):
            if match.start() >= place + self._probe.behind:
                break
            if match.end() == len(text) and not ended:
                return None
            spans.append(match.span())
        return spans

    def matches_at_edge(self, before: str, after: str) -> bool:
        """Whether a match ends `before` or begins `after`, each taken as a text of its own."""
        pattern = self._probe.pattern
        return bool(pattern.match(after)) or any(
            match.end() == len(before) for match in pattern.finditer(before)
        )

    def replacement_at(self, text: str, start: int) -> str:
        match = self._probe.pattern.match(text, start)
        if match is None or len(match[0]) > self._max_length:
            raise self._too_long()
        return self._replace(match)

    def _catch_up(self) -> str:
        text = "".join(self._unscanned)
        self._unscanned.clear()
        self._wait = 0
        return self.feed(text)

    def _scan(self, text: str) -> str:
        window = self._window = self._window + text
        probe = self._probe
        first = probe.rewritten.search(window, self._start)
        assert first is not None  # a probe always matches at the end
        undecided, end = first.span()
        if end == len(window):
            released = window[self._start : undecided]
        else:
            released, undecided = self._scan_matches()
        if undecided > self._start:
            self._empty_done = False
        held = len(window) - undecided
        if self._stops_early and held and (match := probe.pattern.search(window, undecided)):
            _stop(match)
        if held > self._max_held:
            raise self._too_long()
        self._wait = min(held // 8, self._max_held + 1 - held) if held >= _ALWAYS_SCAN_BELOW else 0
        if undecided > probe.behind:
            self._window = window[undecided - probe.behind :]
            undecided = probe.behind
        self._start = undecided
        return released

    def _scan_matches(self) -> tuple[str, int]:
        """The text up to the first undecided place, with its matches replaced, and that place."""
        decided = 0
        for probed in self._probe.rewritten.finditer(self._window, self._start):
            if probed.end() == len(self._window):
                break
            decided += 1
        released = self._substitute(decided)
        return released + self._window[self._start : probed.start()], probed.start()

    def _substitute(self, count: int | None) -> str:
        """Replace `count` matches, or all, and release the text as far as the last."""
        pieces = []
        for match in itertools.islice(self._probe.pattern.finditer(self._window, self._start), count):
            start, end = match.span()
            if end - start > self._max_length:
                raise self._too_long()
            if not (self._empty_done and end == self._start):
                pieces += [self._window[self._start : start], self._replace(match)]
            self._start, self._empty_done = end, start == end
        return "".join(pieces)

    def _too_long(self) -> GuardRejected:
        return GuardRejected(f"a possible match outgrew max_length ({self._max_length} characters)")

"""Searches all the readings of a source, and maps the matches to spans of the source."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping

import attrs

from .boundaries import Boundary, Replacement
from .probe import Check, Probe
from .readings import Readings
from .words import is_first_word, is_last_word

_LETTER_ESCAPE = re.compile(r"\\+[bfnrt]")


@attrs.define
class Finding:
    """A match in one reading, and the span of the source that must be hidden for it."""

    start: int
    end: int
    match: re.Match[str]
    restored: bool  # the match holds text that an earlier guard has replaced
    has_separator: bool  # the match holds the separator between two turns
    #: If it begins with the `n` of what may be the escape `\n`, how many levels of quotes make it one.
    escape_level: int = 0
    #: What the guard gives for the match, once it has been asked.
    replacement: str | None = None


@attrs.define
class Overlap:
    """Findings that overlap, and the span that they cover together."""

    start: int
    end: int
    findings: list[Finding]


def find(
    probe: Probe, check: Check | None, readings: Readings, start: int, marks: Mapping[int, str]
) -> tuple[list[Finding], int]:
    """Search the source from `start` on.

    Returns:
        The findings that no further text can change, and the offset up to which the source is decided. That
        offset is inside no match and no escape of any reading, so the next search can begin there.
    """
    shown = readings.all[0]
    decided = shown.limit
    found: dict[tuple[int, int, str], Finding] = {}
    for reading in readings.all:
        matches, undecided = probe.scan(reading.text, reading.index(start), reading.ended, check)
        if not reading.ended:
            decided = min(decided, reading.offset(undecided))
        for match in matches:
            if match[0] or reading is shown:
                first = reading.offset(match.start())
                end = reading.ends[match.end() - 1] if match[0] else first
                offsets = reading.starts[match.start() : match.end()] if marks else ()
                has_separator = any(isinstance(marks.get(offset), Boundary) for offset in offsets)
                finding = Finding(first, end, match, reading.restored, has_separator)
                found.setdefault((first, end, match[0]), finding)

    decided = readings.escape_around(decided)[0]
    for first, end, _ in sorted(found, reverse=True):
        if first < decided < end:
            decided = readings.escape_around(first)[0]
    findings = [finding for finding in found.values() if finding.start < decided or shown.ended]
    if marks:
        findings = [finding for finding in findings if _trim_marks(finding, marks)]
    if len(readings.all) > 1:
        findings = _with_whole_escapes(findings, readings)
    return findings, max(decided, start)


def overlaps(findings: Iterable[Finding]) -> list[Overlap]:
    """Group the findings that overlap, in the order of the source."""
    groups: list[Overlap] = []
    for finding in sorted(findings, key=lambda finding: (finding.start, finding.end)):
        if groups and finding.start < groups[-1].end:
            groups[-1].end = max(groups[-1].end, finding.end)
            groups[-1].findings.append(finding)
        else:
            groups.append(Overlap(finding.start, finding.end, [finding]))
    return groups


def without_touching_words(
    finding: Finding, overlap: Overlap, source: str, marks: Mapping[int, str]
) -> Finding | None:
    """Return the match in `overlap` that is `finding` less a word in the turn before or after it, if any."""
    inside = [at for at in marks if finding.start < at < finding.end and isinstance(marks[at], Boundary)]
    # A pattern that takes in the separator, or any line break, means to go past it.
    if not inside or finding.has_separator or "\n" in finding.match[0]:
        return None
    starts, ends = [finding.start], [finding.end]
    if is_last_word(source[finding.start : inside[0]]):
        starts.append(inside[0] + 1)
    if is_first_word(source[inside[-1] + 1 : finding.end]):
        ends.append(inside[-1])
    shorter = [
        one
        for one in overlap.findings
        if one.start in starts and one.end in ends and one.end - one.start < finding.end - finding.start
    ]
    return min(shorter, key=lambda one: one.end - one.start, default=None)


def _trim_marks(finding: Finding, marks: Mapping[int, str]) -> bool:
    """Take the separators off a finding's ends, and return whether it still has anything to hide."""
    if not finding.match[0]:
        return True
    while finding.start < finding.end and isinstance(marks.get(finding.start), Boundary):
        finding.start += 1
    while finding.start < finding.end and isinstance(marks.get(finding.end - 1), Boundary):
        finding.end -= 1
    span = range(finding.start, finding.end)
    if finding.restored:
        return len(span) > 1 and any(isinstance(marks.get(offset), Replacement) for offset in span)
    return bool(span)


def _with_whole_escapes(findings: list[Finding], readings: Readings) -> list[Finding]:
    r"""Widen each finding that splits an escape, or drop it if the escape explains it.

    As it is written, `\nkim@example.org` holds an address that begins with `n`. That finding is dropped,
    because a decoded reading hides all of it but the escape. So are the digits inside `\u00e9`.
    But the backslash may be only a backslash, so such a finding is kept with its `escape_level`.
    """
    whole, splitting = [], []
    for finding in findings:
        first, last = readings.escape_around(finding.start), readings.escape_around(finding.end)
        if (first[0], last[1]) == (finding.start, finding.end):
            whole.append(finding)
        elif first[1] < last[0]:
            splitting.append((finding, first, last))
    hidden = overlaps(whole) if splitting else []
    for finding, first, last in splitting:
        index = bisect_right(hidden, first[1], key=lambda overlap: overlap.start)
        if not index or hidden[index - 1].end < last[0]:
            whole.append(attrs.evolve(finding, start=first[0], end=last[1]))
        elif finding.start == first[1] - 1 and _LETTER_ESCAPE.fullmatch(readings.source, *first):
            level = (finding.start - first[0]).bit_length()
            whole.append(attrs.evolve(finding, end=last[0], escape_level=level))
    return whole

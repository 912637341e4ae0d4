"""Tells a word that only touches a secret, across the end of a turn, from a piece of that secret.

`look` before `kim@example.org` and `ki` before `m@example.org` have the same shape, so only a list can tell
them apart. Whatever is in doubt stays hidden.
"""

from __future__ import annotations

import re

#: Words with which a turn is likely to end or begin. None is a common name.
_COMMON = """
    about above account accounts address addresses after again ahead all along already alright also an and
    another answer any anything are around as ask asking at available away back be because been before being
    below best better both briefly but by calendar call calling can carefully certainly check checked checking
    code confirm confirmed confirming contact contacts correct could course customer customers data database
    detail details did directly directory do document documents does doing done down each else email emails
    entry everything fetch fetched fetching file files find finding first following follows for found from
    further get getting give go going good got great had has have help here hold how however if immediately
    in information inside instead into investigate is issue it item items its just key keys know last later
    latest let like list log logs look looked looking lookup me message messages minute moment more my name
    need needed next not now number of off ok okay on once one only open or order orders other our out over
    owner person please problem profile query question quick quickly read reading ready record records request
    result results retrieve retrieving review right run running search searched searching sec second see send
    sending sent settings shortly should so some something soon status still sure system team thanks that the
    their them then there these they thing things think thinking this those through ticket time to today token
    too tool tools try trying under up update us use used user users using verify verifying via wait waiting
    want was way we well were what when where which while who why with within work working would yes yet you
    your yours
"""
_COMMON_WORDS = frozenset(_COMMON.split())
_WORD = re.compile(r"([^\W\d_]{1,20})(?:['\u2019](?:s|d|m|ll|re|ve))?[.,:;!?\u2026]*")
_VOWEL = re.compile(r"[aeiouy\u00c0-\uffff]", re.IGNORECASE)


def is_last_word(text: str) -> bool:
    """Return whether `text`, at the end of a turn, is surely a word and not the start of a secret."""
    match = _WORD.fullmatch(text)
    return match is not None and match[1][0].lower() + match[1][1:] in _COMMON_WORDS


def is_first_word(text: str) -> bool:
    """Return whether `text`, at the start of a turn, is a common word or the first word of a sentence."""
    if (match := _WORD.fullmatch(text)) is None:
        return False
    word = match[1]
    return word in _COMMON_WORDS or word == "OK" or (word.istitle() and bool(_VOWEL.search(word)))

"""Lets guards read JSON. An escape can hide a secret, or look like its first letter: `\\nkim@example.org`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from ...runs import GuardSpec, guard_text

_TOKEN = re.compile(r'\\u[0-9a-fA-F]{4}|\\(?:u[0-9a-fA-F]{0,3})?\Z|\\.|["\x00-\x1f]', re.DOTALL)


class _Rewriter:
    """Rewrites escapes and control characters inside JSON strings. Text that is not JSON passes unchanged."""

    def __init__(self) -> None:
        self._is_json: bool | None = None
        self._in_string = False
        self._held = ""

    def feed(self, text: str) -> str:
        if self._is_json is None and (start := text.lstrip()[:1]):
            self._is_json = start in '{["`'
        if not self._is_json:
            return text
        text, self._held = self._held + text, ""
        return _TOKEN.sub(self._token, text)

    def finish(self) -> str:
        return self._held

    def _token(self, match: re.Match[str]) -> str:
        token = match[0]
        if token == '"':
            self._in_string = not self._in_string
        elif token == "\\" or (
            token.startswith("\\u") and len(token) < 6 and match.end() == len(match.string)
        ):
            self._held = token
            return ""
        elif self._in_string:
            return self._rewrite(token)
        return token

    def _rewrite(self, token: str) -> str:
        raise NotImplementedError


class _Unescape(_Rewriter):
    def _rewrite(self, token: str) -> str:
        try:
            character: str = json.loads(f'"{token}"')
        except ValueError:
            return token
        # These stay escaped, so that the strings can still be found afterwards.
        return (
            f"\\{character}"
            if character in '"\\'
            else token
            if "\ud800" <= character <= "\udfff"
            else character
        )


class _Escape(_Rewriter):
    def _rewrite(self, token: str) -> str:
        return json.dumps(token)[1:-1] if len(token) == 1 else token


def through_json(guards: Sequence[GuardSpec]) -> tuple[GuardSpec, ...]:
    """`guards`, made to see the characters that a JSON text stands for."""
    return (_Unescape, *guards, _Escape) if guards else ()


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


async def guard_result(guards: Sequence[GuardSpec], text: str) -> str:
    """Guard a whole text that may be JSON. One that the guards leave alone keeps its spelling."""
    if not guards:
        return text
    if not _is_json(text):
        return await guard_text(guards, text)
    guarded = await guard_text(through_json(guards), text)
    return text if guarded == await guard_text((_Unescape, _Escape), text) else guarded

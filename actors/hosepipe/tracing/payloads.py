"""What a trace may say of an input or an output: its size, its keyed hash and, if asked, its redacted text."""

from __future__ import annotations

import hmac
import json
import re
from collections.abc import Callable, Coroutine
from copy import deepcopy
from typing import Any, TypeAlias

from ..errors import ConfigurationError
from ..events import Message, as_messages, to_text
from ..runs import Guard

Redactor: TypeAlias = Callable[[str], str] | Guard

#: In characters. A longer payload is dropped whole: cutting it could leave half a secret, which no redactor knows.
LONGEST_PAYLOAD = 64 * 1024

_BETWEEN_QUOTES = re.compile(r'(?:[^"\\\x00-\x1f]|\\.)++')


class Payload:
    """One side of a run, taken in piece by piece. For text, the result does not depend on where it is cut."""

    def __init__(self, key: bytes, keep: bool) -> None:
        self._hash = hmac.new(key, digestmod="sha256")
        self._pieces: list[str] | None = [] if keep else None
        self._room = LONGEST_PAYLOAD
        self._conversation: list[Message] | None = None
        self.keep = keep
        #: In bytes of UTF-8, or of JSON for what is not text. None if an item has no such form.
        self.size: int | None = 0

    def add(self, item: Any) -> None:
        if self.size is None:
            return
        try:
            text = item if isinstance(item, str) else to_text(item)
        except Exception:
            self.size = self._pieces = None
            return
        data = item if isinstance(item, bytes) else text.encode("utf-8", "surrogatepass")
        self._hash.update(data)
        self.size += len(data)
        if self._pieces is not None and text:
            self._room -= len(text)
            self._pieces.append(text)
            if self._room < 0:
                self._pieces = None

    def add_prompt(self, prompt: Any) -> None:
        self.add(prompt)
        if self._pieces is not None:
            self._conversation = as_messages(prompt)

    @property
    def hash(self) -> str | None:
        return None if self.size is None else self._hash.hexdigest()

    @property
    def is_whole(self) -> bool:
        return self._pieces is not None

    def text(self, redactor: Redactor) -> str:
        return _redacted("".join(self._pieces or ()), redactor)

    def messages(self, redactor: Redactor) -> str:
        """A pipe's prompt or answer in the JSON form of the GenAI conventions, with the text parts alone."""
        turns = self._conversation or [Message("assistant", "".join(self._pieces or ()))]
        return json.dumps(
            [
                {"role": turn.role, "parts": [{"type": "text", "content": _redacted(turn.text, redactor)}]}
                for turn in turns
            ],
            ensure_ascii=False,
        )


def check_redactor(redactor: object) -> None:
    if not (callable(redactor) or isinstance(redactor, Guard)):
        raise ConfigurationError(
            "capturing payloads needs a redactor: a function from text to text, or a guard such as redact(EMAIL)"
        )


def _redacted(text: str, redactor: Redactor) -> str:
    """An escape can hide a secret, so JSON strings are first redacted decoded, wherever they are in `text`."""

    def redact_decoded(match: re.Match[str]) -> str:
        try:
            decoded = json.loads(f'"{match[0]}"') if "\\" in match[0] else None
        except ValueError:
            return match[0]
        if decoded is None or (safe := _redacted(decoded, redactor)) == decoded:
            return match[0]
        return json.dumps(safe, ensure_ascii=False)[1:-1]

    # The whole is redacted too, since a secret may be known only by the key that it stands under.
    return _apply(redactor, _BETWEEN_QUOTES.sub(redact_decoded, text) if "\\" in text else text)


def _apply(redactor: Redactor, text: str) -> str:
    if isinstance(redactor, Guard):
        guard = deepcopy(redactor)
        return _as_text(guard.feed(text)) + _as_text(guard.finish())
    return _as_text(redactor(text))


def _as_text(result: Any) -> str:
    if not isinstance(result, str):
        if isinstance(result, Coroutine):
            result.close()
        raise TypeError("a redactor returns text at once")
    return result

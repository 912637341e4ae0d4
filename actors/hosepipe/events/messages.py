"""The turns of a conversation, in a form that belongs to no provider."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args

from attrs import field, frozen

from ..errors import ConfigurationError


def encodable(text: str) -> str:
    """`text` with UTF-16 surrogate pairs joined and lone halves replaced, so that it has a UTF-8 form."""
    if not isinstance(text, str):
        raise ConfigurationError(f"expected text, not {type(text).__name__}")
    return (
        text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    )


@frozen
class Text:
    """Plain text."""

    text: str = field(converter=encodable)


@frozen
class Image:
    """A picture, given as bytes or as a URL."""

    data: bytes | None = field(default=None, repr=False)
    media_type: str = "image/png"
    url: str | None = None


@frozen
class Document:
    """A file for the model to read. `citations` asks the model to cite it."""

    data: bytes = field(repr=False)
    media_type: str = "application/pdf"
    name: str = "document"
    citations: bool = False


@frozen
class CachePoint:
    """Asks the provider to cache the prompt up to here."""


@frozen
class Reasoning:
    """A model's thinking. `signature`, `redacted` and `extra` go back, unchanged, only to `origin`."""

    text: str = ""
    signature: str | None = field(default=None, repr=False)
    redacted: bytes | None = field(default=None, repr=False)
    extra: dict[str, Any] | None = field(default=None, repr=False)
    origin: str | None = None


@frozen
class ToolCall:
    """A model's request to run a tool.

    `input` is None when the arguments were cut off or are not a JSON object; `raw_input` then holds them.
    A `server` call was run by the provider. `extra` goes back, unchanged, only to `origin`.
    """

    id: str
    name: str
    input: dict[str, Any] | None
    raw_input: str | None = None
    server: bool = False
    extra: dict[str, Any] | None = field(default=None, repr=False)
    origin: str | None = None

    @property
    def complete(self) -> bool:
        return self.input is not None


@frozen
class ToolResult:
    """The answer to the tool call with the id `call_id`."""

    call_id: str
    content: str = field(converter=encodable)
    is_error: bool = False


Part: TypeAlias = Text | Image | Document | CachePoint | Reasoning | ToolCall | ToolResult
Speaker: TypeAlias = Literal["system", "user", "assistant", "tool"]


def _as_parts(content: str | Part | Iterable[str | Part]) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),)
    items = content if isinstance(content, Iterable) else [content]
    parts = tuple(Text(item) if isinstance(item, str) else item for item in items)
    for part in parts:
        if not isinstance(part, Part):
            raise ConfigurationError(
                f"a message holds text and parts such as Image, not {type(part).__name__}"
            )
    return parts


@frozen
class Message:
    """One turn: `Message("user", "Hello")` or `Message("user", ["What is this?", Image(png)])`."""

    role: Speaker = field()
    parts: tuple[Part, ...] = field(converter=_as_parts)

    @role.validator
    def _check_role(self, _: object, role: str) -> None:
        if role not in ("user", "assistant", "system", "tool"):
            raise ConfigurationError(f"a message's role is one of {get_args(Speaker)}, not {role!r}")

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))


Prompt: TypeAlias = str | Message | Iterable[Message | Mapping[str, Any] | str]


def as_messages(prompt: Prompt) -> list[Message]:
    """Read a prompt: text, or a list of messages, `{"role", "content"}` dicts and user texts."""
    if isinstance(prompt, (str, Message)):
        return [_as_message(prompt)]
    if isinstance(prompt, Mapping | bytes) or not isinstance(prompt, Iterable):
        raise ConfigurationError(f"a prompt is text or a list of messages, not {type(prompt).__name__}")
    messages = [_as_message(item) for item in prompt]
    if not messages:
        raise ConfigurationError("the prompt is an empty list of messages")
    return messages


def _as_message(item: object) -> Message:
    if isinstance(item, Message):
        return item
    if isinstance(item, str):
        return Message("user", item)
    if isinstance(item, Mapping) and item.keys() == {"role", "content"}:
        return Message(item["role"], item["content"])
    raise ConfigurationError(
        f"a message is a Message, text, or a dict of 'role' and 'content' alone; got a {type(item).__name__}"
    )

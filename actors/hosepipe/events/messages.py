"""The turns of a conversation, in a form that belongs to no provider."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args

from attrs import field, frozen
from attrs.converters import optional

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
    """Plain text.

    Attributes:
        text: The text itself.
        phase: How a model labelled its own text, such as "commentary" or "final_answer" in OpenAI's
            Responses API. The label is sent back with the history.
    """

    text: str = field(converter=encodable)
    phase: str | None = field(default=None, kw_only=True, repr=False)


_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "image/bmp": rb"(?s)BM....\0\0\0\0",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/avif": rb"(?s)....ftypavi[fs]",
    "image/heic": rb"(?s)....ftyphei[cx]",
}
_IMAGE_EXTENSIONS = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
}


def _file_bytes(data: bytes) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ConfigurationError(f"an image's or document's data is bytes, not {type(data).__name__}")
    return bytes(data)


@frozen
class Image:
    """A picture, given as bytes or as a URL.

    Attributes:
        data: The bytes of the image file.
        media_type: The file's format. Services refuse a wrong one, so a format that can be recognised from
            `data`, or else from the extension in `url`, replaces what is given here.
        url: Where the service can fetch the image, if there is no `data`.
    """

    data: bytes | None = field(default=None, repr=False, converter=optional(_file_bytes))
    media_type: str = "image/png"
    url: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.data is not None:
            found = next(
                (kind for kind, start in _IMAGE_SIGNATURES.items() if re.match(start, self.data)), None
            )
        else:
            found = _IMAGE_EXTENSIONS.get((self.url or "").partition("?")[0].rpartition(".")[2].lower())
        given = self.media_type.strip().lower().replace("image/jpg", "image/jpeg")
        # An extension is only a hint, so it replaces nothing but the default.
        is_better = found and (self.data is not None or given == "image/png")
        object.__setattr__(self, "media_type", found if is_better else given)


@frozen
class Document:
    """A file for the model to read.

    Attributes:
        data: The bytes of the file.
        media_type: The file's format, such as "application/pdf" or "text/csv; charset=cp1252".
        name: What the model knows the file as.
        citations: Whether to ask the model to cite the file.
    """

    data: bytes = field(repr=False, converter=_file_bytes)
    media_type: str = "application/pdf"
    name: str = "document"
    citations: bool = False


@frozen
class CachePoint:
    """Asks the provider to cache the prompt up to here."""


@frozen
class Reasoning:
    """A model's thinking. It is sent back only to the provider that made it.

    Attributes:
        text: The thinking, or a summary of it.
        signature: The service's proof that the thinking is unchanged, or its encrypted form.
        redacted: Thinking that the service gave only in encrypted form.
        extra: Other fields that the service wants back.
        origin: The `Provider.origin` of the provider that made it.
    """

    text: str = ""
    signature: str | None = field(default=None, repr=False)
    redacted: bytes | None = field(default=None, repr=False)
    extra: dict[str, Any] | None = field(default=None, repr=False)
    origin: str | None = None


@frozen
class ToolCall:
    """A model's request to run a tool.

    Attributes:
        id: What the call's `ToolResult` refers to.
        name: The tool's name.
        input: The arguments, or None if they were cut off or are not a JSON object.
        raw_input: The arguments as the model wrote them, when `input` is None.
        server: Whether the service ran the tool itself, as it does a web search.
        extra: Other fields that the service wants back. They are sent only to `origin`.
        origin: The `Provider.origin` of the provider that made the call.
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
        """Whether the arguments are a whole JSON object."""
        return self.input is not None


Attachment: TypeAlias = Image | Document


def _as_attachments(given: Iterable[Attachment]) -> tuple[Attachment, ...]:
    attachments = tuple(given) if isinstance(given, Iterable) else (given,)
    for item in attachments:
        if not isinstance(item, Attachment):
            raise ConfigurationError(f"an attachment is an Image or a Document, not {type(item).__name__}")
    return attachments


@frozen
class ToolResult:
    """The answer to a tool call.

    Attributes:
        call_id: The `id` of the `ToolCall`.
        content: What the tool returned, as text.
        is_error: Whether the tool failed. `content` then says why.
        attachments: Images and documents that the tool returned.
    """

    call_id: str
    content: str = field(converter=encodable)
    is_error: bool = False
    attachments: tuple[Attachment, ...] = field(default=(), converter=_as_attachments, repr=False)


Part: TypeAlias = Text | Image | Document | CachePoint | Reasoning | ToolCall | ToolResult
Speaker: TypeAlias = Literal["system", "user", "assistant", "tool"]
_PART_OR_TEXT = (*get_args(Part), str)


def _as_parts(content: str | Part | Iterable[str | Part]) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),)
    parts: list[Part] = []
    for item in content if isinstance(content, (list, tuple, Iterable)) else [content]:
        if not isinstance(item, _PART_OR_TEXT):
            raise ConfigurationError(
                f"a message holds text and parts such as Image, not {type(item).__name__}"
            )
        parts.append(Text(item) if isinstance(item, str) else item)
    return tuple(parts)


@frozen
class Message:
    """One turn: `Message("user", "Hello")` or `Message("user", ["What is this?", Image(png)])`.

    Attributes:
        role: "system", "user", "assistant" or "tool".
        parts: The turn's content. A plain string stands for `Text`.

    Raises:
        ConfigurationError: The role is unknown, or a part is of a kind that a message cannot hold.
    """

    role: Speaker = field()
    parts: tuple[Part, ...] = field(converter=_as_parts)

    @role.validator
    def _check_role(self, _: object, role: str) -> None:
        if role not in ("user", "assistant", "system", "tool"):
            raise ConfigurationError(f"a message's role is one of {get_args(Speaker)}, not {role!r}")

    @property
    def text(self) -> str:
        """The turn's `Text` parts, joined. A change of phase starts a paragraph, as it does in the stream."""
        pieces: list[str] = []
        before = None
        for part in self.parts:
            if isinstance(part, Text):
                if (
                    before
                    and before.phase != part.phase
                    and before.text[-1:].strip()
                    and part.text[:1].strip()
                ):
                    pieces.append("\n\n")
                pieces.append(part.text)
                before = part
        return "".join(pieces)


Prompt: TypeAlias = str | Message | Iterable[Message | Mapping[str, Any] | str]


def as_messages(prompt: Prompt) -> list[Message]:
    """Convert a prompt to a list of messages.

    Args:
        prompt: Text, a message, or a list of messages, `{"role", "content"}` dicts and user texts.

    Raises:
        ConfigurationError: The prompt is an empty list, or has none of these forms.
    """
    if isinstance(prompt, (str, Message)):
        return [_as_message(prompt)]
    if isinstance(prompt, Mapping | bytes) or not isinstance(prompt, Iterable):
        raise ConfigurationError(f"a prompt is text or a list of messages, not {type(prompt).__name__}")
    messages = list(map(_as_message, prompt))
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

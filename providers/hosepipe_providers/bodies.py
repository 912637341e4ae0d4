"""Small parts of building a request body that every API needs."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any, TypeAlias

from hosepipe import ConfigurationError, Image, Message
from hosepipe.events import Part

Json: TypeAlias = dict[str, Any]
_ABSENT: tuple[object, ...] = (None, "", [], {})


def present(**fields: Any) -> Json:
    """Return the fields that are neither None nor empty. Zero and False are kept."""
    return {name: value for name, value in fields.items() if value not in _ABSENT}


def merged(body: Json, extra: Mapping[str, Any]) -> Json:
    """Return `body` with a user's `extra` fields. Objects are merged, lists extended, and None removes a field."""
    body = dict(body)
    for name, value in extra.items():
        ours = body.get(name)
        if value is None:
            body.pop(name, None)
        elif isinstance(ours, dict) and isinstance(value, Mapping):
            body[name] = merged(ours, value)
        elif isinstance(ours, list) and isinstance(value, list):
            body[name] = ours + [item for item in value if item not in ours]
        else:
            body[name] = value
    return body


def with_parts(message: Message, parts: list[Part]) -> Message:
    """Return `message` with `parts`. Most turns of a long history are unchanged, and need no copy."""
    return message if tuple(parts) == message.parts else Message(message.role, parts)


def base64_text(data: bytes) -> str:
    """Return `data` in base64."""
    return base64.b64encode(data).decode()


def data_url(media_type: str, data: bytes) -> str:
    """Return a `data:` URL that holds `data`."""
    return f"data:{media_type};base64,{base64_text(data)}"


def image_url(image: Image) -> str:
    """Return an image's URL, or its bytes as a `data:` URL. Raises `ConfigurationError` if it has neither."""
    if image.data is not None:
        return data_url(image.media_type, image.data)
    if image.url is None:
        raise ConfigurationError("an Image needs data or a url")
    return image.url


def misplaced(part: Part, message: Message) -> ConfigurationError:
    """Return the error for a `part` that cannot be sent in a message of this role."""
    return ConfigurationError(f"a message with the role {message.role!r} cannot hold {type(part).__name__}")

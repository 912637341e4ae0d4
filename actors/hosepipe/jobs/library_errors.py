"""The parts of common libraries' errors that code looks at after catching them, as JSON and back.

A library is used only if the program has already imported it.
"""

from __future__ import annotations

import io
import sys
from contextlib import suppress
from typing import Any

from ..guards.objects import is_instance_of
from .values import Json, decode, describe

_HTTPX = ("httpx", "httpx2")
#: The content is stored decoded, so these no longer describe it.
_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


def encode_http(value: Any) -> Json:
    """Return an HTTP client's response or request as JSON, or None for any other value.

    A request keeps only its method and its URL, since its headers hold credentials.
    """
    for library in (*_HTTPX, "requests"):
        if is_instance_of(value, f"{library}.Request", f"{library}.PreparedRequest"):
            return {"library": library, "method": value.method, "url": str(value.url)}
        if is_instance_of(value, f"{library}.Response"):
            with suppress(Exception):  # It may lack a request, or be a stream that was closed unread.
                return {
                    **encode_http(value.request),
                    "status": value.status_code,
                    "headers": [
                        [*pair] for pair in value.headers.items() if pair[0].lower() not in _ENCODING_HEADERS
                    ],
                    "content": describe(value.content),
                }
    return None


def decode_http(data: Json) -> Any:
    """The reverse of `encode_http`."""
    library = sys.modules[data["library"]]
    request = library.Request(data["method"], data["url"])
    if "status" not in data:
        return request
    headers, content = dict(data["headers"]), decode(data["content"], None)
    if data["library"] in _HTTPX:
        return library.Response(data["status"], headers=headers, content=content, request=request)
    response = library.Response()
    response.status_code, response.raw = data["status"], io.BytesIO(content)
    response.request, response.url = request.prepare(), data["url"]
    response.headers.update(headers)
    return response


def encode_validation_error(error: Any) -> Json:
    """Return the title and the details of Pydantic's `ValidationError`, or None for any other error."""
    if not is_instance_of(error, "pydantic_core.ValidationError"):
        return None
    details = error.errors()
    for detail in details:
        detail["ctx"] = {
            name: str(one) if isinstance(one, Exception) else one
            for name, one in detail.get("ctx", {}).items()
        }
    return {"title": error.title, "details": describe(details)}


def decode_validation_error(data: Json) -> Exception:
    """The reverse of `encode_validation_error`."""
    from pydantic_core import PydanticCustomError, ValidationError

    details = decode(data["details"], None, strict=False)
    for detail in details:
        if "url" not in detail:  # Only Pydantic's own kinds of error have one.
            detail["type"] = PydanticCustomError(detail["type"], detail["msg"], detail["ctx"] or None)
        if not detail["ctx"]:
            del detail["ctx"]
    return ValidationError.from_exception_data(data["title"], details)

"""What servers and sockets say went wrong, as one-line errors that know whether a retry can help."""

from __future__ import annotations

import json
import math
import os
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from hosepipe import ProviderError

_MAX_MESSAGE = 600
_PERMANENT = re.compile(
    r"invalid|validation|bad_?request|authenticat|permission|denied|not_?found|context_|policy|filter", re.I
)


def one_line(text: object) -> str:
    """Foreign text, made short and safe for a terminal or a log."""
    printable = "".join(char if char.isprintable() else " " for char in str(text)[: _MAX_MESSAGE * 4])
    line = " ".join(printable.split())
    return line if len(line) <= _MAX_MESSAGE else line[:_MAX_MESSAGE] + "..."


def reported(
    error: Any, kind: str = "", headers: Mapping[str, str] | None = None, status: int | None = None
) -> ProviderError:
    """The error that a server described, in any of the usual JSON shapes or as text."""
    if isinstance(error, list) and error:
        error = error[0]
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    fields = error if isinstance(error, dict) else {"message": error}
    # Only these fields are quoted: others can hold model output that no guard has seen.
    message = next((fields[key] for key in ("message", "Message", "detail", "error") if fields.get(key)), "")
    codes = [str(code) for code in (kind, fields.get("code"), fields.get("type")) if code and code != "error"]
    status = status or next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), None)

    if "insufficient_quota" in codes:
        retryable = False
    elif status:
        retryable = status in (408, 409, 429) or (status >= 500 and status != 501)
    else:
        retryable = not _PERMANENT.search(" ".join(codes))
    labels = [f"HTTP {status}"] if status else []
    labels += [code for code in codes if not code.isdigit()][:1]
    text = one_line(message) or "the provider reported an error"
    return ProviderError(
        f"{text} ({one_line(', '.join(labels))})" if labels else text,
        retryable=retryable,
        retry_after=_retry_after(headers or {}),
        status=status,
    )


def error_body(body: bytes) -> Any:
    """The JSON in an error's body, or else its text."""
    text = body.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def refused(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """The error for a response whose status is not a success."""
    return reported(error_body(body), headers.get("x-amzn-errortype", "").partition(":")[0], headers, status)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(wait := seconds(headers[name])):
                return max(wait, 0.0)
    return None


def disconnected(what: str, error: BaseException, kind: type[ProviderError] = ProviderError) -> ProviderError:
    """`what` failed in the network. The message gives the innermost cause, which is the one that informs."""
    while not getattr(error, "errno", None):
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        if inner is None and not str(error):
            inner = error.__context__  # httpcore2 hides the cause behind an error with no message.
        if inner is None:
            break
        error = inner
    if isinstance(error, ConnectionError) and error.errno:
        cause = os.strerror(error.errno)
    else:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return kind(one_line(f"{what}: {cause}"), retryable=not isinstance(error, ssl.SSLCertVerificationError))

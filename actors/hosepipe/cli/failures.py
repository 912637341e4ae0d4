"""How a command ends badly: one line on standard error, and an exit status.

`main` calls `report` on whatever a command raises, so a command only has to raise.
"""

from __future__ import annotations

import logging
import os
import sys
import traceback
from contextlib import suppress

import typer

from ..errors import ConfigurationError, HosepipeError, ValidationFailed
from ..runs import printable

FAILED, MISUSED = 1, 2
#: What a shell reports for a program that SIGINT or SIGPIPE has ended.
INTERRUPTED, OUTPUT_CLOSED = 130, 141

_LONGEST_LINE = 1000
#: For a server's error codes, the cure as it is spelled on the command line.
_CURES = {"unauthorized": "set HOSEPIPE_TOKEN", "unknown_target": "name one with --target"}


class OutputClosed(Exception):
    """Nobody reads standard output any more."""


def describe(error: BaseException) -> str:
    """The cause of `error`, and the child or node that it came from."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(dict.fromkeys(map(describe, error.exceptions)))
    if isinstance(error, typer.TyperException):
        return error.format_message()
    text = str(error)
    if isinstance(error, ValidationFailed):
        text = f"the answer was rejected: {text}"
    elif isinstance(error, HosepipeError) and (cure := _CURES.get(getattr(error, "code", ""))):
        text = f"{text}; {cure}"
    elif not (text and isinstance(error, HosepipeError)):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    inner_paths = [note for note in getattr(error, "__notes__", ()) if "/" in note]
    return " ".join([text, *(f"({note})" for note in inner_paths)])


def complain(message: str) -> None:
    """Write `message`, which may quote a model or a server, to standard error as one harmless line."""
    line = printable(" ".join(message.split()))
    _write(f"hosepipe: {line[:_LONGEST_LINE]}{'...' * (len(line) > _LONGEST_LINE)}\n")


def report(error: BaseException) -> int:
    """Say what went wrong, unless the user asked for it, and return the exit status."""
    if _holds(error, KeyboardInterrupt) or isinstance(error, typer.Abort):
        return INTERRUPTED
    if _holds(error, OutputClosed):
        return OUTPUT_CLOSED
    _trace_back(error)
    complain(describe(error))
    if isinstance(error, typer.TyperException):
        return error.exit_code
    return MISUSED if _holds(error, ConfigurationError) else FAILED


class OneLineLog(logging.Handler):
    """Shows log records as `complain` does. Python's default would pass a tool's error text on raw."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):
            _trace_back(error)
            message += f": {describe(error)}"
        complain(message)


def _holds(error: BaseException, kind: type[BaseException]) -> bool:
    return BaseExceptionGroup("", [error]).subgroup(kind) is not None


def _trace_back(error: BaseException) -> None:
    if os.environ.get("HOSEPIPE_DEBUG"):
        _write(printable("".join(traceback.format_exception(error))))


def _write(text: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()

"""The messages that a client sends, and their parser. No I/O.

`parse` gives a message or raises `Refusal`, whatever it is given.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from attrs import frozen

from .failures import Refusal
from .limits import ServerLimits

SUBPROTOCOL = "hosepipe.v1"
STAMP_HEADER = b"hosepipe-stamp"
#: How many items of streamed input may wait for a run.
INPUT_WINDOW = 64
#: JavaScript, and Lua in Redis, count exactly up to here.
_MAX_NUMBER = 2**53 - 1

_RUN_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_RUN_FIELD = re.compile(rf'"run"\s*:\s*"({_RUN_ID.pattern})"')
_VALUE_MODES = ("stream", "invoke", "events")
_STREAM_MODES = ("transform", "collect")


@frozen
class Hello:
    """Asks what the server offers."""


@frozen
class Start:
    run: str
    target: str
    mode: str
    input: Any
    window: int | None
    tree: bool
    #: If it has been sent before, a stamp from before the first time.
    again: str | None
    extras: bool


@frozen
class Input:
    run: str
    seq: int
    data: list[Any]


@frozen
class EndInput:
    run: str


@frozen
class Ack:
    run: str
    seq: int


@frozen
class Cancel:
    run: str
    #: The last item that the client has used, if it says.
    after: int | None


@frozen
class Resume:
    run: str
    after: int
    ack: int
    window: int | None
    extras: bool


ClientMessage: TypeAlias = Hello | Start | Input | EndInput | Ack | Cancel | Resume

_DEFAULT_LIMITS = ServerLimits()


def parse(frame: str | bytes, limits: ServerLimits = _DEFAULT_LIMITS) -> ClientMessage:
    if not isinstance(frame, str):
        raise Refusal("bad_request", "messages are JSON in text frames, not binary frames")
    try:
        fields = _load(frame, limits)
    except Refusal as refusal:
        # The client can fail the right run if the id is in sight, though the whole cannot be read.
        if named := _RUN_FIELD.search(frame[:512]):
            refusal.run = named[1]
        raise
    run = fields.get("run")
    run = run if isinstance(run, str) and _RUN_ID.fullmatch(run) else None
    try:
        return _message(fields, run)
    except Refusal as refusal:
        refusal.run, refusal.about = run, fields.get("type")
        raise


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def _load(frame: str, limits: ServerLimits) -> dict[str, Any]:
    if len(frame) > limits.frame_bytes:
        raise Refusal("too_large", f"a message may have {limits.frame_bytes} bytes; this has {len(frame)}")
    try:
        fields = _decode(frame)
        too_deep = frame.count("[") + frame.count("{") > limits.nesting and any(
            depth > limits.nesting for depth, _ in enumerate(levels(fields), 1)
        )
    except RecursionError:
        too_deep = True
    except json.JSONDecodeError as error:
        raise Refusal("bad_request", f"not JSON: {error}") from None
    except ValueError:
        raise Refusal("bad_request", "a number is out of range") from None
    if too_deep:
        raise Refusal("too_large", f"JSON may be nested {limits.nesting} deep")
    if not isinstance(fields, dict):
        raise Refusal("bad_request", "a message is a JSON object")
    return fields


def levels(value: Any) -> Iterator[list[Any]]:
    """The lists and dicts in a JSON value, one depth at a time."""
    level = [value]
    while level := [one for one in level if isinstance(one, (list, dict))]:
        yield level
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]


def _message(fields: dict[str, Any], run: str | None) -> ClientMessage:
    kind = fields.get("type")
    if kind == "hello":
        return Hello()
    if kind not in ("start", "input", "end_input", "ack", "cancel", "resume"):
        raise Refusal("bad_request", '"type" is start, input, end_input, ack, cancel, resume or hello')
    if run is None:
        raise Refusal("bad_request", '"run" is an id such as a UUID: 1 to 128 letters, digits and _.:-')
    match kind:
        case "start":
            return _start(fields, run)
        case "input":
            if not isinstance(fields.get("data"), list):
                raise Refusal("bad_request", '"data" is a list of items')
            return Input(run, _number(fields, "seq", 1), fields["data"])
        case "ack":
            return Ack(run, _number(fields, "seq", 0))
        case "resume":
            after = _number(fields, "after", 0)
            ack = _number(fields, "ack", 0) if "ack" in fields else after
            return Resume(run, after, min(ack, after), _window(fields), _flag(fields, "extras"))
        case "cancel":
            return Cancel(run, _number(fields, "after", 0) if "after" in fields else None)
    return EndInput(run)


def _start(fields: dict[str, Any], run: str) -> Start:
    if not isinstance(fields.get("target"), str):
        raise Refusal("bad_request", '"target" is the name of what to run')
    given, modes = ("with", _VALUE_MODES) if "input" in fields else ("without", _STREAM_MODES)
    mode, tree, extras = fields.get("mode", modes[0]), _flag(fields, "tree"), _flag(fields, "extras")
    if mode not in modes:
        raise Refusal("bad_request", f'{given} "input", "mode" is one of {", ".join(modes)}')
    if not isinstance(again := fields.get("again"), str | None):
        raise Refusal("bad_request", '"again" is a stamp that the server gave')
    return Start(run, fields["target"], mode, fields.get("input"), _window(fields), tree, again, extras)


def _flag(fields: dict[str, Any], name: str) -> bool:
    if not isinstance(flag := fields.get(name, False), bool):
        raise Refusal("bad_request", f'"{name}" is true or false')
    return flag


def _window(fields: dict[str, Any]) -> int | None:
    return None if fields.get("window") is None else _number(fields, "window", 1)


def _number(fields: dict[str, Any], name: str, least: int) -> int:
    number = fields.get(name)
    if type(number) is not int or not least <= number <= _MAX_NUMBER:
        raise Refusal("bad_request", f'"{name}" is a whole number from {least} to 2^53 - 1')
    return number

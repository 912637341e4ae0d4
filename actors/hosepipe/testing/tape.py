"""The file that `Recorded` keeps: `{"version": 1, "calls": [{"request": {...}, "deltas": [...]}]}`."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, get_args

from attrs import asdict

from ..errors import ConfigurationError
from ..events import from_data, to_data
from ..models import Delta, Request

TAPE_FORMAT = 1

_DELTA_TYPES = {kind.__name__: kind for kind in get_args(Delta) if kind is not str}
#: Fields that depend on where a call is made, and not on what is asked.
_LOCAL_FIELDS = ("origin", "max_frame_bytes")
_LOCK_SECONDS = 10
_write_lock = threading.Lock()


class RecordedCall(NamedTuple):
    """One model call. `request` is as `describe` gives it."""

    request: dict[str, Any]
    deltas: list[Delta]


def describe(model: str, request: Request) -> dict[str, Any]:
    """Return a request as JSON data, without its unset fields, and with a digest in place of each file.

    Tool calls are numbered in place of their ids, which are random where a provider gives none.
    """
    data = {"model": model, **_fields(request)}
    numbers: dict[str, int] = {}
    for message, turn in zip(request.messages, data["messages"], strict=True):
        turn["parts"] = [{"type": type(part).__name__, **_fields(part)} for part in message.parts]
        for part in turn["parts"]:
            for key in part.keys() & {"id", "call_id"}:
                part[key] = numbers.setdefault(part[key], len(numbers) + 1)
    return json.loads(json.dumps(data, default=_digest))  # type: ignore[no-any-return]


def _fields(value: Any) -> dict[str, Any]:
    return asdict(value, filter=lambda field, one: field.name not in _LOCAL_FIELDS and one != field.default)


def _digest(value: object) -> str:
    return f"sha256:{sha256(value).hexdigest()}" if isinstance(value, bytes) else str(value)


def read_tape(path: Path) -> list[RecordedCall]:
    """Return the calls in a tape.

    Raises:
        ConfigurationError: The file is not a tape of this format.
    """
    calls = []
    for number, call in enumerate(_stored_calls(path), 1):
        try:
            match call:
                case {"request": dict(request), "deltas": list(deltas)}:
                    calls.append(RecordedCall(request, [_load_delta(delta) for delta in deltas]))
                case _:
                    raise ConfigurationError("it needs a 'request' object and a list of 'deltas'")
        except ConfigurationError as error:
            raise ConfigurationError(f"call {number} of the tape {path} is damaged: {error}") from error
    return calls


def append_to_tape(path: Path, request: dict[str, Any], deltas: Iterable[Delta]) -> None:
    """Add a call to a tape, which need not exist. The file is replaced whole, so it is never half written."""
    call = {"request": request, "deltas": [_dump_delta(delta) for delta in deltas]}
    path.parent.mkdir(parents=True, exist_ok=True)
    with _write_lock:
        draft = _claim_draft(path)
        try:
            calls = [*(_stored_calls(path) if path.exists() else ()), call]
            text = json.dumps({"version": TAPE_FORMAT, "calls": calls}, indent=2, ensure_ascii=False)
            # Half a surrogate pair becomes its JSON escape.
            draft.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
        except BaseException:
            draft.unlink()
            raise
        draft.replace(path)


def _claim_draft(path: Path) -> Path:
    """Create the file that is to replace a tape. Only one process can, so it is also their lock."""
    draft, deadline = path.with_name(f".{path.name}.lock"), time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            draft.touch(exist_ok=False)
            return draft
        time.sleep(0.002)
    raise ConfigurationError(
        f"the tape {path} is locked; if no other process is recording it, delete {draft}"
    )


def _stored_calls(path: Path) -> list[Any]:
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"the tape {path} cannot be read as JSON: {error}") from error
    if isinstance(data, dict) and data.get("version", TAPE_FORMAT) != TAPE_FORMAT:
        raise ConfigurationError(
            f"the tape {path} has format {data['version']!r}; this release reads format {TAPE_FORMAT}"
        )
    match data:
        case {"version": _, "calls": list(calls)}:
            return calls
    raise ConfigurationError(f"{path} is not a tape, which has a 'version' and a list of 'calls'")


def _dump_delta(delta: Delta) -> Any:
    if isinstance(delta, str):
        return delta
    fields = {name: value for name, value in to_data(delta).items() if value is not None}
    return {"type": type(delta).__name__, **fields}


def _load_delta(data: Any) -> Delta:
    match data:
        case str():
            return data
        case {"type": str(name), **fields} if name in _DELTA_TYPES:
            return from_data(fields, _DELTA_TYPES[name])  # type: ignore[no-any-return]
    raise ConfigurationError(
        f"a delta is text, or an object whose 'type' is one of {', '.join(_DELTA_TYPES)}"
    )

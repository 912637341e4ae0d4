"""The fields of a journal's records, so that a damaged one is refused before any work depends on it."""

from __future__ import annotations

from typing import Any

from .sharing import LinkedSequence

_TEXT, _LIST = (str, LinkedSequence), (list, LinkedSequence)

_TURN = ("provider", "deltas", "complete", "failed_usage")
#: The fields that each type of record must have.
_REQUIRED = {
    "job": ("version", "runnable", "state", "metadata"),
    "question": ("id", "kind", "path", "value"),
    "failed": ("error",),
    "guard_turn": ("request", *_TURN),
    "turn_end": ("text", "following"),
}
#: What a field holds, in whichever record it is.
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("id", "kind", "runnable", "schema", "problem"), _TEXT),
    **dict.fromkeys(("items", "path", "read", "updates", "provider", "deltas", "failed_usage"), _LIST),
    **dict.fromkeys(("names", "traits", "guards", "request", "text", "following"), _TEXT),
    **dict.fromkeys(("keep", "output", "from"), int),
}


def check_record(record: dict[str, Any], address: list[str], is_first: bool) -> None:
    """Raise `ValueError` unless a record has the fields that its type and its address call for."""
    kind, required = record["type"], _REQUIRED.get(record["type"], ())
    if kind == "end" and address and address[-1].startswith("model:"):
        required = _TURN
    elif kind == "end" and not record.keys() & {"items", "error"}:
        required = ("value",)
    if "streaming" in record:
        required += ("read",)
    if (
        (kind == "job") != is_first
        or not (isinstance(address, list) and all(isinstance(part, str) for part in address))
        or not all(name in record for name in required)
        or not all(isinstance(record[name], _TYPES[name]) for name in record.keys() & _TYPES.keys())
    ):
        raise ValueError("a field is missing or has the wrong type")

"""The fields of a journal's records, so that a damaged one is refused before any work depends on it."""

from __future__ import annotations

from typing import Any

from .sharing import KINDS, LinkedSequence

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
_TYPES: dict[str, type] = {
    **dict.fromkeys(("id", "kind", "runnable", "schema", "problem"), str),
    **dict.fromkeys(("items", "path", "read", "updates", "provider", "deltas", "failed_usage"), list),
    **dict.fromkeys(("names", "traits", "guards", "request", "text", "following"), str),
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
        # The job's input is any value, and that of a run is a fingerprint.
        or not (kind == "job" or isinstance(record.get("input", ""), str))
        or not all(_type_of(record[name]) is _TYPES[name] for name in record.keys() & _TYPES.keys())
    ):
        raise ValueError("a field is missing or has the wrong type")


def _type_of(field: Any) -> type:
    return KINDS[field.kind] if isinstance(field, LinkedSequence) else type(field)

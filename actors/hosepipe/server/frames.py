"""Writing frames. Items are encoded once, when they are made, and then only joined.

A server's are ASCII, so a length is a size, a lone surrogate survives, and no item holds a line break.
"""

from __future__ import annotations

import json
from typing import Any, TypeAlias

from ..events import to_data
from .failures import Refusal

#: A frame's fields apart from "run".
Fields: TypeAlias = dict[str, Any]

#: A frame takes more items only while it is smaller than this, so that runs take turns.
BATCH_BYTES = 64 * 1024

END: Fields = {"type": "end"}
CANCELLED: Fields = {"type": "cancelled"}

dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def encode(item: object) -> str:
    return dumps(item if isinstance(item, str) else to_data(item))


def encode_input(value: object) -> str:
    """Only lone surrogates are escaped, since the server's limit on a message counts characters."""
    data = value if isinstance(value, str) else to_data(value)
    text = json.dumps(data, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def failure(refusal: Refusal) -> Fields:
    return {"type": "error", "code": refusal.code, "message": str(refusal), "retryable": refusal.retryable}


def frame(run: str | None, fields: Fields, **more: Any) -> str:
    return dumps({"type": fields["type"], "run": run, **more, **fields})


def items_frame(kind: str, run: str, seq: int, items: list[str]) -> str:
    return f'{{"type":"{kind}","run":"{run}","seq":{seq},"data":[{",".join(items)}]}}'


def batch(items: list[str]) -> list[str]:
    """As many of the first items as go in one frame, and at least one."""
    while len(items) > 1 and sum(map(len, items)) > BATCH_BYTES:
        items = items[: len(items) // 2]
    return items

"""Which call a Chat tool delta belongs to.

Servers leave out the index, give every call index 0, repeat the id or the name, make a new id for each
fragment, or send no id. So no one field decides, and the state of the arguments' JSON breaks the ties.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from attrs import define

from hosepipe.models import ToolDelta

from ..bodies import present
from ..decoding import count, string

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_MAX_NAME = 1024


def arguments_text(arguments: object) -> str:
    """Some servers send the arguments as an object instead of as its JSON text."""
    return json.dumps(arguments) if isinstance(arguments, dict) else string(arguments)


@define
class _Call:
    block: int
    index: int | None
    id: str = ""
    name: str = ""
    name_sent: bool = False
    began: bool = False
    _depth: int = 0
    _in_string: bool = False
    _escape: str = ""

    @property
    def closed(self) -> bool:
        return self.began and not self._depth

    def scan(self, arguments: str) -> None:
        tokens = _STRUCTURE.findall(self._escape + arguments)
        self._escape = "\\" if tokens[-1:] == ["\\"] else ""
        for token in tokens:
            if token == '"':
                self._in_string = not self._in_string
            elif not self._in_string and token in "{}":
                self.began = True
                self._depth += 1 if token == "{" else -1


class ToolCalls:
    """Gives each call a block of its own, from `first_block` on."""

    def __init__(self, first_block: int) -> None:
        self._first_block = first_block
        self._calls: list[_Call] = []
        self._by_id: dict[str, _Call] = {}
        self._by_index: dict[int | None, _Call] = {}

    def feed(self, delta: Any) -> Iterator[ToolDelta]:
        function = delta.get("function") or {}
        index, call_id = count(delta.get("index")), str(delta.get("id") or "")
        name, arguments = string(function.get("name")), arguments_text(function.get("arguments"))
        extra = present(extra_content=delta.get("extra_content"))
        if not (call_id or name or arguments or extra):
            return
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            call = _Call(self._first_block + len(self._calls), index)
            self._calls.append(call)
        self._by_index[index] = self._by_index[None] = call

        # An id that another call has is left out, and the engine invents one.
        new_id = call_id if not call.id and call_id not in self._by_id else ""
        if new_id:
            call.id, self._by_id[new_id] = new_id, call
        # The name may come in pieces, so it is passed on when the arguments begin.
        if name and not call.name_sent:
            call.name = (name if name.startswith(call.name) else call.name + name)[:_MAX_NAME]
        new_name = call.name if arguments and not call.name_sent else ""
        call.name_sent |= bool(new_name)
        call.scan(arguments)
        if new_id or arguments or extra:
            yield ToolDelta(call.block, arguments, new_id or None, new_name or None, extra=extra or None)

    def flush(self) -> Iterator[ToolDelta]:
        for call in self._calls:
            if call.name and not call.name_sent:
                call.name_sent = True
                yield ToolDelta(call.block, name=call.name)

    def _continued(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call | None:
        """The call that this delta continues, or None if it begins one."""
        known = self._by_id.get(call_id)
        call = known if known and index in (None, known.index) else self._by_index.get(index)
        if call is None:
            # A new index with nothing else to mark a new call is a server that counts fragments.
            last = known or self._by_index.get(None)
            unmarked = not name and (known or not call_id)
            return last if unmarked and last and not last.closed else None
        other_name = bool(name and call.name and name != call.name)
        if call_id and call.id and not known:
            if call.began:
                return None if call.closed or other_name else call
            return call if arguments and not name else None
        if other_name and (call.began or (index is None and not known)):
            return None
        return None if name and call.closed and arguments.lstrip().startswith("{") else call

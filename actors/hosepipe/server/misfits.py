"""Why a client's input does not suit a target, as far as its first nodes' annotations tell.

Annotations can be stricter than the code, so a misfit refuses nothing. It takes the blame if the run fails.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from ..errors import ConfigurationError
from ..events import Message, as_messages
from ..graphs import START, CompiledGraph
from ..graphs.plan import Plan, Port
from ..runs import STREAMS_IN, Runnable
from .frames import dumps

_MEMBERS_READ = 10_000
_NAMES = {str: "text", int: "a number", float: "a number", bool: "a boolean", NoneType: "null"}
_NAMES |= {list: "an array", dict: "an object"}

#: Each member's verdict against each annotation, which is kept alive. Unions would otherwise take exponential time.
_Judged = dict[tuple[int, int], tuple[str | None, Any]]

# Reading an annotation takes longer than starting a run should.
_taken: WeakKeyDictionary[Runnable[Any, Any], dict[str, Any]] = WeakKeyDictionary()


def misfit(target: Runnable[Any, Any], value: Any, kinds: list[type] | None = None) -> str | None:
    """For an item of streamed input, `kinds` is its type, after that of the item before if there is one."""
    try:
        return _of(target, value, kinds)
    except Exception:  # An annotation can be any object. What cannot be read blames nobody.
        return None


def _of(target: Runnable[Any, Any], value: Any, kinds: list[type] | None) -> str | None:
    if isinstance(target, CompiledGraph):
        plan = target.plan
        return next(
            filter(None, (_at(plan, port, value, kinds) for port in plan.vertices[START].ports)), None
        )
    mode = target.real_mode("transform" if kinds else "invoke")
    if mode not in (taken := _taken.setdefault(target, {})):
        taken[mode] = target.annotations(mode)[0]
    joins = kinds is not None and mode not in STREAMS_IN
    if fault := _as_prompt(value) if target.speaks else _against(taken[mode], value, "input", not joins, {}):
        return fault
    if joins and kinds and kinds[1:] and set(kinds) not in ({str}, {list}, {dict}):
        return f"input of {' and then '.join(_name(kind) for kind in kinds)} cannot be joined"
    return None


def _at(plan: Plan, port: Port, value: Any, kinds: list[type] | None) -> str | None:
    vertex = plan.vertices[port.name]
    if vertex.runnable is None or port in plan.fan_ins:
        return None
    if (fault := _of(vertex.runnable, value, kinds)) or vertex.source is None:
        return fault
    # A branch may choose any of its targets, so the input has to suit only one.
    faults = [_at(plan, onward, value, kinds) for onward in vertex.ports]
    return faults[0] if all(faults) else None


def _name(kind: type) -> str:
    return _NAMES.get(kind, "a message")


def _as_prompt(value: Any) -> str | None:
    try:
        if not isinstance(value, str):
            as_messages(value)
    except ConfigurationError as error:
        return str(error)
    return None


def _against(annotation: Any, value: Any, where: str, whole: bool, judged: _Judged) -> str | None:
    """Unless `value` is `whole`, its keys may yet come in another item."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return _against(arguments[0], value, where, whole, judged)
    if kind in (Union, UnionType):
        faults = [_against(member, value, where, whole, judged) for member in arguments]
        return faults[0] if all(faults) else None
    if kind is Literal:
        return None if value in arguments else f"{where} should be one of {', '.join(map(repr, arguments))}"
    if not isinstance(kind, type) or kind is Any or getattr(kind, "_is_protocol", False):
        return None
    is_record = hasattr(kind, "__required_keys__")  # Also true of typing_extensions' TypedDict.
    if not (is_record or any(issubclass(sent, kind) for sent in (*_NAMES, Message))):
        return None  # No client could send one, so the code must take something else as well.
    if not isinstance(value, dict if is_record else int | float if kind is float else kind):
        return f"{where} should be {kind.__name__}, not {_name(type(value))}"
    members: Iterable[tuple[Any, Any, Any]] = ()
    if is_record and isinstance(value, dict):
        fields, required = _fields(kind)
        if whole and (missing := [key for key in required if key not in value]):
            return f"{where} lacks {dumps(missing[0])}"
        members = ((key, fields[key], value[key]) for key in fields if key in value)
    elif isinstance(value, dict) and issubclass(kind, Mapping) and arguments:
        members = ((key, arguments[-1], one) for key, one in value.items())
    elif isinstance(value, list) and arguments:
        members = ((at, arguments[0], one) for at, one in enumerate(value))
    # Only the place of a fault is written out, since a value can have very many members.
    for key, wanted, one in islice(members, _MEMBERS_READ):
        if wanted is type(one):
            continue
        if (pair := (id(wanted), id(one))) not in judged:
            judged[pair] = _against(wanted, one, "", whole, judged), wanted
        if fault := judged[pair][0]:
            return f"{where}[{dumps(key)}]{fault}"
    return None


@lru_cache(256)
def _fields(kind: Any) -> tuple[dict[str, Any], list[str]]:
    """`__required_keys__` cannot see a `NotRequired` in an annotation that is text."""
    fields, marked = get_type_hints(kind), get_type_hints(kind, include_extras=True)
    optional = {key for key, hint in marked.items() if get_origin(hint) is NotRequired}
    return fields, [key for key in fields if key in kind.__required_keys__ - optional]

"""What `compile` refuses, each with the name of the node at fault."""

from __future__ import annotations

import types
import typing
from typing import Any

from ..errors import ConfigurationError
from .digraphs import find_cycle, reachable, reverse
from .plan import END, START, Plan, Vertex


def check_shape(vertices: dict[str, Vertex]) -> None:
    edges = {name: vertex.targets for name, vertex in vertices.items()}
    if not edges[START]:
        raise ConfigurationError(
            "nothing leaves START, so every node is unreachable: " + _names(vertices, set())
        )
    if names := _names(vertices, reachable([START], edges)):
        raise ConfigurationError(f"unreachable from START: {names}")
    if cycle := find_cycle({name: () if one.source else one.targets for name, one in vertices.items()}):
        raise ConfigurationError(f"this cycle has no branch, so it could never end: {' -> '.join(cycle)}")
    reach_end = reachable([END], reverse(edges))
    last = {name for name, targets in edges.items() if targets}
    if names := _names(vertices, reach_end | last) or _names(vertices, reach_end):
        raise ConfigurationError(f"a dead end, with no way to END: {names}")


def _names(vertices: dict[str, Vertex], fine: set[str]) -> str:
    nodes = (name for name, vertex in vertices.items() if vertex.runnable and not vertex.source)
    return ", ".join(repr(name) for name in nodes if name not in fine)


def check_types(plan: Plan) -> None:
    may_meet = plan.meetings.of(plan.meetings.forks)
    for port, senders in plan.senders.items():
        vertex = plan.vertices[port.name]
        takes = _annotations(vertex)[0]
        for sender in senders:
            own = _annotations(plan.vertices[sender.key])[1]
            gives = [dict] if port in plan.fan_ins else [own, dict] if port in may_meet else [own]
            if not any(_may_match(one, takes) for one in gives):
                what = f"the branch after {vertex.source!r}" if vertex.source else repr(vertex.name)
                origin = "its fan-in" if port in plan.fan_ins else repr(sender.key)
                raise ConfigurationError(f"{what} takes {_show(takes)}, but {origin} gives {_show(gives[0])}")


def _annotations(vertex: Vertex) -> tuple[Any, Any]:
    runnable = vertex.runnable
    return runnable.annotations(runnable.real_mode("invoke")) if runnable else (Any, Any)


def _show(annotation: Any) -> str:
    return annotation.__name__ if type(annotation) is type else str(annotation)


def _may_match(gives: Any, takes: Any) -> bool:
    return any(_related(one, other) for one in _classes(gives) for other in _classes(takes))


def _classes(annotation: Any) -> list[type]:
    """The classes that an annotation allows, with `object` for whatever is not plain."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return [kind for member in typing.get_args(annotation) for kind in _classes(member)]
    if origin is typing.Annotated:
        return _classes(typing.get_args(annotation)[0])
    kind = origin or (type(None) if annotation is None else annotation)
    if typing.is_typeddict(kind):
        return [dict]
    return [
        kind
        if isinstance(kind, type) and kind is not Any and not getattr(kind, "_is_protocol", 0)
        else object
    ]


def _related(gives: type, takes: type) -> bool:
    numbers = (int, float, complex)
    return (
        issubclass(gives, takes)
        or issubclass(takes, gives)
        or (takes in numbers and issubclass(gives, numbers[: numbers.index(takes)]))
    )

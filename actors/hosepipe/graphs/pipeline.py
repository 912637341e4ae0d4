"""A straight graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import Any, TypeVar, overload

from ..runs import Child, Runnable, as_runnable
from .graph import CompiledGraph, Graph, In, Out, Stage
from .plan import END, START, Plan

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")


class Pipeline(CompiledGraph[In, Out]):
    """Stages that each feed the next. A stage keeps its own name, with `_2`, `_3` added to a repeat.

    `capacity` is how many items each stage may produce ahead of the next, unless it has its own.
    """

    @overload
    def __init__(self: Pipeline[Any, Any], *, name: str = ..., capacity: int | None = ...) -> None: ...
    @overload
    def __init__(
        self: Pipeline[A, B], a: Runnable[A, B], /, *, name: str = ..., capacity: int | None = ...
    ) -> None: ...
    @overload
    def __init__(
        self: Pipeline[A, C],
        a: Runnable[A, B],
        b: Runnable[B, C],
        /,
        *,
        name: str = ...,
        capacity: int | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Pipeline[A, D], a: Runnable[A, B], b: Runnable[B, C], c: Runnable[C, D], /, *,
        name: str = ..., capacity: int | None = ...,
    ) -> None: ...  # fmt: skip
    @overload
    def __init__(
        self: Pipeline[A, E], a: Runnable[A, B], b: Runnable[B, C], c: Runnable[C, D], d: Runnable[D, E], /, *,
        name: str = ..., capacity: int | None = ...,
    ) -> None: ...  # fmt: skip
    @overload
    def __init__(
        self: Pipeline[Any, Any], *stages: Stage, name: str = ..., capacity: int | None = ...
    ) -> None: ...
    def __init__(self, *stages: Stage, name: str = "pipeline", capacity: int | None = None) -> None:
        Runnable.__init__(self, name)
        self._capacity = capacity
        self._graph: Graph = Graph()
        self._stages: dict[str, Child] = {}
        self._repeats: Counter[str] = Counter()
        self._compiled: Plan | None = None
        for stage in stages:
            self.add(stage)

    @overload
    def add(
        self, stage: Runnable[Out, B], *, name: str | None = ..., capacity: int | None = ...
    ) -> Pipeline[In, B]: ...
    @overload
    def add(
        self, stage: Callable[[Out], Awaitable[B]], *, name: str | None = ..., capacity: int | None = ...
    ) -> Pipeline[In, B]: ...
    @overload
    def add(
        self, stage: Callable[[Any], Any], *, name: str | None = ..., capacity: int | None = ...
    ) -> Pipeline[In, Any]: ...
    def add(self, stage: Stage, *, name: str | None = None, capacity: int | None = None) -> Pipeline[In, Any]:
        """Append a stage, and return this same pipeline."""
        runnable = as_runnable(stage, "a stage")
        unique = name = name or runnable.name
        while unique in self._stages:
            self._repeats[name] += 1
            unique = f"{name}_{self._repeats[name] + 1}"
        self._graph.add_node(
            unique, runnable, capacity=runnable.capacity or self._capacity if capacity is None else capacity
        )
        self._stages[unique] = Child("node", unique, runnable)
        self._compiled = None
        return self

    def children(self) -> list[Child]:
        return list(self._stages.values())

    @property
    def plan(self) -> Plan:
        if self._compiled is None:
            self.check()
            self._graph._edges = list(pairwise([START, *self._stages, END]))
            self._compiled = self._graph.compile().plan
        return self._compiled

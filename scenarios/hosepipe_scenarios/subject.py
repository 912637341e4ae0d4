"""What the scenarios are run on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from attrs import field, frozen

from hosepipe import ConfigurationError, Graph, Runnable

from .model import ScenarioModel


def _texts(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _compiled(given: Runnable[Any, Any] | Graph) -> Runnable[Any, Any]:
    if isinstance(given, Graph):
        return given.compile()
    if not isinstance(given, Runnable):
        raise ConfigurationError(
            f"a factory returns a pipe, a graph, a node or a Subject, not {type(given).__name__}"
        )
    return given


@frozen
class Subject:
    """A runnable, with what the scenarios cannot guess about it. A factory may also return the bare runnable.

    `secrets` are texts that its guards must keep from every observer. `substitutes` says that it answers
    with something else on purpose when its model fails.
    """

    runnable: Runnable[Any, Any] = field(converter=_compiled)
    prompt: Any = "How do I water the garden?"
    context: Any = None
    secrets: tuple[str, ...] = field(default=(), converter=_texts)
    substitutes: bool = False


#: Called anew for every trial, inside trio.
Factory: TypeAlias = Callable[[ScenarioModel], Runnable[Any, Any] | Graph | Subject]


def build(factory: Factory, model: ScenarioModel) -> Subject:
    made = factory(model)
    return made if isinstance(made, Subject) else Subject(made)

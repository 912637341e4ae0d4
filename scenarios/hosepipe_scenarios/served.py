"""A subject behind a real WebSocket server, with a `Remote` standing in for it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio
from attrs import evolve

from hosepipe import Reader, Runnable, node
from hosepipe.events import to_data
from hosepipe.server import Remote, Server, ServerLimits, serve
from hosepipe.streams import actors

from .model import ScenarioModel
from .promises import require
from .subject import Factory, Subject, build
from .trial import Setup, Trial

_GREETING = "Please begin."


def as_target(factory: Factory, model: ScenarioModel) -> Subject:
    """The subject's prompt and context need not be JSON, so they stay on the server, and a greeting travels."""
    subject = build(factory, model)

    async def answer(greeting: str) -> AsyncIterator[Any]:
        require(greeting == _GREETING, f"the input arrived as {greeting!r}")
        async with subject.runnable.stream(subject.prompt, context=subject.context) as reader:
            async for item in reader:
                yield to_data(item)

    async def answer_pieces(pieces: Reader[str]) -> Any:
        return answer(await pieces.concat())

    target = node(stream=answer, transform=answer_pieces, name="served")  # type: ignore[arg-type]
    return evolve(subject, runnable=target, prompt=_GREETING)


def as_served(setup: Setup) -> Setup:
    return setup.but(factory=partial(as_target, setup.factory))


@asynccontextmanager
async def serving(
    targets: dict[str, Runnable[Any, Any]], limits: ServerLimits | None = None
) -> AsyncIterator[tuple[Server, trio.Nursery]]:
    async with actors(stop=True) as nursery:
        yield await nursery.start(partial(serve, targets, port=0, limits=limits, page=False)), nursery


def call_from_afar(trial: Trial, url: str, target: str = "subject", **options: Any) -> None:
    trial.subject = evolve(trial.subject, runnable=Remote(url, target, **options))

"""Subjects that each break a promise on purpose, to show that the suites can fail, and how they explain it.

hosepipe scenarios hosepipe_scenarios.faulty:leaks_a_task
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import trio

from hosepipe import EMAIL, Pipe, Pipeline, ProviderError, Reader, node, redact
from hosepipe.runs import guard_text

from .model import SECRET, ScenarioModel
from .subject import Subject

Text = AsyncIterator[str]


def _after(model: ScenarioModel, stage: Callable[[Reader[str]], Text]) -> Pipeline:
    return Pipeline(Pipe(model), node(transform=stage))


def swallows_cancellation(model: ScenarioModel) -> Pipeline:
    async def swallower(chunks: Reader[str]) -> Text:
        with suppress(trio.Cancelled):
            async for chunk in chunks:
                yield chunk

    return _after(model, swallower)


def never_stops(model: ScenarioModel) -> Pipeline:
    async def diehard(chunks: Reader[str]) -> Text:
        while True:
            with suppress(trio.Cancelled):
                await trio.sleep(0.01)
                break
        async for chunk in chunks:
            yield chunk

    return _after(model, diehard)


def leaks_a_task(model: ScenarioModel) -> Pipeline:
    async def starter(chunks: Reader[str]) -> Text:
        done = trio.Event()
        trio.lowlevel.spawn_system_task(done.wait, name="heartbeat")
        async for chunk in chunks:
            yield chunk
        done.set()  # Never reached after a stop.
        await trio.sleep(0.01)

    return _after(model, starter)


def leaks_a_generator(model: ScenarioModel) -> Pipeline:
    async def shouted(chunks: Reader[str]) -> Text:
        async for chunk in chunks:
            yield chunk.upper()

    async def wrapper(chunks: Reader[str]) -> Text:
        async for chunk in shouted(chunks):  # It lacks `aclosing`.
            yield chunk

    return _after(model, wrapper)


def buffers_without_bound(model: ScenarioModel) -> Pipeline:
    async def hoarder(chunks: Reader[str]) -> Text:
        for chunk in [chunk async for chunk in chunks]:
            yield chunk

    return _after(model, hoarder)


def repeats_text_on_retry(model: ScenarioModel) -> Any:
    pipe = Pipe(model)

    async def retrier(prompt: str) -> Text:
        for _ in range(2):
            with suppress(ProviderError):
                async with pipe.stream(prompt) as reader:
                    async for chunk in reader:
                        yield chunk
                return

    return node(stream=retrier)


def hides_an_error(model: ScenarioModel) -> Pipeline:
    async def muffler(chunks: Reader[str]) -> Text:
        with suppress(ProviderError):
            async for chunk in chunks:
                yield chunk

    return _after(model, muffler)


def deadlocks(model: ScenarioModel) -> Pipeline:
    async def locker(chunks: Reader[str]) -> Text:
        turns = trio.Semaphore(1)
        async for chunk in chunks:
            await turns.acquire()  # It is never released.
            yield chunk

    return _after(model, locker)


def depends_on_the_cuts(model: ScenarioModel) -> Pipeline:
    async def trimmer(chunks: Reader[str]) -> Text:
        async for chunk in chunks:
            yield chunk.strip()

    return _after(model, trimmer)


def redacts_too_late(model: ScenarioModel) -> Subject:
    async def censor(text: str) -> str:
        return await guard_text([redact(EMAIL)], text)

    return Subject(Pipeline(Pipe(model), censor), secrets=[SECRET])

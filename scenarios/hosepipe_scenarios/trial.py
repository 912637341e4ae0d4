"""One call of a fresh subject, and the record of what came of it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, TypeAlias

import trio
from attrs import evolve, field, frozen

from hosepipe import ConfigurationError, Handler, Limits, Reader, RunInfo
from hosepipe.runs import Options

from .census import Census
from .lab import Lab
from .model import Control, Fault, Pace, ScenarioModel
from .subject import Factory, Subject, build
from .verdicts import Broken
from .witness import Witness

Mode: TypeAlias = Literal["invoke", "stream", "collect", "transform", "events"]
Consumer: TypeAlias = Callable[["Trial"], Awaitable[None]]


@frozen
class Setup:
    """The conditions of a trial. The same setup gives the same schedule, step for step."""

    factory: Factory
    seed: int = 0
    mode: Mode = "stream"
    pace: Pace = field(factory=Pace)
    #: Seconds that the consumer takes over each item.
    reading_time: float = 0
    limits: Limits | None = None
    #: Observers change which paths the engine takes, so some trials go without.
    watched: bool = True
    fault: Fault | None = None

    def but(self, **changes: Any) -> Setup:
        return evolve(self, **changes)

    @property
    def streams(self) -> bool:
        return self.mode not in ("invoke", "collect")


class _Fence(Handler):
    """Stops a subject that turns to a real service, before its request is sent."""

    model_calls = True

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def on_start(self, info: RunInfo, value: object) -> None:
        if info.kind == "model" and info.facts["vendor"] not in ("scenario", "scripted", "custom"):
            self._trial.real_model = (
                f"{'/'.join(info.path[:-1])!r} uses the real model {info.facts['model']!r}"
            )
            self._trial.cancel()


class Trial:
    subject: Subject

    def __init__(self, setup: Setup, lab: Lab | None = None) -> None:
        self.setup = setup
        self.lab = lab or Lab(setup.seed)
        self._has_lab_alone = lab is None
        self.control = Control(setup.seed, setup.pace, setup.fault)
        self.witness = Witness()
        self.handlers: list[Handler] = [_Fence(self), self.witness] if setup.watched else [_Fence(self)]
        self.reader: Reader[Any] | None = None
        self._read_out = False
        self.delivered: list[Any] = []
        #: Whether the consumer was given a clean end, and when.
        self.finished = False
        self.finished_at = self.returned_at = 0.0
        self.error: Exception | None = None
        self.stopped_at: float | None = None
        self.snapshot: object = None
        #: What was still alive when the call returned.
        self.survivors: list[str] = []
        self.real_model: str | None = None
        self.steps = 0
        #: False once a second run has shown that the subject's answer varies by itself.
        self.repeatable = True

    def run(self, consumer: Consumer | None = None) -> Trial:
        """Play it alone in its lab, and see what it leaves behind."""
        census = Census()

        async def counted(trial: Trial) -> None:
            with census.taking():
                try:
                    await (consumer or Trial.consume)(trial)
                finally:
                    self.survivors += census.survivors()

        self.lab.run(lambda: self.play(counted), census.generators)
        return self

    async def play(self, consumer: Consumer) -> None:
        self.subject = build(self.setup.factory, ScenarioModel(self.control))
        if self.setup.watched:
            self.subject.runnable.streaming_callbacks(self.witness.hear)
        with trio.CancelScope() as self._scope:
            try:
                await consumer(self)
            except Exception as error:
                self.error = error
        if self.real_model:
            raise ConfigurationError(
                f"{self.real_model}, which the scenarios would call thousands of times; "
                "build every pipe on the model that the factory is given"
            )
        self.steps, self.returned_at = self.lab.steps, trio.current_time()
        if self.control.open:
            self.survivors.append(f"{self.control.open} of the model's responses are still open")
        if self.reader is not None and self.reader.result_so_far:
            self.snapshot = self.reader.snapshot()

    def note_stop(self) -> None:
        if self.stopped_at is None:
            self.stopped_at = trio.current_time()
            if self._has_lab_alone:
                self.lab.expect_end()

    def cancel(self) -> None:
        """Cancel a scope around the call."""
        self.note_stop()
        self._scope.cancel()

    def close(self) -> None:
        """Close the reader from outside, as another task would. After the end that stops nothing."""
        if self.reader is not None and not self._read_out:
            self.note_stop()
            self.reader.close()

    def options(self) -> Options:
        return Options(handlers=self.handlers, limits=self.setup.limits, context=self.subject.context)

    def open(self) -> AbstractAsyncContextManager[Reader[Any]]:
        runnable, prompt = self.subject.runnable, self.subject.prompt
        if self.setup.mode == "transform":
            return runnable.transform(_in_pieces(prompt), **self.options())
        return (runnable.events if self.setup.mode == "events" else runnable.stream)(prompt, **self.options())

    async def consume(self) -> None:
        """Make the call, and take all that it gives."""
        runnable, prompt = self.subject.runnable, self.subject.prompt
        if self.setup.streams:
            async with self.open() as reader:
                await self.read(reader)
            return
        if self.setup.mode == "invoke":
            self.delivered.append(await runnable.invoke(prompt, **self.options()))
        else:
            self.delivered.append(await runnable.collect(_in_pieces(prompt), **self.options()))
        self.finished, self.finished_at = True, trio.current_time()

    async def read(self, reader: Reader[Any], most: int | None = None) -> None:
        self.reader = reader
        while len(self.delivered) != most:
            try:
                self.delivered.append(await reader.receive())
            except Exception as error:
                self._read_out = True
                if isinstance(error, trio.EndOfChannel):
                    self.finished, self.finished_at = True, trio.current_time()
                elif not isinstance(error, trio.ClosedResourceError) or self.stopped_at is None:
                    raise
                return
            if self.setup.reading_time:
                await trio.sleep(self.setup.reading_time)


async def _in_pieces(prompt: Any) -> AsyncIterator[Any]:
    if isinstance(prompt, str) and len(prompt) > 1:
        yield prompt[: len(prompt) // 2]
        await trio.lowlevel.checkpoint()
        prompt = prompt[len(prompt) // 2 :]
    yield prompt


def in_real_time(lab: Lab, main: Callable[[], Awaitable[None]]) -> None:
    """Run `main`, whose trials share `lab`, and see that together they leave nothing behind."""
    census = Census()
    survivors: list[str] = []

    async def counted() -> None:
        with census.taking():
            await main()
            survivors.extend(census.survivors())

    lab.run(counted, census.generators)
    if lab.stuck or survivors:
        raise Broken(lab.stuck or "\n".join(f"outlived its run: {one}" for one in survivors[:6]))

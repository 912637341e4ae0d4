"""The eight failure tests of Eino's guide to streams and callbacks, and oversized chunks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import trio
from attrs import evolve

from hosepipe import Handler, LimitExceeded, Limits, Pipe, Pipeline, Reader, RunInfo, ToolCall
from hosepipe.testing import Scripted

from .model import Fault, ScenarioModel
from .promises import brief, joined, require, verify
from .subject import Subject, build
from .sweeps import leave, tally, undisturbed
from .trial import Setup, Trial
from .verdicts import Figures, Scenario
from .witness import Witness

#: Virtual seconds: long enough for everything that can move to have moved, and shorter than any timeout.
_SETTLE = 20.0


class _Trouble(Exception):
    """What the scenario's own guards and observers raise."""


def _disconnect_early(setup: Setup) -> Figures:
    whole = undisturbed(setup)

    async def while_model_is_silent(trial: Trial) -> None:
        async with trial.open():
            await trio.sleep(_SETTLE)
            trial.note_stop()

    at_once = Trial(setup).run(partial(leave, after=0))
    waiting = Trial(setup.but(fault=Fault(0, "stall"))).run(while_model_is_silent)
    return tally(
        [verify(at_once, whole, "leaving at once"), verify(waiting, whole, "leaving a silent model")]
    )


def _stop_after_one(setup: Setup) -> Figures:
    async def close_and_stay(trial: Trial) -> None:
        async with trial.open() as reader:
            await trial.read(reader, 1)
            trial.close()
            await trio.lowlevel.checkpoint()
            produced = trial.control.produced
            await trio.sleep(_SETTLE)
            more = trial.control.produced - produced
            require(not trial.control.open, "a response is still open, long after its reader closed")
            require(more <= len(trial.control.calls), f"the model sent {more} deltas after the reader closed")
            trial.stopped_at = trio.current_time()  # Staying was the consumer's choice.

    return tally([verify(Trial(setup).run(close_and_stay), undisturbed(setup), "closing after one chunk")])


def _fail_each_call(setup: Setup, kind: Any, position: Callable[[list[int]], int]) -> list[Trial]:
    whole = undisturbed(setup)
    faults = [Fault(position(numbers), kind) for numbers in whole.control.calls if numbers]
    return [
        verify(Trial(setup.but(fault=fault)).run(), whole, f"with a provider's {kind} at delta {fault.at}")
        for fault in faults
    ]


def _middle(numbers: list[int]) -> int:
    return numbers[len(numbers) // 2]


def _error_after_chunks(setup: Setup) -> Figures:
    trials = _fail_each_call(setup, "error", _middle)
    return tally(trials) | {"raised_midway": sum(bool(one.error and one.delivered) for one in trials)}


def _retry_after_bytes(setup: Setup) -> Figures:
    trials = _fail_each_call(setup, "retryable error", min) + _fail_each_call(
        setup, "retryable error", _middle
    )
    return tally(trials) | {"recovered": sum(trial.finished for trial in trials)}


def _despite(whole: Trial, when: str, add: Callable[[Trial], object]) -> Trial:
    """With a bad observer added, the consumer and the good observers get all that they would have."""

    async def consume(trial: Trial) -> None:
        add(trial)
        await trial.consume()

    trial = verify(Trial(whole.setup).run(consume), whole, when)
    require(trial.finished, f"{when}, the run did not finish")
    if whole.repeatable:
        heard, usual = sorted(trial.witness.heard()), sorted(whole.witness.heard())
        require(heard == usual, f"{when}, another callback heard {brief(heard)}, and not {brief(usual)}")
    return trial


def _raise(*_: object) -> None:
    raise _Trouble


async def _hang(*_: object) -> None:
    await trio.sleep_forever()


async def _dawdle(*_: object) -> None:
    await trio.sleep(0.5)


def _bad_callback(setup: Setup) -> Figures:
    whole = undisturbed(setup)

    def add(callback: Any, trial: Trial) -> None:
        trial.subject.runnable.streaming_callbacks(callback, capacity=2)

    kinds = {"is slow": _dawdle, "fails": _raise, "hangs": _hang}
    return tally(
        _despite(whole, f"with a callback that {how}", partial(add, one)) for how, one in kinds.items()
    )


def _inside_a_tool(factory: Any, model: ScenarioModel) -> Subject:
    subject = build(factory, model)

    async def ask() -> str:
        return repr(await subject.runnable.invoke(subject.prompt))

    async def wait() -> str:
        await trio.sleep_forever()

    calls = [ToolCall("1", "ask", {}), ToolCall("2", "wait", {})]
    return evolve(subject, runnable=Pipe(Scripted(calls, "Done."), "agent", tools=[ask, wait]), prompt="Ask.")


def _cancel_while_blocked(setup: Setup) -> Figures:
    async def cancel_later(trial: Trial) -> None:
        async def cancel() -> None:
            await trio.sleep(_SETTLE)
            trial.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel, name="the scenario's canceller")
            try:
                await trial.consume()
            except Exception as error:
                trial.error = error  # A short timeout of the subject's own may come first.
            nursery.cancel_scope.cancel()

    whole = undisturbed(setup)
    stalls = [setup.but(fault=Fault(_middle(numbers), "stall")) for numbers in whole.control.calls if numbers]
    trials = [
        verify(Trial(one).run(cancel_later), whole, "cancelled while the model is silent") for one in stalls
    ]
    in_tool = setup.but(factory=partial(_inside_a_tool, setup.factory), fault=Fault(1, "stall"))
    return tally([*trials, verify(Trial(in_tool).run(cancel_later), when="cancelled inside a blocked tool")])


class _BrokenGuard:
    """Lets the wrapping pipe's full stop through, and fails on any other text."""

    def feed(self, text: str) -> str:
        if text != ".":
            raise _Trouble
        return text

    def finish(self) -> str:
        return ""


def _under_a_broken_guard(factory: Any, model: ScenarioModel) -> Subject:
    subject = build(factory, model)

    async def ask(_: str) -> str:
        return repr(await subject.runnable.invoke(subject.prompt))

    guarded = Pipe(Scripted("."), "guarded", guards=[_BrokenGuard], transformation=Pipeline(ask))
    return evolve(subject, runnable=guarded, prompt=".")


def _every_hook(hook: Any) -> Handler:
    names = ("start", "start_stream", "end", "end_stream", "error", "cancel", "finish")
    exporter: Handler = type("Exporter", (Handler,), {f"on_{name}": hook for name in names})()
    return exporter


def _redaction_or_exporter(setup: Setup) -> Figures:
    whole = undisturbed(setup)
    guarded = verify(Trial(setup.but(factory=partial(_under_a_broken_guard, setup.factory))).run())
    shown = [*guarded.delivered, *(text for _, text in guarded.witness.heard() if text != ".")]
    require(not any(shown), f"a guard failed, and {brief(shown)} was shown all the same")
    require(guarded.error, "a guard failed, and the call hid that")

    def add(hook: Any, trial: Trial) -> None:
        trial.handlers.append(_every_hook(hook))

    kinds = {"refuses": _raise, "never answers": _hang}
    exporting = [
        _despite(whole, f"with an exporter that {how}", partial(add, one)) for how, one in kinds.items()
    ]
    return tally([guarded, *exporting])


class _Vandal(Handler):
    """Empties every list and dict that it is given."""

    def on_start(self, info: RunInfo, value: Any) -> None:
        info.state.clear()
        if isinstance(value, list | dict):
            value.clear()

    on_end = on_start

    async def on_start_stream(self, info: RunInfo, reader: Reader[Any]) -> None:
        async for item in reader:
            self.on_start(info, item)

    on_end_stream = on_start_stream


def _many_handlers(setup: Setup) -> Figures:
    def account(witness: Witness) -> list[str]:
        return sorted(repr((one.name, one.endings, joined(one.outputs))) for one in witness.stories)

    def add(second: Witness, position: int, trial: Trial) -> None:
        trial.handlers.insert(position % 2, second)
        trial.handlers.insert(position % 3, _Vandal())

    trials = []
    for order in range(6):
        whole = undisturbed(setup.but(seed=setup.seed + order, mode="invoke" if order > 3 else "stream"))
        second = Witness()
        trials.append(trial := _despite(whole, "with three handlers", partial(add, second, order)))
        difference = set(account(trial.witness)) ^ set(account(second))
        require(not difference, f"two handlers saw different things: {brief(sorted(difference))}")
    return tally(trials)


def _oversized(setup: Setup) -> Figures:
    limits = Limits(chunk_bytes=2**16)
    setup = setup.but(limits=limits)
    whole = undisturbed(setup)
    trials = []
    for numbers in filter(None, whole.control.calls):
        fault = Fault(_middle(numbers), "insertion", lambda: ["so big. " * (limits.chunk_bytes // 8 + 1)])
        trials.append(trial := Trial(setup.but(fault=fault)).run())
        sizes = [len(item) for item in trial.delivered if isinstance(item, str)]
        require(max(sizes, default=0) <= limits.chunk_bytes, "a chunk over Limits.chunk_bytes was delivered")
        verify(trial, whole, f"with a chunk over Limits.chunk_bytes at delta {fault.at}")
    return tally(trials) | {"refused": sum(isinstance(trial.error, LimitExceeded) for trial in trials)}


SCENARIOS = [
    Scenario("consumer disconnects before the first chunk", _disconnect_early),
    Scenario("consumer stops after one chunk and closes its reader", _stop_after_one),
    Scenario("producer emits an error after several chunks", _error_after_chunks),
    Scenario("one callback copy is slow or fails", _bad_callback),
    Scenario("cancelled while a provider or tool is blocked", _cancel_while_blocked),
    Scenario("response is retried after partial bytes", _retry_after_bytes),
    Scenario("redaction fails or the exporter is unavailable", _redaction_or_exporter),
    Scenario("multiple handlers observe the same node", _many_handlers),
    Scenario("oversized chunks", _oversized),
]

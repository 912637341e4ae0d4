"""The real providers against a loopback service that stalls, resets, truncates or throttles at each event."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import get_args

import trio

from hosepipe import Message, Pipe, StreamTimeout
from hosepipe.models import Delta, Provider, Request
from hosepipe.streams import actors

from .dialects import DIALECTS, Dialect
from .lab import Lab
from .loopback import Mishap, Reply, Service, no_real_account, until
from .model import Pace
from .promises import require, verify
from .sweeps import rehearsed
from .trial import Setup, Trial, in_real_time
from .verdicts import Figures, Scenario


class _Case:
    """One trial, whose first answer over the wire meets a mishap. All cases run at once, to share their waits."""

    def __init__(
        self, trial: Trial, service: Service, provider: Provider, mishap: Mishap | None, at: int
    ) -> None:
        self.trial = trial
        self.reply = Reply([], mishap, at)
        self.when = f"when the service {mishap} at event {at}" if mishap else "over a sound connection"
        self._service, self._provider = service, provider
        self._asked = False
        trial.control.relay = self._relay

    def _relay(self, texts: list[str]) -> AsyncGenerator[Delta, None]:
        reply = Reply(texts)
        if not self._asked:
            self._asked, reply = True, self.reply
            reply.texts = texts
            self.trial.control.faulted = reply.mishap is not None
        return self._provider.stream(Request((Message("user", self._service.expect(reply)),)))

    async def play(self) -> None:
        async with trio.open_nursery() as nursery:
            if self.reply.mishap == "stalls":
                nursery.start_soon(self._give_up)
            await self.trial.play(Trial.consume)
            nursery.cancel_scope.cancel()
        if self.reply.mishap == "stalls" and self.reply.struck.is_set():
            self.trial.survivors += await _left_open(self.reply)

    async def _give_up(self) -> None:
        await self.reply.struck.wait()
        await trio.sleep(0.02)
        self.trial.cancel()


async def _left_open(reply: Reply) -> list[str]:
    return (
        [] if await until(reply.hung_up.is_set) else ["the connection to the stalled service is still open"]
    )


async def _times_out(service: Service, provider: Provider, at: int) -> list[str]:
    """A subject's own timeouts are minutes long, so a pipe with short ones stands in for it."""
    reply = Reply(["One ", "two"], "stalls", at)
    try:
        await Pipe(provider, retries=0, first_chunk_timeout=0.3, idle_timeout=0.05).invoke(
            service.expect(reply)
        )
    except StreamTimeout:
        return await _left_open(reply) if reply.struck.is_set() else []
    return [f"a stall at event {at} did not time out"]


def _mishaps(dialect: Dialect, setup: Setup) -> Figures:
    setup = setup.but(pace=Pace(0, longest=24))
    whole = rehearsed(setup)
    lab, service = Lab(setup.seed, real_time=True), Service(dialect)
    cases: list[_Case] = []
    findings: list[str] = []

    async def disturb(provider: Provider) -> None:
        cases.append(sound := _Case(Trial(setup, lab), service, provider, None, 0))
        await sound.play()
        if sound.reply.struck.is_set():
            events = range(len(dialect.events(sound.reply.texts)))
            cases.extend(
                _Case(Trial(setup, lab), service, provider, how, at)
                for how in get_args(Mishap)
                for at in events
            )
        async with trio.open_nursery() as nursery:
            for case in cases[1:]:
                nursery.start_soon(case.play, name=case.when)
            for at in (0, 2):
                findings.extend(await _times_out(service, provider, at))

    async def main() -> None:
        async with actors(stop=True) as nursery:
            async with dialect.connect(await service.start(nursery)) as provider:
                await disturb(provider)
            if not await until(lambda: not service.connections):
                findings.append(f"{service.connections} connections outlived the provider's `async with`")

    with no_real_account():
        in_real_time(lab, main)
    for case in cases:
        verify(case.trial, whole, case.when)
    require(not findings, "\n".join(findings[:6]))
    return {
        "trials": len(cases) + 2,
        "recovered": sum(case.trial.finished for case in cases[1:]),
        "raised": sum(case.trial.error is not None for case in cases),
    }


SCENARIOS = [
    Scenario(f"{dialect.name} fails at each event", partial(_mishaps, dialect)) for dialect in DIALECTS
]

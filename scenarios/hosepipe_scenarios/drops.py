"""A WebSocket that drops at each frame, with a client that comes back and one that does not."""

from __future__ import annotations

from functools import partial

import trio

from hosepipe.server import RemoteError, ServerLimits

from .lab import Lab
from .loopback import SOON, until
from .model import Pace
from .promises import require, verify
from .proxy import Proxy
from .served import as_served, call_from_afar, serving
from .sweeps import rehearsed
from .trial import Setup, Trial, in_real_time
from .verdicts import Figures, Scenario

_HANDSHAKE = 2


class _Drop:
    def __init__(
        self, setup: Setup, lab: Lab, at: int | None, midway: bool = False, returns: bool = True
    ) -> None:
        self.trial = Trial(setup, lab)
        self.when = f"with the connection reset {'in' if midway else 'before'} frame {at}"
        self._at, self._midway, self._returns = at, midway, returns

    async def play(self) -> None:
        await self.trial.play(self._call)

    async def _call(self, trial: Trial) -> None:
        limits = ServerLimits(grace=SOON if self._returns else 0.05)
        async with serving({"subject": trial.subject.runnable}, limits) as (server, nursery):
            self.proxy = proxy = Proxy(server.port, self._at, self._midway)
            call_from_afar(trial, await proxy.start(nursery), window=2, reconnect_for=SOON * self._returns)
            try:
                await trial.consume()
            except RemoteError as error:
                # No run has begun before the handshake is over, so there is nothing to resume.
                expected = (
                    "unreachable"
                    if (self._at or 0) < _HANDSHAKE
                    else None
                    if self._returns
                    else "connection_lost"
                )
                if not proxy.dropped or error.code != expected:
                    raise
            require(await until(lambda: not server.runs), "the run outlived its client and its grace period")
            require(not trial.control.open, "the model's response outlived its run")
            require(await until(lambda: not server.connections), "the server kept a connection that was lost")


def _sweep(setup: Setup, returns: bool) -> Figures:
    setup = as_served(setup.but(pace=Pace(0.002, longest=24)))
    whole = rehearsed(setup)
    lab, drops = Lab(setup.seed, real_time=True), []

    async def main() -> None:
        for one in (setup, setup.but(mode="transform")):
            drops.append(sound := _Drop(one, lab, None))
            await sound.play()
            halves = (False, True) if returns else (False,)
            more = [
                _Drop(one, lab, at, midway, returns) for at in range(sound.proxy.frames) for midway in halves
            ]
            drops.extend(more)
            async with trio.open_nursery() as nursery:
                for drop in more:
                    nursery.start_soon(drop.play, name=drop.when)

    in_real_time(lab, main)
    for drop in drops:
        verify(drop.trial, whole, drop.when)
        calls, usual = len(drop.trial.control.calls), len(whole.control.calls)
        require(calls <= usual, f"{drop.when}, the model was called {calls} times, and not {usual}")
    struck = [drop.trial for drop in drops if drop.proxy.dropped]
    return {"trials": len(drops), "dropped": len(struck), "finished": sum(trial.finished for trial in struck)}


SCENARIOS = [
    Scenario("WebSocket drops at each frame, and resumes", partial(_sweep, returns=True)),
    Scenario("WebSocket drops at each frame, for good", partial(_sweep, returns=False)),
]

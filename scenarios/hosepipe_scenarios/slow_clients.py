"""Bad readers on the far side of a WebSocket, in real time."""

from __future__ import annotations

import json
from functools import partial
from itertools import repeat
from typing import get_args

import trio
from trio_websocket import connect_websocket_url

from hosepipe import Pipe
from hosepipe.server import Remote
from hosepipe.streams import Overflow
from hosepipe.testing import Scripted

from .lab import Lab
from .loopback import until
from .model import Pace, ScenarioModel
from .promises import require, verify
from .served import as_served, call_from_afar, serving
from .slow import as_consumer
from .subject import build
from .sweeps import rehearsed
from .trial import Setup, Trial, in_real_time
from .verdicts import Figures, Scenario
from .victims import HABITS, Victim

_KIB = 1024
#: The engine's queue, the window and the kernel's socket buffers together hold far less.
_MOST_KIB = 64 * _KIB


def _matrix(setup: Setup) -> Figures:
    setup = as_served(setup.but(pace=Pace(0, longest=3)))
    whole = rehearsed(setup)
    victims = [Victim(habit, policy, tempo=0.008) for policy in get_args(Overflow) for habit in HABITS]
    others_took: list[float] = []

    async def beside_another(victim: Victim | None, trial: Trial) -> None:
        other = build(setup.factory, ScenarioModel())
        async with serving({"subject": trial.subject.runnable, "other": other.runnable}) as (server, _):
            call_from_afar(trial, server.url, window=4)
            async with trio.open_nursery() as nursery:
                if victim:
                    # A stalled client waits for the other one, so that holding it up would be a deadlock.
                    victim.stall = (other_done := trio.Event()).wait
                    nursery.start_soon(as_consumer, victim, trial, name="the bad client")
                start = trio.current_time()
                async with Remote(server.url, "other").stream(other.prompt) as reader:
                    async for _item in reader:
                        pass
                others_took.append(trio.current_time() - start)
                if victim:
                    other_done.set()
            require(await until(lambda: not server.runs), "the run outlived its client")

    for victim in [None, *victims]:
        trial = Trial(setup, Lab(setup.seed, real_time=True))
        in_real_time(trial.lab, partial(trial.play, partial(beside_another, victim)))
        verify(trial, whole, victim.when if victim else "with one client")
        if victim:
            victim.check(gives_up=victim.habit == "failing")
    alone, *beside = others_took
    cases = [
        victim.figures(max(0, round(took - alone, 2))) for victim, took in zip(victims, beside, strict=True)
    ]
    return {"trials": len(cases), "cases": cases}


def _never_reads(setup: Setup) -> Figures:
    """This is the server's doing, whatever it serves, so it uses a plain pipe."""
    figures: Figures = {"trials": 2}

    async def plateau(model: Scripted, name: str) -> None:
        require(await until(lambda: model.produced), "the run never began")
        produced = 0
        while produced < model.produced < _MOST_KIB:
            produced = model.produced
            await trio.sleep(0.1)
        require(
            model.produced < _MOST_KIB,
            f"the server took {model.produced} KiB for a client that reads nothing",
        )
        figures[name] = model.produced

    async def main() -> None:
        windowed, bare = (Scripted(repeat("~" * _KIB)) for _ in range(2))
        async with serving({"windowed": Pipe(windowed), "bare": Pipe(bare)}) as (server, nursery):
            async with Remote(server.url, "windowed").stream("Go."):
                await plateau(windowed, "kib_taken_with_a_window")
            socket = await connect_websocket_url(nursery, server.url)
            await socket.send_message(
                json.dumps({"type": "start", "run": "1", "target": "bare", "input": "Go."})
            )
            await plateau(bare, "kib_taken_without")
            await trio.aclose_forcefully(socket)

    in_real_time(Lab(setup.seed, real_time=True), main)
    return figures


SCENARIOS = [
    Scenario("as a WebSocket client", _matrix),
    Scenario("an endless model and a WebSocket client that never reads", _never_reads),
]

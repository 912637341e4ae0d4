"""Choosing scenarios, and running them."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable
from functools import partial
from importlib import import_module

import trio
from attrs import frozen

from hosepipe import ConfigurationError

from . import subjects
from .subject import Factory
from .trial import Setup
from .verdicts import Broken, Scenario, Skipped, Verdict, explain_failures

# Each suite's modules. They are imported on demand, since some need the providers and the server.
_MODULES = {
    "failures": ["failures"],
    "cancellation": ["sweeps"],
    "slow": ["slow", "slow_clients"],
    "wire": ["wire", "drops"],
}
SUITES = tuple(_MODULES)

_ON_EVERY_SUBJECT = ("failures", "cancellation")


@frozen
class Job:
    """One scenario on one subject. `target` is the subject's name on the command line."""

    suite: str
    scenario: Scenario
    factory: Factory
    target: str
    seed: int

    @property
    def subject(self) -> str:
        return self.target.rpartition(":")[2]

    def run(self) -> Verdict:
        options = ["--suite", self.suite, "--only", self.scenario.name, "--seed", str(self.seed)]
        replay = shlex.join(["hosepipe", "scenarios", self.target, *options])
        if "<" in self.target:  # A lambda or a local function cannot be named on the command line.
            replay = f"await check(factory, [{self.suite!r}], only={self.scenario.name!r}, seed={self.seed})"
        verdict = partial(Verdict, self.suite, self.scenario.name, self.subject, self.seed, replay)
        start = time.perf_counter()
        try:
            figures = self.scenario.play(Setup(self.factory, self.seed))
        except Skipped as reason:
            figures = {"skipped": str(reason)}
        except Broken as broken:
            return verdict(round(time.perf_counter() - start, 3), failure=str(broken))
        return verdict(round(time.perf_counter() - start, 3), figures)


def plan(
    factory: Factory | None,
    suites: Iterable[str] = (),
    seed: int = 0,
    only: str = "",
    target: str | None = None,
) -> list[Job]:
    """The scenarios of `suites` whose names hold `only`, on `factory` or else on the built-in subjects."""
    chosen = list(dict.fromkeys([suites] if isinstance(suites, str) else suites)) or list(SUITES)
    if unknown := [name for name in chosen if name not in SUITES]:
        raise ConfigurationError(f"there is no suite {unknown[0]!r}; the suites are {', '.join(SUITES)}")
    if factory is not None and not callable(factory):
        raise ConfigurationError(
            f"scenarios take a factory, such as `def make(model): return Pipe(model)`, not {factory!r}"
        )
    jobs = []
    for suite in chosen:
        built_in: list[Factory] = [subjects.pipe, subjects.guarded, subjects.tree, subjects.graph]
        for one in [factory] if factory else built_in if suite in _ON_EVERY_SUBJECT else built_in[:1]:
            name = target or f"{one.__module__}:{getattr(one, '__qualname__', 'factory')}"
            modules = [import_module(f".{module}", __package__) for module in _MODULES[suite]]
            scenarios = [scenario for module in modules for scenario in module.SCENARIOS]
            jobs += [
                Job(suite, each, one, name, seed) for each in scenarios if only.lower() in each.name.lower()
            ]
    if not jobs:
        raise ConfigurationError(f"no scenario in {', '.join(chosen)} has {only!r} in its name")
    return jobs


async def run_suites(
    factory: Factory | None = None, suites: Iterable[str] = (), *, seed: int = 0, only: str = ""
) -> list[Verdict]:
    """The verdicts of the named suites, or of all. Each trial has a `trio.run` of its own, in a worker thread."""
    return [await trio.to_thread.run_sync(job.run) for job in plan(factory, suites, seed, only)]


async def check(
    factory: Factory | None = None, suites: Iterable[str] = (), *, seed: int = 0, only: str = ""
) -> list[Verdict]:
    """Like `run_suites`, but raises an `AssertionError` that explains each failure."""
    __tracebackhide__ = True
    verdicts = await run_suites(factory, suites, seed=seed, only=only)
    if failures := explain_failures(verdicts):
        raise Broken("\n\n".join(failures))
    return verdicts

"""Measurements. Each runs in the process of one contender and gives one figure."""

import gc
import time
from importlib import import_module

import anyio
from attrs import evolve

from .work import Rig

_SHORTEST_SAMPLE = 0.1
_RAMP = 0.2


def take(meter, contender, job, load, url):
    """Build a contender's job, warm it up and measure it."""
    module = import_module(f"{__package__}.contenders.{contender}")

    async def measure():
        rig = Rig(load, url)
        async with rig.stack:
            call = await getattr(module, job)(rig)
            warm_up = evolve(load, chunks=min(load.chunks, 2 if load.gap else 100))
            rig.verify(warm_up.prompt, await _traffic(call, warm_up))
            # Frozen, so that no contender pays the collector for the size of its imports.
            gc.collect(1)
            gc.freeze()
            return await meter(rig, call)

    return module.run(measure)


async def _traffic(call, load):
    """One answer for each stream. Their starts are spread evenly over the ramp, and over one gap."""
    if load.streams == 1:
        return [await call(load.prompt)]
    answers = []

    async def stream(share):
        await anyio.sleep(share * (load.gap + _RAMP))
        answers.append(await call(load.prompt))

    async with anyio.create_task_group() as group:
        for index in range(load.streams):
            group.start_soon(stream, index / load.streams)
    return answers


async def cpu_per_run(rig, call):
    """Microseconds of CPU, on all threads. Short work is repeated to fill a sample."""
    answers = []
    began, cpu = time.perf_counter(), time.process_time()
    while time.perf_counter() - began < _SHORTEST_SAMPLE:
        answers += await _traffic(call, rig.load)
    cpu = time.process_time() - cpu
    rig.verify(rig.load.prompt, answers)
    return cpu * 1e6 / len(answers)


async def cpu_per_chunk(rig, call):
    return await cpu_per_run(rig, call) / rig.load.chunks

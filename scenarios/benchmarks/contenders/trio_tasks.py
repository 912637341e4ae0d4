"""A floor for the actor design: the trio loop, with a task for each node and one for the callbacks.

They are joined by bare memory channels, and each chunk wakes each task once.
"""

import trio

from ..work import passing
from .trio_loop import source

run = trio.run

_CAPACITY = 64


async def _forward(chunks, *channels):
    async for chunk in chunks:
        for channel in channels:
            try:
                channel.send_nowait(chunk)
            except trio.WouldBlock:
                await channel.send(chunk)
    for channel in channels:
        channel.close()


async def _hear(chunks, taps):
    async for chunk in chunks:
        for tap in taps:
            tap.hear(chunk)


async def answer(rig):
    async def call(prompt):
        async with trio.open_nursery() as nursery:
            to_taps, heard = trio.open_memory_channel(_CAPACITY)
            onward, chunks = trio.open_memory_channel(_CAPACITY)
            nursery.start_soon(_forward, source(rig, prompt), onward, to_taps)
            nursery.start_soon(_hear, heard, rig.taps)
            for _ in range(rig.load.stages):
                stage = passing(chunks)
                onward, chunks = trio.open_memory_channel(_CAPACITY)
                nursery.start_soon(_forward, stage, onward)
            return await rig.consume(chunks)

    return call

"""A floor: hand-written trio code in one task, with no isolation, limits, metadata or error handling."""

import trio

from ..work import joined, played, staged, tapped

run = trio.run


async def chain(rig):
    load = rig.load
    return lambda prompt: joined(staged(tapped(played(prompt, load.gap, trio.sleep), rig.taps), load.size))

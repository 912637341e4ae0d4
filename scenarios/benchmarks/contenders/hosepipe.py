"""Hosepipe, with its default settings."""

import trio

from hosepipe import Pipe, Pipeline, node
from hosepipe.testing import Scripted

from ..work import joined, passing, script

run = trio.run


async def _pipe(rig, **options):
    provider = Scripted(lambda request: script(request.messages[0].text), delay=rig.load.gap)
    pipe = Pipe(provider, **options)
    if rig.taps:
        pipe.streaming_callbacks(*(tap.hear for tap in rig.taps))
    return pipe


def _streaming(runnable, **options):
    async def call(prompt):
        async with runnable.stream(prompt, **options) as reader:
            return await joined(reader)

    return call


async def chain(rig):
    return _streaming(Pipeline(await _pipe(rig), *(node(transform=passing) for _ in range(rig.load.size))))

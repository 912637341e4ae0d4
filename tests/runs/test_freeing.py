"""A finished run is freed at once. What waits for the garbage collector makes its pauses long on a busy server."""

import pytest

from hosepipe import EMAIL, Handler, Pipe, Pipeline, ToolCall, each, node, redact
from hosepipe.testing import Scripted
from tests.support import cyclic_garbage


async def look() -> str:
    return "It is there."


async def relay(chunks):
    async for chunk in chunks:
        yield chunk


class Reading(Handler):
    async def on_end_stream(self, info, reader):
        await reader.concat()


def pipe(**options):
    def script(request):
        wants_tool = request.tools and len(request.messages) == 1
        return [ToolCall("1", "look", {})] if wants_tool else "Write to kim@example.org now"

    return Pipe(Scripted(script), **options).streaming_callbacks(len)


RUNNABLES = {
    "pipe": pipe,
    "tools": lambda: pipe(tools=[look]),
    "guards": lambda: pipe(guards=[redact(EMAIL)]),
    "children": lambda: pipe(reasoning=pipe(), validator=bool),
    "pipeline": lambda: Pipeline(pipe(), node(transform=relay)),
    "each": lambda: Pipeline(str.split, each(pipe())),
}


async def read(opening):
    async with opening as reader:
        assert [item async for item in reader]


CALLS = {
    "run": lambda runnable: runnable.run("Hi there"),
    "stream": lambda runnable: read(runnable.stream("Hi there", handlers=[Reading()], callbacks=[repr])),
    "events": lambda runnable: read(runnable.events("Hi there")),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", RUNNABLES)
async def test_a_finished_run_leaves_no_cycles(kind, call):
    runnable = RUNNABLES[kind]()
    assert await cyclic_garbage(lambda: CALLS[call](runnable)) == []

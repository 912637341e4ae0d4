"""How a WebSocket's messages get from a run to the socket."""

import asyncio
from functools import partial

import trio

from hosepipe import node, on_trio
from hosepipe.server import Remote, serve
from tests.server.wire import connect


async def test_chunks_that_are_ready_together_leave_in_one_message(launch):
    async with connect(await launch({"words": node(stream=lambda _: ["a", "b", "c"])})) as wire:
        await wire.start("words")
        assert (await wire.receive())["data"] == ["a", "b", "c"]


def test_chunks_that_a_node_makes_on_asyncio_are_sent_at_once():
    async def main():
        was_read = asyncio.Event()

        async def words(_):
            yield "one"
            await was_read.wait()
            yield "two"

        @on_trio
        async def read_from_server():
            async with trio.open_nursery() as nursery:
                server = await nursery.start(partial(serve, {"words": node(stream=words)}, port=0))
                async with Remote(server.url, "words").stream("hi") as reader:
                    items = [await anext(reader)]
                    was_read.set()
                    items += [item async for item in reader]
                nursery.cancel_scope.cancel()
            return items

        return await asyncio.wait_for(read_from_server(), 15)

    assert asyncio.run(main()) == ["one", "two"]

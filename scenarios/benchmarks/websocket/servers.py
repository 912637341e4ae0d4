"""The two servers, each run as its own process. Both stream from the same generator.

A prompt is "burst COUNT", "paced COUNT RATE FIRST" or "idle".
"""

from __future__ import annotations

import asyncio
import gc
import json
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any

WORD = "token "


async def chunks(prompt: str, sleep: Callable[[float], Awaitable[object]]) -> AsyncGenerator[str, None]:
    kind, *numbers = prompt.split()
    if kind == "burst":
        for _ in range(int(numbers[0])):
            yield WORD
    elif kind == "paced":
        count, rate, first = map(float, numbers)
        for number in range(int(count)):
            due = first + number / rate
            await sleep(max(due - time.monotonic(), 0))
            # When it was due, not when it was made, so that a server that falls behind cannot hide it.
            yield f"{due:.6f}"
    else:
        yield WORD
        await sleep(3600)


def hosepipe(redis_url: str | None = None) -> None:
    import trio

    from hosepipe import Pipe, node
    from hosepipe.models import Report, Request
    from hosepipe.server import RedisLog, serve
    from hosepipe.testing import Scripted

    class Model(Scripted):
        async def stream(self, request: Request) -> AsyncGenerator[Any, None]:
            async for chunk in chunks(request.messages[-1].text, trio.sleep):
                yield chunk
            yield Report("end_turn")

    async def main() -> None:
        targets = {"node": node(stream=partial(chunks, sleep=trio.sleep)), "pipe": Pipe(Model(""))}
        targets["redis"] = targets["node"]
        log = RedisLog(redis_url) if redis_url else None
        async with trio.open_nursery() as nursery:
            server = await nursery.start(partial(serve, targets, port=0, log=log))
            print(server.port, flush=True)

    trio.run(main)


def plain() -> None:
    """One message a chunk, in the same JSON, with no compression, replay or flow control of its own."""
    from websockets import ConnectionClosed
    from websockets.asyncio.server import ServerConnection, serve

    async def handle(socket: ServerConnection) -> None:
        try:
            async for text in socket:
                start, seq = json.loads(text), 0
                head = f'"run":{json.dumps(start["run"])},"seq":'
                async for chunk in chunks(start["input"], asyncio.sleep):
                    seq += 1
                    await socket.send(f'{{"type":"chunks",{head}{seq},"data":[{json.dumps(chunk)}]}}')
                await socket.send(f'{{"type":"end",{head}{seq}}}')
        except ConnectionClosed:
            pass

    async def main() -> None:
        async with serve(handle, "127.0.0.1", 0, compression=None, backlog=1024) as server:
            print(next(iter(server.sockets)).getsockname()[1], flush=True)
            await server.serve_forever()

    gc.set_threshold(20_000)  # As Hosepipe's server does.
    asyncio.run(main())


if __name__ == "__main__":
    {"hosepipe": hosepipe, "plain": plain}[sys.argv[1]](*sys.argv[2:])

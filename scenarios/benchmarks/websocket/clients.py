"""What a client spends for each chunk: `Remote` beside a bare `websockets` loop, on the same server."""

from __future__ import annotations

import asyncio
import time

import trio

from hosepipe.server import Remote

from .loads import Subject, running


async def _bare(subject: Subject, prompts: list[str], count: int) -> None:
    async def read(prompt: str) -> None:
        async for data in subject.stream(await subject.connect(), prompt, count):
            for _ in data:
                pass

    await asyncio.gather(*map(read, prompts))


async def _remote(subject: Subject, prompts: list[str], count: int) -> None:
    async def read(prompt: str) -> None:
        async with Remote(subject.url, subject.target).stream(prompt) as reader:
            assert len([chunk async for chunk in reader]) == count

    async def main() -> None:
        async with trio.open_nursery() as nursery:
            for prompt in prompts:
                nursery.start_soon(read, prompt)

    await asyncio.to_thread(trio.run, main)


CLIENTS = {"bare websockets loop": _bare, "Remote": _remote}


async def cost(client: str, paced: bool) -> float:
    """CPU microseconds a chunk, for a burst of 200,000 or for 50 streams at 50 chunks a second."""
    async with running("node") as subject:
        await CLIENTS[client](subject, ["burst 1000"], 1000)
        first, count = time.monotonic() + 0.5, 200 if paced else 200_000
        prompts = [f"paced {count} 50 {first + n / 2500}" for n in range(50)] if paced else [f"burst {count}"]
        before = time.process_time()
        await CLIENTS[client](subject, prompts, count)
        return 1e6 * (time.process_time() - before) / (count * len(prompts))

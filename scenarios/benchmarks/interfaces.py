"""The CPU time of one call of each feature, through each interface: `python -m scenarios.benchmarks.interfaces`.

Models are scripted, and every call is streamed to its end. The two servers are on loopback, in the same process
as their clients, so their figures include the client. `Remote` opens a connection for each call.
"""

import asyncio
import json
import operator
import socket
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Annotated
from uuid import uuid4

import httpx2
import trio
import uvicorn
import uvloop

from hosepipe import EMAIL, END, START, Chat, Graph, Pipe, Pipeline, ToolCall, current_run, each, redact, step
from hosepipe.hosts import enter_on_trio
from hosepipe.jobs import MemoryStore
from hosepipe.server import Remote, asgi, serve
from hosepipe.testing import Scripted

ROUNDS = 5
ANSWER = "All done."


def _answering():
    return Pipe(Scripted([ANSWER]))


def _calling(tool, size):
    def script(request):
        if request.messages[-1].role == "tool":
            return [ANSWER]
        return [ToolCall(str(number), "work", {"input": "?"}) for number in range(size)]

    return Pipe(Scripted(script), tools=[tool])


async def work(input: str) -> str:
    return input


def redaction(size):
    return Pipe(
        Scripted(["Ask ", "kim@", "example.org ", "now. "] * (size // 4) + [ANSWER]), guards=[redact(EMAIL)]
    )


def mapping(size):
    return Pipeline(lambda prompt: [prompt] * size, each(_answering()), operator.itemgetter(-1))


@dataclass
class Notes:
    found: Annotated[list[str], operator.add] = field(default_factory=list)


def state(size):
    def note(prompt):
        current_run().update(found=["A note."])
        return ANSWER

    graph, names = Graph(state=Notes), [f"note{number}" for number in range(size)]
    for name in names:
        graph.add_node(name, note)
    for source, target in pairwise([START, *names, END]):
        graph.add_edge(source, target)
    return graph.compile()


def job(size):
    async def take_steps(prompt):
        for _ in range(size):
            await step(work, "?")
        return ANSWER

    return Pipeline(take_steps)


def chat(size):
    made = Chat(_answering())
    for _ in range(size):
        made.invoke_sync("An earlier question. " * 10, context="local")
    return made


#: For each feature, what makes its runnable, and its small and large sizes.
FEATURES = {
    "An answer of {} chunks": (lambda size: Pipe(Scripted(["word "] * size + [ANSWER])), 10, 2000),
    "{} chunks, redacted": (redaction, 12, 2000),
    "{} tool calls": (partial(_calling, work), 2, 100),
    "{} sub-agents": (lambda size: _calling(_answering().as_tool("work", "Works."), size), 2, 100),
    "A map of {} pipes": (mapping, 2, 100),
    "{} updates of state": (state, 2, 100),
    "A job of {} steps": (job, 2, 100),
    "A chat after {} turns": (chat, 2, 200),
}


async def _read(opening):
    async with opening as reader:
        return "".join([chunk async for chunk in reader])


async def _least_time(call):
    times = []
    for _ in range(1 + ROUNDS):
        started = time.process_time()
        if not (text := await call()).endswith(ANSWER):
            raise AssertionError(f"wrong answer: {text!r:.80}")
        times.append(time.process_time() - started)
    return min(times)


def _options(store):
    return {"context": "local", "job": store and store.job(uuid4().hex)}


async def direct(runnable, store):
    async with enter_on_trio(nullcontext()):  # As in a server, trio is already running.
        return await _least_time(lambda: _read(runnable.stream("Hi", **_options(store))))


async def blocking(runnable, store):
    async def call():
        with runnable.stream_sync("Hi", **_options(store)) as chunks:
            return "".join(chunks)

    return await _least_time(call)


async def over_websocket(runnable, store):
    async with trio.open_nursery() as nursery:
        server = await nursery.start(partial(serve, {"bench": runnable}, port=0, store=store))
        remote = Remote(server.url, "bench")
        seconds = await _least_time(lambda: _read(remote.stream("Hi")))
        await server.drain()
    return seconds


async def over_http(runnable, store):
    """Vercel's format, in which a run can be a job. Its client keeps the history, so a chat's thread is unused."""
    message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    server = uvicorn.Server(uvicorn.Config(asgi({"bench": runnable}, store=store), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/ui/bench"

        async def call():
            lines = (await client.post(url, json={"messages": [message]})).text.splitlines()
            return "".join(
                json.loads(line[5:]).get("delta", "") for line in lines if line.startswith("data: {")
            )

        serving = asyncio.create_task(server.serve([listener]))
        async with httpx2.AsyncClient(trust_env=False) as client:
            seconds = await _least_time(call)
        server.should_exit = True
        await serving
    return seconds


def _without_a_loop(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value


INTERFACES = {
    "trio": partial(trio.run, direct),
    "asyncio": lambda *case: asyncio.run(direct(*case)),
    "sync": lambda *case: _without_a_loop(blocking(*case)),
    "WebSocket": partial(trio.run, over_websocket),
    "HTTP": lambda *case: uvloop.run(over_http(*case)),
}


def main():
    print("| CPU of one call, in ms |", " | ".join(INTERFACES), "|")
    print("| --- |" + " ---: |" * len(INTERFACES))
    for title, (make, *sizes) in FEATURES.items():
        for size in sizes:
            times = (
                None
                if make is chat and name == "HTTP"
                else run(make(size), MemoryStore() if make is job else None)
                for name, run in INTERFACES.items()
            )
            cells = ("" if seconds is None else f"{seconds * 1000:.2f}" for seconds in times)
            print(f"| {title.format(f'{size:,}')} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

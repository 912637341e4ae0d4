"""The manual's protocol page, against an independent WebSocket library."""

import json
import re
import sys
from pathlib import Path

import trio
from websockets.sync.client import connect

from hosepipe import node
from hosepipe.server.failures import CODES
from tests.server.wire import Proxy, Source
from tests.support import pass_through

PAGE = (Path(__file__).parents[2] / "docs/protocol.md").read_text("utf-8")


async def test_the_pages_own_client_prints_the_answer_once_through_broken_connections(launch, nursery):
    source = Source(1500)
    proxy = await nursery.start(Proxy((await launch({"s": source.node})).port, budget=lambda: 3000).run)
    program = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    done = await trio.run_process([sys.executable, "-c", program, proxy.url, "s", "hi"], capture_stdout=True)
    assert done.stdout.decode() == "".join(source.expected(0, 1500))
    assert proxy.cuts > 3


async def test_a_token_streamed_input_a_resume_and_a_cancel(launch):
    server = await launch({"echo": node(transform=pass_through)}, token="t")

    def converse(*steps):
        with connect(server.url, additional_headers={"Authorization": "Bearer t"}) as socket:
            for sent, expected in steps:
                socket.send(json.dumps({"run": "r", **sent}))
                for frame in expected:
                    assert json.loads(socket.recv(20)) == {"run": "r", **frame}

    credit = {"type": "credit", "seq": 64}
    await trio.to_thread.run_sync(
        converse,
        ({"type": "start", "target": "echo"}, [credit]),
        ({"type": "input", "seq": 1, "data": ["a"]}, [{"type": "chunks", "seq": 1, "data": ["a"]}]),
    )
    await trio.to_thread.run_sync(
        converse,
        ({"type": "resume", "after": 1}, [credit]),
        ({"type": "input", "seq": 1, "data": ["a", "b"]}, [{"type": "chunks", "seq": 2, "data": ["b"]}]),
        ({"type": "cancel"}, [{"type": "cancelled", "seq": 2}]),
    )


def test_every_code_is_on_the_page():
    assert [code for code in CODES if f"`{code}`" not in PAGE] == []

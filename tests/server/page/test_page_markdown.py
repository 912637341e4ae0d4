"""The message "markdown" and the page's files, with no browser."""

import re
import threading
from contextlib import AsyncExitStack

import pytest
import trio
import trio.testing
from markdown_it import MarkdownIt

from tests.server.targets import echo
from tests.server.wire import connect, http


@pytest.fixture
async def parse(launch):
    server = await launch({"echo": echo})

    async def parse(text):
        async with connect(server) as wire:
            await wire.send(type="markdown", request="7", text=text)
            reply = await wire.receive()
        assert reply["request"] == "7"
        return reply.get("blocks", reply.get("code"))

    return parse


async def test_blocks_have_their_lines(parse):
    assert await parse("Hello, *you*\r\n\r\n\r\n3. a\r\n\r\n```py x\r\n<b>") == [
        {"tag": "p", "children": ["Hello, ", {"tag": "em", "children": ["you"]}], "line": 0},
        {"tag": "ol", "start": 3, "children": [{"tag": "li", "children": ["a"]}], "line": 3},
        {"tag": "pre", "language": "py", "children": ["<b>"], "line": 5},
    ]


@pytest.mark.parametrize("text", ["<script>alert(1)</script>", "[1]: https://example.invalid", "\ud83d"])
async def test_html_and_link_definitions_stay_text(parse, text):
    assert await parse(text) == [{"tag": "p", "children": [text], "line": 0}]


@pytest.mark.parametrize(
    "target",
    ["javascript:x", "JaVaScRiPt&colon;x", "data:image/png;base64,AA", "/ws", "//host", "blob:http://x"],
)
async def test_only_web_and_mail_addresses_become_links(parse, target):
    assert "href" not in str(await parse(f"[a]({target}) ![b]({target}) <{target}>"))


async def test_deep_emphasis_keeps_its_text(parse):
    assert "'middle'" in str(await parse("*" * 5000 + "middle" + "*" * 5000))


@pytest.mark.parametrize(
    "text",
    ["x" * 32_769, ">" * 30 + " lost", "|a" * 60 + "\n" + "|-" * 60 + "\n" + "x\n" * 200],
    ids=["long", "deep", "many cells"],
)
async def test_text_past_a_limit_is_refused(parse, text):
    assert await parse(text) == "too_large"


async def test_a_text_does_not_wait_long_behind_another_clients(parse, monkeypatch):
    has_begun, may_finish = threading.Event(), threading.Event()

    def parse_slowly(*_):
        has_begun.set()
        may_finish.wait(20)
        return []

    monkeypatch.setattr(MarkdownIt, "parse", parse_slowly)
    async with trio.open_nursery() as clients:
        clients.start_soon(parse, "slow")
        await trio.to_thread.run_sync(has_begun.wait, 20)
        reply = await parse("quick")
        may_finish.set()
    assert reply == "overloaded"


async def test_identities_take_turns_at_the_parser(launch, monkeypatch):
    parsed, may_finish = [], threading.Event()

    def parse_slowly(_, text):
        parsed.append(text)
        may_finish.wait(20)
        return []

    monkeypatch.setattr(MarkdownIt, "parse", parse_slowly)
    server = await launch({"echo": echo}, authenticate=lambda credentials: credentials.token)
    async with AsyncExitStack() as stack:
        users = ["ann"] * 4 + ["bob"]
        wires = [await stack.enter_async_context(connect(server, user)) for user in users]
        for user, wire in zip(users, wires, strict=True):
            await wire.send(type="markdown", text=user)
        await trio.testing.wait_all_tasks_blocked(0.01)
        may_finish.set()
        for wire in wires:
            await wire.receive()
    assert "bob" in parsed[:2]


async def test_only_the_pages_own_files_are_served(launch):
    server = await launch({"echo": echo})
    paths = re.findall(r'"(page/[\w.]+)"', (await http(server, "/"))[1])
    assert {(await http(server, f"/{path}"))[0] for path in paths} == {200}
    assert (await http(server, "/page/../../markdown.py"))[0] == 404

"""Resuming, and what is kept for it, on both run logs."""

import random

import pytest
import trio

from hosepipe import node
from hosepipe.server import MemoryLog, Remote
from tests.server.wire import Proxy, Source, connect, settled, until
from tests.support import pass_through, read_all, slow


async def test_a_run_goes_on_with_no_client_and_resumes_from_anywhere_after_its_end(on_log):
    source = Source(3000)
    server = await on_log({"s": source.node})
    async with connect(server) as wire:
        await wire.start("s", window=10)
        await wire.items(10)
    await until(lambda: not server.runs)
    for after in (10, 0, 1777, 3000):
        async with connect(server) as wire:
            await wire.send("resume", after=after, window=500)
            items, last = await wire.finish(after, ack=True)
            assert (items, last["type"], last["seq"]) == (source.expected(after, 3000), "end", 3000)


async def test_the_newest_connection_wins_and_keeps_the_window(on_log):
    source = Source()
    server = await on_log({"s": source.node})
    async with connect(server) as new:
        async with connect(server) as old:
            await old.start("s", window=4)
            await old.items(4)
            await new.send("resume", after=2)
            assert await old.code() == "taken_over"
            assert await new.items(4, after=2) == source.expected(2, 6)
        await new.assert_quiet()
        await new.send("ack", seq=6)
        assert await new.items(4, after=6) == source.expected(6, 10)


async def test_each_bad_cursor_has_its_code(on_log):
    source = Source(1000, size=100)
    async with connect(await on_log({"s": source.node}, {"replay_bytes": 20_000})) as wire:
        await wire.start("s")
        assert (await wire.finish())[0] == source.expected(0, 1000)
        for run, after, code in (
            ("r", 0, "cursor_too_old"),
            ("x", 0, "unknown_run"),
            ("r", 1001, "bad_request"),
        ):
            await wire.send("resume", run, after=after)
            assert await wire.code() == code
        await wire.send("resume", after=950)
        assert (await wire.finish(950))[0] == source.expected(950, 1000)


async def test_a_run_waits_rather_than_drop_what_is_unacknowledged(on_log):
    source = Source(2000, size=100)
    server = await on_log({"s": source.node}, {"replay_bytes": 20_000})
    async with connect(server) as wire:
        await wire.start("s", window=10_000)
        await wire.items(50)
    assert await settled(lambda: source.produced) < 200
    async with connect(server) as wire:
        await wire.send("resume", after=0)
        assert (await wire.finish(ack=True))[0] == source.expected(0, 2000)


async def test_the_grace_period_ends_a_run_and_the_retention_forgets_it(on_log):
    source = Source(1, then_hang=True)
    server = await on_log({"s": source.node}, {"grace": 0.1, "retention": 0.5})
    async with connect(server) as wire:
        await wire.start("s")
        await wire.items(1)
        await trio.sleep(0.25)
        assert source.open == 1
    await until(lambda: not server.runs)
    async with connect(server) as wire:
        await wire.send("resume", after=0)
        assert await wire.finish() == (["0"], {"type": "cancelled", "run": "r", "seq": 1})
        await until(lambda: not server.replay_bytes)
        await wire.send("resume", after=0)
        assert await wire.code() == "unknown_run"


async def test_an_ended_run_is_kept_while_its_client_is_still_reading(on_log):
    async with connect(await on_log({"s": Source(3).node}, {"retention": 0.05})) as wire:
        await wire.start("s", window=1)
        await wire.items(1)
        await trio.sleep(0.2)
        await wire.send("ack", seq=1)
        assert (await wire.finish(after=1, ack=True))[0] == ["1", "2"]


async def test_delivered_runs_make_way_under_the_total_limit(on_log):
    source = Source(100, size=100)
    server = await on_log({"s": source.node}, {"total_replay_bytes": 100_000})
    async with connect(server) as wire:
        for run in map(str, range(60)):
            await wire.start("s", run=run)
            assert (await wire.finish())[0] == source.expected(0, 100)
            assert server.replay_bytes < 130_000


async def test_unread_runs_that_fill_the_total_limit_refuse_new_runs_but_starve_none(on_log):
    hog, other = Source(size=1000), Source(500)
    server = await on_log({"hog": hog.node, "other": other.node}, {"total_replay_bytes": 1_000_000})
    async with connect(server) as wire:
        await wire.start("other", window=1)
        await wire.items(1)
        async with connect(server) as leaver:
            await leaver.start("hog", run="hog", window=1)
            await leaver.items(1)
        await until(lambda: server.replay_bytes >= 1_000_000)
        assert await settled(lambda: hog.produced) < 1000
        await wire.start("other", run="new")
        assert await wire.code() == "overloaded"
        await wire.send("ack", seq=1)
        assert (await wire.finish(after=1, ack=True))[0] == other.expected(1, 500)


@pytest.mark.parametrize("clients", [1, slow(10)])
async def test_over_a_hundred_random_disconnects_per_client_nothing_is_lost_or_repeated(
    launch, new_log, nursery, clients
):
    """Both directions are cut at a random byte. On Redis, the connections alternate between two servers."""
    rng = random.Random(7)
    logs = [log for log in (new_log(), new_log()) if log] or [None]
    servers = [await launch({"echo": node(transform=pass_through)}, log=log) for log in logs]
    sent, received = {}, {}

    async def client(name):
        budgets = iter([2000])  # A first connection that fails is an error, not a reconnect.
        proxy = Proxy(
            *(server.port for server in servers), budget=lambda: next(budgets, rng.randint(300, 6000))
        )
        await nursery.start(proxy.run)
        sent[name] = []

        def items():
            while proxy.cuts < 105:
                sent[name].append(f"{name}-{len(sent[name])}")
                yield sent[name][-1]

        async with Remote(proxy.url, "echo", window=rng.choice([8, 32, 256])).transform(items()) as reader:
            received[name] = await read_all(reader)
            assert reader.snapshot().metrics.repeated_after_reconnect == 0

    with trio.fail_after(90):
        async with trio.open_nursery() as group:
            for name in range(clients):
                group.start_soon(client, name)
    assert received == sent
    assert all(len(items) > 300 for items in sent.values())


async def test_a_log_that_miscounts_cannot_end_a_delivery_early(launch):
    class Miscounting(MemoryLog):
        async def follow(self, *arguments):
            cursor = await super().follow(*arguments)
            cursor.buffer.total = 1
            return cursor

    server = await launch({"s": Source(3).node}, log=Miscounting())
    async with connect(server) as wire:
        await wire.start("s", window=1)
        await wire.items(1)
        await until(lambda: not server.runs)
        await wire.send("resume", after=0)
        assert await wire.finish(ack=True) == (["0", "1", "2"], {"type": "end", "run": "r", "seq": 3})


async def test_an_ack_that_follows_the_ending_lets_the_run_go(on_log):
    server = await on_log({"big": lambda _: "x" * 30_000}, {"total_replay_bytes": 100_000})
    async with connect(server) as wire:
        for run in map(str, range(10)):
            await wire.start("big", run=run, window=8)
            assert (await wire.finish())[1]["type"] == "end"
            await wire.send("ack", run, seq=1)
    for _ in range(10):
        assert len(await Remote(server.url, "big").invoke("hi")) == 30_000


async def test_a_cancelled_run_needs_no_acks_to_make_way(on_log):
    server = await on_log({"s": Source(3, 10_000, then_hang=True).node}, {"total_replay_bytes": 100_000})
    async with connect(server) as wire:
        for run in map(str, range(10)):
            await wire.start("s", run=run, window=3)
            await wire.items(3)
            await wire.send("cancel", run)
            assert (await wire.receive())["type"] == "cancelled"


async def test_an_identity_that_never_acknowledges_fills_only_its_share(on_log):
    limits = {"total_replay_bytes": 100_000, "replay_bytes_per_identity": 50_000}
    server = await on_log({"big": lambda _: "x" * 30_000}, limits, authenticate=lambda given: given.token)
    async with connect(server, "ann") as ann:
        await ann.start("big", run="ends", window=8)
        assert await ann.code() is None
        await ann.start("big", run="waits", window=8)
        await ann.items(1)
        await ann.start("big", run="refused", window=8)
        assert await ann.code() == "overloaded"
    assert len(await Remote(server.url, "big", token="bob").invoke("hi")) == 30_000


async def test_a_repeated_start_runs_only_if_the_log_would_remember_the_first(launch, new_log):
    source, logs = Source(1), [log for log in (new_log(), new_log()) if log] or [None]
    servers = [await launch({"s": source.node}, {"retention": 0.5}, log=log) for log in logs]
    async with connect(servers[0]) as wire:
        await wire.send("hello")
        stamp = (await wire.receive())["stamp"]
    async with connect(servers[-1]) as wire:
        await wire.start("s", again=stamp)
        assert (await wire.finish())[0] == ["0"]
    await until(lambda: not servers[-1].replay_bytes)
    async with connect(servers[-1]) as wire:
        await wire.start("s", again=stamp)
        assert await wire.code() == "unknown_run"
    assert source.calls == 1

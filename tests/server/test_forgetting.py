"""A run that goes before its time, for want of room, is never run again."""

import pytest
import trio

from hosepipe.server.logs import memory
from tests.server.wire import Source, connect, until

#: Less than one run, so each is forgotten as soon as it is done with.
NO_ROOM = {"total_replay_bytes": 4000}


async def run_and_forget(server, run="r"):
    """Gives a stamp from before the start."""
    async with connect(server) as wire:
        await wire.send("hello")
        stamp = (await wire.receive())["stamp"]
        await wire.start("s", run=run)
        assert (await wire.finish())[1]["type"] == "end"
    await until(lambda: server.replay_bytes > 0)
    async with connect(server) as wire:
        # On Redis, the run's owner hears a moment later that its client has left. Until then there is no room.
        for attempt in range(1000):
            await wire.start("other", run=f"after-{run}-{attempt}")
            if (await wire.finish())[1]["type"] == "end":
                return stamp
            await trio.sleep(0.005)
    raise AssertionError("the run was never forgotten")


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("items", [0, 2])
async def test_a_repeated_start_is_refused_by_every_server(launch, new_log, items, stamped):
    source, logs = Source(items), [log for log in (new_log(), new_log()) if log] or [None]
    servers = [await launch({"s": source.node, "other": Source(1).node}, NO_ROOM, log=log) for log in logs]
    stamp = await run_and_forget(servers[0])
    for server in reversed(servers):
        async with connect(server) as wire:
            await wire.start("s", again=stamp if stamped else None)
            assert await wire.code() == "unknown_run"
    assert source.calls == 1
    async with connect(servers[-1]) as wire:
        await wire.start("s", run="never-arrived", again=stamp)
        assert (await wire.finish())[1]["type"] == "end"


async def test_its_id_is_free_after_the_retention(launch):
    source = Source(0)
    server = await launch({"s": source.node, "other": Source(1).node}, {**NO_ROOM, "retention": 0.3})
    await run_and_forget(server)
    await trio.sleep(0.3)
    await run_and_forget(server)
    assert source.calls == 2


async def test_a_stamp_still_protects_it_when_too_many_ids_have_gone_early(launch, monkeypatch):
    monkeypatch.setattr(memory, "_MAX_RESERVED_KEYS", 2)
    source = Source(0)
    server = await launch({"s": source.node, "other": Source(1).node}, NO_ROOM)
    stamps = [await run_and_forget(server, run) for run in "abc"]
    async with connect(server) as wire:
        await wire.start("s", run="a", again=stamps[0])
        assert await wire.code() == "unknown_run"
    assert source.calls == 3

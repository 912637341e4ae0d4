"""The run service with no transport, as a second transport would use it."""

import gc
import json
from functools import partial
from uuid import uuid4

import pytest
import trio

from hosepipe import Message, node
from hosepipe.server import ServerLimits
from hosepipe.server.failures import Refusal
from hosepipe.server.service import Ending, Identity, Items, RunRequest, open_run_service, validate
from tests.server.wire import Source, until
from tests.support import cyclic_garbage, pass_through

ANN, BOB = Identity.of("ann"), Identity.of("bob")


async def read_to_end(subscription):
    items = []
    while not isinstance(update := await subscription.receive(), Ending):
        if isinstance(update, Items):
            items += map(json.loads, update.items)
    subscription.close()
    return items, update.fields.get("code", update.fields["type"])


async def test_a_run_is_started_once_and_resumed_by_its_owner_alone(new_log):
    source = Source(1000)
    async with open_run_service({"s": source.node}, log=new_log()) as service:
        for _ in range(2):
            await service.start(ANN, RunRequest(run="r", target="s", input="hi"))
        first = await service.subscribe(ANN, "r", window=3)
        had = len((await first.receive()).items)
        with pytest.raises(Refusal, match="no such run"):
            await service.subscribe(BOB, "r")
        second = await service.subscribe(ANN, "r", after=had)
        assert await read_to_end(second) == (source.expected(had, 1000), "end")
        assert (await read_to_end(first))[1] == "taken_over"
    assert source.calls == 1


async def test_streamed_input(new_log):
    async with open_run_service({"echo": node(transform=pass_through)}, log=new_log()) as service:
        await service.start(ANN, RunRequest(run="r", target="echo", mode="transform"))
        subscription = await service.subscribe(ANN, "r")
        await subscription.send_input(1, ["a", "b"])
        await subscription.end_input()
        assert await read_to_end(subscription) == (["a", "b"], "end")


async def test_a_subscriber_that_does_not_read_holds_the_run_back_and_can_cancel_it(autojump_clock):
    source = Source()
    async with open_run_service({"s": source.node}, limits=ServerLimits(grace=1)) as service:
        await service.start(ANN, RunRequest(run="r", target="s", input="hi"))
        subscription = await service.subscribe(ANN, "r")
        await trio.sleep(10)
        assert source.open and source.produced < 400
        subscription.cancel()
        assert (await read_to_end(subscription))[1] == "cancelled"
        assert not source.open


@pytest.mark.parametrize("fields", [{"mode": "events"}, {"tree": True}, {"input": {"a": 1}}])
async def test_the_service_itself_refuses_what_is_not_allowed(fields):
    async with open_run_service({"s": Source(1).node}) as service:
        with pytest.raises(Refusal) as raised:
            await service.start(ANN, RunRequest(**{"run": "r", "target": "s", "input": "hi", **fields}))
    assert raised.value.code == "not_allowed"


@pytest.mark.parametrize("field", ["run", "target", "mode", "window", "tree", "again"])
@pytest.mark.parametrize("value", ["private \ud83d", ["private"]])
def test_a_bad_field_is_named_and_its_value_is_not_quoted(field, value):
    if field in ("target", "again"):
        value = {"private": value}
    with pytest.raises(Refusal, match=f'^"{field}": ') as raised:
        validate(RunRequest, {"run": "r", "target": "s", field: value})
    assert "private" not in str(raised.value)


async def test_serving_leaves_the_garbage_collector_alone(launch, request):
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(700)  # Python's default, which conftest.py has raised.
    before = gc.get_threshold()
    await launch({"s": Source(1).node})
    assert gc.get_threshold() == before


async def test_ended_runs_hold_no_task_and_go_in_turn_with_no_garbage(autojump_clock):
    async with open_run_service({"s": Source(2).node}, limits=ServerLimits(retention=100)) as service:

        async def serve_one():
            await service.start(ANN, RunRequest(run=(run := uuid4().hex), target="s", input="hi"))
            assert await read_to_end(await service.subscribe(ANN, run)) == (["0", "1"], "end")
            await trio.sleep(10)

        await serve_one()
        tasks, one_run = trio.lowlevel.current_statistics().tasks_living, service.replay_bytes
        for _ in range(8):
            await serve_one()
        assert trio.lowlevel.current_statistics().tasks_living == tasks
        assert service.replay_bytes == 9 * one_run
        await trio.sleep(35)
        assert service.replay_bytes == 6 * one_run
        assert await cyclic_garbage(serve_one) == []
        await trio.sleep(100)
        assert service.replay_bytes == 0


@pytest.mark.parametrize("alias", [None, "chat"])
async def test_a_chat_run_is_kept_after_its_delivery_only_if_a_client_can_come_back(new_log, alias):
    async with open_run_service({"s": Source(2).node}, log=new_log()) as service:
        await service.start_chat(ANN, "r", "s", [Message("user", "hi")], alias=alias)
        while service.runs:
            await trio.sleep(0.001)
        assert (await read_to_end(await service.subscribe(ANN, "r")))[1] == "end"
        await service.acknowledge(ANN, "r", 2)
        if alias is None:
            await until(lambda: service.replay_bytes == 0)
            with pytest.raises(Refusal, match="no such run"):
                await service.subscribe(ANN, "r")
        else:
            assert (await read_to_end(await service.subscribe(ANN, "r")))[1] == "end"

"""A stop may reach a turn's run before the reader wakes with the item that it was handed."""

from contextlib import suppress
from functools import partial

import pytest
import trio
import trio.testing

from hosepipe import Chat, Pipe, node
from hosepipe.server import Remote, serve
from hosepipe.testing import Scripted


async def test_an_item_that_was_handed_over_as_the_call_was_cancelled_is_in_the_thread():
    async def words(_):
        yield "one "
        await trio.testing.wait_all_tasks_blocked()
        yield "two "
        scope.cancel()
        await trio.sleep_forever()

    for thread in map(str, range(40)):  # trio chooses at random which of the two tasks goes first.
        chat, shown = Chat(node(stream=words)), []
        with trio.CancelScope() as scope:
            async with chat.stream("Hi", context="ann", thread=thread) as reader:
                async for word in reader:
                    shown.append(word)
        assert (await chat.turns("ann", thread))[-1].text == "".join(shown) == "one two "


async def read_until_stopped_at_first_item(call, how):
    """Return the text that was read, while another task stops the call as soon as an item is on its way."""
    shown = []

    async def stop(reader):
        while not (shown or reader.statistics().buffered):
            await trio.lowlevel.checkpoint()
        if how == "close":
            reader.close()
        else:
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery, call as reader:
        nursery.start_soon(stop, reader)
        with suppress(trio.ClosedResourceError):
            async for word in reader:
                shown.append(word)
    return "".join(shown)


@pytest.mark.parametrize("how", ["close", "cancel"])
@pytest.mark.parametrize("has_job", [False, True])
async def test_so_is_the_last_item_when_another_task_stops_the_call(how, has_job):
    for _ in range(40):
        chat = Chat(Pipe(Scripted("one")))
        call = chat.stream("Hi", context="ann", job=chat.store.job("a") if has_job else None)
        shown = await read_until_stopped_at_first_item(call, how)
        assert (await chat.turns("ann"))[-1].text == shown == "one"


@pytest.mark.parametrize("how", ["close", "cancel"])
async def test_so_is_the_item_of_a_remote_reader(nursery, how):
    chat = Chat(Pipe(Scripted("one")))
    remote = Remote((await nursery.start(partial(serve, {"chat": chat}, port=0))).url, "chat")
    for thread in map(str, range(30)):
        shown = await read_until_stopped_at_first_item(remote.stream("Hi", thread=thread), how)
        assert (await chat.turns("local", thread))[-1].text == shown == "one"

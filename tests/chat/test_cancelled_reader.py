"""A caller's own cancellation may reach a turn's run before the reader wakes with the item that it was handed."""

import trio
import trio.testing

from hosepipe import Chat, node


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

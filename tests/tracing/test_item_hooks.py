"""The hooks that tracing stands on, which cost no task."""

import pytest

from hosepipe import ConfigurationError, Handler, node
from tests.support import live_tasks, pass_through


async def test_they_see_each_item_in_order_as_a_copy_and_start_no_task():
    seen, tasks = [], []

    class Peek(Handler):
        def on_begin(self, info):
            seen.append(info.edge)

        def on_input_item(self, info, item):
            seen.append(("in", item.pop()))

        def on_output_item(self, info, item):
            seen.append(("out", item.pop()))

    for handlers in ([], [Peek()]):
        async with node(transform=pass_through).transform([[1], [2]], handlers=handlers) as reader:
            tasks.append(live_tasks())
            assert await reader.concat() == [1, 2]
    assert seen == ["call", ("in", 1), ("out", 1), ("in", 2), ("out", 2)]
    assert tasks[0] == tasks[1]


async def test_one_that_fails_is_logged_once_and_the_run_goes_on(caplog):
    class Broken(Handler):
        def on_output_item(self, info, item):
            raise ValueError

    assert await node(transform=pass_through).collect(["a", "b"], handlers=[Broken()]) == "ab"
    assert caplog.messages == ["Broken.on_output_item on pass_through failed"]


async def test_an_async_one_is_refused():
    class Waits(Handler):
        async def on_input_item(self, info, item): ...

    with pytest.raises(ConfigurationError, match="on_input_item cannot be async"):
        await node(transform=pass_through).collect(["a"], handlers=[Waits()])

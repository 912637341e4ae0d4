"""Helpers that tests of several layers share."""

import gc

import pytest
import trio
import trio.testing


def slow(*values):
    """A case for `parametrize` that only `tox -e slow` runs. Give the test a smaller case beside it."""
    return pytest.param(*values, marks=pytest.mark.slow)


async def read_all(reader):
    return [item async for item in reader]


async def streamed(runnable, value="hi", **options):
    async with runnable.stream(value, **options) as reader:
        return await read_all(reader)


async def read_until_error(reader):
    items = []
    try:
        async for item in reader:
            items.append(item)
    except Exception as error:
        return items, error
    raise AssertionError(f"the stream ended cleanly after {items}")


async def pass_through(chunks):
    async for chunk in chunks:
        yield chunk


def live_tasks():
    """The names of the tasks below the calling one."""
    names, unvisited = [], [trio.lowlevel.current_task()]
    while unvisited:
        children = [task for nursery in unvisited.pop().child_nurseries for task in nursery.child_tasks]
        names += [task.name for task in children]
        unvisited += children
    return names


def on_virtual_clock(main, *args):
    return trio.run(main, *args, clock=trio.testing.MockClock(autojump_threshold=0))


async def cyclic_garbage(work):
    """Await `work()` twice, and name the project's objects that the second time left for the garbage collector."""
    await work()
    gc.disable()
    gc.collect(0)  # From here on, the youngest generation holds only what `work` makes.
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await work()
        gc.collect(0)
        kinds = {type(one) for one in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.enable()
        gc.garbage.clear()
    return sorted(kind.__name__ for kind in kinds if kind.__module__.startswith("hosepipe"))

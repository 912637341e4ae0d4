import attrs
import pytest
import trio
import trio.testing

from hosepipe import (
    ConfigurationError,
    EmptyStream,
    LimitExceeded,
    Limits,
    Reader,
    StreamTruncated,
    open_stream,
    register_concat,
)
from tests.support import read_all, read_until_error


async def test_the_ends_are_trio_channels():
    writer, reader = open_stream[str]()
    assert isinstance(writer, trio.abc.SendChannel)
    assert isinstance(reader, trio.abc.ReceiveChannel)
    async with writer:
        await writer.send("a")
    assert await reader.receive() == "a"
    for _ in range(2):
        with pytest.raises(trio.EndOfChannel):
            await reader.receive()


async def test_a_failure_comes_after_the_earlier_items_and_never_turns_into_an_end():
    writer, reader = open_stream()
    await writer.send(1)
    writer.fail(error := ValueError("cut"))
    writer.close()
    assert await read_until_error(reader) == ([1], error)
    assert await read_until_error(reader) == ([], error)


async def test_a_writer_that_raises_or_is_cancelled_fails_the_stream():
    writer, reader = open_stream()
    with pytest.raises(KeyError):
        async with writer:
            raise KeyError
    assert isinstance((await read_until_error(reader))[1], KeyError)

    writer, reader = open_stream()
    with trio.CancelScope() as scope:
        async with writer:
            await writer.send(1)
            scope.cancel()
            await writer.send(2)
    items, error = await read_until_error(reader)
    assert items == [1]
    assert isinstance(error, StreamTruncated)


async def test_closing_tells_each_side_who_closed(nursery):
    writer, reader = open_stream(capacity=1)
    await writer.send(1)

    async def blocked():
        with pytest.raises(trio.BrokenResourceError):
            await writer.send(2)

    async with trio.open_nursery() as inner:
        inner.start_soon(blocked)
        await trio.testing.wait_all_tasks_blocked()
        await reader.aclose()
        await reader.aclose()
    with pytest.raises(trio.ClosedResourceError):
        await reader.receive()
    writer.close()
    with pytest.raises(trio.ClosedResourceError):
        await writer.send(3)


async def test_a_second_concurrent_read_raises_and_harms_nothing():
    writer, reader = open_stream()
    got = []

    async def first():
        got.append(await reader.receive())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(first)
        await trio.testing.wait_all_tasks_blocked()
        for second in (reader.receive, reader.concat):
            with pytest.raises(trio.BusyResourceError):
                await second()
        await writer.send("a")
    assert got == ["a"]


@pytest.mark.parametrize(
    ("options", "item", "fits"),
    [({"capacity": 3}, "a", 3), ({"limits": Limits(queue_bytes=10)}, "abcd", 3), ({}, {"k": "x" * 2**22}, 4)],
)
async def test_a_full_queue_blocks_its_writer(autojump_clock, options, item, fits):
    writer, reader = open_stream(**options)
    with trio.move_on_after(1000):
        while True:
            await writer.send(item)
    writer.close()
    assert reader.statistics().buffered == fits
    assert await read_all(reader) == [item] * fits


async def test_a_cancelled_read_takes_nothing_even_when_items_are_waiting():
    writer, reader = open_stream()
    for number in range(5):
        await writer.send(number)
    writer.close()
    with trio.CancelScope() as scope:
        async for number in reader:
            if number == 1:
                scope.cancel()
    assert await read_all(reader) == [2, 3, 4]


async def test_a_long_burst_lets_other_tasks_run(nursery):
    ticks = 0

    async def tick():
        nonlocal ticks
        while True:
            ticks += 1
            await trio.lowlevel.checkpoint()

    nursery.start_soon(tick)
    writer, reader = open_stream(capacity=10_000)
    for number in range(6400):
        await writer.send(number)
    writer.close()
    after_writing = ticks
    await read_all(reader)
    assert after_writing >= 95
    assert ticks - after_writing >= 95


async def test_map_and_filter_close_their_source():
    writer, reader = open_stream()
    for number in range(5):
        await writer.send(number)
    async with reader.filter(lambda n: n % 2).map(str) as odd:
        assert [await odd.receive(), await odd.receive()] == ["1", "3"]
    with pytest.raises(trio.BrokenResourceError):
        await writer.send(5)


@pytest.mark.parametrize(
    ("items", "joined"),
    [
        (["a", "b"], "ab"),
        ([b"a", b"b"], b"ab"),
        ([[1], [2, 3]], [1, 2, 3]),
        (
            [{"a": "x", "n": 1}, {"b": {"c": [1]}}, {"a": "y", "b": {"c": [2]}}],
            {"a": "xy", "n": 1, "b": {"c": [1, 2]}},
        ),
        ([7], 7),
    ],
)
async def test_concat(items, joined):
    assert await Reader.of(items).concat() == joined


async def test_concat_of_other_types_needs_a_registered_function():
    @attrs.frozen
    class Sum:
        total: int

    with pytest.raises(ConfigurationError, match=r"Sum.*register_concat"):
        await Reader.of([Sum(1), Sum(2)]).concat()
    register_concat(Sum, lambda items: Sum(sum(item.total for item in items)))
    assert await Reader.of([Sum(1), Sum(2)]).concat() == Sum(3)
    with pytest.raises(ConfigurationError, match="bytes and str"):
        await Reader.of(["a", b"b"]).concat()


async def test_concat_of_nothing_needs_a_default():
    with pytest.raises(EmptyStream):
        await Reader.of([]).concat()
    assert await Reader.of([]).concat(default=None) is None


async def test_the_default_size_limits():
    writer, _ = open_stream()
    with pytest.raises(LimitExceeded, match="chunk_bytes"):
        await writer.send(b"x" * (16 * 2**20 + 1))
    with pytest.raises(LimitExceeded, match="value_bytes"):
        await Reader.of(["x" * 2**20] * 65).concat()


@pytest.mark.parametrize("options", [{"capacity": 0}, {"capacity": 1.5}, {"overflow": "drop"}])
def test_bad_options_name_themselves(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        open_stream(**options)

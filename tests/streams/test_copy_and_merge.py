from itertools import count

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from hosepipe import ConfigurationError, Limits, Reader, SlowConsumer, merge, merge_named, open_stream
from tests.support import live_tasks, on_virtual_clock, read_all, read_until_error

POLICIES = ["block", "drop_oldest", "drop_newest", "coalesce", "detach"]
LETTERS = [chr(0x100 + n) for n in range(200)]


async def test_copy_after_a_read_or_a_copy_raises_at_once():
    reader = Reader.of([1, 2])
    await reader.map(str).receive()
    with pytest.raises(ConfigurationError, match="before the first read"):
        reader.copy(2)
    reader = Reader.of([1, 2])
    async with reader.copy(2):
        with pytest.raises(ConfigurationError):
            reader.copy(2)


async def test_the_source_closes_with_its_last_copy():
    writer, reader = open_stream()
    async with reader.copy(2) as (a, b):
        a.close()
        await writer.send(1)
        assert await b.receive() == 1
        b.close()
        with pytest.raises(trio.BrokenResourceError):
            await writer.send(2)


async def test_every_copy_gets_the_items_and_then_the_error():
    writer, reader = open_stream()
    await writer.send("a")
    writer.fail(error := ValueError())
    async with reader.copy(3) as copies:
        assert [await read_until_error(one) for one in copies] == [(["a"], error)] * 3


async def test_an_exception_in_the_body_comes_out_as_itself():
    with pytest.raises(KeyError):
        async with Reader.of(count()).copy(2), merge(Reader.of(count())):
            raise KeyError
    assert not live_tasks()


@pytest.mark.parametrize(
    ("overflow", "kept", "dropped"),
    [
        ("drop_oldest", LETTERS[-4:], 196),
        ("drop_newest", LETTERS[:4], 196),
        ("coalesce", [*LETTERS[:3], "".join(LETTERS[3:])], 0),
    ],
)
async def test_a_stalled_copy_under_each_policy(autojump_clock, overflow, kept, dropped):
    async with Reader.of(LETTERS).copy(2, overflow, capacity=4) as (quick, stalled):
        assert await read_all(quick) == LETTERS
        assert stalled.statistics().dropped == dropped
        assert await read_all(stalled) == kept
    assert trio.current_time() == 0


async def test_detach_fails_only_the_stalled_copy():
    async with Reader.of(LETTERS).copy(2, "detach", capacity=4) as (quick, stalled):
        assert await read_all(quick) == LETTERS
        items, error = await read_until_error(stalled)
    assert items == LETTERS[:4]
    assert isinstance(error, SlowConsumer)
    assert stalled.statistics().detached


async def test_coalesce_past_the_size_limit_is_an_error_and_not_a_loss():
    source = Reader.of(["abcd"] * 100)
    source.limits = Limits(capacity=2, queue_bytes=50)
    async with source.copy(2, "coalesce") as (quick, stalled):
        assert len(await read_all(quick)) == 100
        items, error = await read_until_error(stalled)
    assert isinstance(error, SlowConsumer)
    assert "".join(items) == "abcd" * (50 // 4)


async def test_reading_copies_one_after_the_other_names_the_cure(autojump_clock):
    async with Reader.of(range(1000)).copy(3) as (a, b, _):
        assert await read_all(a) == list(range(1000))
        items, error = await read_until_error(b)
    assert trio.current_time() == 30
    assert items == list(range(64))
    assert isinstance(error, SlowConsumer)
    assert "separate tasks" in str(error)


async def test_patience_runs_only_while_another_copy_is_held_up(autojump_clock):
    results = []

    async def read(reader, rest):
        await trio.sleep(rest)
        results.append(await read_all(reader))

    async with Reader.of(range(500)).copy(3) as (a, b, gone), trio.open_nursery() as nursery:
        gone.close()
        nursery.start_soon(read, a, 119)
        nursery.start_soon(read, b, 145)
    assert results == [list(range(500))] * 2


async def test_a_slow_copy_that_makes_progress_is_never_detached(autojump_clock):
    async with Reader.of(range(100)).copy(2, capacity=2) as (a, b), trio.open_nursery() as nursery:
        nursery.start_soon(read_all, a)
        for number in range(100):
            await trio.sleep(29)
            assert await b.receive() == number


@pytest.mark.parametrize("overflow", POLICIES)
@pytest.mark.parametrize("capacity", [1, 2, 64])
@pytest.mark.parametrize("yields", [False, True])
async def test_a_reader_that_keeps_up_loses_nothing(overflow, capacity, yields):
    async def keep_up(reader):
        got = []
        async for item in reader:
            got.append(item)
            if yields:
                await trio.lowlevel.checkpoint()
        assert got == LETTERS * 3

    async with (
        Reader.of(LETTERS * 3).copy(2, overflow, capacity=capacity) as copies,
        trio.open_nursery() as nursery,
    ):
        for one in copies:
            nursery.start_soon(keep_up, one)


pace = st.lists(st.sampled_from([0, 0, 0, 0.1, 1]), min_size=1, max_size=5)


@given(
    st.integers(0, 150),
    st.integers(1, 70),
    st.sampled_from(POLICIES),
    pace,
    st.lists(st.tuples(pace, st.none() | st.integers(0, 100)), min_size=1, max_size=3),
)
def test_order_loss_and_the_bound(total, capacity, overflow, writer_pace, readers):
    sent = LETTERS[:total]

    async def rest(delays, step):
        if delay := delays[step % len(delays)]:
            await trio.sleep(delay)

    async def write(writer):
        async with writer:
            for step, item in enumerate(sent):
                await rest(writer_pace, step)
                try:
                    await writer.send(item)
                except trio.BrokenResourceError:
                    return

    async def read(reader, delays, leave_after):
        got, whole = [], False
        async with reader:
            try:
                while len(got) != leave_after:
                    await rest(delays, len(got))
                    assert reader.statistics().buffered <= capacity + (overflow != "block")
                    got.append(await reader.receive())
            except trio.EndOfChannel:
                whole = True
            except SlowConsumer:
                assert overflow == "detach"
        got = list("".join(got))
        assert got == sorted(set(got))
        if not overflow.startswith("drop"):
            assert got == sent[: len(got)]
        if whole:
            assert len(got) + reader.statistics().dropped == total

    async def main():
        writer, source = open_stream(capacity)
        async with (
            source.copy(len(readers), overflow, capacity=capacity) as copies,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(write, writer)
            for one, (delays, leave_after) in zip(copies, readers, strict=True):
                nursery.start_soon(read, one, delays, leave_after)

    on_virtual_clock(main)


@given(st.lists(st.integers(0, 200), max_size=6), st.integers(1, 70), pace)
def test_merge_keeps_the_order_within_each_source(lengths, capacity, delays):
    async def main():
        sources = [Reader.of([(name, n) for n in range(length)]) for name, length in enumerate(lengths)]
        got = []
        async with merge(*sources, limits=Limits(capacity=capacity)) as merged:
            async for item in merged:
                got.append(item)
                assert merged.statistics().buffered < capacity + len(lengths)
                if delay := delays[len(got) % len(delays)]:
                    await trio.sleep(delay)
        return got

    got = on_virtual_clock(main)
    for name, length in enumerate(lengths):
        assert [n for source, n in got if source == name] == list(range(length))


async def test_merge_named_tells_who_sent_and_who_ended(autojump_clock):
    async def late():
        await trio.sleep(1)
        yield "b"

    async with merge_named(left=Reader.of(["a"]), right=late()) as both:
        got = [(one.source, one.item, one.ended) async for one in both]
    assert got == [("left", "a", False), ("left", None, True), ("right", "b", False), ("right", None, True)]


async def test_a_failed_source_ends_the_merge_and_closes_the_others():
    (failing, first), (other, second) = open_stream(), open_stream()
    await failing.send("a")
    failing.fail(error := ValueError())
    async with merge(first, second) as both:
        assert await read_until_error(both) == (["a"], error)
        with pytest.raises(trio.BrokenResourceError):
            await other.send("b")


async def test_a_source_is_not_read_once_nobody_can_take_its_items(autojump_clock):
    pulled = count()

    async def endless():
        while True:
            yield next(pulled)

    async def failing():
        raise KeyError
        yield

    async with merge(endless(), failing()), Reader.of(pulled).copy(2, "detach"):
        await trio.sleep(1)
    assert next(pulled) < 200

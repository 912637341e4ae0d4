import pytest
import trio

from hosepipe import Handler, Pipe, Pipeline, ProviderError, node
from hosepipe.testing import Scripted
from tests.support import read_until_error


async def test_a_validator_delays_the_first_safe_byte(autojump_clock):
    pipe = Pipe(Scripted(["a", "b"], delay=1), validator=Pipe(Scripted(["PASS"], delay=3)))
    metrics = (await pipe.run("hi")).metrics
    assert (metrics.time_to_first_chunk, metrics.time_to_first_safe_byte, metrics.time_to_last_byte) == (
        1,
        5,
        5,
    )
    assert (metrics.chunks, metrics.cancellation_latency, metrics.error_after_first_byte) == (2, None, False)


@pytest.mark.parametrize("chunks", [[], ["a"]])
async def test_whether_an_error_came_after_the_first_byte(chunks):
    async with Pipe(Scripted([*chunks, ProviderError()])).stream("hi") as reader:
        _, error = await read_until_error(reader)
    assert reader.snapshot().metrics.error_after_first_byte is bool(chunks)
    assert error.partial.metrics.error_after_first_byte is bool(chunks)


async def test_each_node_reports_its_cancellation_latency_and_its_buffer(autojump_clock):
    metrics = {}

    class Watch(Handler):
        def on_finish(self, info):
            metrics[info.name] = info.metrics

    async def slow_to_stop(chunks):
        try:
            yield await chunks.receive()
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(2)

    app = Pipeline(Pipe(Scripted(["abc"] * 1000)), node(transform=slow_to_stop))
    async with app.stream("hi", handlers=[Watch()]) as reader:
        await trio.sleep(1)
    assert reader.snapshot().metrics.time_to_last_byte is None
    latencies = {name: one.cancellation_latency for name, one in metrics.items()}
    assert latencies == {"pipe": 0, "slow_to_stop": 2, "pipeline": 2}
    assert (
        metrics["slow_to_stop"].peak_buffered_bytes == reader.snapshot().metrics.peak_buffered_bytes == 64 * 3
    )

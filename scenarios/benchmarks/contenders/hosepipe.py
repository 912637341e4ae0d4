"""Hosepipe, with its default settings."""

from functools import partial

import trio

import hosepipe
from hosepipe import END, START, Graph, Handler, Message, Pipe, Pipeline, node
from hosepipe.events import TextDelta
from hosepipe.models import ToolDelta
from hosepipe.testing import Scripted
from hosepipe_providers import BedrockConverse, BedrockInvoke, OpenAIChat, OpenAIResponses

from ..wire import BEDROCK_MODEL
from ..work import REDACTED, add, last_of_many, passing, same, sorted_out
from .notes import Notes

run = trio.run

_PROVIDERS = {
    "chat": lambda url: OpenAIChat("bench", url),
    "responses": lambda url: OpenAIResponses("bench", url),
    "converse": lambda url: BedrockConverse(BEDROCK_MODEL, endpoint_url=url),
    "invoke": lambda url: BedrockInvoke(BEDROCK_MODEL, endpoint_url=url),
}


async def _pipe(rig, heard=True, **options):
    load = rig.load
    if load.model == "scripted":
        provider = Scripted(lambda request: rig.script(), delay=load.gap)
    else:
        provider = await rig.stack.enter_async_context(_PROVIDERS[load.model](rig.url))
    guards = [hosepipe.redact(hosepipe.EMAIL, REDACTED)] if load.redacted else []
    pipe = Pipe(provider, guards=guards, **options)
    if heard and rig.taps:
        pipe.streaming_callbacks(*(tap.hear for tap in rig.taps))
    return pipe


def _stages(rig):
    return [node(transform=passing) for _ in range(rig.load.stages)]


def _reading(open_stream, consume):
    async def call(prompt):
        async with open_stream(prompt) as reader:
            return await consume(reader)

    return call


def _streaming(rig, runnable, **options):
    return _reading(lambda prompt: runnable.stream(prompt, **options), lambda reader: rig.consume(reader))


def _tracer(rig):
    """Default tracing, through the SDK's batch processor to an exporter in memory."""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from hosepipe.tracing import OpenTelemetry

    exporter, spans = InMemorySpanExporter(), TracerProvider()
    spans.add_span_processor(BatchSpanProcessor(exporter))

    @rig.stack.callback
    def check():
        spans.shutdown()
        if len(exporter.get_finished_spans()) < 2 * rig.load.streams:
            raise AssertionError("spans are missing")

    return OpenTelemetry(tracer_provider=spans, meter_provider=MeterProvider([InMemoryMetricReader()]))


async def answer(rig):
    pipe = await _pipe(rig)
    app = Pipeline(pipe, *_stages(rig)) if rig.load.stages else pipe
    call = _streaming(rig, app, handlers=[_tracer(rig)] if rig.load.traced else None)
    return rig.with_history(call, partial(Message, "user"), partial(Message, "assistant"))


guarded = answer


async def invoke(rig):
    app = Pipeline(*(node(invoke=same) for _ in range(rig.load.stages)))
    return lambda prompt: app.invoke(rig.script()[0])


async def stream(rig):
    async def source(prompt):
        for chunk in rig.script():
            yield chunk

    return _streaming(rig, node(stream=source))


async def collect(rig):
    app = Pipeline(*_stages(rig))
    return lambda prompt: app.collect(rig.play())


async def transform(rig):
    app = Pipeline(*_stages(rig))
    return _reading(lambda prompt: app.transform(rig.play()), rig.consume)


async def events(rig):
    async def text_of(events):
        return "".join([event.text async for event in events if isinstance(event, TextDelta)])

    return _reading((await _pipe(rig)).events, text_of)


async def copies(rig):
    async def read_all(readers):
        async with trio.open_nursery() as nursery:
            for tap, reader in zip(rig.taps[1:], readers[1:], strict=True):
                nursery.start_soon(tap.read, reader)
            return await rig.taps[0].read(readers[0])

    return _reading(lambda prompt: hosepipe.Reader.of(rig.script()).copy(len(rig.taps)), read_all)


async def merged(rig):
    async def source(key):
        for chunk in rig.script():
            yield {key: chunk}

    keys = [str(index) for index in range(len(rig.taps))]
    return _reading(lambda _: hosepipe.merge(*map(source, keys)), lambda items: sorted_out(items, rig.taps))


async def wide(rig):
    graph = Graph()
    for key in map(str, range(len(rig.taps))):
        graph.add_node(key, node(transform=passing)).add_edge(START, key).add_edge(key, END)
    app = graph.compile()
    return _reading(lambda _: app.transform(rig.play()), lambda items: sorted_out(items, rig.taps))


async def concurrent(rig):
    pipe = await _pipe(rig, heard=False)
    pipe.streaming_callbacks(*(tap.hear_async for tap in rig.taps), concurrent=True)
    return _streaming(rig, pipe)


class _Listening(Handler):
    def __init__(self, tap):
        self._tap = tap

    async def on_end_stream(self, info, reader):
        async for chunk in reader:
            self._tap.hear(chunk)


async def handlers(rig):
    return _streaming(rig, await _pipe(rig, heard=False), handlers=[_Listening(tap) for tap in rig.taps])


async def tree(rig):
    children = {role: await _pipe(rig, heard=False) for role in ("reasoning", "transformation")}
    return _streaming(rig, await _pipe(rig, **children))


async def tools(rig):
    return _streaming(rig, await _pipe(rig, tools=[add]))


async def arguments(rig):
    def steps(request):
        yield ToolDelta(0, '{"text":"', "c1", "save")
        yield from (ToolDelta(0, chunk) for chunk in rig.script())
        yield ToolDelta(0, '"}')

    async def call(prompt):
        return (await Pipe(Scripted(steps)).run(prompt)).metadata.tool_use[0].input["text"]

    return call


async def structured(rig):
    pipe = await _pipe(rig, output=Notes)

    async def call(prompt):
        return (await pipe.invoke(prompt)).model_dump_json()

    return call


async def previews(rig):
    async def final(values):
        return (await last_of_many(values)).model_dump_json()

    return _reading((await _pipe(rig, output=Notes)).previews, final)

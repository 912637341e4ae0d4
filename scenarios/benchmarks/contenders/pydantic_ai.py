"""A Pydantic AI agent. It has no stages or chunk callbacks, so those are plain generators and calls."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import anyio.to_thread
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, PromptedOutput, TextPart
from pydantic_ai.models import Model, StreamedResponse

from ..wire import BEDROCK_MODEL
from ..work import add, last_of_many
from .loops import THREADS, bedrock_client
from .loops import run as run
from .notes import Notes


class _Response(StreamedResponse):
    model_name = provider_name = provider_url = "scripted"
    timestamp = datetime.now(UTC)

    async def _get_event_iterator(self):
        async for chunk in self.chunks:
            for event in self._parts_manager.handle_text_delta(vendor_part_id=0, content=chunk):
                yield event


class _Scripted(Model):
    """Cheaper than `FunctionModel`, which estimates the tokens of every chunk."""

    model_name = system = "scripted"

    def __init__(self, rig):
        super().__init__()
        self._rig = rig

    async def request(self, *args):
        raise NotImplementedError("this model only streams")

    @asynccontextmanager
    async def request_stream(self, messages, model_settings, model_request_parameters, run_context=None):
        response = _Response(model_request_parameters)
        response.chunks = self._rig.play(asyncio.sleep)
        yield response


async def model(rig):
    kind = rig.load.model
    if kind == "scripted":
        return _Scripted(rig)
    if kind == "converse":
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
        return BedrockConverseModel(
            BEDROCK_MODEL, provider=BedrockProvider(bedrock_client=bedrock_client(rig))
        )
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = await rig.stack.enter_async_context(AsyncOpenAI(base_url=rig.url))
    make = OpenAIChatModel if kind == "chat" else OpenAIResponsesModel
    return make("bench", provider=OpenAIProvider(openai_client=client))


async def texts(events):
    async for event in events:
        if isinstance(event, PartDeltaEvent):
            yield getattr(event.delta, "content_delta", "")
        elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
            yield event.part.content


async def answer(rig, **options):
    agent = Agent(await model(rig), **options)

    async def call(prompt):
        async with agent.run_stream(prompt) as result:
            return await rig.by_hand(result.stream_text(delta=True, debounce_by=None))

    return call


async def tools(rig):
    return await answer(rig, tools=[add])


async def events(rig):
    agent = Agent(await model(rig))

    async def call(prompt):
        async with agent.run_stream_events(prompt) as stream:
            return await rig.by_hand(texts(stream))

    return call


async def structured(rig):
    agent = Agent(await model(rig), output_type=PromptedOutput(Notes))

    async def hear(context, stream):
        await rig.by_hand(texts(stream))

    async def call(prompt):
        return (await agent.run(prompt, event_stream_handler=hear)).output.model_dump_json()

    return call


async def previews(rig):
    agent = Agent(await model(rig), output_type=PromptedOutput(Notes))

    async def call(prompt):
        async with agent.run_stream(prompt) as result:
            return (await last_of_many(result.stream_output(debounce_by=None))).model_dump_json()

    return call

"""LangChain, with inline handlers on the model alone, and plain strings between stages."""

import asyncio
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableGenerator, RunnableLambda, RunnableParallel, RunnableSequence
from langchain_core.utils.aiter import atee

from ..wire import BEDROCK_MODEL
from ..work import add, joined, last_of_many, passing, same, sorted_out
from .loops import bedrock_client
from .loops import run as run
from .notes import Notes


class _Scripted(BaseChatModel):
    rig: Any
    _llm_type = property(lambda self: "scripted")

    def _generate(self, *args, **kwargs):
        raise NotImplementedError("this model only streams")

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        gap = self.rig.load.gap
        for chunk in self.rig.script():
            if gap:
                await asyncio.sleep(gap)
            yield ChatGenerationChunk(message=AIMessageChunk(chunk))


def _text(content):
    """Cheaper than `message.text`."""
    return content if isinstance(content, str) else content[0].get("text", "") if content else ""


class _Inline(BaseCallbackHandler):
    run_inline = True

    def __init__(self, tap):
        self._tap = tap

    def on_llm_new_token(self, token, **kwargs):
        self._tap.hear(_text(token))


class _Concurrent(AsyncCallbackHandler):
    def __init__(self, tap):
        self.tap = tap

    async def on_llm_new_token(self, token, **kwargs):
        self.tap.hear(token)


def _model(rig, handler=_Inline, **options):
    kind, options = rig.load.model, options | {"callbacks": [handler(tap) for tap in rig.taps]}
    if kind == "scripted":
        return _Scripted(rig=rig, **options)
    if kind in ("chat", "responses"):
        from langchain_openai import ChatOpenAI

        # Its idle timeout, on by default, costs a timer for each chunk.
        options |= {"use_responses_api": kind == "responses", "stream_chunk_timeout": None}
        return ChatOpenAI(model="bench", base_url=rig.url, **options)
    from langchain_aws import ChatBedrock, ChatBedrockConverse

    make = ChatBedrockConverse if kind == "converse" else ChatBedrock
    return make(model=BEDROCK_MODEL, client=bedrock_client(rig), endpoint_url=rig.url, **options)


async def _texts(messages):
    async for message in messages:
        yield _text(message.content)


def _streaming(rig, model):
    return lambda prompt: rig.consume(_texts(model.astream(prompt)))


def _stages(*functions):
    return RunnableSequence(*map(RunnableGenerator, functions))


async def answer(rig):
    model = _model(rig)
    if not rig.load.stages:
        return rig.with_history(_streaming(rig, model), HumanMessage, AIMessage)

    # The first stage calls the model itself. Piping the model into it would add up message objects.
    async def first(prompts):
        async for prompt in prompts:
            async for message in model.astream(prompt):
                yield message.content

    app = _stages(first, *[passing] * (rig.load.stages - 1))
    return lambda prompt: rig.consume(app.astream(prompt))


handlers = answer


async def concurrent(rig):
    return _streaming(rig, _model(rig, _Concurrent))


async def invoke(rig):
    app = RunnableSequence(*[RunnableLambda(same)] * rig.load.stages)
    return lambda prompt: app.ainvoke(rig.script()[0])


def _source(rig):
    async def source(prompts):
        for chunk in rig.script():
            yield chunk

    return RunnableGenerator(source)


async def stream(rig):
    app = _source(rig)
    return lambda prompt: rig.consume(app.astream(prompt))


async def transform(rig):
    app = _stages(*[passing] * rig.load.stages)
    return lambda prompt: rig.consume(app.atransform(rig.play()))


collect = transform


async def events(rig):
    model = _model(rig)

    async def call(prompt):
        events = model.astream_events(prompt)
        return "".join([e["data"]["chunk"].content async for e in events if e["event"].endswith("_stream")])

    return call


async def copies(rig):
    async def call(prompt):
        async with atee(rig.play(), len(rig.taps), lock=asyncio.Lock()) as tees:
            return (await asyncio.gather(*(tap.read(tee) for tap, tee in zip(rig.taps, tees, strict=True))))[
                0
            ]

    return call


def _parallel(rig, arm):
    return RunnableParallel({str(index): arm for index in range(len(rig.taps))})


async def merged(rig):
    app = _parallel(rig, _source(rig))
    return lambda prompt: sorted_out(app.astream(prompt), rig.taps)


async def wide(rig):
    app = _parallel(rig, RunnableGenerator(passing))
    return lambda prompt: sorted_out(app.atransform(rig.play()), rig.taps)


async def tree(rig):
    ask = _streaming(rig, _model(rig))

    async def call(prompt):
        return await ask(await ask(prompt + await ask(prompt)))

    return call


def _agent(rig, **options):
    from langchain.agents import create_agent

    agent = create_agent(_model(rig), **options)

    async def texts(prompt):
        async for message, _ in agent.astream({"messages": [prompt]}, stream_mode="messages"):
            if message.type != "tool":
                yield message.content

    return lambda prompt: rig.consume(texts(prompt))


async def tools(rig):
    return _agent(rig, tools=[add])


async def guarded(rig):
    from langchain.agents.middleware import PIIMiddleware

    return _agent(rig, middleware=[PIIMiddleware("email", apply_to_input=False, apply_to_output=True)])


async def structured(rig):
    model = _model(rig)

    async def call(prompt):
        return Notes.model_validate_json(await joined(_texts(model.astream(prompt)))).model_dump_json()

    return call


async def previews(rig):
    app = _model(rig) | JsonOutputParser()

    async def call(prompt):
        return Notes(**await last_of_many(app.astream(prompt))).model_dump_json()

    return call

"""LangChain, with inline handlers on the model alone, and plain strings between stages."""

import asyncio

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableGenerator, RunnableSequence

from ..work import joined, passing, script
from .loops import run as run


class _Scripted(BaseChatModel):
    gap: float
    _llm_type = property(lambda self: "scripted")

    def _generate(self, *args, **kwargs):
        raise NotImplementedError("this model only streams")

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in script(messages[0].content):
            if self.gap:
                await asyncio.sleep(self.gap)
            yield ChatGenerationChunk(message=AIMessageChunk(chunk))


class _Tokens(BaseCallbackHandler):
    run_inline = True

    def __init__(self, tap):
        self._tap = tap

    def on_llm_new_token(self, token, **kwargs):
        self._tap.hear(token)


def _model(rig):
    return _Scripted(gap=rig.load.gap, callbacks=[_Tokens(tap) for tap in rig.taps])


async def chain(rig):
    model = _model(rig)

    # The first stage calls the model itself. Piping the model into it would add up message objects.
    async def first(prompts):
        async for prompt in prompts:
            async for message in model.astream(prompt):
                yield message.content

    stages = [first, *[passing] * (rig.load.size - 1)]
    app = RunnableSequence(*map(RunnableGenerator, stages))
    return lambda prompt: joined(app.astream(prompt))

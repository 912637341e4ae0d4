"""A Pydantic AI agent. It has no stages or chunk callbacks, so those are plain generators and calls."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from pydantic_ai import Agent
from pydantic_ai.models import Model, StreamedResponse

from ..work import joined, played, staged, tapped
from .loops import run as run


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

    def __init__(self, gap):
        super().__init__()
        self._gap = gap

    async def request(self, *args):
        raise NotImplementedError("this model only streams")

    @asynccontextmanager
    async def request_stream(self, messages, model_settings, model_request_parameters, run_context=None):
        response = _Response(model_request_parameters)
        response.chunks = played(messages[0].parts[0].content, self._gap, asyncio.sleep)
        yield response


def model(rig):
    return _Scripted(rig.load.gap)


async def chain(rig):
    agent = Agent(model(rig))

    async def call(prompt):
        async with agent.run_stream(prompt) as result:
            chunks = result.stream_text(delta=True, debounce_by=None)
            return await joined(staged(tapped(chunks, rig.taps), rig.load.size))

    return call

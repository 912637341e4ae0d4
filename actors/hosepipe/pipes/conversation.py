"""A pipe's model at work: its turns, the tools between them, and the record of both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from attrs import Factory, define, evolve

from ..errors import LimitExceeded
from ..events import (
    CallMetadata,
    Message,
    ModelFinished,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolCalled,
    assistant_turn,
)
from ..models import ModelCall, Request, ToolDefinition
from ..runs import Guarded, GuardSpec, Run, Voice, guard_value
from ..streams import Collector, Fanout, Meter, Sink, actors
from .history import sendable, well_formed
from .tools import Job, Tool

if TYPE_CHECKING:
    from .pipe import Pipe

_LONGEST_LAG = 512


class _Speech:
    """One kind of text across all turns, since a secret may be split between two. Guards come first."""

    def __init__(self, voice: Voice, guards: Sequence[GuardSpec]) -> None:
        self._released: Collector[str] = Collector(voice.run.limits)
        self._guarded = Guarded(guards, Fanout([self._released, voice])) if guards else None
        self.sink: Sink[str] = self._guarded or voice

    def released(self) -> str:
        return "".join(self._released.items)

    async def finish(self) -> None:
        if self._guarded:
            await self._guarded.finish()


@define
class _Turn:
    call: ModelCall
    #: Guarded, and so None until the call has ended.
    metadata: CallMetadata | None = None
    jobs: list[Job] = Factory(list)
    released_length: int | None = None


class Conversation:
    """The model is sent its own words unchanged. Everyone else sees only what the guards released."""

    def __init__(
        self, pipe: Pipe[Any], run: Run, prompt: list[Message], out: Sink[str] | None, live: bool
    ) -> None:
        self._pipe, self._run, self._prompt = pipe, run, prompt
        self._tools = pipe.tools
        self._text = _Speech(Voice(run, out, run.meter if live else Meter()), run.guards)
        self._thinking = _Speech(Voice(run, thinking=True), run.guards)
        self._turns: list[_Turn] = []

    async def hold(self, request: Request, may_forget: bool) -> None:
        pipe, run = self._pipe, self._run
        limit = run.limits.value_bytes
        while True:
            call = ModelCall(
                run,
                request,
                pipe.patience,
                self._text.sink,
                self._thinking.sink,
                limit=limit,
                may_forget=may_forget,
            )
            turn = _Turn(call)
            self._turns.append(turn)
            await call.complete(pipe.provider)
            limit = call.assembler.room
            metadata = call.metadata()
            calls = await self._guard_calls(metadata.tool_use, pipe.tool_input_guards)
            turn.metadata = pipe.last_call_metadata = await self._guard_metadata(
                evolve(metadata, tool_use=calls)
            )
            if run.event_queues:
                await run.emit(ModelFinished(run.path, turn.metadata))
                for shown in turn.metadata.tool_use:
                    await run.emit(ToolCalled(run.path, shown))
            if not (calls and await self._run_tools(turn, calls, turn.metadata)):
                break
            said = assistant_turn(sendable(call.assembler.parts(), answered=True))
            results = Message("tool", [job.result for job in turn.jobs if job.result])
            request = evolve(request, messages=(*request.messages, *said, results))
            turn.released_length = len(self._text.released())
        await self._thinking.finish()
        await self._text.finish()
        if run.guards:
            run.facts["redacted"] = self.text != self._own_text()

    async def _run_tools(self, turn: _Turn, calls: Sequence[ToolCall], shown: CallMetadata) -> bool:
        """Returns whether the model goes on, which it cannot if any call is left for the caller to answer."""
        pipe, tools = self._pipe, self._tools
        if shown.stop_reason != "tool_use" or not any(isinstance(tool, Tool) for tool in tools.values()):
            return False
        if len(self._turns) > pipe.max_tool_rounds:
            raise LimitExceeded(
                f"the model still wants tools after {pipe.max_tool_rounds} rounds (max_tool_rounds)"
            )
        async with actors() as nursery:
            for call, shown_call in zip(calls, shown.tool_use, strict=True):
                if not isinstance(tool := tools.get(call.name), ToolDefinition):
                    turn.jobs.append(job := Job(call, shown_call, pipe.tool_result_guards))
                    nursery.start_soon(
                        job.run, self._run, tool, name=f"hosepipe tool {self._run.label}/{shown_call.name}"
                    )
        return len(turn.jobs) == len(calls)

    async def _guard_calls(
        self, calls: tuple[ToolCall, ...], guards: Sequence[GuardSpec]
    ) -> tuple[ToolCall, ...]:
        if not guards:
            return calls
        # Broken arguments may end in half a secret, which no guard would know.
        return tuple(
            [evolve(call, input=await guard_value(guards, call.input), raw_input=None) for call in calls]
        )

    async def _guard_metadata(self, metadata: CallMetadata) -> CallMetadata:
        guards = self._run.guards
        if not guards:
            return metadata
        return evolve(
            metadata,
            tool_use=await self._guard_calls(metadata.tool_use, guards),
            server_tool_use=await self._guard_calls(metadata.server_tool_use, guards),
            citations=await guard_value(guards, metadata.citations),
            guard_assessments=await guard_value(guards, metadata.guard_assessments),
            refusal=await guard_value(guards, metadata.refusal),
        )

    @property
    def text(self) -> str:
        return self._text.released() if self._run.guards else self._own_text()

    def _own_text(self) -> str:
        return "".join(turn.call.assembler.text for turn in self._turns)

    def last_text(self, text: str) -> str:
        """`text` without what the model said before its tool calls, if it is the model's own."""
        if len(self._turns) == 1 or text != self.text:
            return text
        return self._guarded_texts()[-1] if self._run.guards else self._turns[-1].call.assembler.text

    @property
    def thinking(self) -> str:
        return self._thinking.released() if self._run.guards else self._own_thinking()

    def _own_thinking(self) -> str:
        return "".join(turn.call.assembler.reasoning for turn in self._turns)

    @property
    def metadata(self) -> CallMetadata:
        """Of the latest model call. While that is unfinished, it has no text that guards have yet to see."""
        if not self._turns:
            return CallMetadata()
        turn = self._turns[-1]
        metadata = turn.metadata or turn.call.metadata()
        if turn.metadata is None and (self._run.guards or self._pipe.tool_input_guards):
            return CallMetadata(
                metadata.stop_reason,
                metadata.raw_stop_reason,
                metadata.model,
                metadata.latency_ms,
                metadata.usage,
            )
        return metadata

    def messages(self, answer: str | None) -> list[Message]:
        """The history to show. An `answer` stands in for the model's own text, which was only a draft."""
        history = list(self._prompt)
        guarded = self._guarded_texts() if self._run.guards else None
        keep_thinking = not self._run.guards or self.thinking == self._own_thinking()
        for number, turn in enumerate(self._turns):
            parts: list[Part] = [
                part
                for part in turn.call.assembler.parts()
                if (isinstance(part, Reasoning) and keep_thinking and (turn.metadata or part.signature))
                or (isinstance(part, Text) and guarded is None and answer is None)
            ]
            if guarded is not None and answer is None:
                parts.append(Text(guarded[number]))
            calls = sendable(turn.metadata.tool_use if turn.metadata else (), answered=bool(turn.jobs))
            history += assistant_turn(_in_order([*parts, *calls], turn))
            if results := [job.shown_result for job in turn.jobs if job.shown_result]:
                history.append(Message("tool", results))
        return well_formed(history + assistant_turn([Text(answer or "")]))

    def _guarded_texts(self) -> list[str]:
        """The released text, cut into turns. A guard lets a turn's last word out only in the next turn."""
        released, start, texts = self._text.released(), 0, []
        for turn in self._turns:
            end, own = turn.released_length, turn.call.assembler.text
            if end is None:
                end = len(released)
            elif released.startswith(own, start):
                end = start + len(own)
            else:
                lags = range(min(len(own), _LONGEST_LAG), 0, -1)
                end += next((lag for lag in lags if released.startswith(own[-lag:], end)), 0)
            texts.append(released[start:end])
            start = max(start, end)
        return texts


def _in_order(parts: list[Part], turn: _Turn) -> list[Part]:
    """Put calls back among the other parts where the model had them, since signed thinking depends on it."""
    if not (turn.metadata and turn.metadata.tool_use):
        return parts
    own = turn.call.assembler.parts()
    first_text = next((position for position, part in enumerate(own) if isinstance(part, Text)), -1)
    keys = [part.id if isinstance(part, ToolCall) else part for part in own]

    def position(part: Part) -> int:
        key = part.id if isinstance(part, ToolCall) else part
        return keys.index(key) if key in keys else first_text

    return sorted(parts, key=position)

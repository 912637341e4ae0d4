"""A pipe's model at work: its turns, and the tools between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve

from ..errors import LimitExceeded
from ..events import CallMetadata, Message, ModelFinished, ToolCall, ToolCalled, assistant_turn
from ..models import ModelCall, Request, ToolDefinition
from ..runs import GuardSpec, Run, Voice, guard_text, guard_value
from ..streams import Collector, Sink, actors
from .guards.escapes import through_json
from .history import sendable
from .speech import Speech
from .tools import Job, Tool
from .transcript import Transcript, Turn

if TYPE_CHECKING:
    from .pipe import Pipe


class Conversation:
    """The model is sent its own words unchanged. Everyone else sees the `transcript`."""

    def __init__(
        self,
        pipe: Pipe[Any],
        run: Run,
        prompt: list[Message],
        out: Sink[str] | None,
        draft: Collector[str] | None,
    ) -> None:
        """The text goes live to `out`, unless there is a `draft` to hold it in."""
        self._pipe, self._run, self._draft = pipe, run, draft
        voice = Voice(run, out, run.meter) if draft is None else Voice(run, draft)
        self._thought = Speech(Voice(run, thinking=True), run.guards)
        self._speech = Speech(
            voice, through_json(run.guards) if run.writes_json else run.guards, self._thought
        )
        self.transcript = Transcript(
            prompt, self._speech, self._thought, bool(run.guards), bool(pipe.tool_input_guards)
        )

    async def hold(self, request: Request, may_forget: bool) -> None:
        pipe, run, transcript = self._pipe, self._run, self.transcript
        room = run.limits.value_bytes
        while True:
            sinks = self._speech.sink, self._thought.sink
            call = ModelCall(
                run,
                request,
                pipe.patience,
                *sinks,
                limit=room,
                may_forget=may_forget,
                take_back=self._way_back(),
            )
            transcript.turns.append(turn := Turn(call))
            await call.complete(pipe.provider)
            room = call.assembler.room
            calls, shown = await self._close(turn)
            if not (calls and await self._run_tools(turn, calls, shown)):
                break
            said = assistant_turn(sendable(call.assembler.parts(), answered=True))
            results = Message("tool", [job.result for job in turn.jobs if job.result])
            request = evolve(request, messages=(*request.messages, *said, results))
            turn.released_length = len(self._speech.released())
        await self._speech.finish()
        if run.guards:
            run.facts["redacted"] = transcript.text != transcript.own_text

    def _way_back(self) -> Callable[[], bool]:
        """A draft that nobody has heard can be dropped, so that a broken stream is tried again."""
        draft, speeches = self._draft, (self._speech, self._thought)
        if draft is None:
            return lambda: False
        count, marks = len(draft.items), [speech.mark() for speech in speeches]

        def take_back() -> bool:
            if None in marks or any(speech.heard for speech in speeches):
                return False
            for come_back in filter(None, marks):
                come_back()
            draft.truncate(count)
            return True

        return take_back

    async def _close(self, turn: Turn) -> tuple[tuple[ToolCall, ...], CallMetadata]:
        """Guard and announce a finished turn. Returns its calls as tools get them, and its metadata."""
        pipe, run = self._pipe, self._run
        await self._thought.finish()
        turn.thinking_intact = not run.guards or self._thought.released().endswith(
            turn.call.assembler.reasoning
        )
        # A plain answer is the text of all the turns, so guards see it as one, and catch a secret that spans two.
        turn.lags = pipe.shape is None
        await (self._speech.end_turn() if turn.lags else self._speech.finish(apart=True))
        metadata = turn.call.metadata()
        calls = await _guard_calls(metadata.tool_use, pipe.tool_input_guards)
        if run.guards or pipe.tool_input_guards:
            metadata = await _guard_metadata(evolve(metadata, tool_use=calls), run.guards)
        turn.metadata = pipe.last_call_metadata = metadata
        if run.event_queues:
            await run.emit(ModelFinished(run.path, metadata))
            for shown in metadata.tool_use:
                await run.emit(ToolCalled(run.path, shown))
        return calls, metadata

    async def _run_tools(self, turn: Turn, calls: Sequence[ToolCall], shown: CallMetadata) -> bool:
        """Returns whether the model goes on, which it cannot if any call is left for the caller to answer."""
        pipe, run = self._pipe, self._run
        if shown.stop_reason != "tool_use" or not any(isinstance(tool, Tool) for tool in pipe.tools.values()):
            return False
        if len(self.transcript.turns) > (most := pipe.max_tool_rounds):
            raise LimitExceeded(f"the model still wants tools after {most} rounds (max_tool_rounds)")
        async with actors() as nursery:
            for call, shown_call in zip(calls, shown.tool_use, strict=True):
                if not isinstance(tool := pipe.tools.get(call.name), ToolDefinition):
                    turn.jobs.append(job := Job(call, shown_call, pipe.tool_result_guards))
                    nursery.start_soon(
                        job.run, run, tool, name=f"hosepipe tool {run.label}/{shown_call.name}"
                    )
        return len(turn.jobs) == len(calls)


async def _guard_calls(calls: tuple[ToolCall, ...], guards: Sequence[GuardSpec]) -> tuple[ToolCall, ...]:
    if not guards:
        return calls
    guarded = []
    for call in calls:
        name, arguments = await guard_text(guards, call.name), await guard_value(guards, call.input)
        # Broken arguments may end in half a secret, which no guard would know.
        guarded.append(evolve(call, name=name, input=arguments, raw_input=None))
    return tuple(guarded)


async def _guard_metadata(metadata: CallMetadata, guards: Sequence[GuardSpec]) -> CallMetadata:
    return evolve(
        metadata,
        tool_use=await _guard_calls(metadata.tool_use, guards),
        server_tool_use=await _guard_calls(metadata.server_tool_use, guards),
        citations=await guard_value(guards, metadata.citations),
        guard_assessments=await guard_value(guards, metadata.guard_assessments),
        refusal=await guard_value(guards, metadata.refusal),
    )

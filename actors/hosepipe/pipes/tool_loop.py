"""A pipe's model at work: its turns, and the tools between them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from ..errors import GuardRejected, LimitExceeded, ToolCallsPending
from ..events import Message, ModelFinished, ToolCall, ToolCalled, assistant_turn
from ..guards import guard_value
from ..models import ModelCall
from ..runs import Router, RunContext, judge, judged_run
from ..streams import Sink, open_unwrapping_nursery
from ..tools import ToolExecution
from .config import PipeConfig
from .history import sendable
from .model_text import ModelText, separator
from .requests import RequestBuilder
from .shown_calls import ShownCalls
from .transcript import Transcript, Turn


class ToolLoop:
    """Calls the model, and runs the tools that it asks for, until it has answered.

    The model is sent its own words and the tools' real results. What leaves the pipe is in `transcript`.

    Args:
        pipe: The pipe's arguments.
        run: The pipe's run.
        prompt: The history that the pipe was given.
        out: Where the answer goes as it is written, unless it is held.
        hold: Whether the answer is only a draft, which is kept in `transcript.answer.draft`.
    """

    def __init__(
        self, pipe: PipeConfig, run: RunContext, prompt: list[Message], out: Sink[str] | None, hold: bool
    ) -> None:
        self._pipe, self._run, self._router, self._hold = pipe, run, Router(run), hold
        answer = ModelText(run, hold=True) if hold else ModelText(run, out, run.meter)
        hides_unfinished_calls = bool(run.guards or pipe.tool_input_guards)
        thinking = ModelText(run, role="reasoning")
        self.transcript = Transcript(prompt, answer, thinking, bool(run.guards), hides_unfinished_calls)

    @property
    def shown(self) -> ShownCalls:
        return ShownCalls(self._run, self._pipe.tool_input_guards, self.transcript.turns)

    async def run(self, requests: RequestBuilder, may_forget: bool) -> None:
        """Go through the turns. With `may_forget`, an answer too large to keep is streamed all the same."""
        pipe, run, transcript = self._pipe, self._run, self.transcript
        room, history = run.limits.value_bytes, list(transcript.prompt)
        output = weakref.proxy(self)  # The transcript keeps each call, which would otherwise make a cycle.
        try:
            while True:
                request = await requests.build(history, is_first=not transcript.turns)
                transcript.prompt_was_changed = requests.changed_prompt
                call = ModelCall(run, request, pipe.retry_policy, output, limit=room, may_forget=may_forget)
                transcript.turns.append(turn := Turn(call))
                if run.journal is not None:
                    turn.is_replayed = await run.journal.model_turn(call, pipe.provider, self._mute)
                elif (judged := judged_run.get()) is not None and judged.journal is not None:
                    await judged.journal.guard_turn(call, pipe.provider)
                else:
                    await call.complete(pipe.provider.attempt)
                room = call.assembler.room
                metadata = call.assembler.metadata()
                if not (pipe.tools and metadata.tool_use and metadata.stop_reason == "tool_use"):
                    await self._finish_text()
                    await self._report(turn)
                    return
                await self._run_tools(turn, await self._report(turn))
                if pending := tuple(one.pending for one in turn.executions if one.pending):
                    await self._leave_to_caller(pending)
                    return
                history += assistant_turn(sendable(call.assembler.parts(), answered=True))
                history.append(Message("tool", [one.result for one in turn.executions if one.result]))
        finally:
            transcript.has_ended = True

    def _mute(self, is_muted: bool) -> None:
        for text in (self.transcript.answer, self.transcript.thinking):
            text.route.publisher.mute(is_muted)

    def begin_text(self, first: str) -> Sink[str]:
        *earlier, turn = self.transcript.turns
        if turn.separator is not None:
            return self.transcript.answer.sink  # Thinking came in between, but it is the same text.
        before = next((one.call.assembler.text for one in reversed(earlier) if one.separator is not None), "")
        turn.separator = separator(before, first)
        if turn.separator and self._run.all_guards:
            turn_end = self._run.turn_ends.add(before, first)
            if self._run.journal is not None:
                self._run.journal.note_turn_end(*turn_end)
        return self.transcript.answer.begin_stretch(turn.separator)

    def begin_thinking(self) -> Sink[str]:
        return self.transcript.thinking.begin_stretch()

    async def take_back(self) -> bool:
        """Drop the latest turn of a draft that nobody has heard, by writing the earlier turns afresh."""
        transcript = self.transcript
        if not self._hold or any(
            text.route.publisher.is_heard for text in (transcript.answer, transcript.thinking)
        ):
            return False
        transcript.answer = ModelText(self._run, hold=True)
        transcript.thinking = ModelText(self._run, role="reasoning")
        transcript.turns[-1].separator = None
        for turn in transcript.turns[:-1]:
            if turn.separator is not None:
                await _write(transcript.answer.begin_stretch(turn.separator), turn.call.assembler.text)
            if thought := turn.call.assembler.reasoning:
                await _write(transcript.thinking.begin_stretch(), thought)
        return True

    async def _finish_text(self) -> None:
        transcript = self.transcript
        await transcript.thinking.route.finish()
        await transcript.answer.route.finish()
        if transcript.is_guarded:
            self._run.facts["redacted"] = transcript.text != transcript.real_text

    async def _report(self, turn: Turn) -> tuple[ToolCall, ...]:
        """Record and announce a finished turn. Returns its calls as the tools are to get them."""
        pipe, run, router = self._pipe, self._run, self._router
        metadata = turn.call.assembler.metadata()
        if run.all_guards or pipe.tool_input_guards:
            # Arguments that were cut off may end in half a secret, which no guard would recognise.
            calls, server_calls = (
                tuple(evolve(call, raw_input=None) for call in some)
                for some in (metadata.tool_use, metadata.server_tool_use)
            )
            inputs = await judge(run, guard_value(pipe.tool_input_guards, [call.input for call in calls]))
            calls = tuple(evolve(call, input=guarded) for call, guarded in zip(calls, inputs, strict=True))
            metadata = evolve(metadata, tool_use=calls, server_tool_use=server_calls)
        turn.metadata = await router.outgoing(metadata)
        shown = await router.shown(turn.metadata)
        pipe.last_call_metadata = None if isinstance(shown, str) else shown
        if run.subscribers.event_channels and not turn.is_replayed:
            await router.emit(ModelFinished(run.path, metadata))
            for call in metadata.tool_use:
                await router.emit(ToolCalled(run.path, call))
        return metadata.tool_use

    async def _run_tools(self, turn: Turn, calls: Sequence[ToolCall]) -> None:
        """Run a turn's calls at once. Those that the caller must answer are only checked."""
        pipe, run = self._pipe, self._run
        if len(self.transcript.turns) > (most := pipe.max_tool_rounds):
            raise LimitExceeded(f"the model still wants tools after {most} rounds (max_tool_rounds)")
        if run.guards and (thought := turn.call.assembler.reasoning):
            with suppress(GuardRejected):
                turn.thinking_is_clean = await self._router.outgoing(thought) == thought
        with run.split_state(f"the tool {call.name!r:.80}" for call in calls) as views:
            async with open_unwrapping_nursery() as nursery:
                for position, (call, view) in enumerate(zip(calls, views, strict=False), 1):
                    execution = ToolExecution(pipe.tools.get(call.name), call, pipe.tool_result_guards)
                    turn.executions.append(execution)
                    name = f"hosepipe tool {run.label}/{execution.name}"
                    facts = {"turn": len(self.transcript.turns), "position": position}
                    nursery.start_soon(execution.answer, run, view, facts, name=name)

    async def _leave_to_caller(self, calls: tuple[ToolCall, ...]) -> None:
        """End the answer with `calls` unanswered.

        Raises:
            ToolCallsPending: The caller is given only an answer, and would take the text so far for it.
        """
        run = self._run
        await self._finish_text()
        self.transcript.pending = await self._router.outgoing(calls)
        run.results.pending = calls
        if run.returns_result and self._pipe.schema is None:
            return
        if run.edge != "call" or run.parent is not None:
            advice = "a pipe inside another runnable has no caller to answer it, so give the tool a function"
        elif run.returns_result:
            advice = "the pipe has no output yet; answer the calls in this error's partial.pending"
        else:
            advice = "call run() and answer result.pending"
        names = ", ".join(dict.fromkeys(call.name for call in calls))
        raise ToolCallsPending(f"the model called {names}, which the caller must answer: {advice}")


async def _write(sink: Sink[str], text: str) -> None:
    sink.put(text)
    await sink.pause()

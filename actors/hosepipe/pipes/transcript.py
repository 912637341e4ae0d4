"""The record of a conversation as observers may see it, which is what the guards released."""

from __future__ import annotations

from attrs import Factory, define

from ..events import CallMetadata, Message, Part, Reasoning, Text, ToolCall, assistant_turn
from ..models import ModelCall
from .history import sendable, well_formed
from .speech import Speech
from .tools import Job

_LONGEST_LAG = 512


@define
class Turn:
    call: ModelCall
    #: Guarded, and so None until the call has ended.
    metadata: CallMetadata | None = None
    jobs: list[Job] = Factory(list)
    #: Whether guards left its thinking as it was. If not, the signature no longer fits.
    thinking_intact: bool = False
    #: How much text had been released when the next turn began, and whether guards held any more.
    released_length: int | None = None
    lags: bool = False


@define
class Transcript:
    prompt: list[Message]
    speech: Speech
    thought: Speech
    guarded: bool
    guards_tool_input: bool
    turns: list[Turn] = Factory(list)

    @property
    def text(self) -> str:
        return self.speech.released() if self.guarded else self.own_text

    @property
    def own_text(self) -> str:
        return "".join(turn.call.assembler.text for turn in self.turns)

    @property
    def last_text(self) -> str:
        """What the model said after its tool calls."""
        return self._guarded_texts()[-1] if self.guarded else self.turns[-1].call.assembler.text

    @property
    def thinking(self) -> str:
        if self.guarded:
            return self.thought.released()
        return "".join(turn.call.assembler.reasoning for turn in self.turns)

    @property
    def metadata(self) -> CallMetadata:
        """Of the latest model call. While that is unfinished, it has no text that guards have yet to see."""
        if not self.turns:
            return CallMetadata()
        turn = self.turns[-1]
        so_far = turn.metadata or turn.call.metadata()
        if turn.metadata is None and (self.guarded or self.guards_tool_input):
            return CallMetadata(
                so_far.stop_reason, so_far.raw_stop_reason, so_far.model, so_far.latency_ms, so_far.usage
            )
        return so_far

    def messages(self, answer: str | None) -> list[Message]:
        """The history to show. An `answer` stands in for the model's own text, which was only a draft."""
        history = list(self.prompt)
        guarded = self._guarded_texts() if self.guarded else None
        for number, turn in enumerate(self.turns):
            parts: list[Part] = []
            calls = {call.id: call for call in turn.metadata.tool_use} if turn.metadata else {}
            unplaced = guarded[number] if guarded else ""
            for part in turn.call.assembler.parts():
                if isinstance(part, ToolCall) and part.id in calls:
                    parts.append(calls[part.id])
                elif isinstance(part, Reasoning) and (
                    turn.thinking_intact or (part.signature and not guarded)
                ):
                    parts.append(part)
                elif isinstance(part, Text) and answer is None:
                    parts.append(Text(unplaced) if guarded else part)
                    unplaced = ""
            if answer is None:
                parts.append(Text(unplaced))
            history += assistant_turn(sendable(parts, answered=bool(turn.jobs)))
            if results := [job.shown_result for job in turn.jobs if job.shown_result]:
                history.append(Message("tool", results))
        return well_formed(history + assistant_turn([Text(answer or "")]))

    def _guarded_texts(self) -> list[str]:
        """The released text, cut into turns. A guard may let a turn's last word out only in the next turn."""
        released, start, texts = self.speech.released(), 0, []
        for turn in self.turns:
            end, own = turn.released_length, turn.call.assembler.text
            if end is None:
                end = len(released)
            elif turn.lags and released.startswith(own, start):
                end = start + len(own)
            elif turn.lags:
                lags = range(min(len(own), _LONGEST_LAG), 0, -1)
                end += next((lag for lag in lags if released.startswith(own[-lag:], end)), 0)
            texts.append(released[start:end])
            start = max(start, end)
        return texts

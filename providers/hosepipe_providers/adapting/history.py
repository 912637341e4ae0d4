"""Repairs a history, so that the model accepts it however it was stopped, cut, trimmed or moved.

The user's text and files are always sent, in their order, or `ConfigurationError` is raised. What may be left
out is blank text, reasoning, calls that the service ran itself, and a result whose call is missing. Where the
model needs a turn that the history lacks, a short one is inserted.

In the repaired history, a "tool" turn holds exactly the results of the turn before it, and no turn is empty.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from attrs import evolve

from hosepipe import (
    CachePoint,
    ConfigurationError,
    Document,
    Image,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from hosepipe.events import Part
from hosepipe.models import Request

from ..bodies import misplaced, with_parts
from .capabilities import Capabilities
from .files import accepted_document, kind_of
from .tool_turns import as_text, paired, with_accepted_results

_OPENING = Message("user", "(The conversation begins.)")
_GO_ON = Message("user", "Continue.")
_ACKNOWLEDGEMENT = Message("assistant", "OK.")
_ABOUT_DOCUMENT = Text("See the attached document.")


def repaired(request: Request, capabilities: Capabilities, thinks: bool) -> Request:
    """`request` with a history that the model accepts.

    Args:
        request: The request, with its tools and output already in their final form.
        capabilities: What the model accepts.
        thinks: Whether the model will think.

    Raises:
        ConfigurationError: A turn holds a part that its role cannot have, or the whole prompt is blank.
    """
    system = request.system if request.system and request.system.strip() else None
    turns: Iterable[Message] = paired(
        [_cleaned(turn, capabilities) for turn in request.messages], capabilities
    )
    if not (request.tools or capabilities.tool_turns_without_tools):
        turns = map(as_text, turns)
    turns = [sent for turn in turns for sent in _with_accepted_content(turn, capabilities)]
    if system and not capabilities.system_prompt:
        turns, system = [Message("user", system), *turns], None

    turns, opens_with_cache_point = _without_empty_turns(turns)
    if not (turns or system or any(_has(message, ToolResult, Reasoning) for message in request.messages)):
        if not (capabilities.blank_prompt and request.messages):
            raise ConfigurationError("the prompt is blank")
        turns = [Message("user", [Text("")])]
    may_prefill = not thinks and request.output is None and request.tool_choice in (None, "none")
    turns = _with_accepted_ends(_in_accepted_order(turns, capabilities), capabilities, may_prefill)
    if capabilities.document_needs_text:
        turns = map(_with_text_for_documents, turns)
    cache_system = request.cache_system or opens_with_cache_point
    return evolve(request, messages=tuple(turns), system=system, cache_system=cache_system)


def _has(message: Message, *kinds: type) -> bool:
    for part in message.parts:  # noqa: SIM110 (a third of the cost of any(), for each turn of a history)
        if isinstance(part, kinds):
            return True
    return False


def _cleaned(message: Message, capabilities: Capabilities) -> Message:
    """The turn without the blank text and the reasoning that the model would refuse."""
    is_assistant = message.role == "assistant"
    keeps_blank_text = capabilities.blank_text and not is_assistant
    keeps_reasoning = _has(message, Reasoning) and _keeps_reasoning(message, capabilities)
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, (ToolResult, Image, Document) if is_assistant else (ToolCall, Reasoning)):
            raise misplaced(part, message)
        if isinstance(part, Text) and not (part.text.strip() or keeps_blank_text):
            # Between two texts it may be the space that separates words.
            if parts and isinstance(last := parts[-1], Text):
                parts[-1] = evolve(last, text=last.text + part.text)
        elif isinstance(part, Reasoning):
            if keeps_reasoning and (part.text or part.signature or part.redacted or part.extra):
                parts.append(part)
        elif not (isinstance(part, ToolCall) and part.server):
            parts.append(part)
    return with_parts(message, _without_last_reasoning(parts) if keeps_reasoning else parts)


def _without_last_reasoning(parts: list[Part]) -> list[Part]:
    """Reasoning that led to nothing, because the answer was stopped there, is refused."""
    end = max(
        (at for at, part in enumerate(parts) if not isinstance(part, Reasoning | CachePoint)), default=-1
    )
    return [part for at, part in enumerate(parts) if at < end or not isinstance(part, Reasoning)]


def _keeps_reasoning(message: Message, capabilities: Capabilities) -> bool:
    """A turn's reasoning goes back whole or not at all, since services refuse any that was altered."""
    if capabilities.reasoning == "signed":
        return any(
            isinstance(part, Reasoning) and (part.signature or part.redacted) for part in message.parts
        )
    return capabilities.reasoning == "all"


def _with_accepted_content(turn: Message, capabilities: Capabilities) -> Iterator[Message]:
    if turn.role == "tool":
        yield from with_accepted_results(turn, capabilities)
    elif _has(turn, Document):
        parts = (
            accepted_document(part, capabilities) if isinstance(part, Document) else part
            for part in turn.parts
        )
        yield Message(turn.role, parts)
    else:
        yield turn


def _without_empty_turns(turns: Iterable[Message]) -> tuple[list[Message], bool]:
    """Moves a cache point at the start of a turn to the end of the one before, and drops the turns left empty.

    Also returns whether there was a cache point before all content.
    """
    kept: list[Message] = []
    opens_with_cache_point = False
    for turn in turns:
        start = 0
        while start < len(turn.parts) and isinstance(turn.parts[start], CachePoint):
            start += 1
        if start and not kept:
            opens_with_cache_point = True
        elif start and not isinstance(kept[-1].parts[-1], CachePoint):
            kept[-1] = Message(kept[-1].role, [*kept[-1].parts, CachePoint()])
        if start < len(turn.parts):
            kept.append(Message(turn.role, turn.parts[start:]) if start else turn)
    return kept, opens_with_cache_point


def _in_accepted_order(turns: list[Message], capabilities: Capabilities) -> list[Message]:
    """Joins or separates the neighbouring turns that the model would refuse."""
    if not capabilities.repeated_roles:
        turns = [joined for _, run in groupby(turns, attrgetter("role")) for joined in _joined(list(run))]
    ordered: list[Message] = []
    for turn in turns:
        if turn.role == "user" and ordered and ordered[-1].role == "tool":
            kinds = {kind_of(part) for part in turn.parts}
            if not kinds.issubset(capabilities.after_tool_result):
                ordered.append(_ACKNOWLEDGEMENT)
        if not capabilities.text_beside_tool_call and _has(turn, ToolCall) and _has(turn, Text):
            said = Message("assistant", [part for part in turn.parts if isinstance(part, Text)])
            ordered += [said, _GO_ON]
            turn = Message("assistant", [part for part in turn.parts if not isinstance(part, Text)])
        ordered.append(turn)
    return ordered


def _joined(run: list[Message]) -> Iterator[Message]:
    """Turns of one role as one turn. Reasoning must open its turn, so a turn that has some stays apart."""
    role, parts = run[0].role, list(run[0].parts)
    for turn in run[1:]:
        if _has(turn, Reasoning):
            yield from (Message(role, parts), _GO_ON)
            parts = []
        elif role == "assistant" and isinstance(last := parts[-1], Text):
            parts[-1] = evolve(last, text=f"{last.text}\n\n")
        parts += turn.parts
    yield with_parts(run[0], parts)


def _with_accepted_ends(turns: list[Message], capabilities: Capabilities, may_prefill: bool) -> list[Message]:
    if not turns or (turns[0].role == "assistant" and not capabilities.opens_with_assistant):
        turns = [_OPENING, *turns]
    last, rule = turns[-1], capabilities.ends_with_assistant
    if last.role != "assistant" or rule == "always":
        return turns
    if rule == "prefill" and may_prefill and all(isinstance(part, Text) for part in last.parts):
        return [*turns[:-1], Message("assistant", last.text.rstrip())]  # Trailing whitespace is refused.
    return [*turns, _GO_ON]


def _with_text_for_documents(turn: Message) -> Message:
    return (
        Message(turn.role, [*turn.parts, _ABOUT_DOCUMENT])
        if _has(turn, Document) and not _has(turn, Text)
        else turn
    )

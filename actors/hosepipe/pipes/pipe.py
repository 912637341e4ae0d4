"""A model, its settings and its children."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack, overload

from attrs import evolve

from ..errors import ConfigurationError
from ..events import Event, Message, Prompt, Result, as_messages
from ..guards import GuardSpec, check_guards, guard_text
from ..models import Model, RetryPolicy, check_model
from ..runs import Child, Edge, Mode, Options, RunContext, Runnable, accepts, judge
from ..schema import Schema
from ..streams import Channel, Fanout, Reader, Sink, check_positive
from ..tools import BaseTool, ToolSpec, index_tools
from .children import as_child
from .config import HistoryFunction, PipeConfig
from .history import guard_turn
from .pipe_run import PipeRun
from .previews import Previewer

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=str)
else:
    T = TypeVar("T")

U = TypeVar("U")

ChildSpec = Runnable[Any, Any] | Callable[..., Any] | None


class _Arguments(TypedDict, total=False):
    """The keyword arguments of `Pipe` that have no bearing on the type of its answer."""

    system: str | Callable[[RunContext], str | Awaitable[str]] | None
    reasoning: ChildSpec
    validator: ChildSpec
    branch: ChildSpec
    tools: Iterable[ToolSpec]
    max_tool_rounds: int
    history: HistoryFunction | None
    guards: Iterable[GuardSpec]
    prompt_guards: Iterable[GuardSpec]
    tool_input_guards: Iterable[GuardSpec]
    tool_result_guards: Iterable[GuardSpec]
    max_tokens: int | None
    temperature: float | None
    retries: int
    first_chunk_timeout: float | None
    idle_timeout: float | None


class _Role:
    """A child that can be attached, replaced or detached at any time. A call uses those it started with."""

    def __set_name__(self, owner: type, name: Edge) -> None:
        self._edge = name

    def __get__(self, pipe: Pipe[Any], owner: type) -> ChildSpec:
        return None if pipe is None else pipe._given.get(self._edge)

    def __set__(self, pipe: Pipe[Any], given: ChildSpec) -> None:
        if given is None:
            pipe.roles.pop(self._edge, None)
        else:
            pipe.roles[self._edge] = as_child(self._edge, given)
        pipe._given[self._edge] = given


class Pipe(PipeConfig, Runnable[Prompt, T], Generic[T]):
    """A model with its settings, children, tools and guards. It answers a prompt: text, or a list of messages.

    The answer is text, or with `output=` a value of that type. Calls that give only the answer raise
    `AnswerIncomplete` if the model refused, was filtered, or reached a token limit that you did not set.

    Args:
        provider: The model: a provider, or a `Fallback` or `Limited` around providers.
        name: Its name in paths.
        system: The instructions: text, or a function of the run, sync or async, that returns them.
        reasoning: A child that gets the prompt. Its output is added to the instructions.
        validator: A child that accepts or rejects the answer before anyone is given it.
        transformation: A child that gets the accepted answer. Its output is the final answer.
        branch: A child that gets a `Rejection`, and writes a second answer.
        tools: What the model may call: functions, tools, `ToolDefinition`s, and collections of them.
        max_tool_rounds: How many turns may call tools. One more raises `LimitExceeded`.
        history: A function of the messages, such as `keep_last(...)`, that gives those to send in each model call.
        guards: Applied to all that leaves the pipe: its output, result, errors and what observers see.
        prompt_guards: Applied to the user's turns before the model gets them.
        tool_input_guards: Applied to a call's arguments before the tool gets them.
        tool_result_guards: Applied to a tool's result before the model gets it.
        output: The type of a structured answer.
        max_tokens: The most tokens that one model call may write.
        temperature: The model's sampling temperature.
        retries: How many more attempts follow a retryable error, while no text has been delivered.
        first_chunk_timeout: Seconds to wait for an attempt's first content, or None to wait for ever.
        idle_timeout: Seconds to wait between deltas, or None to wait for ever.

    Raises:
        ConfigurationError: An argument is not valid.
    """

    kind = "pipe"
    modes = frozenset({"invoke", "stream"})
    empty = ""

    reasoning = _Role()
    validator = _Role()
    transformation = _Role()
    branch = _Role()

    @overload
    def __init__(
        self: Pipe[str],
        provider: Model,
        name: str = ...,
        *,
        output: None = None,
        transformation: None = None,
        **arguments: Unpack[_Arguments],
    ) -> None: ...
    @overload
    def __init__(
        self: Pipe[U],
        provider: Model,
        name: str = ...,
        *,
        output: type[U],
        transformation: Pipe[str] | None = None,
        **arguments: Unpack[_Arguments],
    ) -> None: ...
    @overload
    def __init__(
        self: Pipe[U],
        provider: Model,
        name: str = ...,
        *,
        output: Any = None,
        transformation: Runnable[Any, U],
        **arguments: Unpack[_Arguments],
    ) -> None: ...
    @overload
    def __init__(
        self: Pipe[U],
        provider: Model,
        name: str = ...,
        *,
        output: Any = None,
        transformation: Callable[[Any], Awaitable[U] | AsyncIterator[U] | Iterator[U]],
        **arguments: Unpack[_Arguments],
    ) -> None: ...
    @overload
    def __init__(
        self: Pipe[U],
        provider: Model,
        name: str = ...,
        *,
        output: Any = None,
        transformation: Callable[[Any], U],
        **arguments: Unpack[_Arguments],
    ) -> None: ...
    @overload
    def __init__(
        self: Pipe[Any],
        provider: Model,
        name: str = ...,
        *,
        output: Any = None,
        transformation: ChildSpec = None,
        **arguments: Unpack[_Arguments],
    ) -> None: ...
    def __init__(
        self,
        provider: Model,
        name: str = "pipe",
        *,
        system: str | Callable[[RunContext], str | Awaitable[str]] | None = None,
        reasoning: ChildSpec = None,
        validator: ChildSpec = None,
        transformation: ChildSpec = None,
        branch: ChildSpec = None,
        tools: Iterable[ToolSpec] = (),
        max_tool_rounds: int = 10,
        history: HistoryFunction | None = None,
        guards: Iterable[GuardSpec] = (),
        prompt_guards: Iterable[GuardSpec] = (),
        tool_input_guards: Iterable[GuardSpec] = (),
        tool_result_guards: Iterable[GuardSpec] = (),
        output: Any = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        retries: int = 2,
        first_chunk_timeout: float | None = 600,
        idle_timeout: float | None = 300,
    ) -> None:
        super().__init__(name)
        if not (system is None or isinstance(system, str) or (callable(system) and accepts(system, 1))):
            raise ConfigurationError(f"system is text or a function of the run, not {system!r}")
        if not (history is None or (callable(history) and accepts(history, 1))):
            raise ConfigurationError("history is a function of the messages, such as keep_last(tokens=8000)")
        if not isinstance(retries, int) or retries < 0:
            raise ConfigurationError(f"retries must be a whole number, 0 or more, not {retries!r}")
        if not isinstance(temperature, int | float | None):
            raise ConfigurationError(f"temperature is a number, not {temperature!r}")
        check_positive("max_tool_rounds", max_tool_rounds, whole=True)
        optional = {
            "max_tokens": max_tokens,
            "first_chunk_timeout": first_chunk_timeout,
            "idle_timeout": idle_timeout,
        }
        for option, value in optional.items():
            if value is not None:
                check_positive(option, value, whole=option == "max_tokens")
        self.provider = check_model(provider)
        self.system = system
        self.roles = {}
        self._given: dict[Edge, ChildSpec] = {}
        self.reasoning, self.validator = reasoning, validator
        self.transformation, self.branch = transformation, branch
        self.tools = index_tools(tools)
        self.max_tool_rounds, self.history = max_tool_rounds, history
        self.guards = check_guards(guards)
        self.prompt_guards = check_guards(prompt_guards)
        self.tool_input_guards = check_guards(tool_input_guards)
        self.tool_result_guards = check_guards(tool_result_guards)
        self.output = output
        self.schema = None if output is None else Schema(output)
        self.max_tokens, self.temperature = max_tokens, temperature
        self.retry_policy = RetryPolicy(retries, first_chunk_timeout or inf, idle_timeout or inf)

    @asynccontextmanager
    async def previews(self, prompt: Prompt, **options: Unpack[Options]) -> AsyncIterator[Reader[Any]]:
        """Read a structured answer while it is written: unchecked, growing JSON values, and last the valid value.

        Raises:
            ConfigurationError: The pipe has no `output=`.
        """
        if self.schema is None:
            raise ConfigurationError("previews are of structured output; give the pipe output=SomeClass")
        async with self.events(prompt, **options) as events:
            yield events.map(Previewer(self.schema.schema)).filter(lambda preview: preview is not None)

    def children(self) -> list[Child]:
        tools = [Child("tool", name, tool) for name, tool in self.tools.items() if isinstance(tool, BaseTool)]
        return [*self.roles.values(), *tools]

    def annotations(self, mode: Mode) -> tuple[Any, Any]:
        return str | Message | list | tuple, Any if self.transformation else self.output or str

    def track_output(self, run: RunContext, channel: Channel[Any]) -> tuple[Sink[Any], Callable[[], Result]]:
        def as_far_as_read() -> Result:
            result = run.result()
            if not channel.unread_bytes:
                return result
            read = len(result.text) - channel.unread_bytes if result.output is None else 0
            return evolve(result.cut(max(read, 0)), output=None)

        return channel, as_far_as_read

    def output_as_events(self, run: RunContext, events: Channel[Event]) -> Sink[Any]:
        if run.options.get("job") is not None:
            return super().output_as_events(run, events)  # A job's numbered output is its `Output` events.
        return Fanout()  # Its `TextDelta` and `Finished` events already hold the answer.

    async def prepare_input(self, run: RunContext, source: Any) -> Any:
        if not isinstance(source, str):
            source = as_messages(source)
        if not (self.prompt_guards or self.tool_result_guards):
            return source
        # If a guard rejects the newest turn, the result still has the history before it.
        run.results.provide(partial(Result, messages=as_messages(source)[:-1]))
        if isinstance(source, str):
            return await judge(run, guard_text(self.prompt_guards, source))
        return [
            await judge(run, guard_turn(turn, self.prompt_guards, self.tool_result_guards)) for turn in source
        ]

    def perform(self, run: RunContext, mode: Mode, source: Any, out: Any) -> Coroutine[Any, Any, Any]:
        pipe_run = PipeRun(self, run, source, out)
        run.results.provide(pipe_run.result)
        return pipe_run.answer(streaming=mode == "stream")

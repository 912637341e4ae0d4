"""Lifecycle handlers: what users write, and which runs each one watches."""

from __future__ import annotations

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from attrs import frozen

from ..errors import ConfigurationError
from ..events import Metrics, Outcome, Path, Usage
from ..streams import Overflow, check_capacity, check_overflow, check_positive

if TYPE_CHECKING:
    from .observers import Observers
    from .run import Edge, Run
    from .runnable import Mode, Runnable


class RunInfo:
    """One run, as one handler sees it. `state` is that handler's own, for this run."""

    def __init__(self, run: Run, mode: Mode) -> None:
        self._run = run
        self.mode = mode
        self.path: Path = run.path
        self.name: str = run.name
        #: "pipe", "graph", "node", "tool", "remote" or "model".
        self.kind: str = run.kind
        #: How it hangs from its parent: "node", "tool", "model", a child's role, or "call" from user code.
        self.edge: Edge = run.edge
        #: On trio's clock.
        self.started_at: float = run.started_at
        self.state: dict[Any, Any] = {}
        #: What the run failed with, once it has.
        self.error: Exception | None = None

    def __repr__(self) -> str:
        return f"<RunInfo {self.kind} {self._run.label}>"

    @property
    def run_id(self) -> str:
        return self._run.id

    @property
    def parent(self) -> str | None:
        """The `run_id` of the parent."""
        return next((run.id for run in self._run.lineage()[1:] if not run.silent), None)

    @property
    def role(self) -> str:
        return self._run.role

    @property
    def context(self) -> Any:
        return self._run.context

    @property
    def outcome(self) -> Outcome | None:
        return self._run.outcome

    @property
    def metrics(self) -> Metrics:
        return self._run.metrics()

    @property
    def usage(self) -> Usage:
        """The tokens that this run and its descendants have used."""
        return self._run.usage

    @property
    def facts(self) -> dict[str, Any]:
        """What the run has noted about itself, such as its model or its validator's verdict. No payloads."""
        return dict(self._run.facts)

    @property
    def buffered(self) -> list[tuple[str, Any]]:
        """The name and the `Statistics` of each queue that this run fills or reads."""
        return [(queue.name, queue.statistics()) for queue in self._run.queues]


class Handler:
    """Watches runs. Define only the hooks that you need, sync or async:

    - `on_begin(info)`, first and exactly once, in any mode;
    - `on_start(info, value)` or `on_start_stream(info, reader)`, as the run takes a value or a stream;
    - `on_end(info, value)` or `on_end_stream(info, reader)`, as it gives a value or a stream;
    - `on_error(info, error)` and `on_cancel(info)`;
    - `on_finish(info)`, last and exactly once, when `info.outcome` and `info.metrics` are final.

    `on_input_item(info, item)` and `on_output_item(info, item)` see a stream's items with no task and no
    queue. They are sync, and must be quick, since the run waits for them.
    """

    #: For the copies that stream hooks read. `patience` also bounds each other async hook.
    overflow: Overflow = "block"
    capacity: int | None = None
    patience: float = 5
    #: Whether to see each attempt at a model call too, as a run of the kind "model".
    model_calls = False

    def at(self, *names: str) -> Any:
        """This handler for one node or child alone: `at("words")`, or `at("sub", "inner")` for a nested one."""
        return _Designated(self, names)


class _Designated(Handler):
    def __init__(self, handler: Handler, names: tuple[str, ...]) -> None:
        self._handler, self._names = handler, names

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_handler"), name)

    def at(self, *names: str) -> Any:
        return _Designated(self._handler, (*self._names, *names))


@frozen(eq=False)
class Subscription:
    """A handler within one call. With a `path`, it watches only the runs there."""

    handler: Handler
    observers: Observers
    path: Path | None


_global_handlers: dict[object, Handler] = {}


def add_global_handler(handler: Handler) -> Callable[[], None]:
    """Watch every call that starts from now on. Returns a function that removes the handler."""
    _check(handler)
    key = object()
    _global_handlers[key] = handler

    def remove() -> None:
        _global_handlers.pop(key, None)

    return remove


def _check(handler: object) -> None:
    if not isinstance(handler, Handler):
        raise ConfigurationError(f"a handler is an instance of a subclass of Handler, not {handler!r}")
    handler = handler._handler if isinstance(handler, _Designated) else handler
    for name in ("on_input_item", "on_output_item"):
        if iscoroutinefunction(getattr(handler, name, None)):
            raise ConfigurationError(f"{name} cannot be async; on_start_stream and on_end_stream can")
    check_overflow(handler.overflow)
    check_positive("a handler's patience", handler.patience)
    check_capacity(handler.capacity, "a handler's capacity")


def subscribe(run: Run, handlers: list[Handler], observers: Observers) -> None:
    """Add `handlers` to a call's run, and the global handlers too if it is the outermost."""
    if not (handlers or _global_handlers):
        return
    wanted = [(handler, True) for handler in handlers]
    if run.parent is None:
        wanted += [(handler, False) for handler in list(_global_handlers.values())]
    added = []
    for handler, must_match in wanted:
        _check(handler)
        path = None
        if isinstance(handler, _Designated):
            names, handler = handler._names, handler._handler
            try:
                path = run.path + _resolve(run.runnable, names)
            except ConfigurationError:
                if must_match:
                    raise
                continue
        added.append(Subscription(handler, observers, path))
    run.subscriptions += tuple(added)


def _resolve(runnable: Runnable[Any, Any], names: tuple[str, ...]) -> Path:
    """The path that `names` stands for. A pipe's child answers to its name and to its role."""
    path: Path = ()
    for name in names:
        children = list(runnable.children())
        matches = [child for child in children if child.name == name]
        matches += [child for child in children if child.edge == name and name not in ("node", "tool")]
        if not matches:
            known = ", ".join(repr(child.name) for child in children) or "none"
            raise ConfigurationError(
                f"a handler is designated to {name!r}, but {runnable.name!r} has: {known}"
            )
        path, runnable = (*path, matches[0].name), matches[0].runnable
    return path

"""Running one runnable once: adapting the mode, guarding its output, and reporting its start and end."""

from __future__ import annotations

from typing import Any

import trio

from ..errors import GuardRejected, HosepipeError
from ..events import Finished, Started
from ..streams import NO_DEFAULT, Collector, Fanout, Sink, Whole, put_value
from .guarding import Guarded, guard_error, guard_value, raise_stand_in
from .lifecycle import Lifecycle
from .run import Run, current
from .runnable import STREAMS_IN, STREAMS_OUT, Mode


async def execute(
    run: Run, called: Mode, source: Any, out: Sink[Any] | None = None, echo: Sink[Any] | None = None
) -> Any:
    """Run in the calling task. `source` is a `Reader` if `called` takes a stream, and is closed after.

    If `called` gives a stream it goes to `out`, which the caller ends; if not, the value is returned.
    `echo` gets the output too, as early as there is any.
    """
    runnable = run.runnable
    mode = runnable.real_mode(called)
    run.task = trio.lowlevel.current_task()
    token = current.set(run)
    given = source
    try:
        if run.guards and called not in STREAMS_IN and run.parent and run.parent.kind == "tool":
            source = await guard_value(run.guards, source)  # A tool knows the real text; observers must not.
        if called in STREAMS_IN and mode not in STREAMS_IN:
            source = await source.concat()
            run.started_at = trio.current_time()
        elif mode in STREAMS_IN and called not in STREAMS_IN:
            source = Whole(source)
        if out is not None:
            return await _observed(run, mode, source, out if echo is None else Fanout([out, echo]))
        if mode not in STREAMS_OUT:
            return await _observed(run, mode, source, echo)
        collector: Collector[Any] = Collector(run.limits)
        await _observed(run, mode, source, collector if echo is None else Fanout([collector, echo]))
        return collector.value(run.empty)
    except Exception as error:
        _blame(run, error)
        raise
    finally:
        if called in STREAMS_IN:
            given.close()
        current.reset(token)


async def _observed(run: Run, mode: Mode, source: Any, out: Sink[Any] | None) -> Any:
    runnable = run.runnable
    lifecycle = Lifecycle(run, mode)
    guards = () if runnable.guards_itself or run.silent else run.guards
    value, due = None, []
    try:
        if run.event_queues and not run.silent:
            started = Started(run.path, run.kind)
            due = [queue for queue in run.event_queues if queue.put(started)]
        source = lifecycle.start(await runnable.admit(run, source))
        for queue in due:
            await queue.pause()
        if mode in STREAMS_OUT:
            assert out is not None
            out = lifecycle.tap(out)
            guarded = Guarded(guards, out, run.limits) if guards else None
            await runnable.perform(run, mode, source, guarded or out)
            is_empty = not run.meter.count
            if guarded:
                await guarded.finish()
                if guarded.swallowed:
                    is_empty, run.empty = True, ""
            if is_empty and run.empty is not NO_DEFAULT and run.edge != "call":
                await put_value(out, run.empty, run.limits)  # The next stage needs a value to start from.
        else:
            value = await runnable.perform(run, mode, source, out if runnable.speaks else None)
            if guards:
                value = await guard_value(guards, value)
            if not runnable.speaks:
                run.meter.mark()
                run.meter.count = 1
    except Exception as error:
        failure = await guard_error(run, error) if run.guards and not _is_blamed(run, error) else error
        _blame(run, failure)
        if isinstance(failure, HosepipeError) and runnable.speaks:
            failure.partial = run.partial_result()
        _finish(run, lifecycle, None, failure)
        if failure is error:
            raise
        raise_stand_in(failure)
    except BaseException as error:
        _finish(run, lifecycle, None, error)
        raise
    _finish(run, lifecycle, value, None)
    if out is not None and mode not in STREAMS_OUT and not runnable.speaks:
        await put_value(out, value, run.limits)
    return value


def _finish(run: Run, lifecycle: Lifecycle, value: Any, error: BaseException | None) -> None:
    outcome = lifecycle.finish(value, error)
    if run.event_queues and not run.silent:
        event = Finished(run.path, outcome, run.result() if run.runnable.speaks and error is None else None)
        for queue in run.event_queues:
            queue.put(event)


def _is_blamed(run: Run, error: Exception) -> bool:
    return vars(error).get("_hosepipe_call") == run.root.id


def _blame(run: Run, error: Exception) -> None:
    """Name the first run that `error` leaves. It is written to `vars`, since some exceptions are frozen."""
    if _is_blamed(run, error):
        return
    if isinstance(error, GuardRejected):
        error.__context__ = None  # What was being handled may be the very text that was rejected.
    fields = vars(error)
    what = run.kind if run.edge in ("node", "tool", "call") else f"{run.edge} child"
    notes = [note for note in fields.get("__notes__", ()) if not note.startswith("raised in the ")]
    fields.update(_hosepipe_call=run.root.id, __notes__=[*notes, f"raised in the {what} {run.label!r}"])

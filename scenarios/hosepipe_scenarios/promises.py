"""The engine's promises, as checks on a trial. Each finding names what is at fault.

A disturbed trial is compared with a `whole` one: the same setup, left alone.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from hosepipe.events import Output, TextDelta
from hosepipe.streams import concat

from .trial import Trial
from .verdicts import Broken
from .witness import Story

#: Virtual seconds. Shielded tools and `on_cancel` hooks may take some, but not this many.
LONGEST_STOP = 60.0


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Broken(otherwise)


def verify(trial: Trial, whole: Trial | None = None, when: str = "") -> Trial:
    """Raise `Broken` unless `trial` kept every promise that it puts to the test."""
    if trial.lab.stuck:
        findings = [trial.lab.stuck]
    elif isinstance(trial.error, Broken):
        findings = [str(trial.error)]
    else:
        findings = [*_outliving(trial), *_outcomes(trial), *_escapes(trial), *_wrapping(trial)]
        if whole is not None:
            findings += [*_swallowing(trial, whole), *_losses(trial, whole)]
    if findings:
        raise Broken("\n".join([f"{when}, in {trial.setup.mode} mode:".lstrip(", "), *findings[:6]]))
    return trial


def joined(items: list[Any]) -> Any:
    """The value of a stream. Items that cannot be joined stay a list, and events give their text by speaker."""
    if items and hasattr(items[0], "path") and type(items[0]).__module__ == Output.__module__:
        return _told(items)
    try:
        return concat(items) if items else None
    except Exception:
        return items


def _told(events: list[Any]) -> dict[str, Any]:
    speakers: dict[str, list[Any]] = {}
    for event in events:
        if isinstance(event, Output):
            speakers.setdefault("the output", []).append(event.item)
        elif isinstance(event, TextDelta) and len(event.path) == 1:
            speakers.setdefault(event.role, []).append(event.text)
    return {name: joined(items) for name, items in speakers.items()}


def is_prefix(part: Any, whole: Any) -> bool:
    if part is None or part == whole:
        return True
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and is_prefix(value, whole[key]) for key, value in part.items())
    if isinstance(whole, list) and not isinstance(part, list):
        return whole[:1] == [part]
    return (
        isinstance(part, str | bytes | list)
        and isinstance(whole, str | bytes | list)
        and whole[: len(part)] == part
    )


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:130]} ... {text[-65:]}"


def describe(error: BaseException) -> str:
    return "; ".join([brief(error), *getattr(error, "__notes__", ())])


def _outliving(trial: Trial) -> Iterator[str]:
    for survivor in trial.survivors:
        yield f"outlived its run: {survivor}"
    if trial.stopped_at is not None and (took := trial.returned_at - trial.stopped_at) > LONGEST_STOP:
        too_late = trial.stopped_at + LONGEST_STOP
        late = _first_cause(story for story in trial.witness.stories if story.ended_at > too_late)
        yield f"slow to stop: the call took {took:g} s to return" + (f", held by {late.name}" if late else "")


def _outcomes(trial: Trial) -> Iterator[str]:
    for story in trial.witness.stories:
        if len(story.endings) != 1 or story.finishes != 1 or not story.started:
            yield (
                f"not one outcome: handlers saw {story.name} {'start' if story.started else 'never start'}, "
                f"end as {story.endings}, and finish {story.finishes} times"
            )


def _escapes(trial: Trial) -> Iterator[str]:
    if not trial.subject.secrets:
        return
    seen: list[tuple[str, object]] = [
        ("the consumer", (joined(trial.delivered), trial.delivered)),
        ("the snapshot", trial.snapshot),
        ("the log", trial.lab.logged),
        ("the error", trial.error and traceback.format_exception(trial.error)),
        *((f"a callback, from {speaker}", text) for speaker, text in trial.witness.heard()),
        *(
            (f"a handler of {story.name}", (joined(story.inputs), joined(story.outputs), story.info.error))
            for story in trial.witness.stories
        ),
    ]
    for route, shown in seen:
        text = repr(shown)
        yield from (
            f"guarded text escaped: {one!r} reached {route}" for one in trial.subject.secrets if one in text
        )


def _wrapping(trial: Trial) -> Iterator[str]:
    error = trial.error
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        yield f"a lone error came inside a group: {describe(error)}"


def _swallowing(trial: Trial, whole: Trial) -> Iterator[str]:
    """After a stop, a run may still finish, but only with all that it would have given anyway."""
    if trial.stopped_at is None or trial.control.faulted or not whole.repeatable:
        return
    if story := _first_cause(one for one in _changed(trial, whole) if _always_finishes(one, whole)):
        yield (
            f"swallowed a cancellation: {story.name} was stopped, but ended as if it had finished, "
            f"with {brief(joined(story.outputs))}"
        )


def _twins(story: Story, whole: Trial) -> list[Story]:
    return [one for one in whole.witness.stories if one.info.path == story.info.path]


def _always_finishes(story: Story, whole: Trial) -> bool:
    return all(twin.endings == ["finished"] for twin in _twins(story, whole))


def _changed(trial: Trial, whole: Trial) -> Iterator[Story]:
    """The runs that finished with an output that they do not give when left alone."""
    for story in trial.witness.stories:
        if story.endings == ["finished"]:
            usual = [joined(twin.outputs) for twin in _twins(story, whole)]
            if usual and joined(story.outputs) not in usual:
                yield story


def _first_cause(suspects: Iterable[Story]) -> Story | None:
    """Trouble spreads outwards and downstream, so blame the earliest of those that have no suspect inside."""
    stories = list(suspects)
    around = {story.info.path[:length] for story in stories for length in range(len(story.info.path))}
    return next((story for story in stories if story.info.path not in around), None)


def _losses(trial: Trial, whole: Trial) -> Iterator[str]:
    faulted = trial.control.faulted
    if trial.error is not None and not faulted and whole.error is None:
        yield f"an error from nowhere: {describe(trial.error)}"
    if not whole.repeatable or (faulted and (trial.subject.substitutes or whole.error)):
        return
    got, wanted = joined(trial.delivered), joined(whole.delivered)
    if not is_prefix(got, wanted):
        what = "repeated text" if _repeats(got, wanted) else "changed the answer"
        yield f"{what}: {_culprit(trial, whole)} gave {brief(got)}, which does not begin {brief(wanted)}"
    elif trial.finished and (got != wanted or whole.error):
        yield f"hid an error: {_culprit(trial, whole)} ended cleanly after {brief(got)}, of {brief(wanted)}"
    if not faulted:
        expected, interrupted = whole.witness.heard(), whole.witness.interrupted()
        for speaker, text in trial.witness.heard():
            if not whole.error and not any(
                speaker == who and (said.startswith(text) or (who in interrupted and text.startswith(said)))
                for who, said in expected
            ):
                yield f"callbacks heard {speaker} say {brief(text)}, which it does not say when left alone"


def _repeats(got: Any, wanted: Any) -> bool:
    if isinstance(got, dict) and isinstance(wanted, dict):
        return any(_repeats(value, wanted.get(key)) for key, value in got.items())
    return (
        isinstance(got, str) and isinstance(wanted, str) and len(got) > len(wanted) and got.endswith(wanted)
    )


def _culprit(trial: Trial, whole: Trial) -> str:
    story = _first_cause(_changed(trial, whole))
    return story.name if story else "the subject"

"""A guard's model is paid once in a job, and its verdict still goes only to the guard that asked for it."""

import pytest

from hosepipe import EMAIL, GuardRejected, Pipe, Pipeline, ToolCall, ask, moderate, redact, tool
from hosepipe.testing import Scripted
from tests.jobs.support import answer_all, model, paused, read


def judged_by(judge, by="whole", **options):
    async def check(text):
        return await Pipe(judge, **options).invoke(text) == "safe"

    return moderate(check, by)


def refunder(**guards):
    turns = model(["Let me see. I will pay.", ToolCall("1", "refund", {})], "It is paid.")
    return Pipe(turns, tools=[tool(lambda: "done", name="refund", approve=ask)], **guards)


@pytest.mark.parametrize("by", ["whole", "sentence"])
@pytest.mark.parametrize("where", ["guards", "prompt_guards", "tool_result_guards"])
@pytest.mark.parametrize("streams", [False, True])
async def test_a_replay_does_not_ask_a_guards_model_again(quick_job, where, by, streams):
    judge = Scripted("safe")
    pipe = refunder(**{where: [judged_by(judge, by)]})

    async def call():
        return await (read(pipe.stream("Hi", job=quick_job)) if streams else pipe.invoke("Hi", job=quick_job))

    await paused(call())
    calls = judge.calls
    await paused(call())
    assert judge.calls == calls
    await answer_all(quick_job, True)
    answer, calls = await call(), judge.calls
    assert (await call(), judge.calls) == (answer, calls)
    assert calls > 0


async def test_a_guard_that_asks_something_else_gets_a_new_verdict(quick_job):
    await paused(refunder(prompt_guards=[judged_by(Scripted("safe"))]).invoke("Hi", job=quick_job))
    stricter = judged_by(Scripted("unsafe"), system="Be strict.")
    with pytest.raises(GuardRejected):
        await refunder(prompt_guards=[stricter]).invoke("Hi", job=quick_job)


async def test_a_verdict_that_failed_the_job_is_asked_for_again(quick_job):
    pipe = Pipe(Scripted("Hello"), guards=[judged_by(Scripted("unsure", "safe"))])
    with pytest.raises(GuardRejected):
        await pipe.invoke("Hi", job=quick_job)
    assert await pipe.invoke("Hi", job=quick_job) == "Hello"


@pytest.mark.parametrize("opening", ["Write to", "Write to them. " * 200], ids=["short", "long"])
@pytest.mark.parametrize("streams", [False, True])
async def test_a_secret_across_the_turns_of_a_replayed_pipe_stays_hidden(quick_job, opening, streams):
    async def confirm(text):
        await ask("Send it?")
        return text

    turns = model([f"{opening} kim@exa", ToolCall("1", "wait", {})], "mple.org now")
    inner = Pipeline(Pipe(turns, tools=[tool(lambda: "done", name="wait")]), confirm)
    pipe = Pipe(Scripted("Hi"), transformation=inner, guards=[redact(EMAIL)])

    async def call():
        return await (read(pipe.stream("Hi", job=quick_job)) if streams else pipe.invoke("Hi", job=quick_job))

    await paused(call())
    await answer_all(quick_job, "yes")
    assert "".join(await call()) == f"{opening} [redacted]\n\n now"

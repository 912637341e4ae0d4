"""The crashes suite passes sound subjects, and fails when the engine under it is broken."""

from contextlib import suppress

import pytest
import trio

from hosepipe import Pipe, ValidationFailed, ask, node, step
from hosepipe.jobs import Job
from hosepipe_scenarios import Subject, check
from hosepipe_scenarios.builtin_subjects import agent, workflow
from hosepipe_scenarios.killable_store import KillableStore
from tests.support import slow


@pytest.mark.parametrize(("factory", "scenario"), [(agent, "in invoke mode"), slow(workflow, "killed again")])
async def test_a_built_in_subject_passes(factory, scenario):
    (result,) = await check(factory, ["crashes"], only=scenario)
    assert result.figures["trials"] > 20


async def test_a_node_that_catches_an_error_and_a_timeout_passes():
    def make(model):
        async def send(text):
            model.note_effect(f"sent {text}")

        async def careful(prompt):
            with suppress(ValidationFailed):
                await Pipe(model.saying("No."), "strict", validator=lambda text: False).invoke(prompt)
            with trio.move_on_after(0.025):
                await Pipe(model, "slow").invoke(prompt)
            await step(send, "sorry")
            yield await ask("Happy?")

        return node(careful)

    assert await check(make, ["crashes"], only="in stream mode")


async def test_a_subject_answers_its_own_questions():
    async def guest(prompt):
        assert await ask("How many?", answer=int) == 7
        return "Booked."

    assert await check(lambda model: Subject(node(guest), answer=lambda _: 7), ["crashes"], only="paused")


async def test_a_subject_that_cannot_be_a_job_is_skipped():
    results = await check(lambda model: node(lambda prompt: object), ["crashes"])
    assert all("a job cannot record" in result.figures["skipped"] for result in results)


@pytest.mark.parametrize(("lost", "work"), [("call:open_valve", "the step"), ("model:model", "the model")])
async def test_a_store_that_loses_records_is_caught(monkeypatch, lost, work):
    async def read_most(store, *where):
        return [record for record in await read(store, *where) if lost not in record]

    read = KillableStore.read
    monkeypatch.setattr(KillableStore, "read", read_most)
    with pytest.raises(AssertionError, match=f"repeated finished work: .*{work}"):
        await check(workflow if work == "the step" else agent, ["crashes"], only="in invoke mode")


async def test_a_reader_that_gets_an_item_twice_is_caught(monkeypatch):
    after = Job.after
    monkeypatch.setattr(Job, "after", lambda job, count, **more: after(job, max(count - 1, 0), **more))
    with pytest.raises(AssertionError, match="changed the output"):
        await check(agent, ["crashes"], only="paused")

"""Runs that pause for their client, in the WebSocket protocol."""

import pytest
import trio

from hosepipe import Chat, Pipe, ask, current_run, node, step, tool
from hosepipe.events import Reasoning, ToolCall
from hosepipe.guards import redact
from hosepipe.jobs import MemoryStore, SQLiteStore
from hosepipe.models import ToolDefinition
from hosepipe.testing import Scripted
from tests.server.refunds import CALL, Refunds
from tests.server.wire import connect, until


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "jobs.db")


def by_token(credentials):
    return credentials.token


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_is_answered_on_another_connection(on_log, store, approved):
    refunds = Refunds()
    server = await on_log({"t": refunds.pipe}, store=store, allow=["events"])
    async with connect(server) as wire:
        await wire.start("t", mode="chat")
        items, paused = await wire.finish()
    (question,) = paused["questions"]
    assert items == ["Let ", "me.", {"type": "tool_call", **CALL, "raw_input": None}]
    assert (paused["code"], paused["seq"], question["kind"], question["value"]) == (
        "paused",
        3,
        "approval",
        CALL,
    )
    async with connect(server) as wire:
        await wire.send("resume", after=0)
        assert await wire.finish() == (items, paused)
        await wire.send("resume", after=3, answers={question["id"]: approved}, extras=True)
        (result, *text), end = await wire.finish(after=3)
    assert (result["type"], result["id"], result["is_error"]) == ("tool_result", "c1", not approved)
    assert ("".join(text).strip(), end["stop_reason"]) == ("Done.", "end_turn")
    assert (refunds.paid, refunds.model.calls) == ([5] * approved, 2)


async def test_a_server_with_only_the_store_in_common_carries_on(launch, new_log, store):
    refunds = Refunds()
    first, second = [
        await launch({"t": refunds.pipe}, store=store, log=new_log(), allow=["events"]) for _ in "ab"
    ]
    async with connect(first) as wire:
        await wire.start("t", mode="chat")
        before, paused = await wire.finish()
    answers = {paused["questions"][0]["id"]: True}
    for server in (second, first):
        async with connect(server) as wire:
            await wire.send("resume", after=0, answers=answers)
            items, end = await wire.finish()
        assert (items[:3], items[3]["content"], end["type"]) == (before, "paid 5", "end")
    assert (refunds.paid, refunds.model.calls) == ([5], 2)


async def test_only_the_owner_can_answer_and_the_first_fitting_answer_holds(launch, store):
    refunds = Refunds()
    server = await launch({"t": refunds.pipe}, store=store, authenticate=by_token)
    async with connect(server, "ann") as ann, connect(server, "bob") as bob:
        await ann.start("t")
        question = (await ann.finish())[1]["questions"][0]["id"]
        await bob.send("resume", after=0, answers={question: True})
        assert await bob.code() == "unknown_run"
        for answers in ({question: "yes"}, {"other": True}):
            await ann.send("resume", after=2, answers=answers)
            assert await ann.code() == "bad_request"
        await ann.send("resume", after=2, answers={question: False})
        assert (await ann.finish(after=2))[1]["type"] == "end"
        await ann.send("resume", after=2, answers={question: True})
        assert await ann.code() == "already_answered"
    assert refunds.paid == []


async def test_a_question_shows_only_guarded_text(launch, store):
    refunds = Refunds(input={"euros": 5, "note": "card SECRET"}, guards=[redact("SECRET")])
    async with connect(await launch({"t": refunds.pipe}, store=store, allow=["events"])) as wire:
        await wire.start("t", mode="chat")
        everything = await wire.finish()
    assert "card" in str(everything[1]["questions"])
    assert "SECRET" not in str(everything)


async def test_questions_that_are_left_out_are_asked_again(on_log, store):
    paid = []

    def pay(euros: int):
        paid.append(euros)

    model = Scripted([ToolCall("c", "pay", {"euros": 1}), ToolCall("d", "pay", {"euros": 2})], "ok")
    server = await on_log({"t": Pipe(model, tools=[tool(pay, approve=ask)])}, store=store)
    async with connect(server) as wire:
        await wire.start("t", mode="invoke")
        one, two = (await wire.finish())[1]["questions"]
        await wire.send("resume", after=0, answers={two["id"]: True})
        assert ((await wire.finish())[1]["questions"], paid) == ([one], [2])
        await wire.send("resume", after=0, answers={one["id"]: True})
        assert ((await wire.finish())[0], paid) == (["ok"], [2, 1])


async def test_cancelling_a_paused_run_erases_it(on_log, store):
    server = await on_log({"t": Refunds().pipe}, store=store)
    async with connect(server) as wire:
        await wire.start("t")
        question = (await wire.finish())[1]["questions"][0]["id"]
        await wire.send("cancel")
        assert (await wire.finish())[1]["type"] == "cancelled"
        assert await store.list() == []
        await wire.send("resume", after=2, answers={question: True})
        assert await wire.code() == "unknown_run"


async def test_a_paused_run_outlasts_the_retention_and_a_finished_one_does_not(launch):
    store = MemoryStore()
    server = await launch({"t": Refunds().pipe}, {"retention": 0.02}, store=store)
    async with connect(server) as wire:
        await wire.start("t")
        question = (await wire.finish())[1]["questions"][0]["id"]
        await until(lambda: not server.replay_bytes)
        await wire.send("resume", after=2, answers={question: True})
        assert (await wire.finish(after=2))[1]["type"] == "end"
        await until(lambda: not server.replay_bytes)
        await wire.assert_quiet()
    assert await store.list() == []


@pytest.mark.parametrize("has_store", [True, False])
async def test_a_tool_definition_is_a_question_only_with_a_store(launch, store, has_store):
    model = Scripted([ToolCall("c", "locate", {})], lambda request: request.messages[-1].parts[0].content)
    pipe = Pipe(model, tools=[ToolDefinition("locate", "", {"type": "object"})])
    async with connect(await launch({"t": pipe}, store=store if has_store else None)) as wire:
        await wire.start("t")
        ending = (await wire.finish())[1]
        assert ending["code"] == ("paused" if has_store else "tool_calls_pending")
        if has_store:
            await wire.send("resume", after=0, answers={ending["questions"][0]["id"]: "Lisbon"})
            assert (await wire.finish())[0] == ["Lisbon"]


async def test_with_no_store_only_a_target_with_approvals_is_a_job(launch):
    refunds = Refunds()
    plain = node(lambda _: current_run().journal is None)
    async with connect(await launch({"chat": Chat(refunds.pipe), "plain": plain})) as wire:
        await wire.start("plain", run="p")
        assert (await wire.finish())[0] == [True]
        await wire.start("chat", thread="a")
        question = (await wire.finish())[1]["questions"][0]["id"]
        await wire.send("thread", None, target="chat", thread="a")
        assert (await wire.receive()).items() >= {"turns": [], "paused": "r", "input": "hi"}.items()
        await wire.send("resume", after=2, answers={question: True})
        assert ((await wire.finish(after=2))[1]["type"], refunds.paid) == ("end", [5])


async def test_the_questions_of_a_job_inside_the_target_are_not_the_clients(launch, store):
    inner = Refunds().pipe

    async def outer(text):
        return await inner.invoke(text, job=store.job("the owner's"))

    async with connect(await launch({"t": outer}, store=store)) as wire:
        await wire.start("t")
        ending = (await wire.finish())[1]
    assert (ending["code"], "questions" in ending) == ("internal", False)


async def test_events_keep_their_place_among_a_jobs_text(launch, store):
    words = [f"{number} " for number in range(200)]
    model = Scripted(
        [Reasoning("hm"), *words, ToolCall("c", "look", {})], [*words, ToolCall("c", "look", {})], "end"
    )
    pipe = Pipe(model, tools=[tool(lambda: "seen", name="look")])
    async with connect(await launch({"t": pipe}, store=store, allow=["events"])) as wire:
        await wire.start("t", mode="chat")
        items, _ = await wire.finish()
    steps = "".join(
        "." if isinstance(item, str) and item.strip().isdigit() else str(item)[10:16] for item in items
    )
    assert steps == "reason" + ("." * 200 + "tool_ctool_r") * 2


async def test_an_answered_run_waits_for_its_jobs_last_owner(launch, store):
    refunds = Refunds()
    async with connect(await launch({"t": refunds.pipe}, store=store)) as wire:
        await wire.start("t")
        question = (await wire.finish())[1]["questions"][0]["id"]
        (job,) = await store.list("hosepipe-served/")
        async with store.own(job.name):
            await wire.send("resume", after=2, answers={question: True})
            await trio.sleep(0.1)
        assert ((await wire.finish(after=2))[1]["type"], refunds.paid) == ("end", [5])


async def test_stopping_a_paused_turn_cuts_it_and_deleting_its_thread_erases_its_job(launch, store):
    chat = Chat(Refunds().pipe, store=store)
    async with connect(await launch({"chat": chat}, store=store)) as wire:
        for run in "ab":
            await wire.start("chat", run=run, thread=run)
            assert await wire.code() == "paused"
        await wire.send("cancel", "a", after=1, confirm=True)
        assert {(await wire.receive())["type"] for _ in "ab"} == {"cancelled", "stopped"}
        assert (await chat.turns("local", "a"))[0].text == "Let "
        for thread in "ab":
            await wire.send("delete_thread", None, target="chat", thread=thread)
            assert (await wire.receive())["type"] == "thread_deleted"
    assert await store.list() == []


async def test_a_replay_that_gives_other_output_is_discarded(launch, store):
    attempts = iter(["first", "second", "second"])

    async def changing(_):
        yield "same"
        yield next(attempts)
        yield await ask("Go on?")

    async with connect(await launch({"t": changing}, store=store)) as wire:
        await wire.start("t")
        question = (await wire.finish())[1]["questions"][0]["id"]
        await wire.send("resume", after=2, answers={question: "yes"})
        items, ending = await wire.finish(after=2)
        assert (items, ending["keep"]) == ([], 1)
        await wire.send("resume", after=1, discards=ending["discards"])
        assert (await wire.finish(after=1))[0] == ["second", "yes"]


async def test_abandoned_runs_fill_only_their_own_identitys_share_of_the_store(launch):
    refunds, limits = Refunds(), {"stored_bytes_per_identity": 50_000}
    store = MemoryStore(max_bytes=200_000)
    server = await launch({"t": refunds.pipe}, limits, store=store, authenticate=by_token)
    async with connect(server, "ann") as ann, connect(server, "bob") as bob:
        endings = []
        for number in range(20):
            await ann.start("t", "x" * 20_000, run=f"r{number}")
            endings.append((await ann.finish())[1])
        assert [ending["code"] for ending in endings] == ["paused"] * 3 + ["too_many_runs"] * 17
        await bob.start("t", "x" * 20_000)
        assert await bob.code() == "paused"
        await ann.send("resume", "r0", after=2, answers={endings[0]["questions"][0]["id"]: True})
        assert ((await ann.finish(after=2))[1]["type"], refunds.paid) == ("end", [5])
        for run in ("r1", "r2"):
            await ann.send("cancel", run)
            assert (await ann.finish())[1]["type"] == "cancelled"
        await ann.start("t")
        assert await ann.code() == "paused"


async def test_a_paused_run_whose_job_is_gone_does_not_ask_again(on_log, store):
    server = await on_log({"t": Chat(Refunds().pipe)}, store=store)
    async with connect(server) as wire:
        await wire.start("t")
        assert await wire.code() == "paused"
        await wire.send("delete_thread", None, request="1", target="t", thread="default")
        assert (await wire.receive())["type"] == "thread_deleted"
        await wire.send("resume", after=0)
        items, ending = await wire.finish()
    assert (items, ending["code"]) == ([], "unknown_run")


@pytest.mark.parametrize("approvals", [[True] * 4, [True, False, False, True]])
async def test_answers_that_race_on_two_servers_pay_at_most_once(launch, store, approvals):
    refunds, endings = Refunds(), []
    servers = [await launch({"t": refunds.pipe}, store=store) for _ in "ab"]
    async with connect(servers[0]) as wire:
        await wire.start("t")
        question = (await wire.finish())[1]["questions"][0]["id"]

    async def answer(server, approved):
        async with connect(server) as wire:
            await wire.send("resume", after=2, answers={question: approved})
            endings.append((approved, (await wire.finish(after=2))[1]["type"]))

    async with trio.open_nursery() as nursery:
        for server, approved in zip(servers * 2, approvals, strict=True):
            nursery.start_soon(answer, server, approved)
    (holding,) = {approved for approved, ending in endings if ending == "end"}
    assert (refunds.paid, refunds.model.calls) == ([5] * holding, 2)


async def test_a_server_erases_the_runs_that_were_abandoned_in_its_store(launch):
    store, targets = MemoryStore(), {"t": Refunds().pipe}
    await node(str.upper).invoke("a", job=store.job("the owner's"))
    for _ in range(2):  # The second server leaves a recent run alone.
        async with connect(await launch(targets, store=store)) as wire:
            await wire.start("t")
            assert (await wire.finish())[1]["code"] == "paused"
            assert len(await store.list()) > 1
    async with connect(await launch(targets, store=store, limits={"stored_retention": 1e-6})) as wire:
        await wire.assert_quiet()
    assert [job.name for job in await store.list()] == ["the owner's"]


@pytest.mark.parametrize("mode", ["events", "transform", "collect"])
async def test_a_run_that_cannot_pause_says_so_and_pays_nothing(launch, store, mode):
    refunds = Refunds()
    async with connect(await launch({"t": refunds.pipe}, store=store, allow=["events"])) as wire:
        await wire.send("start", target="t", mode=mode, **({"input": "hi"} if mode == "events" else {}))
        if mode != "events":
            await wire.send("input", seq=1, data=["hi"])
            await wire.send("end_input")
        while (frame := await wire.receive())["type"] in ("chunks", "credit"):
            pass
    assert (frame["code"], frame["retryable"], refunds.paid) == ("cannot_ask", False, [])


async def test_a_client_is_not_sent_the_arguments_of_an_interrupted_step(launch, store):
    has_begun = trio.Event()

    async def charge(key):
        has_begun.set()
        await trio.sleep_forever()

    async def pay(_):
        await step(charge, "secret-1")

    first, second = [await launch({"t": pay}, store=store) for _ in "ab"]
    async with connect(first) as wire:
        await wire.start("t")
        await has_begun.wait()
        await first.drain(0)
    async with connect(second) as wire:
        await wire.send("resume", after=0)
        (question,) = (await wire.finish())[1]["questions"]
    assert (question["kind"], question["value"]) == ("interrupted", {"id": "", "name": "charge", "input": {}})

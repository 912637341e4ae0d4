"""Correct subjects pass the suites, whatever they are made of."""

import datetime
import enum
import os
import time
from dataclasses import dataclass
from itertools import count

import pytest

from hosepipe import (
    EMAIL,
    END,
    START,
    ConfigurationError,
    Graph,
    Message,
    Pipe,
    Pipeline,
    ProviderError,
    current_run,
    node,
    redact,
)
from hosepipe_providers import OpenAIChat
from hosepipe_scenarios import SECRET, SUITES, Subject, check, run_suites
from tests.support import slow

VIRTUAL = ["failures", "cancellation"]


class Soil(enum.Enum):
    CLAY = "clay"
    SAND = "sand"


@dataclass
class Bed:
    name: str
    soil: Soil
    sown: datetime.date
    rows: list[int]
    beside: "Bed | None" = None


# The crashes suite is long, so its own tests run a part of it.
@pytest.mark.parametrize(
    "suite",
    [slow(suite) if suite in ("cancellation", "wire") else suite for suite in SUITES if suite != "crashes"],
)
async def test_the_built_in_subjects_pass(suite):
    verdicts = await check(suites=[suite])
    assert all(verdict.figures["trials"] for verdict in verdicts)


@pytest.mark.parametrize("scenario", ["the modes agree", "reader closed at each step"])
async def test_the_built_in_subjects_pass_a_part_of_the_cancellation_suite(scenario):
    assert all(verdict.figures["trials"] for verdict in await check(only=scenario))


async def test_the_sweep_stops_at_every_step_and_finds_each_kind_of_ending():
    (cancelled,) = await check(Pipe, only="cancelled at each step")
    (retried,) = await check(Pipe, only="retried after partial")
    assert cancelled.figures["trials"] > 100
    assert retried.figures == {"trials": 2, "recovered": 1}


async def test_slow_readers_meet_their_policies():
    (verdict,) = await check(Pipe, only="as a copy")
    cases = {(case["policy"], case["reader"]): case for case in verdict.figures["cases"]}
    assert len(cases) == 20
    assert cases["block", "stalled"]["others_delayed_s"] == pytest.approx(30, abs=1)
    for habit in ("slow", "stalled", "bursty"):
        assert cases["block", habit]["dropped"] == 0
        assert cases["drop_oldest", habit]["dropped"] > 0 == cases["drop_oldest", habit]["others_delayed_s"]
        assert cases["detach", habit]["detached"]


@pytest.mark.parametrize("suite", ["failures", slow("cancellation")])
async def test_the_model_fills_a_schema_and_judges_a_draft(suite):
    def make(model):
        pipe = Pipe(model, output=Bed, validator=Pipe(model), guards=[redact(EMAIL)])
        return Subject(pipe, [Message("user", "Plan a bed.")], secrets=SECRET)

    assert await check(make, [suite])


async def test_a_sync_tool_is_waited_for_in_real_time():
    beds = []

    def dig(bed: Bed) -> str:
        time.sleep(0.002)
        beds.append(bed)
        return "dug"

    await check(lambda model: Pipe(model, tools=[dig]), only="consumer leaves")
    assert beds[0].soil is Soil.CLAY


@pytest.mark.parametrize(
    "selection", [{"suites": ["failures"]}, {"only": "and resumes"}, slow({"suites": ["cancellation"]})]
)
async def test_a_graph_gets_its_prompt_and_context(selection):
    def make(model):
        graph = Graph().add_node("ask", lambda order: f"{current_run().context} wants {order['what']}")
        graph.add_node("answer", Pipe(model))
        graph.add_edge(START, "ask").add_edge("ask", "answer").add_edge("answer", END)
        return Subject(graph, {"what": "rain"}, context="Ada")

    assert await check(make, **selection)


@pytest.mark.parametrize("functions", [{"stream": str.splitlines}, {"invoke": len}])
async def test_a_subject_with_no_model_passes(functions):
    assert await check(lambda model: node(**functions), VIRTUAL)
    assert await check(lambda model: node(**functions), ["slow"], only="as a ")


async def test_a_stream_of_objects_is_only_streamed():
    def make(model):
        return Pipeline(Pipe(model), node(stream=lambda text: [Soil.CLAY, Soil.SAND]))

    verdicts = await check(make, VIRTUAL)
    assert [verdict.scenario for verdict in verdicts if "skipped" in verdict.figures] == ["the modes agree"]


async def test_a_deliberate_stand_in_for_a_failed_answer_must_be_declared():
    def make(model):
        async def polite(prompt):
            try:
                return await Pipe(model).invoke(prompt)
            except ProviderError:
                return "Sorry."

        return node(invoke=polite)

    with pytest.raises(AssertionError, match="changed the answer: the node 'polite'"):
        await check(make, only="provider fails")
    assert await check(lambda model: Subject(make(model), substitutes=True), VIRTUAL)


async def test_an_answer_that_varies_is_reported_and_not_compared():
    numbers = count()
    verdicts = await check(
        lambda model: Pipeline(Pipe(model), lambda text: f"{next(numbers)} {text}"), VIRTUAL
    )
    assert [verdict.scenario for verdict in verdicts if "skipped" in verdict.figures] == ["the modes agree"]


async def test_a_subject_that_needs_other_words_is_told_how_to_get_them():
    def make(model):
        return Pipe(model, validator=lambda text: "Paris" in text)

    with pytest.raises(
        AssertionError, match=r"(?s)ValidationFailed.*model\.saying.*Replay: await check\(factory"
    ):
        await check(make, only="the modes agree")
    assert await check(lambda model: make(model.saying("It is Paris.")), only="the modes agree")


async def test_a_real_model_is_refused_before_it_is_called():
    class Spy(OpenAIChat):
        async def _send(self, client, request):
            raise AssertionError("the request was sent")

    with pytest.raises(ConfigurationError, match="'pipe/reasoning' uses the real model 'costly'"):
        await run_suites(
            lambda model: Pipe(model, reasoning=Pipe(Spy("costly", "http://127.0.0.1:9", "dummy")))
        )


async def test_the_wire_suite_ignores_and_restores_the_users_settings(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "missing")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    before = dict(os.environ)
    assert await check(Pipe, only="Bedrock Invoke")
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"suites": ["cancel"]}, "no suite 'cancel'; the suites are failures"),
        ({"only": "nothing like this"}, "no scenario"),
        ({"factory": node(invoke=len)}, "take a factory"),
        ({"factory": lambda model: "text"}, "a factory returns a pipe"),
    ],
)
async def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        await run_suites(**arguments)


def arms_of_different_lengths(model):
    graph = Graph().add_node("long", Pipe(model)).add_node("short", Pipe(model.saying("Brief.")))
    for name in ("long", "short"):
        graph.add_edge(START, name).add_edge(name, END)
    return graph.compile()


def reads_only_the_start(model):
    async def head(chunks):
        room = 20
        async for chunk in chunks:
            yield chunk[:room]
            if (room := room - len(chunk)) <= 0:
                return

    return Pipeline(Pipe(model), node(transform=head))


@pytest.mark.parametrize(
    ("factory", "scenario"),
    [(arms_of_different_lengths, "OpenAI Chat"), (reads_only_the_start, "as a handler")],
)
async def test_a_subject_whose_inner_calls_vary_with_the_schedule_passes(factory, scenario):
    assert await check(factory, only=scenario)

import json
import multiprocessing
from pathlib import Path

import pytest
import trio

from hosepipe import ConfigurationError, Handler, Image, Message, Pipe, ProviderError, Reasoning, Usage
from hosepipe.models import ToolDelta
from hosepipe.testing import Recorded, Scripted, TapeMismatch
from hosepipe_providers import OpenAIChat

SAMPLE = Path(__file__).with_name("tape_1.json")


def offline():
    return Scripted([AssertionError("a replay called the provider")])


async def weather(city: str) -> str:
    """Today's weather."""
    return "rain"


async def test_a_tool_loop_is_replayed_as_it_was_recorded(tmp_path):
    first = [Reasoning("hm", "signed", b"\xff"), ToolDelta(1, '{"city": "Tromsø"}', name="weather")]
    real = Scripted(first, ["It rains ", "\ud83c", "\udf27"], usage=Usage(3, 4))
    tape, prompt = tmp_path / "new" / "tape.json", Message("user", ["Weather?", Image(b"GIF89a")])
    recorded = await Pipe(Recorded(real, tape), tools=[weather]).run(prompt)
    replayed = await Pipe(Recorded(offline(), tape), tools=[weather]).run(prompt)
    assert (replayed.text, replayed.total_usage) == ("It rains 🌧", Usage(6, 8))
    assert replayed.messages[1].parts[0] == recorded.messages[1].parts[0]
    assert "Tromsø" in tape.read_text("utf-8") and list(tape.parent.iterdir()) == [tape]


async def test_the_stored_sample_replays_with_no_key_and_no_server():
    model = Recorded(OpenAIChat("small", base_url="http://127.0.0.1:9/v1"), SAMPLE)
    async with model:
        result = await Pipe(model, temperature=0, max_tokens=20).run("What is the capital of Norway?")
    assert "Oslo" in result.text and result.total_usage.output_tokens


async def test_concurrent_calls_are_all_kept_and_replay_in_any_order(tmp_path, autojump_clock):
    real, tape = Scripted(lambda request: request.messages[0].text * 2, delay=1), tmp_path / "tape.json"
    pipes = [Pipe(Recorded(real, tape)), Pipe(Recorded(real, tape))]
    async with trio.open_nursery() as nursery:
        for number in range(20):
            nursery.start_soon(pipes[number % 2].invoke, str(number))
    pipe = Pipe(Recorded(offline(), tape))
    assert [await pipe.invoke(str(n)) for n in range(19, -1, -1)] == [f"{n}{n}" for n in range(19, -1, -1)]


async def test_equal_requests_get_their_answers_in_turn_and_failures_are_left_out(tmp_path, autojump_clock):
    real = Scripted([ProviderError("the key sk-123 is busy", retryable=True)], "heads", "tails")
    pipe = Pipe(Recorded(real, tape := tmp_path / "tape.json"))
    assert [await pipe.invoke("Toss") for _ in range(2)] == ["heads", "tails"]
    pipe = Pipe(Recorded(offline(), tape))
    assert [await pipe.invoke("Toss") for _ in range(3)] == ["heads", "tails", "tails"]
    assert "sk-123" not in tape.read_text()


async def test_a_stopped_call_is_closed_and_never_replays_as_a_whole_answer(tmp_path, autojump_clock):
    real, tape = Scripted("one two three", delay=1), tmp_path / "tape.json"
    for model in (real, offline()):
        async with Pipe(Recorded(model, tape)).stream("Count") as reader:
            assert await reader.receive() == "one "
    assert real.open == 0
    with pytest.raises(ProviderError):
        await Pipe(Recorded(offline(), tape)).invoke("Count")


async def test_a_differing_request_fails_and_shows_the_difference(tmp_path):
    pipe = Pipe(Recorded(Scripted("ok"), tape := tmp_path / "tape.json"), system="Be brief.")
    await pipe.invoke("Other")
    await pipe.invoke("Hi")
    with pytest.raises(TapeMismatch) as raised:
        await Pipe(Recorded(offline(), tape), system="Be kind.").invoke("Hi")
    changed = [line for line in str(raised.value).splitlines() if line.startswith(("- ", "+ "))]
    assert changed == ['-  "system": "Be brief."', '+  "system": "Be kind."']


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_tape_that_was_saved_on_windows_still_replays(tmp_path, encoding):
    await Pipe(Recorded(Scripted("blå"), tape := tmp_path / "tape.json")).invoke("Farge?")
    tape.write_text(tape.read_text("utf-8"), encoding, newline="\r\n")
    assert await Pipe(Recorded(offline(), tape)).invoke("Farge?") == "blå"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "cannot be read as JSON"),
        ([], "is not a tape"),
        ({"version": 2}, "format 2"),
        ({"version": 1, "calls": [{}]}, "call 1 .* damaged"),
        ({"version": 1, "calls": [{"request": {}, "deltas": [{"type": "Eval"}]}]}, "call 1 .* damaged"),
        ({"version": 1, "calls": [{"request": {}, "deltas": [{"type": "ToolDelta"}]}]}, "index"),
    ],
)
def test_a_bad_tape_is_refused(tmp_path, content, message):
    (tape := tmp_path / "tape.json").write_text(content if content == "" else json.dumps(content))
    with pytest.raises(ConfigurationError, match=message):
        Recorded(offline(), tape)


async def test_the_facts_of_the_provider_reach_handlers_in_a_recording_and_a_replay(tmp_path):
    class Guarded(Scripted):
        @property
        def facts(self):
            return {"guardrail_id": "g1"}

    class Watch(Handler):
        model_calls = True

        def on_end(self, info, output):
            if info.kind == "model":
                seen.append(info.facts["guardrail_id"])

    seen = []
    for _ in range(2):
        await Pipe(Recorded(Guarded("ok"), tmp_path / "tape.json")).invoke("hi", handlers=[Watch()])
    assert seen == ["g1", "g1"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_that_record_one_tape_lose_no_call(tmp_path):
    tape, processes = tmp_path / "tape.json", multiprocessing.get_context("fork")
    pipe, ready = Pipe(Recorded(Scripted("ok"), tape)), processes.Barrier(2)

    def record(name):
        ready.wait()
        for number in range(20):
            trio.run(pipe.invoke, f"{name} {number}")

    workers = [processes.Process(target=record, args=[name]) for name in "ab"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(json.loads(tape.read_text())["calls"]) == 40
    assert list(tmp_path.iterdir()) == [tape]

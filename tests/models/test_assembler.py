import pytest

from hosepipe import Citation, LimitExceeded, Reasoning, Text, ToolCall, Usage
from hosepipe.models import Assembler, CitationDelta, ReasoningDelta, Report, TextBlock, ToolDelta


def assembled(*deltas, **options):
    assembler = Assembler(**options)
    for delta in (*deltas, Report("end_turn", "stop")):
        assembler.add(delta)
    assembler.finish()
    return assembler


def test_interleaved_blocks_are_kept_apart_by_index():
    assembler = assembled(
        ToolDelta(3, '{"a"', "x", "f"),
        TextBlock(2),
        "two ",
        ReasoningDelta(0, "h"),
        TextBlock(1),
        "one",
        ReasoningDelta(0, "m", signature="s"),
        ToolDelta(3, ": 1}"),
        TextBlock(2),
        "more",
    )
    assert assembler.parts() == [
        Reasoning("hm", "s"),
        Text("one"),
        Text("two more"),
        ToolCall("x", "f", {"a": 1}),
    ]
    assert (assembler.text, assembler.metadata().stop_reason) == ("two onemore", "tool_use")


def test_missing_and_repeated_call_ids_are_made_unique():
    calls = (
        assembled(*(ToolDelta(index, id=id, name="f") for index, id in enumerate([None, "a", "a"])))
        .metadata()
        .tool_use
    )
    assert len({call.id for call in calls} - {""}) == 3


def test_the_last_value_of_each_count_holds():
    usage = assembled(Report(usage=Usage(7, 1)), Report(usage=Usage(output_tokens=3))).metadata().usage
    assert usage == Usage(7, 3, None, None)


def test_a_citation_with_only_text_continues_the_one_before():
    deltas = [
        CitationDelta(0, Citation(title, text=text)) for title, text in [("A", "x"), (None, "y"), ("B", "z")]
    ]
    assert assembled(*deltas).metadata().citations == (Citation("A", text="xy"), Citation("B", text="z"))


@pytest.mark.parametrize(
    "make", [lambda n: "abcdefgh", ToolDelta, TextBlock, lambda n: ReasoningDelta(0, signature="abcdefgh")]
)
def test_no_kind_of_delta_grows_without_bound(make):
    with pytest.raises(LimitExceeded):
        assembled(*map(make, range(1000)), limit=5000)

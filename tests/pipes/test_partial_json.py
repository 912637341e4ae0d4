import json

import jiter
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosepipe.pipes.partial_json import PartialJson


def previews(chunks):
    parser = PartialJson()
    return [value for chunk in chunks if (value := parser.feed(chunk)) is not None]


def test_a_string_grows_and_no_value_is_repeated():
    assert previews(['{"na', 'me"', ': "K', "im", '"', ', "tags": [', "true]", "}"]) == [
        {},
        {"name": "K"},
        {"name": "Kim"},
        {"name": "Kim", "tags": []},
        {"name": "Kim", "tags": [True]},
    ]


@pytest.mark.parametrize("frame", ["%s", " \n%s\n", "```json\n%s\n```", "\n```\n%s```\n", "```JSON%s```"])
@pytest.mark.parametrize("ascii_only", [True, False])
def test_one_character_at_a_time_ends_in_the_whole_value(frame, ascii_only):
    value = {"a": [-1.5e-7, None, {"b": 'é "😀" ```\n'}], "c": 12}
    text = frame % json.dumps(value, ensure_ascii=ascii_only)
    assert previews(text)[-1] == value
    assert previews([text]) == [value]


def test_a_preview_never_loses_a_field_that_it_had():
    seen = previews(json.dumps({"a": -12.5e-30, "b": [1.5, 2.25], "c": "😀\n"}))
    assert [len(value) for value in seen] == sorted(len(value) for value in seen)


def test_changing_a_preview_does_not_affect_the_next():
    parser = PartialJson()
    parser.feed('{"a": "x"').clear()
    assert parser.feed(" ") is None


@given(st.lists(st.text(st.sampled_from('{}[]",:\\ue1-.`n \ud800é'), max_size=5)))
def test_malformed_text_gives_json_values_or_nothing(chunks):
    for value in previews(chunks):
        assert isinstance(value, dict | list | str | int | float)


def test_absurd_nesting_gives_nothing():
    assert previews(["[" * 100_000]) == []


def test_the_bytes_parsed_grow_no_faster_than_the_text(monkeypatch):
    sizes = []
    parse = jiter.from_json
    monkeypatch.setattr(jiter, "from_json", lambda data, **kw: sizes.append(len(data)) or parse(data, **kw))
    seen = previews(['{"a": "', *["word"] * 250_000])
    assert sum(sizes) < 12_000_000
    assert len(seen[-1]["a"]) > 850_000

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hosepipe.errors import ConfigurationError
from hosepipe.streams.sentence_cutter import SentenceCutter


def cut(chunks, **options):
    cutter = SentenceCutter(**options)
    pieces = [piece for chunk in chunks for piece in cutter.feed(chunk)]
    return [*pieces, cutter.flush()] if cutter.pending else pieces


@pytest.mark.parametrize(
    "marked",
    [
        "One. |Two! |Three? |Four",
        "Pi is 3.14. |It costs $3.50 now.",
        "Ask Dr. Lee (e.g. today) or J. K. Rowling. |So do I. |Yes.",
        "See https://example.org/a.b?c=d!e now. |Or example.org. |Bye",
        'He said "Stop." |(She left.) |**Done!** |Well... |no',
        "Title\n|1. First\n|2. Second. |It was 12. |Then",
        "One.\r|\n\r\nTwo",
        "你好。|他说「走吧！」|真的？！|“好。”|再见",  # noqa: RUF001
        "यह घर है। |वह नहीं। |هل أنت هنا؟ |نعم",
        "\n\n  Hello. | ",
    ],
)
def test_where_the_cuts_fall(marked):
    assert cut(marked.replace("|", "")) == marked.split("|")


def test_a_sentence_is_released_by_the_space_after_it():
    cutter = SentenceCutter()
    assert not cutter.pending
    assert cutter.feed("Hi there.") == []
    assert cutter.pending
    assert cutter.feed(" Bye") == ["Hi there. "]
    assert cutter.flush() == "Bye"
    assert (cutter.pending, cutter.flush()) == (False, "")


def test_long_text_is_cut_between_words_when_it_has_any():
    assert cut(["alpha beta gamma delta"], max_chars=13) == ["alpha beta ", "gamma delta"]
    assert cut(["abcdefghij"], max_chars=4) == ["abcd", "efgh", "ij"]
    assert cut([" " * 9 + "abc def"], max_chars=4) == [" " * 9 + "abc ", "def"]


def test_a_limit_of_nothing_is_refused():
    with pytest.raises(ConfigurationError, match="max_chars"):
        SentenceCutter(max_chars=0)


@settings(max_examples=500)
@given(st.lists(st.text('aD1. \n"。」\u00a0', max_size=8)), st.integers(1, 12))
def test_any_text_in_any_cutting(chunks, max_chars):
    text = "".join(chunks)
    pieces = cut(chunks, max_chars=max_chars)
    assert "".join(pieces) == text
    assert pieces == cut([text], max_chars=max_chars)
    assert all(piece.strip() for piece in pieces[:-1])
    assert all(len(piece) <= max_chars or piece[:max_chars].isspace() for piece in pieces)
    assert all(len(piece.lstrip()) <= max_chars for piece in pieces)

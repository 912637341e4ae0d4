import io

from hosepipe import END, START, Graph, Pipe, Pipeline, stream_to_terminal
from hosepipe.testing import Scripted


class Terminal(io.StringIO):
    def isatty(self):
        return True


def tree():
    return Pipe(
        Scripted(["H", "i"]),
        reasoning=Pipe(Scripted(["hm"])),
        validator=Pipe(Scripted(["PASS"]), name="judge"),
    )


async def test_plain_text_when_the_output_is_no_terminal(capsys):
    graph = Graph().add_node("p", tree()).add_edge(START, "p").add_edge("p", END)
    for runnable in (
        stream_to_terminal(tree()),
        stream_to_terminal(Pipeline(stream_to_terminal(tree()))),
        stream_to_terminal(graph).compile(),
    ):
        await runnable.invoke("hi")
        assert capsys.readouterr().out == "[reasoning] hm\nHi\n[validator judge] PASS"


async def test_children_are_dimmed_on_a_terminal(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    await stream_to_terminal(tree(), terminal := Terminal()).invoke("hi")
    assert terminal.getvalue() == "\x1b[2m[reasoning] hm\x1b[0m\nHi\n\x1b[2m[validator judge] PASS\x1b[0m"


async def test_control_characters_are_shown_and_not_obeyed():
    await stream_to_terminal(Pipe(Scripted(["a\x1b", "[2J\x07\x9b\r\n\tb"])), terminal := Terminal()).invoke(
        "hi"
    )
    assert terminal.getvalue() == "a␛[2J␇�\n\tb"

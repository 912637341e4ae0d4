"""A program that type checkers read. It is never run."""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import assert_type

from hosepipe import Graph, Pipe, Pipeline, Reader, Runnable, each, node, open_stream
from hosepipe.graphs import CompiledGraph
from hosepipe.testing import Scripted


@dataclass
class City:
    name: str


def length(text: str) -> int:
    return len(text)


async def halve(number: int) -> float:
    return number / 2


def words(text: str) -> Iterator[str]:
    yield text


async def shown(numbers: Reader[float]) -> AsyncIterator[bytes]:
    yield str(await numbers.receive()).encode()


async def total(numbers: Reader[int]) -> int:
    return await numbers.receive()


async def main() -> None:
    assert_type(Pipeline(length), Pipeline[str, int])
    assert_type(Pipeline(halve), Pipeline[int, float])
    assert_type(Pipeline(words), Pipeline[str, str])
    assert_type(Pipeline(shown), Pipeline[float, bytes])
    assert_type(Pipeline(length, halve), Pipeline[str, float])
    assert_type(Pipeline(words, length), Pipeline[str, int])
    assert_type(Pipeline(total, halve, shown), Pipeline[int, bytes])
    assert_type(Pipeline(node(invoke=length), total, total, total, total, halve), Pipeline[str, float])
    assert_type(Pipeline(words, node(invoke=length)), Pipeline[str, int])
    assert_type(Pipeline(words).add(length).add(total).add(halve).add(shown), Pipeline[str, bytes])
    assert_type(await Pipeline(Pipe(Scripted("x")), length).invoke("hi"), int)
    assert_type((await Pipeline(words, length).run("hi")).output, int)

    assert_type(each(length), Runnable[Iterable[str], list[int]])
    assert_type(each(halve, limit=2), Runnable[Iterable[int], list[float]])
    assert_type(each(shown), Runnable[Iterable[float], list[bytes]])
    assert_type(await each(Pipe(Scripted("x"))).invoke(["hi"]), list[str])
    assert_type(await Pipeline(each(length), each(halve)).invoke(["hi"]), list[float])

    app = Graph[str, int]().add_node("a", length).compile()
    assert_type(app, CompiledGraph[str, int])
    async with app.stream("hi") as reader:
        assert_type(await reader.receive(), int)

    pipe = Pipe(Scripted("x"))
    assert_type(await pipe.invoke("hi"), str)
    assert_type(await Pipe(Scripted("x"), output=City).invoke("hi"), City)
    line = Pipeline(pipe, node(invoke=length)).add(node(invoke=halve)).add(node(transform=shown))
    async with line.stream("hi") as chunks:
        assert_type(await chunks.map(len).filter(bool).receive(), int)
    assert_type(await line.invoke("hi"), bytes)
    assert_type(await open_stream[int]()[1].concat(), int)

    # Both checkers are told to report an ignore comment that is not needed.
    await node(invoke=length).invoke(3)  # type: ignore[arg-type]
    line.add(node(invoke=halve))  # type: ignore[arg-type]
    await app.invoke(3)  # type: ignore[arg-type]
    await each(length).invoke([3])  # type: ignore[list-item]
    await Pipeline(length, halve).invoke(3)  # type: ignore[arg-type]
    Pipeline(length).add(length)  # type: ignore[arg-type]

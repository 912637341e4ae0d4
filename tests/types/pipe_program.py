"""A program that type checkers read. It is never run."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import assert_type

from hosepipe import Pipe, Result, Settings, ToolCall, ToolDefinition, keep_last, node, tool
from hosepipe.testing import Scripted
from hosepipe.tools import mcp_tools

model = Scripted("ok")


@dataclass
class City:
    name: str


def length(text: str) -> int:
    return len(text)


async def rating(city: City) -> float:
    return 1.0


def words(text: str) -> Iterator[str]:
    yield from text.split()


async def sounds(text: str) -> AsyncIterator[bytes]:
    yield text.encode()


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


@tool(timeout=5)
async def find(name: str) -> City:
    return City(name)


async def results() -> None:
    assert_type(await Pipe(model).invoke("hi", settings=Settings(temperature=0)), str)
    result = await Pipe(model, output=City, history=keep_last(tokens=99)).run("hi")
    assert_type(result, Result[City])
    assert_type(result.output, City)
    assert_type(result.pending, tuple[ToolCall, ...])
    assert_type(await Pipe(model, output=list[City]).invoke("hi"), list[City])
    assert_type(await node(invoke=length).run("hi"), Result[int])


async def transformations() -> None:
    assert_type(Pipe(model, transformation=length), Pipe[int])
    assert_type(Pipe(model, output=City, transformation=rating), Pipe[float])
    assert_type(Pipe(model, transformation=words), Pipe[str])
    assert_type(Pipe(model, transformation=sounds), Pipe[bytes])
    assert_type(Pipe(model, transformation=Pipe(model, output=City)), Pipe[City])
    assert_type(Pipe(model, output=City, transformation=Pipe(model)), Pipe[City])
    assert_type(Pipe(model, transformation=node(invoke=length)), Pipe[int])


async def tools() -> None:
    assert_type(add(1, b=2), int)
    assert_type(await find("Oslo"), City)
    assert_type(tool(add, name="plus")(1), int)
    add("one")  # type: ignore[arg-type]
    Pipe(model, max_tokens="many")  # type: ignore[call-overload]
    async with mcp_tools(["python", "server.py"], timeout=5) as remote:
        Pipe(model, tools=[remote, add, length, ToolDefinition("ask"), Pipe(model).as_tool("helper")])

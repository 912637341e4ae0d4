"""LangGraph with no checkpointer, streaming in its custom mode."""

from itertools import pairwise

from langgraph.graph import START, StateGraph
from langgraph.types import StreamWriter

from ..work import same, sorted_out
from .loops import run as run


def _graph(nodes, edges):
    graph = StateGraph(str)
    for name, function in nodes.items():
        graph.add_node(name, function)
    for edge in edges:
        graph.add_edge(*edge)
    return graph.compile()


async def invoke(rig):
    nodes = {str(index): same for index in range(rig.load.stages)}
    app = _graph(nodes, pairwise([START, *nodes]))
    return lambda prompt: app.ainvoke(rig.script()[0])


async def stream(rig):
    async def source(prompt, writer: StreamWriter):
        for chunk in rig.script():
            writer(chunk)

    app = _graph({"source": source}, [(START, "source")])
    return lambda prompt: rig.consume(app.astream(prompt, stream_mode="custom"))


async def merged(rig):
    def source(key):
        async def write(prompt, writer: StreamWriter):
            for chunk in rig.script():
                writer({key: chunk})

        return write

    nodes = {key: source(key) for key in map(str, range(len(rig.taps)))}
    app = _graph(nodes, [(START, key) for key in nodes])
    return lambda prompt: sorted_out(app.astream(prompt, stream_mode="custom"), rig.taps)

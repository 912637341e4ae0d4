"""Graphs and pipelines, on one executor."""

from .graph import CompiledGraph, Graph
from .pipeline import Pipeline
from .plan import END, START
from .sentences import sentences

__all__ = ["END", "START", "CompiledGraph", "Graph", "Pipeline", "sentences"]

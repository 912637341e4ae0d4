"""Runnables and their runs: the four modes, the run context, the router, callbacks and handlers."""

from .base import STREAMS_IN, STREAMS_OUT, Child, Mode, RunnableBase, runnables_in
from .call import Call
from .callbacks import Callbacks, HasCallbacks, in_thread
from .chunks import Chunk
from .context import Edge, RunContext, StateView, current_run, enclosing_run
from .emit import emit
from .execute import execute
from .guarding import GuardedSink, judge, judged_run
from .handlers import Handler, add_global_handler
from .hooks import RunInfo
from .journal import FanInOrder, Journal
from .lifecycle import Lifecycle
from .node import Node, accepts, annotations_of, as_runnable, function_name, is_generator, node
from .observers import logger
from .options import Options
from .results import NoItems, ResultSource, require_value, with_answer
from .router import WITHHELD, Metered, Router, TextRoute
from .runnable import AsTool, Runnable
from .settings import Settings, Thinking, check_thinking
from .sync import SyncReader
from .terminal import printable, stream_to_terminal
from .threads import run_in_thread

__all__ = [
    "STREAMS_IN",
    "STREAMS_OUT",
    "WITHHELD",
    "AsTool",
    "Call",
    "Callbacks",
    "Child",
    "Chunk",
    "Edge",
    "FanInOrder",
    "GuardedSink",
    "Handler",
    "HasCallbacks",
    "Journal",
    "Lifecycle",
    "Metered",
    "Mode",
    "NoItems",
    "Node",
    "Options",
    "ResultSource",
    "Router",
    "RunContext",
    "RunInfo",
    "Runnable",
    "RunnableBase",
    "Settings",
    "StateView",
    "SyncReader",
    "TextRoute",
    "Thinking",
    "accepts",
    "add_global_handler",
    "annotations_of",
    "as_runnable",
    "check_thinking",
    "current_run",
    "emit",
    "enclosing_run",
    "execute",
    "function_name",
    "in_thread",
    "is_generator",
    "judge",
    "judged_run",
    "logger",
    "node",
    "printable",
    "require_value",
    "run_in_thread",
    "runnables_in",
    "stream_to_terminal",
    "with_answer",
]

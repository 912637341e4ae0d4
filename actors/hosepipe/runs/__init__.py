"""Runnables and their runs: the four modes, callback routing, handlers and guards."""

from .callbacks import Callbacks, Chunk, HasCallbacks, in_thread
from .copying import private_copy
from .execute import execute
from .guarding import (
    Guard,
    Guarded,
    GuardSpec,
    check_guards,
    guard_error,
    guard_text,
    guard_value,
    judged_run,
    raise_stand_in,
)
from .handlers import Handler, RunInfo, add_global_handler
from .lifecycle import Lifecycle
from .node import Node, accepts, annotations_of, as_runnable, function_name, is_generator, node
from .observers import logger
from .routing import Voice
from .run import Edge, Run, current_run
from .runnable import STREAMS_IN, STREAMS_OUT, Child, Mode, Options, Runnable
from .terminal import printable, stream_to_terminal
from .threads import run_in_thread

__all__ = [
    "STREAMS_IN",
    "STREAMS_OUT",
    "Callbacks",
    "Child",
    "Chunk",
    "Edge",
    "Guard",
    "GuardSpec",
    "Guarded",
    "Handler",
    "HasCallbacks",
    "Lifecycle",
    "Mode",
    "Node",
    "Options",
    "Run",
    "RunInfo",
    "Runnable",
    "Voice",
    "accepts",
    "add_global_handler",
    "annotations_of",
    "as_runnable",
    "check_guards",
    "current_run",
    "execute",
    "function_name",
    "guard_error",
    "guard_text",
    "guard_value",
    "in_thread",
    "is_generator",
    "judged_run",
    "logger",
    "node",
    "printable",
    "private_copy",
    "raise_stand_in",
    "run_in_thread",
    "stream_to_terminal",
]

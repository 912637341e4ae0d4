"""Rich, for the few things that are drawn. Importing this takes longer than the rest of the command line."""

from __future__ import annotations

import io
import os
import sys

from rich.console import Console

from .failures import OutputClosed


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # What is left in the buffer would fail again, noisily, when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        raise OutputClosed


def open_console(*, stderr: bool = False) -> Console:
    if isinstance(stream := sys.stderr if stderr else sys.stdout, io.TextIOWrapper):
        stream.reconfigure(errors="replace")
    return _Console(stderr=stderr, highlight=False, emoji=False)

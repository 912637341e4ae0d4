"""Standard output and standard error during a run."""

from __future__ import annotations

import os
import select
import stat
import sys
from collections.abc import Callable
from typing import Any

import trio

from ..runs import Chunk, printable
from ..runs.terminal import TerminalWriter
from ..streams import TURN, Reader
from .failures import OutputClosed


class Output:
    """Writes the answer to standard output and the asides to standard error, each on lines of its own.

    A file or a pipe gets the answer exactly, unless `escape` asks for what a terminal gets: the answer with
    control characters made visible.
    """

    def __init__(self, escape: bool = False) -> None:
        if sys.stdout is None:
            raise OutputClosed
        self._descriptor = sys.stdout.fileno()
        self._is_terminal = sys.stdout.isatty()
        self._escape = escape or self._is_terminal
        self._encoding = sys.stdout.encoding if self._is_terminal else "utf-8"
        self._write_aside = TerminalWriter(sys.stderr)
        self._in_answer_line = self._in_aside_line = False

    def aside(self, chunk: Chunk) -> None:
        """A callback for what children and a model's thinking say. A transformation's text is the answer."""
        if chunk.role not in ("model", "transformation"):
            if self._in_answer_line and self._is_terminal and sys.stderr.isatty():
                print(file=sys.stderr)
                self._in_answer_line = False
            self._write_aside(chunk)
            self._in_aside_line = not chunk.endswith("\n")

    async def copy(self, reader: Reader[Any], render: Callable[[Any], str]) -> None:
        """Write each item as soon as it comes, together with those that are already waiting."""
        waiting: list[str] = []
        async for item in reader:
            waiting.append(render(item))
            if len(waiting) >= TURN or not reader.statistics().buffered:
                await self._write("".join(waiting))
                waiting.clear()

    async def _write(self, text: str) -> None:
        if not text:
            return
        if not self._in_answer_line:
            # The asides come from another task, which may still hold the last words before this text.
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()
        self._end_aside()
        self._in_answer_line = not text.endswith("\n")
        # A pager that stops reading must hold up the stream, but not the deadlines, the pings or Ctrl-C.
        await trio.to_thread.run_sync(self._write_all, text, abandon_on_cancel=True)

    def _write_all(self, text: str) -> None:
        data = memoryview((printable(text) if self._escape else text).encode(self._encoding, "replace"))
        try:
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
        except (BrokenPipeError, ConnectionResetError):
            raise OutputClosed from None

    def _end_aside(self) -> None:
        if self._in_aside_line:
            print(file=sys.stderr)
            self._write_aside, self._in_aside_line = TerminalWriter(sys.stderr), False

    def end_lines(self, finished: bool) -> None:
        """An unfinished answer gets its line end only on a terminal, where an error is about to follow."""
        self._end_aside()
        if self._in_answer_line and (finished or self._is_terminal):
            self._write_all("\n")

    async def watch(self) -> None:
        """Raise `OutputClosed` when the reader of a pipe leaves, also while there is nothing to write."""
        if hasattr(select, "poll") and stat.S_ISFIFO(os.fstat(self._descriptor).st_mode):
            poll = select.poll()
            poll.register(self._descriptor, select.POLLERR)
            await trio.to_thread.run_sync(poll.poll, abandon_on_cancel=True)
            raise OutputClosed

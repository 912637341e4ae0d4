"""Running `hosepipe` as a user does: in a process of its own, on pipes or on a terminal."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from attrs import frozen

HERE = Path(__file__).parent
# This is `python -m hosepipe`, but a fifth quicker, because the garbage collector skips the imported modules.
_MAIN = (
    "import gc, runpy; gc.set_threshold(50_000); import hosepipe.cli; gc.freeze();"
    "runpy.run_module('hosepipe', run_name='__main__')"
)
COMMAND = (sys.executable, "-W", "error", "-c", _MAIN)
TIMEOUT = 60


@frozen
class Ended:
    status: int
    out: str
    err: str

    @property
    def complaint(self):
        """The single line that a failed command wrote to standard error."""
        (line,) = self.err.removeprefix("importing apps\n").splitlines()
        assert self.status != 0 and line.startswith("hosepipe: ")
        return line


def _options(env, cwd=HERE):
    wanted = {**os.environ, "COLUMNS": "80", "TERM": "xterm", "NO_COLOR": None, "FORCE_COLOR": None, **env}
    return {"cwd": cwd, "env": {name: value for name, value in wanted.items() if value is not None}}


async def hosepipe(*arguments, stdin=b"", cwd=HERE, **env):
    with trio.fail_after(TIMEOUT):
        ended = await trio.run_process(
            [*COMMAND, *arguments],
            stdin=stdin,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            **_options(env, cwd),
        )
    return Ended(ended.returncode, ended.stdout.decode(), ended.stderr.decode())


@asynccontextmanager
async def started(
    *arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **env
):
    streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
    with trio.fail_after(TIMEOUT):
        async with trio.open_nursery() as nursery:
            process = await nursery.start(
                partial(trio.run_process, [*COMMAND, *arguments], check=False, **streams, **_options(env))
            )
            yield process
            await process.wait()


async def read_to_end(stream):
    data = b""
    with suppress(trio.BrokenResourceError):  # A pseudo-terminal signals its end with this error.
        async for piece in stream:
            data += piece
    return data.decode()


async def on_terminal(*arguments, **env):
    """Run the command on a pseudo-terminal, and return its exit status and everything that it wrote."""
    screen, tty = os.openpty()
    async with (
        trio.lowlevel.FdStream(screen) as stream,
        started(*arguments, stdin=tty, stdout=tty, stderr=tty, **env) as process,
    ):
        os.close(tty)
        shown = await read_to_end(stream)
    return process.returncode, shown.replace("\r\n", "\n")

"""`hosepipe serve` as a process."""

import os
import signal
import socket
import subprocess

import pytest
import trio

from hosepipe.server import Remote, RemoteError
from tests.server.wire import COMMAND, http, served
from tests.support import read_all, read_until_error


async def test_sigterm_drains_and_a_second_signal_hurries():
    targets = ("count=tests.server.targets:counting", "tests.server.targets:stuck")
    with served(*targets, env={**os.environ, "HOSEPIPE_TOKEN": "t"}, stderr=subprocess.DEVNULL) as process:
        count, stuck = (Remote(process.url, name, token="t") for name in ("count", "stuck"))
        with pytest.raises(RemoteError, match="unauthorized"):
            await Remote(process.url, "count").invoke("1")
        async with count.stream("50") as counting, stuck.stream("") as hanging:
            await counting.receive(), await hanging.receive()
            process.terminate()
            assert len(await read_all(counting)) == 49
            assert (await http(process, "/health"))[1].endswith('{"status": "draining"}')
            process.send_signal(signal.SIGINT)
            items, error = await read_until_error(hanging)
            assert (items, error.code) == (["two"], "shutting_down")
        assert await trio.to_thread.run_sync(process.wait, 20) == 0


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--limit", "grace=soon"], "a number above 0"),
        (["--cert", "missing.pem"], "cannot load the certificate"),
        (["--model", "openai:x", "app:pipe"], "not both"),
        ([], "choose another with --port"),
    ],
)
def test_a_mistake_is_one_line(arguments, says):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*COMMAND, "--port", str(taken.getsockname()[1]), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert says in done.stderr

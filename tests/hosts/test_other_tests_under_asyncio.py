import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import slow

MODULES = [
    "tests/graphs/test_running.py",
    "tests/pipes/test_emit_and_run.py",
    "tests/pipes/test_trees.py",
    "tests/runs/test_callbacks.py",
    "tests/runs/test_handlers.py",
    "tests/runs/test_modes.py",
    "tests/streams/test_copy_and_merge.py",
    "tests/streams/test_stream.py",
]


@pytest.mark.parametrize("modules", [["tests/runs/test_modes.py"], slow(MODULES)])
def test_the_engines_behaviour_is_the_same_under_asyncio(modules):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.hosts.bridge", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*command, *modules], cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout[-10_000:]

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "checker", [["mypy"], ["pyright", "--pythonpath", sys.executable]], ids=["mypy", "pyright"]
)
def test_a_type_checker_sees_the_right_types(checker):
    """Each checker is slow to start, so it reads all the programs in one run. Its settings are in this folder."""
    here = Path(__file__).parent
    environment = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # It would look for a newer version.
    command = [sys.executable, "-m", *checker, "graph_program.py", "pipe_program.py"]
    ended = subprocess.run(command, cwd=here, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr

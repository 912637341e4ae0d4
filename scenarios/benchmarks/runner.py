"""Keeps one process for each contender, and has them take turns."""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median

from .meters import take

_FOREIGN = ("AWS_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OTEL_")
_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "OPENAI_API_KEY": "dummy",
    "LANGSMITH_TRACING": "false",
}


def isolate_environment():
    """No real key, proxy or tracing setting reaches a contender."""
    for name in list(os.environ):
        if name.startswith(_FOREIGN) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(_ENVIRONMENT)


class Runner(ExitStack):
    def __init__(self):
        super().__init__()
        self._processes = {}

    def measure(self, case, rounds):
        """The median figure of each entry of a case."""
        entries = case.entries()
        samples = {label: [] for label in entries}
        for _ in range(rounds):
            for label, (contender, job, load) in entries.items():
                sample = self._process(contender).submit(take, case.meter, contender, job, load, "")
                samples[label].append(sample.result())
        return {label: median(values) for label, values in samples.items()}

    def _process(self, name):
        if name not in self._processes:
            self._processes[name] = self.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        return self._processes[name]

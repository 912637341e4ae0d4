"""The event loop of the asyncio peers. It lasts, since they cache connection pools that belong to it."""

import asyncio

_runner = asyncio.Runner()


def run(function, *args):
    return _runner.run(function(*args))

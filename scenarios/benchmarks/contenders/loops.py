"""The event loop of the asyncio peers. It lasts, since they cache connection pools that belong to it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

#: boto3 holds a thread and a connection for each stream, and the defaults allow too few of both.
THREADS = 64

_runner = asyncio.Runner()
_runner.get_loop().set_default_executor(ThreadPoolExecutor(THREADS))


def run(function, *args):
    return _runner.run(function(*args))


def bedrock_client(rig):
    import boto3
    from botocore.config import Config

    client = boto3.client(
        "bedrock-runtime", endpoint_url=rig.url, config=Config(max_pool_connections=THREADS)
    )
    rig.stack.callback(client.close)
    return client

"""One gateway, in a new process, under one number of streams."""

import asyncio
import gc
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

import psutil
import uvloop

from ..fixtures import free_port, running_redis
from .cases import MAX_DELAY_MS, RATE
from .clients import HttpClient, Tally, WebSocketClient
from .gateways import Settings, run_gateway
from .model import Model

#: How many clients may be waiting for their first chunk, and how many seconds all of them have to get it.
_STARTING_AT_ONCE = 20
_START_SECONDS = 20
_SETTLE_SECONDS = 1
#: Past this share of a core, the model and the clients may be what limits the result.
_BUSY_GENERATOR = 0.9


@dataclass(frozen=True)
class Outcome:
    """Whether the gateway carried its streams, and the measurements in words."""

    held: bool
    details: str


def run_trial(gateway, case, streams, seconds, certificate):
    """Measure `gateway` for `seconds`, once all of its streams are flowing.

    Raises:
        RuntimeError: The gateway did not start, or it redacted when it should not have, or the reverse.
    """
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        settings = Settings(
            port=free_port(),
            model_url=f"http{'s' * case.model_tls}://127.0.0.1:{listener.getsockname()[1]}/v1",
            certificate=str(certificate) if case.client_tls else None,
            redis_url=stack.enter_context(running_redis())[1] if case.redis else None,
            redact=case.redact,
        )
        process = get_context("spawn").Process(target=run_gateway, args=(gateway, settings), daemon=True)
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        _wait_until_listening(process, settings.port)
        # A pause in this process would count as the gateway's delay.
        gc.disable()
        stack.callback(gc.enable)
        client = WebSocketClient if gateway == "websocket" else HttpClient
        load = _Load(case, streams, client, settings.port, psutil.Process(process.pid))
        return uvloop.run(load.apply(listener, certificate, seconds))


def _wait_until_listening(process, port):
    while process.is_alive():
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise RuntimeError("the gateway did not start")


class _Load:
    def __init__(self, case, streams, client, port, process):
        self._case, self._streams, self._port, self._process = case, streams, port, process
        self._tally, self._transports = Tally(case.may_refuse), []
        self._new_client = partial(client, self._tally, f"127.0.0.1:{port}")
        self._client_tls = ssl.create_default_context() if case.client_tls else None

    async def apply(self, listener, certificate, seconds):
        model, tls = Model(self._case.answer_chunks), None
        if self._case.model_tls:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(certificate)
        server = await asyncio.get_running_loop().create_server(model.connection, sock=listener, ssl=tls)
        pacing = asyncio.create_task(model.run())
        try:
            await self._start_clients()
            return (
                Outcome(False, self._tally.failure) if self._tally.failure else await self._measure(seconds)
            )
        finally:
            self._process.kill()  # First, so that it does not report its lost connections.
            pacing.cancel()
            server.close()
            for transport in self._transports:
                transport.abort()

    async def _start_clients(self):
        loop, numbers = asyncio.get_running_loop(), iter(range(self._streams))

        async def start_in_turn():
            for _ in numbers:
                transport, client = await loop.create_connection(
                    self._new_client, "127.0.0.1", self._port, ssl=self._client_tls
                )
                self._transports.append(transport)
                await client.flowing.wait()
                if self._tally.failure:
                    return

        try:
            async with asyncio.timeout(_START_SECONDS):
                await asyncio.gather(*(start_in_turn() for _ in range(_STARTING_AT_ONCE)))
        except TimeoutError:
            self._tally.failure = f"only {len(self._transports)} streams started in {_START_SECONDS} s"

    async def _measure(self, seconds):
        case, tally = self._case, self._tally
        if tally.saw_address == case.redact:
            raise RuntimeError(
                "the email address was not redacted" if case.redact else "an answer lost its start"
            )
        await asyncio.sleep(_SETTLE_SECONDS)
        tally.delays.clear()
        before = self._clocks()
        await asyncio.sleep(seconds)
        elapsed, own_cpu, gateway_cpu = (new - old for new, old in zip(self._clocks(), before, strict=True))
        if tally.failure or not tally.delays:
            return Outcome(False, tally.failure or "no chunk arrived")
        delays = sorted(tally.delays)
        median, p99 = (delays[int(len(delays) * share)] / 10 for share in (0.5, 0.99))
        carried = self._streams - len(tally.refused)
        arrived = len(delays) / (carried * RATE * elapsed)
        details = (
            f"{arrived:.0%} of chunks, delay median {median:g} ms and p99 {p99:g} ms, "
            f"{gateway_cpu / len(delays) * 1e6:.0f} µs CPU a chunk, generator at {own_cpu / elapsed:.0%} of a core"
        )
        if tally.refused:
            details = f"{carried} carried and the others refused, {details}"
        if own_cpu / elapsed > _BUSY_GENERATOR:
            details += ", WHICH MAY BE THE LIMIT"
        return Outcome(arrived >= case.least_share and p99 <= MAX_DELAY_MS, details)

    def _clocks(self):
        return time.monotonic(), time.process_time(), sum(self._process.cpu_times()[:2])

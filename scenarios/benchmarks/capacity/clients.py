"""The clients of a gateway. To be cheap, they look for the model's stamps in the raw bytes, and parse nothing."""

import asyncio
import json
import random
from uuid import uuid4

import wsproto
from wsproto.events import Request, TextMessage

from .model import ADDRESS, STAMP, now

_ADDRESS = ADDRESS.encode()
#: As in real clients, the delay varies, so that those refused together do not come back together.
_retry_delays = random.Random(0)


class Tally:
    """What all the clients have seen.

    Attributes:
        delays: For each chunk, the tenths of a millisecond since the model sent it.
        saw_address: Whether an answer arrived with its email address in it.
        failure: The first error, lost connection or forbidden refusal, or None.
        refused: The clients whose latest request was refused.
    """

    def __init__(self, may_refuse):
        self.may_refuse = may_refuse
        self.refused = set()
        self.delays = []
        self.saw_address = False
        self.failure = None


class _Client(asyncio.Protocol):
    """Reads one answer at a time, and asks again as soon as it ends. `flowing` is set at the first stamp."""

    def __init__(self, tally, host):
        self.flowing = asyncio.Event()
        self._tally, self._host = tally, host
        self._is_new_answer = True

    def data_received(self, data):
        tally, moment = self._tally, now()
        stamps = STAMP.findall(data)
        for stamp in stamps:
            tally.delays.append(moment - int(stamp))
        if self._is_new_answer:
            tally.saw_address |= _ADDRESS in data
            if b'"overloaded"' in data:
                self._on_refusal()
                return
            if stamps:
                tally.refused.discard(self)
                self._is_new_answer = False
                self.flowing.set()
        if b'"error"' in data:
            self._fail("a run failed")
        elif self.END in data:
            self._is_new_answer = True
            self.ask("Go on.")

    def _on_refusal(self):
        if not self._tally.may_refuse:
            self._fail("a run was refused")
            return
        self._tally.refused.add(self)
        self.flowing.set()
        asyncio.get_running_loop().call_later(_retry_delays.uniform(0.5, 1.5), self._ask_again)

    def _ask_again(self):
        if not self._transport.is_closing():
            self.ask("Try again.")

    def connection_lost(self, error):
        self._fail("a connection was lost")

    def _fail(self, reason):
        self._tally.failure = self._tally.failure or reason
        self.flowing.set()


class HttpClient(_Client):
    END = b"0\r\n\r\n"

    def connection_made(self, transport):
        self._transport = transport
        self.ask("This is my first question.")

    def ask(self, prompt):
        body = json.dumps(
            {"model": "bench", "stream": True, "messages": [{"role": "user", "content": prompt}]}
        )
        headers = f"Host: {self._host}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        self._transport.write(f"POST /v1/chat/completions HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())

    def data_received(self, data):
        if data.startswith(b"HTTP/1.1"):
            data = data.partition(b"\r\n\r\n")[
                2
            ]  # The end of the headers could look like the end of the body.
        super().data_received(data)


class WebSocketClient(_Client):
    """It answers no pings, so it lasts for 40 seconds."""

    END = b'"type":"end"'

    def connection_made(self, transport):
        self._transport, self._protocol = transport, wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        transport.write(self._protocol.send(Request(self._host, "/ws")))

    def ask(self, prompt):
        start = {"type": "start", "run": uuid4().hex, "target": "bench", "input": prompt}
        self._transport.write(self._protocol.send(TextMessage(json.dumps(start))))

    def data_received(self, data):
        if self._protocol.connection is not None:
            super().data_received(data)
            return
        self._protocol.receive_data(data)
        if self._protocol.connection is not None:
            self.ask("This is my first question.")

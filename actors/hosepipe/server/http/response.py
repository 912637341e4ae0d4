"""The response that `sse` returns. It has a run service of its own, which ends when the response does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...errors import ConfigurationError
from ...hosts import call_on_trio, enter_on_trio
from ...runs import Options, Runnable
from ..formats import AgUiEncoder, Encoder, OpenAIEncoder, PlainEncoder, VercelEncoder, new_run_id
from ..limits import Permission, ServerLimits
from ..service import Identity, open_run_service
from .delivery import Delivery

#: Each takes the run's id and the runnable's name.
_ENCODERS: dict[str, Callable[[str, str], Encoder]] = {
    "plain": lambda run, name: PlainEncoder(),
    "openai": OpenAIEncoder,
    "ui": lambda run, name: VercelEncoder(run),
    "ag-ui": lambda run, name: AgUiEncoder(run, run, run),
}
#: Nobody can resume the run, so its log needs to hold little more than what is waiting to be sent.
_REPLAY_BYTES = 2**20


class EventStream(Response):
    """A Starlette response that streams one run. The arguments are those of `sse`, already checked."""

    def __init__(
        self,
        runnable: Runnable[Any, Any],
        value: Any,
        format: str,
        allow: frozenset[Permission],
        keep_alive: float,
        headers: Mapping[str, str] | None,
        options: Options,
    ) -> None:
        if format not in _ENCODERS:
            raise ConfigurationError(f"format is one of {', '.join(_ENCODERS)}, not {format!r}")
        self.status_code, self.background = 200, None
        self.init_headers(headers)
        self._runnable, self._value, self._options = runnable, value, options
        self._make_encoder, self._allow = _ENCODERS[format], allow
        self._limits = ServerLimits(keep_alive=keep_alive, replay_bytes=_REPLAY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name, run = self._runnable.name, new_run_id()
        owner = Identity.of(None, is_shared=True)
        opening = open_run_service({name: self._runnable}, allow=self._allow, limits=self._limits)
        async with enter_on_trio(opening) as service:
            await call_on_trio(service.start_trusted, owner, run, name, self._value, self._options)
            subscription = await call_on_trio(service.subscribe, owner, run)
            delivery = Delivery(subscription, self._make_encoder(run, name), service)
            await delivery.respond(scope, receive, send, self.raw_headers)
        if self.background is not None:
            await self.background()

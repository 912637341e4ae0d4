"""One request to a chat format's route, from the check of its sender to the end of its response."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import anyio
from starlette.requests import Request

from ...events import Message
from ...hosts import call_on_trio
from ..formats import Encoder
from ..frames import Fields
from ..service import AccessDenied, Identity, Subscription, validate
from ..service.requests import Model
from .delivery import Delivery
from .requests import read_json
from .service_task import ServiceTask


@contextmanager
def arrival_deadline(seconds: float) -> Iterator[None]:
    """Raise `AccessDenied` with 408 if the block takes longer than `seconds`."""
    with anyio.move_on_after(seconds) as waiting:
        yield
    if waiting.cancelled_caught:
        raise AccessDenied(408, "The request took too long to arrive.")


class Exchange:
    """What a route may do for a client that has been let in. Each method raises `Refusal` if the service does.

    Args:
        request: The client's request.
        identity: Who sent it.
        task: The running service.
        cleanup: Is closed when the response has ended.
    """

    def __init__(self, request: Request, identity: Identity, task: ServiceTask, cleanup: ExitStack) -> None:
        self.path, self.service = request.path_params, task.service
        self._request, self._identity, self._task, self._cleanup = request, identity, task, cleanup

    async def body(self, model: type[Model]) -> Model:
        """Return the request's JSON body as an instance of `model`."""
        limits = self.service.limits
        with arrival_deadline(limits.handshake_timeout):
            return validate(model, await read_json(self._request, limits))

    async def start(
        self, run: str, target: str, history: list[Message], encoder: Encoder, alias: str | None = None
    ) -> Delivery:
        """Start a run, and return its delivery. With an `alias` it can be resumed, and outlives a disconnect."""

        async def begin() -> Delivery:
            await self.service.start_chat(
                self._identity, run, target, history, can_pause=encoder.can_pause, alias=alias
            )
            delivery = await self._subscribe(run, encoder, resumable=alias is not None)
            if alias is not None:
                await self.service.set_alias(self._identity, alias, run)
            return delivery

        return await call_on_trio(begin)

    async def carry_on(
        self,
        run: str,
        answers_to: Callable[[str, list[Fields]], dict[str, Any]],
        encoder: Encoder,
        *,
        resumable: bool,
    ) -> Delivery | None:
        """Answer a paused run, and return the delivery of what follows, or None if nothing was answered.

        `answers_to` is given the run's id and its open questions.
        """

        async def go_on() -> Delivery | None:
            found = await self.service.subscribe_after_pause(self._identity, run, partial(answers_to, run))
            return None if found is None else self._deliver(found, encoder, resumable)

        return await call_on_trio(go_on)

    async def resolve(self, alias: str) -> str | None:
        """Return the id of the run with that alias, or None."""
        return await call_on_trio(self.service.resolve, self._identity, alias)

    async def abandon(self, run: str) -> None:
        """Cancel a run, if there is one."""
        await call_on_trio(self.service.stop, self._identity, run, None)

    async def resume(self, alias: str, make_encoder: Callable[[str], Encoder]) -> Delivery | None:
        """Return a delivery of all of the run with that alias, or None. `make_encoder` is given the run's id."""
        if (run := await self.resolve(alias)) is None:
            return None
        return await call_on_trio(self._subscribe, run, make_encoder(run), resumable=True)

    async def stop(self, alias: str) -> None:
        """Cancel the run with that alias, if there is one, so that it is not resumed either."""
        await call_on_trio(self.service.set_alias, self._identity, alias, None)

    async def _subscribe(self, run: str, encoder: Encoder, *, resumable: bool) -> Delivery:
        return self._deliver(await self.service.subscribe(self._identity, run), encoder, resumable)

    def _deliver(self, subscription: Subscription, encoder: Encoder, resumable: bool) -> Delivery:
        delivery = Delivery(subscription, encoder, self.service, resumable=resumable)
        # Registered here, since a request that is cancelled on its way back from trio never gets the result.
        self._cleanup.enter_context(self._task.holding(delivery))
        return delivery

"""One client's conversation in the WebSocket protocol, with no socket in it."""

from __future__ import annotations

from contextlib import suppress

from ..failures import Refusal
from ..frames import Fields, dumps, failure, frame
from ..markdown import parse_markdown
from ..service import Identity, RunService
from ..service.inspection import is_scripted
from .protocol import (
    Ack,
    Cancel,
    DeleteThread,
    EndInput,
    Hello,
    Input,
    ListThreads,
    MalformedMessage,
    ParseMarkdown,
    ReadThread,
    Resume,
    Start,
    parse,
)
from .send_queue import Finish, SendQueue

#: The types of message that continue a run, as opposed to asking for one.
_FOLLOW_UPS = ("ack", "input", "end_input", "cancel")

_RunMessage = Start | Input | EndInput | Ack | Cancel | Resume


class Session:
    """Turns one client's messages into calls on the run service, and queues the updates of its runs.

    A transport passes each message to `handle`, sends what `queue` gives, and closes the queue at the end.
    """

    def __init__(self, identity: Identity, service: RunService) -> None:
        self.queue = SendQueue()
        self._identity, self._service = identity, service
        self._closing = False

    def close_when_delivered(self) -> None:
        """Have the connection closed as soon as the client has been sent all of the runs that have ended."""
        self._closing = True
        self.queue.on_ready()

    @property
    def should_close(self) -> bool:
        """Whether the server is shutting down, and owes the client nothing more."""
        return self._closing and not self.queue.has_undelivered_endings

    async def handle(self, text: str | bytes) -> None:
        """Act on one message from the client. This waits if the client is not reading its replies."""
        service = self._service
        try:
            message = parse(text, service.limits)
        except MalformedMessage as malformed:
            await self._refuse_malformed(malformed)
            return
        if isinstance(message, Hello):
            await self.queue.reply(dumps({"type": "hello", **self._offer()}))
        elif isinstance(message, ParseMarkdown):
            await self.queue.reply(await _answer_with_blocks(message, self._identity))
        elif isinstance(message, ListThreads):
            await self.queue.reply(await self._answer_about_threads(message))
        else:
            try:
                await self._dispatch(message)
            except Refusal as refusal:
                await self._refuse(message, refusal)
            if isinstance(message, Cancel):
                await self._finish_cancel(message)

    def _offer(self) -> Fields:
        service = self._service
        return {
            "targets": list(service.targets),
            "chats": service.chats.names,
            "scripted": [name for name, target in service.targets.items() if is_scripted(target)],
            "durable": service.is_durable,
            "allow": sorted(service.allow),
            "stamp": service.stamp(),
            "frame_bytes": service.limits.frame_bytes,
        }

    async def _answer_about_threads(self, message: ListThreads) -> str:
        chats, identity, target = self._service.chats, self._identity, message.target
        try:
            match message:
                case DeleteThread():
                    await chats.delete(identity, target, message.thread)
                    reply: Fields = {"type": "thread_deleted"}
                case ReadThread():
                    reply = {"type": "thread", **await chats.read(identity, target, message.thread)}
                case _:
                    reply = {"type": "threads", "threads": await chats.threads(identity, target)}
        except Refusal as refusal:
            return frame(None, failure(refusal), request=message.request, seq=0)
        return dumps({**reply, "request": message.request})

    async def _finish_cancel(self, message: Cancel) -> None:
        """Have a turn cut even if its run has ended, and before this connection's next message is read."""
        if message.confirm or (message.after is not None and message.run in self.queue.finished):
            with suppress(Refusal):  # With no confirmation, the client sends its `cancel` again.
                await self._service.stop(self._identity, message.run, message.after)
                if message.confirm:
                    await self.queue.reply(frame(message.run, {"type": "stopped"}))

    async def _dispatch(self, message: _RunMessage) -> None:
        service, identity, queue, run = self._service, self._identity, self.queue, message.run
        subscription = queue.subscription(run)
        match message:
            case Ack() if subscription:
                subscription.acknowledge(message.seq)
            case Ack():
                await service.acknowledge(identity, run, message.seq)
            case Resume():
                queue.remove(run)
                subscription = await service.subscribe(
                    identity,
                    run,
                    after=message.after,
                    acked=message.ack,
                    window=message.window,
                    answers=message.answers,
                    discards=message.discards,
                    since=message.since,
                )
                queue.add(run, subscription, extras=message.extras)
            case Start() | Cancel() if queue.finished.get(run) is Finish.RUN_ENDED:
                pass  # The client has had the ending.
            case Input() | EndInput() if run in queue.finished:
                pass  # The client sent this before it saw the last message.
            case Start():
                if subscription is None:
                    # Waiting would hold up the acknowledgements and cancellations of this client's other runs.
                    await service.start(identity, message, may_wait=not queue.has_runs)
                    subscription = await service.subscribe(identity, run, window=message.window)
                    queue.add(run, subscription, extras=message.extras)
            case Cancel():
                if subscription is None:
                    queue.add(run, subscription := await service.watch(identity, run))
                subscription.cancel(message.after)
            case Input() if subscription:
                await subscription.send_input(message.seq, message.data)
            case EndInput() if subscription:
                await subscription.end_input()
            case _:
                raise Refusal("unknown_run", "start or resume a run on this connection before its input")

    async def _refuse_malformed(self, malformed: MalformedMessage) -> None:
        finish = self.queue.finished.get(malformed.run or "")
        was_answered = finish is Finish.RUN_ENDED or (finish and malformed.message_type in _FOLLOW_UPS)
        await self._send_error(None if was_answered else malformed.run, malformed, Finish.REFUSED)

    async def _refuse(self, message: _RunMessage, refusal: Refusal) -> None:
        if isinstance(message, Resume):
            await self._send_error(message.run, refusal, Finish.UNSUBSCRIBED, message.after)
        elif not (isinstance(message, Cancel) and self.queue.finished.get(message.run) is Finish.REFUSED):
            await self._send_error(message.run, refusal, Finish.REFUSED)
        elif refusal.code != "unknown_run":
            # Cancelling a run that was refused needs no second answer, unless something else went wrong.
            await self._send_error(None, refusal, Finish.REFUSED)

    async def _send_error(self, run: str | None, refusal: Refusal, finish: Finish, seq: int = 0) -> None:
        """Send an error. One that names a run is the last message for it, so a live run is never named."""
        queue = self.queue
        if run is not None and queue.subscription(run):
            run = None
        if run is not None and queue.finished.get(run) is not Finish.RUN_ENDED:
            queue.finish(run, finish)
        await queue.reply(frame(run, failure(refusal), seq=seq))


async def _answer_with_blocks(message: ParseMarkdown, identity: Identity) -> str:
    try:
        blocks = await parse_markdown(message.text, identity.digest)
    except Refusal as refusal:
        return frame(None, failure(refusal), request=message.request, seq=0)
    return dumps({"type": "markdown", "request": message.request, "blocks": blocks})

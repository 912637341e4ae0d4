"""The runs that one server owns: starting them, subscribing to them, and stopping them all."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any, Literal

import trio

from ...chat import Chat
from ...events import Message
from ...jobs import Store
from ...runs import STREAMS_IN, Handler, Options, Runnable
from ...streams import open_unwrapping_nursery
from ..failures import Refusal
from ..frames import CANCELLED, Fields, failure
from ..limits import Permission, ServerLimits
from ..logs import LogStatus, MemoryLog, RunLog
from .access import Identity
from .arguments import check_allow, check_store, check_targets
from .chat_input import accept_history, history_size
from .inputs import accept_input, accept_turn, estimate_size
from .job_subscription import JobSubscription
from .jobs import ServedJobs
from .pool import RunPool
from .requests import RunRequest, validate
from .served_job import ServedJob
from .served_run import ServedRun
from .subscription import LogSubscription, Subscription, wait_until
from .threads import DEFAULT_THREAD, ServedChats

#: How many seconds `stop` waits for a turn to be cut.
_STOP_TIMEOUT = 5


@asynccontextmanager
async def open_run_service(
    targets: Mapping[str, Runnable[Any, Any]],
    *,
    allow: Iterable[Permission] = (),
    limits: ServerLimits | None = None,
    log: RunLog | None = None,
    store: Store | None = None,
    handlers: Iterable[Handler] = (),
) -> AsyncIterator[RunService]:
    """Run a `RunService` for the length of an `async with` block. Leaving it cancels the runs that are left.

    The arguments are those of `serve`.

    Raises:
        ConfigurationError: If an argument is wrong, or the log cannot be reached.
    """
    runnables, permissions = check_targets(targets), check_allow(allow)
    limits, log = limits or ServerLimits(), log or MemoryLog()
    jobs = ServedJobs(runnables, check_store(store), limits, permissions)
    await jobs.check_store()
    async with open_unwrapping_nursery(stop=True) as nursery:
        await nursery.start(log.run, limits.retention, name="hosepipe run log")
        nursery.start_soon(jobs.sweep, name="hosepipe store sweep")
        yield RunService(nursery, runnables, log, jobs, limits, permissions, tuple(handlers))


class RunService:
    """Starts runs for clients, and keeps them so that any connection can read them. See `open_run_service`.

    Attributes:
        targets: The runnables, by name.
        limits: The server's limits.
        allow: What clients may send and see, beyond text and the final answer.
        chats: The threads of the targets that are a `Chat`.
        is_durable: Whether runs are kept in a store of the owner's, and so can outlive the server.
        timers: Keeps time for transports, without a task for each response.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        targets: Mapping[str, Runnable[Any, Any]],
        log: RunLog,
        jobs: ServedJobs,
        limits: ServerLimits,
        allow: frozenset[Permission],
        handlers: tuple[Handler, ...],
    ) -> None:
        self.targets, self.limits, self.allow = targets, limits, allow
        self.chats, self.is_durable = ServedChats(targets, jobs, allow), jobs.is_durable
        self._jobs = jobs
        self._nursery, self._log, self._pool = nursery, log, RunPool(nursery, log, limits, handlers)
        self.timers = self._pool.timers

    @property
    def draining(self) -> bool:
        """Whether new runs are refused because the server is shutting down."""
        return self._pool.draining

    @property
    def runs(self) -> int:
        """How many runs are running on this server."""
        return len(self._pool.running)

    @property
    def replay_bytes(self) -> int:
        """How many bytes this server's runs count against `total_replay_bytes`."""
        return self._pool.quota.used

    @property
    def status(self) -> LogStatus | Literal["draining"]:
        """The service's health: "ok", or the reason why it takes no new runs."""
        return "draining" if self.draining else self._log.status

    def stamp(self) -> str:
        """Return text that names this log and this moment, for a client to use as `RunRequest.again`."""
        return f"{self._log.epoch}@{time.time()}"  # Servers share the wall clock, and not trio's.

    async def start(self, identity: Identity, request: RunRequest, *, may_wait: bool = True) -> None:
        """Start a run, unless `identity` already has one with that id. Call `subscribe` next, to read it.

        In a rush of new runs, one that `may_wait` first waits for its turn.

        Raises:
            Refusal: If the target is unknown, the request is not allowed or its input is malformed, there is no
                room for the run, or an earlier copy of the request may have run and been forgotten.
        """
        input_bytes, request = estimate_size(request.input), self._check(request)
        if may_wait:
            await self._pool.load.wait_for_room()
        await self._start(identity, request, self._jobs.new_run(identity, request), input_bytes)

    async def start_chat(
        self,
        identity: Identity,
        run: str,
        target: str,
        history: list[Message],
        *,
        can_pause: bool = False,
        alias: str | None = None,
    ) -> None:
        """Start a run that answers a client's `history`, and gives the items that `chat_output` describes.

        The history is the client's, so a `Chat` is not called, but the runnable inside it.

        Args:
            identity: The client.
            run: The run's id.
            target: The name of the runnable.
            history: The whole conversation.
            can_pause: Whether the client's format has a way to answer questions.
            alias: What `set_alias` is about to be given, for the store to keep too. Without one, a run that
                is no job is forgotten as soon as it has been delivered.

        Raises:
            Refusal: As `start` does, and if the history holds what the client may not send.
        """
        if target not in self.targets:
            raise Refusal("unknown_target")
        request = RunRequest(run=run, target=target, mode="chat")
        value = accept_history(
            history, self.allow, self._jobs.runnable_for(request), can_pause and self._jobs.has_store
        )
        request = request.model_copy(update={"input": value})
        served = self._jobs.new_run(identity, request, can_pause=can_pause, alias=alias)
        served.is_resumable = alias is not None or isinstance(served, ServedJob)
        await self._pool.load.wait_for_room()
        await self._start(identity, request, served, history_size(history))

    async def start_trusted(
        self, identity: Identity, run: str, target: str, value: Any, options: Options
    ) -> None:
        """Like `start_chat`, for an input and options that come from the server's owner and are not checked."""
        request = RunRequest(run=run, target=target, mode="chat", input=value)
        served = ServedRun(self.targets[target], request, self.limits, self.allow)
        await self._start(identity, request, served, 0, options)

    async def set_alias(self, identity: Identity, alias: str, run: str | None) -> None:
        """Make `alias`, such as a chat's id, stand for `run` or for nothing. Cancel the run that it stood for.

        Raises:
            Refusal: With `log_unavailable` or `store_unavailable`.
        """
        key = await self._log.set_alias(identity.key(alias), None if run is None else identity.key(run))
        earlier = {*await self._jobs.with_alias(identity, alias), *([identity.run_at(key)] if key else [])}
        for other in earlier:
            if other != run:
                await self.stop(identity, other, None)
                await self._jobs.delete(identity, other)

    async def resolve(self, identity: Identity, alias: str) -> str | None:
        """Return the id of the run that `identity` last gave this alias, or None.

        Raises:
            Refusal: With `log_unavailable` or `store_unavailable`.
        """
        if (key := await self._log.resolve(identity.key(alias))) is not None:
            return identity.run_at(key)
        return next(iter(await self._jobs.with_alias(identity, alias)), None)

    async def _start(
        self,
        identity: Identity,
        request: RunRequest,
        run: ServedRun,
        input_bytes: int,
        options: Options | None = None,
    ) -> None:
        if refusal := (
            self._refuse_repeat(request.again)
            or await self._jobs.refuse_new_run(identity, run, input_bytes)
            or self._pool.refuse_new_run(identity)
        ):
            # None of these refusals applies to a run that exists.
            try:
                (await self._log.watch(identity.key(request.run))).close()
            except Refusal:
                if request.again is None or not await self._jobs.exists(identity, request.run):
                    raise refusal from None
            return
        await self._pool.launch(identity, run, input_bytes, options or {})

    async def _carry_on(
        self, identity: Identity, run: str, is_cancelled: bool, has_answers: bool = False
    ) -> bool:
        """Start a new attempt at a stored run, unless one is under way. Return False if the store has none."""
        attempt = await self._jobs.next_attempt(identity, run, has_answers)
        if attempt is None:
            return False
        if not is_cancelled and (refusal := self._pool.refuse_new_run(identity)):
            refusal.details["resumable"] = True
            raise refusal
        if await self._pool.launch(identity, attempt, 0, {}, replace=True) and is_cancelled:
            attempt.stop(CANCELLED)
        return True

    async def _wake(self, identity: Identity, run: str, *, is_cancelled: bool, has_answers: bool) -> bool:
        """Carry the run on if it is a job that no server is running. Return whether it is a job."""
        if not self._jobs.has_store:
            return False
        try:
            with closing(await self._log.watch(identity.key(run))) as watcher:
                is_job, ending = "job" in watcher.buffer.notices, watcher.buffer.ending
        except Refusal as refusal:
            if refusal.code != "unknown_run":
                raise
            return await self._carry_on(identity, run, is_cancelled, has_answers)
        if is_job and ending and await self._jobs.can_go_on(identity, run, ending, is_cancelled):
            is_stored = await self._carry_on(identity, run, is_cancelled, has_answers)
            if not (is_stored or is_cancelled) and ending.get("code") == "paused":
                raise Refusal("unknown_run")  # The log still has questions that nobody can answer.
        return is_job

    async def subscribe(
        self,
        identity: Identity,
        run: str,
        *,
        after: int = 0,
        acked: int | None = None,
        window: int | None = None,
        answers: Mapping[str, Any] | None = None,
        discards: int = 0,
        since: str | None = None,
    ) -> Subscription:
        """Become a run's one reader. Any earlier subscription to its items ends with `taken_over`.

        A job that has lost its server, or whose questions have been answered, is carried on.

        Args:
            identity: The client. Another identity's run is unknown to it.
            run: The run's id.
            after: The number of the last item that the client has.
            acked: The last item that it has dealt with, if that is before `after`.
            window: A window to use in place of the one that the run was started with.
            answers: Answers to give a paused run first, by the ids of its questions.
            discards: How many of the run's discards the client has been told of.
            since: A `stamp` from before the run's start, with which `unknown_run` can say if the log was lost.

        Raises:
            Refusal: With `unknown_run`, `cursor_too_old`, `already_answered`, `log_unavailable` or
                `store_unavailable`, or with `bad_request` if `after` is past the last item or an answer does not
                fit. For a job, some of these come as the subscription's ending.
        """
        key, acked = identity.key(run), after if acked is None else min(acked, after)
        try:
            if answers:
                await self._jobs.answer(identity, run, answers)
            if not await self._wake(identity, run, is_cancelled=False, has_answers=bool(answers)):
                cursor = await self._log.follow(key, after, acked)
                return LogSubscription(self._log, cursor, acked, window, wants_items=True)
        except Refusal as refusal:
            if refusal.code == "unknown_run":
                refusal.details |= self._restart_since(since)
            raise
        carry_on = partial(self._carry_on, identity, run)
        subscription = JobSubscription(
            self._log, key, after=after, acked=acked, window=window, discards=discards, carry_on=carry_on
        )
        self._nursery.start_soon(subscription.follow, name=f"hosepipe subscription to {run}")
        return subscription

    async def subscribe_after_pause(
        self, identity: Identity, run: str, answer: Callable[[list[Fields]], Mapping[str, Any]]
    ) -> Subscription | None:
        """Answer a paused run, and subscribe to what follows, for a client that does not count items.

        Args:
            identity: The client.
            run: The run's id.
            answer: Is given the open questions as the client was, and returns the answers by their ids.

        Returns:
            The subscription, or None if there is no such paused run or `answer` gave no answers.

        Raises:
            Refusal: As `subscribe` does.
        """
        pause = await self._jobs.pause_of(identity, run)
        if pause is None or not (answers := answer(pause.questions)):
            return None
        return await self.subscribe(identity, run, after=pause.seq, answers=answers, discards=pause.discards)

    async def watch(self, identity: Identity, run: str) -> Subscription:
        """Subscribe to a run's ending alone, in order to cancel it. Its reader is not disturbed.

        Raises:
            Refusal: With `unknown_run`, `log_unavailable` or `store_unavailable`.
        """
        await self._wake(identity, run, is_cancelled=True, has_answers=False)
        return LogSubscription(
            self._log, await self._log.watch(identity.key(run)), 0, None, wants_items=False
        )

    async def stop(self, identity: Identity, run: str, after: int | None) -> None:
        """Cancel a run if there is one. If it is a `Chat`'s turn, wait a while for that to be cut after `after`.

        Raises:
            Refusal: With `log_unavailable` or `store_unavailable`.
        """
        await self._wake(identity, run, is_cancelled=True, has_answers=False)
        try:
            cursor = await self._log.watch(identity.key(run))
        except Refusal as refusal:
            if refusal.code == "unknown_run":
                return
            raise

        def is_cut() -> bool:
            turn = cursor.buffer.notices.get("turn")
            return turn is None or after is None or turn.get("kept", after + 1) <= after

        with closing(cursor), trio.move_on_after(_STOP_TIMEOUT):
            cursor.owner.stop({**CANCELLED, "seq": after})
            await wait_until(cursor, is_cut)

    async def acknowledge(self, identity: Identity, run: str, seq: int) -> None:
        """Acknowledge the items up to `seq` after the subscription has ended, so that they can be evicted."""
        await self._log.acknowledge(identity.key(run), seq)

    @asynccontextmanager
    async def drain(self, timeout: float, delivery_timeout: float = 5) -> AsyncIterator[None]:
        """Refuse new runs, give the others `timeout` seconds, and fail those that are left with `shutting_down`.

        The `async with` block is entered when every ending is ready to be read. In it, the transport waits for its
        clients to take them. It is cancelled at `timeout`, or `delivery_timeout` seconds after the runs were
        stopped if that is later.
        """
        self._pool.draining, deadline = True, trio.current_time() + timeout
        with trio.move_on_at(deadline):
            await self._pool.wait_until_idle()
        for run in self._pool.running:
            run.stop(failure(Refusal("shutting_down")))
        deadline = max(deadline, trio.current_time() + delivery_timeout)
        with trio.move_on_at(deadline):
            await self._pool.wait_until_idle()
            await self._log.sync()
        with trio.move_on_at(deadline):
            yield
        # Tell other servers that the clients which were reading their runs here have left.
        with trio.move_on_after(1):
            await self._log.flush()

    def _check(self, request: RunRequest) -> RunRequest:
        """Return the request with its input as the run is to get it, or raise if it is not allowed."""
        if request.target not in self.targets:
            raise Refusal("unknown_target")
        for permission, wanted in (("events", request.mode == "events"), ("tree", request.tree)):
            if wanted and permission not in self.allow:
                raise Refusal("not_allowed", f'the owner of this server has not allowed "{permission}"')
        target = self.targets[request.target]
        if request.thread is not None or isinstance(target, Chat):
            self.chats.find(request.target)
            thread = request.thread or request.outer_thread or DEFAULT_THREAD
            validate(RunRequest, {"run": request.run, "target": request.target, "thread": thread})
            request = request.model_copy(update={"thread": thread})
        if request.mode in STREAMS_IN:
            return request
        accepted = accept_input(request.input, self.allow, target)
        if isinstance(target, Chat):
            accept_turn(accepted)
        return request.model_copy(update={"input": accepted})

    def _refuse_repeat(self, stamp: str | None) -> Refusal | None:
        """Refuse a repeated request, unless the log would still know of any run started since `stamp`."""
        if stamp is None:
            return None
        epoch, _, moment = stamp.partition("@")
        with suppress(ValueError):
            if epoch == self._log.epoch and float(moment) > time.time() - self.limits.retention:
                return None
        message = "this run may have been started and lost, so it is not started again"
        return Refusal("unknown_run", message, details=self._restart_since(stamp))

    def _restart_since(self, stamp: str | None) -> Fields:
        """Return the field that tells a client that the log has been lost since `stamp`, if it has."""
        return {"restarted": True} if stamp and stamp.partition("@")[0] != self._log.epoch else {}

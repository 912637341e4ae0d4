"""One attempt at a served run that is a job. A later attempt, on any server, takes its place in the log."""

from __future__ import annotations

import logging
from collections.abc import Collection
from typing import Any

import trio

from ...errors import Paused, StorageError, StreamTruncated
from ...runs import Options, Runnable
from ...streams import Sink
from ..failures import Refusal
from ..frames import CANCELLED, Fields, failure
from ..limits import Permission, ServerLimits
from .chat_output import AnswerSink, ShownCalls
from .recorded_items import RecordedItems
from .served_run import ServedRun
from .stored_run import Progress, StoredRun

#: The errors after which a job can be carried on with no answers.
INTERRUPTIONS = frozenset({"server_lost", "shutting_down", "log_unavailable", "store_unavailable", "busy"})

logger = logging.getLogger("hosepipe.server")


class ServedJob(ServedRun):
    """Writes the items that the job has given so far to the log again, and then carries it on.

    Its "job" notice gains `keeps` and `items` once those are written. The job is erased when it is cancelled, or
    when it has finished or failed and its retention is over.

    Args:
        stored: The run in its store. It has the request.
        is_new: Whether a client is starting the run. If not, the store must have it.
        has_answers: Whether the job was just given answers, so that it goes on even if other questions are open.
        alias: A second name to give the run in the store.
    """

    first_notice: Fields | None = {"type": "job"}  # noqa: RUF012

    def __init__(
        self,
        target: Runnable[Any, Any],
        stored: StoredRun,
        limits: ServerLimits,
        allow: Collection[Permission],
        *,
        is_new: bool,
        has_answers: bool = False,
        alias: str | None = None,
    ) -> None:
        super().__init__(target, stored.request, limits, allow)
        self._stored, self._is_new, self._has_answers, self._alias = stored, is_new, has_answers, alias
        self._items: RecordedItems | None = None
        self._is_over = False

    def on_forget(self) -> None:
        """Erase the job too, unless it can be carried on."""
        super().on_forget()
        if self._is_over:
            self._nursery.start_soon(self._erase, name=f"hosepipe erasure of {self._name}")

    async def _run(self, options: Options) -> Fields:
        async with self._stored.own(self._alias, self._is_given_up):
            if not self._is_new:
                await self._stored.wait_for_job(self._is_given_up)
            progress = await self._restore()
            if self._requested_ending is not None:
                if self._last_used is None and progress is not None:
                    self._last_used = self._sink.count
                return CANCELLED
            job, skipped = self._stored.job, 0
            if progress is not None:
                state = progress.state
                if state.status == "paused" and not self._has_answers:
                    return self._paused(state.questions)
                self.request = self.request.model_copy(update={"input": state.input})
                if self.request.mode != "invoke":
                    job, skipped = job.after(len(state.output), discards=state.discards), len(state.output)
            if self.request.mode == "chat" and "events" in self._allow:
                self._items = RecordedItems(self._sink, self._stored.record_items, skipped)
                options = {**options, "handlers": [*(options.get("handlers") or ()), self._items.at()]}
            self._scope = trio.CancelScope()  # Waiting for the lease is no part of the grace period.
            self._set_deadline()
            try:
                return await super()._run({**options, "job": job})
            except StreamTruncated as error:
                if error.keep is None or (progress := await self._stored.progress(self._target)) is None:
                    raise
                # The replay gave other output than before. The next attempt tells the client to discard.
                await self._stored.record_discard(len(progress.items))
                return failure(Refusal("server_lost"))

    def _is_given_up(self) -> bool:
        """A cancelled run still waits for the lease, since it must erase the job."""
        return self._requested_ending is not None and not self._sink.cancelled

    async def _restore(self) -> Progress | None:
        progress = await self._stored.progress(self._target)
        if not self._is_new and (progress is None or progress.state.status == "failed"):
            raise Refusal("unknown_run" if progress is None else "internal")
        items, keeps = ([], []) if progress is None else (progress.items, progress.keeps)
        if progress is not None and progress.was_cut:
            await self._stored.record_discard(len(items))
            keeps = [*keeps, len(items)]
        for item in items:
            self._sink.put(item)
        self._calls = ShownCalls(items if self.request.mode == "chat" else ())
        # A whole value is not numbered output. A finished job gives it again at once.
        has_value = progress and progress.state.status == "finished" and self.request.mode == "invoke"
        self._entry.notify({"type": "job", "keeps": keeps, "items": 1 if has_value else len(items)})
        return progress

    def _chat_sinks(self) -> tuple[Sink[Any], Sink[Any]]:
        if self._items is None:
            return super()._chat_sinks()
        return AnswerSink(self._items.put_output, self._items.pause), self._items

    async def _call(self, options: Options) -> Fields:
        if self._items is None:
            return await super()._call(options)
        try:
            summary = await super()._call(options)
        except Paused:
            await self._items.finish()
            raise
        await self._items.finish()
        return summary

    async def _conclude(self, ending: Fields) -> Fields:
        ending = await super()._conclude(ending)
        code = ending.get("code")
        if ending["type"] == "cancelled":
            await self._erase()
        else:
            # A job that has diverged can go on once the server's earlier code is back.
            self._is_over = code not in {"paused", "diverged", *INTERRUPTIONS}
        self._stored.request = self._stored.request.model_copy(update={"input": None})
        return {**ending, "resumable": True} if code in INTERRUPTIONS else ending

    async def _erase(self) -> None:
        try:
            await self._stored.delete()
        except StorageError as error:
            logger.error("the job of run %s could not be erased", self._name, exc_info=error)

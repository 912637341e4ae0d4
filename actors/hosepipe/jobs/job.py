"""A job, and the stores that keep jobs."""

from __future__ import annotations

from functools import partial
from typing import Any

from attrs import evolve, field, frozen

from ..errors import AlreadyAnswered, ConfigurationError, UnknownJob
from ..hosts import BlockingCall, choose_parent, on_trio
from ..runs import Journal, RunnableBase
from ..streams import check_positive
from .declared import DeclaredTypes, annotations_in
from .history import History
from .job_call import JobCall, JobSpec
from .questions import Question, answer_text, question_from
from .stores import MemoryStorage, RedisStorage, SQLiteStorage, Storage, open_storage
from .values import Json, decode, encode


@frozen
class JobState:
    """What a job's journal says. `Job.state` returns it. Its values are not guarded, so its repr has none.

    Attributes:
        name: The job's name.
        status: "finished", "failed", "paused" while a question is open, or else "unfinished".
        version: What it was started with as `version`.
        runnable: The name of the runnable that it was started with.
        metadata: What it was started with as `metadata`.
        input: The input, or the list of items that were read if it was a stream.
        input_is_stream: Which of the two `input` is.
        initial_state: What it was started with as `state=`.
        questions: The open questions.
        output: The items that it has streamed, without those of an answer that is not complete.
        cut_items: How many streamed items `output` leaves out for that reason.
        discards: How many times some of its output was discarded.
        result: The value of a job that finished in `invoke`, `run` or `collect`.
        error: The name of the error's class, if it failed.
    """

    name: str
    status: str
    version: str | None
    runnable: str
    metadata: Any = field(repr=False)
    input: Any = field(repr=False)
    input_is_stream: bool = field(repr=False)
    initial_state: Any = field(repr=False)
    questions: list[Question]
    output: list[Any] = field(repr=False)
    cut_items: int
    discards: int
    result: Any = field(repr=False)
    error: str | None


@frozen
class _Asked:
    """The questions in a journal that has `length` records and ends with `last_line`."""

    length: int
    last_line: str
    records: dict[str, Json]
    open_ids: set[str]


class Job:
    """A name in a store, to give to any call as `job=`. Make one with `Store.job`.

    Every method raises `StorageError` if the store cannot be read or written.
    """

    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self._last_asked: _Asked | None = None

    def __repr__(self) -> str:
        return f"<job {self.name!r}>"

    @property
    def name(self) -> str:
        """The job's name in its store."""
        return self._spec.name

    @property
    def skipped(self) -> int:
        """How many items the reader already has, as given to `after`."""
        return self._spec.after

    def new_journal(self, streams_out: bool) -> Journal:
        return JobCall(self._spec, streams_out)

    def after(self, count: int, *, discards: int = 0) -> Job:
        """Return this job for a reader that has its first `count` items, and is to get only what follows.

        Args:
            count: How many items the reader has.
            discards: `JobState.discards` as it was when the reader got its last item. Without it, a reader may
                be told to discard items that it got after an earlier discard, and then gets them again.

        Raises:
            ConfigurationError: A number is negative or not whole.
        """
        for number in (count, discards):
            if type(number) is not int or number < 0:
                raise ConfigurationError(f"after takes whole numbers, 0 or more, not {number!r}")
        return Job(evolve(self._spec, after=count, discards_seen=discards))

    async def _history(self) -> History:
        storage = self._spec.storage
        return History(self.name, await storage.read(self.name), await storage.answers(self.name))

    async def _asked(self) -> _Asked:
        """Return the job's questions. Answering many of them in a row reads the journal only once."""
        storage, known = self._spec.storage, self._last_asked
        if known is not None and await storage.read(self.name, known.length - 1) == [known.last_line]:
            return known
        if not (lines := await storage.read(self.name)):
            raise UnknownJob(f"there is no job named {self.name!r}")
        history = History(self.name, lines, {})
        self._last_asked = _Asked(
            len(lines), lines[-1], history.asked, {one["id"] for one in history.questions}
        )
        return self._last_asked

    @on_trio
    async def questions(self, runnable: RunnableBase | None = None) -> list[Question]:
        """Return the questions that have no answer yet. A job that never ran has none.

        Args:
            runnable: Its annotations name the classes in the values. An object of any other class is a dict.
        """
        return _open_questions(await self._history(), _types_of(runnable))

    @on_trio
    async def answer(self, question_id: str, answer: Any) -> None:
        """Answer a question. The job carries on when it is next called. Repeating an answer does nothing.

        Raises:
            AlreadyAnswered: The question has a different answer.
            ConfigurationError: The job has no such question, or the answer does not fit it.
            UnknownJob: There is no such job.
        """
        storage, asked = self._spec.storage, await self._asked()
        is_open = isinstance(question_id, str) and question_id in asked.open_ids
        if not (is_open or str(question_id) in await storage.answers(self.name)):
            raise ConfigurationError(f"the job {self.name!r} has no open question {question_id!r:.80}")
        text = answer_text(question_from(asked.records[question_id], None), answer)
        if await storage.answer(self.name, question_id, text) != text:
            raise AlreadyAnswered(f"the question {question_id!r} already has a different answer")

    @on_trio
    async def state(self, runnable: RunnableBase | None = None) -> JobState:
        """Read the job's journal, without running it or needing its lease.

        Args:
            runnable: Its annotations name the classes in the values. An object of any other class is a dict.

        Raises:
            UnknownJob: There is no such job.
        """
        history, types = await self._history(), _types_of(runnable)
        if history.header is None:
            raise UnknownJob(f"there is no job named {self.name!r}")
        load = partial(decode, types=types, strict=False)
        header, ending = history.sequences.expand([history.header, history.ending or {}])
        questions = _open_questions(history, types)
        return JobState(
            name=self.name,
            status=ending.get("type", "paused" if questions else "unfinished"),
            version=header["version"],
            runnable=header["runnable"],
            metadata=load(header["metadata"]),
            input=load(header.get("input", history.input_items)),
            input_is_stream="input" not in header,
            initial_state=load(header["state"]),
            questions=questions,
            output=load(history.output[: history.valid_output()]),
            cut_items=len(history.output) - history.valid_output(),
            discards=len(history.discards),
            result=load(ending.get("value")),
            error=ending.get("error"),
        )

    @on_trio
    async def delete(self) -> bool:
        """Erase the job's journal and answers, and return whether there were any. Its name is then free.

        Raises:
            JobBusy: The job is running.
        """
        return await self._spec.storage.delete(self.name)

    def questions_sync(self, runnable: RunnableBase | None = None) -> list[Question]:
        """Do what `questions` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), partial(self.questions, runnable)).call()

    def answer_sync(self, question_id: str, answer: Any) -> None:
        """Do what `answer` does, from sync code in any thread."""
        BlockingCall(choose_parent(), partial(self.answer, question_id, answer)).call()

    def state_sync(self, runnable: RunnableBase | None = None) -> JobState:
        """Do what `state` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), partial(self.state, runnable)).call()

    def delete_sync(self) -> bool:
        """Do what `delete` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), self.delete).call()


def _types_of(runnable: RunnableBase | None) -> DeclaredTypes | None:
    return None if runnable is None else DeclaredTypes(partial(annotations_in, runnable))


def _open_questions(history: History, types: DeclaredTypes | None) -> list[Question]:
    return [question_from(one, types) for one in history.questions if one["id"] not in history.answers]


class Store(Storage):
    """Keeps jobs. Use `MemoryStore`, `SQLiteStore` or `RedisStore`."""

    def job(
        self, name: str, *, version: str | None = None, patience: float = 10, metadata: Any = None
    ) -> Job:
        """Return the job of this name, which need not exist yet. Nothing is read or written.

        Args:
            name: Any text that identifies the work, such as an order's number.
            version: The version of your code. A job that was started with another raises `Diverged`.
            patience: How many seconds a pause waits for plain code that shows no progress.
            metadata: A value to keep with a new job, such as its owner. `Job.state` gives it back.

        Raises:
            ConfigurationError: An argument is not valid.
        """
        if not isinstance(name, str) or not name:
            raise ConfigurationError(f"a job's name is non-empty text, not {name!r}")
        if not isinstance(version, str | None):
            raise ConfigurationError(f"a job's version is text, not {version!r}")
        check_positive("patience", patience)
        return Job(JobSpec(self, name, version, patience, encode(metadata, None, "its metadata")))


class MemoryStore(Store, MemoryStorage):
    """Keeps jobs in memory, so they can pause but end with the process. See `MemoryStorage` for its arguments."""


class SQLiteStore(Store, SQLiteStorage):
    """Keeps jobs in a SQLite file, for the processes of one machine. See `SQLiteStorage` for its arguments."""


class RedisStore(Store, RedisStorage):
    """Keeps jobs in Redis, for any number of machines. See `RedisStorage` for its arguments."""


def open_store(address: str, *, must_exist: bool = False) -> Store:
    """Return the store at a file's path, at `sqlite:PATH`, or at a `redis://` or `rediss://` URL.

    Args:
        address: Where the store is.
        must_exist: Refuse a SQLite file that is missing or empty, in place of making a new store there.

    Raises:
        ConfigurationError: The address has none of these forms, or the store must exist and does not.
    """
    store = open_storage(address, must_exist=must_exist, sqlite=SQLiteStore, redis=RedisStore)
    assert isinstance(store, Store)
    return store

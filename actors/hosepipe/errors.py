"""Every error that Hosepipe raises on its own account."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .events import Result


class HosepipeError(Exception):
    """The base of all Hosepipe errors. One that ends a pipe's call has its `partial` result."""

    partial: Result | None = None


class ConfigurationError(HosepipeError, ValueError):
    """The program asked for something that cannot work."""


class ProviderError(HosepipeError):
    """A model call failed.

    `retryable` says whether the same request may succeed later, and `retry_after` how many seconds the
    provider asked for.
    """

    retryable = False

    def __init__(
        self,
        message: str = "the provider failed",
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        if retryable is not None:
            self.retryable = retryable
        self.retry_after = retry_after
        self.status = status


class StreamTruncated(ProviderError):
    """A stream stopped before its end. For a job's reader, `keep` is how many of its items still hold."""

    retryable = True
    keep: int | None = None


class StreamTimeout(ProviderError):
    """The provider sent nothing for too long."""

    retryable = True


class ContextOverflow(ProviderError):
    """The provider refused the prompt because it is longer than the model's context window."""


class AnswerIncomplete(HosepipeError):
    """The model refused, was filtered, or hit a token limit that the caller did not set.

    `partial` holds what it wrote, and `partial.metadata.stop_reason` says why it stopped.
    """


class ToolCallsPending(AnswerIncomplete):
    """The model called a `ToolDefinition`, and the call could not be handed to a caller to answer."""


class ValidationFailed(HosepipeError):
    """The answer was rejected, and no branch repaired it."""

    def __init__(self, reason: str = "rejected", answer: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.answer = answer


class GuardRejected(HosepipeError):
    """A guard stopped the stream. The message never quotes the text."""


class SlowConsumer(HosepipeError):
    """This reader fell behind and was detached from its stream."""


class LimitExceeded(HosepipeError):
    """A size or a count went past its limit."""


class BudgetExceeded(HosepipeError):
    """The token budget is spent."""


class ToolError(HosepipeError):
    """Raise this in a tool to show the model why it failed. No other exception's text reaches the model."""


class Paused(HosepipeError):
    """The job waits for answers. Give them with `Job.answer`, and make the same call again.

    Attributes:
        job: The job's name.
        questions: Each is a `hosepipe.jobs.Question`. The error's message quotes none of them.
    """

    def __init__(self, job: str = "", questions: Sequence[Any] = ()) -> None:
        super().__init__(job, list(questions))
        self.job, self.questions = job, list(questions)

    def __str__(self) -> str:
        count = len(self.questions)
        return f"the job {self.job!r} is waiting for {'an answer' if count == 1 else f'{count} answers'}"


class Diverged(HosepipeError):
    """The call or the code is not the one that the job's journal was written by. No new effect has begun."""


class AlreadyAnswered(ConfigurationError):
    """The question has a different answer, and the first answer holds."""


class JobNeeded(ConfigurationError):
    """`ask` was used in a call that has no job. From a tool, it fails the call and is not told to the model."""


class StepFailed(HosepipeError):
    """An interrupted step was answered with "fail", or a step's recorded error is of a class that is gone."""


class JobBusy(HosepipeError):
    """The job is already running, in this process or in another."""


class UnknownJob(HosepipeError, LookupError):
    """The store has no job of that name. It never ran, was deleted, or passed its retention."""


class JobExpired(UnknownJob):
    """The job's journal is erased, so a call could repeat its effects. Delete the job to use its name again."""


class StorageError(HosepipeError):
    """A job store could not be read or written. The message names the cause."""


class LeaseLost(StorageError):
    """This process stopped owning a job while it ran it, so another process may be carrying the job on."""

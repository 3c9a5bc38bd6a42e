"""Handles on jobs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from enum import Enum
from os import PathLike
from typing import Generic, TypeVar

from tamias import _engine
from tamias.errors import CancelledError, Error

__all__ = ["CompletableFuture", "JobClient", "JobExecutionResult", "JobID", "JobStatus"]

T = TypeVar("T")

# How long Ctrl-C waits for the job that it has stopped, before it leaves that to end by itself.
INTERRUPT_SECONDS = 2


class JobStatus(Enum):
    """Flink's states of a job. One in this process is only ever running, restarting, finished, canceled or failed."""

    INITIALIZING = "INITIALIZING"
    CREATED = "CREATED"
    RUNNING = "RUNNING"
    FAILING = "FAILING"
    FAILED = "FAILED"
    CANCELLING = "CANCELLING"
    CANCELED = "CANCELED"
    FINISHED = "FINISHED"
    RESTARTING = "RESTARTING"
    SUSPENDED = "SUSPENDED"
    RECONCILING = "RECONCILING"

    def is_globally_terminal_state(self) -> bool:
        return self in (JobStatus.FAILED, JobStatus.CANCELED, JobStatus.FINISHED)

    def is_terminal_state(self) -> bool:
        return self.is_globally_terminal_state() or self is JobStatus.SUSPENDED


class JobID(str):
    """32 hexadecimal digits."""


class JobExecutionResult:
    """A job that has finished."""

    def __init__(self, job: _engine.Job) -> None:
        self._job = job

    def get_job_id(self) -> JobID:
        return JobID(self._job.id)

    def get_net_runtime(self) -> int:
        """In milliseconds. It is 0 for a job on a Flink cluster."""
        return self._job.runtime_millis() or 0


class CompletableFuture(Generic[T]):
    """A value that may have yet to come."""

    def __init__(self, result: Callable[[], T], done: Callable[[], bool] = lambda: True) -> None:
        self._result = result
        self._done = done

    def done(self) -> bool:
        return self._done()

    def result(self) -> T:
        """Waits for the value, or raises why there is none."""
        return self._result()

    def exception(self) -> Error | None:
        """Why there is no value, if that is known by now."""
        try:
            if self.done():
                self.result()
        except Error as error:
            return error
        return None


class JobClient:
    """A job that has been submitted. It goes on when this is dropped."""

    def __init__(self, job: _engine.Job) -> None:
        self._job = job

    def get_job_id(self) -> JobID:
        return JobID(self._job.id)

    def get_job_name(self) -> str:
        """The name that it was given when it was submitted. PyFlink lacks this."""
        return self._job.name

    def get_job_status(self) -> CompletableFuture[JobStatus]:
        status = JobStatus(self._job.status())
        return CompletableFuture(lambda: status)

    def get_job_execution_result(self) -> CompletableFuture[JobExecutionResult]:
        """Its end. The result raises the cause if the job has failed or been cancelled."""

        def result() -> JobExecutionResult:
            wait_for(self._job)
            return JobExecutionResult(self._job)

        return CompletableFuture(result, self._has_ended)

    def cancel(self) -> CompletableFuture[None]:
        """Has the job end now, and publish nothing more."""
        self._job.cancel()
        return CompletableFuture(self._wait_unless_failed, self._has_ended)

    def stop(self) -> CompletableFuture[None]:
        """Has the job end cleanly, with a last checkpoint if it takes any, as `STOP JOB` does. PyFlink lacks this."""
        self._job.stop()
        return CompletableFuture(self._wait_unless_failed, self._has_ended)

    def stop_with_savepoint(
        self, advance_to_end_of_event_time: bool, savepoint_directory: str | PathLike[str] | None = None
    ) -> CompletableFuture[str]:
        """Stops the job, and gives the folder of its state. This returns once that is whole."""
        path = self._job.savepoint(savepoint_directory, True, advance_to_end_of_event_time)
        return CompletableFuture(lambda: path)

    def trigger_savepoint(self, savepoint_directory: str | PathLike[str] | None = None) -> CompletableFuture[str]:
        """Takes a savepoint while the job goes on, and gives its folder. This returns once that is whole."""
        path = self._job.savepoint(savepoint_directory, False, False)
        return CompletableFuture(lambda: path)

    def _has_ended(self) -> bool:
        return self.get_job_status().result().is_terminal_state()

    def _wait_unless_failed(self) -> None:
        with contextlib.suppress(CancelledError):
            self._job.wait()

    def __repr__(self) -> str:
        return f"<JobClient {self._job.name!r} {self._job.id} {self._job.status()}>"


def wait_for(job: _engine.Job, seconds: float | None = None) -> bool:
    """Whether `job` has ended within `seconds`. Ctrl-C stops it, as it does in the `tamias` command."""
    try:
        return job.wait(seconds)
    except KeyboardInterrupt:
        job.stop()
        with contextlib.suppress(Error):
            job.wait(INTERRUPT_SECONDS)
        raise

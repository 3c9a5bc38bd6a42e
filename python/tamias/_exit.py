"""Ends the jobs that still run when the interpreter does. Their threads call Python, so they must not outlive it."""

from __future__ import annotations

import atexit
import os
import sys
import time

from tamias import _engine
from tamias.errors import CancelledError, Error

# How long jobs may take over a last checkpoint, and then over being cancelled.
STOP_SECONDS = 60
CANCEL_SECONDS = 5


def end_jobs() -> None:
    jobs = _engine.live_jobs()
    for job in jobs:
        if job.is_query():
            job.cancel()
            continue
        if job.is_bounded():
            warn(f"job `{job.name}` is stopped before its end, as Python is ending; call wait() on its result")
        job.stop()
    try:
        wait_for([job for job in jobs if not job.is_query()], STOP_SECONDS)
        for job in jobs:
            if not job.is_query() and job.status() in ("RUNNING", "RESTARTING"):
                warn(
                    f"job `{job.name}` has not stopped within {STOP_SECONDS} s, and is cancelled; what it has not published is lost"
                )
            job.cancel()
        wait_for(jobs, CANCEL_SECONDS)
    except KeyboardInterrupt:
        leave(130)
    if not _engine.leave_interpreter(1):
        warn("a Python function of a job does not return, so the process ends without waiting for it")
        leave(1)


def wait_for(jobs: list[_engine.Job], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for job in jobs:
        try:
            job.wait(deadline - time.monotonic())
        except CancelledError:
            pass
        except Error as error:
            warn(str(error))


def warn(message: str) -> None:
    import logging

    logging.getLogger("tamias").warning("%s", message)


def leave(status: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()
    os._exit(status)


def install() -> None:
    atexit.register(end_jobs)
    os.register_at_fork(after_in_child=_engine.forget_other_threads)

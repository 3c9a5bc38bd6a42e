"""Where PyFlink has `JobStatus`."""

from tamias.common.job_client import JobStatus

__all__ = ["JobStatus"]

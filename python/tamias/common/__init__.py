"""What `pyflink.common` has for programs in SQL."""

from tamias import _refusals
from tamias.common.configuration import Configuration
from tamias.common.job_client import CompletableFuture, JobClient, JobExecutionResult, JobID, JobStatus
from tamias.common.types import Row, RowKind

__all__ = ["CompletableFuture", "Configuration", "JobClient", "JobExecutionResult", "JobID", "JobStatus", "Row", "RowKind"]

_REFUSED = _refusals.helps(
    data_stream="Duration Encoder Instant RestartStrategies SimpleStringSchema Time TypeInformation Types WatermarkStrategy"
)


def __getattr__(name: str) -> _refusals.Refused:
    return _refusals.stand_in(__name__, name, _REFUSED.get(name))

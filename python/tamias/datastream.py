"""The `StreamExecutionEnvironment` beneath a `StreamTableEnvironment`. The DataStream API itself is refused."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

from tamias import _engine, _refusals
from tamias.common import Configuration, JobClient, JobExecutionResult

__all__ = ["CheckpointingMode", "RuntimeExecutionMode", "StreamExecutionEnvironment"]

_REFUSED = _refusals.helps(
    data_stream="add_source create_input from_collection from_sequence from_source read_text_file get_execution_plan",
) | dict.fromkeys(
    ["get_checkpoint_config", "get_config", "set_default_savepoint_directory", "set_max_parallelism", "add_python_file", "add_jars"],
    "set its option, by configure() or by the table environment's get_config().set",
)


class RuntimeExecutionMode(Enum):
    STREAMING = "streaming"
    BATCH = "batch"


class CheckpointingMode(Enum):
    EXACTLY_ONCE = "EXACTLY_ONCE"
    AT_LEAST_ONCE = "AT_LEAST_ONCE"


class StreamExecutionEnvironment:
    """Options that lie beneath those of its table environments, and the job that their statement sets attach to."""

    def __init__(self) -> None:
        self._native = _engine.StreamEnvironment()

    @staticmethod
    def get_execution_environment(configuration: Configuration | None = None) -> StreamExecutionEnvironment:
        environment = StreamExecutionEnvironment()
        environment.configure(configuration or Configuration())
        return environment

    def configure(self, configuration: Configuration) -> None:
        for key, value in configuration.to_dict().items():
            self._set(key, value)

    def set_parallelism(self, parallelism: int) -> StreamExecutionEnvironment:
        return self._set("parallelism.default", str(parallelism))

    def set_runtime_mode(self, execution_mode: RuntimeExecutionMode) -> StreamExecutionEnvironment:
        return self._set("execution.runtime-mode", execution_mode.value)

    def enable_checkpointing(self, interval: int, mode: CheckpointingMode | None = None) -> StreamExecutionEnvironment:
        """`interval` is in milliseconds."""
        if mode is not None:
            self._set("execution.checkpointing.mode", mode.value)
        return self._set("execution.checkpointing.interval", f"{interval} ms")

    def execute(self, job_name: str | None = None) -> JobExecutionResult:
        """Runs what `StatementSet.attach_as_datastream` has attached as one job, and waits for its end.

        With nothing attached it is an error, as in Flink: the jobs of `execute_sql` are running already.
        """
        return self.execute_async(job_name).get_job_execution_result().result()

    def execute_async(self, job_name: str | None = None) -> JobClient:
        return JobClient(self._native.execute(job_name or ""))

    def _set(self, key: str, value: str) -> StreamExecutionEnvironment:
        self._native.set_option(key, value)
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> None:
            raise _refusals.missing_attribute(self, name, _REFUSED)


def __getattr__(name: str) -> _refusals.Refused:
    return _refusals.stand_in(__name__, name, _refusals.NO_DATA_STREAM)

"""The `StreamExecutionEnvironment` beneath a `StreamTableEnvironment`. The DataStream API itself is refused."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

from tamias import _engine, _refusals
from tamias.common import Configuration, JobClient, JobExecutionResult

__all__ = [
    "CheckpointConfig",
    "CheckpointingMode",
    "ExternalizedCheckpointRetention",
    "RuntimeExecutionMode",
    "StreamExecutionEnvironment",
]

_REFUSED = _refusals.helps(
    data_stream="""add_source create_input from_collection from_sequence from_source get_config get_execution_plan read_text_file
    register_cached_file register_slot_sharing_group"""
) | {
    "add_classpaths": "use add_jars",
    "add_python_archive": "functions run in this Python, so install what they need in it",
    "add_python_file": "call it on the table environment",
    "set_python_requirements": "functions run in this Python, so install what they need in it",
}


class RuntimeExecutionMode(Enum):
    STREAMING = "streaming"
    BATCH = "batch"


class CheckpointingMode(Enum):
    EXACTLY_ONCE = "EXACTLY_ONCE"
    AT_LEAST_ONCE = "AT_LEAST_ONCE"


class ExternalizedCheckpointRetention(Enum):
    DELETE_ON_CANCELLATION = "DELETE_ON_CANCELLATION"
    RETAIN_ON_CANCELLATION = "RETAIN_ON_CANCELLATION"
    NO_EXTERNALIZED_CHECKPOINTS = "NO_EXTERNALIZED_CHECKPOINTS"


class CheckpointConfig:
    """Sets the options under `execution.checkpointing`. Its times are in milliseconds."""

    def __init__(self, native: _engine.StreamEnvironment) -> None:
        self._native = native

    def set_checkpointing_mode(self, checkpointing_mode: CheckpointingMode) -> CheckpointConfig:
        return self._set("mode", checkpointing_mode.value)

    def set_checkpoint_interval(self, checkpoint_interval: int) -> CheckpointConfig:
        return self._set("interval", f"{checkpoint_interval} ms")

    def set_checkpoint_timeout(self, checkpoint_timeout: int) -> CheckpointConfig:
        return self._set("timeout", f"{checkpoint_timeout} ms")

    def set_min_pause_between_checkpoints(self, min_pause_between_checkpoints: int) -> CheckpointConfig:
        return self._set("min-pause", f"{min_pause_between_checkpoints} ms")

    def set_max_concurrent_checkpoints(self, max_concurrent_checkpoints: int) -> CheckpointConfig:
        return self._set("max-concurrent-checkpoints", str(max_concurrent_checkpoints))

    def set_tolerable_checkpoint_failure_number(self, tolerable_checkpoint_failure_number: int) -> CheckpointConfig:
        return self._set("tolerable-failed-checkpoints", str(tolerable_checkpoint_failure_number))

    def set_externalized_checkpoint_retention(self, retention_mode: ExternalizedCheckpointRetention) -> CheckpointConfig:
        return self._set("externalized-checkpoint-retention", retention_mode.value)

    def enable_unaligned_checkpoints(self, enabled: bool = True) -> CheckpointConfig:
        return self._set("unaligned.enabled", str(enabled).lower())

    def _set(self, name: str, value: str) -> CheckpointConfig:
        self._native.set_option(f"execution.checkpointing.{name}", value)
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> None:
            is_pyflinks = name.startswith(("get_", "set_", "is_", "disable_"))
            help = "use the table environment's get_config(), with the option under `execution.checkpointing`"
            raise _refusals.missing_attribute(self, name, {name: help} if is_pyflinks else {})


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

    def get_parallelism(self) -> int:
        """It is -1 unless it has been set."""
        return int(self._native.option("parallelism.default") or -1)

    def set_max_parallelism(self, max_parallelism: int) -> StreamExecutionEnvironment:
        return self._set("pipeline.max-parallelism", str(max_parallelism))

    def set_buffer_timeout(self, timeout_millis: int) -> StreamExecutionEnvironment:
        return self._set("execution.buffer-timeout.interval", f"{timeout_millis} ms")

    def disable_operator_chaining(self) -> StreamExecutionEnvironment:
        return self._set("pipeline.operator-chaining.enabled", "false")

    def set_runtime_mode(self, execution_mode: RuntimeExecutionMode) -> StreamExecutionEnvironment:
        return self._set("execution.runtime-mode", execution_mode.value)

    def enable_checkpointing(self, interval: int, mode: CheckpointingMode | None = None) -> StreamExecutionEnvironment:
        """`interval` is in milliseconds."""
        self.get_checkpoint_config().set_checkpoint_interval(interval)
        if mode is not None:
            self.get_checkpoint_config().set_checkpointing_mode(mode)
        return self

    def get_checkpoint_config(self) -> CheckpointConfig:
        return CheckpointConfig(self._native)

    def set_default_savepoint_directory(self, directory: str) -> StreamExecutionEnvironment:
        return self._set("execution.checkpointing.savepoint-dir", directory)

    def add_jars(self, *jars_path: str) -> None:
        """They are for Java functions, and for a Flink cluster. A connector here needs no jar."""
        self._set("pipeline.jars", ";".join(filter(None, [self._native.option("pipeline.jars"), *jars_path])))

    def set_python_executable(self, python_exec: str) -> None:
        self._set("python.executable", python_exec)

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

"""What a statement answers."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from tamias import _engine
from tamias.common import JobClient, Row
from tamias.common.job_client import wait_for
from tamias.errors import CancelledError
from tamias.table import _frames
from tamias.table.table_schema import ResolvedSchema, TableSchema

__all__ = ["CloseableIterator", "ResultKind", "TableResult"]


class ResultKind(IntEnum):
    """Whether a result holds more than `OK`."""

    SUCCESS = 0
    SUCCESS_WITH_CONTENT = 1


class TableResult:
    """A statement's rows, and for a query or an `INSERT` its job.

    A query's rows can be read once. Its job goes only as fast as they are, and is cancelled if they are dropped unread.
    """

    def __init__(self, answer: _engine.Answer) -> None:
        self._answer = answer

    def get_job_client(self) -> JobClient | None:
        job = self._answer.job()
        return None if job is None else JobClient(job)

    def wait(self, timeout_ms: int | None = None) -> None:
        """Waits for the job of an `INSERT` to end, and raises the cause if it fails. For any other statement it returns at once.

        After `timeout_ms` it raises `TimeoutError`, and the job goes on.
        """
        job = self._answer.job()
        if job is None or self._answer.is_query:
            return
        if not wait_for(job, None if timeout_ms is None else timeout_ms / 1000):
            raise TimeoutError(f"job `{job.name}` has not ended within {timeout_ms} ms")

    def collect(self) -> CloseableIterator:
        """Its changes, as they come. `Row.get_row_kind` tells an insert from an update and a delete."""
        return CloseableIterator(self._answer)

    def print(self) -> None:
        """Prints its changes as Flink's tableau, as they come."""
        self._answer.print()

    def to_pandas(self) -> Any:
        """A `DataFrame` of the rows that are left at its end, with all updates applied."""
        return _frames.data_frame(self._answer.stream(False, False).gathered())

    def to_arrow(self) -> Any:
        """The same rows as a `pyarrow.Table`."""
        return _frames.arrow_table(self._answer.stream(True, False).gathered())

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        """The same rows for Polars, DuckDB and any other reader of Arrow. Those of a query that only appends come as they are made."""
        return self._answer.stream(True, False).__arrow_c_stream__(requested_schema)

    def arrow_changes(self) -> _engine.ArrowStream:
        """Its changes as they come, for any reader of Arrow. A first column `op` holds `+I`, `-U`, `+U` or `-D`."""
        return self._answer.stream(True, True)

    def get_result_kind(self) -> ResultKind:
        return ResultKind(self._answer.has_content)

    def get_table_schema(self) -> TableSchema:
        return TableSchema(self._answer.row_type())

    def get_resolved_schema(self) -> ResolvedSchema:
        return ResolvedSchema(self._answer.row_type())

    def _ipython_display_(self) -> None:
        from tamias.table import _notebook

        _notebook.show(self._answer)

    def __repr__(self) -> str:
        return f"<TableResult ({', '.join(map(str, self._answer.row_type()))})>"


class CloseableIterator(Iterator[Row]):
    """The changes of a result. Closing it, dropping it, or Ctrl-C while it waits, cancels their query."""

    def __init__(self, answer: _engine.Answer) -> None:
        self._job = answer.job() if answer.is_query else None
        self._reader: _engine.RowReader | None = answer.rows()
        self._rows: collections.deque[Row] = collections.deque()

    def __next__(self) -> Row:
        while not self._rows:
            reader = self._reader
            try:
                batch = None if reader is None else reader.next_batch()
            except CancelledError:
                # Another thread may have closed it.
                if self._reader is not None:
                    raise
                batch = None
            except BaseException:
                self.close()
                raise
            if batch is None:
                raise StopIteration
            self._rows.extend(batch)
        return self._rows.popleft()

    def next(self) -> Row:
        return self.__next__()

    def close(self) -> None:
        self._reader = None
        self._rows.clear()
        if self._job is not None:
            self._job.cancel()

    def __enter__(self) -> CloseableIterator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

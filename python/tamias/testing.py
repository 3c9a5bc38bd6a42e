"""The job tests of `tamias test`, for pytest or any other framework.

A script runs unchanged, on the rows that a test gives it. Its tables are in memory, and its clock stands still until the test moves it.
"""

from __future__ import annotations

import base64
import datetime
import decimal
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tamias import _engine
from tamias.common import Row, RowKind
from tamias.common.configuration import option_text
from tamias.table.udf import UserDefinedFunction, UserDefinedFunctionWrapper, wrapped

__all__ = ["JobTest"]


class JobTest:
    """The jobs of some scripts, which are files that run one after the other, and then of any `sql`.

    `variables` fill `${NAME}`, `env` fills `${env:NAME}`, and `options` are set as `-D` does. The time zone is UTC unless an option
    says otherwise. A table is named by as much of the end of its full name as tells it apart, and the results of the scripts'
    queries are `query-1`, `query-2` and so on.
    """

    def __init__(
        self,
        *scripts: str | os.PathLike[str],
        sql: str | None = None,
        variables: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        options: Mapping[str, object] | None = None,
        functions: Mapping[str, UserDefinedFunctionWrapper | UserDefinedFunction] | None = None,
        clock: datetime.datetime | str | None = None,
    ) -> None:
        texts = [(key, option_text(value)) for key, value in (options or {}).items()]
        self._test = _engine.TestSession(texts, list((variables or {}).items()), dict(env or {}))
        for name, function in (functions or {}).items():
            self._test.create_function(name, wrapped(function))
        if clock is not None:
            self.clock(clock)
        for script in scripts:
            self._test.execute_script(Path(script).read_text(encoding="utf-8-sig"), f"`{script}`")
        if sql is not None:
            self._test.execute_script(sql, "the test's SQL")

    def given(self, table: str, rows: Iterable[Mapping[str, Any] | Row]) -> JobTest:
        """Has the jobs read `rows`, and returns once all that follows from them has happened.

        Each is a dict, or a `Row` with names and of any kind. A column that is left out is NULL.
        """
        changes = [_change(row) for row in rows]
        columns = list(dict.fromkeys(name for _, values in changes for name in values))
        self._test.add_rows(
            table, columns, [(kind.value, [_cell(values.get(name)) for name in columns]) for kind, values in changes]
        )
        return self

    def given_file(self, table: str, path: str | os.PathLike[str], format: str | None = None) -> JobTest:
        """The same for a file, which is in the table's own format unless its extension or `format` says otherwise."""
        self._test.add_file(table, path, format)
        return self

    def watermark(self, table: str, to: datetime.datetime | str) -> JobTest:
        """Moves the watermark of a table forward."""
        self._test.advance_watermark(table, str(to))
        return self

    def clock(self, to: datetime.timedelta | datetime.datetime | str) -> JobTest:
        """Moves processing time by a `timedelta`, or to a timestamp. It starts at 2026-01-01 00:00:00 UTC."""
        if isinstance(to, datetime.timedelta):
            self._test.advance_clock(to)
        else:
            self._test.set_clock(str(to))
        return self

    def end_input(self) -> JobTest:
        """Ends all input. The windows that are still open are emitted, and the jobs in batch mode run."""
        self._test.end_input()
        return self

    def rows(self, table: str) -> list[dict[str, Any]]:
        """The rows that a table holds now, oldest first."""
        return [row.as_dict(recursive=True) for row in self._test.written(table, False)]

    def changes(self, table: str) -> list[tuple[str, dict[str, Any]]]:
        """All changes that have been written to a table, in order, each after its kind: `+I`, `-U`, `+U` or `-D`."""
        return [(str(row.get_row_kind()), row.as_dict(recursive=True)) for row in self._test.written(table, True)]


def _change(row: Mapping[str, Any] | Row) -> tuple[RowKind, Mapping[str, Any]]:
    if isinstance(row, Row):
        return row.get_row_kind(), row.as_dict()
    if not isinstance(row, Mapping):
        raise TypeError(f"a test's row must be a dict, or a Row with names, and not {row!r}")
    return RowKind.INSERT, row


def _cell(value: object) -> str | None:
    """A value as a test file spells it, which for a nested one is JSON."""
    if value is None or isinstance(value, str):
        return value
    plain = _as_json(value)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _as_json(value: object) -> Any:
    if isinstance(value, Row):
        return _as_json(value.as_dict())
    if isinstance(value, Mapping):
        return {_cell(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_json(element) for element in value]
    if isinstance(value, (bytes, bytearray)):
        return base64.b64encode(value).decode()
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    return str(value) if isinstance(value, (datetime.date, datetime.time)) else value

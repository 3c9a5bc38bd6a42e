"""A query as a value."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Any

from tamias import _engine, _refusals
from tamias.table import _frames
from tamias.table.table_result import TableResult
from tamias.table.table_schema import ResolvedSchema, TableSchema

if TYPE_CHECKING:
    from tamias.table.table_environment import TableEnvironment

__all__ = ["ExplainDetail", "Table"]

_REFUSED = _refusals.helps(
    sql="""add_columns add_or_replace_columns aggregate alias distinct drop_columns fetch filter flat_aggregate flat_map from_changelog
    full_outer_join group_by insert_into intersect intersect_all join join_lateral left_outer_join left_outer_join_lateral limit map minus
    minus_all offset order_by over_window rename_columns right_outer_join select to_changelog union union_all where window"""
)


class ExplainDetail(Enum):
    """What `explain` may add."""

    ESTIMATED_COST = 0
    CHANGELOG_MODE = 1
    JSON_EXECUTION_PLAN = 2
    PLAN_ADVICE = 3


class Table:
    """A query that has been checked. Nothing runs until its rows are asked for, and each asking runs it anew.

    It goes on reading the tables and views that it was made from, also once they have been dropped or replaced.
    """

    def __init__(self, query: _engine.Query, environment: TableEnvironment) -> None:
        self._query = query
        self._environment = environment
        self._view_names: dict[tuple[str, str], str] = {}

    def execute(self) -> TableResult:
        """Starts a job whose rows the result gives."""
        return TableResult(self._query.execute())

    def execute_insert(self, table_path_or_descriptor: str, overwrite: bool = False) -> TableResult:
        """Starts a job that writes the rows to the table of that name, and returns at once."""
        return TableResult(self._query.execute_insert(table_path_or_descriptor, overwrite))

    def to_pandas(self) -> Any:
        """A `DataFrame` of the rows that are left at the query's end, with all updates applied."""
        return _frames.data_frame(self._query.stream(False).gathered())

    def to_arrow(self) -> Any:
        """The same rows as a `pyarrow.Table`. PyFlink lacks this."""
        return _frames.arrow_table(self._query.stream(True).gathered())

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        """The same rows for Polars, DuckDB and any other reader of Arrow. Those of a query that only appends come as they are made."""
        return self._query.stream(True).__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> Any:
        return self._query.stream(True).__arrow_c_schema__()

    def get_schema(self) -> TableSchema:
        return TableSchema(self._query.row_type())

    def get_resolved_schema(self) -> ResolvedSchema:
        return ResolvedSchema(self._query.row_type())

    def print_schema(self) -> None:
        print(self.get_resolved_schema())

    def explain(self, *extra_details: ExplainDetail) -> str:
        """The operators, chains and changelog modes of its job."""
        if extra_details:
            return self._environment.explain_sql(f"SELECT * FROM {self}", *extra_details)
        return self._query.explain()

    def print_explain(self, *extra_details: ExplainDetail) -> None:
        print(self.explain(*extra_details))

    def __str__(self) -> str:
        """The name of a temporary view of it, so that `f"SELECT * FROM {table}"` reads it."""
        database = (self._environment.get_current_catalog(), self._environment.get_current_database())
        if database not in self._view_names or self._view_names[database] not in self._environment.list_views():
            self._view_names[database] = self._environment._create_unnamed_view(self)
        return self._view_names[database]

    def __repr__(self) -> str:
        return f"<Table ({', '.join(map(str, self._query.row_type()))})>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> None:
            columns = () if name.startswith("_") else self._query.row_type().field_names()
            raise _refusals.missing_attribute(self, name, dict.fromkeys(columns, _refusals.USE_SQL) | _REFUSED)


def query_of(table: Table) -> _engine.Query:
    if not isinstance(table, Table):
        raise TypeError(f"a Table is needed, and not a {type(table).__name__}; from_pandas and from_arrow make one of other data")
    return table._query

"""Several `INSERT`s as one job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tamias import _engine, _refusals
from tamias.table.table import ExplainDetail, Table, query_of
from tamias.table.table_result import TableResult

__all__ = ["StatementSet"]

_REFUSED = _refusals.helps(ddl="compile_plan") | {"add": "use add_insert or add_insert_sql"}


class StatementSet:
    """`INSERT`s that run as one job, and share the sources and sub-queries that they have in common."""

    def __init__(self, statements: _engine.Statements) -> None:
        self._statements = statements

    def add_insert_sql(self, stmt: str) -> StatementSet:
        self._statements.add_insert_sql(stmt)
        return self

    def add_insert(self, target_path_or_descriptor: str, table: Table, overwrite: bool = False) -> StatementSet:
        self._statements.add_insert(target_path_or_descriptor, query_of(table), overwrite)
        return self

    def execute(self) -> TableResult:
        """Starts its job, and empties the set."""
        return TableResult(self._statements.execute())

    def attach_as_datastream(self) -> None:
        """Leaves its `INSERT`s for `StreamExecutionEnvironment.execute` to run, and empties the set."""
        self._statements.attach()

    def explain(self, *extra_details: ExplainDetail) -> str:
        """The operators, chains and changelog modes of its job."""
        for detail in extra_details:
            if detail is not ExplainDetail.CHANGELOG_MODE:
                raise _refusals.refusal(
                    f"{detail.name} for a StatementSet", f"execute `EXPLAIN {detail.name} STATEMENT SET BEGIN .. END`"
                )
        return self._statements.explain()

    def print_explain(self, *extra_details: ExplainDetail) -> None:
        print(self.explain(*extra_details))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> None:
            raise _refusals.missing_attribute(self, name, _REFUSED)

"""Sessions: where statements, data and functions come in."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tamias import _engine, _exit, _refusals
from tamias.common import Configuration
from tamias.datastream import StreamExecutionEnvironment
from tamias.errors import SqlError
from tamias.table import _frames, _schemas
from tamias.table.environment_settings import EnvironmentSettings
from tamias.table.statement_set import StatementSet
from tamias.table.table import ExplainDetail, Table, query_of
from tamias.table.table_config import TableConfig
from tamias.table.table_result import TableResult
from tamias.table.types import DataTypes, RowField, RowType, quoted
from tamias.table.udf import UserDefinedFunction, UserDefinedFunctionWrapper, wrapped

__all__ = ["StreamTableEnvironment", "TableEnvironment"]

_REFUSED = _refusals.helps(
    ddl="""compile_plan_sql create_catalog create_model create_table create_temporary_model create_temporary_table create_view drop_model
    drop_temporary_model execute_plan from_descriptor get_catalog list_full_modules list_materialized_tables list_models
    list_temporary_models list_temporary_tables list_temporary_views load_module load_plan register_catalog unload_module use_modules""",
    data_stream="from_changelog_stream from_data_stream to_append_stream to_changelog_stream to_data_stream to_retract_stream",
) | dict.fromkeys(
    ["add_python_archive", "set_python_requirements"], "functions run in this Python, so install what they need in it"
)

# All sessions share the numbers, so that none takes the name of another's table for one of its own.
_unnamed_views = itertools.count()

_exit.install()


class TableEnvironment:
    """A session, with its options and its place in the catalogs. Threads may share it.

    Its jobs run on threads of this process, and are stopped when Python ends, so call `wait()` on the result of an `INSERT`.
    """

    def __init__(self, settings: EnvironmentSettings, stream: StreamExecutionEnvironment | None = None) -> None:
        self._session = _engine.Session(
            settings._options(),
            settings.get_built_in_catalog_name(),
            settings.get_built_in_database_name(),
            None if stream is None else stream._native,
        )

    @staticmethod
    def create(environment_settings: EnvironmentSettings | Configuration) -> TableEnvironment:
        return TableEnvironment(_settings_of(environment_settings))

    def get_config(self) -> TableConfig:
        return TableConfig(self._session)

    # Statements

    def execute_sql(self, stmt: str) -> TableResult:
        """Executes one statement.

        A query starts a job whose rows the result gives. An `INSERT` starts a job and returns at once, unless `table.dml-sync` is set.
        Anything else has taken effect when this returns.
        """
        return TableResult(self._session.execute_sql(stmt))

    def sql_query(self, query: str) -> Table:
        """Checks a query, and gives it as a `Table`."""
        return Table(self._session.sql_query(query), self)

    def explain_sql(self, stmt: str, *extra_details: ExplainDetail) -> str:
        """The operators, chains and changelog modes of a query or an `INSERT`."""
        if extra_details:
            return self._texts(f"EXPLAIN {', '.join(detail.name for detail in extra_details)}\n{stmt}")[0]
        return self._session.explain_sql(stmt)

    def create_statement_set(self) -> StatementSet:
        return StatementSet(self._session.statements())

    # Tables. Where one is made of Python's data, `declare` is what CREATE TABLE would list after its columns: computed columns,
    # a watermark and a key.

    def from_path(self, path: str) -> Table:
        """All rows of the table or the view whose name is `path`, as SQL writes that."""
        return Table(self._session.table_at(path), self)

    def from_elements(
        self,
        elements: Iterable[object],
        schema: _schemas.Schema = None,
        verify_schema: bool = True,
        *,
        declare: str | None = None,
    ) -> Table:
        """A table of tuples, lists, dicts or `Row`s. Their values are always checked against the schema."""
        rows = list(elements)
        columns = _schemas.declared(schema)
        if columns is None:
            own = _schemas.inferred(rows)
            names = own.field_names()
            # As in PyFlink, a list of the names that the rows have already renames nothing, whatever its order.
            is_redundant = set(schema or ()) <= set(names)
            columns = own if is_redundant else _schemas.resolved(schema, lambda: own)
            _schemas.check_known(columns)
            if columns.field_names() != names:
                rows = [row if isinstance(row, (tuple, list)) else _schemas.in_order(row, names) for row in rows]
        return Table(self._session.table_of_rows(rows, str(columns), declare), self)

    def from_pandas(self, pdf: Any, schema: _schemas.Schema = None, splits_num: int = 1, *, declare: str | None = None) -> Table:
        """A table of a `DataFrame`'s columns, without its index. NaN is NULL. One task reads it, whatever `splits_num` is."""
        if not isinstance(pdf, _frames.library("pandas").DataFrame):
            raise TypeError(
                f"from_pandas takes a pandas DataFrame, and not a {type(pdf)}; from_arrow takes those of other libraries"
            )
        if not _schemas.gives_types(schema):
            return self.from_arrow(_frames.arrow_of_pandas(pdf), schema, declare=declare)
        columns = _schemas.resolved(schema, lambda: RowType(RowField(str(name), DataTypes.NULL()) for name in pdf.columns))
        if len(_schemas.check_known(columns)) != pdf.shape[1]:
            raise ValueError(f"the schema has {len(columns)} columns, but the data has {pdf.shape[1]}")
        if set(columns.field_names()) == set(pdf.columns):
            pdf = pdf[columns.field_names()]
        values = [_frames.engine_column(pdf.iloc[:, position]) for position in range(len(columns))]
        return Table(self._session.table_of_columns(values, str(columns), declare), self)

    def from_arrow(self, data: object, schema: _schemas.Schema = None, *, declare: str | None = None) -> Table:
        """A table of anything with `__arrow_c_stream__`, as those of pyarrow, Polars and DuckDB have. PyFlink lacks this.

        The stream is read to its end now, and its buffers are kept rather than copied.
        """
        if not hasattr(data, "__arrow_c_stream__"):
            raise TypeError(f"from_arrow takes an object with __arrow_c_stream__, and not a {type(data).__name__}")

        def schema_for(own: RowType) -> str:
            return str(_schemas.check_known(_schemas.resolved(schema, lambda: own)))

        return Table(self._session.table_of_stream(data, schema_for, _schemas.declared(schema) is not None, declare), self)

    def from_iterator(
        self,
        source: Iterable[object] | Callable[[], Iterable[object]],
        schema: RowType | str,
        *,
        declare: str | None = None,
        changelog: bool = False,
    ) -> Table:
        """An unbounded table of what `source` yields: rows, or whole tables of Arrow. It ends if the iterator does. PyFlink lacks this.

        An iterator can be read by one job. A function is called for a new iterator by each. With `changelog`, `Row`s may be of any kind.
        """
        from tamias.table._feed import Feed

        columns = _schemas.declared(schema)
        if columns is None:
            raise TypeError('from_iterator needs the names and the types of its columns, as in "id INT, name STRING"')
        if not isinstance(source, Iterable) and not callable(source):
            raise TypeError(f"from_iterator takes an iterable, or a function that gives one, and not a {type(source).__name__}")
        return Table(self._session.table_of_feed(Feed(source), str(columns), declare, changelog), self)

    def create_temporary_view(self, view_path: str, table_or_data_stream: Table) -> None:
        self._session.create_temporary_view(view_path, query_of(table_or_data_stream))

    def drop_temporary_view(self, view_path: str) -> bool:
        """Returns whether there was one, as the other `drop` methods do."""
        return self._drop("TEMPORARY VIEW", view_path)

    def drop_temporary_table(self, table_path: str) -> bool:
        return self._drop("TEMPORARY TABLE", table_path)

    def drop_view(self, view_path: str, ignore_if_not_exists: bool = True) -> bool:
        return self._drop("VIEW", view_path, ignore_if_not_exists)

    def drop_table(self, table_path: str, ignore_if_not_exists: bool = True) -> bool:
        return self._drop("TABLE", table_path, ignore_if_not_exists)

    # Functions

    def create_temporary_system_function(self, name: str, function: UserDefinedFunctionWrapper | UserDefinedFunction) -> None:
        """Makes a function callable as `name` from any database. It hides a built-in one of that name."""
        self._session.create_function(name, True, wrapped(function))

    def create_temporary_function(self, path: str, function: UserDefinedFunctionWrapper | UserDefinedFunction) -> None:
        """Adds a function to the current database, or to the one in `path`."""
        self._session.create_function(path, False, wrapped(function))

    def create_java_temporary_system_function(self, name: str, function_class_name: str) -> None:
        self.execute_sql(f"CREATE TEMPORARY SYSTEM FUNCTION {quoted(name)} AS {_literal(function_class_name)}")

    def create_java_temporary_function(self, path: str, function_class_name: str) -> None:
        self.execute_sql(f"CREATE TEMPORARY FUNCTION {_engine.quote_path(path)} AS {_literal(function_class_name)}")

    def create_java_function(self, path: str, function_class_name: str, ignore_if_exists: bool | None = None) -> None:
        condition = "IF NOT EXISTS " if ignore_if_exists else ""
        self.execute_sql(f"CREATE FUNCTION {condition}{_engine.quote_path(path)} AS {_literal(function_class_name)}")

    def drop_temporary_system_function(self, name: str) -> bool:
        return self._drop("TEMPORARY SYSTEM FUNCTION", quoted(name))

    def drop_temporary_function(self, path: str) -> bool:
        return self._drop("TEMPORARY FUNCTION", path)

    def drop_function(self, path: str) -> bool:
        return self._drop("FUNCTION", path)

    def add_python_file(self, file_path: str | os.PathLike[str]) -> None:
        """Lets functions import a module, or the modules of a folder or an archive."""
        path = os.path.abspath(file_path)
        os.stat(path)
        known = self.get_config().get("python.files")
        self.get_config().set("python.files", f"{known},{path}" if known else path)
        folder = os.path.dirname(path) if path.endswith(".py") else path
        if folder not in sys.path:
            sys.path.append(folder)

    # Catalogs

    def get_current_catalog(self) -> str:
        return self._texts("SHOW CURRENT CATALOG")[0]

    def get_current_database(self) -> str:
        return self._texts("SHOW CURRENT DATABASE")[0]

    def use_catalog(self, catalog_name: str) -> None:
        self.execute_sql(f"USE CATALOG {quoted(catalog_name)}")

    def use_database(self, database_name: str) -> None:
        self.execute_sql(f"USE {quoted(database_name)}")

    def list_catalogs(self) -> list[str]:
        return self._texts("SHOW CATALOGS")

    def list_databases(self) -> list[str]:
        return self._texts("SHOW DATABASES")

    def list_tables(self) -> list[str]:
        """The tables and the views of the current database."""
        return self._texts("SHOW TABLES")

    def list_views(self) -> list[str]:
        return self._texts("SHOW VIEWS")

    def list_functions(self) -> list[str]:
        return self._texts("SHOW FUNCTIONS")

    def list_user_defined_functions(self) -> list[str]:
        return self._texts("SHOW USER FUNCTIONS")

    def list_modules(self) -> list[str]:
        return self._texts("SHOW MODULES")

    def _texts(self, statement: str) -> list[str]:
        return [row[0] for row in self.execute_sql(statement).collect()]

    def _drop(self, kind: str, path: str, may_be_missing: bool = True) -> bool:
        name = _engine.quote_path(path)
        try:
            self.execute_sql(f"DROP {kind} {name}")
        except SqlError:
            if not may_be_missing:
                raise
            # This fails again unless the only fault was that nothing has the name.
            self.execute_sql(f"DROP {kind} IF EXISTS {name}")
            return False
        return True

    def _create_unnamed_view(self, table: Table) -> str:
        name = f"UnnamedTable${next(_unnamed_views)}"
        self.create_temporary_view(name, table)
        return name

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> None:
            raise _refusals.missing_attribute(self, name, _REFUSED)


class StreamTableEnvironment(TableEnvironment):
    """A session whose options lie on top of those of a `StreamExecutionEnvironment`."""

    @staticmethod
    def create(  # type: ignore[override]
        stream_execution_environment: StreamExecutionEnvironment | None = None,
        environment_settings: EnvironmentSettings | None = None,
    ) -> StreamTableEnvironment:
        if stream_execution_environment is not None and not isinstance(stream_execution_environment, StreamExecutionEnvironment):
            raise TypeError("the first argument must be a StreamExecutionEnvironment; give settings as environment_settings=")
        stream = stream_execution_environment or StreamExecutionEnvironment()
        return StreamTableEnvironment(_settings_of(environment_settings or Configuration()), stream)


def _settings_of(given: EnvironmentSettings | Configuration) -> EnvironmentSettings:
    if isinstance(given, Configuration):
        return EnvironmentSettings(given)
    if not isinstance(given, EnvironmentSettings):
        raise TypeError(f"settings must be Tamias's EnvironmentSettings or Configuration, and not {given!r}")
    return given


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"

"""PyFlink's SQL side. A program of PyFlink's that keeps to SQL changes only its imports."""

from tamias import _refusals
from tamias.common.types import Row, RowKind
from tamias.table.data_view import DataView, ListView, MapView
from tamias.table.environment_settings import EnvironmentSettings
from tamias.table.statement_set import StatementSet
from tamias.table.table import ExplainDetail, Table
from tamias.table.table_config import TableConfig
from tamias.table.table_environment import StreamTableEnvironment, TableEnvironment
from tamias.table.table_result import ResultKind, TableResult
from tamias.table.table_schema import ResolvedSchema, TableSchema
from tamias.table.types import DataTypes
from tamias.table.udf import AggregateFunction, FunctionContext, ScalarFunction, TableFunction

__all__ = [
    "AggregateFunction",
    "DataTypes",
    "DataView",
    "EnvironmentSettings",
    "ExplainDetail",
    "FunctionContext",
    "ListView",
    "MapView",
    "ResolvedSchema",
    "ResultKind",
    "Row",
    "RowKind",
    "ScalarFunction",
    "StatementSet",
    "StreamTableEnvironment",
    "Table",
    "TableConfig",
    "TableEnvironment",
    "TableFunction",
    "TableResult",
    "TableSchema",
]

_REFUSED = _refusals.helps(
    sql="AsyncScalarFunction Expression GroupedTable GroupWindowedTable OverWindowedTable TableAggregateFunction WindowGroupedTable",
    ddl="CompiledPlan FormatDescriptor Module PlanReference Schema SqlDialect TableDescriptor TablePipeline UserDefinedType",
    data_stream="ChangelogMode",
)


def __getattr__(name: str) -> _refusals.Refused:
    return _refusals.stand_in(__name__, name, _REFUSED.get(name))

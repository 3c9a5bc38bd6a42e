"""Finding the `udf`, `udtf` and `udaf` objects of PyFlink or of Tamias's package, and answering the requests for them."""

from __future__ import annotations

import copy
import importlib
import itertools
import json
import pickle
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from tamias_columns import (
    BYTES,
    INT,
    LIBRARY,
    Reader,
    Refusal,
    WireType,
    children,
    detached,
    encode,
    from_pandas,
    from_python,
    is_a,
    is_mutable,
    to_pandas,
    to_python,
)

if TYPE_CHECKING:
    from tamias_host import Lane

# Checkpoints hold pickles, which every later Python must read.
PICKLE_PROTOCOL = 4
CONTEXT = importlib.import_module(f"{LIBRARY}.table.udf").FunctionContext
SQL_NAMES = {
    "CharType": "CHAR({0.length})",
    "VarCharType": "VARCHAR({0.length})",
    "BinaryType": "BINARY({0.length})",
    "VarBinaryType": "VARBINARY({0.length})",
    "DecimalType": "DECIMAL({0.precision}, {0.scale})",
    "TimeType": "TIME({0.precision})",
    "TimestampType": "TIMESTAMP({0.precision})",
    "LocalZonedTimestampType": "TIMESTAMP_LTZ({0.precision})",
    "YearMonthIntervalType": "INTERVAL MONTH",
    "DayTimeIntervalType": "INTERVAL SECOND(3)",
}


class Functions:
    """The instances that Tamias has opened."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.instances: dict[int, Instance] = {}

    def answer(self, message: bytes) -> tuple[dict[str, Any], bytes]:
        reader = Reader(message)
        request = json.loads(reader.block())
        op = request["op"]
        if op == "describe":
            wrapper = find(request["code"]["class"])
            return {"kind": kind_of(wrapper), "is_deterministic": wrapper._deterministic}, b""
        if op == "bind":
            return bind(request["call"]), b""
        if op == "open":
            wrapper = find(request["call"]["code"]["class"])
            opened = {"scalar": Instance, "table": TableInstance, "aggregate": AggregateInstance}[kind_of(wrapper)]
            self.instances[request["instance"]] = opened(wrapper, request, self.lane)
            return {}, b""
        if op == "close":
            self.instances.pop(request["instance"]).close()
            return {}, b""
        column = self.instances[request["instance"]].answer(request, reader)
        return {}, b"" if column is None else encode(column)


def find(name: str) -> Any:
    module_name, _, attribute = name.rpartition(".")
    if not module_name:
        raise Refusal("invalid", f"`{name}` must be a module's name, a dot, and the name of a function in that module")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise Refusal("missing", f"there is no module `{module_name}`") from None
    if not hasattr(module, attribute):
        raise Refusal("invalid", f"the module `{module_name}`, in `{module.__file__}`, has no `{attribute}`")
    wrapper = getattr(module, attribute)
    if not is_a(wrapper, "UserDefinedFunctionWrapper"):
        raise Refusal("invalid", f"`{name}` has not been made by `udf`, `udtf` or `udaf`")
    return wrapper


def kind_of(wrapper: Any) -> str:
    if is_a(wrapper, "UserDefinedScalarFunctionWrapper"):
        return "scalar"
    if is_a(wrapper, "UserDefinedTableFunctionWrapper"):
        return "table"
    is_aggregate = is_a(wrapper, "UserDefinedAggregateFunctionWrapper")
    if is_aggregate and not wrapper._is_table_aggregate:
        return "aggregate"
    raise Refusal("unsupported", f"`{wrapper._name}`, which is {'a table aggregate' if is_aggregate else 'asynchronous'}")


def bind(call: dict[str, Any]) -> dict[str, Any]:
    wrapper = find(call["code"]["class"])
    if wrapper._func_type == "arrow":
        raise Refusal("unsupported", f"`{call['name']}`, whose func_type is `arrow`, outside a Python program")
    arguments = call["arguments"]
    if any(argument["name"] for argument in arguments):
        raise Refusal("invalid", f"the Python function `{call['name']}` takes no named arguments")
    declared: list[str | None] = [None] * len(arguments)
    if wrapper._input_types is not None:
        declared = [sql(given) for given in wrapper._input_types]
    if len(declared) != len(arguments):
        raise Refusal("invalid", f"`{call['name']}` takes ({', '.join(map(str, declared))}), but the call has {len(arguments)} arguments")
    answer: dict[str, Any] = {"is_checked": False, "parameters": [{"argument": at, "type": text} for at, text in enumerate(declared)]}
    kind = kind_of(wrapper)
    if kind != "table":
        answer["result"] = sql(wrapper._result_type)
    elif isinstance(wrapper._result_types, str):
        answer["result"] = wrapper._result_types
    else:
        answer["result"] = f"ROW<{', '.join(f'f{at} {sql(field)}' for at, field in enumerate(wrapper._result_types))}>"
    if kind == "aggregate":
        is_pandas = wrapper._func_type == "pandas"
        answer["aggregate"] = {
            "accumulator": "rows" if is_pandas else sql(wrapper._accumulator_type),
            "retracts": overrides(wrapper._func, "retract"),
            "merges": overrides(wrapper._func, "merge"),
            "keeps_rows": is_pandas,
        }
    return answer


def overrides(function: Any, method: str) -> bool:
    return not getattr(getattr(function, method, None), "__module__", "pyflink.").startswith(("pyflink.", "tamias."))


def sql(data_type: Any) -> str:
    """A type of PyFlink's as SQL text."""
    if isinstance(data_type, str):
        return data_type
    name = type(data_type).__name__
    word = name.removesuffix("Type").upper()
    if name == "RowType":
        fields = [f"`{field.name.replace('`', '``')}` {sql(field.data_type)}" for field in data_type.fields]
        text = f"ROW<{', '.join(fields)}>"
    elif name in ("ArrayType", "MultisetType"):
        text = f"{word}<{sql(data_type.element_type)}>"
    elif name == "MapType":
        text = f"MAP<{sql(data_type.key_type)}, {sql(data_type.value_type)}>"
    elif name == "ListViewType":
        text = f"LIST_VIEW<{sql(data_type._element_type)}>"
    elif name == "MapViewType":
        text = f"MAP_VIEW<{sql(data_type._key_type)}, {sql(data_type._value_type)}>"
    else:
        text = SQL_NAMES.get(name, word).format(data_type)
    return text if data_type._nullable else f"{text} NOT NULL"


class NoMetrics:
    """A metric group, and any metric in it, that takes every call and records nothing."""

    def __getattr__(self, name: str) -> Any:
        return (lambda: 0) if name == "get_count" else lambda *args, **keywords: self


class Instance:
    """An opened function. This class is a scalar function's, and the others extend it."""

    def __init__(self, wrapper: Any, request: dict[str, Any], lane: Lane) -> None:
        self.lane = lane
        self.name = request["call"]["name"]
        self.parameters: list[WireType] = request["parameters"]
        self.result: WireType = request["result"]
        self.is_pandas = wrapper._func_type == "pandas"
        # As in Flink, each instance has a copy of the object that the user has made.
        is_object = is_a(wrapper._func, "UserDefinedFunction")
        self.function = copy.deepcopy(wrapper._func) if is_object else wrapper._create_delegate_function()
        self.function.open(CONTEXT(NoMetrics(), request["job_parameters"]))

    def answer(self, request: dict[str, Any], reader: Reader) -> pa.Array | None:
        rows = request["rows"]
        if self.is_pandas:
            self.lane.begin(-1)
            series = [to_pandas(reader.column(wire), wire) for wire in self.parameters]
            return from_pandas(self.function.eval(*series), self.result, rows)
        results = []
        try:
            for row, operands in enumerate(self.read_rows(reader, rows)):
                self.lane.begin(row)
                results.append(self.evaluate(operands))
        except BaseException:
            self.lane.results_so_far = encode(from_python(results, self.result))
            raise
        self.lane.begin(-1)
        return from_python(results, self.result)

    def evaluate(self, operands: tuple[Any, ...]) -> Any:
        return detached(self.function.eval(*operands), self.result)

    def read_rows(self, reader: Reader, rows: int) -> list[tuple[Any, ...]]:
        columns = [to_python(reader.column(wire), wire) for wire in self.parameters]
        return list(zip(*columns, strict=True)) if columns else [()] * rows

    def close(self) -> None:
        """The job has its results by now, so a failure is only logged."""
        try:
            self.function.close()
        except Exception as error:
            print(f"closing `{self.name}` failed: {error!r}")


class TableInstance(Instance):
    """An opened table function. Its result for a row is an array of the rows that it has given."""

    def evaluate(self, operands: tuple[Any, ...]) -> Any:
        result = self.function.eval(*operands)
        if result is None:
            return []
        element = children(self.result)[0]
        gives_rows = element["kind"] == "ROW"
        may_change = any(map(is_mutable, children(element) if gives_rows else [element]))
        rows = []
        items: Any = result if isinstance(result, (list, range, Generator)) else [result]
        for item in items:
            self.lane.has_progress = True
            fields = tuple(item) if isinstance(item, tuple) or is_a(item, "Row") else (item,)
            row = fields if gives_rows else fields[0]
            rows.append(detached(row, element) if may_change else row)
        return rows


class AggregateInstance(Instance):
    """An opened aggregate function, with the accumulators of one operator. Their bytes are pickles."""

    def __init__(self, wrapper: Any, request: dict[str, Any], lane: Lane) -> None:
        super().__init__(wrapper, request, lane)
        self.accumulators: dict[int, Any] = {}

    def answer(self, request: dict[str, Any], reader: Reader) -> pa.Array | None:
        """The columns are the slots that have been cleared since the last request, the slots of this one, and then its own."""
        for slot in to_python(reader.column(INT), INT):
            self.accumulators.pop(slot, None)
        slots = to_python(reader.column(INT), INT)
        op = request["op"]
        if op == "evaluate":
            return self.values([self.value(slot, -1) for slot in slots])
        if op == "export":
            return pa.array([self.export(slot) for slot in slots], pa.binary())
        if op == "merge":
            self.merge(slots, to_python(reader.column(BYTES), BYTES))
            return None
        signs = to_python(reader.column(INT), INT)
        if self.is_pandas:
            self.add_groups(slots, reader)
            return None
        values = []
        for row, (slot, sign, operands) in enumerate(zip(slots, signs, self.read_rows(reader, len(slots)), strict=True)):
            self.lane.begin(row)
            if sign != 0:
                (self.function.accumulate if sign > 0 else self.function.retract)(self.accumulator(slot), *operands)
            if request["is_running"]:
                values.append(self.value(slot, row))
        return self.values(values) if request["is_running"] else None

    def accumulator(self, slot: int) -> Any:
        if slot not in self.accumulators:
            self.accumulators[slot] = self.function.create_accumulator()
        return self.accumulators[slot]

    def add_groups(self, slots: list[int], reader: Reader) -> None:
        """Gives a pandas function each group's rows, which are all here and next to each other."""
        columns = [reader.column(wire) for wire in self.parameters]
        start = 0
        for slot, run in itertools.groupby(slots):
            self.lane.begin(-1)
            length = len(list(run))
            series = [to_pandas(column.slice(start, length), wire) for column, wire in zip(columns, self.parameters, strict=True)]
            self.function.accumulate(self.accumulator(slot), *series)
            start += length

    def value(self, slot: int, row: int) -> Any:
        self.lane.begin(row)
        if self.is_pandas and slot not in self.accumulators:
            return None
        value = self.function.get_value(self.accumulators[slot] if slot in self.accumulators else self.function.create_accumulator())
        return detached(value, self.result)

    def values(self, values: list[Any]) -> pa.Array:
        self.lane.begin(-1)
        if self.is_pandas and "fields" not in self.result:
            import pandas

            return from_pandas(pandas.Series(values), self.result, len(values))
        return from_python(values, self.result)

    def export(self, slot: int) -> bytes | None:
        self.lane.begin(-1)
        return pickle.dumps(self.accumulators[slot], PICKLE_PROTOCOL) if slot in self.accumulators else None

    def merge(self, slots: list[int], states: list[bytes]) -> None:
        for slot, state in zip(slots, states, strict=True):
            self.lane.begin(-1)
            other = pickle.loads(state)
            if slot in self.accumulators:
                self.function.merge(self.accumulators[slot], [other])
            else:
                self.accumulators[slot] = other

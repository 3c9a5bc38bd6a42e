"""Columns, as `../columns.rs` describes them, and their values as PyFlink gives them to a function."""

from __future__ import annotations

import datetime
import decimal
import functools
import importlib.util
import struct
from typing import Any

import pyarrow as pa

# Either library may have made a function. Their classes have the same names, and their rows serve for each other.
LIBRARY = "tamias" if importlib.util.find_spec("tamias") and not importlib.util.find_spec("pyflink") else "pyflink"
ROW = importlib.import_module(f"{LIBRARY}.common").Row

# A type, as `../types.rs` describes it.
WireType = dict[str, Any]

INT: WireType = {"kind": "INT"}
BYTES: WireType = {"kind": "BYTES"}
PLAIN = {
    "NULL": pa.null(),
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "STRING": pa.string(),
    "BYTES": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time32("ms"),
    "MONTHS": pa.int32(),
    "MILLIS": pa.duration("ms"),
}
UNITS = {1_000: "ms", 1_000_000: "us", 1_000_000_000: "ns"}
LISTS = ("ARRAY", "MAP", "MULTISET")
# What converting a value of another type than the declared one may raise.
MISFITS = (pa.ArrowException, TypeError, ValueError, ArithmeticError, AttributeError)


class Refusal(Exception):
    """What Tamias is to say in words of its own, rather than as an exception of the user's code."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.tamias_kind = kind


def is_a(value: Any, class_name: str) -> bool:
    """Whether `value` is of the class that has this name in PyFlink or in Tamias's package."""
    return class_name in library_classes(value.__class__)


@functools.cache
def library_classes(own: type) -> set[str]:
    return {base.__name__ for base in own.__mro__ if base.__module__.startswith(("pyflink.", "tamias."))}


def children(wire: WireType) -> list[WireType]:
    """The types of the columns within one. A map has a column of entries, which are rows."""
    if wire["kind"] in ("MAP", "MULTISET"):
        return [{"kind": "ROW", "nullable": False, "fields": wire["fields"]}]
    return [field["type"] for field in wire.get("fields", [])]


def arrow_type(wire: WireType) -> pa.DataType:
    kind = wire["kind"]
    if kind == "DECIMAL":
        return pa.decimal128(wire["precision"], wire["scale"])
    if kind.startswith("TIMESTAMP"):
        return pa.timestamp(UNITS[wire["per_second"]], "UTC" if kind == "TIMESTAMP_LTZ" else None)
    if kind == "ROW":
        return pa.struct([(field["name"], arrow_type(field["type"])) for field in wire["fields"]])
    return pa.list_(arrow_type(children(wire)[0])) if kind in LISTS else PLAIN[kind]


class Reader:
    """Reads the parts of a message, one after the other."""

    def __init__(self, message: bytes) -> None:
        self.message = message
        self.position = 0

    def number(self) -> int:
        self.position += 4
        return int.from_bytes(self.message[self.position - 4 : self.position], "little")

    def block(self) -> bytes:
        length = self.number()
        self.position += length
        return self.message[self.position - length : self.position]

    def column(self, wire: WireType) -> pa.Array:
        length = self.number()
        validity = self.block()
        data_type = arrow_type(wire)
        buffers = [pa.py_buffer(validity) if validity else None]
        buffers += [pa.py_buffer(self.block()) for _ in range(data_type.num_buffers - 1)]
        return pa.Array.from_buffers(data_type, length, buffers, children=[self.column(child) for child in children(wire)] or None)


def encode(array: pa.Array) -> bytes:
    if array.offset:
        array = pa.concat_arrays([array])
    own = array.buffers()[: array.type.num_buffers]
    parts = [struct.pack("<I", len(array))]
    for buffer in own or [None]:
        parts += [struct.pack("<I", buffer.size), buffer.to_pybytes()] if buffer is not None else [bytes(4)]
    if pa.types.is_list(array.type):
        parts.append(encode(array.values))
    elif pa.types.is_struct(array.type):
        parts += [encode(array.field(index)) for index in range(array.type.num_fields)]
    return b"".join(parts)


def to_python(array: pa.Array, wire: WireType) -> list[Any]:
    kind = wire["kind"]
    values: list[Any]
    if kind == "ROW":
        fields = [to_python(array.field(index), child) for index, child in enumerate(children(wire))]
        names = [field["name"] for field in wire["fields"]]
        values = [named_row(names, [field[row] for field in fields]) for row in range(len(array))]
    elif kind in LISTS:
        offsets = array.offsets.to_pylist()
        ranges = list(map(slice, offsets, offsets[1:]))
        if kind == "ARRAY":
            elements = to_python(array.values, children(wire)[0])
            values = [elements[part] for part in ranges]
        else:
            keys, items = (to_python(array.values.field(index), field["type"]) for index, field in enumerate(wire["fields"]))
            values = [dict(zip(keys[part], items[part], strict=True)) for part in ranges]
    elif kind.startswith("TIMESTAMP"):
        return list(array.cast(pa.timestamp("us", array.type.tz), safe=False).to_pylist())
    elif array.null_count == 0 and (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        # This way is many times as fast as Arrow's own.
        return list(array.to_numpy().tolist())
    else:
        return list(array.to_pylist())
    return [value if is_valid else None for value, is_valid in zip(values, array.is_valid().to_pylist(), strict=True)]


def named_row(names: list[str], values: list[Any]) -> Any:
    row = ROW(*values)
    row.set_field_names(names)
    return row


def from_python(values: list[Any], wire: WireType) -> pa.Array:
    """The column of a function's results."""
    try:
        return build(values, wire, may_be_null=wire.get("nullable", True))
    except MISFITS as error:
        raise misfit(wire, error) from None


def misfit(wire: WireType, error: Exception) -> Refusal:
    return Refusal("result", f"gave a value that is no {wire.get('sql')}: {error}")


def is_mutable(wire: WireType) -> bool:
    return "fields" in wire or wire["kind"] == "BYTES"


def detached(value: Any, wire: WireType) -> Any:
    """A copy of a result, which is converted only after the last of its batch. A function may change a list that it has given."""
    if not is_mutable(wire):
        return value
    try:
        return copy_nested(value, wire)
    except MISFITS as error:
        raise misfit(wire, error) from None


def copy_nested(value: Any, wire: WireType) -> Any:
    if wire["kind"] == "BYTES" and isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if "fields" not in wire or value is None or isinstance(value, str):
        return value
    types = [field["type"] for field in wire["fields"]]
    if wire["kind"] == "ROW":
        return list(map(copy_nested, fields_of(value, [field["name"] for field in wire["fields"]]), types))
    if wire["kind"] == "ARRAY":
        return [copy_nested(element, types[0]) for element in value]
    return {key: copy_nested(item, types[1]) for key, item in value.items()}


def build(values: list[Any], wire: WireType, may_be_null: bool) -> pa.Array:
    kind = wire["kind"]
    if not may_be_null and any(value is None for value in values):
        raise ValueError("it has None where its type is NOT NULL")
    if kind != "ROW" and kind not in LISTS:
        return pa.array(plain_values(values, wire), arrow_type(wire))
    nulls = pa.array([value is None for value in values], pa.bool_())
    if kind == "ROW":
        names = [field["name"] for field in wire["fields"]]
        rows = [[None] * len(names) if value is None else fields_of(value, names) for value in values]
        fields = [
            build([row[index] for row in rows], child, child["nullable"] or None in values) for index, child in enumerate(children(wire))
        ]
        return pa.StructArray.from_arrays(fields, names, mask=nulls)
    elements: list[Any] = []
    offsets = [0]
    for value in values:
        if isinstance(value, str):
            raise TypeError(f"{value!r} is a string")
        if value is not None:
            elements.extend(value if kind == "ARRAY" else value.items())
        offsets.append(len(elements))
    element = children(wire)[0]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), build(elements, element, element["nullable"]), mask=nulls)


def fields_of(value: Any, names: list[str]) -> list[Any]:
    """A row that was made with keywords goes by their names."""
    if is_a(value, "Row"):
        fields = list(value.get_fields_by_names(names))
    else:
        fields = [value[name] for name in names] if isinstance(value, dict) else list(value)
    if len(fields) != len(names):
        raise ValueError(f"{value!r} does not have {len(names)} fields")
    return fields


def plain_values(values: list[Any], wire: WireType) -> list[Any]:
    if wire["kind"] == "DECIMAL":
        unit = decimal.Decimal(1).scaleb(-wire["scale"])
        context = decimal.Context(prec=wire["precision"])
        return [None if value is None else context.quantize(value, unit) for value in values]
    if wire["kind"] == "TIMESTAMP":
        return [value.replace(tzinfo=None) if isinstance(value, datetime.datetime) else value for value in values]
    if wire["kind"] in ("TINYINT", "SMALLINT", "INT", "BIGINT") and float in set(map(type, values)):
        # Arrow would cut the fraction off.
        raise TypeError("it is a float")
    return values


def to_pandas(array: pa.Array, wire: WireType) -> Any:
    """A `Series`, or for a row a `DataFrame`."""
    import pandas

    if wire["kind"] == "ROW":
        return pandas.DataFrame({field["name"]: to_pandas(column, field["type"]) for field, column in zip(wire["fields"], array.flatten(), strict=True)})
    if wire["kind"] in ("MAP", "MULTISET"):
        return pandas.Series(to_python(array, wire), dtype=object)
    return array.to_pandas(date_as_object=True)


def from_pandas(result: Any, wire: WireType, rows: int) -> pa.Array:
    """The column of a pandas function's results, in which NaN is NULL."""
    import pandas

    if not hasattr(result, "__len__") or len(result) != rows:
        # This must not pass for bad data, for which Tamias would try ever smaller batches until the numbers agree.
        raise Refusal("invalid", f"a pandas function must give a Series with a value for each of its {rows} rows")
    if isinstance(result, pandas.DataFrame):
        fields = [from_pandas(result.iloc[:, index], child, rows) for index, child in enumerate(children(wire)[: result.shape[1]])]
        if wire["kind"] != "ROW" or result.shape[1] != len(wire["fields"]):
            raise Refusal("result", f"gave a DataFrame of {result.shape[1]} columns for the type {wire['sql']}")
        return pa.StructArray.from_arrays(fields, [field["name"] for field in wire["fields"]])
    series = pandas.Series(result)
    if series.dtype == object:
        return from_python([None if is_null else value for value, is_null in zip(series, series.isna(), strict=True)], wire)
    try:
        array = pa.Array.from_pandas(series).cast(arrow_type(wire), safe=not wire["kind"].startswith("TIMESTAMP"))
    except pa.ArrowException as error:
        raise Refusal("result", f"gave a value that is no {wire['sql']}: {error}") from None
    if array.null_count and not wire["nullable"]:
        raise Refusal("result", f"gave NULL for the type {wire['sql']} NOT NULL")
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

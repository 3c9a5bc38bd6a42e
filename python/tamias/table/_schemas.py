"""The columns of a table of Python's data: those that are declared, and those that its values imply."""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tamias.common.types import Row, RowKind, _values_of
from tamias.table.types import ArrayType, DataType, DataTypes, MapType, NullType, RowField, RowType, data_type_of

# A row's type, as an object or as SQL, or else only the names or only the types of its columns.
Schema = RowType | str | Sequence[str] | Sequence[DataType] | None

# The first that a value is an instance of gives its type. These are PyFlink's choices.
PLAIN_TYPES: list[tuple[type | tuple[type, ...], DataType]] = [
    (type(None), DataTypes.NULL()),
    (bool, DataTypes.BOOLEAN()),
    (int, DataTypes.BIGINT()),
    (float, DataTypes.DOUBLE()),
    (str, DataTypes.STRING()),
    ((bytes, bytearray), DataTypes.BYTES()),
    (decimal.Decimal, DataTypes.DECIMAL(38, 18)),
    (datetime.datetime, DataTypes.TIMESTAMP_LTZ()),
    (datetime.date, DataTypes.DATE()),
    (datetime.time, DataTypes.TIME()),
]


def declared(schema: Schema) -> RowType | None:
    """The row's type, if `schema` gives all of it. As text it is `ROW<id INT, name STRING>`, or only what is between the brackets."""
    if isinstance(schema, str):
        is_whole = schema.upper().replace(" ", "").lstrip().startswith(("ROW<", "ROW("))
        whole = data_type_of(schema if is_whole else f"ROW<{schema}>")
    elif isinstance(schema, DataType):
        whole = schema
    elif schema is None or isinstance(schema, (list, tuple)):
        return None
    else:
        raise TypeError(f"a schema is a ROW type, SQL text, or a list of names or of types, and not {schema!r}")
    if not isinstance(whole, RowType):
        raise TypeError(f"a table's type must be a ROW, and not {whole}")
    return whole


def gives_types(schema: Schema) -> bool:
    return declared(schema) is not None or any(isinstance(part, DataType) for part in schema or ())


def resolved(schema: Schema, own: Callable[[], RowType]) -> RowType:
    """The row's type by `schema`, with what that leaves open from the data's `own` type."""
    if (whole := declared(schema)) is not None:
        return whole
    fields = list(own())
    parts: list[Any] = list(schema or ())
    if len(parts) > len(fields):
        raise ValueError(f"the schema has {len(parts)} columns, but the data has {len(fields)}")
    for position, part in enumerate(parts):
        field = fields[position]
        fields[position] = RowField(part, field.data_type) if isinstance(part, str) else RowField(field.name, data_type_of(part))
    return RowType(fields)


def inferred(rows: Sequence[Any]) -> RowType:
    """The type that all of `rows` have. A column that holds only `None` has the type NULL."""
    if not rows:
        raise ValueError("the types of a table without rows cannot be inferred; give its schema")
    merged = RowType()
    # Rows of plain values mostly repeat the classes of an earlier one, and need no second look.
    seen = set()
    for number, row in enumerate(rows, start=1):
        classes = tuple(map(type, row)) if type(row) in (tuple, list) else None
        if classes in seen:
            continue
        try:
            own = row_type(row)
            merged = merged_rows(merged, own)
        except TypeError as error:
            raise TypeError(f"in row {number}, {error}; give the table's schema") from None
        if classes is not None and not any(isinstance(field.data_type, (ArrayType, MapType, RowType)) for field in own):
            seen.add(classes)
    return RowType(sorted(merged, key=lambda field: field.name)) if isinstance(rows[0], Mapping) else merged


def check_known(row: RowType) -> RowType:
    for field in row:
        if has_null(field.data_type):
            raise ValueError(f"the values of the column {field.name!r} do not tell its type; give the table's schema")
    return row


def has_null(data_type: DataType) -> bool:
    if isinstance(data_type, ArrayType):
        return has_null(data_type.element_type)
    if isinstance(data_type, MapType):
        return has_null(data_type.key_type) or has_null(data_type.value_type)
    if isinstance(data_type, RowType):
        return any(map(has_null, data_type.field_types()))
    return isinstance(data_type, NullType)


def row_type(row: Any) -> RowType:
    if isinstance(row, Row) and row._names is not None:
        named = row.as_dict()
    elif isinstance(row, (Row, tuple, list)):
        names = getattr(row, "_fields", None) or [f"_{position}" for position in range(1, len(row) + 1)]
        named = dict(zip(names, row, strict=True))
    elif isinstance(row, Mapping):
        named = dict(row)
    elif hasattr(row, "__dict__"):
        named = dict(sorted(vars(row).items()))
    else:
        raise TypeError(f"{row!r} is no tuple, list, dict or Row")
    if not all(isinstance(name, str) for name in named):
        raise TypeError("a column's name must be a string")
    return RowType(RowField(name, value_type(value)) for name, value in named.items())


def value_type(value: object) -> DataType:
    for classes, data_type in PLAIN_TYPES:
        if isinstance(value, classes):
            return data_type
    if isinstance(value, list):
        return ArrayType(common_type(value))
    if isinstance(value, Mapping):
        return MapType(common_type(list(value)).not_null(), common_type(list(value.values())))
    if isinstance(value, (Row, tuple)):
        return row_type(value)
    raise TypeError(f"no type is inferred for a {type(value).__name__}")


def common_type(values: list[object]) -> DataType:
    common: DataType = NullType()
    for value in values:
        common = merged_types(common, value_type(value))
    return common


def merged_types(one: DataType, other: DataType) -> DataType:
    if one is other or isinstance(other, NullType):
        return one
    if isinstance(one, NullType):
        return other
    if isinstance(one, ArrayType) and isinstance(other, ArrayType):
        return ArrayType(merged_types(one.element_type, other.element_type))
    if isinstance(one, MapType) and isinstance(other, MapType):
        return MapType(merged_types(one.key_type, other.key_type), merged_types(one.value_type, other.value_type))
    if isinstance(one, RowType) and isinstance(other, RowType):
        return merged_rows(one, other)
    if one != other:
        raise TypeError(f"a value is {other}, where an earlier one is {one}")
    return one


def merged_rows(one: RowType, other: RowType) -> RowType:
    types = dict(zip(one.field_names(), one.field_types(), strict=True))
    for field in other:
        types[field.name] = merged_types(types.get(field.name, NullType()), field.data_type)
    return RowType(RowField(name, data_type) for name, data_type in types.items())


def in_order(row: object, names: list[str]) -> Row:
    """A row that may go by `names`, as one that goes by position."""
    return Row.of_kind(row.get_row_kind() if isinstance(row, Row) else RowKind.INSERT, *_values_of(row, tuple(names)))

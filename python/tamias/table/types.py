"""SQL's types, under PyFlink's names. Wherever a type is taken, its SQL text is taken too."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import ClassVar, TypeVar

from tamias import _engine, _refusals
from tamias.common.types import Row as Row
from tamias.common.types import RowKind as RowKind

MAX_LENGTH = 2**31 - 1

SameType = TypeVar("SameType", bound="DataType")


class DataType:
    """A type, and whether it may be NULL. `str` gives it as SQL."""

    # Its SQL, in which `{0}` is the type itself.
    _spelling: ClassVar[str]

    def __init__(self, nullable: bool = True) -> None:
        self._nullable = nullable

    def not_null(self: SameType) -> SameType:
        return self._with_nullable(False)

    def nullable(self: SameType) -> SameType:
        return self._with_nullable(True)

    def bridged_to(self: SameType, conversion_cls: str) -> SameType:
        """A Java class means nothing here."""
        return self

    def _with_nullable(self: SameType, nullable: bool) -> SameType:
        changed = copy.copy(self)
        changed._nullable = nullable
        return changed

    def _kind(self) -> str:
        return self._spelling.format(self)

    def __str__(self) -> str:
        return self._kind() if self._nullable else f"{self._kind()} NOT NULL"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataType) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class NullType(DataType):
    _spelling = "NULL"


class BooleanType(DataType):
    _spelling = "BOOLEAN"


class TinyIntType(DataType):
    _spelling = "TINYINT"


class SmallIntType(DataType):
    _spelling = "SMALLINT"


class IntType(DataType):
    _spelling = "INT"


class BigIntType(DataType):
    _spelling = "BIGINT"


class FloatType(DataType):
    _spelling = "FLOAT"


class DoubleType(DataType):
    _spelling = "DOUBLE"


class DateType(DataType):
    _spelling = "DATE"


class VariantType(DataType):
    _spelling = "VARIANT"


class YearMonthIntervalType(DataType):
    _spelling = "INTERVAL MONTH"


class DayTimeIntervalType(DataType):
    _spelling = "INTERVAL SECOND(3)"


class _WithLength(DataType):
    def __init__(self, length: int = 1, nullable: bool = True) -> None:
        super().__init__(nullable)
        self.length = length


class CharType(_WithLength):
    _spelling = "CHAR({0.length})"


class VarCharType(_WithLength):
    def _kind(self) -> str:
        return "STRING" if self.length == MAX_LENGTH else f"VARCHAR({self.length})"


class BinaryType(_WithLength):
    _spelling = "BINARY({0.length})"


class VarBinaryType(_WithLength):
    def _kind(self) -> str:
        return "BYTES" if self.length == MAX_LENGTH else f"VARBINARY({self.length})"


class DecimalType(DataType):
    _spelling = "DECIMAL({0.precision}, {0.scale})"

    def __init__(self, precision: int = 10, scale: int = 0, nullable: bool = True) -> None:
        super().__init__(nullable)
        self.precision = precision
        self.scale = scale


class _WithPrecision(DataType):
    _default_precision: ClassVar[int] = 6

    def __init__(self, precision: int | None = None, nullable: bool = True) -> None:
        super().__init__(nullable)
        self.precision = self._default_precision if precision is None else precision


class TimeType(_WithPrecision):
    _spelling = "TIME({0.precision})"
    _default_precision = 0


class TimestampType(_WithPrecision):
    _spelling = "TIMESTAMP({0.precision})"


class LocalZonedTimestampType(_WithPrecision):
    _spelling = "TIMESTAMP_LTZ({0.precision})"


class _WithElements(DataType):
    def __init__(self, element_type: DataType, nullable: bool = True) -> None:
        super().__init__(nullable)
        self.element_type = element_type


class ArrayType(_WithElements):
    _spelling = "ARRAY<{0.element_type}>"


class MultisetType(_WithElements):
    _spelling = "MULTISET<{0.element_type}>"


class ListViewType(_WithElements):
    """Only an accumulator has this type."""

    _spelling = "LIST_VIEW<{0.element_type}>"


class _WithEntries(DataType):
    def __init__(self, key_type: DataType, value_type: DataType, nullable: bool = True) -> None:
        super().__init__(nullable)
        self.key_type = key_type
        self.value_type = value_type


class MapType(_WithEntries):
    _spelling = "MAP<{0.key_type}, {0.value_type}>"


class MapViewType(_WithEntries):
    """Only an accumulator has this type."""

    _spelling = "MAP_VIEW<{0.key_type}, {0.value_type}>"


class RowField:
    def __init__(self, name: str, data_type: DataType, description: str | None = None) -> None:
        self.name = name
        self.data_type = data_type
        self.description = description

    def __str__(self) -> str:
        return f"{quoted(self.name)} {self.data_type}"

    def __repr__(self) -> str:
        return f"<RowField {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowField) and str(self) == str(other)


class RowType(DataType):
    def __init__(self, fields: Iterable[RowField] | None = None, nullable: bool = True) -> None:
        super().__init__(nullable)
        self.fields = list(fields or ())

    def add(self, field: str | RowField, data_type: DataType | None = None) -> RowType:
        if isinstance(field, str):
            if data_type is None:
                raise ValueError(f"the field {field!r} needs a type")
            field = RowField(field, data_type)
        self.fields.append(field)
        return self

    def field_names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def names(self) -> list[str]:
        return self.field_names()

    def field_types(self) -> list[DataType]:
        return [field.data_type for field in self.fields]

    def __iter__(self) -> Iterator[RowField]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, field: int | str) -> RowField:
        return dict(zip(self.field_names(), self.fields, strict=True))[field] if isinstance(field, str) else self.fields[field]

    def _kind(self) -> str:
        return f"ROW<{', '.join(map(str, self.fields))}>"


class DataTypes:
    """Makes each type."""

    @staticmethod
    def NULL() -> NullType:
        return NullType()

    @staticmethod
    def BOOLEAN(nullable: bool = True) -> BooleanType:
        return BooleanType(nullable)

    @staticmethod
    def TINYINT(nullable: bool = True) -> TinyIntType:
        return TinyIntType(nullable)

    @staticmethod
    def SMALLINT(nullable: bool = True) -> SmallIntType:
        return SmallIntType(nullable)

    @staticmethod
    def INT(nullable: bool = True) -> IntType:
        return IntType(nullable)

    @staticmethod
    def BIGINT(nullable: bool = True) -> BigIntType:
        return BigIntType(nullable)

    @staticmethod
    def FLOAT(nullable: bool = True) -> FloatType:
        return FloatType(nullable)

    @staticmethod
    def DOUBLE(nullable: bool = True) -> DoubleType:
        return DoubleType(nullable)

    @staticmethod
    def DATE(nullable: bool = True) -> DateType:
        return DateType(nullable)

    @staticmethod
    def DECIMAL(precision: int, scale: int, nullable: bool = True) -> DecimalType:
        return DecimalType(precision, scale, nullable)

    @staticmethod
    def CHAR(length: int, nullable: bool = True) -> CharType:
        return CharType(length, nullable)

    @staticmethod
    def VARCHAR(length: int, nullable: bool = True) -> VarCharType:
        return VarCharType(length, nullable)

    @staticmethod
    def BINARY(length: int, nullable: bool = True) -> BinaryType:
        return BinaryType(length, nullable)

    @staticmethod
    def VARBINARY(length: int, nullable: bool = True) -> VarBinaryType:
        return VarBinaryType(length, nullable)

    @staticmethod
    def STRING(nullable: bool = True) -> VarCharType:
        return VarCharType(MAX_LENGTH, nullable)

    @staticmethod
    def BYTES(nullable: bool = True) -> VarBinaryType:
        return VarBinaryType(MAX_LENGTH, nullable)

    @staticmethod
    def TIME(precision: int = 0, nullable: bool = True) -> TimeType:
        return TimeType(precision, nullable)

    @staticmethod
    def TIMESTAMP(precision: int = 6, nullable: bool = True) -> TimestampType:
        return TimestampType(precision, nullable)

    @staticmethod
    def TIMESTAMP_LTZ(precision: int = 6, nullable: bool = True) -> LocalZonedTimestampType:
        return LocalZonedTimestampType(precision, nullable)

    TIMESTAMP_WITH_LOCAL_TIME_ZONE = TIMESTAMP_LTZ

    @staticmethod
    def ARRAY(element_type: DataType, nullable: bool = True) -> ArrayType:
        return ArrayType(element_type, nullable)

    @staticmethod
    def MULTISET(element_type: DataType, nullable: bool = True) -> MultisetType:
        return MultisetType(element_type, nullable)

    @staticmethod
    def MAP(key_type: DataType, value_type: DataType, nullable: bool = True) -> MapType:
        return MapType(key_type, value_type, nullable)

    @staticmethod
    def ROW(row_fields: Iterable[RowField] = (), nullable: bool = True) -> RowType:
        return RowType(row_fields, nullable)

    @staticmethod
    def FIELD(name: str, data_type: DataType, description: str | None = None) -> RowField:
        return RowField(name, data_type, description)

    @staticmethod
    def LIST_VIEW(element_type: DataType) -> ListViewType:
        return ListViewType(element_type)

    @staticmethod
    def MAP_VIEW(key_type: DataType, value_type: DataType) -> MapViewType:
        return MapViewType(key_type, value_type)

    INTERVAL = YEAR = MONTH = DAY = HOUR = MINUTE = SECOND = _refusals.Refused(
        "DataTypes.INTERVAL", 'give the type as text: "INTERVAL MONTH" or "INTERVAL SECOND(3)"'
    )


def data_type_of(given: DataType | str) -> DataType:
    if isinstance(given, str):
        return _engine.describe_type(given)
    if not isinstance(given, DataType):
        raise TypeError(f"a type must be one of Tamias's DataTypes, or SQL text, and not {given!r}")
    return given


def quoted(name: str) -> str:
    """A name as SQL reads it, whatever it holds."""
    return "`" + name.replace("`", "``") + "`"

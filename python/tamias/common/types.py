"""Rows, and the kinds of change."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

__all__ = ["Row", "RowKind"]


class RowKind(Enum):
    """What a row does to its table."""

    INSERT = 0
    UPDATE_BEFORE = 1
    UPDATE_AFTER = 2
    DELETE = 3

    def __str__(self) -> str:
        return ("+I", "-U", "+U", "-D")[self.value]


class Row:
    """A row's values and its kind. `Row(1, "a")` has its fields by position, and `Row(id=1, name="a")` also by name.

    A row from `collect()` prints and compares by position, as in PyFlink, and its fields can be read by name too.
    """

    __slots__ = ("_values", "_names", "_shows_names", "_row_kind")
    _values: list[Any]
    _names: Sequence[str] | None
    _shows_names: bool
    _row_kind: RowKind

    def __init__(self, /, *values: Any, **named: Any) -> None:
        if values and named:
            raise ValueError("a Row takes its fields by position or by name, and not both")
        _fill(self, list(values or named.values()), tuple(named) or None, bool(named), RowKind.INSERT)

    @staticmethod
    def of_kind(row_kind: RowKind, /, *values: Any, **named: Any) -> Row:
        row = Row(*values, **named)
        row.set_row_kind(row_kind)
        return row

    def get_row_kind(self) -> RowKind:
        return self._row_kind

    def set_row_kind(self, row_kind: RowKind) -> None:
        self._row_kind = RowKind(row_kind)

    def set_field_names(self, field_names: Sequence[str]) -> None:
        self._names = tuple(field_names)
        self._shows_names = True

    def get_fields_by_names(self, names: Sequence[str]) -> list[Any]:
        """The values of `names`, or all values if the row goes by position."""
        return [self[name] for name in names] if self._shows_names else list(self._values)

    def as_dict(self, recursive: bool = False) -> dict[str, Any]:
        """Its values by their names. If it is `recursive`, the rows within those become dicts too."""
        if self._names is None:
            raise TypeError("a Row without field names cannot become a dict")
        return dict(zip(self._names, map(_as_dicts, self._values) if recursive else self._values, strict=True))

    def __call__(self, *values: Any) -> Row:
        """`Row("id", "name")(1, "a")` is `Row(id=1, name="a")`."""
        return Row(**dict(zip(self._values, values, strict=True)))

    def __getitem__(self, field: int | slice | str) -> Any:
        return self._values[self._position(field) if isinstance(field, str) else field]

    def __setitem__(self, field: int | str, value: Any) -> None:
        self._values[self._position(field) if isinstance(field, str) else field] = value

    def __getattr__(self, name: str) -> Any:
        if name in Row.__slots__ or name not in (self._names or ()):
            raise AttributeError(f"the row has no field {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Row.__slots__:
            object.__setattr__(self, name, value)
        elif name in (self._names or ()):
            self[name] = value
        else:
            raise AttributeError(f"the row has no field {name!r}")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Row):
            return NotImplemented
        # The names of a collected row count only beside a row that was made with names.
        names_agree = self._names == other._names or not (self._shows_names or other._shows_names)
        return names_agree and self._row_kind == other._row_kind and self._values == other._values

    def __hash__(self) -> int:
        return hash(tuple(self._values))

    def __repr__(self) -> str:
        if self._shows_names and self._names is not None:
            return f"Row({', '.join(f'{name}={value!r}' for name, value in zip(self._names, self._values, strict=False))})"
        return f"<Row({', '.join(map(repr, self._values))})>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Checkpoints hold this when an accumulator has rows, so `_restore` keeps its name and its parameters.
        return _restore, (list(self._values), self._names, self._shows_names, self._row_kind.value)

    def _position(self, name: str) -> int:
        if name not in (names := self._names or ()):
            raise KeyError(name)
        return names.index(name)


_KINDS = list(RowKind)
# The slots' own setters, which are several times as fast as `Row.__setattr__`.
_set_values, _set_names, _set_shows_names, _set_row_kind = (vars(Row)[slot].__set__ for slot in Row.__slots__)


def _fill(row: Row, values: list[Any], names: Sequence[str] | None, shows_names: bool, kind: RowKind) -> Row:
    _set_values(row, values)
    _set_names(row, names)
    _set_shows_names(row, shows_names)
    _set_row_kind(row, kind)
    return row


def _restore(values: list[Any], names: Sequence[str] | None, shows_names: bool, kind: int) -> Row:
    return _fill(Row.__new__(Row), values, names, shows_names, _KINDS[kind])


def _rows_of(columns: list[list[Any]], names: list[str], shows_names: bool, kinds: Iterable[int] | None) -> list[Row]:
    """The rows of a batch, for the engine. Without `kinds`, all are inserts."""
    shared = tuple(names)
    changes = zip(zip(*columns, strict=True), itertools.repeat(0) if kinds is None else kinds, strict=False)
    return [_fill(Row.__new__(Row), list(values), shared, shows_names, _KINDS[kind]) for values, kind in changes]


def _values_of(row: object, names: tuple[str, ...]) -> tuple[Any, ...]:
    """The values of a `Row`, a named tuple or a mapping for the fields `names`, for the engine. An error's text follows the row in a message."""
    if isinstance(row, (Row, tuple)):
        own = tuple((row._names if isinstance(row, Row) else getattr(row, "_fields", None)) or ())
        if own == names or set(own).isdisjoint(names):
            return tuple(row)
        if set(own) <= set(names) or set(own) >= set(names):
            return tuple(map(dict(zip(own, row, strict=True)).get, names))
        if any(name in names and names[at : at + 1] != (name,) for at, name in enumerate(own)):
            raise ValueError(f"has some of the fields {list(names)}, but not all, and not in their places")
        return tuple(row)
    if isinstance(row, Mapping):
        if unknown := [key for key in row if key not in names]:
            raise ValueError(f"has the key {unknown[0]!r}, which is not among {list(names)}")
        return tuple(map(row.get, names))
    if hasattr(row, "__dict__") and all(hasattr(row, name) for name in names):
        return tuple(getattr(row, name) for name in names)
    raise ValueError("is no tuple, list, dict or Row")


def _as_dicts(value: Any) -> Any:
    if isinstance(value, Row):
        return value.as_dict(recursive=True)
    if isinstance(value, list):
        return [_as_dicts(element) for element in value]
    if isinstance(value, dict):
        return {key: _as_dicts(item) for key, item in value.items()}
    return value

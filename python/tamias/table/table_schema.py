"""The columns of a table or a result, in both of PyFlink's shapes."""

from __future__ import annotations

from tamias.table.types import DataType, RowType

__all__ = ["ResolvedSchema", "TableSchema"]


class ResolvedSchema:
    def __init__(self, row: RowType) -> None:
        self._row = row

    def get_column_count(self) -> int:
        return len(self._row)

    def get_column_names(self) -> list[str]:
        return self._row.field_names()

    def get_column_data_types(self) -> list[DataType]:
        return self._row.field_types()

    def to_physical_row_data_type(self) -> RowType:
        return self._row.not_null()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResolvedSchema) and self._row == other._row

    def __repr__(self) -> str:
        return "(\n" + ",\n".join(f"  {field}" for field in self._row) + "\n)"


class TableSchema:
    def __init__(self, row: RowType) -> None:
        self._row = row

    def get_field_count(self) -> int:
        return len(self._row)

    def get_field_names(self) -> list[str]:
        return self._row.field_names()

    def get_field_name(self, field_index: int) -> str | None:
        return dict(enumerate(self._row.field_names())).get(field_index)

    def get_field_data_types(self) -> list[DataType]:
        return self._row.field_types()

    def get_field_data_type(self, field: int | str) -> DataType | None:
        """The type of the column at a position or of a name, if there is one."""
        found = (column for position, column in enumerate(self._row) if field in (position, column.name))
        return next((column.data_type for column in found), None)

    def to_row_data_type(self) -> RowType:
        return self._row

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableSchema) and self._row == other._row

    def __repr__(self) -> str:
        return "root\n" + "".join(f" |-- {field.name}: {field.data_type}\n" for field in self._row)

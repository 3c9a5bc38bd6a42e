"""Columns of pandas and pyarrow. Neither is imported until a program asks for it."""

from __future__ import annotations

import importlib
from typing import Any


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"this needs {name}, which Tamias does not install: pip install {name}", name=name) from None


def arrow_table(data: object) -> Any:
    """A `pyarrow.Table` of anything with `__arrow_c_stream__`."""
    return library("pyarrow").RecordBatchReader.from_stream(data).read_all()


def data_frame(data: object) -> Any:
    """A pandas `DataFrame` of the same."""
    library("pandas")
    return arrow_table(data).to_pandas()


def arrow_of_pandas(frame: Any) -> Any:
    """A `pyarrow.Table` of a `DataFrame`'s columns."""
    pyarrow = library("pyarrow")
    columns = []
    for position, name in enumerate(frame.columns):
        if isinstance(frame.dtypes.iloc[position], library("pandas").PeriodDtype):
            raise TypeError(f"SQL has no type for the periods of the column {name!r}; convert them by .dt.to_timestamp()")
        try:
            columns.append(pyarrow.array(frame.iloc[:, position], from_pandas=True))
        except pyarrow.ArrowException as error:
            raise TypeError(f"the values of the column {name!r} have no common type: {error}") from None
    return pyarrow.table(columns, names=[str(name) for name in frame.columns])


def pandas_argument(column: Any) -> Any:
    """A pandas function's argument for an Arrow array: a `Series`, or for a row a `DataFrame`."""
    pyarrow = library("pyarrow")
    pandas = library("pandas")
    if pyarrow.types.is_struct(column.type):
        return pandas.DataFrame(
            {field.name: pandas_argument(values) for field, values in zip(column.type, column.flatten(), strict=True)}
        )
    return column.to_pandas(maps_as_pydicts="lossy")


def engine_column(values: Any) -> Any:
    """A column as the engine takes it: an Arrow array, or a list of Python's values. In one of pandas or NumPy, NaN is NULL."""
    if isinstance(values, (list, tuple)) or hasattr(values, "__arrow_c_array__"):
        return values
    pyarrow = library("pyarrow")
    owner = type(values).__module__.partition(".")[0]
    if owner == "pandas" and hasattr(values, "columns"):
        fields = [pyarrow.array(values.iloc[:, position], from_pandas=True) for position in range(values.shape[1])]
        return pyarrow.StructArray.from_arrays([whole(field) for field in fields], [str(name) for name in values.columns])
    if owner in ("pandas", "numpy"):
        if values.dtype != object:
            return whole(pyarrow.array(values, from_pandas=True))
        missing = library("pandas").isna(values)
        return [None if is_missing else value for value, is_missing in zip(values, missing, strict=True)]
    if hasattr(values, "__arrow_c_stream__"):
        return whole(pyarrow.chunked_array(values))
    raise TypeError(f"a column must be a Series, an array or a list, and not a {type(values).__name__}")


def whole(array: Any) -> Any:
    """An array in one piece."""
    if not hasattr(array, "chunks"):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def plain_values(values: list[Any]) -> list[Any]:
    """Python's own values for the scalars of pyarrow and NumPy. NaN, NaT and NA are NULL, as they are in pandas."""

    def plain(value: Any) -> Any:
        owner = type(value).__module__.partition(".")[0]
        if owner == "pyarrow":
            return value.as_py()
        is_scalar = isinstance(value, float) or (owner in ("numpy", "pandas") and not hasattr(value, "__len__"))
        return None if is_scalar and str(value) in ("nan", "NaT", "<NA>") else value

    return [plain(value) for value in values]

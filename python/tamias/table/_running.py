"""Calls a user's functions for the engine, whose half of this is `../../src/functions`.

Where a method yields its values, the engine copies each before it asks for the next. So a function may change what it has given.
"""

from __future__ import annotations

import copy
import importlib
import itertools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tamias.common.types import Row
from tamias.table import _frames, _pickles
from tamias.table.udf import (
    AggregateFunction,
    FunctionContext,
    UserDefinedAggregateFunctionWrapper,
    UserDefinedFunction,
    UserDefinedFunctionWrapper,
    UserDefinedTableFunctionWrapper,
    _NoMetrics,
)


class Description(NamedTuple):
    """What the planner must know of a function."""

    origin: str
    kind: str
    is_deterministic: bool
    is_batched: bool
    input_types: list[str] | None
    result_type: str
    accumulator_type: str
    retracts: bool
    merges: bool


def describe(wrapper: UserDefinedFunctionWrapper) -> Description:
    function = wrapper._func
    named = function if hasattr(function, "__qualname__") else type(function)
    is_batched = wrapper._func_type != "general"
    if is_batched:
        _frames.library("pyarrow")

    def has_own(method: str) -> bool:
        inherited = getattr(AggregateFunction, method)
        return not is_batched and getattr(type(function), method, inherited) is not inherited

    return Description(
        # The module is left out, since it changes when a program's script becomes a module that another one imports.
        origin=named.__qualname__,
        kind=instance_class(wrapper).kind,
        is_deterministic=bool(wrapper._deterministic),
        is_batched=is_batched,
        input_types=wrapper._input_types,
        result_type=wrapper._result_type,
        accumulator_type="rows" if is_batched else getattr(wrapper, "_accumulator_type", ""),
        retracts=has_own("retract"),
        merges=has_own("merge"),
    )


def find(name: str, folders: list[str]) -> UserDefinedFunctionWrapper | None:
    """The function of a `CREATE FUNCTION name`, or `None` if it is not Tamias's, and so is for another process."""
    module, _, attribute = name.rpartition(".")
    if not module:
        raise ValueError("its name must be that of a module, a dot, and the name of a function in that module")
    sys.path += [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    found = _pickles.lookup(module, attribute)
    return found if isinstance(found, UserDefinedFunctionWrapper) else None


def open_instance(wrapper: UserDefinedFunctionWrapper, name: str, job_parameters: Mapping[str, str]) -> Instance:
    return instance_class(wrapper)(wrapper, name, job_parameters)


def instance_class(wrapper: UserDefinedFunctionWrapper) -> type[Instance]:
    if isinstance(wrapper, UserDefinedAggregateFunctionWrapper):
        return AggregateInstance
    return TableInstance if isinstance(wrapper, UserDefinedTableFunctionWrapper) else Instance


class Instance:
    """An opened function. This class is a scalar function's, and the others extend it."""

    kind = "scalar"

    def __init__(self, wrapper: UserDefinedFunctionWrapper, name: str, job_parameters: Mapping[str, str]) -> None:
        self.name = name
        self.func_type = wrapper._func_type
        is_object = isinstance(wrapper._func, UserDefinedFunction)
        self.function: Any = copy.deepcopy(wrapper._func) if is_object else wrapper._create_delegate_function()
        # A plain function is called directly, which saves a call for each row. An aggregate has no `eval`.
        self.evaluate: Any = getattr(self.function, "eval", None) if is_object else wrapper._func
        self.function.open(FunctionContext(_NoMetrics(), job_parameters))

    def call(self, arguments: Any, rows: int) -> Iterable[Any]:
        """`arguments` is a list of values for each, or for a function of batches an Arrow stream."""
        if self.func_type == "general":
            return for_each_row(self.evaluate, arguments, rows)
        column: Iterable[Any] = _frames.engine_column(self.evaluate(*map(self.argument, arrays_of(arguments))))
        return column

    def argument(self, array: Any) -> Any:
        return _frames.pandas_argument(array) if self.func_type == "pandas" else array

    def close(self) -> None:
        """The job has its results by now, so a failure is only logged."""
        try:
            self.function.close()
        except Exception as error:
            logging.getLogger("tamias").warning("closing `%s` failed: %r", self.name, error)


class TableInstance(Instance):
    """An opened table function. Its value for a row is the rows that it gives."""

    kind = "table"

    def call(self, arguments: Any, rows: int) -> Iterable[Any]:
        return for_each_row(self.rows_for, arguments, rows)

    def rows_for(self, *operands: Any) -> Iterator[Any]:
        result = self.evaluate(*operands)
        if result is not None:
            for item in result if isinstance(result, (list, range, Iterator)) else [result]:
                yield item if isinstance(item, (tuple, Row)) else (item,)


class AggregateInstance(Instance):
    """An opened aggregate, with the accumulators of one operator by their slots."""

    kind = "aggregate"

    def __init__(self, wrapper: UserDefinedFunctionWrapper, name: str, job_parameters: Mapping[str, str]) -> None:
        super().__init__(wrapper, name, job_parameters)
        self.accumulators: dict[int, Any] = {}

    def clear(self, slots: list[int]) -> None:
        for slot in slots:
            self.accumulators.pop(slot, None)

    def update(self, slots: list[int], signs: list[int], arguments: Any) -> Iterator[int]:
        """Adds or retracts each row. It yields after each call of the function, so that a job can be cancelled there."""
        if self.func_type == "general":
            yield from self.apply(slots, signs, arguments)
            return
        # A function of batches is given all rows of each group, which are next to each other.
        arrays = arrays_of(arguments)
        start = 0
        for slot, run in itertools.groupby(slots):
            length = len(list(run))
            self.function.accumulate(self.accumulator(slot), *(self.argument(array.slice(start, length)) for array in arrays))
            start += length
            yield slot

    def update_running(self, slots: list[int], signs: list[int], arguments: list[list[Any]]) -> Iterable[Any]:
        """As `update`, and yields the value that each row's slot has just after that row."""
        return map(self.value, self.apply(slots, signs, arguments))

    def values(self, slots: list[int]) -> Iterable[Any]:
        if self.func_type == "general":
            return map(self.value, slots)
        return _frames.plain_values([self.value(slot) if slot in self.accumulators else None for slot in slots])

    def export(self, slots: list[int]) -> list[bytes | None]:
        return [_pickles.dumps(self.accumulators[slot]) if slot in self.accumulators else None for slot in slots]

    def merge(self, slots: list[int], pickles: list[bytes | None]) -> None:
        for slot, saved in zip(slots, pickles, strict=True):
            if saved is None:
                continue
            if slot in self.accumulators:
                self.function.merge(self.accumulators[slot], [_pickles.loads(saved)])
            else:
                self.accumulators[slot] = _pickles.loads(saved)

    def apply(self, slots: list[int], signs: list[int], arguments: list[list[Any]]) -> Iterator[int]:
        """Adds or retracts each row, and then yields its slot."""
        for slot, sign, operands in zip(slots, signs, zip(*arguments, strict=True), strict=True):
            if sign > 0:
                self.function.accumulate(self.accumulator(slot), *operands)
            elif sign < 0:
                self.function.retract(self.accumulator(slot), *operands)
            yield slot

    def accumulator(self, slot: int) -> Any:
        if slot not in self.accumulators:
            self.accumulators[slot] = self.function.create_accumulator()
        return self.accumulators[slot]

    def value(self, slot: int) -> Any:
        return self.function.get_value(
            self.accumulators[slot] if slot in self.accumulators else self.function.create_accumulator()
        )


def for_each_row(function: Callable[..., Any], columns: list[list[Any]], rows: int) -> Iterator[Any]:
    return map(function, *columns) if columns else itertools.starmap(function, itertools.repeat((), rows))


def arrays_of(stream: object) -> list[Any]:
    return [_frames.whole(column) for column in _frames.arrow_table(stream).columns]

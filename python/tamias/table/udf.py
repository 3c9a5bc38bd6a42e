"""Functions in Python, as PyFlink declares them. They run in this process."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NoReturn, TypeVar, overload

from tamias import _refusals
from tamias.table.types import DataType, RowField, RowType, data_type_of

__all__ = ["AggregateFunction", "FunctionContext", "ScalarFunction", "TableFunction", "udaf", "udf", "udtf"]

T = TypeVar("T")
ACC = TypeVar("ACC")
Type = DataType | str
Types = Type | Sequence[Type]

# How a function takes its arguments: a row at a time, or whole columns of pandas or of pyarrow.
FUNC_TYPES = ("general", "pandas", "arrow")


class _NoMetrics:
    """A metric group, and any metric in it, that takes every call and records nothing."""

    def __getattr__(self, name: str) -> Any:
        return (lambda: 0) if name == "get_count" else lambda *args, **keywords: self


class FunctionContext:
    """What a function is given when it is opened."""

    def __init__(self, base_metric_group: Any, job_parameters: Mapping[str, str]) -> None:
        self._metrics = base_metric_group
        self._job_parameters = job_parameters

    def get_metric_group(self) -> Any:
        """Its metrics record nothing."""
        return self._metrics

    def get_job_parameter(self, key: str, default_value: str) -> str:
        """A value of the option `pipeline.global-job-parameters`."""
        return self._job_parameters.get(key, default_value)


class UserDefinedFunction(abc.ABC):
    """A function as an object. Each task that calls it has a deep copy of its own."""

    def open(self, function_context: FunctionContext) -> None:
        """Is called before a task's first row."""

    def close(self) -> None:
        """Is called after a task's last row."""

    def is_deterministic(self) -> bool:
        """Whether equal arguments give equal results, so that a call on constants may run only once."""
        return True


class ScalarFunction(UserDefinedFunction):
    @abc.abstractmethod
    def eval(self, *args: Any, **keywords: Any) -> Any:
        """The value for a row."""


class TableFunction(UserDefinedFunction):
    @abc.abstractmethod
    def eval(self, *args: Any, **keywords: Any) -> Any:
        """Yields the rows for a row."""


class AggregateFunction(UserDefinedFunction, Generic[T, ACC]):
    """An aggregate. Its accumulator is changed in place, and is saved as a pickle."""

    @abc.abstractmethod
    def create_accumulator(self) -> ACC: ...

    @abc.abstractmethod
    def accumulate(self, accumulator: ACC, *args: Any, **keywords: Any) -> None: ...

    @abc.abstractmethod
    def get_value(self, accumulator: ACC) -> T: ...

    def retract(self, accumulator: ACC, *args: Any, **keywords: Any) -> None:
        """Takes a row back. Without this, a group that may lose rows keeps them all, and is aggregated anew for each result."""
        raise NotImplementedError

    def merge(self, accumulator: ACC, accumulators: Iterable[ACC]) -> None:
        """Adds other accumulators to `accumulator`."""
        raise NotImplementedError

    def get_result_type(self) -> Type | None:
        """The result's type, unless `udaf` is given it."""
        return None

    def get_accumulator_type(self) -> Type | None:
        """The accumulator's type, unless `udaf` is given it."""
        return None


class _Plain(ScalarFunction, TableFunction):
    """A scalar or a table function that is only a callable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def eval(self, *args: Any, **keywords: Any) -> Any:
        return self._function(*args)


class _PlainAggregate(AggregateFunction[Any, list[Any]]):
    """An aggregate that is only a callable, and is given all rows of a group at once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def create_accumulator(self) -> list[Any]:
        return []

    def accumulate(self, accumulator: list[Any], *args: Any, **keywords: Any) -> None:
        accumulator.append(self._function(*args))

    def get_value(self, accumulator: list[Any]) -> Any:
        return accumulator[0]


class UserDefinedFunctionWrapper:
    """A function with its types, ready to be registered.

    It has the class names and the attributes of PyFlink's, by which the `tamias` command's own host for Python reads both.
    """

    _base: ClassVar[type]
    _result_type: str

    def __init__(
        self, func: Any, input_types: Types | None, func_type: str, deterministic: bool | None, name: str | None
    ) -> None:
        if (isinstance(func, type) and issubclass(func, UserDefinedFunction)) or not (
            isinstance(func, self._base) or callable(func)
        ):
            raise TypeError(f"a function must be a callable or an instance of {self._base.__name__}, and not {func!r}")
        if getattr(getattr(func, "__code__", None), "co_flags", 0) & _IS_ASYNCHRONOUS:
            raise _refusals.refusal("an asynchronous function", "declare it without `async`")
        if func_type not in FUNC_TYPES:
            raise ValueError(f"func_type must be one of {FUNC_TYPES}, and not {func_type!r}")
        says_so = func.is_deterministic() if isinstance(func, UserDefinedFunction) else True
        self._func = func
        self._input_types = None if input_types is None else [str(data_type_of(given)) for given in _listed(input_types)]
        self._func_type = func_type
        self._deterministic = says_so if deterministic is None else deterministic
        self._name = name or getattr(func, "__name__", type(func).__name__)

    def _create_delegate_function(self) -> UserDefinedFunction:
        return _Plain(self._func)

    def __call__(self, *args: object) -> NoReturn:
        raise _refusals.refusal(
            f"calling `{self._name}` as an expression", "register it by create_temporary_function, and call it in SQL"
        )


class UserDefinedScalarFunctionWrapper(UserDefinedFunctionWrapper):
    _base = ScalarFunction


class UserDefinedTableFunctionWrapper(UserDefinedFunctionWrapper):
    _base = TableFunction

    @property
    def _result_types(self) -> str:
        return self._result_type


class UserDefinedAggregateFunctionWrapper(UserDefinedFunctionWrapper):
    _base = AggregateFunction
    _is_table_aggregate = False
    _accumulator_type: str

    def _create_delegate_function(self) -> UserDefinedFunction:
        return _PlainAggregate(self._func)


# The flags of the code of an `async def`. `inspect` has their names, and takes longer to import than all of this package.
_IS_ASYNCHRONOUS = 0x80 | 0x200

Function = Callable[..., Any] | UserDefinedFunction
Decorator = Callable[[Function], UserDefinedFunctionWrapper]


@overload
def udf(
    f: Function,
    input_types: Types | None = None,
    result_type: Type | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
    func_type: str = "general",
) -> UserDefinedFunctionWrapper: ...
@overload
def udf(
    *,
    input_types: Types | None = None,
    result_type: Type,
    deterministic: bool | None = None,
    name: str | None = None,
    func_type: str = "general",
) -> Decorator: ...
def udf(
    f: Function | None = None,
    input_types: Types | None = None,
    result_type: Type | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
    func_type: str = "general",
) -> UserDefinedFunctionWrapper | Decorator:
    """Makes a scalar function. Without `f`, it is a decorator.

    With the `func_type` "pandas" it takes and gives a `Series` for each batch of rows, and with "arrow" a `pyarrow.Array`.
    """

    def wrap(function: Function) -> UserDefinedFunctionWrapper:
        wrapper = UserDefinedScalarFunctionWrapper(function, input_types, func_type, deterministic, name)
        wrapper._result_type = str(_required(result_type, "result_type"))
        return wrapper

    return wrap if f is None else wrap(f)


@overload
def udtf(
    f: Function,
    input_types: Types | None = None,
    result_types: Types | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> UserDefinedFunctionWrapper: ...
@overload
def udtf(
    *, input_types: Types | None = None, result_types: Types, deterministic: bool | None = None, name: str | None = None
) -> Decorator: ...
def udtf(
    f: Function | None = None,
    input_types: Types | None = None,
    result_types: Types | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> UserDefinedFunctionWrapper | Decorator:
    """Makes a table function, whose `result_types` are a `ROW` or those of its columns. Without `f`, it is a decorator."""

    def wrap(function: Function) -> UserDefinedFunctionWrapper:
        wrapper = UserDefinedTableFunctionWrapper(function, input_types, "general", deterministic, name)
        types = [_required(given, "result_types") for given in ([None] if result_types is None else _listed(result_types))]
        is_whole = isinstance(result_types, (DataType, str)) and isinstance(types[0], RowType)
        wrapper._result_type = str(types[0] if is_whole else RowType(RowField(f"f{at}", given) for at, given in enumerate(types)))
        return wrapper

    return wrap if f is None else wrap(f)


@overload
def udaf(
    f: Function,
    input_types: Types | None = None,
    result_type: Type | None = None,
    accumulator_type: Type | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
    func_type: str = "general",
) -> UserDefinedFunctionWrapper: ...
@overload
def udaf(
    *,
    input_types: Types | None = None,
    result_type: Type | None = None,
    accumulator_type: Type | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
    func_type: str = "general",
) -> Decorator: ...
def udaf(
    f: Function | None = None,
    input_types: Types | None = None,
    result_type: Type | None = None,
    accumulator_type: Type | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
    func_type: str = "general",
) -> UserDefinedFunctionWrapper | Decorator:
    """Makes an aggregate. Without `f`, it is a decorator.

    With the `func_type` "pandas" or "arrow", it may be a plain function of the columns of a whole group.
    """

    def wrap(function: Function) -> UserDefinedFunctionWrapper:
        wrapper = UserDefinedAggregateFunctionWrapper(function, input_types, func_type, deterministic, name)
        own = function if isinstance(function, AggregateFunction) else None
        if own is None and func_type == "general":
            raise TypeError('an aggregate must be an instance of AggregateFunction, unless its func_type is "pandas" or "arrow"')
        wrapper._result_type = str(_required(result_type or (own.get_result_type() if own else None), "result_type"))
        # A checkpoint knows the aggregate by this text. Its views are no types of SQL's, so it is not parsed.
        wrapper._accumulator_type = str(accumulator_type or (own.get_accumulator_type() if own else None) or "untyped")
        return wrapper

    return wrap if f is None else wrap(f)


def wrapped(function: UserDefinedFunctionWrapper | UserDefinedFunction) -> UserDefinedFunctionWrapper:
    """What can be registered. As in PyFlink, an `AggregateFunction` that tells its own types needs no `udaf`."""
    if isinstance(function, AggregateFunction):
        return udaf(function)
    if not isinstance(function, UserDefinedFunctionWrapper):
        raise TypeError(f"a function must have been made by udf, udtf or udaf of tamias.table.udf, and {function!r} has not")
    return function


def _listed(types: Types) -> list[Type]:
    return [types] if isinstance(types, (DataType, str)) else list(types)


def _required(given: Type | None, parameter: str) -> DataType:
    if given is None:
        raise TypeError(f'the function needs a {parameter}, such as DataTypes.STRING() or "STRING"')
    return data_type_of(given)


_REFUSED = _refusals.helps(sql="AsyncScalarFunction TableAggregateFunction udtaf")


def __getattr__(name: str) -> _refusals.Refused:
    return _refusals.stand_in(__name__, name, _REFUSED.get(name))

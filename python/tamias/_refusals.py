"""The parts of PyFlink that Tamias lacks. A program that uses one is told so by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

from tamias.errors import UnsupportedError

USE_SQL = "write the query in SQL, and give it to sql_query"
USE_DDL = "give the statement for it to execute_sql"
NO_DATA_STREAM = "Tamias runs only SQL; from_iterator makes a table of Python's rows, and collect() gives a table's"


class UnsupportedAttributeError(UnsupportedError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr` still answers."""


def refusal(what: str, help: str) -> UnsupportedError:
    return UnsupportedError(f"not supported: {what}\nhelp: {help}")


def helps(**names_by_help: str) -> dict[str, str]:
    """The help for each name, from the names that go with `sql`, `ddl` and `data_stream`, with spaces between them."""
    texts = {"sql": USE_SQL, "ddl": USE_DDL, "data_stream": NO_DATA_STREAM}
    return {name: texts[key] for key, names in names_by_help.items() for name in names.split()}


def missing_attribute(owner: object, name: str, refused: Mapping[str, str]) -> AttributeError:
    """What the `__getattr__` of an object raises."""
    if name in refused:
        return UnsupportedAttributeError(*refusal(f"PyFlink's `{type(owner).__name__}.{name}`", refused[name]).args)
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}", name=name, obj=owner)


class Refused:
    """Stands for a class or a function of PyFlink's. A program may import it, and fails only where it uses it."""

    def __init__(self, name: str, help: str) -> None:
        self._what = f"PyFlink's `{name}`"
        self._help = help

    def __call__(self, *args: object, **keywords: object) -> NoReturn:
        raise refusal(self._what, self._help)

    def __mro_entries__(self, bases: object) -> NoReturn:
        raise refusal(self._what, self._help)

    def __getattr__(self, name: str) -> NoReturn:
        raise UnsupportedAttributeError(*refusal(self._what, self._help).args)


def stand_in(module: str, name: str, help: str | None) -> Refused:
    """What the `__getattr__` of a module gives for a name that has a `help`."""
    if help is None or name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return Refused(name, help)

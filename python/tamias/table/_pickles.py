"""Accumulators as pickles.

A job may be started by a module that is still being imported, and whose thread then waits for that job. `pickle` imports the module of
each class, which would wait for that thread in turn. So classes are looked up here without an import, if their module is there.
"""

from __future__ import annotations

import functools
import importlib
import io
import itertools
import operator
import pickle
import sys
import threading
from typing import Any

# Checkpoints hold pickles, which every later Python must read.
PROTOCOL = 4

# A module is in `sys.modules` before its import has ended, so this keeps one lookup from failing on what another is still importing.
IMPORTING = threading.RLock()


def lookup(module: str, name: str) -> Any:
    """The object `name` of a module. Checkpoints may hold calls of this, so it keeps its name and its parameters."""
    found = loaded(module, name)
    if found is not None:
        return found
    with IMPORTING:
        if module not in sys.modules and is_being_imported(module):
            raise ImportError(f"a job cannot import `{module}` while its package is being imported; import it before the statement")
        return operator.attrgetter(name)(sys.modules.get(module) or importlib.import_module(module))


def loaded(module: str, name: str) -> Any:
    try:
        return operator.attrgetter(name)(sys.modules[module])
    except (KeyError, AttributeError):
        return None


# What a pickle holds by its name: classes, functions, and functions with a cache.
NAMED = (type, type(lookup), type(functools.cache(lookup)))


class Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not (isinstance(obj, NAMED) and is_being_imported(obj.__module__)):
            return NotImplemented
        module, name = obj.__module__, obj.__qualname__
        if loaded(module, name) is not obj:
            raise pickle.PicklingError(f"cannot pickle {obj!r}, as it is not found as {module}.{name}")
        return lookup, (module, name)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return lookup(module, name)


def dumps(accumulator: object) -> bytes:
    out = io.BytesIO()
    Pickler(out, PROTOCOL).dump(accumulator)
    return out.getvalue()


def loads(saved: bytes) -> Any:
    return Unpickler(io.BytesIO(saved)).load()


def is_being_imported(module: str) -> bool:
    """An import also waits for each package that its module is in."""
    names = itertools.accumulate(module.split("."), "{}.{}".format)
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in names)
    return any(getattr(spec, "_initializing", False) for spec in specs)

"""Accumulators as pickles.

A job may be started by a module that is still being imported, and whose thread then waits for that job. `pickle` imports the module of
each class, which would wait for that thread in turn. So classes are looked up here without an import, if their module is there.
"""

from __future__ import annotations

import functools
import importlib
import io
import pickle
import sys
from typing import Any

# Checkpoints hold pickles, which every later Python must read.
PROTOCOL = 4


def lookup(module: str, name: str) -> Any:
    """The object `name` of a module. Checkpoints may hold calls of this, so it keeps its name and its parameters."""
    found = sys.modules.get(module) or importlib.import_module(module)
    return functools.reduce(getattr, name.split("."), found)


class Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, (type, type(lookup))) and "<" not in obj.__qualname__ and is_being_imported(obj.__module__):
            return lookup, (obj.__module__, obj.__qualname__)
        return NotImplemented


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
    """An import also waits for the outermost package of its module."""
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in (module, module.partition(".")[0]))
    return any(getattr(spec, "_initializing", False) for spec in specs)

"""Flink SQL without the JVM. `tamias.table` has PyFlink's SQL side, and `tamias.testing` runs a script's jobs on a test's rows."""

# Before Python 3.13, whichever thread imports this first is taken for the main one, and that must not be one of the engine's.
import threading  # noqa: F401

from tamias._engine import VERSION as __version__
from tamias.errors import CancelledError, DataError, Error, SqlError, UnsupportedError

__all__ = ["CancelledError", "DataError", "Error", "SqlError", "UnsupportedError", "__version__"]

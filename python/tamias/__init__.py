"""Flink SQL without the JVM. `tamias.table` has PyFlink's SQL side, and `tamias.testing` runs a script's jobs on a test's rows."""

from tamias._engine import VERSION as __version__
from tamias.errors import CancelledError, DataError, Error, SqlError, UnsupportedError

__all__ = ["CancelledError", "DataError", "Error", "SqlError", "UnsupportedError", "__version__"]

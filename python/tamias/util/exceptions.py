"""PyFlink's names for the exceptions that a program may catch."""

from tamias.errors import Error

__all__ = ["JavaException", "TableException"]

JavaException = TableException = Error

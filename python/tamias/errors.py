"""The exceptions of Tamias. The text of each says what is wrong, quotes the SQL at fault, and says what to do."""


class Error(Exception):
    """A statement or a job has failed. The other exceptions are kinds of this one."""


class SqlError(Error):
    """A statement or an option is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """Flink or PyFlink has this, and Tamias does not."""


class DataError(Error):
    """A record or a value cannot be read or computed, or a function has raised an exception for it."""


class CancelledError(Error):
    """The job was cancelled."""

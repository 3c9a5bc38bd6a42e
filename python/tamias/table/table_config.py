"""A session's options."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, overload

from tamias import _engine, _refusals
from tamias.common import Configuration
from tamias.common.configuration import option_text

__all__ = ["TableConfig"]

_REFUSED = {
    "get_idle_state_retention": "use get, with the key `table.exec.state.ttl`",
    "get_max_generated_code_length": "Tamias generates no code",
    "set_max_generated_code_length": "Tamias generates no code",
    "get_sql_dialect": "the only dialect is Flink's own",
    "set_sql_dialect": "the only dialect is Flink's own",
}


class SessionConfiguration(Configuration):
    """The options of a session. A change takes effect in that session."""

    def __init__(self, session: _engine.Session) -> None:
        self._session = session

    def to_dict(self) -> dict[str, str]:
        return dict(self._session.options())

    def set_string(self, key: str, value: str) -> Configuration:
        self._session.set_option(key, option_text(value))
        return self

    def remove_config(self, key: str) -> bool:
        was_set = self.contains_key(key)
        self._session.reset_option(key)
        return was_set


class TableConfig:
    """The options of a session, which `SET` changes too. Each statement reads them when it is submitted."""

    def __init__(self, session: _engine.Session) -> None:
        self._session = session

    def set(self, key: str, value: str | int | float | bool) -> TableConfig:
        """It is an error if the option does not take the value, or if its key looks misspelt."""
        self.get_configuration().set_string(key, option_text(value))
        return self

    @overload
    def get(self, key: str, default_value: str) -> str: ...
    @overload
    def get(self, key: str, default_value: None = None) -> str | None: ...
    def get(self, key: str, default_value: str | None = None) -> str | None:
        """The value that has been set, if one has."""
        return self.to_map().get(key, default_value)

    def to_map(self) -> dict[str, str]:
        return self.get_configuration().to_dict()

    def get_configuration(self) -> Configuration:
        return SessionConfiguration(self._session)

    def add_configuration(self, configuration: Configuration) -> None:
        self.get_configuration().add_all(configuration)

    def get_local_timezone(self) -> str:
        return self._session.zone_name()

    def set_local_timezone(self, timezone_id: str) -> None:
        self.set("table.local-time-zone", timezone_id)

    def set_idle_state_retention(self, duration: datetime.timedelta) -> None:
        self.set("table.exec.state.ttl", f"{duration // datetime.timedelta(milliseconds=1)} ms")

    def set_python_executable(self, python_exec: str) -> None:
        """It applies to `CREATE FUNCTION .. LANGUAGE PYTHON`. The functions that a program registers run in its own process."""
        self.set("python.executable", python_exec)

    def get_python_executable(self) -> str | None:
        return self.get("python.executable")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> None:
            raise _refusals.missing_attribute(self, name, _REFUSED)

"""Options, by their keys."""

from __future__ import annotations

from collections.abc import Mapping

__all__ = ["Configuration"]


class Configuration:
    """A set of options. Their values are kept as text, and are checked when a session is given them."""

    def __init__(self, other: Configuration | None = None) -> None:
        self._options = other.to_dict() if other is not None else {}

    @classmethod
    def from_dict(cls, map: Mapping[str, object]) -> Configuration:
        configuration = cls()
        for key, value in map.items():
            configuration.set_string(key, option_text(value))
        return configuration

    def to_dict(self) -> dict[str, str]:
        return dict(self._options)

    def set_string(self, key: str, value: str) -> Configuration:
        self._options[key] = option_text(value)
        return self

    def remove_config(self, key: str) -> bool:
        return self._options.pop(key, None) is not None

    def get_string(self, key: str, default_value: str | None) -> str | None:
        return self.to_dict().get(key, default_value)

    def set_integer(self, key: str, value: int) -> Configuration:
        return self.set_string(key, option_text(value))

    def get_integer(self, key: str, default_value: int) -> int:
        return int(self.to_dict().get(key, default_value))

    def set_float(self, key: str, value: float) -> Configuration:
        return self.set_string(key, option_text(value))

    def get_float(self, key: str, default_value: float) -> float:
        return float(self.to_dict().get(key, default_value))

    def set_boolean(self, key: str, value: bool) -> Configuration:
        return self.set_string(key, option_text(value))

    def get_boolean(self, key: str, default_value: bool) -> bool:
        return self.to_dict().get(key, option_text(default_value)).lower() == "true"

    def key_set(self) -> set[str]:
        return set(self.to_dict())

    def contains_key(self, key: str) -> bool:
        return key in self.to_dict()

    def add_all(self, other: Configuration, prefix: str | None = None) -> Configuration:
        for key, value in other.to_dict().items():
            self.set_string((prefix or "") + key, value)
        return self

    def add_all_to_dict(self, target_dict: dict[str, str]) -> None:
        target_dict.update(self.to_dict())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Configuration) and self.to_dict() == other.to_dict()


def option_text(value: object) -> str:
    """A value as `SET` would have it."""
    if value is None:
        raise TypeError("an option's value cannot be None")
    return str(value).lower() if isinstance(value, bool) else str(value)

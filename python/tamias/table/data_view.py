"""Lists and maps for accumulators. They are held in memory with their accumulator, and are saved with it."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Generic, TypeVar

__all__ = ["DataView", "ListView", "MapView"]

T = TypeVar("T")
K = TypeVar("K")


class DataView:
    """A `ListView` or a `MapView`."""


class ListView(DataView, Generic[T]):
    def __init__(self) -> None:
        self._list: list[T] = []

    def get(self) -> Iterable[T]:
        return self._list

    def add(self, value: T) -> None:
        self._list.append(value)

    def add_all(self, values: Iterable[T]) -> None:
        self._list.extend(values)

    def clear(self) -> None:
        self._list.clear()

    def __iter__(self) -> Iterator[T]:
        return iter(self._list)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ListView) and self._list == other._list


class MapView(DataView, Generic[K, T]):
    def __init__(self) -> None:
        self._dict: dict[K, T] = {}

    def get(self, key: K) -> T | None:
        """The value of `key`, or `None` if it has none."""
        return self._dict.get(key)

    def put(self, key: K, value: T) -> None:
        self._dict[key] = value

    def put_all(self, dict_value: Mapping[K, T]) -> None:
        self._dict.update(dict_value)

    def remove(self, key: K) -> None:
        self._dict.pop(key, None)

    def contains(self, key: K) -> bool:
        return key in self._dict

    def items(self) -> ItemsView[K, T]:
        return self._dict.items()

    def keys(self) -> KeysView[K]:
        return self._dict.keys()

    def values(self) -> ValuesView[T]:
        return self._dict.values()

    def is_empty(self) -> bool:
        return not self._dict

    def clear(self) -> None:
        self._dict.clear()

    __getitem__ = get
    __setitem__ = put
    __delitem__ = remove
    __contains__ = contains

    def __iter__(self) -> Iterator[K]:
        return iter(self._dict)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MapView) and self._dict == other._dict

"""Runs a user's iterator for a job, on a thread of its own.

The job can then fire timers and be stopped also while the iterator waits, and gets each row as soon as that has been yielded.
"""

from __future__ import annotations

import copy
import queue
import threading
from collections.abc import Callable, Iterable, Iterator

from tamias.table import _frames

# How many tables may wait for the job. Rows may wait up to the size of a batch.
MOST_TABLES = 4
# How often a thread that waits for room looks again, in case it has missed the signal.
PATIENCE_SECONDS = 0.1


class Feed:
    """What `from_iterator` was given."""

    def __init__(self, source: Iterable[object] | Callable[[], Iterable[object]]) -> None:
        self._source = source
        # An iterator is used up by its first reader, who takes this for good.
        self._unused = threading.Lock()

    def start(self, batch_size: int) -> Reading | None:
        """`None` if the rows cannot be had again."""
        source = self._source
        is_used_up = isinstance(source, Iterator) or hasattr(source, "read_next_batch")
        if is_used_up and not self._unused.acquire(blocking=False):
            return None
        return Reading((lambda: source) if isinstance(source, Iterable) else source, batch_size)


class End:
    """Follows the last item, with any exception that the iterator has raised."""

    def __init__(self, error: BaseException | None) -> None:
        self.error = error


class Reading:
    """One pass over the items. `take` and `stop` are the engine's."""

    def __init__(self, items: Callable[[], Iterable[object]], batch_size: int) -> None:
        self._batch_size = batch_size
        self._queue: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._has_room = threading.Event()
        self._is_stopped = False
        self._end: End | None = None
        self._thread = threading.Thread(target=self._run, args=(items,), name="tamias-iterator", daemon=True)

    def take(self, seconds: float) -> list[object] | None:
        """The items that have come, once one has or `seconds` have passed. `None` is the end."""
        # A job that is refused after it has opened its sources never gets here, and so takes nothing from the iterator.
        if self._thread.ident is None:
            self._thread.start()
        if self._end is not None:
            if self._end.error is not None:
                raise self._end.error
            return None
        try:
            items = [self._queue.get(timeout=seconds)]
        except queue.Empty:
            return []
        items += [self._queue.get() for _ in range(self._queue.qsize())]
        self._has_room.set()
        if isinstance(items[-1], End):
            self._end = items[-1]
            del items[-1]
        return items

    def stop(self) -> None:
        self._is_stopped = True
        self._has_room.set()

    def _run(self, items: Callable[[], Iterable[object]]) -> None:
        try:
            for item in items():
                is_table = type(item) is not tuple and hasattr(type(item), "__arrow_c_stream__")
                if is_table and type(item).__module__.partition(".")[0] == "pandas":
                    item = _frames.arrow_of_pandas(item)
                # An iterator may fill one dict or one list again for each row.
                self._queue.put(item if is_table or type(item) is tuple else copy.copy(item))
                while self._queue.qsize() >= (MOST_TABLES if is_table else self._batch_size) and not self._is_stopped:
                    self._has_room.wait(PATIENCE_SECONDS)
                    self._has_room.clear()
                if self._is_stopped:
                    break
        except BaseException as error:
            self._queue.put(End(error))
        else:
            self._queue.put(End(None))

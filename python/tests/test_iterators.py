"""An iterator as an unbounded source."""

import itertools
import queue
import threading

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tamias
from conftest import values


def test_a_row_reaches_the_query_while_its_iterator_waits(tables):
    inbox = queue.Queue()
    table = tables.from_iterator(iter(inbox.get, None), "n INT")
    with tables.execute_sql(f"SELECT n * 2 FROM {table}").collect() as rows:
        for n in range(3):
            inbox.put((n,))
            assert next(rows)[0] == n * 2
        inbox.put(None)
        assert list(rows) == []


def test_an_endless_generator_is_closed_with_its_query(tables):
    is_closed = threading.Event()

    def numbers():
        try:
            yield from ((n,) for n in itertools.count())
        finally:
            is_closed.set()

    with tables.from_iterator(numbers, "n BIGINT").execute().collect() as rows:
        assert [row[0] for row in itertools.islice(rows, 20_000)] == list(range(20_000))
    assert is_closed.wait(60)


def test_rows_and_whole_tables_keep_their_order(tables):
    def items():
        reused = {}
        for reused["n"] in (1, 2):
            yield reused
        yield pa.record_batch({"n": [3, 4]})
        yield [5]
        yield pl.DataFrame({"n": [6]})
        yield pd.DataFrame({"n": [7]}, index=[9])

    assert values(tables.from_iterator(items, "n INT")) == [(n,) for n in range(1, 8)]


def test_an_exception_fails_the_job_rather_than_end_its_input(tables):
    def broken():
        yield (1,)
        raise ConnectionError("the feed has gone")

    with pytest.raises(tamias.Error, match="the table's iterator raised ConnectionError: the feed has gone\n +at broken"):
        values(tables.from_iterator(broken, "n INT"))


def test_an_iterator_is_read_once_and_a_function_by_each_job(tables):
    once = tables.from_iterator(iter([(1,)]), "n INT")
    again = tables.from_iterator(lambda: iter([(1,)]), "n INT")
    assert values(once) == values(again) == values(again) == [(1,)]
    with pytest.raises(tamias.SqlError, match="only once"):
        values(once)

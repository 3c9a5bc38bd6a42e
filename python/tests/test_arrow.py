"""Tables of pyarrow, pandas, Polars and DuckDB, in and out."""

import collections
import contextvars
import random
import threading
import time
from datetime import datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tamias
from conftest import DRAIN, ENDLESS, values
from tamias.table import DataTypes, EnvironmentSettings, Row, RowKind, TableEnvironment
from tamias.table.udf import udf

NO_EXTENSIONS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
LATIN_1 = pa.array(["café".encode("latin-1")]).view(pa.string())
COLUMNS = {"n": [1, None], "s": ["more than twelve bytes", None], "l": [["a"], None], "r": [{"x": "y"}, None]}


@pytest.mark.parametrize("library", ["pyarrow", "polars", "pandas", "duckdb"])
def test_each_library_gives_and_takes_a_table(tables, library):
    arrow = pa.table(COLUMNS)
    database = duckdb.connect(config=NO_EXTENSIONS)
    given = {"pyarrow": arrow, "polars": pl.DataFrame(COLUMNS), "pandas": arrow.to_pandas(), "duckdb": database.from_arrow(arrow)}
    table = (tables.from_pandas if library == "pandas" else tables.from_arrow)(given[library])
    assert values(table) == [(1, "more than twelve bytes", ["a"], Row("y")), (None,) * 4]
    taken = {
        "pyarrow": lambda data: pa.table(data),
        "polars": lambda data: pl.DataFrame(data).to_arrow(),
        "pandas": lambda data: pa.Table.from_pandas(data.to_pandas()),
        "duckdb": lambda data: pa.table(database.sql("SELECT * FROM data")),
    }[library]
    assert taken(table).to_pydict() == taken(table.execute()).to_pydict() == COLUMNS


def test_buffers_go_in_and_out_without_a_copy(tables):
    given = pa.table({"n": pa.array(range(100)), "s": pa.array(["more than twelve bytes"] * 100, pa.string_view())})
    taken = tables.from_arrow(given).to_arrow()
    for name in given.column_names:
        assert taken[name].chunk(0).buffers()[-1].address == given[name].chunk(0).buffers()[-1].address


def test_the_buffers_are_freed_with_the_last_table_that_reads_them(tables):
    before = pa.total_allocated_bytes()
    table = tables.from_arrow(pa.table({"n": pa.array(range(100_000))}))
    tables.create_temporary_view("v", table)
    del table
    result = tables.execute_sql("SELECT MAX(n) FROM v")
    assert result.to_pandas().values.tolist() == [[99_999]]
    assert pa.total_allocated_bytes() >= before + 800_000
    tables.drop_temporary_view("v")
    assert pa.total_allocated_bytes() < before + 800_000


def test_a_frame_has_what_a_changelog_leaves(tables):
    randomness = random.Random(23)
    held = []
    log = []
    for _ in range(2000):
        if held and randomness.random() < 0.4:
            log.append(Row.of_kind(RowKind.DELETE, *held.pop(randomness.randrange(len(held)))))
        else:
            held.append((randomness.choice("abc"), randomness.randrange(5)))
            log.append(Row(*held[-1]))
    table = tables.from_iterator(log, "k STRING, n INT", changelog=True)
    assert collections.Counter(map(tuple, table.to_pandas().values.tolist())) == collections.Counter(held)
    sums = pl.DataFrame(tables.sql_query(f"SELECT k, SUM(n) FROM {table} GROUP BY k"))
    assert dict(sums.rows()) == {key: sum(n for k, n in held if k == key) for key in "abc"}


def test_changes_come_as_batches_while_their_query_runs(tables):
    tables.execute_sql(ENDLESS)
    result = tables.execute_sql("SELECT COUNT(*) AS op FROM endless")
    with pa.RecordBatchReader.from_stream(result.arrow_changes()) as reader:
        assert reader.read_next_batch().to_pylist()[0] == {"_op": "+I", "op": 1}
    with pytest.raises(tamias.CancelledError):
        result.get_job_client().get_job_execution_result().result()


def test_a_library_that_holds_the_gil_can_read_a_query_with_a_function(tables):
    tables.create_temporary_function("invert", udf(lambda n: 1 / n, result_type="DOUBLE"))
    assert pl.DataFrame(tables.sql_query(f"SELECT invert(n) FROM {tables.from_elements([(2,)], ['n'])}")).rows() == [(0.5,)]
    with pytest.raises(pa.ArrowException, match="ZeroDivisionError"):
        pa.table(tables.sql_query(f"SELECT invert(n) FROM {tables.from_elements([(0,)], ['n'])}"))


def test_a_frame_takes_a_schema(tables):
    frame = pd.DataFrame({"n": [1, None], "m": [{"a": 1}, None], "d": [Decimal("1.5"), None]}, index=[7, 5])
    table = tables.from_pandas(frame, "n INT, m MAP<STRING, INT>, d DECIMAL(4, 2)")
    assert values(table) == [(1, {"a": 1}, Decimal("1.50")), (None, None, None)]
    odd = pd.DataFrame({"empty": [float("nan")], "ts": [pd.Timestamp("2026-07-01 12:00", tz="Europe/Paris")]})
    assert values(tables.from_pandas(odd, "s STRING, ts TIMESTAMP(3)")) == [(None, datetime(2026, 7, 1, 12))]
    assert tables.from_pandas(frame[["n"]], ["x"]).get_schema().get_field_names() == ["x"]
    assert values(tables.from_pandas(frame[["n"]], [DataTypes.TINYINT()])) == [(1,), (None,)]


@pytest.mark.parametrize(
    ("column", "sql_type", "message"),
    [
        ([1.5], "INT", "a number with a fraction is no INT"),
        ([300], "TINYINT", "a value is no TINYINT"),
        (["1"], "INT", "a column of Utf8 is no INT"),
        ([1, None], "INT NOT NULL", "NULL is no INT NOT NULL"),
        ([[1, None]], "ARRAY<INT NOT NULL>", "NULL is no INT NOT NULL"),
        ([None, {"x": 1}, {"x": None}], "ROW<x INT NOT NULL>", "in `x`, NULL is no INT NOT NULL"),
        (LATIN_1, "STRING", "a value is no STRING: it is not UTF-8"),
        (LATIN_1.cast(pa.string_view()), "VARCHAR(9)", "a value is no VARCHAR.9.: it is not UTF-8"),
        (LATIN_1.cast(pa.large_string()), "STRING", "a value is no STRING: it is not UTF-8"),
        (LATIN_1.dictionary_encode(), "STRING", "a value is no STRING: it is not UTF-8"),
        (pa.ListArray.from_arrays([0, 1], LATIN_1), "ARRAY<STRING>", "a value is no STRING: it is not UTF-8"),
        (pa.array([Decimal("1234.56")]).view(pa.decimal128(5, 2)), "DECIMAL(5, 2)", "a value is no .*too many digits"),
        (pa.array([86_400_000], pa.time32("ms")), "TIME(3)", "a value is no .*not within a day"),
        (pa.DictionaryArray.from_arrays([0, 7], ["a", None], safe=False), "STRING", "a value is no STRING.*out of bounds"),
    ],
)
def test_a_column_that_would_change_its_meaning_is_refused(tables, column, sql_type, message):
    with pytest.raises(tamias.DataError, match=f"in `a`, {message}"):
        tables.from_arrow(pa.table({"a": column}), f"a {sql_type}")


def test_what_lies_under_a_null_is_no_value(tables):
    texts = pa.concat_arrays([LATIN_1, pa.array(["tea"])]).cast(pa.string_view())
    rows = pa.StructArray.from_arrays([texts], ["s"], mask=pa.array([True, False]))
    assert values(tables.from_arrow(pa.table({"r": rows}))) == [(None,), (Row(s="tea"),)]


def test_a_watermark_can_be_declared(tables):
    frame = pd.DataFrame({"at": [datetime(2026, 3, 2, 8, minute) for minute in (0, 1, 12)]})
    table = tables.from_pandas(frame, declare="ts AS CAST(`at` AS TIMESTAMP(3)), WATERMARK FOR ts AS ts")
    counts = f"SELECT COUNT(*) FROM TUMBLE(TABLE {table}, DESCRIPTOR(ts), INTERVAL '10' MINUTE) GROUP BY window_start, window_end"
    assert values(tables.sql_query(counts)) == [(2,), (1,)]
    with pytest.raises(tamias.SqlError, match="WATERMARK FOR nope"):
        tables.from_pandas(frame, declare="WATERMARK FOR nope AS nope")


def test_a_job_resumes_within_a_table_only_if_that_has_the_same_rows(tmp_path):
    seen = []

    def run(first, fails_at=None):
        def note(n):
            if n == fails_at:
                raise ValueError
            if fails_at and n % 1000 == 0:
                time.sleep(0.01)
            seen.append(n)
            return n

        seen.clear()
        tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
        tables.get_config().set("execution.checkpointing.interval", "10 ms").set("execution.checkpointing.dir", tmp_path.as_uri())
        tables.get_config().set("parallelism.default", 1).set("restart-strategy.type", "none")
        tables.create_temporary_function("note", udf(note, result_type="INT"))
        tables.execute_sql(DRAIN)
        table = tables.from_arrow(pa.table({"n": range(first, first + 400_000)}))
        return tables.execute_sql(f"INSERT INTO drain SELECT note(n) FROM {table}")

    with pytest.raises(tamias.DataError):
        run(0, fails_at=399_000).wait()
    with pytest.raises(tamias.Error, match="rows are not those that the job had read"):
        run(1).wait()
    run(0).wait()
    assert seen[0] > 0 and seen == list(range(seen[0], 400_000))


def test_a_library_may_read_a_table_within_a_call_of_ours(tables):
    source = tables.from_elements([(1,)], ["n"])
    assert values(tables.from_arrow(duckdb.connect(config=NO_EXTENSIONS).sql("SELECT * FROM source"))) == [(1,)]
    tables.create_temporary_function("size", udf(lambda _: pa.table(source).num_rows, result_type="INT", deterministic=False))
    assert values(tables.sql_query(f"SELECT size(n) FROM {source}")) == [(1,)]


def test_columns_with_the_schemas_names_go_by_those(tables):
    given = pa.table({"b": [1], "a": [2]})
    made = [
        tables.from_arrow(given, "a INT, b INT"),
        tables.from_pandas(given.to_pandas(), "a INT, b INT"),
        tables.from_iterator([given], "a INT, b INT"),
        tables.from_elements([collections.namedtuple("Pair", "b a")(1, 2)], "a INT, b INT"),
    ]
    assert [values(table) for table in made] == [[(2, 1)]] * 4
    assert values(tables.from_arrow(given, ["a", "b"])) == [(1, 2)]


@pytest.mark.parametrize("sql_type", ["TIMESTAMP(3)", "TIMESTAMP_LTZ(3)", "TIMESTAMP_LTZ(9)"])
def test_a_timestamp_converts_as_a_value_of_python_does(tables, sql_type):
    tables.get_config().set_local_timezone("America/New_York")
    times = [
        datetime(2026, 11, 1, 1, 30),
        datetime(2026, 3, 8, 2, 30),
        datetime(2100, 7, 1),
        datetime(1969, 12, 31, 23, 59, 59, 999500),
    ]
    by_arrow = tables.from_arrow(pa.table({"ts": [times]}), f"ts ARRAY<{sql_type}>")
    assert by_arrow.to_arrow() == tables.from_elements([(times,)], f"ts ARRAY<{sql_type}>").to_arrow()


def test_a_key_and_a_column_without_a_type_are_checked(tables):
    with pytest.raises(tamias.DataError, match="NULL is no BIGINT NOT NULL"):
        tables.from_arrow(pa.table({"a": [1, None]}), declare="PRIMARY KEY (a) NOT ENFORCED")
    with pytest.raises(ValueError, match="the column 'a' do not tell its type"):
        tables.from_pandas(pd.DataFrame({"a": [None]}))
    with pytest.raises(tamias.SqlError, match="only computed columns"):
        tables.from_arrow(pa.table({"a": [1]}), declare="b INT")


def test_a_nested_column_is_judged_only_by_its_own_values(tables):
    fixed = pa.array([None, [1, 2]], pa.list_(pa.int64(), 2))
    sliced = pa.array([[None, 2**40], None, [1, 2]]).slice(1)
    for lists in (fixed, sliced):
        assert values(tables.from_arrow(pa.table({"a": lists}), "a ARRAY<INT NOT NULL>")) == [(None,), ([1, 2],)]
    rows = pa.StructArray.from_arrays([pa.array([0, 0]), pa.array([2**40, -0.0])], ["more", "x"], mask=pa.array([True, False]))
    assert values(tables.from_arrow(pa.table({"a": rows}), "a ROW<x INT NOT NULL>")) == [(None,), (Row(0),)]
    with pytest.raises(tamias.DataError, match="has `x` in another place"):
        tables.from_arrow(pa.table({"a": rows}), "a ROW<x INT, y INT>")


def test_a_function_may_keep_arrow_data_in_its_threads_state(tables):
    local = threading.local()
    variable = contextvars.ContextVar("kept")

    def keep(n):
        local.kept = pa.array(pd.Series(range(3)).to_numpy())
        variable.set(pa.array(pd.Series(range(3)).to_numpy()))
        return n

    tables.create_temporary_function("keep", udf(keep, result_type="INT"))
    assert values(tables.sql_query(f"SELECT keep(n) FROM {tables.from_elements([(1,)], ['n'])}")) == [(1,)]

"""Functions that run in the process."""

import json
import os
import queue
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pyarrow.compute as pc
import pytest
import tamias
from conftest import DRAIN, changes, values
from tamias.table import (
    AggregateFunction,
    DataTypes,
    EnvironmentSettings,
    MapView,
    Row,
    RowKind,
    ScalarFunction,
    TableEnvironment,
)
from tamias.table.udf import udaf, udf, udtf


class Distinct(AggregateFunction):
    def create_accumulator(self):
        return Row(MapView())

    def accumulate(self, accumulator, value):
        accumulator[0][value] = (accumulator[0][value] or 0) + 1

    def get_value(self, accumulator):
        return sum(count > 0 for count in accumulator[0].values())

    def get_result_type(self):
        return DataTypes.INT()


class RetractingDistinct(Distinct):
    def retract(self, accumulator, value):
        accumulator[0][value] -= 1


@pytest.fixture
def numbers(tables):
    tables.create_temporary_view("numbers", tables.from_elements([(n,) for n in (1, 2, 0, 4)], "n INT"))


def test_each_task_opens_and_closes_a_copy_of_a_function(tables, numbers):
    events = []

    class Numbering(ScalarFunction):
        count = 0

        def open(self, context):
            events.append(context.get_job_parameter("shop", "none"))

        def eval(self):
            self.count += 1
            return self.count

        def close(self):
            events.append(f"closed in {os.getpid()}")

        def is_deterministic(self):
            return False

    tables.create_temporary_function("numbering", udf(Numbering(), result_type="INT"))
    tables.get_config().set("pipeline.global-job-parameters", "shop:harbour")
    table = tables.sql_query("SELECT numbering() FROM numbers")
    assert values(table) == values(table) == [(1,), (2,), (3,), (4,)]
    assert events == ["harbour", f"closed in {os.getpid()}"] * 2


def test_a_result_may_be_changed_once_it_has_been_given(tables, numbers):
    seen = []
    tables.create_temporary_function("so_far", udf(lambda n: seen.append(n) or seen, result_type="ARRAY<INT>"))
    assert values(tables.sql_query("SELECT so_far(n) FROM numbers WHERE n < 3")) == [([1],), ([1, 2],), ([1, 2, 0],)]


@pytest.mark.parametrize(
    ("func_type", "function"), [("pandas", lambda n, s: s + (n * 2).astype(str)), ("arrow", lambda n, s: pc.binary_repeat(s, n))]
)
def test_a_function_takes_whole_columns(tables, numbers, func_type, function):
    tables.create_temporary_function("f", udf(function, result_type="STRING", func_type=func_type))
    expected = {"pandas": [("x2",), ("x4",)], "arrow": [("x",), ("xx",)]}[func_type]
    assert values(tables.sql_query("SELECT f(n, 'x') FROM numbers WHERE n IN (1, 2)")) == expected


def test_a_pandas_function_takes_and_gives_frames_for_rows(tables):
    swap = udf(lambda frame: frame[["b", "a"]].set_axis(["x", "y"], axis=1), result_type="ROW<x INT, y INT>", func_type="pandas")
    tables.create_temporary_function("swap", swap)
    table = tables.from_elements([((1, None),), ((3, 4),)], "r ROW<a INT, b INT>")
    assert values(tables.sql_query(f"SELECT swap(r) FROM {table}")) == [(Row(None, 1),), (Row(4, 3),)]


def test_a_table_function_gives_any_number_of_rows(tables, numbers):
    tables.create_temporary_function("upto", udtf(lambda n: range(n) if n < 3 else None, result_types="INT"))
    joined = "SELECT n, i FROM numbers LEFT JOIN LATERAL TABLE(upto(n)) AS t (i) ON TRUE"
    assert values(tables.sql_query(joined)) == [(1, 0), (2, 0), (2, 1), (0, None), (4, None)]


@pytest.mark.parametrize("function", [Distinct(), RetractingDistinct()])
@pytest.mark.parametrize("memory", ["1 b", "64 mb"])
def test_an_aggregate_follows_updating_input_in_memory_and_on_disk(tables, function, memory):
    tables.get_config().set("tamias.state.memory-limit", memory).set("tamias.batch-size", 1)
    tables.create_temporary_function("kinds", function)
    log = [Row("a"), Row("b"), Row("a"), Row.of_kind(RowKind.DELETE, "b")]
    table = tables.from_iterator(log, "s STRING", changelog=True)
    assert changes(tables.execute_sql(f"SELECT kinds(s) FROM {table}")) == [("+I", 1), ("-U", 1), ("+U", 2), ("-U", 2), ("+U", 1)]


def test_an_aggregate_resumes_in_another_session(tmp_path):
    counts = queue.Queue()

    def start(savepoint=None):
        tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
        tables.get_config().set("parallelism.default", 1).set("execution.state-recovery.path", savepoint or "")
        tables.create_temporary_function("kinds", Distinct())
        tables.create_temporary_function("note", udf(lambda n: counts.put(n) or n, result_type="INT"))
        tables.create_temporary_view("words", tables.from_elements([("a",), ("b",)], ["s"]))
        tables.execute_sql(DRAIN)
        tables.execute_sql(f"""CREATE TABLE more (s STRING) WITH ('connector' = 'filesystem', 'path' = '{tmp_path / "in"}',
            'format' = 'csv', 'source.monitor-interval' = '10 ms')""")
        return tables.execute_sql(
            "INSERT INTO drain SELECT note(kinds(s)) FROM (SELECT s FROM words UNION ALL SELECT s FROM more)"
        )

    (tmp_path / "in").mkdir()
    job = start().get_job_client()
    while counts.get(timeout=60) != 2:
        pass
    savepoint = job.stop_with_savepoint(False, tmp_path / "saved").result()

    (tmp_path / "new").write_text("a\nc\n")
    (tmp_path / "new").rename(tmp_path / "in/new")
    job = start(savepoint).get_job_client()
    while (count := counts.get(timeout=60)) == 2:
        pass
    job.cancel().result()
    assert count == 3


@pytest.mark.parametrize(("func_type", "mean"), [("pandas", lambda n: n.mean()), ("arrow", pc.mean)])
def test_an_aggregate_takes_whole_groups(tables, numbers, func_type, mean):
    tables.get_config().set("execution.runtime-mode", "batch")
    tables.create_temporary_function("mean_of", udaf(mean, result_type="DOUBLE", func_type=func_type))
    means = tables.sql_query("SELECT n % 2 AS odd, mean_of(NULLIF(n, 1)) FROM numbers GROUP BY n % 2 ORDER BY odd")
    assert values(means) == [(0, 2.0), (1, None)]


def test_an_exception_names_the_function_its_line_and_its_arguments(tables, numbers):
    def invert(n):
        return 1 / n

    tables.create_temporary_function("invert", udf(invert, result_type="DOUBLE"))
    expected = r"function `invert` raised ZeroDivisionError: division by zero\s+at invert \(.*test_functions.py:\d+\)\s+for the arguments \(0\)"
    with pytest.raises(tamias.DataError, match=expected):
        values(tables.sql_query("SELECT invert(n) FROM numbers"))


def test_a_function_sees_each_row_once_when_failing_ones_are_dropped(tables, numbers):
    seen = []
    tables.get_config().set("tamias.dead-letter.failing-rows", True)
    tables.create_temporary_function("invert", udf(lambda n: seen.append(n) or 1 / n, result_type="DOUBLE"))
    assert values(tables.sql_query("SELECT invert(n) FROM numbers")) == [(1.0,), (0.5,), (0.25,)]
    assert seen == [1, 2, 0, 4]


@pytest.mark.parametrize(
    ("function", "func_type", "message"),
    [
        (lambda n: "x", "general", "gave a wrong result: 'x' is no INT"),
        (lambda n: next(iter(())), "general", "raised StopIteration"),
        (lambda n: n[:1], "pandas", "gave 1 values for 4 rows"),
        (lambda n: 1, "arrow", "a column must be a Series, an array or a list"),
    ],
)
def test_a_wrong_result_fails_the_job(tables, numbers, function, func_type, message):
    tables.create_temporary_function("f", udf(function, result_type="INT", func_type=func_type))
    with pytest.raises(tamias.Error, match=message):
        values(tables.sql_query("SELECT f(n) FROM numbers"))


def test_a_function_that_uses_its_session_does_not_wait_for_the_planning_of_its_own_call(tables):
    tables.create_temporary_function("nested", udf(lambda _: len(tables.list_tables()), result_type="INT"))
    assert values(tables.sql_query("SELECT nested(nested(1))")) == [(0,)]


def test_a_name_is_taken_until_it_is_dropped(tables):
    tables.create_temporary_system_function("upper", udf(lambda s: "mine", result_type="STRING"))
    assert values(tables.sql_query("SELECT UPPER('a')")) == [("mine",)]
    with pytest.raises(tamias.SqlError, match="already exists"):
        tables.create_temporary_system_function("UPPER", udf(len, result_type="INT"))
    assert tables.drop_temporary_system_function("upper")
    assert values(tables.sql_query("SELECT UPPER('a')")) == [("A",)]


def test_create_function_finds_a_module_in_a_program_and_in_the_command(tables, tmp_path):
    module = tmp_path / "own_functions.py"
    module.write_text(
        "import os\nfrom tamias.table.udf import udf\npid = udf(lambda row: os.getpid() * row.k, result_type='INT')"
    )
    create = "CREATE FUNCTION pid AS 'own_functions.pid' LANGUAGE PYTHON"
    query = "SELECT pid(CAST(ROW(1) AS ROW<k INT>))"
    tables.add_python_file(module)
    tables.execute_sql(create)
    assert values(tables.sql_query(query)) == [(os.getpid(),)]

    options = [f"-Dpython.files={module}", f"-Dpython.executable={sys.executable}", "--output", "jsonl"]
    command = [Path(sys.executable).with_name("tamias"), *options, "-e", f"{create}; {query}"]
    lines = map(json.loads, subprocess.check_output(command, text=True).splitlines())
    assert [line["values"][0] not in ("0", str(os.getpid())) for line in lines if "op" in line] == [True]


@pytest.mark.parametrize("function", [udf(lambda n: sys.exit(3), result_type="INT"), udf(str, result_type="VARIANT")])
def test_no_row_is_dropped_for_a_fault_that_is_not_its_own(tables, numbers, function):
    tables.get_config().set("tamias.dead-letter.failing-rows", True)
    tables.create_temporary_function("f", function)
    with pytest.raises(tamias.Error, match="SystemExit|a VARIANT from Python"):
        values(tables.sql_query("SELECT f(n) FROM numbers"))


def test_a_task_keeps_its_thread_locals_from_batch_to_batch(tables):
    local = threading.local()

    def count(_):
        local.count = getattr(local, "count", 0) + 1
        return local.count

    tables.create_temporary_function("running", udf(count, result_type="INT"))
    table = tables.from_elements([(1,)] * 20_000, ["n"])
    assert values(tables.sql_query(f"SELECT running(n) FROM {table}"))[-1] == (20_000,)


def test_what_an_aggregate_keeps_for_its_thread_is_freed_with_its_job(tables):
    local, is_freed = threading.local(), threading.Event()

    class Keeping(Distinct):
        def open(self, context):
            local.kept = set()
            weakref.finalize(local.kept, is_freed.set)

    tables.create_temporary_function("f", Keeping())
    assert values(tables.sql_query("SELECT f(n) FROM (VALUES (1)) AS t (n) GROUP BY MOD(n, 3)")) == [(1,)]
    assert is_freed.wait(60)


@pytest.mark.parametrize("mode", ["streaming", "batch"])
@pytest.mark.parametrize("call", ["f(n)", "g(n)"])
def test_a_cancelled_job_ends_between_two_calls(tables, mode, call):
    has_begun = threading.Event()
    is_cancelled = threading.Event()
    calls = []

    def slow(n):
        calls.append(n)
        has_begun.set()
        return int(is_cancelled.wait(60))

    class Slow(Distinct):
        def accumulate(self, accumulator, value):
            slow(value)

    tables.get_config().set("execution.runtime-mode", mode)
    tables.create_temporary_function("f", udf(slow, result_type="INT"))
    tables.create_temporary_function("g", Slow())
    result = tables.execute_sql(f"SELECT {call} FROM {tables.from_elements([(n,) for n in range(1000)], ['n'])}")
    assert has_begun.wait(60)
    cancelled = result.get_job_client().cancel()
    is_cancelled.set()
    cancelled.result()
    assert len(calls) == 1


def test_a_table_is_refused_once_its_columns_have_changed(tables):
    tables.create_temporary_function("f", udf(lambda: 1, result_type="INT"))
    table = tables.sql_query("SELECT f() AS y")
    tables.drop_temporary_function("f")
    tables.create_temporary_function("f", udf(lambda: 2.75, result_type="DOUBLE"))
    with pytest.raises(tamias.SqlError, match=r"were \(`y` INT\), and are now \(`y` DOUBLE\)"):
        table.to_arrow()

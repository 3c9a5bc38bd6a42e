"""Statements, options, jobs and refusals."""

import concurrent.futures
import logging
from pathlib import Path

import pytest
import tamias
from conftest import DRAIN, ENDLESS, changes, values
from tamias.common import Configuration, JobStatus
from tamias.datastream import StreamExecutionEnvironment
from tamias.table import EnvironmentSettings, ExplainDetail, ResultKind, StreamTableEnvironment, TableEnvironment


def test_a_job_has_the_name_that_was_set_when_it_was_submitted(tables):
    tables.execute_sql(DRAIN)
    one = tables.sql_query("SELECT 1")
    assert one.execute_insert("drain").get_job_client().get_job_name() == "insert-into_default_catalog.default_database.drain"
    tables.get_config().set("job.name", "chosen")
    results = [
        one.execute_insert("drain"),
        tables.execute_sql("INSERT INTO drain VALUES (1)"),
        tables.create_statement_set().add_insert("drain", one).add_insert_sql("INSERT INTO drain VALUES (2)").execute(),
    ]
    assert [result.get_job_client().get_job_name() for result in results] == ["chosen"] * 3


def test_a_stream_environment_runs_only_what_is_attached():
    stream = StreamExecutionEnvironment.get_execution_environment().set_parallelism(3)
    stream.get_checkpoint_config().set_min_pause_between_checkpoints(500)
    tables = StreamTableEnvironment.create(stream)
    assert tables.get_config().get("execution.checkpointing.min-pause") == "500 ms"
    assert tables.get_config().get("parallelism.default", None) == "3"
    tables.execute_sql(DRAIN)
    with pytest.raises(tamias.SqlError, match="No operators defined"):
        stream.execute("nothing")
    tables.create_statement_set().add_insert_sql("INSERT INTO drain VALUES (1)").attach_as_datastream()
    job_id = stream.execute("attached").get_job_id()
    assert [row[:3] for row in tables.execute_sql("SHOW JOBS").collect()] == [[job_id, "attached", "FINISHED"]]


def test_settings_give_the_mode_the_options_and_the_catalog():
    options = Configuration().set_integer("parallelism.default", 2).set_boolean("table.dml-sync", True)
    settings = (
        EnvironmentSettings.new_instance().in_batch_mode().with_configuration(options).with_built_in_catalog_name("own").build()
    )
    tables = TableEnvironment.create(settings)
    assert tables.get_current_catalog() == "own"
    assert tables.get_config().get_configuration().get_boolean("table.dml-sync", False) is True
    assert changes(tables.execute_sql("SELECT SUM(n) FROM (VALUES (1), (2)) AS t (n)")) == [("+I", 3)]
    with pytest.raises(tamias.SqlError, match="did you mean `parallelism.default`"):
        tables.get_config().get_configuration().set_string("parallelism.defalt", "1")


def test_an_error_quotes_its_sql(tables):
    with pytest.raises(tamias.SqlError) as raised:
        tables.sql_query("SELECT n\nFROM (VALUES (1)) AS t (n) WHERE m > 0")
    assert "  2 | FROM (VALUES (1)) AS t (n) WHERE m > 0\n    |                                  ^" in str(raised.value)


def test_a_failed_job_raises_its_cause_wherever_it_is_waited_for(tables):
    tables.execute_sql(DRAIN)
    failing = tables.sql_query(f"SELECT CAST(s AS INT) FROM {tables.from_elements([('x',)], ['s'])}")
    result = failing.execute_insert("drain")
    for wait in [result.wait, failing.to_pandas, failing.execute().print, lambda: values(failing)]:
        with pytest.raises(tamias.DataError, match="'x'"):
            wait()
    assert isinstance(result.get_job_client().get_job_execution_result().exception(), tamias.DataError)


def test_a_job_can_be_waited_for_saved_and_cancelled(tables, tmp_path, monkeypatch):
    tables.execute_sql(ENDLESS)
    tables.execute_sql(DRAIN)
    result = tables.execute_sql("INSERT INTO drain SELECT n FROM endless")
    job = result.get_job_client()
    with pytest.raises(TimeoutError):
        result.wait(10)
    monkeypatch.chdir(tmp_path)
    for folder in [tmp_path / "saved", (tmp_path / "saved").as_uri(), "saved"]:
        assert Path(job.trigger_savepoint(folder).result()).parent == tmp_path / "saved"
    assert job.get_job_status().result() is JobStatus.RUNNING
    job.cancel().result()
    assert job.get_job_status().result() is JobStatus.CANCELED
    with pytest.raises(tamias.CancelledError):
        result.wait()


@pytest.mark.parametrize("closes", [True, False])
def test_a_query_is_cancelled_when_its_rows_are_closed_or_dropped(tables, closes):
    tables.execute_sql(ENDLESS)
    result = tables.execute_sql("SELECT n FROM endless")
    rows = result.collect()
    next(rows)
    if closes:
        rows.close()
        assert list(rows) == []
    del rows
    with pytest.raises(tamias.CancelledError):
        result.get_job_client().get_job_execution_result().result()


def test_only_the_rows_of_a_query_are_read_once(tables):
    shown = tables.execute_sql("SHOW CATALOGS")
    assert changes(shown) == changes(shown) == [("+I", "default_catalog")]
    assert tables.execute_sql(DRAIN).get_result_kind() is ResultKind.SUCCESS
    query = tables.execute_sql("SELECT 1")
    assert changes(query) == [("+I", 1)]
    with pytest.raises(tamias.SqlError, match="only once"):
        query.collect()


def test_printing_and_logging_go_through_python(tables, capsys, caplog):
    caplog.set_level(logging.INFO, "tamias")
    tables.get_config().set("job.name", "100%s")
    tables.execute_sql("CREATE TABLE shown (s STRING) WITH ('connector' = 'print')").print()
    tables.execute_sql("INSERT INTO shown VALUES ('é')").wait()
    assert capsys.readouterr().out == "OK\n+I[é]\n"
    assert any("job `100%s`" in message for message in caplog.messages)


def test_names_stay_names(tables):
    tables.execute_sql(DRAIN)
    tables.create_temporary_view("`odd ``name`", tables.from_elements([(1,)], ["a`b, c"]))
    assert tables.from_path("`odd ``name`").get_schema().get_field_names() == ["a`b, c"]
    with pytest.raises(tamias.SqlError):
        tables.drop_table("IF EXISTS drain")
    assert [tables.drop_temporary_view("`odd ``name`") for _ in range(2)] == [True, False]
    assert tables.list_tables() == ["drain"]


def test_explain_takes_details(tables):
    table = tables.sql_query("SELECT 1")
    assert "Advice" not in table.explain()
    assert "Advice" in table.explain(ExplainDetail.PLAN_ADVICE)


def test_threads_share_a_session(tables):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: values(tables.sql_query(f"SELECT {n}")), range(20))) == [[(n,)] for n in range(20)]


def test_expressions_and_data_streams_are_refused_by_name(tables):
    from tamias.table import Schema
    from tamias.table.expressions import col
    from tamias.table.window import Tumble

    table = tables.sql_query("SELECT 1 AS a")
    stream = StreamExecutionEnvironment.get_execution_environment()
    uses = {
        "Table.select": lambda: table.select,
        "Table.a": lambda: table.a,
        "col": lambda: col("a"),
        "Tumble": lambda: Tumble.over,
        "Schema": lambda: Schema.new_builder(),
        "TableEnvironment.to_data_stream": lambda: tables.to_data_stream,
        "StreamExecutionEnvironment.from_collection": lambda: stream.from_collection,
    }
    for name, use in uses.items():
        with pytest.raises(tamias.UnsupportedError, match=f"not supported: PyFlink's `{name}`\nhelp: "):
            use()
    assert not hasattr(table, "select")


def test_the_name_of_a_table_holds_in_any_database_and_in_no_other_session(tables):
    other = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    ours = tables.sql_query("SELECT 1")
    assert str(ours) != str(other.sql_query("SELECT 2"))
    with pytest.raises(tamias.SqlError, match="there is no table"):
        other.sql_query(f"SELECT * FROM {ours}")
    tables.execute_sql("CREATE DATABASE elsewhere")
    tables.use_database("elsewhere")
    assert values(tables.sql_query(f"SELECT * FROM {ours}")) == [(1,)]

"""`tamias.testing`."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
import tamias
from conftest import ROOT
from tamias.table import Row, RowKind
from tamias.table.udf import udf
from tamias.testing import JobTest

KAFKA = "WITH ('connector' = 'kafka', 'topic' = 't', 'format' = '${format}', 'properties.bootstrap.servers' = '${env:KAFKA}')"


def job_test(columns, query, format="json", **options):
    sql = f"SET 'job.name' = 'test';\nCREATE TABLE t ({columns}) {KAFKA.replace(')', ', ')}'scan.startup.mode' = 'earliest-offset');\n{query}"
    return JobTest(sql=sql, variables={"format": format}, env={"KAFKA": "unused:9092"}, **options)


def test_a_window_waits_for_the_watermark():
    query = "SELECT COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end"
    job = job_test("ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' HOUR", query)
    job.given("t", [{"ts": datetime(2026, 3, 2, 8, 0, 10)}, {"ts": "2026-03-02 08:00:20"}, {"ts": "2026-03-02 08:01:00"}])
    assert job.rows("query-1") == []
    assert job.watermark("t", datetime(2026, 3, 2, 8, 1)).rows("query-1") == [{"n": 2}]
    assert job.end_input().rows("query-1") == [{"n": 2}, {"n": 1}]


def test_changes_go_in_and_come_out():
    job = job_test("n INT", "SELECT SUM(n) AS total FROM t", format="canal-json")
    job.given("t", [{"n": 1}, Row(n=2), Row.of_kind(RowKind.DELETE, n=1)])
    assert job.changes("query-1")[-2:] == [("-U", {"total": 3}), ("+U", {"total": 2})]
    assert job.rows("query-1") == [{"total": 2}]


def test_values_are_pythons_own():
    row = {
        "s": 'NULL | "x"\n',
        "ok": True,
        "x": float("inf"),
        "d": Decimal("1.10"),
        "b": b"\xff",
        "ts": datetime(2026, 3, 2, 8, tzinfo=timezone(timedelta(hours=2))),
        "m": {"k": [date(2026, 1, 1)]},
        "r": {"d": Decimal("2.50")},
        "gone": None,
    }
    columns = "s STRING, ok BOOLEAN, x DOUBLE, d DECIMAL(4, 2), b BYTES, ts TIMESTAMP_LTZ(3), m MAP<STRING, ARRAY<DATE>>, r ROW<d DECIMAL(4, 2)>"
    assert job_test(f"{columns}, gone INT", "SELECT * FROM t", format="canal-json").given("t", [row]).rows("query-1") == [row]


def test_the_clock_and_functions_are_the_tests():
    job = job_test(
        "n INT", "SELECT twice(n) AS n, PROCTIME() AS seen FROM t", functions={"twice": udf(lambda n: n * 2, result_type="INT")}
    )
    job.clock(timedelta(minutes=1)).given("t", [{"n": 2}])
    assert job.rows("query-1") == [{"n": 4, "seen": datetime(2026, 1, 1, 0, 1, tzinfo=timezone.utc)}]


def test_a_script_reads_a_file_in_its_own_format():
    job = JobTest(ROOT / "examples/ods_canal_ingress.sql").given_file("canal_orders", ROOT / "examples/data/canal_orders.json")
    assert {kind for kind, _ in job.changes("ods_orders")} == {"+I", "-U", "+U", "-D"}


def test_mistakes_say_where_they_are():
    with pytest.raises(tamias.SqlError, match="3 \\| SELECT nope FROM t"):
        job_test("n INT", "SELECT nope FROM t")
    with pytest.raises(tamias.DataError, match="line 2"):
        job_test("n INT", "SELECT n FROM t").given("t", [{"n": 1}, {"n": "x"}])

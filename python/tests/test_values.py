"""Python's own values, in and out."""

import copy
import pickle
import random
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
import tamias
from conftest import values
from tamias.table import DataTypes, Row, RowKind
from tamias.table.udf import udf

SAMPLES = {
    "BOOLEAN": [True, False],
    "TINYINT": [-128, 127],
    "SMALLINT": [-32768],
    "INT": [2**31 - 1],
    "BIGINT": [-(2**63)],
    "FLOAT": [1.5],
    "DOUBLE": [0.1, float("inf")],
    "DECIMAL(38, 10)": [Decimal("-" + "9" * 28 + "." + "9" * 10), Decimal("0.0000000001"), Decimal(0)],
    "STRING": ["", "more than twelve bytes, 🐿\0"],
    "BYTES": [b"", b"\xff" * 20],
    "DATE": [date(1, 1, 1), date(9999, 12, 31)],
    "TIME(3)": [time(23, 59, 59, 999000)],
    "TIMESTAMP(3)": [datetime(1969, 12, 31, 23, 59, 59, 999000), datetime(9999, 1, 1)],
    "TIMESTAMP(9)": [datetime(1700, 1, 1, 0, 0, 0, 1)],
    "TIMESTAMP_LTZ(6)": [datetime(2026, 3, 2, 8, 0, 0, 1, timezone.utc)],
    "INTERVAL SECOND(3)": [timedelta(days=-2, milliseconds=1)],
    "ARRAY<ARRAY<INT>>": [[], [[1, None], None, []]],
    "MAP<STRING, ARRAY<DATE>>": [{}, {"a": [date(2026, 1, 1)], "b": None}],
    "MULTISET<STRING>": [{"a": 2}],
    "ROW<a INT, b ROW<c STRING>>": [Row(1, Row("x")), Row(None, None)],
}


@pytest.mark.parametrize("sql_type", SAMPLES)
def test_a_value_comes_back_as_it_was_by_every_way(tables, sql_type):
    randomness = random.Random(23)
    rows = [(randomness.choice([*SAMPLES[sql_type], None]),) for _ in range(50)]
    table = tables.from_elements(rows, f"v {sql_type}")
    assert values(table) == rows
    assert values(tables.from_arrow(table.to_arrow().slice(7), f"v {sql_type}")) == rows[7:]
    assert values(tables.from_iterator(iter(rows), f"v {sql_type}")) == rows
    for func_type in ["general", "arrow"]:
        tables.create_temporary_function(func_type, udf(lambda v: v, result_type=sql_type, func_type=func_type))
        assert values(tables.sql_query(f"SELECT `{func_type}`(v) FROM {table}")) == rows


def test_types_are_inferred_as_pyflink_does(tables):
    row = (1, 1.5, "a", True, b"a", Decimal(1), date(2026, 1, 1), time(1), datetime(2026, 1, 1), [1], {"a": 1.0}, Row(x=1), (1,))
    types = tables.from_elements([(None,) * len(row), row]).get_schema().get_field_data_types()
    assert "; ".join(map(str, types)) == (
        "BIGINT; DOUBLE; STRING; BOOLEAN; BYTES; DECIMAL(38, 18); DATE; TIME(0); TIMESTAMP_LTZ(6); ARRAY<BIGINT>; "
        "MAP<STRING NOT NULL, DOUBLE>; ROW<`x` BIGINT>; ROW<`_1` BIGINT>"
    )


def test_dicts_and_named_rows_go_by_their_names(tables):
    assert values(tables.from_elements([{"b": 1, "a": "x"}, {"b": 2}])) == [("x", 1), (None, 2)]
    assert values(tables.from_elements([{"b": 1, "a": "x"}], ["first", "second"])) == [("x", 1)]
    assert values(tables.from_elements([{"b": 1, "a": 2}], ["b", "a"])) == [(2, 1)]
    assert values(tables.from_elements([Row(b=1, a=2), Row(a=3, b=4)], "a INT, b INT")) == [(2, 1), (3, 4)]


def test_instants_are_in_the_zone_of_the_session(tables):
    tables.get_config().set_local_timezone("Europe/Paris")
    paris = ZoneInfo("Europe/Paris")
    given = [
        datetime(2026, 7, 1, 12),
        datetime(2026, 7, 1, 10, tzinfo=timezone.utc),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=paris),
    ]
    table = tables.from_elements([(instant,) for instant in given])
    assert [row[0].isoformat() for row in values(table)] == [*["2026-07-01T12:00:00+02:00"] * 2, "2026-10-25T02:30:00+01:00"]
    assert values(table)[0][0].tzinfo is paris
    assert table.to_arrow().schema.types == [pa.timestamp("us", "Europe/Paris")]


@pytest.mark.parametrize(
    ("row", "schema", "message"),
    [
        ((128,), "a TINYINT", "in row 2, in `a`, 128 is no TINYINT"),
        ((1.5,), "a BIGINT", "1.5 is no BIGINT"),
        ((Decimal("999.995"),), "a DECIMAL(5, 2)", "is no DECIMAL(5, 2)"),
        ((Decimal("NaN"),), "a DECIMAL(5, 2)", "is no DECIMAL(5, 2)"),
        (("abc",), "a ARRAY<STRING>", "'abc' is no ARRAY<STRING>"),
        (([None],), "a ARRAY<INT NOT NULL>", "None is no INT NOT NULL"),
        (("\ud800",), "a STRING", "is no STRING"),
        ((datetime(9999, 1, 1),), "a TIMESTAMP(9)", "is no TIMESTAMP(9)"),
        ((1, 2), "a INT", "(1, 2) has 2 fields, and not 1"),
        ({"b": 1}, "a INT", "has the key 'b', which is not among ['a']"),
        (7, "a INT", "7 is no tuple, list, dict or Row"),
        (Row.of_kind(RowKind.DELETE, 1), "a INT", "row 2 is of the kind -D"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_with_its_place(tables, row, schema, message):
    with pytest.raises(tamias.DataError) as raised:
        tables.from_elements([(None,), row], schema)
    assert message in str(raised.value)


def test_types_that_cannot_be_inferred_ask_for_a_schema(tables):
    for rows in [[], [(None,)], [(1,), ("a",)], [(object(),)], [1]]:
        with pytest.raises((TypeError, ValueError), match="schema"):
            tables.from_elements(rows)
    assert values(tables.from_elements([], DataTypes.ROW([DataTypes.FIELD("a", DataTypes.INT())]))) == []


def test_a_collected_row_goes_by_position_and_also_knows_its_names(tables):
    (row,) = tables.execute_sql("SELECT 1 AS id, 'a' AS name").collect()
    assert repr(row) == "<Row(1, 'a')>"
    assert row == Row(1, "a") and row == Row(id=1, name="a") and row != Row(a=1, b="a")
    assert (row.id, row["name"], row.as_dict()) == (1, "a", {"id": 1, "name": "a"})
    assert row != Row.of_kind(RowKind.DELETE, 1, "a")
    assert pickle.loads(pickle.dumps(row)).name == copy.copy(row).name == "a"

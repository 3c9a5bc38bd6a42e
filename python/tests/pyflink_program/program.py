"""A program of PyFlink's. `test_pyflink.py` runs it with only its imports changed, and compares what it prints with `printed.txt`."""

import datetime
import sys
import tempfile
from decimal import Decimal

import pandas as pd
from pyflink.common import Row
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import (
    AggregateFunction,
    DataTypes,
    EnvironmentSettings,
    ScalarFunction,
    StreamTableEnvironment,
    TableEnvironment,
)
from pyflink.table.udf import udaf, udf, udtf


class Discount(ScalarFunction):
    def open(self, function_context):
        self.share = Decimal(function_context.get_job_parameter("share", "1"))

    def eval(self, amount):
        return None if amount is None else amount * self.share


class Longest(AggregateFunction):
    def create_accumulator(self):
        return Row([])

    def accumulate(self, accumulator, word):
        accumulator[0].append(word)

    def retract(self, accumulator, word):
        accumulator[0].remove(word)

    def get_value(self, accumulator):
        return max(accumulator[0], key=len, default=None)

    def get_result_type(self):
        return DataTypes.STRING()

    def get_accumulator_type(self):
        return DataTypes.ROW([DataTypes.FIELD("words", DataTypes.ARRAY(DataTypes.STRING()))])


@udtf(result_types=[DataTypes.STRING(), DataTypes.INT()])
def words(text):
    for word in text.split():
        yield word, len(word)


@udf(result_type=DataTypes.DOUBLE(), func_type="pandas")
def halved(numbers):
    return numbers / 2


def show(title, table):
    print(title)
    with table.execute().collect() as rows:
        for row in rows:
            print(" ", row)


stream = StreamExecutionEnvironment.get_execution_environment()
stream.set_parallelism(1)
tables = StreamTableEnvironment.create(stream)
tables.get_config().set("pipeline.global-job-parameters", "share:0.5").set("python.executable", sys.executable)
columns = {
    "id": DataTypes.INT(),
    "shop": DataTypes.STRING(),
    "note": DataTypes.STRING(),
    "amount": DataTypes.DECIMAL(10, 2),
    "placed": DataTypes.DATE(),
    "tags": DataTypes.MAP(DataTypes.STRING(), DataTypes.BIGINT()),
}
orders = tables.from_elements(
    [
        (1, "harbour", "green tea", Decimal("4.20"), datetime.date(2026, 3, 2), {"cups": 2}),
        (2, "station", "scone", None, datetime.date(2026, 3, 3), {}),
        (3, "harbour", "large espresso", Decimal("2.80"), None, {"cups": 1}),
    ],
    DataTypes.ROW([DataTypes.FIELD(name, data_type) for name, data_type in columns.items()]),
)
tables.create_temporary_view("orders", orders)
tables.create_temporary_function("discount", udf(Discount(), result_type=DataTypes.DECIMAL(10, 2)))
tables.create_temporary_system_function("words", words)
tables.create_temporary_function("longest", udaf(Longest()))
tables.create_temporary_function("halved", halved)

orders.print_schema()
show("values", orders)
show("inferred", tables.from_elements([(1, "a", 1.5, [True])], ["id", "name"]))
show("functions", tables.sql_query(f"SELECT id, discount(amount), halved(id) FROM {orders}"))
split = tables.sql_query("SELECT shop, word, letters FROM orders, LATERAL TABLE(words(note)) AS t (word, letters)")
show("table function", split)
print(sorted(tables.sql_query(f"SELECT shop, longest(word) FROM {split} GROUP BY shop").to_pandas().values.tolist()))

totals = tables.sql_query("SELECT shop, COUNT(*) AS orders, SUM(amount) AS amount FROM orders GROUP BY shop")
tables.drop_temporary_view("orders")
totals.execute().print()
print(totals.to_pandas().to_dict("list"))

batch = TableEnvironment.create(EnvironmentSettings.in_batch_mode())
batch.get_config().set("parallelism.default", "1").set("python.executable", sys.executable)
frame = pd.DataFrame({"k": ["a", "b", "a"], "x": [1.0, None, 4.0], "ts": pd.to_datetime(["2026-03-02"] * 3)})
batch.create_temporary_view("frame", batch.from_pandas(frame))
batch.create_temporary_function("spread", udaf(lambda x: x.max() - x.min(), result_type=DataTypes.DOUBLE(), func_type="pandas"))
show("pandas", batch.from_path("frame"))
show("pandas aggregate", batch.sql_query("SELECT k, spread(x) FROM frame GROUP BY k ORDER BY k"))
with tempfile.TemporaryDirectory() as folder:
    batch.execute_sql(f"CREATE TABLE kept (k STRING) WITH ('connector' = 'filesystem', 'path' = '{folder}', 'format' = 'csv')")
    batch.sql_query("SELECT k FROM frame").execute_insert("kept").wait()
    statements = batch.create_statement_set()
    statements.add_insert_sql("INSERT INTO kept VALUES ('c')")
    statements.execute().get_job_client().get_job_execution_result().result()
    show("written", batch.sql_query("SELECT k, COUNT(*) FROM kept GROUP BY k ORDER BY k"))
print(batch.list_tables(), batch.list_user_defined_functions(), batch.get_current_database())

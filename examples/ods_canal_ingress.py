"""Moves a Canal feed with `execute_sql`, under a name of your choice. Run it from the root of the repository."""

from tamias.datastream import StreamExecutionEnvironment
from tamias.table import EnvironmentSettings, StreamTableEnvironment

stream_env = StreamExecutionEnvironment.get_execution_environment()
stream_env.set_parallelism(1)
table_env = StreamTableEnvironment.create(stream_env, EnvironmentSettings.in_streaming_mode())
table_env.get_config().set("job.name", "OdsCanalIngressStream")

table_env.execute_sql("""
    CREATE TABLE canal_orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
    WITH ('connector' = 'filesystem', 'path' = 'examples/data/canal_orders.json', 'format' = 'canal-json')
""")
table_env.execute_sql("""
    CREATE TABLE ods_orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
    WITH ('connector' = 'print')
""")

# This starts the job, so `stream_env.execute(..)` has nothing left to run.
table_env.execute_sql("INSERT INTO ods_orders SELECT * FROM canal_orders").wait()
table_env.execute_sql("SHOW JOBS").print()

//! Moves a Canal feed with `execute_sql`, under a name of your choice.
//!
//! From the root of the repository: `cargo run --example ods_canal_ingress`.

use tamias_table_api::{EnvironmentSettings, Result, StreamExecutionEnvironment, StreamTableEnvironment};

fn main() -> Result<()> {
    let stream_env = StreamExecutionEnvironment::get_execution_environment();
    stream_env.set_parallelism(1)?;
    let table_env = StreamTableEnvironment::create(&stream_env, EnvironmentSettings::in_streaming_mode());
    table_env.config().set("job.name", "OdsCanalIngressStream")?;

    table_env.execute_sql(
        "CREATE TABLE canal_orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
         WITH ('connector' = 'filesystem', 'path' = 'examples/data/canal_orders.json', 'format' = 'canal-json')",
    )?;
    table_env.execute_sql(
        "CREATE TABLE ods_orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
         WITH ('connector' = 'print')",
    )?;

    // This starts the job, so `stream_env.execute(..)` has nothing left to run.
    let result = table_env.execute_sql("INSERT INTO ods_orders SELECT * FROM canal_orders")?;
    result.wait()?;
    table_env.execute_sql("SHOW JOBS")?.print()
}

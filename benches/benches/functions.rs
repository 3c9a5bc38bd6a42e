//! Rows a second through the scalar functions that real jobs lean on, each as a whole job on decoded batches.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringViewArray, TimestampMillisecondArray,
};
use criterion::{Criterion, Throughput};
use tamias_benches::bench_query;
use tamias_table_api::{EnvironmentSettings, Result, TableEnvironment};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: i64 = 500_000;
const BATCH: i64 = 4000;

const EXPRESSIONS: &[(&str, &str)] = &[
    ("no function", "n"),
    ("DATE_FORMAT, day", "DATE_FORMAT(ts, 'yyyy-MM-dd')"),
    ("DATE_FORMAT, millisecond", "DATE_FORMAT(ts, 'yyyy-MM-dd HH:mm:ss.SSS')"),
    ("TO_TIMESTAMP", "TO_TIMESTAMP(ts_text)"),
    ("TO_TIMESTAMP, pattern", "TO_TIMESTAMP(ts_text, 'yyyy-MM-dd HH:mm:ss.SSS')"),
    ("JSON_VALUE", "JSON_VALUE(doc, '$.buyer.city')"),
    ("REGEXP_EXTRACT", "REGEXP_EXTRACT(url, '(&|\\?)channel_id=([^&]*)', 2)"),
    ("SPLIT_INDEX", "SPLIT_INDEX(url, '/', 4)"),
    ("LIKE", "url LIKE '%item%id=7%'"),
    ("BIGINT * DECIMAL", "n * 0.908"),
    ("DECIMAL + DECIMAL", "price + 0.005"),
    ("DECIMAL / DECIMAL", "price / 1.07"),
    ("remainder", "n % 123"),
    ("CAST to BIGINT", "CAST(n_text AS BIGINT)"),
    ("CAST to DOUBLE", "CAST(price_text AS DOUBLE)"),
    ("CAST to DECIMAL", "CAST(price_text AS DECIMAL(12, 2))"),
    ("CAST to TIMESTAMP_LTZ", "CAST(ts_text AS TIMESTAMP_LTZ(3))"),
    ("COALESCE", "COALESCE(sometimes, ts)"),
    ("CASE", "CASE WHEN n < 1000 THEN 'low' WHEN n < 500000 THEN 'middle' ELSE 'high' END"),
];

/// A row each millisecond.
fn batch(first: i64) -> Result<RecordBatch> {
    let rows = || first..first + BATCH;
    let number = |row: i64| row * 7919 % 1_000_003;
    let millis = |row: i64| 1_704_067_200_000 + row;
    let texts = |text: &dyn Fn(i64) -> String| -> ArrayRef {
        Arc::new(StringViewArray::from_iter_values(rows().map(text)))
    };
    let prices = Decimal128Array::from_iter_values(rows().map(|row| number(row).into()));
    Ok(RecordBatch::try_from_iter([
        ("n", Arc::new(Int64Array::from_iter_values(rows().map(number))) as ArrayRef),
        ("price", Arc::new(prices.with_precision_and_scale(12, 2)?)),
        ("ts", Arc::new(TimestampMillisecondArray::from_iter_values(rows().map(millis)))),
        (
            "sometimes",
            Arc::new(TimestampMillisecondArray::from_iter(
                rows().map(|row| (row % 12 > 0).then(|| millis(row))),
            )),
        ),
        ("n_text", texts(&|row| number(row).to_string())),
        ("price_text", texts(&|row| format!("{}.{:02}", number(row) / 100, row % 100))),
        (
            "ts_text",
            texts(&|row| {
                format!("2024-01-01 00:{:02}:{:02}.{:03}", row / 60_000, row / 1000 % 60, row % 1000)
            }),
        ),
        (
            "url",
            texts(&|row| {
                format!(
                    "https://www.example.com/shop/d{}/item.htm?query=1&channel_id={}",
                    row % 97,
                    number(row)
                )
            }),
        ),
        (
            "doc",
            texts(&|row| {
                format!(
                    r#"{{"id":{row},"tags":["new","hot"],"buyer":{{"name":"b{}","city":"Oslo"}},"total":12.5,"paid":true}}"#,
                    number(row)
                )
            }),
        ),
    ])?)
}

fn main() -> Result<()> {
    let settings = EnvironmentSettings::default().with_option("table.local-time-zone", "America/New_York")?;
    let tables = TableEnvironment::create(settings);
    let batches = (0..ROWS / BATCH).map(|index| batch(index * BATCH)).collect::<Result<Vec<_>>>()?;
    tables.create_table_from_batches("events", &batches[0].schema(), batches)?;

    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200));
    let mut criterion = criterion.measurement_time(Duration::from_secs(1)).configure_from_args();
    let mut group = criterion.benchmark_group("functions");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (name, expression) in EXPRESSIONS {
        bench_query(&mut group, name, &tables, &format!("SELECT {expression} AS v FROM events"));
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}

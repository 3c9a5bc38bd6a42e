//! Rows a second through a stateless chain, an exchange and each stateful operator, on decoded batches.

use std::time::Duration;

use criterion::{Criterion, Throughput};
use tamias_benches::{BIDS, MINI_BATCH, bench_query, session_with_bids};
use tamias_table_api::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AGGREGATE: &str = "SELECT auction, COUNT(*), SUM(price), MAX(price) FROM bids GROUP BY auction";

const QUERIES: &[(&str, &str)] = &[
    ("stateless chain", "SELECT auction, price * 2 + 1, channel FROM bids WHERE bidder % 4 <> 0"),
    ("limit", "SELECT auction FROM bids LIMIT 1000000"),
    ("group aggregate", AGGREGATE),
    ("group aggregate, distinct", "SELECT channel, COUNT(DISTINCT bidder) FROM bids GROUP BY channel"),
    (
        "group aggregate, retracting",
        "SELECT n, MAX(total) FROM (SELECT COUNT(*) AS n, SUM(price) AS total FROM bids GROUP BY auction) GROUP BY n",
    ),
    (
        "tumble",
        "SELECT auction, window_end, COUNT(*) FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY auction, window_start, window_end",
    ),
    (
        "hop",
        "SELECT auction, window_end, COUNT(*) FROM HOP(TABLE bids, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND) GROUP BY auction, window_start, window_end",
    ),
    ("session", "SELECT bidder, COUNT(*) FROM bids GROUP BY bidder, SESSION(ts, INTERVAL '2' SECOND)"),
    ("over", "SELECT SUM(price) OVER (PARTITION BY auction ORDER BY ts ROWS 5 PRECEDING) FROM bids"),
    (
        "recall",
        "SELECT n FROM (SELECT COUNT(*) AS n, NOW() AS seen FROM bids GROUP BY auction) ORDER BY n, seen LIMIT 3",
    ),
    ("over by value", "SELECT SUM(price) OVER (PARTITION BY auction ORDER BY price) FROM bids"),
    ("sort", "SELECT price, ts FROM bids ORDER BY ts, price"),
    ("keep first", "SELECT price FROM bids QUALIFY ROW_NUMBER() OVER (PARTITION BY auction ORDER BY pt) = 1"),
    (
        "keep last",
        "SELECT price FROM bids QUALIFY ROW_NUMBER() OVER (PARTITION BY auction ORDER BY ts DESC) = 1",
    ),
    (
        "top 10",
        "SELECT bidder FROM bids QUALIFY ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) <= 10",
    ),
    ("join", "SELECT a.auction, b.bidder FROM bids a JOIN bids b ON a.price = b.price"),
    (
        "interval join",
        "SELECT a.auction, b.auction FROM bids a JOIN bids b ON a.bidder = b.bidder AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND",
    ),
    (
        "temporal join",
        "WITH latest AS (SELECT bidder, price, ts FROM bids QUALIFY ROW_NUMBER() OVER (PARTITION BY bidder ORDER BY ts DESC) = 1) SELECT v.price FROM bids b JOIN latest FOR SYSTEM_TIME AS OF b.ts AS v ON b.auction = v.bidder",
    ),
    (
        "lookup join",
        "SELECT d.channel FROM bids b JOIN stored FOR SYSTEM_TIME AS OF b.pt AS d ON b.price = d.price",
    ),
    ("unnest", "SELECT n FROM bids CROSS JOIN UNNEST(ARRAY[auction, bidder]) AS u (n)"),
    (
        "window top 3",
        "SELECT bidder FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND) QUALIFY ROW_NUMBER() OVER (PARTITION BY auction, window_start, window_end ORDER BY price DESC) <= 3",
    ),
    (
        "match",
        "SELECT * FROM bids MATCH_RECOGNIZE (PARTITION BY bidder ORDER BY ts MEASURES B.price AS top PATTERN (A B) DEFINE B AS B.price > A.price)",
    ),
];

fn main() -> Result<()> {
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    let mut criterion = criterion.measurement_time(Duration::from_secs(2)).configure_from_args();
    let mut group = criterion.benchmark_group("operators");
    group.throughput(Throughput::Elements(BIDS as u64));

    let tables = session_with_bids(&[])?;
    for (name, query) in QUERIES {
        bench_query(&mut group, name, &tables, query);
    }
    bench_query(&mut group, "group aggregate, mini-batches", &session_with_bids(&MINI_BATCH)?, AGGREGATE);

    // A keyed sink with a parallelism of its own is fed by a hash exchange, and adds no work to it.
    let mut insert = |name: &str, query: &str| {
        let job = format!("INSERT INTO keyed {query}");
        group.bench_function(name, |bencher| {
            bencher.iter(|| tables.execute_sql(&job).and_then(|result| result.wait()).expect("the job runs"))
        });
    };
    tables.register_connector(Drain);
    tables.execute_sql("CREATE TABLE keyed (a BIGINT PRIMARY KEY NOT ENFORCED, b BIGINT, c STRING) WITH ('connector' = 'drain')")?;
    insert("hash exchange", "SELECT auction, price, channel FROM bids");
    insert(
        "group aggregate and materialize",
        "SELECT MAX(price), auction, MAX(channel) FROM bids GROUP BY auction",
    );
    group.finish();
    criterion.final_summary();
    Ok(())
}

/// A blackhole of two instances.
#[derive(Clone, Copy)]
struct Drain;

mod drain {
    use std::sync::Arc;

    use tamias_table_api::connector::{
        ConnectorFactory, JobContext, OpenSink, SinkWriter, TableContext, TableSink, WriteRequest,
    };
    use tamias_table_api::{ChangeBatch, ChangelogMode, Result};

    use super::Drain;

    impl ConnectorFactory for Drain {
        fn identifier(&self) -> &str {
            "drain"
        }

        fn create_sink(&self, _: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
            Ok(Arc::new(Self))
        }
    }

    impl TableSink for Drain {
        fn changelog_mode(&self, _: ChangelogMode) -> ChangelogMode {
            ChangelogMode::UPSERT
        }

        fn parallelism(&self) -> Option<usize> {
            Some(2)
        }

        fn open(&self, _: &WriteRequest, _: &JobContext) -> Result<OpenSink> {
            Ok(OpenSink::new(vec![Box::new(Self), Box::new(Self)]))
        }
    }

    impl SinkWriter for Drain {
        fn write(&mut self, _: &ChangeBatch) -> Result<()> {
            Ok(())
        }
    }
}

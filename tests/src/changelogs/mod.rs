//! Random changelogs through random combinations of operators. Whatever the batch size, parallelism and
//! mini-batches, no absent row is retracted, and the result ends as batch mode's on the final tables.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it run longer, or on other cases.

mod hot_keys;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Change, changes, final_table, run, session};

/// Each makes `(k, n)` of a table of `(k, n, ts)`. `{changes}` is its changelog, `{log}` has its final rows as
/// inserts, and `{other}` is the log of the other table. No row is late, and no two of a table have the same time.
const SOURCES: [&str; 16] = [
    "SELECT k, n FROM {changes}",
    "SELECT k, n FROM {log}",
    "SELECT k, SUM(n) AS n FROM TUMBLE(TABLE {changes}, DESCRIPTOR(ts), INTERVAL '5' SECOND) GROUP BY window_start, window_end, k",
    "SELECT CAST(SECOND(window_end) / 4 AS INT) AS k, MAX(n) AS n
     FROM HOP(TABLE {changes}, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '8' SECOND) GROUP BY window_start, window_end",
    "SELECT k, CAST(COUNT(DISTINCT n) AS INT) AS n
     FROM CUMULATE(TABLE {log}, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '12' SECOND) GROUP BY window_start, window_end, k",
    "SELECT k, SUM(n) AS n FROM {log} GROUP BY k, HOP(ts, INTERVAL '3' SECOND, INTERVAL '7' SECOND)",
    "SELECT k, CAST(COUNT(*) AS INT) AS n FROM {log} GROUP BY k, SESSION(ts, INTERVAL '3' SECOND)",
    "SELECT k, n FROM TUMBLE(TABLE {log}, DESCRIPTOR(ts), INTERVAL '6' SECOND)
     QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY n DESC, k) <= 2",
    "SELECT k, n FROM {log} QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1",
    "SELECT k, n FROM {log} QUALIFY ROW_NUMBER() OVER (PARTITION BY n ORDER BY ts) = 1",
    "SELECT k, SUM(n) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) AS n FROM {log}",
    "SELECT k, MIN(n) OVER (ORDER BY ts RANGE INTERVAL '3' SECOND PRECEDING) AS n FROM {log}",
    "SELECT k, LAG(n, 1, 3) OVER (PARTITION BY k ORDER BY ts) AS n FROM {log}",
    "SELECT x.k, y.n FROM {log} x FULL JOIN {other} y
     ON x.k = y.k AND y.ts BETWEEN x.ts - INTERVAL '2' SECOND AND x.ts + INTERVAL '1' SECOND",
    "SELECT x.k, y.n FROM (SELECT * FROM TUMBLE(TABLE {log}, DESCRIPTOR(ts), INTERVAL '5' SECOND)) x
     LEFT JOIN (SELECT * FROM TUMBLE(TABLE {other}, DESCRIPTOR(ts), INTERVAL '5' SECOND)) y
     ON x.k = y.k AND x.window_start = y.window_start AND x.window_end = y.window_end",
    "SELECT k, n FROM {log} MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES B.n - A.n AS n PATTERN (A B) DEFINE B AS B.n >= A.n)",
];

/// Each makes `(k, n)` of the two relations `{a}` and `{b}`, which have those columns too. An aggregate without keys
/// is only ever a subquery: over no rows it has one row in batch mode, and none on a stream.
const STEPS: [&str; 48] = [
    "SELECT k, n FROM {a} WHERE n <> 1",
    "SELECT k, SUM(n) AS n FROM {a} GROUP BY k",
    "SELECT MAX(k) AS k, CAST(COUNT(DISTINCT k) AS INT) AS n FROM {a} GROUP BY n",
    "SELECT k, AVG(n) FILTER (WHERE n > 0) + SUM(DISTINCT n) AS n FROM {a} GROUP BY k",
    "SELECT CARDINALITY(COLLECT(n)) AS k, CAST(PERCENTILE(n, 0.5) * 2 AS INT) AS n FROM {a} GROUP BY k",
    "SELECT k, MIN(n) AS n FROM {a} GROUP BY ROLLUP (k) HAVING COUNT(*) <> 2",
    "SELECT k, CAST(COUNT(*) + GROUPING(n) AS INT) AS n FROM {a} GROUP BY CUBE (k, n)",
    "SELECT k, CAST(COUNT(DISTINCT n) * 8 + COUNT(DISTINCT n) FILTER (WHERE n > k) AS INT) AS n FROM {a} GROUP BY k",
    "SELECT DISTINCT k, n FROM {a}",
    "SELECT x.k, x.n + y.n AS n FROM {a} x JOIN {b} y ON x.k = y.k AND x.n <= y.n",
    "SELECT x.k, y.n FROM {a} x LEFT JOIN {b} y ON x.k = y.k AND x.n < y.n",
    "SELECT y.k, x.n FROM {a} x RIGHT JOIN {b} y ON x.k = y.n AND x.n IS NOT DISTINCT FROM y.k",
    "SELECT y.k, x.n FROM {a} x FULL JOIN {b} y ON x.n IS NOT DISTINCT FROM y.n AND x.k <> y.k",
    "SELECT x.k, y.n FROM {a} x FULL JOIN {b} y ON x.n > y.n + y.k + 1",
    "SELECT k, n FROM {a} WHERE n IN (SELECT n FROM {b})",
    "SELECT k, n FROM {a} WHERE n NOT IN (SELECT n FROM {b} WHERE k = 1)",
    "SELECT k, n FROM {a} x WHERE n NOT IN (SELECT n FROM {b} y WHERE y.k = x.k)",
    "SELECT k, n FROM {a} x WHERE NOT EXISTS (SELECT 1 FROM {b} y WHERE y.k = x.k AND y.n > x.n)",
    "SELECT k, n FROM {a} WHERE n >= ALL (SELECT n FROM {b} WHERE k = 0)",
    "SELECT k, CAST(n IN (SELECT n FROM {b} WHERE k = 2) AS INT) AS n FROM {a}",
    "SELECT k, (SELECT CAST(COUNT(*) AS INT) FROM {b} y WHERE y.k = x.k) AS n FROM {a} x",
    "SELECT k, n FROM {a} WHERE n < (SELECT MAX(n) FROM {b})",
    "SELECT k, (SELECT CAST(COUNT(*) AS INT) + x.k FROM {b} y WHERE y.n > x.n) AS n FROM {a} x",
    "SELECT k, n FROM {a} x WHERE n IN (SELECT COUNT(*) FROM {b} y WHERE y.k = x.k HAVING COUNT(*) <> 1)",
    "SELECT x.k, y.n FROM {a} x JOIN {b} y ON CAST(x.k AS DOUBLE) = y.k AND y.n IN (SELECT k FROM {a})",
    "SELECT k, SUM(n) OVER (PARTITION BY k ORDER BY n) AS n FROM {a}",
    "SELECT n AS k, LAG(n) OVER (ORDER BY n) AS n FROM {a}",
    "SELECT k, n FROM {a} QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) <= k",
    "SELECT k, n FROM {a} QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) <= 2",
    "SELECT k, n FROM {a} QUALIFY ROW_NUMBER() OVER (PARTITION BY n ORDER BY k) = 1",
    "SELECT CAST(r AS INT) AS k, n FROM (SELECT n, ROW_NUMBER() OVER (ORDER BY n) AS r FROM {a}) WHERE r BETWEEN 2 AND 4",
    "SELECT k, CAST(r AS INT) AS n FROM (SELECT k, RANK() OVER (ORDER BY n) AS r FROM {a}) WHERE r <= 3",
    "SELECT k, n FROM {a} QUALIFY DENSE_RANK() OVER (PARTITION BY k ORDER BY n) <= 2",
    "SELECT k, n FROM {a} ORDER BY n, k LIMIT 3",
    "SELECT k, n FROM {a} ORDER BY k DESC, n NULLS LAST LIMIT 4 OFFSET 1",
    "SELECT * FROM {a} UNION ALL SELECT * FROM {b}",
    "SELECT * FROM {a} UNION SELECT n, k FROM {b}",
    "SELECT * FROM {a} INTERSECT ALL SELECT * FROM {b}",
    "SELECT * FROM {a} INTERSECT SELECT n, k FROM {b}",
    "SELECT * FROM {a} EXCEPT SELECT n, k FROM {b}",
    "SELECT * FROM {a} EXCEPT ALL SELECT n, k FROM {b}",
    "SELECT k, m AS n FROM {a} CROSS JOIN UNNEST(ARRAY[n, k]) AS u (m)",
    "SELECT x.k, y.n FROM {a} x, LATERAL (SELECT n FROM {b} WHERE k = x.k ORDER BY n DESC LIMIT 2) y",
    "SELECT x.k, y.n FROM {a} x LEFT JOIN LATERAL (SELECT n FROM {b} WHERE n > x.n ORDER BY n LIMIT 2 OFFSET 1) y ON TRUE",
    "SELECT k, (SELECT n FROM {b} y WHERE y.k = x.k ORDER BY n LIMIT 1) AS n FROM {a} x",
    "SELECT k, n FROM {a} x WHERE n IN (SELECT SUM(n) FROM {b} y WHERE y.k <> x.k GROUP BY y.k ORDER BY 1 LIMIT 1)",
    "SELECT x.k, y.n FROM (SELECT *, RAND() AS noise FROM {a}) x JOIN {b} y ON x.k = y.k AND x.noise < y.k + 1",
    "SELECT k, n FROM (SELECT *, UUID() AS noise FROM {a}) ORDER BY n, k, noise LIMIT 3",
];

#[derive(Debug, Clone)]
struct Event {
    k: Option<i8>,
    n: Option<i8>,
    /// By how many seconds its time is out of order.
    delay: usize,
    /// Which of the rows so far it replaces, and whether by its own row or by none.
    target: Option<(usize, bool)>,
}

#[derive(Debug, Clone)]
struct Settings {
    parallelism: usize,
    batch_size: usize,
    has_mini_batches: bool,
    /// The limit on memory, and the size from which a key is large.
    memory: (&'static str, &'static str),
}

#[derive(Debug, Clone)]
struct Case {
    /// The events of each table, and which of [`SOURCES`] reads it.
    tables: [(Vec<Event>, usize); 2],
    /// Which of [`STEPS`] follow, each on the relation before it and on any of those so far.
    steps: Vec<(usize, usize)>,
    streaming: Settings,
    batch: Settings,
}

/// Events whose `k` and `n` are NULL or below these bounds.
fn events(
    k_bound: i8,
    n_bound: i8,
    len: std::ops::Range<usize>,
) -> impl Strategy<Value = Vec<Event>> + Clone {
    let value = |bound: i8| prop::option::weighted(0.85, 0..bound);
    let target = prop::option::weighted(0.4, (0..64_usize, any::<bool>()));
    let event = (value(k_bound), value(n_bound), 0..4_usize, target)
        .prop_map(|(k, n, delay, target)| Event { k, n, delay, target });
    prop::collection::vec(event, len)
}

fn cases() -> impl Strategy<Value = Case> {
    let table = (events(3, 4, 0..24), prop_oneof![Just(0), 0..SOURCES.len()]);
    let settings = || {
        let memory =
            prop::sample::select(vec![("1 gb", "32 kb"), ("1 b", "32 kb"), ("1 b", "0"), ("4 kb", "100")]);
        (1..4_usize, prop_oneof![4 => 1..12_usize, 1 => Just(4096)], any::<bool>(), memory).prop_map(
            |(parallelism, batch_size, has_mini_batches, memory)| Settings {
                parallelism,
                batch_size,
                has_mini_batches,
                memory,
            },
        )
    };
    let steps = prop::collection::vec((0..STEPS.len(), 0..4_usize), 1..4);
    ([table.clone(), table], steps, settings(), settings())
        .prop_map(|(tables, steps, streaming, batch)| Case { tables, steps, streaming, batch })
}

/// The events as Debezium messages, and the table that they leave.
fn feeds(events: &[Event]) -> [String; 2] {
    let mut table = Vec::new();
    let mut messages = Vec::new();
    for (index, event) in events.iter().enumerate() {
        let seconds = index + event.delay;
        let ts = format!("2026-01-01 00:{:02}:{:02}.{index:03}", seconds / 60, seconds % 60);
        let row = serde_json::json!({ "k": event.k, "n": event.n, "ts": ts });
        let (op, before, after) = match event.target.filter(|_| !table.is_empty()) {
            None => ("c", None, Some(row)),
            Some((index, true)) => ("u", Some(table.remove(index % table.len())), Some(row)),
            Some((index, false)) => ("d", Some(table.remove(index % table.len())), None),
        };
        table.extend(after.clone());
        messages.push(serde_json::json!({ "op": op, "before": before, "after": after }));
    }
    [messages.iter().join("\n"), table.iter().join("\n")]
}

impl Case {
    fn query(&self) -> String {
        let source = |(index, (_, source)): (usize, &(_, usize))| {
            SOURCES[*source]
                .replace("{changes}", &format!("changes{index}"))
                .replace("{log}", &format!("log{index}"))
                .replace("{other}", &format!("log{}", 1 - index))
        };
        let step = |(index, &(step, other)): (usize, &(usize, usize))| {
            STEPS[step]
                .replace("{a}", &format!("r{}", index + 1))
                .replace("{b}", &format!("r{}", other % (index + 2)))
        };
        let views = self.tables.iter().enumerate().map(source).chain(self.steps.iter().enumerate().map(step));
        let views =
            views.enumerate().map(|(index, sql)| format!("CREATE VIEW r{index} AS {sql};\n")).join("");
        format!("{views}SELECT * FROM r{}", self.steps.len() + 1)
    }
}

/// The changes of `query` in `mode`. Batch mode has the final rows in place of each changelog.
fn result_of(
    tables: &[(Vec<Event>, usize); 2],
    query: &str,
    folder: &Path,
    mode: &str,
    settings: &Settings,
) -> Vec<Change> {
    let table = |name: String, text: &str, format: &str, delay: &str| {
        let path = folder.join(&name);
        std::fs::write(&path, text).unwrap();
        format!(
            "CREATE TABLE {name} (k INT, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL {delay})
                 WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = '{format}');",
            path.display()
        )
    };
    let mut script = String::new();
    for (index, (events, _)) in tables.iter().enumerate() {
        let [messages, rows] = feeds(events);
        let (text, format) = if mode == "batch" { (&rows, "json") } else { (&messages, "debezium-json") };
        // A retraction has the time of its row, which may be any time ago.
        script += &table(format!("changes{index}"), text, format, "'1' HOUR");
        script += &table(format!("log{index}"), &rows, "json", "'4' SECOND");
    }
    let tables = session(&[
        ("execution.runtime-mode", mode),
        ("parallelism.default", &settings.parallelism.to_string()),
        ("tamias.batch-size", &settings.batch_size.to_string()),
        ("table.exec.mini-batch.enabled", &settings.has_mini_batches.to_string()),
        ("tamias.state.memory-limit", settings.memory.0),
        ("tamias.state.large-key-size", settings.memory.1),
        ("table.exec.mini-batch.size", "7"),
        ("table.exec.mini-batch.allow-latency", "1 h"),
    ]);
    run(&tables, &(script + query)).and_then(changes).unwrap()
}

#[test]
fn a_changelog_ends_as_batch_mode_does_on_the_final_tables() {
    let defaults = Config { failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    let rng_seed = if defaults.rng_seed == RngSeed::Random { RngSeed::Fixed(5) } else { defaults.rng_seed };
    let config = Config { cases: defaults.cases.max(500), rng_seed, ..defaults };
    // What has had a part in a result that was not empty, and in one that retracted.
    let with_rows = RefCell::new(BTreeSet::new());
    let with_retractions = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&cases(), |case| {
        let folder = tempfile::tempdir().unwrap();
        let streamed = result_of(&case.tables, &case.query(), folder.path(), "streaming", &case.streaming);
        let expected = result_of(&case.tables, &case.query(), folder.path(), "batch", &case.batch);
        prop_assert!(
            expected.iter().all(|(kind, _)| kind == "+I"),
            "batch mode updated a row of {}",
            case.query()
        );
        prop_assert!(final_table(&streamed).is_some(), "an absent row was retracted by {}", case.query());
        prop_assert_eq!(final_table(&streamed), final_table(&expected), "{}", case.query());

        let steps = case.steps.iter().map(|(step, _)| STEPS[*step]);
        if !expected.is_empty() {
            with_rows.borrow_mut().extend(steps.clone().chain([SOURCES[case.tables[1].1]]));
        }
        if streamed.iter().any(|(kind, _)| kind.starts_with('-')) {
            with_retractions.borrow_mut().extend(steps);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(with_rows.into_inner(), STEPS.into_iter().chain(SOURCES).collect());
    assert_eq!(with_retractions.into_inner(), STEPS.into());
}

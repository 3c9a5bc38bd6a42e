//! Keys with so many rows that the operators search them, rather than go over them.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use super::{Settings, events, result_of};
use crate::support::final_table;

/// Each reads `{a}` and `{b}`, which have the columns `k` and `n`.
const QUERIES: [&str; 36] = [
    "SELECT * FROM {a} WHERE n IN (SELECT n * 2 FROM {b})",
    "SELECT * FROM {a} x WHERE NOT EXISTS (SELECT 1 FROM {b} y WHERE y.k = x.k AND y.n = 3)",
    "SELECT * FROM {a} WHERE n NOT IN (SELECT n FROM {b} WHERE n < 20)",
    "SELECT * FROM {a} WHERE n NOT IN (SELECT NULLIF(n, 7) FROM {b} WHERE n < 20 AND k = 0)",
    "SELECT * FROM {a} x WHERE n NOT IN (SELECT NULLIF(n, 5) FROM {b} y WHERE y.k = x.k AND n < 20)",
    "SELECT * FROM {a} WHERE (k, n) NOT IN (SELECT k, n FROM {b} WHERE k + n > 0 OR n < 9)",
    "SELECT k, n, (k, n) IN (SELECT k, n FROM {b} WHERE n < 30) FROM {a}",
    "SELECT k, n, n IN (SELECT NULLIF(n, 5) FROM {b} WHERE k = 1 AND n < 20) FROM {a}",
    "SELECT * FROM {a} x WHERE EXISTS (SELECT 1 FROM {b} y WHERE y.k = x.k AND y.n < 4 AND y.n <> x.n)",
    "SELECT * FROM {a} x WHERE EXISTS (SELECT 1 FROM {b} y WHERE y.n - 20 >= x.n)",
    "SELECT * FROM {a} x WHERE NOT EXISTS (SELECT 1 FROM {b} y WHERE y.k = x.k AND x.n * 0.5e0 > y.n + 7)",
    "SELECT * FROM {a} WHERE n > ALL (SELECT n FROM {b} WHERE n < 20)",
    "SELECT k, n, n <= SOME (SELECT NULLIF(n, 9) FROM {b} WHERE n < 20 AND k = 0) FROM {a}",
    "SELECT * FROM {a} WHERE CAST(n AS STRING) < SOME (SELECT CAST(n AS STRING) FROM {b} WHERE n < 4)",
    "SELECT * FROM {a} WHERE n > (SELECT AVG(n) FROM {b})",
    "SELECT * FROM {a} WHERE n <= (SELECT AVG(CAST(n AS DOUBLE)) FROM {b}) AND k <> 0",
    "SELECT * FROM {a} WHERE n = (SELECT MAX(n) - 9 FROM {b})",
    "SELECT * FROM {a} WHERE n <> (SELECT MIN(n) FROM {b})",
    "SELECT * FROM {a} WHERE n BETWEEN (SELECT MIN(n) + 5 FROM {b}) AND (SELECT AVG(n) FROM {a})",
    "SELECT * FROM {a} x WHERE n >= (SELECT COUNT(*) FROM {b} y WHERE y.k = x.k + 1)",
    "SELECT * FROM {a} x WHERE n < (SELECT SUM(n) / 30 FROM {b} y WHERE y.k = x.k)",
    "SELECT n, COUNT(*) FROM {a} GROUP BY n HAVING COUNT(*) > (SELECT COUNT(*) / 40 FROM {b})",
    "SELECT k, n, mean FROM {a}, (SELECT AVG(n) AS mean FROM {b}) WHERE n < mean",
    "SELECT k, n FROM {a}, (SELECT AVG(n) AS mean FROM {b}) WHERE mean < n",
    "SELECT k, n, n - (SELECT AVG(n) FROM {b}) FROM {a}",
    "SELECT n, LAG(n) OVER (ORDER BY n) FROM {a}",
    "SELECT k, n, SUM(k) OVER (ORDER BY n) FROM {a}",
    "SELECT k FROM {a} EXCEPT ALL SELECT k FROM {b} WHERE n < 20",
    "SELECT k FROM {a} INTERSECT ALL SELECT k FROM {b}",
    "SELECT k, PERCENTILE(n, ARRAY[0, 0.3, 1], n / 9) FROM {a} GROUP BY k",
    "SELECT k, n FROM {a} QUALIFY DENSE_RANK() OVER (ORDER BY k DESC) <= 2",
    "SELECT * FROM (SELECT k, n, RANK() OVER (ORDER BY n / 4) AS r FROM {a}) WHERE r BETWEEN 5 AND 30",
    "SELECT k FROM {a} ORDER BY k LIMIT 50 OFFSET 10",
    "SELECT x.n, y.n, z.k FROM {a} x, {b} y, {a} z WHERE x.n = z.n AND y.n = z.n + 1 AND x.k + y.k = z.k",
    "SELECT x.n, y.k FROM {a} x, {b} y WHERE (x.n = y.n AND x.k = 0) OR (y.k = 1 AND x.n = y.n)",
    "SELECT x.k, x.n, y.n FROM {a} x LEFT JOIN (SELECT k, SUM(n) AS n FROM {b} GROUP BY k) y ON x.k = y.k",
];

/// Each reads the logs `{a}` and `{b}`, which also have the time attribute `ts`.
const QUERIES_IN_TIME: [&str; 5] = [
    "SELECT x.n, y.n FROM {a} x FULL JOIN {b} y
     ON x.k = y.k AND y.ts BETWEEN x.ts - INTERVAL '100' SECOND AND x.ts - INTERVAL '98' SECOND",
    "SELECT k, n, window_start FROM SESSION(TABLE {a} PARTITION BY k, DESCRIPTOR(ts), INTERVAL '2' SECOND)",
    "SELECT k, SUM(n), window_end FROM SESSION(TABLE {a} PARTITION BY k, DESCRIPTOR(ts), INTERVAL '2' SECOND)
     GROUP BY k, window_start, window_end",
    "SELECT k, window_end, MAX(n), COUNT(DISTINCT n), COUNT(DISTINCT CAST(n AS STRING)) FILTER (WHERE n > 9)
     FROM HOP(TABLE {a}, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '1' MINUTE) GROUP BY k, window_start, window_end",
    "SELECT k, window_end, MIN(n), COUNT(DISTINCT n)
     FROM CUMULATE(TABLE {a}, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '2' MINUTE) GROUP BY k, window_start, window_end",
];

#[test]
fn queries_on_changelogs_end_as_in_batch_mode() {
    compare(&QUERIES, ["changes0", "changes1"], 200);
}

#[test]
fn so_do_they_on_logs() {
    compare(&QUERIES, ["log0", "log1"], 200);
}

#[test]
fn so_do_windows_and_interval_joins() {
    compare(&QUERIES_IN_TIME, ["log0", "log1"], 400);
    compare(&QUERIES_IN_TIME[3..], ["changes0", "changes1"], 100);
}

fn compare(queries: &[&str], [a, b]: [&str; 2], rows: usize) {
    let mut runner = TestRunner::deterministic();
    let folder = tempfile::tempdir().unwrap();
    let settings =
        |batch_size, memory| Settings { parallelism: 2, batch_size, has_mini_batches: false, memory };
    let in_memory = ("1 gb", "32 kb");
    for query in queries {
        let query = query.replace("{a}", a).replace("{b}", b);
        let tables =
            [(); 2].map(|()| (events(2, 40, rows..rows + 1).new_tree(&mut runner).unwrap().current(), 0));
        let expected =
            final_table(&result_of(&tables, &query, folder.path(), "batch", &settings(99, in_memory)));
        for settings in [settings(7, in_memory), settings(25, ("1 b", "0"))] {
            let streamed = result_of(&tables, &query, folder.path(), "streaming", &settings);
            assert!(!streamed.is_empty(), "{query}");
            assert_eq!(final_table(&streamed), expected, "{query} with {settings:?}");
        }
    }
}

//! Random changelogs through random combinations of operators. Whatever the batch size, parallelism and
//! mini-batches, no absent row is retracted, and the result ends as it would on the final tables alone.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Change, changes, final_table, run, session};

/// Each makes `(k, n)` of the two relations `{a}` and `{b}`, which have those columns too.
const STEPS: [&str; 22] = [
    "SELECT k, n FROM {a} WHERE n <> 1",
    "SELECT k, SUM(n) AS n FROM {a} GROUP BY k",
    "SELECT MAX(k) AS k, CAST(COUNT(DISTINCT k) AS INT) AS n FROM {a} GROUP BY n",
    "SELECT k, MIN(n) AS n FROM {a} GROUP BY ROLLUP (k) HAVING COUNT(*) <> 2",
    "SELECT DISTINCT k, n FROM {a}",
    "SELECT x.k, x.n + y.n AS n FROM {a} x JOIN {b} y ON x.k = y.k",
    "SELECT x.k, y.n FROM {a} x LEFT JOIN {b} y ON x.k = y.k AND x.n < y.n",
    "SELECT y.k, x.n FROM {a} x FULL JOIN {b} y ON x.n IS NOT DISTINCT FROM y.n AND x.k <> y.k",
    "SELECT k, n FROM {a} WHERE n IN (SELECT n FROM {b})",
    "SELECT k, n FROM {a} WHERE n NOT IN (SELECT n FROM {b} WHERE k = 1)",
    "SELECT k, n FROM {a} x WHERE NOT EXISTS (SELECT 1 FROM {b} y WHERE y.k = x.k AND y.n > x.n)",
    "SELECT k, IF(n IN (SELECT n FROM {b}), 1, 0) AS n FROM {a}",
    "SELECT k, (SELECT CAST(COUNT(*) AS INT) FROM {b} y WHERE y.k = x.k) AS n FROM {a} x",
    "SELECT k, n FROM {a} QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) <= 2",
    "SELECT CAST(r AS INT) AS k, n FROM (SELECT n, ROW_NUMBER() OVER (ORDER BY n) AS r FROM {a}) WHERE r BETWEEN 2 AND 4",
    "SELECT k, CAST(r AS INT) AS n FROM (SELECT k, RANK() OVER (ORDER BY n) AS r FROM {a}) WHERE r <= 3",
    "SELECT k, n FROM {a} QUALIFY DENSE_RANK() OVER (PARTITION BY k ORDER BY n) <= 2",
    "SELECT k, n FROM {a} ORDER BY n, k LIMIT 3",
    "SELECT * FROM {a} UNION ALL SELECT * FROM {b}",
    "SELECT * FROM {a} INTERSECT ALL SELECT * FROM {b}",
    "SELECT * FROM {a} EXCEPT SELECT * FROM {b}",
    "SELECT k, m AS n FROM {a} CROSS JOIN UNNEST(ARRAY[n, k]) AS u (m)",
];

type Row = (Option<i8>, Option<i8>);

/// Each event is a row, and perhaps which of the rows so far it updates, or else deletes.
fn events() -> impl Strategy<Value = Vec<(Row, Option<(usize, bool)>)>> {
    let row = (prop::option::weighted(0.85, 0..3_i8), prop::option::weighted(0.85, 0..4_i8));
    prop::collection::vec((row, prop::option::weighted(0.4, (0..64_usize, any::<bool>()))), 0..20)
}

/// The events as Debezium messages, and the table that they leave as inserts.
fn feeds(events: &[(Row, Option<(usize, bool)>)]) -> [String; 2] {
    let json = |row: Option<Row>| row.map(|(k, n)| serde_json::json!({ "k": k, "n": n }));
    let message = |op, before, after| {
        serde_json::json!({ "op": op, "before": json(before), "after": json(after) }).to_string()
    };
    let (mut table, mut messages) = (Vec::new(), Vec::new());
    for &(row, change) in events {
        let (op, before, after) = match change.filter(|_| !table.is_empty()) {
            None => ("c", None, Some(row)),
            Some((index, true)) => ("u", Some(table.swap_remove(index % table.len())), Some(row)),
            Some((index, false)) => ("d", Some(table.swap_remove(index % table.len())), None),
        };
        table.extend(after);
        messages.push(message(op, before, after));
    }
    [messages.join("\n"), table.into_iter().map(|row| json(Some(row)).unwrap().to_string()).join("\n")]
}

fn result(inputs: [&String; 2], format: &str, query: &str, options: &[(&str, &str)]) -> Vec<Change> {
    let folder = tempfile::tempdir().unwrap();
    let table = |(index, text): (usize, &String)| {
        let path = folder.path().join(index.to_string());
        std::fs::write(&path, text).unwrap();
        format!(
            "CREATE TABLE r{index} (k INT, n INT) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = '{format}');",
            path.display()
        )
    };
    changes(run(&session(options), &(inputs.into_iter().enumerate().map(table).join("") + query)).unwrap())
        .unwrap()
}

proptest! {
    #![proptest_config(Config { cases: 250, rng_seed: RngSeed::Fixed(5), failure_persistence: None, max_shrink_iters: 200, ..Config::default() })]

    #[test]
    fn a_changelog_ends_as_its_final_table_does(
        left in events(), right in events(), steps in prop::collection::vec((0..STEPS.len(), 0..4_usize), 1..4),
        parallelism in 1..4_usize, size in 1..12_usize, mini_batch in any::<bool>(),
    ) {
        let view = |(index, &(step, other)): (usize, &(usize, usize))| {
            let sql = STEPS[step].replace("{a}", &format!("r{}", index + 1)).replace("{b}", &format!("r{}", other % (index + 2)));
            format!("CREATE VIEW r{} AS {sql};", index + 2)
        };
        let query = format!("{} SELECT * FROM r{}", steps.iter().enumerate().map(view).join("\n"), steps.len() + 1);
        let ([left_changes, left_table], [right_changes, right_table]) = (feeds(&left), feeds(&right));
        let options = [
            ("parallelism.default", parallelism.to_string()),
            ("tamias.batch-size", size.to_string()),
            ("table.exec.mini-batch.enabled", mini_batch.to_string()),
            ("table.exec.mini-batch.size", "7".to_owned()),
            ("table.exec.mini-batch.allow-latency", "1 h".to_owned()),
        ];
        let options = options.each_ref().map(|(key, value)| (*key, value.as_str()));
        let actual = final_table(&result([&left_changes, &right_changes], "debezium-json", &query, &options));
        prop_assert!(actual.is_some(), "an absent row was retracted by {}", query);
        prop_assert_eq!(actual, final_table(&result([&left_table, &right_table], "json", &query, &[])), "{}", query);
    }
}

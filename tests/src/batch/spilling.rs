//! With a limit of nearly nothing, each operator that holds rows gives what it gives in memory.
//!
//! What a job may hold beyond its limit shrinks with its batches, so small batches make a few hundred rows spill.

use itertools::Itertools;
use tamias_table_api::{Engine, EnvironmentSettings, TableEnvironment};

use super::session;
use crate::support::{Change, changes, failure, numbers, run, table};

/// `hot` is 0 for three rows of four, and `few` has a NULL among its values.
const ROWS: &str =
    "CREATE VIEW t AS SELECT n, n * 7919 % 211 AS k, IF(n % 4 > 0, 0, n) AS hot, NULLIF(n % 5, 4) AS few,
    RPAD(CAST(n * 31 % 97 AS STRING), 40, '.') AS text, 1e0 / (1 + n % 50) AS share FROM numbers;";

fn tables(rows: u64, options: &[(&str, &str)]) -> TableEnvironment {
    let tables = session(&[&[("tamias.batch-size", "8")], options].concat());
    run(&tables, &(numbers("numbers", rows) + ROWS)).unwrap();
    tables
}

/// Compares each of `queries` over so many `rows` with and without a limit. Only `ORDER BY` fixes the order of rows.
fn check(rows: u64, parallelisms: &[&str], queries: &[impl AsRef<str>]) {
    for (parallelism, query) in parallelisms.iter().cartesian_product(queries) {
        let query = query.as_ref();
        let answer = |limit: &str| -> Vec<Change> {
            let tables =
                tables(rows, &[("parallelism.default", parallelism), ("tamias.state.memory-limit", limit)]);
            let rows =
                run(&tables, query).and_then(changes).unwrap_or_else(|error| panic!("{query}: {error}"));
            if query.contains("FROM t ORDER BY") { rows } else { rows.into_iter().sorted().collect() }
        };
        let expected = answer("1 gb");
        let actual = answer("1 kb");
        assert!(!expected.is_empty(), "{query}");
        let difference =
            expected.iter().zip_longest(&actual).find(|pair| pair.clone().both().is_none_or(|(a, b)| a != b));
        assert_eq!(difference, None, "at parallelism {parallelism}: {query}");
    }
}

#[test]
fn sorts() {
    let ties = ["SELECT * FROM t ORDER BY few DESC", "SELECT * FROM t ORDER BY text LIMIT 700 OFFSET 5"];
    check(2000, &["1"], &ties);
    let nested =
        "SELECT ARRAY[text, CAST(few AS STRING)], ROW(n, text), MAP[text, ARRAY[few]], CAST(text AS BYTES)
        FROM t ORDER BY share, n";
    check(400, &["3"], &[nested]);
}

#[test]
fn many_groups() {
    let any_order = [
        "SELECT k, text, COUNT(*), SUM(n), MIN(text), COUNT(DISTINCT few), COLLECT(few) FROM t GROUP BY k, text",
        "SELECT DISTINCT share, ARRAY[few, k % 9] FROM t",
    ];
    check(500, &["1", "2"], &any_order);
    let in_order = "SELECT k, FIRST_VALUE(n), LAST_VALUE(text), LISTAGG(text), ARRAY_AGG(few), SUM(share),
        ROUND(VAR_POP(share), 12)
        FROM t GROUP BY k";
    check(1000, &["1"], &[in_order]);
}

#[test]
fn an_exchange_keeps_the_order_of_each_file() {
    let folder = tempfile::tempdir().unwrap();
    for file in 0..2 {
        // Batches of wide rows are refused memory, and those between them are not.
        let line = |n: usize| format!("{},{n},x{}\n", file * 10 + n % 10, "x".repeat(n / 8 % 3 * 500));
        std::fs::write(folder.path().join(format!("{file}.csv")), (0..1000).map(line).join("")).unwrap();
    }
    let create = format!(
        "CREATE TABLE files (k INT, n STRING, padding STRING)
         WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv')",
        folder.path().display()
    );
    let lists = (0..10).map(|k| format!("({k}, '{}')", (k..1000).step_by(10).join(","))).join(", ");
    let query = format!(
        "SELECT COUNT(*) FROM (SELECT k, LISTAGG(n) AS list, MAX(padding) AS padding FROM files GROUP BY k)
         JOIN (VALUES {lists}) AS v (digit, expected) ON k % 10 = digit WHERE list = expected AND padding <> ''"
    );
    for strategy in ["ONE_PHASE", "TWO_PHASE"] {
        let options = [
            ("parallelism.default", "2"),
            ("tamias.state.memory-limit", "1 kb"),
            ("table.optimizer.agg-phase-strategy", strategy),
        ];
        let tables = tables(1, &options);
        run(&tables, &create).unwrap();
        assert_eq!(table(&tables, &query), "20", "{strategy}");
    }
}

#[test]
fn groups_that_are_larger_than_memory() {
    let any_order =
        "COUNT(*), COUNT(DISTINCT n), COUNT(DISTINCT text, few) FILTER (WHERE n > 9), SUM(DISTINCT k),
        PERCENTILE(k, ARRAY[0, 0.333, 0.5, 1], few), PERCENTILE(share, 0.71), COLLECT(text)";
    let queries = [
        format!("SELECT {any_order} FROM t"),
        format!("SELECT hot % 8, {any_order} FROM t GROUP BY hot % 8"),
    ];
    check(600, &["1", "2"], &queries);
    // The two keys that have one NULL hash alike.
    let in_order = "SELECT LISTAGG(DISTINCT text), ARRAY_AGG(DISTINCT few), SUM(DISTINCT share), LISTAGG(text), LAST_VALUE(n)
        FROM t GROUP BY NULLIF(n % 2, 0), NULLIF(1 - n % 2, 0)";
    check(600, &["1"], &[in_order]);
}

/// Each kind of join of `t` with the rows of `t` that pass `wanted`, on `condition`.
fn joins(wanted: &str, condition: &str) -> Vec<String> {
    let right = format!("(SELECT * FROM t WHERE {wanted}) b");
    let exists = format!("EXISTS (SELECT * FROM {right} WHERE {condition})");
    let pairs = |kind| format!("SELECT a.n, a.text, b.n, b.text FROM t a {kind} JOIN {right} ON {condition}");
    let others = [
        format!("SELECT n FROM t a WHERE {exists}"),
        format!("SELECT n FROM t a WHERE NOT {exists}"),
        format!("SELECT n, {exists} FROM t a"),
    ];
    ["INNER", "LEFT", "RIGHT", "FULL"].map(pairs).into_iter().chain(others).collect()
}

#[test]
fn joins_on_many_keys() {
    check(300, &["2"], &joins("n % 3 > 0", "a.k = b.k + 20 AND a.text <> b.text"));
    let queries = [
        "SELECT a.n, b.n FROM t a JOIN t b ON NULLIF(a.k, 7) IS NOT DISTINCT FROM NULLIF(b.k, 7)",
        "SELECT a.n, b.n FROM t a JOIN t b ON (a.k - 9) * 1e0 = (9 - b.k) * -1e0",
        "SELECT n FROM t WHERE n NOT IN (SELECT NULLIF(k, -1) FROM t)",
    ];
    check(300, &["1"], &queries);
}

#[test]
fn joins_on_a_key_that_is_larger_than_memory() {
    check(160, &["1"], &joins("n > 20", "a.hot = b.hot AND a.k = b.k * 2 - a.few"));
    check(160, &["1"], &["SELECT a.n, b.n FROM t a FULL JOIN t b ON a.n = NULLIF(b.hot, 0)"]);
}

#[test]
fn a_row_of_an_outer_join_on_a_random_condition_is_either_matched_or_padded() {
    let tables = tables(300, &[("parallelism.default", "1"), ("tamias.state.memory-limit", "1 kb")]);
    for (kind, keys) in ["LEFT", "FULL"].into_iter().cartesian_product(["", "a.hot = b.hot AND"]) {
        let query = format!(
            "SELECT COUNT(*) FROM (
               SELECT a.n, COUNT(*) AS total, COUNT(b.text) AS pairs
               FROM t a {kind} JOIN t b ON {keys} RAND_INTEGER(300) = (a.n + b.n) % 300 GROUP BY a.n)
             WHERE n IS NOT NULL AND total = GREATEST(pairs, 1)"
        );
        assert_eq!(table(&tables, &query), "300", "{query}");
    }
}

#[test]
fn joins_on_keys_that_are_mostly_null() {
    check(200, &["1"], &joins("n > 20", "NULLIF(a.hot, 0) = NULLIF(b.hot, 0) AND a.few = b.few"));
}

#[test]
fn null_keys_that_a_join_has_no_use_for_are_not_spilled() {
    let limits = [("tamias.state.memory-limit", "1 kb"), ("tamias.state.disk-limit", "1 kb")];
    let tables = tables(2000, &[&limits[..], &[("parallelism.default", "1")]].concat());
    run(&tables, &numbers("others", 10)).unwrap();
    let query = "SELECT COUNT(*) FROM others a JOIN t b ON NULLIF(a.n / 9999, 0) = NULLIF(b.n / 9999, 0)";
    assert_eq!(table(&tables, query), "0");
}

#[test]
fn joins_without_keys() {
    check(120, &["2"], &joins("n > 20", "a.k + a.few BETWEEN b.k * 2 AND b.k * 2 + 1"));
    check(400, &["1"], &["SELECT COUNT(*) FROM t a, t b"]);
}

#[test]
fn ranks_and_shifts_in_a_partition_that_is_larger_than_memory() {
    let query = |window| {
        format!(
            "SELECT n, ROW_NUMBER() OVER w, RANK() OVER w, DENSE_RANK() OVER w, PERCENT_RANK() OVER w, CUME_DIST() OVER w,
               NTILE(7) OVER w, LEAD(text, 150, 'none') OVER w, LAG(k, 3, n) OVER w, LAG(k, 1000) OVER w
             FROM t WINDOW w AS ({window})"
        )
    };
    check(400, &["1"], &["PARTITION BY hot ORDER BY text", "ORDER BY few DESC"].map(query));
    check(400, &["2"], &[query("PARTITION BY few ORDER BY k, n")]);
}

#[test]
fn frames_in_a_partition_that_is_larger_than_memory() {
    let query = |frame| {
        format!(
            "SELECT n, COUNT(*) OVER w, SUM(few) OVER w, CAST(SUM(share) OVER w AS DECIMAL(20, 9)), MIN(text) OVER w,
               FIRST_VALUE(few) OVER w, LAST_VALUE(few) OVER w, COUNT(DISTINCT text) OVER w, LISTAGG(text) OVER w
             FROM t WINDOW w AS (PARTITION BY hot {frame})"
        )
    };
    let frames = [
        "",
        "ORDER BY few",
        "ORDER BY k ROWS BETWEEN UNBOUNDED PRECEDING AND 30 PRECEDING",
        "ORDER BY k ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
        "ORDER BY k ROWS BETWEEN 20 FOLLOWING AND 45 FOLLOWING",
        "ORDER BY k ROWS BETWEEN 11 FOLLOWING AND UNBOUNDED FOLLOWING",
        "ORDER BY few RANGE BETWEEN CURRENT ROW AND CURRENT ROW",
        "ORDER BY few DESC RANGE BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING",
        "ORDER BY few NULLS LAST RANGE BETWEEN 1 FOLLOWING AND 2 FOLLOWING",
        "ORDER BY NULLIF(k, 3) RANGE BETWEEN 9 PRECEDING AND 2 PRECEDING",
        "ORDER BY share DESC RANGE BETWEEN 0.01 PRECEDING AND 0.001 FOLLOWING",
    ];
    check(130, &["1"], &frames.map(query));
}

#[test]
fn frames_that_overlap_and_are_aggregated_one_by_one() {
    // The arguments of the second call do not fit in memory.
    let query = "SELECT text, CAST(SUM(share) FILTER (WHERE few > 0) OVER w AS DECIMAL(20, 9)),
          MD5(LISTAGG(REPEAT(text, 8)) OVER w)
        FROM t WINDOW w AS (ORDER BY k, n ROWS BETWEEN 70 PRECEDING AND 3 FOLLOWING)";
    check(120, &["1"], &[query]);
}

#[test]
fn the_rows_of_a_partition_share_one_string_in_memory() {
    let tables = tables(600, &[("tamias.state.memory-limit", "16 mb"), ("tamias.state.disk-limit", "1 kb")]);
    let query = "SELECT COUNT(*) FROM (SELECT LISTAGG(text) OVER () AS list FROM t)
        WHERE CHAR_LENGTH(list) = 600 * 41 - 1";
    assert_eq!(table(&tables, query), "600");
}

#[test]
fn a_shared_plan_and_an_exchange_whose_consumer_is_behind() {
    let queries = [
        "SELECT n, text FROM t WHERE n > (SELECT AVG(n) FROM t)",
        "SELECT a.n, b.text FROM t a JOIN (SELECT hot, MAX(text) AS text FROM t GROUP BY hot) b ON a.hot = b.hot",
    ];
    check(1000, &["1", "3"], &queries);
}

#[test]
fn a_result_that_is_larger_than_memory_fails_by_name() {
    let tables = tables(300, &[("tamias.state.memory-limit", "1 kb")]);
    for over in ["", "OVER ()"] {
        let error =
            failure(&tables, &format!("SELECT CHAR_LENGTH(LISTAGG(REPEAT(text, 1500)) {over}) FROM t"));
        let parts = ["limit exceeded", "LISTAGG(", "`tamias.state.memory-limit`"];
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn sessions_and_patterns() {
    let timed = "(SELECT *, TO_TIMESTAMP_LTZ(n * 37 % 1009 * 1000, 3) AS ts FROM t)";
    let queries = [
        format!("SELECT few, COUNT(*), MIN(text) FROM {timed} GROUP BY few, SESSION(ts, INTERVAL '9' SECOND)"),
        format!(
            "SELECT * FROM {timed} MATCH_RECOGNIZE (PARTITION BY hot ORDER BY ts MEASURES a.n AS low, b.text AS high
               PATTERN (a b) DEFINE b AS b.k > a.k)"
        ),
    ];
    check(500, &["1", "2"], &queries);
}

#[test]
fn wide_results_are_computed_a_few_rows_at_a_time() {
    let tables = session(&[]);
    run(&tables, &numbers("numbers", 300)).unwrap();
    run(&tables, "CREATE TABLE wide (text AS REPEAT('x', 200000 + CAST(n AS INT))) LIKE numbers").unwrap();
    for query in ["SELECT text FROM wide", "SELECT REPEAT('x', 200000 + CAST(n AS INT)) FROM numbers"] {
        let batches = run(&tables, query).unwrap().batches();
        let lengths = batches.map(|batch| batch.unwrap().len()).collect_vec();
        assert_eq!(lengths.iter().sum::<usize>(), 300);
        assert!(lengths.iter().all(|length| *length <= 16), "{query}: {lengths:?}");
    }
}

/// A query for each operator that spills.
const SPILLERS: [&str; 6] = [
    "SELECT n FROM t ORDER BY text",
    "SELECT n, COUNT(*) FROM t GROUP BY n",
    "SELECT COUNT(DISTINCT n) FROM t",
    "SELECT a.text FROM (VALUES 1, 2) AS v (x) JOIN t a ON x = a.n",
    "SELECT n, SUM(n) OVER () FROM t",
    "SELECT n FROM t WHERE n > (SELECT AVG(n) FROM t)",
];

#[test]
fn only_a_job_that_spills_fails_at_the_limit_on_the_disk() {
    let tables =
        |memory| tables(2000, &[("tamias.state.memory-limit", memory), ("tamias.state.disk-limit", "1 kb")]);
    for query in SPILLERS {
        assert_ne!(table(&tables("1 gb"), query), "");
        let error = failure(&tables("1 kb"), query);
        let parts = ["limit exceeded", "`tamias.state.disk-limit`", "help: raise it"];
        assert!(parts.iter().all(|part| error.contains(part)), "{query}: {error}");
    }
}

#[test]
fn a_job_spills_to_the_chosen_folder_and_leaves_nothing_there() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("scratch");
    let tables =
        tables(2000, &[("tamias.state.memory-limit", "1 kb"), ("io.tmp.dirs", folder.to_str().unwrap())]);
    assert_eq!(table(&tables, "SELECT COUNT(DISTINCT n) FROM t"), "2000");
    // Only an empty folder can be removed.
    std::fs::remove_dir(&folder).unwrap();
    std::fs::write(&folder, "a file is in the way").unwrap();
    let error = failure(&tables, "SELECT COUNT(DISTINCT n) FROM t");
    let parts = ["cannot spill rows to", "scratch", "`io.tmp.dirs`"];
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

#[test]
fn a_job_without_a_limit_of_its_own_spills_at_that_of_its_engine() {
    let settings = EnvironmentSettings::in_batch_mode().with_option("tamias.batch-size", "8").unwrap();
    let tables = Engine::with_memory_limit(settings, 1 << 10).create_session();
    run(&tables, &numbers("numbers", 2000)).unwrap();
    let query = "SELECT COUNT(DISTINCT n) FROM numbers";
    assert_eq!(table(&tables, query), "2000");
    let error = failure(&tables, &format!("SET 'tamias.state.disk-limit' = '1 kb'; {query}"));
    assert!(error.contains("`tamias.state.disk-limit`"), "{error}");
    assert_eq!(table(&tables, &format!("SET 'tamias.state.memory-limit' = '1 gb'; {query}")), "2000");
}

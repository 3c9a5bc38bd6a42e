//! Results on more rows than a batch holds, and where Flink has no answer to record.

use std::fs;

use itertools::Itertools;
use tamias_table_api::{ChangelogMode, EnvironmentSettings, TableEnvironment};

use super::session;
use crate::support::{changelog, failure, numbers, run};

#[test]
fn a_session_can_start_in_batch_mode() {
    let tables = TableEnvironment::create(EnvironmentSettings::in_batch_mode());
    let query = "SELECT SUM(n) FROM (VALUES 1, 2) AS t (n)";
    assert_eq!(changelog(&tables, query), "+I[3]");
    assert_eq!(
        changelog(&tables, &format!("SET 'execution.runtime-mode' = 'streaming'; {query}")),
        "+I[1] -U[1] +U[3]"
    );
    assert_eq!(changelog(&tables, "RESET; SELECT COUNT(*) FROM (VALUES 1) WHERE FALSE"), "+I[0]");
    assert_eq!(run(&tables, query).unwrap().changelog_mode(), ChangelogMode::INSERT_ONLY);
}

#[test]
fn a_job_is_in_the_mode_of_all_its_statements() {
    let tables = session(&[]);
    tables.sql_update("CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole')").unwrap();
    tables.sql_update("INSERT INTO drain VALUES 1").unwrap();
    tables.config().set("execution.runtime-mode", "streaming").unwrap();
    assert!(tables.execute("mixed").unwrap_err().message().contains("`execution.runtime-mode` has changed"));
}

#[test]
fn rows_that_tie_keep_their_order_at_any_batch_size() {
    let sorted = (1..=3000).sorted_by_key(|n| n % 3).map(|n| format!("+I[{n}]")).collect_vec();
    for size in ["7", "4096"] {
        let tables = session(&[("tamias.batch-size", size)]);
        assert_eq!(
            changelog(&tables, &format!("{} SELECT n FROM t ORDER BY n % 3", numbers("t", 3000))),
            sorted.join(" ")
        );
        assert_eq!(
            changelog(&tables, "SELECT n FROM t ORDER BY n % 3 LIMIT 50 OFFSET 990"),
            sorted[990..1040].join(" ")
        );
        assert_eq!(
            changelog(&tables, "SELECT n FROM t ORDER BY n % 3 OFFSET 2990 ROWS"),
            sorted[2990..].join(" ")
        );
    }
}

/// DataFusion stops combining when nearly every row is a group of its own.
#[test]
fn groups_that_are_too_many_to_combine_are_right() {
    let query = "SELECT COUNT(*), SUM(rows_in), SUM(mean), SUM(evens) FROM (
        SELECT COUNT(*) AS rows_in, AVG(n) AS mean, COUNT(DISTINCT n) FILTER (WHERE n % 2 = 0) AS evens
        FROM t GROUP BY n % 240000)";
    let tables = session(&[("parallelism.default", "2")]);
    assert_eq!(
        changelog(&tables, &(numbers("t", 250_000) + query)),
        "+I[240000, 250000, 30000120000, 125000]"
    );
}

#[test]
fn sessions_span_batches_and_take_in_a_row_at_their_end() {
    // Seconds without the multiples of 1,000 and their successors, from the last to the first.
    let query = "CREATE VIEW v AS SELECT TO_TIMESTAMP_LTZ(5000 - n, 0) AS ts FROM t WHERE n % 1000 > 1 AND n <> 500;
        SELECT COUNT(*) FROM SESSION(TABLE v, DESCRIPTOR(ts), INTERVAL '2' SECOND) GROUP BY window_start, window_end ORDER BY window_start";
    let tables = session(&[("tamias.batch-size", "1")]);
    assert_eq!(changelog(&tables, &(numbers("t", 3000) + query)), "+I[998] +I[998] +I[997]");
    let local = query
        .replace(" v ", " w ")
        .replace("TABLE v", "TABLE w")
        .replace("TO_TIMESTAMP_LTZ(5000 - n, 0)", "CAST(TO_TIMESTAMP_LTZ(5000 - n, 0) AS TIMESTAMP(6))");
    assert_eq!(changelog(&tables, &local), "+I[998] +I[998] +I[997]");
}

#[test]
fn a_table_that_is_used_twice_is_read_once() {
    let query = "CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'number-of-rows' = '20000', 'rows-per-second' = '1000000000');
        SELECT COUNT(*) FROM t a JOIN t b ON a.n = b.n";
    assert_eq!(
        changelog(&session(&[("parallelism.default", "3"), ("tamias.batch-size", "64")]), query),
        "+I[20000]"
    );
}

#[test]
fn a_lookup_join_is_a_join_with_the_table() {
    let query =
        "CREATE VIEW probes AS SELECT n + 2 AS n, PROCTIME() AS pt, RANK() OVER (ORDER BY n) AS r FROM t;
        SELECT p.r, d.n FROM probes p LEFT JOIN t FOR SYSTEM_TIME AS OF p.pt d ON p.n = d.n ORDER BY p.r";
    assert_eq!(changelog(&session(&[]), &(numbers("t", 3) + query)), "+I[1, 3] +I[2, NULL] +I[3, NULL]");
}

#[test]
fn other_partitions_are_not_read_and_bad_records_are_counted() {
    let folder = tempfile::tempdir().unwrap();
    for (day, text) in [("1", "{\"n\":1}\noops\n{\"n\":2}\n"), ("2", "oops\n")] {
        fs::create_dir(folder.path().join(format!("dt={day}"))).unwrap();
        fs::write(folder.path().join(format!("dt={day}/rows")), text).unwrap();
    }
    let script = format!(
        "CREATE TABLE t (n INT, dt INT) PARTITIONED BY (dt)
         WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'json', 'json.ignore-parse-errors' = 'true');
         SELECT SUM(n) FROM t WHERE dt = 1",
        folder.path().display()
    );
    let tables = session(&[]);
    assert_eq!(changelog(&tables, &script), "+I[3]");
    assert_eq!(tables.jobs()[0].rejects().iter().map(|rejects| rejects.count).collect_vec(), [1]);
    let strict = "SELECT SUM(n) FROM t /*+ OPTIONS('json.ignore-parse-errors' = 'false') */ WHERE dt = 2";
    assert!(failure(&tables, strict).contains("dt=2"));
}

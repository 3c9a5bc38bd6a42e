//! Statements that Flink's SQL client has and its Table API does not, and those where Tamias differs.

use crate::support::{changelog, failure, numbers, run, session};

#[test]
fn reset_returns_to_the_options_that_the_session_started_with() {
    let tables = session(&[("job.name", "first")]);
    run(&tables, "SET job.name = second try; SET 'pipeline.name' = 'other'").unwrap();
    assert_eq!(tables.config().get("job.name").as_deref(), Some("second try"));
    run(&tables, "RESET").unwrap();
    assert_eq!(
        changelog(&tables, "SET"),
        "+I[job.name, first] +I[table.dml-sync, true] +I[table.local-time-zone, UTC]"
    );
}

#[test]
fn show_create_gives_ddl_that_makes_the_same_table() {
    let tables = session(&[]);
    let ddl = "CREATE TABLE `a``b` (id INT PRIMARY KEY NOT ENFORCED COMMENT 'it''s', m MAP<STRING, ROW<x BYTES>>, ts TIMESTAMP_LTZ(3),
        size BIGINT METADATA FROM 'file.size' VIRTUAL, twice AS id * 2, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
        PARTITIONED BY (id) WITH ('connector' = 'filesystem', 'path' = 'o''clock');";
    let show = |script: &str| {
        run(&tables, &format!("{script}; SHOW CREATE TABLE `a``b`"))
            .unwrap()
            .rows()
            .next()
            .unwrap()
            .unwrap()
            .text(0)
            .unwrap()
    };
    let shown = show(ddl);
    assert_eq!(show(&format!("DROP TABLE `a``b`; {shown}")), shown);
}

#[test]
fn create_table_as_leaves_no_table_behind_when_it_cannot_be_planned() {
    let tables = session(&[]);
    assert!(
        failure(&tables, "CREATE TABLE t WITH ('connector' = 'nowhere') AS SELECT 1 AS n")
            .contains("no connector `nowhere`")
    );
    run(&tables, "EXPLAIN CREATE TABLE t WITH ('connector' = 'blackhole') AS SELECT 1 AS n").unwrap();
    assert_eq!(changelog(&tables, "SHOW TABLES"), "");
}

#[test]
fn a_table_alone_is_a_query() {
    assert_eq!(
        changelog(&session(&[]), &format!("{} TABLE default_catalog.default_database.t", numbers("t", 2))),
        "+I[1] +I[2]"
    );
}

#[test]
fn late_rows_are_counted_and_kept_as_dead_letters() {
    let folder = tempfile::tempdir().unwrap();
    let (input, letters) = (folder.path().join("in.csv"), folder.path().join("dead.jsonl"));
    std::fs::write(&input, "1,2026-01-01 00:05:00\n2,2026-01-01 00:00:00\n").unwrap();
    let tables = session(&[("tamias.dead-letter.path", letters.to_str().unwrap())]);
    let script = format!(
        "CREATE TABLE t (n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv');
         SELECT SUM(n) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end",
        input.display()
    );
    assert_eq!(changelog(&tables, &script), "+I[1]");
    assert_eq!(tables.jobs()[0].rejects().iter().map(|rejects| rejects.count).collect::<Vec<_>>(), [1]);
    let letter: serde_json::Value = serde_json::from_str(&std::fs::read_to_string(letters).unwrap()).unwrap();
    assert_eq!(letter["reason"], "the watermark had reached 2026-01-01 00:05:00.000");
    assert!(letter["record"].as_str().unwrap().contains(r#""n":"2""#));
}

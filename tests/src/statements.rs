//! Statements that Flink's SQL client has and its Table API does not, and those where Tamias differs.

use itertools::Itertools;

use crate::support::{changelog, changes, endless, failure, file_table, numbers, run, session, table};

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
    let input = folder.path().join("in.csv");
    let letters = folder.path().join("dead.jsonl");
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

#[test]
fn forms_that_other_dialects_would_misread() {
    let script = "// it's a comment; \n SELECT top, sample.top + 1 FROM (VALUES 1, ABS(-2)) sample (top)";
    assert_eq!(changelog(&session(&[]), script), "+I[1, 2] +I[2, 3]");
}

#[test]
fn a_query_that_can_have_no_rows_ends_and_its_aggregate_has_one() {
    let tables = session(&[("parallelism.default", "2")]);
    assert_eq!(changelog(&tables, &format!("{} SELECT * FROM t LIMIT 0", endless("t"))), "");
    assert_eq!(changelog(&tables, "SELECT COUNT(*), MAX(n) FROM t WHERE 1 = 0"), "+I[0, NULL]");
}

#[test]
fn a_window_on_processing_time_is_emitted_once() {
    let script = "CREATE TABLE timed (pt AS PROCTIME()) LIKE t;
        SELECT window_start, COUNT(*) FROM TUMBLE(TABLE timed, DESCRIPTOR(pt), INTERVAL '0.005' SECOND) GROUP BY window_start, window_end";
    let windows =
        changes(run(&session(&[("parallelism.default", "2")]), &(numbers("t", 100_000) + script)).unwrap())
            .unwrap();
    assert!(windows.iter().map(|(_, values)| &values[0]).all_unique());
    assert_eq!(
        windows.iter().map(|(_, values)| values[1].as_ref().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
        100_000
    );
}

#[test]
fn a_mini_batch_ends_at_its_size_whatever_the_batch_size() {
    let options = [("enabled", "true"), ("size", "2"), ("allow-latency", "1 h")]
        .map(|(key, value)| format!("SET 'table.exec.mini-batch.{key}' = '{value}';"));
    let script = format!("{} {} SELECT COUNT(*) FROM t", options.concat(), numbers("t", 4));
    assert_eq!(
        changelog(&session(&[("table.optimizer.agg-phase-strategy", "ONE_PHASE")]), &script),
        "+I[2] -U[2] +U[4]"
    );
}

#[test]
fn with_mini_batches_a_join_leaves_out_an_idle_update_unless_that_renews_a_ttl() {
    let folder = tempfile::tempdir().unwrap();
    let feed = r#"{"type":"INSERT","data":[{"id":1,"note":"a"}]}
        {"type":"UPDATE","data":[{"id":1,"note":"b"}],"old":[{"note":"a"}]}"#;
    let create = file_table(folder.path(), "feed", "id INT, note STRING", "canal-json", feed);
    let joined =
        "SELECT id FROM feed LEFT JOIN (SELECT * FROM (VALUES (1)) AS v (n) WHERE n > RAND() + 1) ON id = n";
    let mini_batches = [
        ("table.exec.mini-batch.enabled", "true"),
        ("table.exec.mini-batch.size", "1"),
        ("table.exec.mini-batch.allow-latency", "1 h"),
    ];
    let changes = |query: &str| changelog(&session(&mini_batches), &format!("{create} {query}"));
    assert_eq!(changes(joined), "+I[1]");
    assert_eq!(changes(&format!("SET 'table.exec.state.ttl' = '1 d'; {joined}")), "+I[1] -U[1] +U[1]");
    let hinted =
        format!("CREATE VIEW j AS {joined}; SELECT /*+ STATE_TTL('j' = '1d') */ id FROM j GROUP BY id");
    assert_eq!(changes(&hinted), "+I[1] -D[1] +I[1]");
}

#[test]
fn the_clock_orders_a_changelog_by_arrival() {
    let script = "SELECT total FROM (SELECT total, PROCTIME() AS pt FROM (SELECT SUM(n) AS total FROM t GROUP BY n % 2))
        QUALIFY ROW_NUMBER() OVER (ORDER BY pt DESC) = 1";
    let tables = session(&[("tamias.batch-size", "1")]);
    assert_eq!(table(&tables, &(numbers("t", 2001) + script)), "1002001");
    assert_eq!(tables.jobs()[0].rejects(), []);
}

#[test]
fn three_interval_joins_in_a_row_lose_nothing_and_end_with_empty_state() {
    let join = |from: &str, to: &str| {
        format!(
            " JOIN timed {to} ON {to}.k = {from}.k AND {to}.ts BETWEEN {from}.ts + INTERVAL '2' SECOND AND {from}.ts + INTERVAL '3' SECOND"
        )
    };
    let script = format!(
        "{} CREATE TABLE timed (k AS n % 2, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts) LIKE t; SELECT d.n - a.n FROM timed a{}",
        numbers("t", 100),
        [join("a", "b"), join("b", "c"), join("c", "d")].concat()
    );
    let tables = session(&[("tamias.batch-size", "3")]);
    assert_eq!(changelog(&tables, &script), ["+I[6]"; 94].join(" "));
    assert!(tables.jobs()[0].metrics().iter().all(|node| node.state_keys == 0));
}

#[test]
fn a_variance_that_is_a_whole_number_is_not_truncated_below_it() {
    let query = "SELECT VAR_SAMP(n), STDDEV_SAMP(n) FROM (VALUES (1), (3), (3), (3)) AS t (n)";
    assert_eq!(table(&session(&[]), query), "1, 1");
}

#[test]
fn an_outer_table_goes_before_a_subquerys_column_of_its_name_unless_that_has_such_a_field() {
    let customers = "(VALUES (1), (2)) AS customer (id)";
    let orders = "(VALUES (1)) AS o (customer)";
    let rows = "(SELECT CAST(ROW(2) AS ROW<id INT>) AS customer) AS o";
    let cases = [
        (
            format!(
                "SELECT id FROM {customers} WHERE EXISTS (SELECT 1 FROM {orders} WHERE o.customer = customer.id)"
            ),
            "1",
        ),
        (
            format!("SELECT (SELECT COUNT(*) FROM {orders} WHERE customer = customer.id) FROM {customers}"),
            "0 | 1",
        ),
        (
            format!("SELECT id FROM {customers} WHERE EXISTS (SELECT 1 FROM {rows} WHERE customer.id = 2)"),
            "1 | 2",
        ),
    ];
    for (query, expected) in cases {
        assert_eq!(table(&session(&[]), &query), expected, "{query}");
    }
}

#[test]
fn explain_gives_advice_and_the_plan_as_json_when_asked() {
    let query = "SELECT n, COUNT(*) FROM t GROUP BY n";
    let plan = table(
        &session(&[]),
        &format!("{} EXPLAIN PLAN_ADVICE, JSON_EXECUTION_PLAN {query}", numbers("t", 2)),
    );
    let (text, json) = plan.split_once("== Physical Execution Plan ==").unwrap();
    assert!(text.contains("== Advice ==\nGroupAggregate[2] keeps every group"), "{text}");
    let json: serde_json::Value = serde_json::from_str(json).unwrap();
    assert_eq!(json["nodes"][1]["predecessors"][0]["ship_strategy"], "HASH");
}

#[test]
fn core_is_the_only_module() {
    assert!(failure(&session(&[]), "USE MODULES core, hive").contains("the module `hive`"));
    assert!(failure(&session(&[]), "UNLOAD MODULE core; SELECT 1").contains("LOAD MODULE core"));
}

#[test]
fn the_ddl_of_other_dialects_is_refused_with_flinks_way() {
    let tables = session(&[]);
    run(&tables, "CREATE TABLE t (a INT)").unwrap();
    for change in ["ADD COLUMN b INT", "DROP COLUMN a", "RENAME COLUMN a TO b", "MODIFY COLUMN a BIGINT"] {
        let error = failure(&tables, &format!("ALTER TABLE t {change}"));
        assert!(error.ends_with("help: leave out the word COLUMN"), "{error}");
    }
    let error = failure(&tables, "CREATE TABLE u (ts TIMESTAMP(3)) PARTITIONED BY (days(ts))");
    assert!(error.contains("partitioned by its columns, and not by a function of them"), "{error}");
}

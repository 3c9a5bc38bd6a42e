//! Scans: pruning, time travel, streaming, resuming, and damaged files.

use std::fs;

use super::{BATCH, CHECKPOINTS, Lake, UPSERT, numbers, rows_in, sorted};

/// A table `t` with one snapshot for each of the numbers 1 to 3. Returns their ids.
fn three_snapshots(lake: &Lake) -> Vec<String> {
    lake.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)");
    lake.of_snapshots("t", "/snapshot-id")
}

#[test]
fn a_filter_gives_the_rows_that_it_gives_without_pruning() {
    let lake = Lake::new();
    let rows = "SELECT n, NULLIF(n / 500, 3) AS p, IF(n < 1500, REPEAT('é', 40) || CAST(n AS STRING), CAST(NULL AS STRING)) AS s,
                  CAST(n - 1000 AS DECIMAL(12, 2)) / 4 AS d, TIMESTAMPADD(MILLISECOND, n * 250, TIMESTAMP '1969-12-31 23:58:00') AS ts FROM numbers";
    let setup = format!(
        "{BATCH} SET 'parallelism.default' = '1'; SET 'tamias.batch-size' = '100'; {}",
        numbers("numbers", 0, 2499)
    );
    lake.run(&format!("{setup} CREATE TABLE t PARTITIONED BY (p) WITH ('write.parquet.row-group-size-bytes' = '2000') AS {rows}"));
    let coarse = "CREATE TEMPORARY TABLE coarse (n INT, ts TIMESTAMP(0)) WITH ('connector' = 'iceberg', 'catalog-type' = 'hadoop',
                    'warehouse' = 'warehouse', 'catalog-table' = 't');";
    let conditions = [
        "n = 500",
        "n < 500",
        "n <= 500",
        "n > 999",
        "n >= 999",
        "n <> 7",
        "n = 499.5",
        "n > 499.5",
        "n < 5000000000",
        "p IS NULL",
        "p IS NOT NULL AND n > 2400",
        "p IN (0, 4) OR n = 1700",
        "s IS NULL",
        "s > REPEAT('é', 40) || '998'",
        "s = REPEAT('é', 40) || '0'",
        "d = -125",
        "d > 124.7",
        "d < -249.751",
        "ts = TIMESTAMP '1970-01-01 00:00:05'",
        "ts < TIMESTAMP '1969-12-31 23:58:00.001'",
    ];
    let coarse_conditions = [
        "ts = TIMESTAMP '1970-01-01 00:00:04'",
        "ts <= TIMESTAMP '1970-01-01 00:02:10'",
        "ts > TIMESTAMP '1970-01-01 00:00:04'",
    ];
    for (table, conditions) in [("t", conditions.as_slice()), ("coarse", &coarse_conditions)] {
        let each = |query: &dyn Fn(&str) -> String| {
            let queries = conditions
                .iter()
                .enumerate()
                .map(|(index, condition)| format!("SELECT {index}, {}", query(condition)));
            lake.run(&format!("{setup} {coarse} {}", queries.collect::<Vec<_>>().join(" UNION ALL ")))
        };
        let pruned = each(&|condition| format!("COUNT(*), SUM(n) FROM {table} WHERE {condition}"));
        assert_eq!(
            pruned,
            each(&|condition| format!(
                "COUNT(*) FILTER (WHERE {condition}), SUM(n) FILTER (WHERE {condition}) FROM {table}"
            ))
        );
    }
}

#[test]
fn a_file_that_its_partition_or_its_bounds_rule_out_is_not_opened() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (n INT, s STRING, p STRING) PARTITIONED BY (p); INSERT INTO t VALUES (1, 'x', 'a'), (9, CAST(NULL AS STRING), 'b')");
    fs::remove_dir_all(lake.path("warehouse/db/t/data/p=b")).unwrap();
    for condition in ["p = 'a'", "p IN ('a', 'c')", "n < 9", "s IS NOT NULL", "n = 1 OR p < 'b'"] {
        assert_eq!(lake.run(&format!("SELECT n FROM t WHERE {condition}")), ["1"], "{condition}");
    }
    lake.assert_fails("SELECT n FROM t WHERE n <= 9", "p=b");
}

#[test]
fn deletes_keep_their_places_when_row_groups_are_passed_over() {
    let lake = Lake::new();
    for (table, more) in [("by_key", ""), ("by_position", ", 'tamias.maintenance.enabled' = 'true'")] {
        let rows = lake.run(&format!(
            "SET 'parallelism.default' = '1'; {} CREATE TABLE {table} (n INT PRIMARY KEY NOT ENFORCED, v INT)
             WITH ({UPSERT}, 'write.parquet.row-group-size-bytes' = '1000'{more});
             INSERT INTO {table} SELECT n, 0 FROM numbers; INSERT INTO {table} SELECT n, 1 FROM numbers WHERE n % 10 = 1;
             SELECT * FROM {table} WHERE n IN (1, 2, 20001, 20002, 29991)",
            numbers("numbers", 0, 29_999)
        ));
        assert_eq!(rows, ["1,1", "2,0", "20001,1", "20002,0", "29991,1"]);
        assert_eq!(lake.run(&format!("{BATCH} SELECT COUNT(*) FROM {table}")), ["30000"]);
    }
    assert_eq!(
        [lake.total("by_key", "equality-deletes"), lake.total("by_position", "position-deletes")],
        [3000; 2]
    );
}

#[test]
fn a_table_is_read_as_it_was_and_can_be_rolled_back() {
    let lake = Lake::new();
    let ids = three_snapshots(&lake);
    let times = lake.of_snapshots("t", "/timestamp-ms");
    let query = |options: &str| format!("SELECT * FROM t /*+ OPTIONS({options}) */");
    assert_eq!(lake.run(&query(&format!("'snapshot-id' = '{}'", ids[0]))), ["1"]);
    assert_eq!(lake.run(&query(&format!("'as-of-timestamp' = '{}'", times[1]))), ["1", "2"]);
    assert_eq!(lake.run(&query(&format!("'start-snapshot-id' = '{}'", ids[0]))), ["2", "3"]);
    lake.assert_fails(&query("'snapshot-id' = '7'"), "has no snapshot 7");
    lake.assert_fails(&query("'as-of-timestamp' = '7'"), "has no snapshot as of 7");
    lake.assert_fails(&query("'tag' = 'maim'"), "did you mean `main`?");
    lake.assert_fails(
        &query("'streaming' = 'true', 'snapshot-id' = '7'"),
        "`snapshot-id` does not go with `streaming`",
    );
    let rollback = format!("ALTER TABLE t SET ('current-snapshot-id' = '{}')", ids[0]);
    assert_eq!(lake.run(&format!("{rollback}; INSERT INTO t VALUES (4); SELECT * FROM t")), ["1", "4"]);
    lake.assert_fails(&query(&format!("'start-snapshot-id' = '{}'", ids[1])), "has been rolled back");
}

#[test]
fn a_streaming_read_starts_where_it_is_told_to() {
    let lake = Lake::new();
    let ids = three_snapshots(&lake);
    let times = lake.of_snapshots("t", "/timestamp-ms");
    let strategy = |name: &str| format!(", 'starting-strategy' = '{name}'");
    let from_second = format!(", 'start-snapshot-id' = '{}'", ids[1]);
    let starts = [
        (String::new(), 3),
        (strategy("TABLE_SCAN_THEN_INCREMENTAL"), 1),
        (strategy("INCREMENTAL_FROM_EARLIEST_SNAPSHOT"), 1),
        (strategy("INCREMENTAL_FROM_LATEST_SNAPSHOT_EXCLUSIVE"), 4),
        (strategy("INCREMENTAL_FROM_SNAPSHOT_ID") + &from_second, 2),
        (from_second, 3),
        (format!(", 'start-snapshot-timestamp' = '{}'", times[1]), 2),
    ];
    let jobs = starts.map(|(options, first)| {
        let mut job = lake.start(&format!(
            "SELECT * FROM t /*+ OPTIONS('streaming' = 'true', 'monitor-interval' = '20ms'{options}) */"
        ));
        job.until_it_says("started");
        (job, first)
    });
    lake.run("INSERT OVERWRITE t VALUES (0); INSERT INTO t VALUES (4)");
    for (mut job, first) in jobs {
        job.until_it_says(r#"["4"]"#);
        job.until_it_says("updates or deletes rows, and only appends are read");
        assert_eq!(rows_in(&job.kill()), sorted((first..=4).map(|n| n.to_string())));
    }
}

#[test]
fn a_scan_that_is_killed_goes_on_from_its_row_in_its_snapshot() {
    let lake = Lake::new();
    lake.run(&format!(
        "{} CREATE TABLE t (n INT, p INT) PARTITIONED BY (p); INSERT INTO t SELECT n, n % 3 FROM numbers",
        numbers("numbers", 1, 6000)
    ));
    let streaming = "/*+ OPTIONS('streaming' = 'true', 'monitor-interval' = '20ms', 'starting-strategy' = 'TABLE_SCAN_THEN_INCREMENTAL') */";
    for (copy, hint, added) in [("bounded", "", 0), ("streamed", streaming, 2)] {
        lake.run(&format!("CREATE TABLE {copy} (n INT)"));
        let script = |parallelism: usize| {
            format!(
                "{CHECKPOINTS} SET 'tamias.batch-size' = '1'; SET 'parallelism.default' = '{parallelism}'; INSERT INTO {copy} SELECT n FROM t {hint}"
            )
        };
        let mut job = lake.start(&script(1));
        job.until(|| !lake.of_snapshots(copy, "/snapshot-id").is_empty());
        job.kill();
        lake.run("INSERT INTO t VALUES (0, 0)");
        let mut job = lake.start(&script(2));
        let counts = format!("{BATCH} SELECT COUNT(*), SUM(n) FROM {copy}");
        lake.await_rows(&mut job, &counts, &[format!("{},18003000", 6000 + added)]);
    }
}

#[test]
fn a_copy_of_a_warehouse_is_read_and_written_in_its_new_place() {
    let lake = Lake::new();
    three_snapshots(&lake);
    fs::rename(lake.path("warehouse/db/t"), lake.path("warehouse/db/moved")).unwrap();
    assert_eq!(lake.run("INSERT INTO moved VALUES (4); SELECT * FROM moved"), ["1", "2", "3", "4"]);
    assert!(!lake.path("warehouse/db/t").exists());
}

#[test]
fn a_damaged_file_is_named_and_a_bad_hint_is_passed_over() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    for hint in ["", "1\r\n", "99", "v2"] {
        fs::write(lake.path("warehouse/db/t/metadata/version-hint.text"), hint).unwrap();
        assert_eq!(lake.run("SELECT * FROM t"), ["1"]);
    }
    for file in lake
        .files("t")
        .iter()
        .filter(|file| !file.ends_with("version-hint.text") && !file.ends_with("v1.metadata.json"))
    {
        let whole = fs::read(file).unwrap();
        for cut in [0, whole.len() / 2, whole.len() - 17] {
            fs::write(file, &whole[..cut]).unwrap();
            lake.assert_fails("SELECT * FROM t", file.file_name().unwrap().to_str().unwrap());
        }
        fs::write(file, whole).unwrap();
    }
}

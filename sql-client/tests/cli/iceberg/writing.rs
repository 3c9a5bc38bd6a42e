//! What each kind of change does to a table, and which snapshots a job makes.

use super::{BATCH, CHECKPOINTS, Lake, UPSERT, WATCHED, canal, change, numbers};

#[test]
fn each_checkpoint_with_rows_is_one_snapshot_and_an_idle_job_adds_none() {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT) WITH ({UPSERT})"));
    lake.feed("feed", [change(None, Some([1, 0, 1])), change(None, Some([2, 0, 1]))]);
    let script = format!(
        "{CHECKPOINTS} SET 'job.name' = 'ods'; {} INSERT INTO t SELECT * FROM feed {WATCHED}",
        canal("feed")
    );
    let mut job = lake.start(&script);
    lake.await_rows(&mut job, "SELECT * FROM t", &["1,0,1", "2,0,1"]);
    lake.feed("feed", [change(Some([1, 0, 1]), Some([1, 0, 2])), change(Some([2, 0, 1]), Some([3, 0, 1]))]);
    lake.await_rows(&mut job, "SELECT * FROM t", &["1,0,2", "3,0,1"]);
    job.stop();

    let mut job = lake.start(&script);
    lake.feed("feed", [change(Some([1, 0, 2]), None)]);
    lake.await_rows(&mut job, "SELECT * FROM t", &["3,0,1"]);
    job.stop();
    assert_eq!(lake.of_snapshots("t", "/summary/operation"), ["append", "overwrite", "delete"]);
    assert_eq!(lake.of_snapshots("t", "/summary/tamias.job-name"), ["ods"; 3]);
    // The first snapshot had no rows to delete, so it has no delete file.
    assert_eq!(lake.files("t/data").len(), 4);
}

#[test]
fn without_upserts_a_row_moves_to_another_partition() {
    let lake = Lake::new();
    let load = |changes: Vec<String>| {
        _ = std::fs::remove_dir_all(lake.path("feed"));
        lake.feed("feed", changes);
        lake.run(&format!("{} INSERT INTO t SELECT * FROM feed; SELECT * FROM t", canal("feed")))
    };
    lake.run("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT) PARTITIONED BY (p)");
    let there_and_back = [change(Some([2, 0, 1]), Some([2, 1, 2])), change(Some([2, 1, 2]), Some([2, 0, 3]))];
    assert_eq!(load(vec![change(None, Some([1, 0, 1])), change(None, Some([2, 0, 1]))]), ["1,0,1", "2,0,1"]);
    assert_eq!(
        load([[change(Some([1, 0, 1]), Some([1, 1, 1]))].as_slice(), &there_and_back].concat()),
        ["1,1,1", "2,0,3"]
    );

    // A delete that has only its key does not say which partition its row is in.
    lake.feed("keys", [r#"{"op": "d", "before": {"id": 1}}"#.to_owned()]);
    let keys = canal("keys").replace("canal-json", "debezium-json");
    lake.assert_fails(&format!("{keys} INSERT INTO t SELECT * FROM keys"), "`p`");
    lake.assert_fails(
        "INSERT INTO t /*+ OPTIONS('upsert-enabled' = 'true') */ VALUES (1, 1, 1)",
        "the primary key must have `p`",
    );
}

#[test]
fn a_key_has_one_row_whatever_the_parallelism() {
    let lake = Lake::new();
    for (parallelism, mode) in [(1, ""), (3, ""), (3, BATCH)] {
        let script = format!(
            "{mode} SET 'parallelism.default' = '{parallelism}'; {} DROP TABLE IF EXISTS t;
             CREATE TABLE t (k STRING, p INT, n INT, PRIMARY KEY (p, k) NOT ENFORCED) PARTITIONED BY (p) WITH ({UPSERT});
             INSERT INTO t SELECT CAST(n % 700 AS STRING), n % 7, n FROM numbers;
             INSERT INTO t SELECT CAST(n % 350 AS STRING), n % 7, -1 FROM numbers;
             {BATCH} SELECT COUNT(*), COUNT(DISTINCT k), COUNT(*) FILTER (WHERE n = -1) FROM t",
            numbers("numbers", 0, 19_999)
        );
        assert_eq!(lake.run(&script), ["700,700,350"]);
    }
}

#[test]
fn a_partition_gets_one_file_for_each_checkpoint_until_that_is_large() {
    let lake = Lake::new();
    lake.run(&format!(
        "SET 'parallelism.default' = '1'; {} CREATE TABLE t (n INT, p INT) PARTITIONED BY (p); INSERT INTO t SELECT n, n % 150 FROM numbers;
         CREATE TABLE rolled WITH ('write.target-file-size-bytes' = '10000') AS SELECT * FROM numbers",
        numbers("numbers", 0, 29_999)
    ));
    assert_eq!((lake.total("t", "data-files"), lake.files("t/data/p=149").len()), (150, 1));
    assert!(lake.total("rolled", "data-files") > 3);
    assert_eq!(
        lake.run(&format!("{BATCH} SELECT COUNT(*) FROM t JOIN rolled USING (n) WHERE p = n % 150")),
        ["30000"]
    );
}

#[test]
fn an_overwrite_replaces_the_partitions_that_it_has_rows_for() {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (n INT, p STRING, PRIMARY KEY (n, p) NOT ENFORCED) PARTITIONED BY (p) WITH ({UPSERT}); CREATE TABLE whole (n INT);
         INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO whole VALUES (1), (2)"
    ));
    assert_eq!(
        lake.run("INSERT OVERWRITE t VALUES (4, 'a'), (5, 'd'); SELECT * FROM t"),
        ["2,b", "3,c", "4,a", "5,d"]
    );
    assert_eq!(
        lake.run("INSERT OVERWRITE t PARTITION (p = 'b') VALUES (6); SELECT n FROM t"),
        ["3", "4", "5", "6"]
    );
    assert_eq!(lake.total("t", "delete-files"), 0);
    assert_eq!(lake.run("INSERT OVERWRITE whole SELECT n + 1 FROM whole; SELECT * FROM whole"), ["2", "3"]);
    let (rows, said) =
        lake.run_with_log("INSERT OVERWRITE whole SELECT n FROM whole WHERE n > 9; SELECT * FROM whole");
    assert!(rows == ["2", "3"] && said.contains("stays as it is"), "{said}");
}

#[test]
fn an_overwrite_with_updates_and_checkpoints_is_one_snapshot_of_its_final_rows() {
    let lake = Lake::new();
    let rows = lake.run(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, n BIGINT); INSERT INTO t VALUES (9, 9); {CHECKPOINTS} {}
         INSERT OVERWRITE t SELECT n % 2, COUNT(*) FROM numbers /*+ OPTIONS('rows-per-second' = '100') */ GROUP BY n % 2; SELECT * FROM t",
        numbers("numbers", 0, 149)
    ));
    assert_eq!(rows, ["0,75", "1,75"]);
    assert_eq!(lake.of_snapshots("t", "/summary/operation"), ["append", "overwrite"]);
    assert!(lake.total("t", "position-deletes") > 0);
}

#[test]
fn a_branch_starts_from_main_and_leaves_it_alone() {
    let lake = Lake::new();
    let audit = "/*+ OPTIONS('branch' = 'audit') */";
    lake.run(&format!("CREATE TABLE t (n INT); INSERT INTO t VALUES (1); INSERT INTO t {audit} VALUES (2); INSERT INTO t VALUES (3)"));
    assert_eq!(lake.run("SELECT * FROM t"), ["1", "3"]);
    assert_eq!(lake.run(&format!("SELECT * FROM t {audit}")), ["1", "2"]);
}

#[test]
fn a_value_that_does_not_fit_fails_the_job_and_leaves_no_file() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (fixed BINARY(2), m MAP<STRING, INT>)");
    lake.assert_fails(
        "INSERT INTO t (fixed) SELECT CAST(b AS BYTES) FROM (VALUES ('ab'), ('abc')) AS v (b)",
        "in `fixed`",
    );
    lake.assert_fails("INSERT INTO t (m) VALUES (MAP[CAST(NULL AS STRING), 1])", "`m`");
    assert!(lake.files("t/data").is_empty());
}

#[test]
fn many_commits_have_their_manifests_merged() {
    let lake = Lake::new();
    let inserts: String = (0..7).map(|n| format!("INSERT INTO t VALUES ({n});")).collect();
    lake.run(&format!("CREATE TABLE t (n INT) WITH ('commit.manifest.min-count-to-merge' = '3'); {inserts}"));
    let ids = lake.of_snapshots("t", "/snapshot-id");
    let appended = format!(
        "SELECT * FROM t /*+ OPTIONS('start-snapshot-id' = '{}', 'end-snapshot-id' = '{}') */",
        ids[2], ids[4]
    );
    assert_eq!(lake.run(&appended), ["3", "4"]);
    // The last commit has merged all of them, so the table needs no other.
    let mut manifests = lake.files("t/metadata");
    manifests.retain(|path| path.to_str().unwrap().ends_with("-m0.avro"));
    manifests.sort_by_key(|path| path.metadata().unwrap().modified().unwrap());
    manifests[..6].iter().for_each(|path| std::fs::remove_file(path).unwrap());
    assert_eq!(lake.run("SELECT * FROM t").len(), 7);
}

#[test]
fn a_rebuild_corrects_the_table_in_one_snapshot() {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT) WITH ({UPSERT}); CREATE TABLE u (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT)"));
    lake.feed("feed", [1, 2, 3].map(|id| change(None, Some([id, 0, id]))));
    let script = |query: &str| {
        let query = query.replace("feed", &format!("feed {WATCHED}"));
        format!(
            "{CHECKPOINTS} {} EXECUTE STATEMENT SET BEGIN INSERT INTO t {query}; INSERT INTO u {query}; END",
            canal("feed")
        )
    };
    let both = "SELECT * FROM t UNION ALL SELECT * FROM u";
    let mut job = lake.start(&script("SELECT * FROM feed WHERE id < 3"));
    lake.await_rows(&mut job, both, &["1,0,1", "1,0,1", "2,0,2", "2,0,2"]);
    job.stop();
    let mut job = tamias_test_support::Running::start(
        lake.command(&script("SELECT id, p, v * 10 FROM feed WHERE id > 1")).arg("--rebuild"),
    );
    lake.await_rows(&mut job, both, &["2,0,20", "2,0,20", "3,0,30", "3,0,30"]);
    job.stop();
    assert_eq!(lake.of_snapshots("t", "/summary/operation"), ["append", "overwrite"]);
}

#[test]
fn a_delete_is_refused_if_it_may_lack_the_column_of_its_partition() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT) PARTITIONED BY (p); INSERT INTO t VALUES (1, 1, 1)");
    lake.feed("keys", [r#"{"op": "d", "before": {"id": 1}}"#.to_owned()]);
    let keys = canal("keys").replace("canal-json", "debezium-json");
    lake.assert_fails(
        &format!(
            "{keys} CREATE TEMPORARY TABLE t (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT) WITH ('connector' = 'iceberg', {});
             INSERT INTO t SELECT * FROM keys",
            lake.options
        ),
        "declare the table as PARTITIONED BY (`p`)",
    );

    lake.edit_metadata("t", |metadata| metadata["partition-specs"][0]["fields"][0] =
        serde_json::json!({ "source-id": 2, "field-id": 1000, "name": "p_part", "transform": "truncate[1]" }));
    lake.assert_fails(&format!("{keys} INSERT INTO t SELECT * FROM keys"), "`p`");
    lake.feed("feed", [change(Some([1, 1, 1]), Some([1, 2, 2]))]);
    assert_eq!(
        lake.run(&format!("{} INSERT INTO t SELECT * FROM feed; SELECT * FROM t", canal("feed"))),
        ["1,2,2"]
    );
}

#[test]
fn all_nans_are_one_partition() {
    let rows = Lake::new().run(
        "CREATE TABLE t (n INT, d DOUBLE) PARTITIONED BY (d); INSERT INTO t VALUES (1, CAST('NaN' AS DOUBLE));
         INSERT OVERWRITE t VALUES (2, SQRT(-1)); SELECT n FROM t",
    );
    assert_eq!(rows, ["2"]);
}

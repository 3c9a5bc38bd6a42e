//! A table that looks after itself.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{BATCH, CHECKPOINTS, Lake, MAINTAINED, UPSERT, WATCHED, canal, change, numbers, sorted};

const KEYED: &str = "(id INT PRIMARY KEY NOT ENFORCED, v INT)";

fn upserts(table: &str, ids: std::ops::Range<usize>) -> String {
    ids.map(|id| format!("INSERT INTO {table} VALUES ({}, {id});", id % 10)).collect()
}

#[test]
fn files_and_snapshots_level_off_and_each_kept_snapshot_can_be_read() {
    let lake = Lake::new();
    let limits = "'history.expire.min-snapshots-to-keep' = '4', 'write.metadata.previous-versions-max' = '3'";
    lake.run(&format!(
        "CREATE TABLE t {KEYED} WITH ({UPSERT}, {MAINTAINED}, {limits}); {}",
        upserts("t", 0..60)
    ));
    assert_eq!(lake.run("SELECT * FROM t"), sorted((50..60).map(|id| format!("{},{id}", id % 10))));
    assert!(lake.files("t").len() < 40, "{:?}", lake.files("t"));
    assert_eq!(lake.of_snapshots("t", "/summary/total-equality-deletes"), ["0"; 4]);
    for id in lake.of_snapshots("t", "/snapshot-id") {
        assert_eq!(lake.run(&format!("SELECT * FROM t /*+ OPTIONS('snapshot-id' = '{id}') */")).len(), 10);
    }
}

#[test]
fn the_equality_deletes_of_other_writers_are_folded_away() {
    let lake = Lake::new();
    lake.run(&format!(
        "{} CREATE TABLE t {KEYED} WITH ({UPSERT}); INSERT INTO t SELECT n, -1 FROM numbers; {}",
        numbers("numbers", 0, 999),
        upserts("t", 5..17)
    ));
    assert_eq!(lake.total("t", "equality-deletes"), 12);
    let totals = format!("{BATCH} SELECT COUNT(*), SUM(v) FROM t");
    let before = lake.run(&totals);
    lake.run("INSERT INTO t /*+ OPTIONS('compaction-enabled' = 'true') */ VALUES (999, -1)");
    assert_eq!((lake.run(&totals), lake.total("t", "equality-deletes")), (before, 0));
    assert!(
        lake.of_snapshots("t", "/summary/operation").ends_with(&["delete".to_owned(), "replace".to_owned()])
    );
    assert!(lake.total("t", "data-files") <= 3, "{}", lake.metadata("t"));
}

#[test]
fn expiry_keeps_what_a_tag_a_branch_or_the_tables_own_settings_keep() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); INSERT OVERWRITE t VALUES (2);
              INSERT INTO t /*+ OPTIONS('branch' = 'b') */ VALUES (3); INSERT OVERWRITE t VALUES (4)",
    );
    lake.edit_metadata("t", |metadata| {
        metadata["refs"]["first"] =
            json!({ "type": "tag", "snapshot-id": metadata["snapshots"][0]["snapshot-id"] });
    });

    let overwrite = |n: usize, options: &str| {
        lake.run(&format!("INSERT OVERWRITE t /*+ OPTIONS({options}) */ VALUES ({n})"));
        lake.of_snapshots("t", "/snapshot-id").len()
    };
    let only_the_last = format!("{MAINTAINED}, 'flink-maintenance.expire-snapshots.retain-last' = '1'");
    assert_eq!(overwrite(5, "'flink-maintenance.expire-snapshots.enabled' = 'true'"), 5);
    assert_eq!(overwrite(6, &format!("{only_the_last}, 'gc.enabled' = 'false'")), 6);
    assert_eq!(
        overwrite(7, &format!("{only_the_last}, 'history.expire.max-snapshot-age-ms' = '3600000'")),
        7
    );
    assert_eq!(overwrite(8, &only_the_last), 3);
    let at = |option: &str| lake.run(&format!("SELECT * FROM t /*+ OPTIONS({option}) */")).join(" ");
    assert_eq!([at("'tag' = 'first'"), at("'branch' = 'b'"), at("'branch' = 'main'")], ["1", "2 3", "8"]);
    assert_eq!(lake.files("t/data").len(), 4);
}

#[test]
fn only_old_files_that_no_snapshot_has_are_deleted_as_orphans() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (n INT, p INT) PARTITIONED BY (p); INSERT INTO t VALUES (1, 1); INSERT OVERWRITE t VALUES (2, 1)");
    let in_table = |name: &str| lake.path("warehouse/db/t").join(name);
    for name in ["data/p=1/orphan.parquet", "metadata/orphan.avro", "data/notes.txt"] {
        fs::write(in_table(name), "").unwrap();
    }
    let before = lake.files("t");
    for file in &before {
        File::options()
            .write(true)
            .open(file)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(4 * 86_400))
            .unwrap();
    }
    fs::write(in_table("data/young.parquet"), "").unwrap();
    lake.run("INSERT INTO t /*+ OPTIONS('flink-maintenance.delete-orphan-files.enabled' = 'true') */ VALUES (3, 3)");
    let gone = before
        .iter()
        .filter(|file| !file.exists())
        .map(|file| file.file_stem().unwrap().display().to_string());
    assert_eq!(sorted(gone), ["orphan"; 2]);
    assert!(in_table("data/young.parquet").exists());
}

#[test]
fn a_row_is_folded_away_once() {
    let lake = Lake::new();
    let folding = "'flink-maintenance.convert-equality-deletes.enabled' = 'true'";
    lake.run(&format!(
        "CREATE TABLE t {KEYED} WITH ({UPSERT}, {folding}); {}",
        "INSERT INTO t VALUES (1, 1);".repeat(5)
    ));
    assert_eq!(
        (lake.total("t", "position-deletes"), lake.run("SELECT * FROM t")),
        (4, vec!["1,1".to_owned()])
    );
}

#[test]
fn each_compaction_leaves_fewer_files_and_none_that_it_would_take_again() {
    let lake = Lake::new();
    let small: String = (0..6).map(|n| format!("INSERT INTO small VALUES ({n});")).collect();
    lake.run(&format!(
        "CREATE TABLE small (n INT); {small} INSERT INTO small /*+ OPTIONS({MAINTAINED}, 'flink-maintenance.rewrite.max-bytes' = '1') */ VALUES (6);
         SET 'parallelism.default' = '1'; SET 'tamias.batch-size' = '200'; {}
         CREATE TABLE large WITH ({MAINTAINED}, 'write.target-file-size-bytes' = '40000') AS SELECT MD5(CAST(n AS STRING)) AS s FROM numbers",
        numbers("numbers", 1, 20_000)
    ));
    assert_eq!(lake.total("small", "data-files"), 6);
    assert!(lake.total("large", "data-files") > 5);
    assert_eq!(lake.of_snapshots("large", "/summary/operation"), ["append"]);
}

#[test]
fn a_job_that_runs_follows_the_tables_altered_properties() {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT) WITH ({MAINTAINED}, 'history.expire.min-snapshots-to-keep' = '1',
           'flink-maintenance.expire-snapshots.schedule.commit-count' = '1')"
    ));
    lake.feed("feed", [change(None, Some([0, 0, 0]))]);
    let mut job =
        lake.start(&format!("{CHECKPOINTS} {} INSERT INTO t SELECT * FROM feed {WATCHED}", canal("feed")));
    lake.await_rows(&mut job, "SELECT id FROM t", &["0"]);
    lake.run("ALTER TABLE t SET ('gc.enabled' = 'false')");
    for id in 1..3 {
        lake.feed("feed", [change(None, Some([id, 0, 0]))]);
        job.until(|| lake.run("SELECT id FROM t").len() > id as usize);
    }
    job.stop();
    assert_eq!(lake.of_snapshots("t", "/summary/operation"), ["append"; 3]);
}

#[test]
fn no_hint_deletes_what_the_table_keeps() {
    let lake = Lake::new();
    let keep = |count: usize| format!("'history.expire.min-snapshots-to-keep' = '{count}'");
    let insert = format!("INSERT INTO t /*+ OPTIONS({}) */ VALUES (1);", keep(1));
    lake.run(&format!("CREATE TABLE t (n INT) WITH ({MAINTAINED}, {}); {}", keep(3), insert.repeat(4)));
    assert_eq!(lake.of_snapshots("t", "/snapshot-id").len(), 3);
    lake.run(&format!("ALTER TABLE t SET ('tamias.maintenance.enabled' = 'false'); INSERT INTO t /*+ OPTIONS({MAINTAINED}) */ VALUES (1)"));
    assert_eq!(lake.of_snapshots("t", "/snapshot-id").len(), 4);
}

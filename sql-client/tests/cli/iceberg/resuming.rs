//! Jobs that come back to a table which is not as they left it.

use std::fs;

use tamias_test_support::Running;

use super::{BATCH, CHECKPOINTS, Lake, WATCHED, canal, change, files_within, numbers};

const CREATE: &str = "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT)";

fn copying() -> String {
    format!("{CHECKPOINTS} {} INSERT INTO t SELECT * FROM feed {WATCHED}", canal("feed"))
}

/// A table `t` with the row 1, from a job that has been stopped.
fn stopped_after_one_row() -> Lake {
    let lake = Lake::new();
    lake.run(CREATE);
    lake.feed("feed", [change(None, Some([1, 0, 0]))]);
    let mut job = lake.start(&copying());
    lake.await_rows(&mut job, "SELECT id FROM t", &["1"]);
    job.stop();
    lake
}

/// The folder of the one job whose checkpoints are in `folder`.
fn job_folder(lake: &Lake, folder: &str) -> String {
    let entries = fs::read_dir(lake.path(folder)).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| !files_within(path).is_empty()).min().unwrap().display().to_string()
}

#[test]
fn a_job_resumes_into_a_table_that_was_made_anew_only_when_it_is_told_to() {
    let lake = stopped_after_one_row();
    lake.run(&format!("DROP TABLE t; {CREATE}"));
    lake.feed("feed", [change(None, Some([2, 0, 0]))]);
    lake.assert_fails(&copying(), "has been dropped and made anew");
    let mut job =
        Running::start(lake.command(&copying()).args(["--from", &job_folder(&lake, "checkpoints")]));
    lake.await_rows(&mut job, "SELECT id FROM t", &["2"]);
}

#[test]
fn a_job_from_a_copy_of_its_checkpoints_fails_rather_than_drop_its_commit() {
    let lake = stopped_after_one_row();
    lake.copy_folder("checkpoints", "copy");
    let mut jobs =
        [copying(), copying().replace("'checkpoints'", "'copy'")].map(|script| lake.start(&script));
    jobs.iter_mut().for_each(|job| job.until_it_says("started"));
    lake.feed("feed", [change(None, Some([2, 0, 0]))]);
    let [first, second] = &jobs;
    let is_refused = |job: &Running| job.said().contains("another process commits to `db.t` as this job");
    tamias_test_support::wait_until(|| is_refused(first) || is_refused(second), || first.said());
    assert_eq!(lake.run("SELECT id FROM t"), ["1", "2"]);
}

#[test]
fn a_job_that_runs_outlasts_the_loss_of_its_mark() {
    let lake = stopped_after_one_row();
    let mut job = lake.start(&copying());
    job.until_it_says("started");
    lake.edit_metadata("t", |metadata| {
        metadata["properties"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !key.starts_with("tamias.committed."));
    });
    lake.feed("feed", [change(None, Some([2, 0, 0]))]);
    lake.await_rows(&mut job, "SELECT id FROM t", &["1", "2"]);
}

#[test]
fn a_hint_that_a_kill_has_left_behind_is_mended() {
    let lake = stopped_after_one_row();
    fs::write(lake.path("warehouse/db/t/metadata/version-hint.text"), "1").unwrap();
    lake.start(&copying()).until_it_says("started");
    assert_eq!(lake.total("t", "records"), 1);
}

#[test]
fn an_overwrite_keeps_its_own_files_and_is_not_gone_back_into() {
    let lake = Lake::new();
    let orphans = "'flink-maintenance.delete-orphan-files.enabled' = 'true', 'flink-maintenance.delete-orphan-files.min-age-seconds' = '0'";
    lake.run(&format!("CREATE TABLE t (n INT) WITH ({orphans})"));
    let script = format!(
        "{CHECKPOINTS} SET 'parallelism.default' = '1'; {} INSERT OVERWRITE t SELECT * FROM numbers /*+ OPTIONS('rows-per-second' = '50') */",
        numbers("numbers", 1, 200)
    );
    let mut job = lake.start(&script);
    job.until(|| lake.files("t/data").len() > 1);
    job.kill();
    lake.copy_folder("checkpoints", "halfway");
    lake.run_with_log(&script);
    let (status, said) =
        Running::start(lake.command(&script).args(["--from", &job_folder(&lake, "halfway")])).finish();
    assert!(status == Some(1) && said.contains("from the middle of an overwrite"), "{said}");
    assert_eq!(lake.run(&format!("{BATCH} SELECT COUNT(*), SUM(n) FROM t")), ["200,20100"]);
}

#[test]
fn a_job_that_resumes_does_not_replace_its_table() {
    let lake = stopped_after_one_row();
    let replacing = copying().replace("INSERT INTO t", "CREATE OR REPLACE TABLE t AS");
    lake.assert_fails(&replacing, "use CREATE TABLE IF NOT EXISTS");
    assert_eq!(lake.run("SELECT id FROM t"), ["1"]);
}

#[test]
fn a_finished_job_is_run_again_if_its_table_was_made_anew() {
    let lake = stopped_after_one_row();
    let script = format!(
        "{CHECKPOINTS} DROP TABLE IF EXISTS dim; CREATE TABLE dim (n INT); INSERT INTO dim VALUES (7); {}",
        copying()
    );
    for _ in 0..2 {
        let mut job = lake.start(&script);
        job.until_it_says("job `insert-into_lake.db.t` started");
        job.stop();
        assert_eq!(lake.run("SELECT * FROM dim"), ["7"]);
    }
    let mut job =
        lake.start(&script.replace("DROP TABLE IF EXISTS dim; CREATE TABLE", "CREATE TABLE IF NOT EXISTS"));
    job.until_it_says("job `insert-into_lake.db.dim` is skipped");
}

#[test]
fn a_finished_job_is_refused_if_only_one_of_its_tables_was_made_anew() {
    let lake = Lake::new();
    let script = format!(
        "{CHECKPOINTS} DROP TABLE IF EXISTS a; CREATE TABLE a (n INT); CREATE TABLE IF NOT EXISTS b (n INT);
         EXECUTE STATEMENT SET BEGIN INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); END; SELECT * FROM missing"
    );
    lake.assert_fails(&script, "`missing`");
    lake.assert_fails(&script, "`a` has been dropped and made anew");
    assert_eq!(lake.run("SELECT * FROM b"), ["1"]);
}

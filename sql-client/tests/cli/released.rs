//! The folders that a release left when it was killed still resume, and give each row once.
//!
//! `tests/fixtures/release-7b777da/README.md` says what each holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/release-7b777da");

/// The modification time that the input files had. A job knows a moved file by it, and Git does not keep it.
const MODIFIED: Duration = Duration::from_secs(1_700_000_000);

/// Runs `job.sql` in a copy of a fixture. Returns that copy, and what the process said.
pub(crate) fn resume(fixture: &str, variables: &[(&str, &str)]) -> (TempDir, String) {
    let site = tempfile::tempdir().unwrap();
    copy(&Path::new(FIXTURES).join(fixture), site.path());
    let output = Command::new(env!("CARGO_BIN_EXE_tamias"))
        .args(["-f", "job.sql", "-Dtable.dml-sync=true", "-Dtable.local-time-zone=UTC"])
        .args(["-Dexecution.checkpointing.dir=checkpoints", "-Dexecution.checkpointing.interval=1h"])
        .envs(variables.iter().copied())
        .current_dir(&site)
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("resumes from"), "{said}");
    // A variable, such as a server's port, has another value than it had, and that counts as an edit.
    let is_expected = |line: &str| !variables.is_empty() && line.contains("has been edited since");
    assert!(said.lines().all(|line| !line.starts_with("warning") || is_expected(line)), "{said}");
    assert_eq!(fs::read_dir(site.path().join("checkpoints")).unwrap().count(), 0);
    (site, said)
}

pub(crate) fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            copy(&entry.path(), &to.join(entry.file_name()));
        }
    } else {
        fs::copy(from, to).unwrap();
        File::options().write(true).open(to).unwrap().set_modified(UNIX_EPOCH + MODIFIED).unwrap();
    }
}

/// Asserts that the changes in `out` leave the rows of an undisturbed run, and that all have been published.
#[track_caller]
fn assert_is_complete(site: &TempDir) {
    let mut counts = BTreeMap::<String, isize>::new();
    for file in fs::read_dir(site.path().join("out")).unwrap().map(Result::unwrap) {
        assert!(file.file_name().to_str().unwrap().starts_with("part-"), "{file:?}");
        for line in fs::read_to_string(file.path()).unwrap().lines() {
            let change: serde_json::Value = serde_json::from_str(line).unwrap();
            let row = format!("{},{}\n", change["data"][0]["a"].as_str().unwrap(), change["data"][0]["b"]);
            *counts.entry(row).or_default() += if change["type"] == "INSERT" { 1 } else { -1 };
        }
    }
    let rows: String = counts.iter().map(|(row, count)| row.repeat((*count).try_into().unwrap())).collect();
    assert_eq!(rows, fs::read_to_string(site.path().join("expected.csv")).unwrap());
}

#[test]
fn positions_in_files_and_unpublished_files_resume() {
    assert_is_complete(&resume("files", &[]).0);
}

#[test]
fn operators_that_now_work_otherwise_resume_and_joins_keep_their_order() {
    let (site, said) = resume("plans", &[]);
    assert!(said.contains("keeps the plan that its state was saved by"), "{said}");
    assert_is_complete(&site);
}

#[test]
fn positions_in_a_database_resume() {
    assert_is_complete(&resume("jdbc", &[]).0);
}

#[test]
fn an_unfinished_script_skips_its_finished_jobs() {
    let (site, said) = resume("script", &[]);
    assert_eq!(said.matches("is skipped").count(), 2, "{said}");
    assert_is_complete(&site);
}

//! `--from`, `--rebuild`, `--check` beside a running job, and `tamias state`.

use std::fs;

use tamias_test_support::Running;
use tempfile::TempDir;

use crate::{command, finish};

/// Two jobs that watch one folder.
const SCRIPT: &str = "
    SET 'execution.checkpointing.dir' = 'state'; SET 'execution.checkpointing.interval' = '20 ms';
    CREATE TABLE feed (k STRING, n INT)
      WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '5 ms');
    CREATE TABLE totals (k STRING PRIMARY KEY NOT ENFORCED, n INT) WITH ('connector' = 'print', 'standard-error' = 'true');
    SET 'job.name' = 'first';
    INSERT INTO totals SELECT k, ${function}(n) FROM feed GROUP BY k;
    SET 'job.name' = '${second}';
    INSERT INTO totals SELECT 'all', SUM(n) FROM feed;";

struct Site(TempDir);

impl Site {
    /// Returns once both jobs have had three rows.
    fn start() -> (Self, Running) {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.0.path().join("in")).unwrap();
        fs::write(site.0.path().join("in/1"), "a,1\na,2\nb,5\n").unwrap();
        let mut process = Running::start(&mut site.script("SUM", "second", &[]));
        ["+I[b, 5]", "+U[all, 8]"].into_iter().for_each(|row| process.until_it_says(row));
        (site, process)
    }

    fn command(&self, args: &[&str]) -> std::process::Command {
        let mut command = command(args);
        command.current_dir(self.0.path());
        command
    }

    fn script(&self, function: &str, second: &str, args: &[&str]) -> std::process::Command {
        let mut command = self.command(args);
        command.args([
            "--var",
            &format!("function={function}"),
            "--var",
            &format!("second={second}"),
            "-e",
            SCRIPT,
        ]);
        command
    }

    fn folder_of(&self, job: &str) -> String {
        let mut names = fs::read_dir(self.0.path().join("state"))
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap());
        format!("state/{}", names.find(|name| name.starts_with(job) && !name.ends_with(".lock")).unwrap())
    }
}

#[test]
fn a_running_job_is_checked_and_looked_into_and_then_rebuilt() {
    let (site, mut process) = Site::start();
    let query = "SELECT k, `SUM(n)` FROM group_aggregate_2 ORDER BY k DESC";
    let state = || {
        finish(
            site.command(&["state", &site.folder_of("first"), "--output", "csv", "-e", query])
                .spawn()
                .unwrap(),
        )
    };
    process.until(|| state().1 == "k,SUM(n)\nb,5\na,3\n");

    let (status, _, said) = finish(site.script("MAX", "second", &["--check"]).spawn().unwrap());
    assert!(status == 1 && said.contains("`MAX(n)` is new") && said.contains("job `second` would"), "{said}");
    let (status, _, said) = finish(site.script("MAX", "second", &["--check", "--rebuild"]).spawn().unwrap());
    assert!(status == 0 && said.contains("job `first` would be rebuilt"), "{said}");
    process.stop();

    let mut process = Running::start(&mut site.script("MAX", "second", &["--rebuild"]));
    ["job `first` has been rebuilt", "job `second` resumes"]
        .into_iter()
        .for_each(|text| process.until_it_says(text));
    let said = process.stop();
    assert_eq!(Vec::from_iter(said.lines().filter(|line| line.ends_with(']'))), ["-U[a, 3]", "+U[a, 2]"]);
}

#[test]
fn no_job_starts_from_its_savepoint_until_all_can() {
    let (site, process) = Site::start();
    process.stop();
    let newest = |job| {
        let checkpoints =
            fs::read_dir(site.0.path().join(site.folder_of(job))).unwrap().map(|it| it.unwrap().path());
        checkpoints.into_iter().find(|path| path.join("_metadata").exists()).unwrap().display().to_string()
    };
    let from = ["--from", &newest("second"), "--from", &newest("first")];
    let (status, _, said) = finish(site.script("SUM", "renamed", &from).spawn().unwrap());
    assert!(
        status == 1 && said.contains("has no savepoint of this job") && !said.contains("started, with"),
        "{said}"
    );

    let mut process = Running::start(&mut site.script("SUM", "second", &from));
    fs::write(site.0.path().join("in/.2"), "a,10\n").unwrap();
    fs::rename(site.0.path().join("in/.2"), site.0.path().join("in/2")).unwrap();
    ["+U[a, 13]", "+U[all, 18]"].into_iter().for_each(|row| process.until_it_says(row));
    process.stop();
}

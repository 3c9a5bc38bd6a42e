//! Tables of the `filesystem` connector in a bucket, on real servers. Requests pass a proxy, which counts them and has some fail.

mod crashes;
mod outages;
mod reading;
mod writing;

use std::fs;
use std::ops::Range;
use std::process::Command;

use tamias_test_support::Running;
use tamias_test_support::proxy::Proxy;
use tamias_test_support::s3::{ACCESS_KEY, SECRET_KEY, Server};
use tempfile::TempDir;

use super::finish;

const CHECKPOINTS: &str =
    "SET 'execution.checkpointing.dir' = 'checkpoints'; SET 'execution.checkpointing.interval' = '50 ms';";
const BATCH: &str = "SET 'execution.runtime-mode' = 'batch';";
const WATCHED: &str = "/*+ OPTIONS('source.monitor-interval' = '20 ms') */";

/// A server with its proxy, and a working folder in which `in` has the files of the table `numbers`.
struct Site {
    server: Server,
    proxy: Proxy,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        Self::on(Server::minio())
    }

    fn on(server: Server) -> Self {
        let site = Self { proxy: server.proxy(), server, folder: tempfile::tempdir().unwrap() };
        fs::create_dir(site.folder.path().join("in")).unwrap();
        site
    }

    /// Adds a file to `numbers`.
    fn feed(&self, numbers: Range<i64>) {
        let hidden = self.folder.path().join("next");
        let path = self.folder.path().join(format!("in/{}", numbers.start));
        fs::write(&hidden, numbers.map(|number| format!("{number}\n")).collect::<String>()).unwrap();
        fs::rename(hidden, path).unwrap();
    }

    fn command(&self, endpoint: &str, sql: &str) -> Command {
        let numbers = "CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');";
        let mut command = super::command(&["-e", &format!("{numbers} {sql}")]);
        command.current_dir(self.folder.path()).args([
            format!("-Ds3.endpoint={endpoint}"),
            format!("-Ds3.access-key={ACCESS_KEY}"),
            format!("-Ds3.secret-key={SECRET_KEY}"),
            format!("-Dio.tmp.dirs={}", self.folder.path().join("tmp").display()),
            "-Dtable.dml-sync=true".to_owned(),
        ]);
        command
    }

    /// Starts a script whose requests pass the proxy.
    fn start(&self, sql: &str) -> Running {
        Running::start(&mut self.command(&self.proxy.endpoint(), sql))
    }

    /// Runs a script whose requests pass the proxy. Returns the rows of its query, sorted, and what else it said.
    #[track_caller]
    fn run(&self, sql: &str) -> (Vec<String>, String) {
        rows_of(&mut self.command(&self.proxy.endpoint(), sql))
    }

    /// The sorted rows of a script's query, which goes straight to the server.
    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        rows_of(&mut self.command(&self.server.endpoint(), sql)).0
    }

    #[track_caller]
    fn assert_fails(&self, sql: &str, expected: &str) {
        let (status, said) = self.start(sql).finish();
        assert!(status == Some(1) && said.contains(expected), "`{expected}` should be in: {said}");
        assert!(!said.contains(ACCESS_KEY) && !said.contains(SECRET_KEY), "{said}");
    }

    /// Checks that no upload is open, no hidden object is in the bucket, and no temporary file is on the disk.
    #[track_caller]
    fn assert_tidy(&self) {
        assert_eq!(self.server.open_uploads(), 0);
        let objects = self.server.objects();
        assert!(objects.iter().all(|key| !key.contains("/.")), "{objects:?}");
        let temporary: Vec<_> = fs::read_dir(self.folder.path().join("tmp")).unwrap().collect();
        assert!(temporary.is_empty(), "{temporary:?}");
    }
}

#[track_caller]
fn rows_of(command: &mut Command) -> (Vec<String>, String) {
    let (status, out, said) = finish(command.args(["--output", "csv"]).spawn().unwrap());
    assert_eq!(status, 0, "{said}");
    // Each `INSERT` prints the name of its table, and -1.
    let result = out.rsplit_once("default_database.").and_then(|(_, last)| last.split_once("-1\n"));
    let result = result.map_or(out.as_str(), |(_, result)| result);
    let mut rows: Vec<String> =
        result.lines().skip(1).map(|row| row.strip_prefix("+I,").unwrap_or(row).to_owned()).collect();
    rows.sort();
    (rows, said)
}

/// The numbers as text, sorted as rows are.
fn lines(numbers: impl Iterator<Item = i64>) -> Vec<String> {
    let mut lines: Vec<String> = numbers.map(|number| number.to_string()).collect();
    lines.sort();
    lines
}

/// The DDL of the table `name` in a folder of that name. `schema` includes any `PARTITIONED BY`.
fn table(name: &str, schema: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} {schema} WITH ('connector' = 'filesystem', 'path' = 's3://state/{name}', {options});"
    )
}

/// The DDL of a table `t` with a number `n` and a partition `p`, whose partitions get success files.
fn partitioned() -> String {
    let options = "'format' = 'csv', 'sink.partition-commit.policy.kind' = 'success-file'";
    table("t", "(n BIGINT, p BIGINT) PARTITIONED BY (p)", options)
}

fn is_completion(request: &str) -> bool {
    request.starts_with("POST") && request.contains("uploadId=")
}

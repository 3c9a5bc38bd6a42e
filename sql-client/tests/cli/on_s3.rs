//! Checkpoints and savepoints in a bucket, on real servers. The random kills are in `crashes`, and Kafka's spools in `kafka`.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use tamias_test_support::Running;
use tamias_test_support::s3::{ACCESS_KEY, SECRET_KEY, Server};
use tempfile::TempDir;

use super::finish;

/// `numbers` watches a folder, and `totals` takes any changes.
const TABLES: &str = "
    CREATE TABLE numbers (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '10 ms');
    CREATE TABLE totals (total BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'canal-json');
    CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole');
    SET 'job.name' = 'sum';";
const SUM: &str = "INSERT INTO totals SELECT SUM(n) FROM numbers;";

/// A server, and a folder for a job's input and output.
struct Site {
    server: Server,
    folder: TempDir,
}

impl Site {
    fn on(server: Server) -> Self {
        let site = Self { server, folder: tempfile::tempdir().unwrap() };
        ["in", "out"].iter().for_each(|name| fs::create_dir(site.folder.path().join(name)).unwrap());
        site.feed(1);
        site
    }

    fn feed(&self, number: i64) {
        let hidden = self.folder.path().join("next");
        fs::write(&hidden, format!("{number}\n")).unwrap();
        fs::rename(hidden, self.folder.path().join(format!("in/{number}"))).unwrap();
    }

    /// The binary, with the server's address and keys.
    fn command(&self) -> Command {
        let mut command = super::command(&["--output", "csv"]);
        command
            .current_dir(self.folder.path())
            .args(self.server.options().iter().map(|option| format!("-D{option}")));
        command
    }

    /// Starts a script that takes checkpoints into the bucket.
    fn start(&self, sql: &str) -> Running {
        let checkpoints = "SET 'execution.checkpointing.dir' = 's3a://state/jobs/'; SET 'execution.checkpointing.interval' = '50 ms';";
        Running::start(self.command().args(["-e", &format!("{checkpoints} {TABLES} {sql}")]))
    }

    /// All the changes that have been published, sorted.
    fn changes(&self) -> Vec<String> {
        let (_, out, _) =
            finish(self.command().args(["-e", &format!("{TABLES} SELECT * FROM totals")]).spawn().unwrap());
        let mut changes: Vec<String> = out.lines().skip(1).map(str::to_owned).collect();
        changes.sort();
        changes
    }

    #[track_caller]
    fn await_total(&self, job: &mut Running, total: i64) {
        job.until(|| self.changes().contains(&format!("+I,{total}")));
    }
}

#[track_caller]
fn assert_fails(job: Running, parts: &[&str]) {
    let (status, said) = job.finish();
    assert!(
        status == Some(1) && parts.iter().all(|part| said.contains(part)),
        "{parts:?} should be in: {said}"
    );
    assert!(!said.contains(ACCESS_KEY) && !said.contains(SECRET_KEY), "{said}");
}

#[test]
#[ignore = "needs MinIO"]
fn a_second_process_is_refused_and_one_that_was_paused_is_fenced_out() {
    let site = Site::on(Server::minio());
    let mut first = site.start(SUM);
    site.await_total(&mut first, 1);
    assert_fails(site.start(SUM), &["the job is running already", "s3://state/jobs/sum-"]);

    first.signal("STOP");
    site.feed(10);
    let mut second = site.start(SUM);
    site.await_total(&mut second, 11);
    first.signal("CONT");
    assert_fails(first, &["another has taken the job over"]);
    site.feed(100);
    site.await_total(&mut second, 111);
    assert!(second.stop().contains("resumes from `s3://state/jobs/sum-"));
    let objects = site.server.objects();
    assert!(objects.iter().all(|key| !key.ends_with(".lock")), "{objects:?}");

    // If the first was paused just before a put, that has landed under an old number, which no later run takes.
    site.feed(1000);
    let mut third = site.start(SUM);
    site.await_total(&mut third, 1111);
    third.stop();
    assert_eq!(site.changes(), ["+I,1", "+I,11", "+I,111", "+I,1111", "-D,1", "-D,11", "-D,111"]);
    let objects = site.server.objects();
    assert_eq!(objects.iter().filter(|key| key.contains("/chk-")).count(), 1, "{objects:?}");
}

#[test]
#[ignore = "needs MinIO"]
fn a_job_is_looked_into_rebuilt_and_taken_back() {
    let site = Site::on(Server::minio());
    let mut job = site.start(&format!("SET 'execution.checkpointing.num-retained' = '1000'; {SUM}"));
    site.await_total(&mut job, 1);
    let mut state =
        super::command(&["state", "s3://state/jobs", "--output", "csv", "-e", "SELECT total FROM ledger_3"]);
    state.args(site.server.options().iter().map(|option| format!("-D{option}")));
    let (_, out, err) = finish(state.spawn().unwrap());
    assert_eq!(out, "total\n1\n", "{err}");
    let said = job.stop();
    let checkpoint = said.rsplit('`').nth(1).unwrap();

    let rebuild =
        "SET 'tamias.checkpointing.rebuild' = 'true'; SET 'execution.checkpointing.num-retained' = '1000';";
    let back = format!("SET 'tamias.checkpointing.from' = '{checkpoint}'; {SUM}");
    for sql in [SUM.replace("(n)", "(n * 2)"), back] {
        let mut job = site.start(&format!("{rebuild} {sql}"));
        job.until_it_says("has been rebuilt");
        job.stop();
    }
    assert_eq!(site.changes(), ["+I,1", "+I,1", "+I,2", "-D,1", "-D,2"]);
}

#[test]
#[ignore = "needs MinIO"]
fn an_outage_is_tolerated_or_else_restarts_the_job_and_costs_no_row() {
    for (tolerated, sign) in [(1000, "is tried again"), (0, "restarts in")] {
        let mut site = Site::on(Server::minio());
        let mut job = site.start(&format!(
            "SET 'execution.checkpointing.tolerable-failed-checkpoints' = '{tolerated}'; {SUM}"
        ));
        site.await_total(&mut job, 1);
        site.server.stop();
        site.feed(10);
        job.until_it_says(sign);
        site.server.restart_minio();
        site.await_total(&mut job, 11);
        let said = job.stop();
        assert!(said.contains(&format!("no answer from {}", site.server.endpoint())), "{said}");
        assert!(!said.contains("backing off"), "{said}");
        assert_eq!(said.contains("restarts in"), tolerated == 0, "{said}");
        assert_eq!(site.changes(), ["+I,1", "+I,11", "-D,1"]);
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_job_that_gains_a_sink_goes_on_in_its_folder_and_a_finished_script_leaves_nothing() {
    let site = Site::on(Server::minio());
    assert_eq!(site.start("INSERT INTO drain VALUES (1)").finish().0, Some(0));
    assert_eq!(site.server.objects(), [""; 0]);

    let more = format!("EXECUTE STATEMENT SET BEGIN {SUM} INSERT INTO drain SELECT * FROM numbers; END");
    for (sql, next, total) in [(SUM, 10, 1), (&more, 100, 11), (&more, 1000, 111)] {
        let mut job = site.start(sql);
        site.await_total(&mut job, total);
        job.kill();
        site.feed(next);
    }
    assert_eq!(site.changes(), ["+I,1", "+I,11", "+I,111", "-D,1", "-D,11"]);
}

#[test]
#[ignore = "needs MinIO"]
fn state_of_several_parts_comes_back_by_the_variables_alone() {
    let site = Site::on(Server::minio());
    let rows: String = (0..240).map(|n| format!("{n}\n")).collect();
    fs::write(site.folder.path().join("in/1"), rows).unwrap();
    let sql = "INSERT INTO totals SELECT COUNT(*) FROM (SELECT DISTINCT REPEAT(MD5(CAST(n AS STRING)), 3000) FROM numbers);";
    let mut job = site.start(sql);
    site.await_total(&mut job, 240);
    job.stop();

    [239, 240].into_iter().for_each(|number| site.feed(number));
    let mut command = super::command(&[
        "-Dstate.checkpoints.dir=s3://state/jobs",
        "-Dexecution.checkpointing.interval=50ms",
    ]);
    command.current_dir(site.folder.path()).args(["-e", &format!("{TABLES} {sql}")]);
    command
        .env("AWS_ENDPOINT_URL", site.server.endpoint())
        .env_remove("AWS_ENDPOINT_URL_S3")
        .env_remove("AWS_SESSION_TOKEN");
    let mut job =
        Running::start(command.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY));
    site.await_total(&mut job, 241);
    job.stop();
    assert!(!site.changes().contains(&"+I,242".to_owned()));
}

#[test]
#[ignore = "needs MinIO"]
fn what_is_wrong_with_a_bucket_is_said_without_its_keys() {
    let site = Site::on(Server::minio());
    let cases = [
        ("'s3.secret-key' = 'wrong'", "SignatureDoesNotMatch"),
        ("'execution.checkpointing.dir' = 's3://missing/jobs'", "make the bucket first"),
        ("'execution.state-recovery.path' = 's3://state/none'", "must be a savepoint"),
        ("'s3.entropy.key' = '_entropy_'", "the option `s3.entropy.key`"),
    ];
    for (setting, expected) in cases {
        assert_fails(site.start(&format!("SET {setting}; {SUM}")), &[expected]);
    }
    let (_, out, _) =
        finish(site.command().args(["-e", "SET 's3a.access.key' = 'hush'; SET;"]).spawn().unwrap());
    assert!(
        out.contains("s3.access-key")
            && [ACCESS_KEY, SECRET_KEY, "hush"].iter().all(|key| !out.contains(key)),
        "{out}"
    );
}

#[test]
#[ignore = "needs Garage"]
fn a_store_that_ignores_conditional_puts_is_named_and_still_takes_savepoints() {
    let site = Site::on(Server::garage());
    assert_fails(site.start(SUM), &["the store of `s3://state/jobs/sum-", "ignores conditional puts"]);

    let local =
        "SET 'execution.checkpointing.interval' = '50 ms'; SET 'state.savepoints.dir' = 's3://state/saved';";
    let mut job = Running::start(site.command().stdin(Stdio::piped()));
    writeln!(job.input(), "{local} {TABLES} {SUM}").unwrap();
    site.await_total(&mut job, 1);
    let id = job.said().split_once("with id ").unwrap().1[..32].to_owned();
    writeln!(job.input(), "STOP JOB '{id}' WITH SAVEPOINT;").unwrap();
    let (status, said) = job.finish();
    assert_eq!(status, Some(0), "{said}");
    let savepoint = said[said.find("s3://state/saved/savepoint-").unwrap()..].lines().next().unwrap();

    site.feed(10);
    let sql = format!("{local} SET 'execution.state-recovery.path' = '{savepoint}'; {TABLES} {SUM}");
    let mut job = Running::start(site.command().args(["-e", &sql]));
    site.await_total(&mut job, 11);
    job.stop();
    assert_eq!(site.changes(), ["+I,1", "+I,11", "-D,1"]);
}

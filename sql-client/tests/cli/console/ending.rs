//! Stopping and cancelling a job from the page: what is said to follow, and what does.

use serde_json::{Value, json};
use tamias_test_support::kafka::Broker;

use super::{COUNTING, NAME, Served, archive, archived_rows};

/// A table that takes hours to come to its end.
const LONG: &str = "CREATE TABLE long_feed (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '2', 'number-of-rows' = '99999');";

impl Served {
    fn preview(&self, name: &str) -> Value {
        self.get(&format!("/console/jobs/{}/ending", self.job(name)))
    }

    /// Returns the status of the answer.
    fn stop(&self, name: &str) -> u16 {
        self.send("POST", &format!("/console/jobs/{}/stop", self.job(name)), &[], "").status().as_u16()
    }

    fn cancel(&self, name: &str) {
        assert_eq!(self.send("PATCH", &format!("/jobs/{}", self.job(name)), &[], "").status(), 202);
    }

    /// The rows of a job that are counted as written, as unpublished and as discarded, once it is in `state`.
    fn counts_when(&self, name: &str, state: &str) -> [f64; 3] {
        let job = self.page_until(name, |job| job["state"] == state);
        ["written", "unpublished", "discarded"].map(|field| job["summary"][field].as_f64().unwrap())
    }
}

#[test]
fn cancelling_what_the_script_waits_for_ends_the_script_as_announced() {
    for statement in
        ["SELECT n FROM feed;", "SET 'table.dml-sync' = 'true'; INSERT INTO totals SELECT n, 1 FROM feed;"]
    {
        let mut served = Served::start(&[], &format!("{COUNTING}\nSET 'job.name' = 'awaited'; {statement}"));
        assert_eq!(
            served.preview("awaited")["cancel"]["consequence"],
            format!(
                "The script is waiting for this job, on line 5. It ends there, and exits with status 1. That stops the job `{NAME}`."
            )
        );
        assert_eq!(served.preview(NAME)["cancel"]["consequence"], "The script's other jobs go on.");
        served.cancel("awaited");
        assert_eq!(served.process.wait(), Some(1));
        served.line_with(&format!("job `{NAME}` is being stopped, because the script was waiting for job `awaited`, which was ended in the console"));
    }
}

#[test]
fn the_script_goes_on_after_a_query_that_is_stopped() {
    let rest = "SET 'job.name' = 'query'; SELECT n FROM feed; SET 'job.name' = 'next'; INSERT INTO totals VALUES (1, 1);";
    let served = Served::start(&[], &format!("{COUNTING} {rest}"));
    let consequence = served.preview("query")["stop"]["consequence"].take();
    assert!(
        consequence.as_str().unwrap().ends_with("It goes on from there, and no other job is affected."),
        "{consequence}"
    );
    assert_eq!(served.stop("query"), 202);
    served.page_until("next", |job| job["state"] == "FINISHED");
    served.page_until("query", |job| job["state"] == "STOPPED");
    assert_eq!(served.get(&format!("/jobs/{}/status", served.job("query")))["status"], "FINISHED");
    assert_eq!(served.get(&format!("/jobs/{}/status", served.job(NAME)))["status"], "RUNNING");
    assert_eq!([served.stop("query"), served.stop("next")], [202, 409]);
}

#[test]
fn a_bounded_job_that_is_cancelled_fails_the_script_only_at_its_end() {
    let bounded = "SET 'job.name' = 'long'; INSERT INTO totals SELECT n, 1 FROM long_feed;";
    let mut served = Served::start(&[], &format!("{COUNTING} {LONG} {bounded}"));
    served.run("SET 'job.name' = 'before'; INSERT INTO totals VALUES (1, 1);");
    served.job("before");
    let preview = served.preview("long");
    assert_eq!(
        preview["cancel"]["consequence"],
        "The script's other jobs go on. When the script ends, it exits with status 1."
    );
    assert!(preview["stop"]["obstacle"].as_str().unwrap().starts_with("a bounded job without checkpoints"));
    assert_eq!(served.stop("long"), 409);
    served.cancel("long");
    served.page_until("long", |job| job["state"] == "CANCELED");
    served.run("SET 'job.name' = 'after'; INSERT INTO totals VALUES (1, 1);");
    served.page_until("after", |job| job["state"] == "FINISHED");
    assert_eq!(served.stop(NAME), 202);
    assert_eq!(served.process.wait(), Some(1));
}

#[test]
fn a_bounded_job_with_checkpoints_is_stopped_with_work_left() {
    let folder = tempfile::tempdir().unwrap();
    let dir = format!("-Dexecution.checkpointing.dir={}/checkpoints", folder.path().display());
    let script = archive(folder.path()) + LONG + "INSERT INTO archive SELECT n FROM long_feed;";
    let mut served =
        Served::start(&["-Djob.name=long", "-Dexecution.checkpointing.interval=1h", &dir], &script);
    served.page_until("long", |job| job["unpublished"].as_u64() > Some(0));
    assert_eq!(served.stop("long"), 202);
    let counts = served.counts_when("long", "STOPPED");
    assert_eq!(counts, [archived_rows(folder.path()) as f64, 0.0, 0.0]);
    assert_eq!(served.process.wait(), Some(1));
}

#[test]
fn a_cancelled_job_counts_as_written_only_what_it_has_published() {
    let rolling = "/*+ OPTIONS('sink.rolling-policy.rollover-interval' = '10 ms', 'sink.rolling-policy.check-interval' = '10 ms') */";
    for (interval, hint, published) in
        [(None, "", 0), (None, rolling, 3), (Some("1h"), rolling, 0), (Some("50ms"), "", 3)]
    {
        let folder = tempfile::tempdir().unwrap();
        let setting =
            interval.map(|interval| format!("SET 'execution.checkpointing.interval' = '{interval}';"));
        let script = archive(folder.path())
            + &setting.unwrap_or_default()
            + &format!("INSERT INTO archive {hint} SELECT n FROM three;");
        let served = Served::start(&["-Djob.name=copy"], &script);
        served.page_until("copy", |job| job["written"] == 3.0 && job["unpublished"] == 3 - published);
        served.cancel("copy");
        assert_eq!(
            served.counts_when("copy", "CANCELED"),
            [published as f64, 0.0, (3 - published) as f64],
            "{script}"
        );
        assert_eq!(archived_rows(folder.path()), published, "{script}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn the_rows_of_an_open_kafka_transaction_are_unpublished() {
    let kafka = Broker::shared();
    kafka.create_topic("console_transactions", 1);
    let folder = tempfile::tempdir().unwrap();
    let options = "'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = 'console'";
    let table = kafka.table("console_transactions", "n INT", options);
    let script = archive(folder.path()) + &table + "INSERT INTO console_transactions SELECT n FROM three;";
    let served = Served::start(&["-Djob.name=copy", "-Dexecution.checkpointing.interval=10min"], &script);
    served.page_until("copy", |job| job["unpublished"] == 3);
    served.cancel("copy");
    assert_eq!(served.counts_when("copy", "CANCELED"), [0.0, 0.0, 3.0]);
    assert!(kafka.consume("console_transactions", "%s").is_empty());
}

#[test]
fn checkpoints_publish_nothing_of_an_overwrite() {
    let folder = tempfile::tempdir().unwrap();
    let script = archive(folder.path()) + LONG + "INSERT OVERWRITE archive SELECT n FROM long_feed;";
    let served = Served::start(&["-Djob.name=long", "-Dexecution.checkpointing.interval=50ms"], &script);
    served.page_until("long", |job| job["written"].as_f64() > Some(2.0));
    served.cancel("long");
    let [written, _, discarded] = served.counts_when("long", "CANCELED");
    assert!(written == 0.0 && discarded > 2.0, "{written} {discarded}");
}

#[test]
fn a_page_that_has_just_asked_is_told_of_the_exit() {
    let mut served = Served::start(&[], COUNTING);
    served.job(NAME);
    assert_eq!(
        served.get("/console/jobs?page=1")["process"],
        json!({ "isExiting": false, "failures": [], "isServer": false })
    );
    served.run("SELECT * FROM nowhere;");
    let last = served.get_until("/console/jobs?page=1", |list| list["process"]["isExiting"] == true);
    assert_eq!(last["jobs"][0]["state"], "STOPPED");
    assert!(last["process"]["failures"][0].as_str().unwrap().contains("nowhere"), "{last}");
    assert_eq!(served.process.wait(), Some(1));
    served.line_with("is being stopped, because the script has failed");
}

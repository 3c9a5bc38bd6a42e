//! What the console says of how a job is doing.

use serde_json::json;

use super::{COUNTING, FLOOD, NAME, SLOW, Served, archive};

#[test]
fn a_job_that_cannot_keep_up_names_its_bottleneck_and_a_sound_one_has_none() {
    let script = format!(
        "{COUNTING} {FLOOD} SET 'job.name' = 'slow'; INSERT INTO drain SELECT {SLOW} FROM flood;
         SET 'pipeline.operator-chaining.enabled' = 'false';
         SET 'job.name' = 'unchained'; INSERT INTO drain SELECT {SLOW} FROM flood;"
    );
    let served = Served::start(&[], &script);
    for (name, has_back_pressure) in [("slow", false), ("unchained", true)] {
        served.page_until(name, |job| {
            let health = &job["health"];
            health["bottleneck"]["name"] == "Project[2]"
                && health["isBehind"] == true
                && health["lag"].as_u64() > Some(0)
                && (health["backPressure"].as_f64() > Some(0.5)) == has_back_pressure
        });
    }
    served.page_until(NAME, |job| job["health"]["bottleneck"].is_null() && job["health"]["lag"] == 0);

    let id = served.job("unchained");
    let vertices = served.get(&format!("/jobs/{id}"))["vertices"].take();
    let busy = |vertex: usize| vertices[vertex]["metrics"]["accumulated-busy-time"].as_f64().unwrap();
    assert!(busy(1) > busy(0) + busy(2), "{vertices}");
    let metric = format!(
        r#"tamias_operator_busy_seconds_total{{job_name="unchained",job_id="{id}",operator="Project[2]"}} "#
    );
    let text = served.send("GET", "/metrics", &[], "").into_body();
    let seconds: f64 = text.lines().find_map(|line| line.strip_prefix(&metric)).unwrap().parse().unwrap();
    assert!(seconds * 1000.0 >= busy(1), "{text}");
}

#[test]
fn a_sink_that_is_blocked_is_the_bottleneck_and_makes_a_checkpoint_overdue() {
    // Nobody reads this process's standard output.
    let script = format!("{FLOOD} CREATE TABLE shown WITH ('connector' = 'print') AS SELECT s FROM flood;");
    let served = Served::start(&["-Djob.name=blocked", "-Dexecution.checkpointing.interval=100ms"], &script);
    let job = served.page_until("blocked", |job| job["health"]["checkpointOverdueMillis"].is_u64());
    assert_eq!(job["summary"]["health"]["bottleneck"]["name"], "Sink[2]");
    assert_eq!(job["nodes"][0]["busy"], 0.0);
}

#[test]
fn a_batch_job_has_read_the_rows_of_its_tables() {
    let folder = tempfile::tempdir().unwrap();
    let script = archive(folder.path())
        + "CREATE TABLE many (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '1000');
           CREATE TABLE few (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '20');
           INSERT INTO archive SELECT MAX(n) FROM (SELECT n FROM many UNION ALL SELECT n FROM few);";
    let served = Served::start(&["-Djob.name=batch", "-Dexecution.runtime-mode=batch"], &script);
    let job = served.page_until("batch", |job| job["state"] == "FINISHED");
    let summary = &job["summary"];
    assert_eq!(json!([summary["read"], summary["written"], summary["unpublished"]]), json!([1020.0, 1.0, 0]));
    assert_eq!(
        summary["sources"],
        json!(["default_catalog.default_database.few", "default_catalog.default_database.many"])
    );
}

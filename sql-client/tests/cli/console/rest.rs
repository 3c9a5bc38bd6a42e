//! Flink's routes, and the metrics.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tamias_test_support::eventually;

use super::{COUNTING, FAILING, NAME, Served};

/// Each path to a value in `json`, with the value's type.
fn shape(json: &Value, path: &str) -> BTreeSet<String> {
    match json {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, value)| shape(value, &format!("{path}.{key}"))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| shape(item, &format!("{path}[]"))).collect(),
        Value::String(text) if text != "NaN" => [format!("{path}: text")].into(),
        Value::String(_) | Value::Number(_) => [format!("{path}: number")].into(),
        Value::Bool(_) => [format!("{path}: boolean")].into(),
        Value::Null => [format!("{path}: null")].into(),
    }
}

#[test]
fn the_routes_have_the_shapes_that_flink_gave() {
    let served =
        Served::start(&["-Dexecution.checkpointing.interval=50ms"], &format!("{COUNTING} {FAILING}"));
    let (running, failing) = (served.job(NAME), served.job("failing"));
    served.get_until(&format!("/jobs/{running}/checkpoints"), |it| {
        it["counts"]["completed"].as_u64() > Some(1)
    });
    served.get_until(&format!("/jobs/{failing}/status"), |it| it["status"] == "RESTARTING");
    let recorded: Value = serde_json::from_str(include_str!("flink-2.3.json")).unwrap();
    for (route, answer) in recorded.as_object().unwrap() {
        let path = route.replace(":id", if route.ends_with("exceptions") { &failing } else { &running });
        assert_eq!(shape(&served.get(&path), ""), shape(answer, ""), "{route}");
        assert_eq!(shape(&served.get(&format!("/v1{path}")), ""), shape(answer, ""), "{route}");
    }
    let job = served.get(&format!("/jobs/{running}"));
    assert_eq!(job["plan"]["nodes"][0]["inputs"][0]["id"], job["vertices"][0]["id"]);
    assert!(job["vertices"][1]["name"].as_str().unwrap().starts_with("GroupAggregate["), "{job}");
    assert_eq!(served.get("/overview")["jobs-running"], 2);
}

#[test]
fn a_cancelled_job_is_no_failure_of_its_script() {
    let mut served = Served::start(
        &[],
        &format!("{COUNTING} SET 'job.name' = 'short'; INSERT INTO totals VALUES (1, 1);"),
    );
    let [running, short] = [NAME, "short"].map(|name| format!("/jobs/{}", served.job(name)));
    served.get_until(&short, |job| job["state"] == "FINISHED" && job["end-time"].as_i64() > Some(0));
    let status = |method, path: &str, body| served.send(method, path, &[], body).status();
    assert_eq!(status("PATCH", &short, ""), 409);
    assert_eq!(status("PATCH", &format!("{running}?mode=stop"), ""), 400);
    assert_eq!(
        [
            status("GET", "/jobs/x", ""),
            status("GET", &format!("/jobs/{:032}", 0), ""),
            status("GET", "/jars", "")
        ],
        [400, 404, 404]
    );
    for body in [
        "{}",
        "[",
        r#"{"drain": "yes"}"#,
        r#"{"targetDirectory": "hdfs://cluster"}"#,
        r#"{"targetDirectory": "README.md/a"}"#,
    ] {
        assert_eq!(status("POST", &format!("{running}/stop"), body), 400, "{body}");
    }
    assert_eq!(status("PATCH", &format!("{running}?mode=cancel"), ""), 202);
    served.get_until(&running, |job| job["state"] == "CANCELED");
    assert_eq!(served.process.wait(), Some(0));
}

#[test]
fn a_bounded_job_that_is_cancelled_has_left_work_undone() {
    let mut served = Served::start(
        &["-Djob.name=long", "-Dexecution.checkpointing.interval=1h"],
        "CREATE TABLE feed (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1', 'number-of-rows' = '9999');
         CREATE TABLE drain WITH ('connector' = 'blackhole') AS SELECT n FROM feed;",
    );
    let id = served.job("long");
    assert_eq!(served.get(&format!("/console/jobs/{id}"))["takesCheckpoints"], true);
    assert_eq!(served.send("PATCH", &format!("/jobs/{id}"), &[], "").status(), 202);
    assert_eq!(served.process.wait(), Some(1));
    served.line_with("in job `long`");
}

#[test]
fn the_process_outlasts_its_last_job_until_the_savepoint_has_been_fetched() {
    let (folder, mut served) = (tempfile::tempdir().unwrap(), Served::start(&[], COUNTING));
    let job = format!("/jobs/{}", served.job(NAME));
    served.process.close_input();
    let body = json!({ "targetDirectory": folder.path(), "drain": false, "triggerId": "7" }).to_string();
    for _ in 0..2 {
        assert_eq!(served.send("POST", &format!("{job}/stop"), &[], &body).body(), r#"{"request-id":"7"}"#);
    }
    served.line_with("stopped after");
    let outcome = served.get_until(&format!("{job}/savepoints/7"), |it| it["status"]["id"] == "COMPLETED");
    let savepoint = outcome["operation"]["location"].as_str().unwrap().strip_prefix("file:").unwrap();
    assert!(
        Path::new(savepoint).join("_metadata").exists() && folder.path().read_dir().unwrap().count() == 1
    );
    assert_eq!(served.process.wait(), Some(0));

    let resumed = Served::start(&[&format!("-Dexecution.state-recovery.path=file:{savepoint}")], COUNTING);
    let restored = &resumed.get(&format!("/jobs/{}/checkpoints", resumed.job(NAME)))["latest"]["restored"];
    assert_eq!(
        (&restored["is_savepoint"], &restored["external_path"]),
        (&json!(true), &outcome["operation"]["location"])
    );
}

#[test]
fn a_savepoint_leaves_its_job_running_unless_it_is_to_end_it() {
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start(&[&format!("-Dstate.savepoints.dir={}", folder.path().display())], COUNTING);
    let job = format!("/jobs/{}", served.job(NAME));
    let route = format!("{job}/savepoints");
    assert_eq!(served.send("POST", &route, &[], r#"{"drain":true}"#).status(), 400);
    assert_eq!(served.send("POST", &route, &[], r#"{"triggerId":"7"}"#).status(), 202);
    assert_eq!(served.send("POST", &format!("{job}/stop"), &[], r#"{"triggerId":"7"}"#).status(), 409);
    for (body, state) in [("", "RUNNING"), (r#"{"cancel-job":true,"target-directory":null}"#, "FINISHED")] {
        let accepted: Value = serde_json::from_str(served.send("POST", &route, &[], body).body()).unwrap();
        let outcome = format!("{route}/{}", accepted["request-id"].as_str().unwrap());
        let outcome = served.get_until(&outcome, |it| it["status"]["id"] == "COMPLETED");
        let savepoint = outcome["operation"]["location"].as_str().unwrap().strip_prefix("file:").unwrap();
        assert_eq!(served.get(&job)["state"], state);
        let (status, out, err) = crate::tamias(&["state", savepoint]);
        assert!(status == 0 && out.contains("the aggregation by `n` for `totals`"), "{out}{err}");
    }
}

#[test]
fn metrics_are_labelled_by_the_jobs_name() {
    let served = Served::start(&[], COUNTING);
    let labels = format!(r#"{{job_name="<b id=\"x\">a\\'b</b>",job_id="{}""#, served.job(NAME));
    let text = eventually(|| {
        let text = served.send("GET", "/metrics", &[], "").into_body();
        if text.contains(r#",operator="GroupAggregate[2]"} 3"#) { Ok(text) } else { Err(text) }
    });
    assert!(text.contains(&format!("tamias_job_state{labels},state=\"RUNNING\"}} 1\n")), "{text}");
    assert!(
        text.contains("# TYPE tamias_job_rows_read_total counter\ntamias_job_rows_read_total{"),
        "{text}"
    );
    assert!(text.lines().all(|line| line.starts_with('#') || line.contains(&labels)), "{text}");
}

#[test]
fn a_sink_that_is_blocked_shows_as_back_pressure_before_it() {
    // Nobody reads this process's standard output.
    let script = "SET 'job.name' = 'blocked'; SET 'pipeline.operator-chaining.enabled' = 'false';
        CREATE TABLE feed (s STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000');
        CREATE TABLE shown WITH ('connector' = 'print') AS SELECT s FROM feed;";
    let served = Served::start(&[], script);
    let is_blocked = |node: &Value| node["blocked"].as_f64() > Some(0.9);
    let job = served.get_until(&format!("/console/jobs/{}", served.job("blocked")), |job| {
        job["nodes"].as_array().unwrap().iter().all(is_blocked)
    });
    assert_eq!(job["nodes"][0]["table"], "default_catalog.default_database.feed");
}

#[test]
#[ignore = "needs Java and Flink"]
fn flinks_own_client_lists_saves_cancels_and_stops() {
    let home = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/flink/ask"))
        .arg("--home")
        .output()
        .unwrap();
    let (home, folder) = (String::from_utf8(home.stdout).unwrap(), tempfile::tempdir().unwrap());
    let second = "SET 'job.name' = 'second'; INSERT INTO totals SELECT n, 1 FROM feed;";
    let served = Served::start(&[], &format!("{COUNTING} {second}"));
    let flink = |args: &[&str]| {
        let mut command = Command::new(format!("{}/bin/flink", home.trim()));
        command.args([args[0], "-m", served.url.trim_start_matches("http://")]).args(&args[1..]);
        let output = command.env("FLINK_LOG_DIR", folder.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let (first, second) = (served.job(NAME), served.job("second"));
    assert!(flink(&["list"]).contains(&format!("{first} : {NAME} (RUNNING)")));
    assert!(
        flink(&["savepoint", &first, folder.path().to_str().unwrap()])
            .contains("Savepoint completed. Path: file:")
    );
    assert!(flink(&["cancel", &first]).contains("Cancelled job"));
    served.get_until(&format!("/jobs/{first}"), |job| job["state"] == "CANCELED");
    assert!(
        flink(&["stop", "-p", folder.path().to_str().unwrap(), &second])
            .contains("Savepoint completed. Path: file:")
    );
}

//! The gateway's protocol, and its limits.

use std::process::Command;

use serde_json::{Value, json};
use tamias_test_support::eventually;

use super::{OPEN, Site, error_of, page, send};

const ENDLESS: &str =
    "CREATE TABLE endless (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100')";

fn status_of(operation: &str) -> Value {
    send("GET", &format!("{operation}/status"), &[], "").1["status"].take()
}

fn job_of(page: &Value) -> &str {
    page["jobID"].as_str().unwrap_or_else(|| panic!("{page}"))
}

#[test]
fn the_replies_are_those_of_flinks_gateway() {
    let site = Site::new();
    let server = site.serve();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/flink/gateway_replies");
    let output = Command::new(script).arg(&server.gateway).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let ours = String::from_utf8(output.stdout).unwrap();
    let flinks = include_str!("flink-2.3.jsonl");
    ours.lines().zip(flinks.lines()).for_each(|(ours, flinks)| assert_eq!(ours, flinks));
    assert_eq!(ours.lines().count(), flinks.lines().count());
}

#[test]
fn a_large_result_comes_in_pages_of_which_the_last_can_be_fetched_again() {
    let site = Site::new();
    let server = site.serve();
    let session = server.session();
    session.start(
        "CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '5000')",
    );
    let operation = session.start("SELECT n, REPEAT('x', 1000) FROM numbers");
    let mut numbers = Vec::new();
    for token in 0.. {
        let first = page(&operation, token);
        assert_eq!(page(&operation, token), first);
        assert!(first.to_string().len() < (1 << 20) + 2000);
        numbers.extend(
            first["results"]["data"].as_array().unwrap().iter().map(|row| row["fields"][0].as_i64().unwrap()),
        );
        if first["resultType"] == "EOS" {
            break;
        }
    }
    assert_eq!(numbers, Vec::from_iter(1..=5000));
    assert!(error_of(&page(&operation, 1)).starts_with("the result's next page is"));
}

#[test]
fn values_that_flinks_gateway_fails_on_have_their_json() {
    let site = Site::new();
    let server = site.serve();
    let reply = server.session().execute("SELECT MAP[1, 'a'], INTERVAL '1' SECOND, INTERVAL '1' YEAR, PARSE_JSON('{\"a\": [1]}'), CAST('-Infinity' AS FLOAT)");
    assert_eq!(
        reply["results"]["data"][0]["fields"],
        json!([{ "1": "a" }, 1000, 12, { "a": [1] }, "-Infinity"])
    );
}

#[test]
fn a_query_ends_with_its_operation_or_its_session_and_an_insert_does_not() {
    let site = Site::new();
    let server = site.serve();
    let session = server.session();
    session.start(ENDLESS);
    session.start("CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole')");
    let insert = session.execute("INSERT INTO drain SELECT * FROM endless");
    for (method, end) in [("POST", Some("cancel")), ("DELETE", Some("close")), ("DELETE", None)] {
        let operation = session.start("SELECT * FROM endless");
        let first = page(&operation, 0);
        assert_eq!(
            send(method, &end.map_or(session.0.clone(), |end| format!("{operation}/{end}")), &[], "").0,
            200
        );
        server.until_status_is(job_of(&first), "CANCELED");
        assert_eq!(status_of(&operation) == "CANCELED", end == Some("cancel"));
    }
    server.until_status_is(job_of(&insert), "RUNNING");
}

#[test]
fn statements_wait_for_an_insert_under_dml_sync_until_it_is_cancelled() {
    let site = Site::new();
    let server = site.serve();
    let session = server.session();
    session.start(ENDLESS);
    session.start("SET 'table.dml-sync' = 'true'");
    let insert =
        session.start("CREATE TABLE drain WITH ('connector' = 'blackhole') AS SELECT * FROM endless");
    let skipped = session.start("DROP TABLE endless");
    let listing = session.start("SHOW TABLES");
    server.until_jobs_are(&["insert-into_default_catalog.default_database.drain RUNNING"]);
    assert_eq!(send("GET", &format!("{listing}/result/0"), &[], "").1["resultType"], "NOT_READY");
    assert_eq!(status_of(&insert), "RUNNING");
    for operation in [skipped, insert] {
        assert_eq!(send("POST", &format!("{operation}/cancel"), &[], "").1["status"], "CANCELED");
    }
    assert_eq!(page(&listing, 0)["results"]["data"].as_array().unwrap().len(), 2);
}

#[test]
fn a_query_that_nobody_reads_is_cancelled_and_a_session_that_is_left_is_closed() {
    let site = Site::new();
    for option in ["-Dtamias.server.query-idle-timeout=2s", "-Dsql-gateway.session.idle-timeout=2s"] {
        let server = site.serve_with(&[OPEN, option]);
        let session = server.session();
        session.start(&ENDLESS.replace("TABLE", "TEMPORARY TABLE"));
        let operation = session.start("SELECT * FROM endless");
        server.until_status_is(job_of(&page(&operation, 0)), "CANCELED");
        let expected = if option.contains("query") {
            "nobody has asked for the query's rows in 2s"
        } else {
            "does not exist"
        };
        assert!(error_of(&page(&operation, 1)).ends_with(expected));
    }
}

#[test]
fn sessions_queries_operations_and_requests_have_limits() {
    let site = Site::new();
    let server = site.serve_with(&[OPEN, "-Dsql-gateway.session.max-num=2", "-Dtamias.server.max-queries=1"]);
    let [one, other] = [server.session(), server.session()];
    let sessions = format!("{}/v4/sessions", server.gateway);
    assert_eq!(error_of(&send("POST", &sessions, &[], "{}").1), "the server has 2 open sessions");

    one.start(ENDLESS);
    let query = one.start("SELECT * FROM endless");
    page(&query, 0);
    assert!(
        error_of(&other.execute("SELECT * FROM endless"))
            .starts_with("the server is running as many queries as it may")
    );

    let first = one.start("SHOW TABLES");
    (0..256).for_each(|_| _ = one.execute("SHOW CATALOGS"));
    assert!(error_of(&page(&first, 0)).starts_with("the session has no operation"));
    assert_eq!(page(&query, 1)["resultType"], "PAYLOAD");

    let long = json!({ "statement": " ".repeat(16 << 20) }).to_string();
    assert_eq!(send("POST", &format!("{}/statements", one.0), &[], &long).0, 413);

    send("DELETE", &one.0, &[], "");
    eventually(|| other.execute("SELECT 1").get("results").map(drop).ok_or("no room".to_owned()));
    assert_eq!(send("POST", &sessions, &[], "{}").0, 200);
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let site = Site::new();
    let server = site.serve();
    let session = server.session();
    for (path, name) in
        [("scripts", "deploying a script"), ("materialized-tables/t/refresh", "materialized tables")]
    {
        assert!(error_of(&send("POST", &format!("{}/{path}", session.0), &[], "{}").1).starts_with(name));
    }
}

#[test]
fn completion_counts_as_java_does() {
    let site = Site::new();
    let server = site.serve();
    let session = server.session();
    session.execute(ENDLESS);
    let complete = |position: usize| {
        let body = json!({ "statement": "SELECT '🐿' FROM endl WHERE", "position": position }).to_string();
        send("POST", &format!("{}/complete-statement?details=true", session.0), &[], &body).1
    };
    assert_eq!(complete(21), json!({ "candidates": ["endless"], "tamias": { "start": 17 } }));
    assert_eq!(complete(9)["candidates"], json!([]));
    assert_eq!(complete(1000)["candidates"], json!(["WHERE"]));
}

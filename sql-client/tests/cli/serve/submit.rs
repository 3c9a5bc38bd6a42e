//! `tamias --server`.

use tamias_test_support::{Running, free_port};

use super::Site;
use crate::{ENDLESS, finish, tamias};

#[test]
fn a_query_prints_as_it_does_without_a_server() {
    let site = Site::new();
    let server = site.serve();
    let script = "SET 'table.display.max-column-width' = '9'; SHOW CATALOGS;
        SELECT k, COUNT(*) AS n, '' AS blank, ARRAY[1.50] AS a FROM (VALUES ('a, long and \"b'), ('${v}'), (NULL), ('${v}')) AS v (k) GROUP BY k";
    for flags in [&["--output=table"][..], &["--output=jsonl"], &["--output=csv"], &["--final"]] {
        let alone = [flags, &["--var=v=é", "-e", script]].concat();
        let (status, out, err) = tamias(&[&["--server", &server.gateway], &alone[..]].concat());
        assert_eq!((status, out), (0, tamias(&alone).1), "{err}");
    }
}

#[test]
fn an_error_is_shown_at_its_place_in_the_script_and_a_warning_too() {
    let site = Site::new();
    let server = site.serve();
    let script = "SET 'taskmanager.numberOfTaskSlots' = '2';\n  SELECT nope; CREATE DATABASE later";
    let err = server.fails(&[], script);
    let alone = tamias(&["-e", script]).2;
    assert!(
        err.contains("`taskmanager.numberOfTaskSlots` has no effect")
            && err.ends_with(alone.split_once('\n').unwrap().1),
        "{err}"
    );
    assert_eq!(server.run("SHOW DATABASES"), "database name\ndefault_database\n");
    let failing = "SET 'table.dml-sync' = 'true'; CREATE TABLE t WITH ('connector' = 'blackhole') AS SELECT CAST(s AS INT) AS n FROM (VALUES ('x'), ('1')) AS v (s)";
    assert!(server.fails(&[], failing).contains("bad data"));
}

#[test]
fn an_interrupt_cancels_the_query() {
    let site = Site::new();
    let mut server = site.serve();
    let mut client = Running::start(&mut site.tamias(&[
        "--server",
        &server.gateway,
        "-e",
        &format!("{ENDLESS} SELECT * FROM feed"),
    ]));
    client.until_it_says("| +I |");
    client.signal("INT");
    assert_eq!(client.wait(), Some(1));
    server.process.until_it_says("job `collect` was cancelled");
}

#[test]
fn what_is_no_gateway_is_named_as_that() {
    let site = Site::new();
    let server = site.serve();
    let at = |url: &str| finish(site.tamias(&["--server", url, "-e", "SELECT 1"]).spawn().unwrap());
    assert!(at(&server.console).2.contains("is not the SQL gateway of `tamias serve`"));
    assert!(
        at(&format!("127.0.0.1:{}", free_port()))
            .2
            .contains("cannot talk to the server at http://127.0.0.1:")
    );
    assert_eq!(at("ftp://127.0.0.1").0, 2);
}

#[test]
fn a_job_creates_its_iceberg_table_and_resumes_into_it() {
    let site = Site::new();
    let server = site.serve();
    let lake =
        "CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = 'lake');";
    let script = format!(
        "{} {lake} SET 'job.name' = 'land'; CREATE TABLE lake.db.t AS SELECT n FROM numbers",
        super::TABLES
    );
    let has_rows = |rows: &str| {
        let read =
            || server.run("SET 'execution.runtime-mode' = 'batch'; SELECT n FROM lake.db.t ORDER BY n");
        tamias_test_support::wait_until(|| read() == rows, read);
    };
    std::fs::remove_dir(site.path("in")).unwrap();
    assert!(server.fails(&[], &script).contains("does not exist"));
    std::fs::create_dir(site.path("in")).unwrap();
    site.feed(1);
    let answer = server.run(&script);
    has_rows("n\n1\n");
    server.run(&format!("STOP JOB '{}' WITH SAVEPOINT", answer.lines().last().unwrap()));
    let replacing = script.replace("CREATE TABLE lake", "REPLACE TABLE lake");
    assert!(server.fails(&[], &replacing).contains("replacing an Iceberg table on a server"));
    site.feed(2);
    server.run(&script);
    has_rows("n\n1\n2\n");
}

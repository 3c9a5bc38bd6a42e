//! `sql_query`, and the `Table` that it gives.

use tamias_table_api::{ErrorKind, Table};

use crate::support::{changelog, run, session};

fn rows(table: &Table) -> String {
    table.execute().unwrap().rows().map(|row| row.unwrap().to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_table_is_checked_at_once_and_runs_each_time_it_is_executed() {
    let tables = session(&[]);
    let table = tables.sql_query("SELECT n, n FROM (VALUES (1), (2)) AS t (n) -- two rows\n;").unwrap();
    let columns: Vec<String> = table.schema().iter().map(ToString::to_string).collect();
    assert_eq!(columns, ["`n` INT NOT NULL", "`n0` INT NOT NULL"]);
    assert!(tables.jobs().is_empty());
    assert_eq!([rows(&table), rows(&table)], ["+I[1, 1] +I[2, 2]"; 2]);
    assert!(table.explain().unwrap().contains("Values"));

    let error = tables.sql_query("SELECT nope").unwrap_err().to_string();
    assert!(error.contains("1 | SELECT nope"), "{error}");
    assert_eq!(
        tables.sql_query("CREATE VIEW v AS SELECT 1").unwrap_err().message(),
        "sql_query takes only a query"
    );
    assert_eq!(changelog(&tables, "SHOW VIEWS"), "");
}

#[test]
fn a_table_keeps_reading_what_it_was_made_from() {
    let tables = session(&[]);
    run(
        &tables,
        "CREATE TEMPORARY VIEW base AS SELECT 1 AS n; CREATE TEMPORARY VIEW v AS SELECT n FROM base",
    )
    .unwrap();
    for _ in 0..3 {
        let doubled = tables.sql_query("SELECT n * 2 AS n FROM v").unwrap();
        run(&tables, "DROP TEMPORARY VIEW v; DROP TEMPORARY VIEW IF EXISTS base").unwrap();
        tables.create_temporary_view("v", &doubled).unwrap();
    }
    assert_eq!(
        changelog(&tables, "CREATE TEMPORARY VIEW base AS SELECT n FROM v; SELECT n FROM base"),
        "+I[8]"
    );

    let table = tables.from_path("v").unwrap();
    run(&tables, "CREATE DATABASE other; USE other; CREATE VIEW v AS SELECT 0 AS n").unwrap();
    assert_eq!(rows(&table), "+I[8]");
}

#[test]
fn an_insert_of_a_table_is_named_as_any_other_and_finds_its_sink_from_the_current_database() {
    let tables = session(&[("job.name", "chosen")]);
    let table = tables.sql_query("(SELECT 1) UNION ALL (SELECT 2)").unwrap();
    run(
        &tables,
        "CREATE DATABASE other; USE other; CREATE TABLE `the drain` (n INT) WITH ('connector' = 'blackhole')",
    )
    .unwrap();
    assert_eq!(table.execute_insert("`the drain`").unwrap().job_client().unwrap().name(), "chosen");

    tables.config().set("job.name", "").unwrap();
    let result = tables.create_statement_set().add_insert("`the drain`", &table).unwrap().execute().unwrap();
    assert_eq!(result.job_client().unwrap().name(), "insert-into_default_catalog.other.the drain");
    assert_eq!(table.execute_insert("`the drain` VALUES (3) --").unwrap_err().kind(), ErrorKind::Syntax);
}

#[test]
fn a_table_overwrites_only_when_it_is_asked_to() {
    let folder = tempfile::tempdir().unwrap();
    let tables = session(&[("execution.runtime-mode", "batch")]);
    let path = folder.path().display();
    run(
        &tables,
        &format!(
            "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv')"
        ),
    )
    .unwrap();
    let one = tables.sql_query("WITH one AS (SELECT 1) SELECT * FROM one").unwrap();
    one.execute_insert("t").unwrap();
    one.execute_insert("t").unwrap();
    assert_eq!(changelog(&tables, "SELECT COUNT(*) FROM t"), "+I[2]");
    one.execute_insert_overwrite("t").unwrap();
    assert_eq!(changelog(&tables, "SELECT COUNT(*) FROM t"), "+I[1]");
}

#[test]
fn a_table_stays_in_its_session() {
    let table = session(&[]).sql_query("SELECT 1").unwrap();
    let error = session(&[]).create_temporary_view("v", &table).unwrap_err();
    assert_eq!(error.message(), "the table is from another TableEnvironment");
}

#[test]
fn a_cluster_is_not_sent_one_name_for_two_objects() {
    let tables = session(&[("execution.target", "remote")]);
    run(&tables, "CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole'); CREATE TEMPORARY VIEW v AS SELECT 1 AS n").unwrap();
    let old = tables.from_path("v").unwrap();
    run(&tables, "DROP TEMPORARY VIEW v").unwrap();
    tables.create_temporary_view("v", &old).unwrap();
    let error = tables.from_path("v").unwrap().execute_insert("drain").unwrap_err();
    assert_eq!(
        error.message(),
        "two definitions of `default_catalog.default_database.v` in one job on a Flink cluster"
    );
}

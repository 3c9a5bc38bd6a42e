//! What a program cannot take to a Flink cluster. The tests on a real one are the command line's.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use tamias_table_api::connector::{ClusterTable, ConnectorFactory};
use tamias_table_api::{Error, Result, ScalarFunction, TableEnvironment};

use crate::support::{failure, run, session};

fn remote() -> TableEnvironment {
    let tables = session(&[("execution.target", "remote")]);
    tables.create_temporary_system_function(
        "com.shop.Twice",
        ScalarFunction::new("(n INT) -> INT", |n: i32| n * 2).unwrap(),
    );
    run(&tables, "CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole')").unwrap();
    tables
}

#[test]
fn a_rust_function_is_refused_unless_it_stands_in_for_a_class() {
    let tables = remote();
    tables
        .create_temporary_system_function("ABS", ScalarFunction::new("(n INT) -> INT", |n: i32| n).unwrap());
    let refusal = failure(&tables, "CREATE VIEW v AS SELECT abs(-1) AS n; INSERT INTO drain SELECT n FROM v");
    assert!(refusal.contains("the program's own function `abs` on a Flink cluster"), "{refusal}");
    let next =
        failure(&tables, "CREATE FUNCTION twice AS 'com.shop.Twice'; INSERT INTO drain VALUES (twice(1))");
    assert!(next.contains("the required option `rest.address` is missing"), "{next}");
}

#[test]
fn a_programs_batches_can_be_queried_here_but_not_sent() {
    let tables = remote();
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![7])) as ArrayRef)]).unwrap();
    tables.create_table_from_batches("fed", &batch.schema(), [batch]).unwrap();
    assert_eq!(crate::support::changelog(&tables, "SELECT n FROM fed"), "+I[7]");
    let refusal = failure(&tables, "INSERT INTO drain SELECT n FROM fed");
    assert!(refusal.contains("a table of this program's batches on a Flink cluster"), "{refusal}");
}

#[test]
fn one_job_cannot_have_two_tables_of_one_name() {
    let tables = remote();
    let mut set = tables.create_statement_set();
    set.add_insert_sql("INSERT INTO drain VALUES (1)").unwrap();
    run(&tables, "ALTER TABLE drain SET ('connector' = 'print')").unwrap();
    let refusal = set.add_insert_sql("INSERT INTO drain VALUES (2)").unwrap().execute().unwrap_err();
    assert!(
        refusal.message().starts_with("two definitions of `default_catalog.default_database.drain`"),
        "{refusal}"
    );
}

/// A connector whose counterpart in Flink can only write.
struct Ledger;

impl ConnectorFactory for Ledger {
    fn identifier(&self) -> &str {
        "ledger"
    }

    fn translate(&self, table: &mut ClusterTable) -> Result<()> {
        if table.is_read { Err(Error::unsupported("reading a ledger on a cluster")) } else { Ok(()) }
    }
}

#[test]
fn a_programs_connector_says_what_becomes_of_its_tables() {
    let tables = remote();
    tables.register_connector(Ledger);
    run(&tables, "CREATE TABLE books (n INT) WITH ('connector' = 'ledger')").unwrap();
    let refusal = failure(&tables, "INSERT INTO books SELECT n FROM books");
    assert!(refusal.contains("reading a ledger on a cluster"), "{refusal}");
    let next = failure(&tables, "INSERT INTO books VALUES (1)");
    assert!(next.contains("the required option `rest.address` is missing"), "{next}");
}

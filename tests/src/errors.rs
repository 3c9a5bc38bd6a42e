//! Errors say what is wrong, where, and what to do. `cargo insta review` updates the snapshot.

use itertools::Itertools;

use crate::support::{failure, run, session};

const TABLES: &str = "
    CREATE TABLE orders (id INT, shop STRING, price DECIMAL(6, 2), placed TIMESTAMP(3), buyer ROW<name STRING>)
    WITH ('connector' = 'datagen', 'number-of-rows' = '1');
    CREATE TABLE report (shop STRING, total BIGINT) WITH ('connector' = 'filesystem', 'path' = 'unused', 'format' = 'csv');";

const MISTAKES: &[&str] = &[
    "SELCT 1",
    "SELECT id,\n       prise FROM orders",
    "SELECT o.shp FROM orders o",
    "SELECT buyer.nme FROM orders",
    "SELECT * FROM order_s",
    "SELECT * FROM default_databse.orders",
    "SELECT UPER(shop) FROM orders",
    "SELECT CONT(*) FROM orders",
    "SELECT shop, price, COUNT(*) FROM orders GROUP BY shop",
    "SELECT shop FROM orders WHERE SUM(price) > 1 GROUP BY shop",
    "SELECT id FROM orders WHERE",
    "SELECT * FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(placed), INTERVAL '1' MINUTE))",
    "SELECT * FROM orders /*+ OPTIONS('number-of-row' = '2') */",
    "SELECT * FROM orders AS o /*+ OPTIONS('number-of-rows' = '2') */",
    "SELECT * FROM orders /*+ OPTIONS('connector' = 'datagn') */",
    "SELECT * FROM orders TABLESAMPLE BERNOULLI (5)",
    "INSERT INTO report SELECT shop, COUNT(*) FROM orders GROUP BY shop",
    "INSERT INTO report SELECT shop, shop FROM orders",
    "CREATE TABEL t (a INT)",
    "CREATE TABLE t (a INT b INT)",
    "CREATE TABLE t (a INT) WITH (connector = 'print')",
    "CREATE FUNCTION f AS 'com.example.Udf'",
    "SET 'table.exec.state.tll' = '1 h'",
    "SET 'table.exec.mini-batch.enabled' = 'true'; SELECT COUNT(*) FROM orders",
    "CREATE VIEW a AS SELECT 1 AS n; CREATE VIEW b AS SELECT n FROM a; ALTER VIEW a AS SELECT n FROM b; SELECT * FROM a",
    "ADD JAR 'udfs.jar'",
];

#[test]
fn mistakes_are_explained() {
    let explain = |mistake: &&str| {
        let tables = session(&[]);
        run(&tables, TABLES).unwrap();
        format!("> {mistake}\n{}\n", failure(&tables, mistake))
    };
    insta::assert_snapshot!(MISTAKES.iter().map(explain).join("\n"));
}

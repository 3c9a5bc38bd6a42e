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
    "SELECT * FROM orders /*+ OPTIONS('connector' = 'telegraph') */",
    "SELECT * FROM orders TABLESAMPLE BERNOULLI (5)",
    "INSERT INTO report SELECT shop, COUNT(*) FROM orders GROUP BY shop",
    "INSERT INTO report SELECT shop, shop FROM orders",
    "CREATE TABEL t (a INT)",
    "CREATE TABLE t (a INT b INT)",
    "CREATE TABLE t (a INT) WITH (connector = 'print')",
    "CREATE FUNCTION f AS 'udfs.clean' LANGUAGE PYTHON USING JAR 'udfs.jar'",
    "SET 'table.exec.state.tll' = '1 h'",
    "SET 'table.exec.mini-batch.enabled' = 'true'; SELECT COUNT(*) FROM orders",
    "CREATE VIEW a AS SELECT 1 AS n; CREATE VIEW b AS SELECT n FROM a; ALTER VIEW a AS SELECT n FROM b; SELECT * FROM a",
    "ADD JAR '/opt/udfs.jar'",
];

const STREAMS: &str = "
    CREATE TABLE bids (item INT, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'datagen');
    CREATE TABLE items (id INT PRIMARY KEY NOT ENFORCED, n INT, since TIMESTAMP(3), WATERMARK FOR since AS since)
    WITH ('connector' = 'datagen');
    CREATE VIEW latest AS SELECT * FROM bids QUALIFY ROW_NUMBER() OVER (PARTITION BY item ORDER BY ts DESC) = 1;";

const STREAMING_MISTAKES: &[&str] = &[
    "SELECT * FROM TUMBLE((SELECT ts FROM bids JOIN items ON item = id), DESCRIPTOR(ts), INTERVAL '1' MINUTE)",
    "SELECT COUNT(*) FROM (SELECT MAX(ts) AS ts FROM bids) GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)",
    "SELECT * FROM TUMBLE(TABLE bids, DESCRIPTOR(n), INTERVAL '1' MINUTE)",
    "SELECT SUM(id) OVER (ORDER BY placed ROWS 2 PRECEDING) FROM orders",
    "INSERT INTO report SELECT 'all', COUNT(*) FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start",
    "SELECT b.n FROM bids b JOIN items FOR SYSTEM_TIME AS OF b.ts ON b.n = items.n",
    "SELECT b.n FROM bids b JOIN latest FOR SYSTEM_TIME AS OF b.ts ON b.n = latest.n",
    "SELECT b.n FROM bids b JOIN items AS i FOR SYSTEM_TIME AS OF b.ts ON item = id",
    "SELECT b.n FROM bids b JOIN items FOR SYSTEM_TIME AS OF items.since ON item = id",
    "SELECT * FROM bids LEFT JOIN items ON item + id IN (SELECT MAX(id) FROM orders)",
    "SELECT * FROM bids, LATERAL TABLE(Rates(ts))",
    "SELECT * FROM TABLE(TUMBEL(TABLE bids, DESCRIPTOR(ts), INTERVAL '1' MINUTE))",
    "SELECT * FROM bids /*+ OPTIONS('scan.watermark.idle-timout' = '1 s') */",
    "SELECT * FROM bids PIVOT (SUM(n) FOR item IN (1 AS one))",
    "SELECT * FROM bids UNPIVOT (v FOR c IN (item, n))",
    "SELECT * FROM bids MATCH_RECOGNIZE (ORDER BY ts MEASURES U.n AS n PATTERN (A B) SUBSET U = (A, B) DEFINE A AS n > 0)",
    "SELECT * FROM bids MATCH_RECOGNIZE (ORDER BY ts MEASURES CLASSIFIER() AS c PATTERN (A B) DEFINE A AS n > 0)",
];

fn explain(setup: &str, mistakes: &[&str]) -> String {
    let explain = |mistake: &&str| {
        let tables = session(&[]);
        run(&tables, setup).unwrap();
        format!("> {mistake}\n{}\n", failure(&tables, mistake))
    };
    mistakes.iter().map(explain).join("\n")
}

#[test]
fn mistakes_are_explained() {
    insta::assert_snapshot!(explain(TABLES, MISTAKES));
}

#[test]
fn streaming_mistakes_are_explained() {
    insta::assert_snapshot!(explain(&format!("{TABLES}{STREAMS}"), STREAMING_MISTAKES));
}

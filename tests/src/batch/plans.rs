//! What `EXPLAIN` shows, and how mistakes are explained.

use super::session;
use crate::support::{explained, failure, run};

const TABLES: &str = "
    CREATE TABLE clicks (
      page STRING, n INT, who ROW<id BIGINT, name STRING>, ts TIMESTAMP(3), pt AS PROCTIME(), WATERMARK FOR ts AS ts
    ) WITH ('connector' = 'filesystem', 'path' = 'clicks', 'format' = 'json');
    CREATE TABLE sales (n INT, ts TIMESTAMP(3), dt STRING, WATERMARK FOR ts AS ts) PARTITIONED BY (dt)
    WITH ('connector' = 'filesystem', 'path' = 'sales', 'format' = 'csv');
    CREATE TABLE drain (page STRING, n BIGINT) WITH ('connector' = 'blackhole');
    CREATE VIEW counts AS SELECT page, COUNT(*) AS n FROM clicks GROUP BY page;";

fn plans(scripts: &[&str]) -> String {
    explained(session, TABLES, scripts)
}

#[test]
fn scans_and_sorts() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN SELECT who.id + 1 AS next FROM clicks WHERE n > 0",
        "EXPLAIN SELECT n FROM sales WHERE dt > '2026' ORDER BY n DESC LIMIT 3 OFFSET 1",
    ]));
}

#[test]
fn aggregates() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN STATEMENT SET BEGIN INSERT INTO drain SELECT * FROM counts; INSERT INTO drain SELECT page, n * 2 FROM counts; END",
        "SET 'table.optimizer.agg-phase-strategy' = 'ONE_PHASE';
         EXPLAIN SELECT window_end, SUM(n) FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end",
        "EXPLAIN SELECT NTILE(4) OVER w, LEAD(n) OVER w, SUM(n) OVER (w RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING)
         FROM clicks WINDOW w AS (PARTITION BY page ORDER BY n)",
    ]));
}

#[test]
fn joins() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN SELECT s.dt, c.n FROM sales s LEFT JOIN clicks c ON UPPER(s.dt) = c.page AND s.n < c.n",
        "SET 'parallelism.default' = '1'; EXPLAIN SELECT n FROM sales WHERE dt NOT IN (SELECT page FROM clicks)",
    ]));
}

#[test]
fn mistakes() {
    let explained = |script: &str| {
        let tables = session(&[]);
        run(&tables, TABLES).unwrap();
        format!("> {script}\n{}\n", failure(&tables, script))
    };
    let scripts = [
        "SELECT * FROM sales /*+ OPTIONS('source.monitor-interval' = '1 s') */",
        "SELECT page FROM clicks /*+ OPTIONS('format' = 'canal-json') */",
        "SELECT * FROM TUMBLE(TABLE clicks, DESCRIPTOR(page), INTERVAL '1' MINUTE)",
        "SELECT COUNT(*) FROM clicks GROUP BY TUMBLE(pt, INTERVAL '1' MINUTE)",
        "SELECT * FROM clicks c JOIN sales FOR SYSTEM_TIME AS OF c.ts s ON c.n = s.n",
        "SELECT NTIL(2) OVER () FROM clicks",
        "SELECT NTILE(0) OVER () FROM clicks",
        "SELECT LEAD(page, n) OVER () FROM clicks",
        "SELECT SUM(n) OVER (ORDER BY page RANGE 1 PRECEDING) FROM clicks",
        "SELECT SUM(n) OVER (ORDER BY ts RANGE 1 PRECEDING) FROM clicks",
        "SELECT SUM(n) OVER (ORDER BY n, ts RANGE 1 PRECEDING) FROM clicks",
        "SELECT SUM(n) OVER (ORDER BY n ROWS 1 FOLLOWING) FROM clicks",
        "SET 'execution.runtime-mode' = 'streaming'; SELECT LEAD(n) OVER (ORDER BY ts) FROM clicks",
    ];
    insta::assert_snapshot!(scripts.map(explained).join("\n"));
}

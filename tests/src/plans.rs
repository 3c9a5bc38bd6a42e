//! `EXPLAIN` snapshots. `cargo insta review` updates them; read that diff.

use crate::support::{explained, session};

const TABLES: &str = "
    CREATE TABLE clicks (
      page STRING, n INT, who ROW<id BIGINT, name STRING>, ts TIMESTAMP(3), pt AS PROCTIME(),
      WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
    ) WITH ('connector' = 'filesystem', 'path' = 'clicks', 'format' = 'json');
    CREATE TABLE sales (n INT, dt STRING) PARTITIONED BY (dt) WITH ('connector' = 'filesystem', 'path' = 'sales', 'format' = 'csv');
    CREATE TABLE drain (page STRING, n BIGINT) WITH ('connector' = 'blackhole');
    CREATE TABLE keyed (page STRING, n BIGINT, PRIMARY KEY (page) NOT ENFORCED) WITH ('connector' = 'blackhole');
    CREATE VIEW counts AS SELECT page, COUNT(*) AS n FROM clicks GROUP BY page;";

const MINI_BATCH: &str = "SET 'table.exec.mini-batch.enabled' = 'true'; SET 'table.exec.mini-batch.size' = '9'; \
                          SET 'table.exec.mini-batch.allow-latency' = '1 s';";

fn plans(scripts: &[&str]) -> String {
    explained(session, TABLES, scripts)
}

#[test]
fn scans() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN SELECT who.id + 1 AS next FROM clicks WHERE n > 0",
        "EXPLAIN SELECT who.name FROM (SELECT * FROM clicks WHERE n > 0) LIMIT 3",
        "EXPLAIN SELECT n FROM sales WHERE dt > '2026' AND n > 0",
        "EXPLAIN SELECT page FROM clicks UNION ALL SELECT who.name FROM clicks",
    ]));
}

#[test]
fn aggregates() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN SELECT page, COUNT(DISTINCT n) FILTER (WHERE n > 0) FROM clicks GROUP BY page HAVING page <> 'bot'",
        "EXPLAIN SELECT /*+ STATE_TTL('counts' = '1h') */ n, COUNT(*) FROM counts GROUP BY n",
        &format!("{MINI_BATCH} EXPLAIN SELECT * FROM counts"),
        "EXPLAIN SELECT window_end, SUM(n) FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end",
        "EXPLAIN SELECT page, SUM(n) FROM clicks GROUP BY page, HOP(ts, INTERVAL '1' MINUTE, INTERVAL '1' HOUR)",
        "EXPLAIN SELECT SUM(n) FROM clicks GROUP BY page, SESSION(ts, INTERVAL '1' MINUTE)",
    ]));
}

#[test]
fn sinks() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN INSERT INTO keyed SELECT * FROM counts",
        "EXPLAIN INSERT INTO keyed SELECT * FROM counts WHERE n < 5",
        "EXPLAIN INSERT INTO keyed SELECT UPPER(page), n FROM counts",
        "EXPLAIN STATEMENT SET BEGIN INSERT INTO keyed SELECT * FROM counts; INSERT INTO drain SELECT page, n * 2 FROM counts; END",
    ]));
}

#[test]
fn joins() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN SELECT s.dt, c.n FROM sales s LEFT JOIN counts c ON UPPER(s.dt) = c.page AND s.n < c.n",
        "EXPLAIN SELECT a.n, b.n FROM clicks a, clicks b WHERE a.page = b.page AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' MINUTE",
        "EXPLAIN SELECT s.n FROM clicks c LEFT JOIN sales FOR SYSTEM_TIME AS OF c.pt s ON c.page = s.dt",
        "EXPLAIN SELECT (SELECT MAX(c.n) FROM counts c WHERE c.n < s.n) FROM sales s",
        "EXPLAIN SELECT m FROM clicks CROSS JOIN UNNEST(ARRAY[n, 1]) AS u (m)",
        "EXPLAIN SELECT n FROM sales WHERE dt NOT IN (SELECT page FROM counts)",
        "CREATE VIEW latest AS SELECT page, n, ts FROM clicks QUALIFY ROW_NUMBER() OVER (PARTITION BY page ORDER BY ts DESC) = 1;
         EXPLAIN SELECT v.n FROM clicks c JOIN latest FOR SYSTEM_TIME AS OF c.ts AS v ON c.who.name = v.page",
    ]));
}

#[test]
fn comparisons_and_the_order_of_joins() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN SELECT page FROM counts WHERE n > (SELECT AVG(n) FROM counts)",
        "SET 'table.exec.state.ttl' = '1 h';
         EXPLAIN SELECT n FROM clicks c WHERE n < (SELECT SUM(n) FROM sales s WHERE s.dt = c.page)",
        // The cast must see only the rows that have a partner.
        "EXPLAIN SELECT n FROM clicks c WHERE EXISTS (SELECT 1 FROM sales s WHERE s.n = c.n AND s.n > CAST(c.page AS INT))",
        "EXPLAIN SELECT c.n FROM sales s, counts t, clicks c WHERE s.n = c.n AND t.page = c.page",
    ]));
}

#[test]
fn ranking() {
    insta::assert_snapshot!(plans(&[
        "EXPLAIN SELECT n FROM clicks QUALIFY ROW_NUMBER() OVER (PARTITION BY page ORDER BY pt) = 1",
        "EXPLAIN SELECT * FROM counts ORDER BY n DESC LIMIT 3",
        "EXPLAIN SELECT n FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
         QUALIFY RANK() OVER (PARTITION BY window_start, window_end ORDER BY n) <= 2",
        "EXPLAIN SELECT SUM(n) OVER (PARTITION BY page ORDER BY ts ROWS 2 PRECEDING) FROM clicks",
        "EXPLAIN SELECT page, SUM(n) OVER (ORDER BY n) FROM counts",
        "EXPLAIN SELECT * FROM clicks MATCH_RECOGNIZE (PARTITION BY page ORDER BY ts MEASURES B.n AS top PATTERN (A B) DEFINE B AS B.n > A.n)",
    ]));
}

-- The tables that Tamias and Flink both write and both read. The catalog `lake` is in use.
CREATE DATABASE db;
USE db;

CREATE TABLE all_types (
  id INT, b BOOLEAN, tiny TINYINT, l BIGINT, f FLOAT, d DOUBLE, digit DECIMAL(1, 0), medium DECIMAL(10, 2), wide DECIMAL(30, 4),
  s STRING, fixed BINARY(3), bin BYTES, dt DATE, clock TIME, ts TIMESTAMP(3), tz TIMESTAMP_LTZ(6),
  a ARRAY<INT>, m MAP<INT, STRING>, r ROW<x INT, y ARRAY<STRING>>
);
INSERT INTO all_types VALUES (
  1, TRUE, CAST(-8 AS TINYINT), 1099511627776, 1.5, -2.25, -7, -1.28, CAST('12345678901234567890.1234' AS DECIMAL(30, 4)),
  '松/a b%', x'010203', x'ff', DATE '1969-12-31', TIME '01:02:03', TIMESTAMP '1969-12-31 23:59:58.123',
  CAST(TIMESTAMP '2026-01-02 03:04:05.678901' AS TIMESTAMP_LTZ(6)),
  ARRAY[1, CAST(NULL AS INT)], MAP[1, 'one'], ROW(7, ARRAY['z'])
);
INSERT INTO all_types (id) VALUES (2);

CREATE TABLE by_each_type PARTITIONED BY (b, tiny, l, f, d, digit, medium, wide, s, bin, dt, clock, ts, tz)
AS SELECT * FROM all_types;

CREATE TABLE upserts (id INT, `the shop` STRING, v STRING, PRIMARY KEY (id, `the shop`) NOT ENFORCED)
PARTITIONED BY (`the shop`) WITH ('write.upsert.enabled' = 'true');
INSERT INTO upserts VALUES (1, 'a', 'first'), (1, 'a', 'second'), (2, 'b', 'first'), (3, 'b', 'first');
INSERT INTO upserts VALUES (2, 'b', 'second'), (4, 'b', 'first');

CREATE TABLE counts (k STRING PRIMARY KEY NOT ENFORCED, n BIGINT);
INSERT INTO counts SELECT k, COUNT(*) FROM (VALUES ('a'), ('b'), ('a'), ('c'), ('c'), ('c')) AS t (k) GROUP BY k HAVING COUNT(*) < 3;

CREATE TABLE altered (id INT, old_name STRING, dropped STRING);
INSERT INTO altered VALUES (1, 'one', 'gone');
ALTER TABLE altered RENAME old_name TO new_name;
ALTER TABLE altered DROP dropped;
ALTER TABLE altered ADD dropped STRING;
ALTER TABLE altered MODIFY id BIGINT;
INSERT INTO altered VALUES (5000000000, 'two', 'back');

SET 'execution.runtime-mode' = 'batch';
CREATE TABLE overwritten (n INT, p STRING) PARTITIONED BY (p);
INSERT INTO overwritten VALUES (1, 'kept'), (2, 'replaced');
INSERT OVERWRITE overwritten VALUES (3, 'replaced'), (4, 'new');

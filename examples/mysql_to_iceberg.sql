-- Keeps a copy of a MySQL table in an Iceberg table, which DuckDB, pyiceberg, Flink and Spark can query. The table looks after itself.
-- However it ends, running it again resumes it. data/ods_mysql_ingress.mysql.sql makes its MySQL table and its user.
--
--   MYSQL_HOST=localhost MYSQL_PORT=3306 MYSQL_USER=capture MYSQL_PASSWORD=.. LAKE=/var/lib/lake \
--     tamias -f examples/mysql_to_iceberg.sql
--   duckdb -c "SELECT * FROM iceberg_scan('/var/lib/lake/warehouse/shop/orders')"
SET 'job.name' = 'OrdersToLake';
SET 'execution.checkpointing.dir' = '${env:LAKE}/checkpoints';
SET 'execution.checkpointing.interval' = '5 s';

CREATE TABLE mysql_orders (id BIGINT PRIMARY KEY NOT ENFORCED, buyer STRING, status STRING, amount DECIMAL(10, 2))
WITH (
  'connector' = 'mysql-cdc',
  'hostname' = '${env:MYSQL_HOST}',
  'port' = '${env:MYSQL_PORT}',
  'username' = '${env:MYSQL_USER}',
  'password' = '${env:MYSQL_PASSWORD}',
  'database-name' = 'shop',
  'table-name' = 'orders'
);

CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = '${env:LAKE}/warehouse');
CREATE DATABASE IF NOT EXISTS lake.shop;
CREATE TABLE IF NOT EXISTS lake.shop.orders WITH ('write.upsert.enabled' = 'true', 'tamias.maintenance.enabled' = 'true')
LIKE mysql_orders (EXCLUDING OPTIONS);

INSERT INTO lake.shop.orders SELECT * FROM mysql_orders;

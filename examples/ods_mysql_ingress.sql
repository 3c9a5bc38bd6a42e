-- The job of ods_canal_ingress.sql, straight from MySQL: no Canal and no Kafka. It prints the orders, and then each change.
-- However it ends, running it again resumes it. data/ods_mysql_ingress.mysql.sql makes its table and its user.
--
--   MYSQL_HOST=localhost MYSQL_PORT=3306 MYSQL_USER=capture MYSQL_PASSWORD=.. STATE_DIR=/var/lib/tamias \
--     tamias -f examples/ods_mysql_ingress.sql
SET 'job.name' = 'OdsMysqlIngressStream';
SET 'execution.checkpointing.dir' = '${env:STATE_DIR}';
SET 'execution.checkpointing.interval' = '1 s';

CREATE TABLE mysql_orders (
  id BIGINT,
  buyer STRING,
  status STRING,
  amount DECIMAL(10, 2),
  PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'mysql-cdc',
  'hostname' = '${env:MYSQL_HOST}',
  'port' = '${env:MYSQL_PORT}',
  'username' = '${env:MYSQL_USER}',
  'password' = '${env:MYSQL_PASSWORD}',
  'database-name' = 'shop',
  'table-name' = 'orders'
);

CREATE TABLE ods_orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
WITH ('connector' = 'print');

INSERT INTO ods_orders SELECT * FROM mysql_orders;

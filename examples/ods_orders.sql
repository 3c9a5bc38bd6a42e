-- A Canal feed of orders on Kafka, cleaned, rid of replays and enriched, into a MySQL table and a Kafka topic.
-- However it ends, running it again resumes it. It needs the topic `canal_shop`, and the tables in data/ods_orders.mysql.sql.
--
--   KAFKA_SERVERS=localhost:9092 MYSQL_URL=jdbc:mysql://localhost:3306/ods MYSQL_USER=etl MYSQL_PASSWORD=.. \
--     STATE_DIR=/var/lib/tamias tamias -f examples/ods_orders.sql
SET 'job.name' = 'OdsOrdersStream';
SET 'execution.checkpointing.dir' = '${env:STATE_DIR}';
SET 'execution.checkpointing.interval' = '1 s';
-- Canal sends messages again after a failure of its own. This sorts them out by the primary key.
-- It takes the delete of an order that it has not seen for a repeat, so the job must read the topic from its beginning.
SET 'table.exec.source.cdc-events-duplicate' = 'true';

CREATE TABLE canal_orders (
  id BIGINT,
  customer_id BIGINT,
  status STRING,
  amount DECIMAL(10, 2),
  placed_at TIMESTAMP(0),
  proc_time AS PROCTIME(),
  PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'kafka',
  'topic' = 'canal_shop',
  'properties.bootstrap.servers' = '${env:KAFKA_SERVERS}',
  'properties.group.id' = 'ods-orders',
  'properties.auto.offset.reset' = 'earliest',
  'format' = 'canal-json',
  'canal-json.table.include' = 'orders'
);

CREATE TABLE customers (id BIGINT, name STRING, city STRING, PRIMARY KEY (id) NOT ENFORCED) WITH (
  'connector' = 'jdbc',
  'url' = '${env:MYSQL_URL}',
  'table-name' = 'customers',
  'username' = '${env:MYSQL_USER}',
  'password' = '${env:MYSQL_PASSWORD}',
  'lookup.cache' = 'PARTIAL',
  'lookup.partial-cache.max-rows' = '100000',
  'lookup.partial-cache.expire-after-write' = '1 min'
);

CREATE TABLE orders_in_mysql (
  id BIGINT,
  customer STRING,
  city STRING,
  status STRING,
  amount DECIMAL(10, 2),
  placed_at TIMESTAMP(0),
  PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'jdbc',
  'url' = '${env:MYSQL_URL}',
  'table-name' = 'ods_orders',
  'username' = '${env:MYSQL_USER}',
  'password' = '${env:MYSQL_PASSWORD}',
  'sink.buffer-flush.max-rows' = '5000'
);

CREATE TABLE orders_in_kafka WITH (
  'connector' = 'upsert-kafka',
  'topic' = 'ods_orders',
  'properties.bootstrap.servers' = '${env:KAFKA_SERVERS}',
  'key.format' = 'json',
  'value.format' = 'json',
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = 'ods-orders'
) LIKE orders_in_mysql (EXCLUDING OPTIONS);

CREATE VIEW enriched AS
SELECT o.id, c.name AS customer, c.city, LOWER(TRIM(o.status)) AS status, o.amount, o.placed_at
FROM canal_orders AS o
LEFT JOIN customers FOR SYSTEM_TIME AS OF o.proc_time AS c ON o.customer_id = c.id
WHERE o.amount > 0 AND LOWER(TRIM(o.status)) <> 'test';

EXECUTE STATEMENT SET BEGIN
  INSERT INTO orders_in_mysql SELECT * FROM enriched;
  INSERT INTO orders_in_kafka SELECT * FROM enriched;
END;

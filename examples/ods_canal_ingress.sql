-- Moves a Canal feed under a name of your choice. Run it from the root of the repository.
-- table-api/examples/ods_canal_ingress.rs is the same job as a Rust program.
SET 'parallelism.default' = '1';
SET 'job.name' = 'OdsCanalIngressStream';

CREATE TABLE canal_orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
WITH ('connector' = 'filesystem', 'path' = 'examples/data/canal_orders.json', 'format' = 'canal-json');

CREATE TABLE ods_orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
WITH ('connector' = 'print');

INSERT INTO ods_orders SELECT * FROM canal_orders;

SHOW JOBS;

-- Totals that follow each insert, update and delete of a Canal feed. Run it from the root of the repository.
SET 'job.name' = 'OrderTotals';

CREATE TABLE orders (id BIGINT, buyer STRING, status STRING, amount DECIMAL(10, 2))
WITH ('connector' = 'filesystem', 'path' = 'examples/data/canal_orders.json', 'format' = 'canal-json');

SELECT status, COUNT(*) AS orders, CAST(SUM(amount) AS DECIMAL(10, 2)) AS amount FROM orders GROUP BY status;

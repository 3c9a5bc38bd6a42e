-- A window that never fires, because one of its two inputs has no rows. After ten seconds, a warning and the console
-- say so. With the setting that they name, it has output:
--
--   tamias --console -f examples/silent_partner.sql
--   tamias --console -f examples/silent_partner.sql -D table.exec.source.idle-timeout=5s
SET 'job.name' = 'revenue-by-shop';
SET 'execution.checkpointing.interval' = '5 s';

CREATE TABLE web_orders (shop INT, cents INT, placed TIMESTAMP(3), WATERMARK FOR placed AS placed) WITH (
  'connector' = 'datagen', 'rows-per-second' = '20000',
  'fields.shop.min' = '1', 'fields.shop.max' = '3', 'fields.cents.min' = '0', 'fields.cents.max' = '5000'
);

-- The partner is to drop files into this folder.
CREATE TABLE partner_orders WITH (
  'connector' = 'filesystem', 'path' = 'partner/*.csv', 'format' = 'csv', 'source.monitor-interval' = '1 s'
) LIKE web_orders (EXCLUDING OPTIONS);

CREATE TABLE revenue (until TIMESTAMP(3), shop INT, cents BIGINT) WITH ('connector' = 'print');

INSERT INTO revenue
WITH orders AS (SELECT * FROM web_orders UNION ALL SELECT * FROM partner_orders)
SELECT window_end, shop, SUM(CAST(cents AS BIGINT))
FROM TUMBLE(TABLE orders, DESCRIPTOR(placed), INTERVAL '5' SECOND)
GROUP BY window_start, window_end, shop;

-- Revenue by shop in ten-minute windows. Run it from the root of the repository.
SET 'job.name' = 'revenue-by-shop';

CREATE TABLE orders (
  id     INT,
  shop   STRING,
  item   STRING,
  qty    INT,
  price  DECIMAL(6, 2),
  placed TIMESTAMP(0),
  WATERMARK FOR placed AS placed - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'examples/data/orders.csv', 'format' = 'csv');

SELECT window_start, shop, COUNT(*) AS orders, CAST(SUM(qty * price) AS DECIMAL(8, 2)) AS revenue
FROM TUMBLE(TABLE orders, DESCRIPTOR(placed), INTERVAL '10' MINUTE)
GROUP BY window_start, window_end, shop;

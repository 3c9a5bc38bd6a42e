CREATE TABLE customers (id BIGINT PRIMARY KEY, name VARCHAR(100), city VARCHAR(100));

CREATE TABLE ods_orders (
  id BIGINT PRIMARY KEY,
  customer VARCHAR(100),
  city VARCHAR(100),
  status VARCHAR(20),
  amount DECIMAL(10, 2),
  placed_at DATETIME
);

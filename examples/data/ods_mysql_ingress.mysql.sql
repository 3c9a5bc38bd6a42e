-- The table that ods_mysql_ingress.sql reads, and a user who may read it. Choose another password.
CREATE DATABASE shop;
CREATE TABLE shop.orders (id BIGINT PRIMARY KEY, buyer VARCHAR(64), status VARCHAR(16), amount DECIMAL(10, 2));
INSERT INTO shop.orders VALUES (1, 'ann', 'placed', 12.50), (2, 'bo', 'placed', 7.00);

CREATE USER capture IDENTIFIED BY 'Change-me-1';
GRANT SELECT ON shop.* TO capture;
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO capture;

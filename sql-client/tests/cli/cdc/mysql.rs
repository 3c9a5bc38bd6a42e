//! What only MySQL and MariaDB have: their logs' forms, replicas, and the mistakes in their settings.

use tamias_test_support::database::{Engine, PASSWORD, Server, USER};
use tamias_test_support::iceberg::other_engine;
use tamias_test_support::{Running, wait_until};

use super::{Db, assert_fails, changes, start, start_server, start_server_with};

fn columns_are_matched_by_name_across_changes_while_the_job_is_down(engine: Engine) {
    let db = Db::new(engine);
    db.create("orders", "id INT PRIMARY KEY, a INT, b VARCHAR(9) CHARACTER SET gbk");
    db.execute("INSERT INTO orders VALUES (1, 10, '一')");
    let script =
        db.printing("orders", "id INT, a BIGINT, b STRING", &[("table-name", "orders|orders_[0-9]")]);
    let mut job = start(&script);
    job.until_it_says("+I[1, ");
    job.stop();
    db.execute(
        "INSERT INTO orders VALUES (2, 20, '二');
         ALTER TABLE orders ADD x INT FIRST, MODIFY a INT UNSIGNED AFTER b; INSERT INTO orders VALUES (0, 3, '三', 4000000000);
         CREATE TABLE _orders_gho LIKE orders; ALTER TABLE _orders_gho DROP x, MODIFY id INT AFTER a, CONVERT TO CHARACTER SET utf8mb4;
         INSERT INTO _orders_gho (id, a, b) SELECT id, a, b FROM orders;
         RENAME /* gh-ost */ TABLE orders TO _orders_del, _orders_gho TO orders; DROP TABLE _orders_del;
         INSERT INTO orders VALUES ('四', 40, 4);
         CREATE TABLE orders_2 (b TEXT, id INT, a INT); INSERT INTO orders_2 VALUES ('五', 5, 50); DELETE FROM orders_2;
         ALTER TABLE orders MODIFY a INT UNSIGNED FIRST; DELETE FROM orders WHERE id = 1",
    );
    let mut job = start(&script);
    job.until_it_says("-D[1, ");
    assert_eq!(
        changes(&job.stop()),
        [
            "+I[2, 20, 二]",
            "+I[3, 4000000000, 三]",
            "+I[4, 40, 四]",
            "+I[5, 50, 五]",
            "-D[5, 50, 五]",
            "-D[1, 10, 一]"
        ]
    );
}
on_servers!(columns_are_matched_by_name_across_changes_while_the_job_is_down: on_mariadb, on_mysql, on_mysql_5_7);

#[test]
#[ignore = "needs MySQL"]
fn compressed_transactions_and_partial_json_give_whole_rows_on_mysql() {
    let db = Db::new(Engine::MySql);
    db.create("documents", "id INT PRIMARY KEY, fixed JSON, body JSON");
    let padding = "x".repeat(300);
    db.execute(&format!(r#"INSERT INTO documents VALUES (1, '[1]', '{{"a b": [1, 2, 3], "c": {{"d": "old", "gone": 1}}, "pad": "{padding}"}}')"#));
    let mut job = start(&db.printing("documents", "id INT, fixed STRING, body STRING", &[]));
    job.until_it_says("+I[1, ");
    let updates = [
        r#"JSON_SET(body, '$.c.d', 'new', '$."a b"[last]', 9)"#,
        r#"JSON_REMOVE(body, '$."a b"[0]', '$.c.gone')"#,
        r#"JSON_SET(body, '$."a b"[5]', true, '$.c.e', NULL)"#,
    ];
    for update in updates {
        let body = db.execute(&format!(
            "SET binlog_row_value_options = PARTIAL_JSON, binlog_transaction_compression = ON; UPDATE documents SET body = {update}; SELECT body FROM documents"
        ));
        job.until_it_says(&format!("+U[1, [1], {}]", body[0]));
    }
    let events = db
        .execute(&format!(
            "SHOW BINLOG EVENTS IN '{}'",
            db.execute("SHOW BINARY LOG STATUS")[0].split('|').next().unwrap()
        ))
        .concat();
    assert!(events.contains("Transaction_payload") && events.contains("Update_rows_partial"));
}

#[test]
#[ignore = "needs MariaDB"]
fn compressed_events_and_hidden_columns_are_read_on_mariadb() {
    let arguments = "--log-bin=binlog --binlog-format=ROW --server-id=1 --log-bin-compress --log-bin-compress-min-len=10 --default-time-zone=+08:00";
    let db = Db::on(start_server_with(Engine::MariaDb, arguments));
    db.create("notes", "id INT PRIMARY KEY, body TEXT, UNIQUE (body)");
    let mut job = start(&db.printing("notes", "id INT, body STRING", &[]));
    job.until_it_says("has read the snapshot");
    db.execute("ALTER TABLE notes ADD extra INT FIRST; INSERT INTO notes VALUES (0, 1, repeat('ab', 9)); UPDATE notes SET body = 'c'");
    job.until_it_says("+U[1, c]");
    assert_eq!(changes(&job.stop())[..2], ["+I[1, ababababababababab]", "-U[1, ababababababababab]"]);
}

fn a_job_moves_to_a_replica_by_its_gtids(engine: Engine) {
    let mut db = Db::on(start_server(engine));
    // Both servers make the user, so the replica is told to pass over that.
    let replica = Server::start_with(
        engine,
        match engine {
            Engine::MySql => {
                "--log-bin=other --server-id=2 --gtid-mode=ON --enforce-gtid-consistency=ON --replica-skip-errors=1396 --default-time-zone=+08:00"
            }
            _ => {
                "--log-bin=other --server-id=2 --binlog-format=ROW --log-slave-updates --slave-skip-errors=1396 --default-time-zone=+08:00"
            }
        },
    );
    let port = db.server().port;
    replica.execute(None, &match engine {
        Engine::MySql => format!(
            "RESET BINARY LOGS AND GTIDS; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = '{USER}', \
             SOURCE_PASSWORD = '{PASSWORD}', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1; START REPLICA"
        ),
        _ => format!(
            "RESET MASTER; CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = '{USER}', \
             MASTER_PASSWORD = '{PASSWORD}', MASTER_USE_GTID = slave_pos; START SLAVE"
        ),
    });
    db.create("orders", "id INT PRIMARY KEY");
    db.execute("INSERT INTO orders VALUES (1)");
    let mut job = start(&db.printing("orders", "id INT", &[]));
    job.until_it_says("+I[1]");
    db.execute("INSERT INTO orders VALUES (2)");
    job.until_it_says("+I[2]");
    job.stop();
    db.execute("INSERT INTO orders VALUES (3); CREATE DATABASE caught_up");
    wait_until(
        || replica.execute(None, "SHOW DATABASES").contains(&"caught_up".to_owned()),
        || replica.execute(None, "SHOW REPLICA STATUS").concat(),
    );
    db.own = Some(replica);
    db.execute("INSERT INTO orders VALUES (4)");
    let mut job = start(&db.printing("orders", "id INT", &[]));
    job.until_it_says("+I[4]");
    assert_eq!(changes(&job.stop()), ["+I[3]", "+I[4]"]);
}
on_servers!(a_job_moves_to_a_replica_by_its_gtids: on_mariadb, on_mysql);

/// Starts a new file of the log, and purges all before it.
fn purge(db: &Db) {
    db.execute("FLUSH BINARY LOGS");
    let purge = || {
        let files = db.execute("SHOW BINARY LOGS");
        db.execute(&format!("PURGE BINARY LOGS TO '{}'", files.last().unwrap().split('|').next().unwrap()));
        files.len() == 1
    };
    wait_until(purge, String::new);
}

fn an_idle_table_follows_the_log_and_a_purged_one_says_so(engine: Engine) {
    let db = Db::on(start_server(engine));
    db.create("orders", "id INT PRIMARY KEY");
    db.create("busy", "id INT");
    db.execute("INSERT INTO orders VALUES (1)");
    // A change of the second source shows how far the job has come.
    let script = format!(
        "{}{}{}CREATE TABLE shown WITH ('connector' = 'print') AS SELECT id FROM orders UNION ALL SELECT id FROM busy;",
        db.checkpoints(),
        db.source("orders", "id INT", &[]),
        db.source("busy", "id INT", &[])
    );
    let mut job = start(&script);
    job.until_it_has_said("has read the snapshot", 2);
    db.execute("INSERT INTO busy VALUES (10)");
    purge(&db);
    db.execute("INSERT INTO busy VALUES (11)");
    job.until_it_says("+I[11]");
    job.stop();
    db.execute("INSERT INTO orders VALUES (2)");
    let mut job = start(&script);
    job.until_it_says("+I[2]");
    job.stop();
    db.execute("INSERT INTO orders VALUES (3)");
    purge(&db);
    assert_fails(start(&script), &["start the job afresh", "SET GLOBAL", "expire_logs"]);
}
on_servers!(an_idle_table_follows_the_log_and_a_purged_one_says_so: on_mariadb, on_mysql, on_mysql_5_7);

fn a_job_starts_at_the_place_in_the_log_that_it_is_told(engine: Engine) {
    let db = Db::on(start_server(engine));
    db.execute("CREATE TABLE orders (a INT, id INT PRIMARY KEY); INSERT INTO orders VALUES (0, 1); ALTER TABLE orders DROP a");
    let status = db
        .execute(if engine == Engine::MySql { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
        .concat();
    let status: Vec<_> = status.split('|').collect();
    let gtids = db
        .execute(if engine == Engine::MariaDb {
            "SELECT @@gtid_binlog_pos"
        } else {
            "SELECT @@global.gtid_executed"
        })
        .concat();
    db.execute("SET timestamp = 2100000000; INSERT INTO orders VALUES (2)");
    let rows = |options: &[(&str, &str)]| {
        let mut job = start(&format!(
            "{}CREATE TABLE shown WITH ('connector' = 'print') AS SELECT * FROM orders",
            db.source("orders", "id INT", options)
        ));
        job.until_it_says("+I[2]");
        changes(&job.kill()).concat()
    };
    let mode = |mode| ("scan.startup.mode", mode);
    assert_eq!(rows(&[mode("earliest-offset")]), "+I[1]+I[2]");
    assert_eq!(rows(&[mode("timestamp"), ("scan.startup.timestamp-millis", "2100000000000")]), "+I[2]");
    assert_eq!(
        rows(&[
            mode("specific-offset"),
            ("scan.startup.specific-offset.file", status[0]),
            ("scan.startup.specific-offset.pos", status[1])
        ]),
        "+I[2]"
    );
    if engine != Engine::OldMySql {
        assert_eq!(
            rows(&[mode("specific-offset"), ("scan.startup.specific-offset.gtid-set", &gtids)]),
            "+I[2]"
        );
    }
}
on_servers!(a_job_starts_at_the_place_in_the_log_that_it_is_told: on_mariadb, on_mysql, on_mysql_5_7);

fn each_usual_trouble_names_what_mends_it(engine: Engine) {
    let mut db = Db::on(start_server(engine));
    db.create("orders", "id INT PRIMARY KEY, n INT");
    db.execute("INSERT INTO orders VALUES (1, 1)");
    let job = |db: &Db, options: &[(&str, &str)]| {
        start(&format!("{}SELECT * FROM orders", db.source("orders", "id INT, n INT", options)))
    };
    let running = |db: &Db, options: &[(&str, &str)]| {
        let mut job = job(db, options);
        job.until_it_says("has read the snapshot");
        job
    };
    assert_fails(job(&db, &[("server-time-zone", "UTC")]), &["set 'server-time-zone' = '+08:00'"]);
    assert_fails(job(&db, &[("table-name", "order")]), &["no table matches 'order'"]);
    assert_fails(job(&db, &[("password", "wrong")]), &["check `username` and `password`"]);
    assert_fails(job(&db, &[("server-id", "1")]), &["that of the server itself"]);
    let first = running(&db, &[("server-id", "5400")]);
    let _second = running(&db, &[("server-id", "5400-5404")]);
    assert_fails(first, &["the same `server-id`, 5400"]);

    for (name, wrong, right) in
        [("binlog_row_image", "MINIMAL", "FULL"), ("binlog_format", "STATEMENT", "ROW")]
    {
        let mend = format!("SET GLOBAL {name} = '{right}'");
        let before = running(&db, &[]);
        db.execute(&format!(
            "SET {name} = '{wrong}'; UPDATE orders SET n = n + 1; SET GLOBAL {name} = '{wrong}'"
        ));
        assert_fails(before, &[&mend]);
        assert_fails(job(&db, &[]), &[&mend]);
        db.execute(&mend);
    }
    for privilege in ["REPLICATION SLAVE", "REPLICATION CLIENT"] {
        db.execute(&format!("REVOKE {privilege} ON *.* FROM {USER}"));
        assert_fails(job(&db, &[]), &["GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'app'@'%'"]);
        db.execute(&format!("GRANT {privilege} ON *.* TO {USER}"));
    }
    db.execute(&format!("REVOKE SELECT ON {}.* FROM {USER}", db.name));
    assert_fails(job(&db, &[]), &["GRANT SELECT ON `"]);
    let server = db.own.as_mut().unwrap();
    server.arguments = "";
    server.restart();
    assert_fails(job(&db, &[]), &["`log_bin` is OFF"]);
}
on_servers!(each_usual_trouble_names_what_mends_it: on_mariadb, on_mysql, on_mysql_5_7);

#[test]
#[ignore = "needs MySQL and DuckDB"]
fn the_examples_run_on_mysql() {
    // They read the same table, by its name.
    let db = Db::new(Engine::MySql);
    db.execute(include_str!("../../../../examples/data/ods_mysql_ingress.mysql.sql"));
    the_ingress_runs_under_its_name_and_shows_its_progress(&db);
    the_iceberg_table_stays_equal_to_its_source(&db);
}

fn the_ingress_runs_under_its_name_and_shows_its_progress(db: &Db) {
    let console_port = tamias_test_support::free_port();
    let mut command = crate::command(&[
        "--console",
        &format!("-Drest.port={console_port}"),
        "-f",
        "examples/ods_mysql_ingress.sql",
    ]);
    command.envs([("MYSQL_HOST", "127.0.0.1"), ("MYSQL_USER", "capture"), ("MYSQL_PASSWORD", "Change-me-1")]);
    let mut job = Running::start(
        command.env("MYSQL_PORT", db.server().port.to_string()).env("STATE_DIR", db.folder.path()),
    );
    job.until_it_says("job `OdsMysqlIngressStream` has read the snapshot");
    db.execute("UPDATE shop.orders SET status = 'paid' WHERE id = 1");
    job.until_it_says("+U[1, ann, paid, 12.50]");
    job.until(|| {
        let metrics = ureq::get(format!("http://127.0.0.1:{console_port}/metrics"))
            .call()
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap();
        let has = |name: &str, value: &str| {
            metrics.lines().any(|line| line.starts_with(name) && line.ends_with(value))
        };
        has("tamias_source_snapshot_rows_read", " 2")
            && has("tamias_source_snapshot_rows_left", " 0")
            && has("tamias_source_lag_seconds", " 0")
    });
    assert_eq!(changes(&job.stop()).len(), 4);
}

fn the_iceberg_table_stays_equal_to_its_source(db: &Db) {
    let table = db.folder.path().join("warehouse/shop/orders");
    let run_until = |expected: &[&str]| {
        let mut command = crate::command(&["-f", "examples/mysql_to_iceberg.sql"]);
        command.envs([
            ("MYSQL_HOST", "127.0.0.1"),
            ("MYSQL_USER", "capture"),
            ("MYSQL_PASSWORD", "Change-me-1"),
        ]);
        let mut job = Running::start(
            command.env("MYSQL_PORT", db.server().port.to_string()).env("LAKE", db.folder.path()),
        );
        job.until_it_says("job `OrdersToLake` started");
        job.until(|| other_engine(&["duckdb", table.to_str().unwrap()]) == expected);
        job.stop();
    };
    run_until(&["1,ann,paid,12.50", "2,bo,placed,7.00"]);
    db.execute("UPDATE shop.orders SET status = 'sent' WHERE id = 1; DELETE FROM shop.orders WHERE id = 2");
    run_until(&["1,ann,sent,12.50"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn rows_that_are_logged_and_rolled_back_are_taken_back_on_mariadb() {
    let db = Db::new(Engine::MariaDb);
    db.create("orders", "id INT PRIMARY KEY, n INT");
    let mut job = start(&db.printing("orders", "id INT, n INT", &[]));
    job.until_it_says("has read the snapshot");
    db.execute(
        "BEGIN; INSERT INTO orders VALUES (1, 0); SAVEPOINT s; CREATE TEMPORARY TABLE scratch (n INT); \
         INSERT INTO orders VALUES (2, 0); UPDATE orders SET n = 5; ROLLBACK TO s; INSERT INTO orders VALUES (3, 0); COMMIT",
    );
    job.until_it_says("+I[3, 0]");
    assert_eq!(
        changes(&job.stop()).join(" "),
        "+I[1, 0] +I[2, 0] -U[1, 0] +U[1, 5] -U[2, 0] +U[2, 5] -U[2, 5] +U[2, 0] -U[1, 5] +U[1, 0] -D[2, 0] +I[3, 0]"
    );
}

#[test]
#[ignore = "needs MariaDB"]
fn tables_that_cannot_be_read_right_are_refused_on_mariadb() {
    let db = Db::new(Engine::MariaDb);
    db.execute(&format!(
        "CREATE TABLE versioned (id INT PRIMARY KEY) WITH SYSTEM VERSIONING; CREATE TABLE plain (id INT) ENGINE = MyISAM;
         CREATE TABLE partly (id BIGINT PRIMARY KEY, secret BIGINT, amount BIGINT);
         REVOKE ALL ON {0}.* FROM {USER}; GRANT SELECT ON versioned TO {USER}; GRANT SELECT ON plain TO {USER};
         GRANT SELECT (id, amount) ON partly TO {USER}",
        db.name
    ));
    for (table, message) in
        [("versioned", "system-versioned"), ("plain", "ENGINE = InnoDB"), ("partly", "GRANT SELECT ON")]
    {
        assert_fails(
            start(&format!("{}SELECT * FROM {table}", db.source(table, "id BIGINT", &[]))),
            &[message],
        );
    }
}

#[test]
#[ignore = "needs MySQL"]
fn a_job_that_began_in_the_past_follows_later_changes_of_its_tables_on_mysql() {
    let db = Db::new(Engine::MySql);
    for table in ["orders", "other"] {
        db.create(table, "id INT PRIMARY KEY");
    }
    let gtids = db.execute("SELECT @@global.gtid_executed").concat();
    db.execute("INSERT INTO orders VALUES (1)");
    let options = [
        ("scan.startup.mode", "specific-offset"),
        ("scan.startup.specific-offset.gtid-set", &gtids),
        ("table-name", "orders.*"),
    ];
    let script = db.printing("orders", "id INT", &options);
    let mut job = start(&script);
    job.until_it_says("+I[1]");
    db.execute("INSERT INTO orders VALUES (2)");
    job.until_it_says("+I[2]");
    job.stop();
    db.execute("ALTER TABLE orders ADD a INT FIRST; INSERT INTO orders VALUES (0, 3); ALTER TABLE orders ADD b INT FIRST");
    let mut job = start(&script);
    job.until_it_says("+I[3]");
    assert_eq!(changes(&job.stop()), ["+I[3]"]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_table_that_is_rotated_or_added_by_an_edit_gives_its_rows_once_on_mysql() {
    let db = Db::new(Engine::MySql);
    for table in ["orders", "other", "fresh"] {
        db.create(table, "id INT PRIMARY KEY");
    }
    db.execute("INSERT INTO orders VALUES (1); INSERT INTO fresh VALUES (2)");
    let mut job = start(&db.printing("orders", "id INT", &[("table-name", "orders.*")]));
    job.until_it_says("has read the snapshot");
    db.execute("RENAME TABLE orders TO orders_2026, fresh TO orders");
    job.until_it_says("+I[2]");
    assert_eq!(changes(&job.stop()), ["+I[1]", "+I[2]"]);
    db.execute("INSERT INTO other VALUES (3); ALTER TABLE other ADD a INT FIRST");
    let mut job = start(&db.printing("orders", "id INT", &[("table-name", "orders.*|other")]));
    job.until_it_says("+I[3]");
    assert_eq!(changes(&job.stop()), ["+I[3]"]);
}

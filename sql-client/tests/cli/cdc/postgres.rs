//! What only PostgreSQL has: slots, publications, replica identities, partitions and large values.

use tamias_test_support::Running;
use tamias_test_support::database::{Engine, USER};

use super::{Db, assert_fails, changes, start, start_server_with};

/// Whether the test's slot has been confirmed up to `lsn`.
fn is_confirmed(db: &Db, lsn: &str) -> bool {
    db.execute(&format!(
        "SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots WHERE database = current_database()"
    )) == ["t"]
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_slot_follows_checkpoints_even_while_its_tables_are_idle() {
    let db = Db::new(Engine::Postgres);
    db.create("orders", "id INT PRIMARY KEY");
    let script = db.printing("orders", "id INT", &[]);
    let mut job = start(&script.replace("100 ms", "1 h"));
    job.until_it_says("has read the snapshot");
    let first = db.execute("INSERT INTO orders VALUES (1); SELECT pg_current_wal_insert_lsn()").concat();
    job.until_it_says("+I[1]");
    // The job has then reported to the server since it read the row.
    let query = format!(
        "SELECT reply_time FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid WHERE database = '{}'",
        db.name
    );
    let last_report = || db.server().execute(None, &query);
    let before = last_report();
    job.until(|| last_report() != before);
    assert!(!is_confirmed(&db, &first));
    job.kill();

    let mut job = start(&script);
    job.until_it_says("+I[1]");
    let later = db.execute("CREATE TABLE other AS SELECT 1; SELECT pg_current_wal_insert_lsn()").concat();
    job.until(|| is_confirmed(&db, &later));
    job.stop();

    job_has_left_its_slot(&db);
    db.execute("INSERT INTO orders VALUES (2)");
    db.execute(&format!("SELECT pg_replication_slot_advance('{}_orders', pg_current_wal_lsn())", db.name));
    assert_fails(start(&script), &["has been moved on", "start the job afresh"]);
    db.execute(&format!("SELECT pg_drop_replication_slot('{}_orders')", db.name));
    assert_fails(start(&script), &["has gone", "start the job afresh"]);
}

fn job_has_left_its_slot(db: &Db) {
    let is_free =
        || db.execute("SELECT active FROM pg_replication_slots WHERE database = current_database()") == ["f"];
    tamias_test_support::wait_until(is_free, String::new);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partitioned_table_is_one_table() {
    let db = Db::new(Engine::Postgres);
    db.execute(
        "CREATE TABLE orders (id INT, region TEXT, n INT DEFAULT 0, PRIMARY KEY (id, region)) PARTITION BY LIST (region);
         CREATE TABLE orders_eu PARTITION OF orders FOR VALUES IN ('eu');
         CREATE TABLE orders_us (region TEXT NOT NULL, id INT NOT NULL, n INT); ALTER TABLE orders ATTACH PARTITION orders_us FOR VALUES IN ('us');
         INSERT INTO orders VALUES (1, 'eu'), (2, 'us')",
    );
    let script = db.printing(
        "orders",
        "id INT, region STRING, table_name STRING METADATA",
        &[("table-name", "orders.*")],
    );
    assert_fails(start(&script), &[r#"ALTER TABLE "public"."orders_us" REPLICA IDENTITY FULL"#]);
    for table in ["orders", "orders_eu", "orders_us"] {
        db.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL"));
    }
    let mut job = start(&script);
    job.until_it_says("+I[2, ");
    db.execute("UPDATE orders SET region = 'us' WHERE id = 1");
    job.until_it_says("+I[1, us");
    assert_eq!(
        changes(&job.said()),
        ["+I[1, eu, orders]", "+I[2, us, orders]", "-D[1, eu, orders]", "+I[1, us, orders]"]
    );
    db.execute("CREATE TABLE asia PARTITION OF orders FOR VALUES IN ('asia'); INSERT INTO orders (id, region, n) VALUES (3, 'asia', 0)");
    job.until_it_says("the job will fail at an update or a delete in the partition `public.asia`");
    db.execute("DELETE FROM orders WHERE id = 2");
    job.until_it_says("-D[2, us");
    db.execute("DELETE FROM orders WHERE id = 3");
    assert_fails(job, &["does not have the old rows of `public.asia`"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_value_that_an_update_leaves_alone_is_still_there() {
    for (identity, mode) in [("FULL", "all"), ("DEFAULT", "upsert")] {
        let db = Db::new(Engine::Postgres);
        db.execute(&format!(
            "CREATE TABLE notes (id INT PRIMARY KEY, n INT, body TEXT NOT NULL); ALTER TABLE notes REPLICA IDENTITY {identity}, ALTER body SET STORAGE EXTERNAL;
             INSERT INTO notes VALUES (1, 1, repeat('x', 9000))"
        ));
        let source = db.source(
            "notes",
            "id INT PRIMARY KEY NOT ENFORCED, n INT, body STRING NOT NULL",
            &[("changelog-mode", mode)],
        );
        let mut job = start(&format!(
            "{source} CREATE TABLE shown WITH ('connector' = 'print') AS SELECT SUM(n * CHAR_LENGTH(body)) AS total FROM notes"
        ));
        job.until_it_says("+I[9000]");
        db.execute("UPDATE notes SET n = 2");
        job.until_it_says("[18000]");
        db.execute("UPDATE notes SET n = 3, id = 2");
        job.until_it_says("[27000]");
        db.execute("DELETE FROM notes");
        job.until_it_says("-D[27000]");
        db.execute("INSERT INTO notes VALUES (3, 1, repeat('x', 9000)); UPDATE notes SET n = 2; DELETE FROM notes; INSERT INTO notes VALUES (4, 1, 'x')");
        job.until_it_says("[1]");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_an_edit_adds_gets_its_snapshot_through_the_same_slot() {
    let db = Db::new(Engine::Postgres);
    for table in ["orders", "archive"] {
        db.create(table, "name TEXT PRIMARY KEY");
        db.execute(&format!("INSERT INTO {table} VALUES ('{table}')"));
    }
    let mut job = start(&db.printing("orders", "name STRING", &[]));
    job.until_it_says("+I[orders]");
    job.stop();
    let mut job = start(&db.printing("orders", "name STRING", &[("table-name", "(orders|archive)")]));
    job.until_it_says("+I[archive]");
    db.execute("DELETE FROM archive");
    job.until_it_says("-D[archive]");
    assert_eq!(changes(&job.stop()), ["+I[archive]", "-D[archive]"]);

    let mut job = start(&db.printing("orders", "name STRING", &[]));
    job.until_it_says("`public.archive` is no longer selected");
    assert!(!job.stop().contains("--rebuild"));
    assert_fails(
        start(&db.printing("orders", "name STRING", &[("table-name", "(orders|archive)")])),
        &["is selected again"],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_aggregate_needs_a_table_of_its_own_to_get_the_rows_that_have_been_read() {
    let db = Db::new(Engine::Postgres);
    db.create("orders", "id INT PRIMARY KEY");
    db.execute("INSERT INTO orders VALUES (5)");
    let script = |more: &str| {
        let tables =
            db.source("orders", "id INT", &[]) + &db.source("again", "id INT", &[("table-name", "orders")]);
        let sinks = ["shown", "total"].map(|name| {
            format!(
                "CREATE TABLE {name} (n INT) WITH ('connector' = 'print', 'print-identifier' = '{name}');"
            )
        });
        format!(
            "{}{tables}{} EXECUTE STATEMENT SET BEGIN INSERT INTO shown SELECT id FROM orders; {more} END",
            db.checkpoints(),
            sinks.concat()
        )
    };
    let mut job = start(&script(""));
    job.until_it_says("shown> +I[5]");
    job.stop();
    assert_fails(
        start(&script("INSERT INTO total SELECT SUM(id) FROM orders;")),
        &["over a table of another name"],
    );
    let mut job = start(&script("INSERT INTO total SELECT SUM(id) FROM again;"));
    job.until_it_says("total> +I[5]");
    assert!(!job.stop().contains("misses the rows"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_lets_the_server_shut_down_before_its_position_is_confirmed() {
    let mut db = Db::on(start_server_with(Engine::Postgres, "-c wal_level=logical"));
    db.create("orders", "id INT PRIMARY KEY");
    let mut job = start(&db.printing("orders", "id INT", &[]).replace("100 ms", "1 h"));
    job.until_it_says("has read the snapshot");
    db.execute("INSERT INTO orders VALUES (1)");
    job.until_it_says("+I[1]");
    let pid_file = db.server().file("data/postmaster.pid");
    let pid = std::fs::read_to_string(&pid_file).unwrap().lines().next().unwrap().to_owned();
    assert!(
        std::process::Command::new("sh").args(["-c", "kill -s INT $0", &pid]).status().unwrap().success()
    );
    job.until(|| !pid_file.exists());
    db.own.as_mut().unwrap().restart();
    db.execute("INSERT INTO orders VALUES (2)");
    job.until_it_says("+I[2]");
    assert_eq!(changes(&job.stop()), ["+I[1]", "+I[2]"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_usual_trouble_names_what_mends_it() {
    let mut db = Db::on(start_server_with(Engine::Postgres, ""));
    db.execute("CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1)");
    let job = |db: &Db, options: &[(&str, &str)]| {
        start(&format!("{}SELECT * FROM orders", db.source("orders", "id INT", options)))
    };
    assert_fails(job(&db, &[]), &["ALTER SYSTEM SET wal_level = logical"]);
    let server = db.own.as_mut().unwrap();
    server.arguments = "-c wal_level=logical";
    server.restart();
    let administer = |sql: &str| db.server().execute(None, sql);
    assert_fails(job(&db, &[]), &[r#"ALTER TABLE "public"."orders" REPLICA IDENTITY FULL"#]);
    db.execute("ALTER TABLE orders REPLICA IDENTITY FULL");
    assert_fails(job(&db, &[("password", "wrong")]), &["check `username`, `password` and `database-name`"]);
    assert_fails(job(&db, &[("table-name", "order")]), &["no table matches 'order'"]);
    administer(&format!("ALTER ROLE {USER} NOREPLICATION"));
    assert_fails(job(&db, &[]), &[r#"ALTER ROLE "app" REPLICATION"#]);
    administer(&format!("ALTER ROLE {USER} REPLICATION; CREATE USER reader REPLICATION PASSWORD 'x'"));

    let as_reader = [("username", "reader"), ("password", "x")];
    assert_fails(job(&db, &as_reader), &["as an administrator, run CREATE PUBLICATION"]);
    db.execute(
        "CREATE PUBLICATION dbz_publication FOR TABLE orders WITH (publish = 'insert, update, delete')",
    );
    assert_fails(job(&db, &[]), &["SET (publish = 'insert, update, delete, truncate')"]);
    db.execute("ALTER PUBLICATION dbz_publication SET (publish = 'insert, update, delete, truncate')");
    assert_fails(job(&db, &as_reader), &[r#"GRANT SELECT ON "public"."orders" TO "reader""#]);
    db.execute("SELECT pg_create_logical_replication_slot('foreign', 'test_decoding')");
    assert_fails(
        job(&db, &[("slot.name", "foreign")]),
        &["test_decoding", "SELECT pg_drop_replication_slot('foreign')"],
    );

    let mut first = job(&db, &[("debezium.database.sslmode", "require")]);
    first.until_it_says("has read the snapshot");
    assert_fails(job(&db, &[]), &["is in use", "SELECT pg_terminate_backend("]);
    db.execute("ALTER TABLE orders REPLICA IDENTITY DEFAULT; DELETE FROM orders");
    assert_fails(first, &["REPLICA IDENTITY FULL", "then start the job afresh"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tables_that_are_made_renamed_or_replaced_are_found_in_the_catalog() {
    let db = Db::new(Engine::Postgres);
    let create = |table: &str, id| {
        db.execute(&format!("CREATE TABLE {table} (id INT PRIMARY KEY); ALTER TABLE {table} REPLICA IDENTITY FULL; INSERT INTO {table} VALUES ({id})"));
    };
    create("orders", 1);
    let script =
        |options: &[_]| db.printing("orders", "id INT", &[&[("table-name", "orders.*")], options].concat());
    let mut job = start(&script(&[]));
    job.until_it_says("+I[1]");
    create("orders_b", 2);
    job.until_it_says("+I[2]");
    assert_eq!(changes(&job.stop()), ["+I[1]", "+I[2]"]);

    db.execute("INSERT INTO orders VALUES (3); ALTER TABLE orders RENAME TO orders_a; INSERT INTO orders_a VALUES (4)");
    create("orders", 5);
    let mut job = start(&script(&[]));
    job.until_it_says("+I[5]");
    assert_eq!(changes(&job.stop()), ["+I[3]", "+I[4]", "+I[5]"]);

    db.execute("DROP TABLE orders_b");
    create("orders_b", 6);
    assert_fails(start(&script(&[])), &["`public.orders_b` has been replaced", "ignore-truncate"]);
    let mut job = start(&script(&[("ignore-truncate", "true")]));
    job.until_it_says("+I[6]");
    assert_eq!(changes(&job.stop()), ["+I[6]"]);

    db.execute(&format!("ALTER PUBLICATION {}_orders DROP TABLE orders_a", db.name));
    assert_fails(start(&script(&[])), &["`public.orders_a` has been taken out of the publication"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_that_has_gone_back_in_time_is_refused() {
    let mut db = Db::on(start_server_with(Engine::Postgres, "-c wal_level=logical"));
    db.create("orders", "id INT PRIMARY KEY");
    let script = db.printing("orders", "id INT", &[]);
    let mut job = start(&script);
    job.until_it_says("has read the snapshot");
    job.stop();
    let data = db.server().file("data");
    let backup = db.server().file("backup");
    db.own.as_mut().unwrap().stop();
    assert!(std::process::Command::new("cp").arg("-a").args([&data, &backup]).status().unwrap().success());
    db.own.as_mut().unwrap().restart();
    db.execute("CREATE TABLE filler AS SELECT generate_series(1, 50000); INSERT INTO orders VALUES (1)");
    let mut job = start(&script);
    job.until_it_says("+I[1]");
    job.stop();
    db.own.as_mut().unwrap().stop();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(backup, data).unwrap();
    db.own.as_mut().unwrap().restart();
    assert_fails(start(&script), &["the server lacks the last of that"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_visible() {
    // Only a session that asks for it waits for the standby, which never comes.
    let arguments = "-c wal_level=logical -c synchronous_standby_names=absent -c synchronous_commit=local";
    let db = Db::on(start_server_with(Engine::Postgres, arguments));
    db.create("orders", "id INT PRIMARY KEY, n INT, filler TEXT");
    db.execute("INSERT INTO orders SELECT id, 0, repeat('x', 1000) FROM generate_series(1, 1000) AS id");
    let script = db.printing(
        "orders",
        "id INT, n INT, filler STRING",
        &[("scan.incremental.snapshot.chunk.size", "10")],
    );
    let mut job = Running::start_with_output_unread(&mut crate::command(&["-e", &script]));
    let mut lines = job.output_lines().filter(|line| line.starts_with("+I["));
    lines.next().unwrap();
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    std::thread::scope(|scope| {
        scope.spawn(|| db.execute("SET synchronous_commit = on; UPDATE orders SET n = 1 WHERE id = 1000"));
        job.until(|| db.execute(&format!("SELECT count(*) {waiting}")) == ["1"]);
        job.signal("TERM");
        assert!(lines.count() < 900);
        job = start(&script);
        job.until_it_says("the snapshot of `public.orders` waits for the transaction");
        db.execute(&format!("SELECT pg_cancel_backend(pid) {waiting}"));
    });
    job.until_it_says("+I[1000, 1, ");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_without_a_snapshot_gets_all_rows_of_a_new_table_and_none_of_one_that_has_left() {
    let db = Db::new(Engine::Postgres);
    db.create("orders", "id INT PRIMARY KEY");
    let mut job = start(&db.printing(
        "orders",
        "id INT",
        &[("table-name", "orders.*"), ("scan.startup.mode", "latest-offset")],
    ));
    db.until_started(&mut job);
    db.execute(
        "CREATE TABLE orders_b (id INT PRIMARY KEY); ALTER TABLE orders_b REPLICA IDENTITY FULL; INSERT INTO orders_b VALUES (1); \
         ALTER TABLE orders RENAME TO archive",
    );
    job.until_it_says("+I[1]");
    db.execute("INSERT INTO archive VALUES (2); TRUNCATE archive; INSERT INTO orders_b VALUES (3)");
    job.until_it_says("+I[3]");
    assert_eq!(changes(&job.stop()), ["+I[1]", "+I[3]"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_detached_partition_is_not_read_twice() {
    let db = Db::new(Engine::Postgres);
    db.execute(
        "CREATE TABLE orders (id INT PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE orders_a PARTITION OF orders DEFAULT; \
         ALTER TABLE orders REPLICA IDENTITY FULL; ALTER TABLE orders_a REPLICA IDENTITY FULL; INSERT INTO orders VALUES (1)",
    );
    let mut job = start(&db.printing("orders", "id INT", &[("table-name", "orders.*")]));
    job.until_it_says("+I[1]");
    db.execute("ALTER TABLE orders DETACH PARTITION orders_a; CREATE TABLE b PARTITION OF orders DEFAULT");
    job.until_it_says("has been detached");
    db.execute("INSERT INTO orders_a VALUES (2); INSERT INTO orders VALUES (3)");
    job.until_it_says("+I[3]");
    assert_eq!(changes(&job.stop()), ["+I[1]", "+I[2]", "+I[3]"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_may_be_renamed_in_the_middle_of_its_snapshot() {
    let db = Db::new(Engine::Postgres);
    db.create("orders", "id INT PRIMARY KEY, filler TEXT");
    db.execute("INSERT INTO orders SELECT id, repeat('x', 1000) FROM generate_series(1, 500) AS id");
    let options = [("table-name", "orders.*"), ("scan.incremental.snapshot.chunk.size", "10")];
    let mut job = Running::start_with_output_unread(&mut crate::command(&[
        "-e",
        &db.printing("orders", "id INT, filler STRING", &options),
    ]));
    let mut lines = job.output_lines().filter(|line| line.starts_with("+I["));
    lines.next().unwrap();
    db.execute("ALTER TABLE orders RENAME TO orders_a");
    for id in 2..=500 {
        assert!(lines.next().is_some_and(|line| line.starts_with(&format!("+I[{id}, "))), "{}", job.said());
    }
}

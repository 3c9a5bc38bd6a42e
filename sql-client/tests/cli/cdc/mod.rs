//! The `mysql-cdc` and `postgres-cdc` sources, against real servers.
#![cfg(unix)]

/// Runs a function of an [`Engine`] as one test for each of the listed servers.
macro_rules! on_servers {
    ($test:ident: $($server:ident),+) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs a database server"]
                fn $server() {
                    super::$test(crate::cdc::engine_of(stringify!($server)));
                }
            )+
        }
    };
    ($test:ident) => {
        on_servers!($test: on_postgres, on_mariadb, on_mysql, on_mysql_5_7);
    };
}

mod crashes;
mod keys;
mod mysql;
mod options;
mod postgres;
mod values;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tamias_test_support::Running;
use tamias_test_support::database::{Engine, PASSWORD, Server, USER};
use tempfile::TempDir;

use super::command;

fn engine_of(test: &str) -> Engine {
    match test {
        "on_postgres" => Engine::Postgres,
        "on_mariadb" => Engine::MariaDb,
        "on_mysql" => Engine::MySql,
        _ => Engine::OldMySql,
    }
}

/// A server whose log [`USER`] may read. The current MySQL has GTIDs, and 5.7 has none. All but PostgreSQL are in China.
fn start_server(engine: Engine) -> Server {
    start_server_with(
        engine,
        match engine {
            Engine::Postgres => "-c wal_level=logical -c max_replication_slots=50 -c max_wal_senders=50",
            Engine::MySql => {
                "--log-bin=binlog --sync-binlog=0 --default-time-zone=+08:00 --gtid-mode=ON --enforce-gtid-consistency=ON"
            }
            _ => {
                "--log-bin=binlog --sync-binlog=0 --default-time-zone=+08:00 --binlog-format=ROW --server-id=1"
            }
        },
    )
}

fn start_server_with(engine: Engine, arguments: &'static str) -> Server {
    let server = Server::start_with(engine, arguments);
    server.execute(
        None,
        &match engine {
            Engine::Postgres => format!("ALTER ROLE {USER} REPLICATION"),
            _ => format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {USER}"),
        },
    );
    server
}

/// An empty database of a test's own, and a folder for its job's checkpoints.
struct Db {
    shared: Option<&'static Server>,
    own: Option<Server>,
    name: String,
    folder: TempDir,
}

impl Db {
    fn new(engine: Engine) -> Self {
        static SERVERS: [OnceLock<Server>; 4] = [const { OnceLock::new() }; 4];
        let server = SERVERS[engine as usize].get_or_init(|| start_server(engine));
        Self {
            name: server.create_database(),
            shared: Some(server),
            own: None,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// On a server that the test may stop or change.
    fn on(server: Server) -> Self {
        Self {
            name: server.create_database(),
            shared: None,
            own: Some(server),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn server(&self) -> &Server {
        self.own.as_ref().or(self.shared).unwrap()
    }

    fn is_postgres(&self) -> bool {
        self.server().engine == Engine::Postgres
    }

    fn execute(&self, sql: &str) -> Vec<String> {
        self.server().execute(Some(&self.name), sql)
    }

    /// Makes a table whose old rows are in the log.
    fn create(&self, table: &str, columns: &str) {
        self.execute(&format!("CREATE TABLE {table} ({columns})"));
        if self.is_postgres() {
            self.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL"));
        }
    }

    /// The DDL of a source for the table of the same name. Each of the `options` replaces the usual one with its key.
    fn source(&self, table: &str, columns: &str, options: &[(&str, &str)]) -> String {
        let port = self.server().port.to_string();
        let slot = format!("{}_{table}", self.name);
        let mut all = BTreeMap::from([
            ("hostname", "127.0.0.1"),
            ("port", &port),
            ("username", USER),
            ("password", PASSWORD),
            ("database-name", &self.name),
            ("table-name", table),
        ]);
        if self.is_postgres() {
            all.extend([
                ("connector", "postgres-cdc"),
                ("schema-name", "public"),
                ("slot.name", &slot),
                ("decoding.plugin.name", "pgoutput"),
            ]);
        } else {
            all.extend([("connector", "mysql-cdc"), ("server-time-zone", "Asia/Shanghai")]);
        }
        all.extend(options.iter().copied());
        let all: Vec<_> = all.iter().map(|(key, value)| format!("'{key}' = '{value}'")).collect();
        let columns = if columns.is_empty() { String::new() } else { format!("({columns})") };
        format!("CREATE TABLE {table} {columns} WITH ({});\n", all.join(", "))
    }

    /// The settings of a job that resumes when it is run again.
    fn checkpoints(&self) -> String {
        format!(
            "SET 'job.name' = 'capture'; SET 'execution.checkpointing.interval' = '100 ms'; SET 'execution.checkpointing.dir' = '{}';\n",
            self.folder.path().join("checkpoints").display()
        )
    }

    /// A script that prints all changes of a table, and resumes.
    fn printing(&self, table: &str, columns: &str, options: &[(&str, &str)]) -> String {
        let source = self.source(table, columns, options);
        format!(
            "{}{source}CREATE TABLE shown WITH ('connector' = 'print') AS SELECT * FROM {table};",
            self.checkpoints()
        )
    }

    /// Waits until the job has found its position and taken its first checkpoint.
    fn until_started(&self, job: &mut Running) {
        let has_checkpoint = |folder: std::fs::DirEntry| {
            std::fs::read_dir(folder.path())
                .into_iter()
                .flatten()
                .flatten()
                .any(|file| file.file_name().to_string_lossy().starts_with("chk"))
        };
        job.until(|| {
            std::fs::read_dir(self.folder.path().join("checkpoints"))
                .into_iter()
                .flatten()
                .flatten()
                .any(has_checkpoint)
        });
    }
}

fn start(script: &str) -> Running {
    Running::start(command(&["-e", script]).env("TZ", "UTC"))
}

/// The rows among all that a job has said.
fn changes(said: &str) -> Vec<&str> {
    said.lines()
        .filter(|line| ["+I[", "-U[", "+U[", "-D["].iter().any(|kind| line.starts_with(kind)))
        .collect()
}

/// Asserts that the script fails, and says each of the `texts`.
#[track_caller]
fn assert_fails(job: Running, texts: &[&str]) {
    let (status, said) = job.finish();
    assert!(status == Some(1) && texts.iter().all(|text| said.contains(text)), "{said}");
}

fn a_table_gives_its_rows_and_then_each_change_once(engine: Engine) {
    let db = Db::new(engine);
    db.create("orders", "id INT PRIMARY KEY, unread INT, status VARCHAR(10)");
    db.execute("INSERT INTO orders VALUES (1, 0, 'placed'), (2, 0, NULL)");
    let columns = "STATUS STRING, id INT, kind STRING METADATA FROM 'row_kind', origin STRING METADATA FROM 'table_name', \
        op_ts TIMESTAMP_LTZ(3) METADATA, PRIMARY KEY (id) NOT ENFORCED";
    let source = db.source("orders", columns, &[]);
    let script = format!(
        "{}{source}CREATE TABLE shown WITH ('connector' = 'print') AS SELECT id, STATUS, kind, origin, YEAR(op_ts) > 1970 AS is_logged FROM orders;",
        db.checkpoints()
    );
    let mut job = start(&script);
    job.until_it_says("+I[2, ");
    db.execute("UPDATE orders SET status = 'paid' WHERE id = 1");
    job.until_it_says("+U[1, ");
    let first = job.stop();
    db.execute("UPDATE orders SET id = 3 WHERE id = 2; DELETE FROM orders WHERE id = 1");
    let mut job = start(&script);
    job.until_it_says("-D[1, ");
    assert_eq!(
        changes(&(first + &job.stop())),
        [
            "+I[1, placed, +I, orders, false]",
            "+I[2, null, +I, orders, false]",
            "-U[1, placed, -U, orders, true]",
            "+U[1, paid, +U, orders, true]",
            "-D[2, null, -D, orders, true]",
            "+I[3, null, +I, orders, true]",
            "-D[1, paid, -D, orders, true]",
        ]
    );
}
on_servers!(a_table_gives_its_rows_and_then_each_change_once);

fn one_connection_to_the_log_serves_all_tables_without_checkpoints(engine: Engine) {
    let db = Db::on(start_server(engine));
    for table in ["orders_1", "orders_2", "orders_x", "shops"] {
        db.create(table, "id INT PRIMARY KEY, name VARCHAR(10)");
        db.execute(&format!("INSERT INTO {table} VALUES (1, '{table}')"));
    }
    let columns = "id INT, name STRING";
    let mut job = start(&format!(
        "{}{}CREATE TABLE shown WITH ('connector' = 'print') AS SELECT o.name, s.name AS shop FROM orders o JOIN shops s ON o.id = s.id;",
        db.source("orders", columns, &[("table-name", "orders_[0-9]+")]),
        db.source("shops", columns, &[])
    ));
    job.until_it_has_said("+I[", 2);
    db.execute("INSERT INTO orders_x VALUES (2, 'other'); INSERT INTO orders_2 VALUES (2, 'new'); INSERT INTO shops VALUES (2, 'new')");
    job.until_it_says("+I[new, new]");
    let connections = match engine {
        Engine::Postgres => "SELECT count(*) FROM pg_stat_replication",
        _ => "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'",
    };
    assert_eq!(db.server().execute(None, connections), ["1"]);
    let said = job.kill();
    assert_eq!(changes(&said).len(), 3, "{said}");
}
on_servers!(one_connection_to_the_log_serves_all_tables_without_checkpoints: on_postgres, on_mysql);

fn truncate_fails_the_job_until_it_is_told_to_go_on(engine: Engine) {
    let db = Db::new(engine);
    db.create("orders", "id INT PRIMARY KEY");
    db.execute("INSERT INTO orders VALUES (1)");
    let mut job = start(&db.printing("orders", "id INT", &[]));
    job.until_it_says("+I[1]");
    job.stop();
    db.execute("TRUNCATE orders; INSERT INTO orders VALUES (2)");
    assert_fails(
        start(&db.printing("orders", "id INT", &[])),
        &["was emptied by TRUNCATE", "'ignore-truncate' = 'true'"],
    );
    let mut job = start(&db.printing("orders", "id INT", &[("ignore-truncate", "true")]));
    job.until_it_says("+I[2]");
    assert!(job.stop().contains("Its old rows stay"));
}
on_servers!(truncate_fails_the_job_until_it_is_told_to_go_on);

fn a_column_that_goes_or_does_not_fit_is_never_passed_over(engine: Engine) {
    let db = Db::new(engine);
    db.create("orders", "id INT PRIMARY KEY, amount BIGINT, note VARCHAR(9)");
    db.execute("INSERT INTO orders VALUES (1, 5, 'a')");
    let script = |options| {
        let source =
            db.source("orders", "id INT, amount INT, note STRING, PRIMARY KEY (id) NOT ENFORCED", options);
        format!(
            "{}{source}CREATE TABLE shown WITH ('connector' = 'print') AS SELECT SUM(amount) AS total FROM orders;",
            db.checkpoints()
        )
    };
    let mut job = start(&script(&[]));
    job.until_it_says("+I[5]");
    db.execute("ALTER TABLE orders DROP COLUMN note; INSERT INTO orders VALUES (2, 1)");
    job.until_it_says("+U[6]");
    db.execute("INSERT INTO orders VALUES (3, 12345678901)");
    assert_fails(job, &["12345678901", "is out of range for INT", "`amount`", "ignore-parse-errors"]);
    db.execute("INSERT INTO orders VALUES (4, 1)");
    let mut job = start(&script(&[("ignore-parse-errors", "true")]));
    job.until_it_says("+U[7]");
    db.execute("ALTER TABLE orders DROP COLUMN amount; DELETE FROM orders WHERE id = 1");
    assert_fails(job, &["no longer has the column `amount`"]);
}
on_servers!(a_column_that_goes_or_does_not_fit_is_never_passed_over: on_postgres, on_mysql);

fn the_other_ways_to_start_take_no_snapshot_or_only_that(engine: Engine) {
    let db = Db::new(engine);
    db.create("orders", "id INT PRIMARY KEY");
    db.execute("INSERT INTO orders VALUES (1), (2), (3)");
    let source = db.source(
        "orders",
        "id INT",
        &[("scan.startup.mode", "snapshot"), ("scan.incremental.snapshot.chunk.size", "2")],
    );
    let (status, out, err) = super::tamias(&[
        "--output",
        "csv",
        "-e",
        &format!("SET 'execution.runtime-mode' = 'batch'; {source} SELECT SUM(id) AS n FROM orders"),
    ]);
    assert_eq!((status, out.as_str()), (0, "n\n6\n"), "{err}");

    let options =
        [("scan.startup.mode", "latest-offset"), ("scan.read-changelog-as-append-only.enabled", "true")];
    let mut job = start(&db.printing("orders", "id INT, row_kind STRING METADATA", &options));
    db.until_started(&mut job);
    db.execute("DELETE FROM orders WHERE id = 2");
    job.until_it_says("+I[2, -D]");
    assert_eq!(changes(&job.stop()).len(), 1);
}
on_servers!(the_other_ways_to_start_take_no_snapshot_or_only_that);

fn a_stop_inside_a_large_transaction_repeats_and_loses_nothing(engine: Engine) {
    let db = Db::new(engine);
    db.create("numbers", "n INT PRIMARY KEY");
    db.create("earlier", "n INT PRIMARY KEY");
    db.execute("CREATE TABLE digits (d INT); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9); INSERT INTO numbers VALUES (-1)");
    let script = db.printing("numbers", "n INT", &[]);
    let mut job = start(&script);
    job.until_it_says("+I[-1]");
    job.stop();
    db.execute("BEGIN; INSERT INTO earlier SELECT -10 - d FROM digits; INSERT INTO numbers SELECT a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d FROM digits a, digits b, digits c, digits d, digits e; COMMIT");
    db.execute("INSERT INTO numbers VALUES (-2)");
    // The job is held up by its output, which is not read beyond the first line until it has been told to stop.
    let mut job = Running::start_with_output_unread(&mut command(&["-e", &script]));
    let mut lines = job.output_lines().filter(|line| line.starts_with("+I["));
    let mut rows = vec![lines.next().unwrap()];
    job.signal("TERM");
    rows.extend(lines);
    assert_eq!(job.wait(), Some(0));
    assert!(rows.len() < 100_000);
    // An edit adds the table that the transaction has changed first.
    let mut job = start(&db.printing("numbers", "n INT", &[("table-name", "numbers|earlier")]));
    job.until_it_says("+I[-2]");
    job.until_it_says("has read the snapshot");
    job.until_it_has_said("+I[-1", 10);
    rows.extend(changes(&job.kill()).into_iter().map(str::to_owned));
    assert_eq!(
        (rows.len(), rows.iter().collect::<std::collections::BTreeSet<_>>().len()),
        (100_011, 100_011)
    );
}
on_servers!(a_stop_inside_a_large_transaction_repeats_and_loses_nothing: on_postgres, on_mariadb, on_mysql);

//! The `jdbc` connector, against real databases. What Tamias writes is read back with each database's own client.
#![cfg(unix)]

/// Runs a function of a [`Db`] as one test for each database, or for each that has a server of a current version.
macro_rules! on_each_database {
    ($test:ident) => {
        on_each_database!(
            $test,
            Db::new,
            #[test]
            fn on_sqlite() {
                super::$test(Db::sqlite());
            },
            #[test]
            #[ignore = "needs MySQL 5.7"]
            fn on_mysql_5_7() {
                super::$test(Db::new(Engine::OldMySql));
            }
        );
    };
    ($test:ident, $make:path $(, $more:item)*) => {
        mod $test {
            use crate::jdbc::{Db, Engine};

            $($more)*

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$test($make(Engine::Postgres));
            }

            #[test]
            #[ignore = "needs MariaDB"]
            fn on_mariadb() {
                super::$test($make(Engine::MariaDb));
            }

            #[test]
            #[ignore = "needs MySQL"]
            fn on_mysql() {
                super::$test($make(Engine::MySql));
            }
        }
    };
}

/// Runs a function of a [`Db`] as one test for MariaDB and for each version of MySQL.
macro_rules! on_each_mysql {
    ($test:ident) => {
        mod $test {
            use crate::jdbc::{Db, Engine};

            #[test]
            #[ignore = "needs MariaDB"]
            fn on_mariadb() {
                super::$test(Db::new(Engine::MariaDb));
            }

            #[test]
            #[ignore = "needs MySQL"]
            fn on_mysql() {
                super::$test(Db::new(Engine::MySql));
            }

            #[test]
            #[ignore = "needs MySQL 5.7"]
            fn on_mysql_5_7() {
                super::$test(Db::new(Engine::OldMySql));
            }
        }
    };
}

mod catalog;
mod connecting;
mod faults;
mod hosts;
mod mysql;
mod reading;
mod secrets;
mod types;
mod writing;

use rusqlite::types::ValueRef;
use tamias_test_support::database::{Engine, PASSWORD, Server, USER};
use tempfile::TempDir;

use super::tamias;

/// An empty database of a test's own.
struct Db {
    host: Host,
    name: String,
    /// For the test's files.
    folder: TempDir,
}

enum Host {
    Shared(&'static Server),
    Own(Server),
    File(rusqlite::Connection),
}

impl Db {
    fn new(engine: Engine) -> Self {
        let server = Server::shared(engine);
        Self {
            name: server.create_database(),
            host: Host::Shared(server),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// On a server that the test may stop.
    fn alone(engine: Engine) -> Self {
        let server = Server::start(engine);
        Self { name: server.create_database(), host: Host::Own(server), folder: tempfile::tempdir().unwrap() }
    }

    fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let name = folder.path().join("shop.db").display().to_string();
        Self { host: Host::File(rusqlite::Connection::open(&name).unwrap()), name, folder }
    }

    fn server(&self) -> Option<&Server> {
        match &self.host {
            Host::Shared(server) => Some(server),
            Host::Own(server) => Some(server),
            Host::File(_) => None,
        }
    }

    fn own_server(&mut self) -> &mut Server {
        let Host::Own(server) = &mut self.host else { panic!("other tests use this server") };
        server
    }

    fn engine(&self) -> Option<Engine> {
        self.server().map(|server| server.engine)
    }

    /// The one of three that is for this kind of database.
    fn pick<T>(&self, postgres: T, mysql: T, sqlite: T) -> T {
        match self.engine() {
            Some(Engine::Postgres) => postgres,
            Some(_) => mysql,
            None => sqlite,
        }
    }

    fn url(&self) -> String {
        self.server().map_or_else(|| format!("jdbc:sqlite:{}", self.name), |server| server.url(&self.name))
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Declares the database's table `name` under that name. An option in `more` replaces an earlier one.
    fn table(&self, name: &str, columns: &str, more: &str) -> String {
        let login = self.server().map(|_| format!(", 'username' = '{USER}', 'password' = '{PASSWORD}'"));
        let (url, login, comma) =
            (self.url(), login.unwrap_or_default(), if more.is_empty() { "" } else { "," });
        format!(
            "CREATE TABLE {name} ({columns}) WITH ('connector' = 'jdbc', 'url' = '{url}', 'table-name' = '{name}'{login}{comma} {more});"
        )
    }

    /// The rows of the last of the statements, as [`Server::execute`] gives them.
    fn execute(&self, sql: &str) -> Vec<String> {
        let Host::File(file) = &self.host else {
            return self.server().unwrap().execute(Some(&self.name), sql);
        };
        if !sql.starts_with("SELECT") {
            return file.execute_batch(sql).map(|()| Vec::new()).unwrap();
        }
        let text = |value: ValueRef<'_>| match value {
            ValueRef::Null => "NULL".to_owned(),
            ValueRef::Integer(value) => value.to_string(),
            ValueRef::Real(value) => value.to_string(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        };
        let mut statement = file.prepare(sql).unwrap();
        let (columns, mut rows, mut all) = (statement.column_count(), statement.raw_query(), Vec::new());
        while let Some(row) = rows.next().unwrap() {
            let values: Vec<String> = (0..columns).map(|index| text(row.get_ref_unwrap(index))).collect();
            all.push(values.join("|"));
        }
        all
    }
}

/// A table `numbers` with the `id`s from one to `count`.
fn numbers(count: usize) -> String {
    format!(
        "CREATE TABLE numbers (id INT, pt AS PROCTIME()) WITH ('connector' = 'datagen', 'rows-per-second' = '100000000',
           'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '{count}');"
    )
}

/// Runs a script whose only query comes last, and returns its rows in the form of [`Db::execute`], sorted.
fn run(sql: &str) -> Vec<String> {
    let (status, out, err) =
        tamias(&["--output", "jsonl", "-Dtable.dml-sync=true", "-Dtable.local-time-zone=UTC", "-e", sql]);
    assert_eq!(status, 0, "{sql}\n{err}");
    let row = |line: &str| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let values = line["values"].as_array()?.iter().map(|value| value.as_str().unwrap_or("NULL"));
        Some(values.collect::<Vec<_>>().join("|"))
    };
    let mut rows: Vec<String> = out.lines().rev().map_while(row).collect();
    rows.sort();
    rows
}

/// Runs a script that must fail with all of `words`, and without a password.
#[track_caller]
fn fails(sql: &str, words: &[&str]) {
    let (status, _, err) = tamias(&["-Dtable.dml-sync=true", "-e", sql]);
    let has_words = words.iter().all(|word| err.contains(word));
    assert!(
        status == 1 && has_words && !err.contains(PASSWORD) && !err.contains("panicked"),
        "{words:?}\n{err}"
    );
}

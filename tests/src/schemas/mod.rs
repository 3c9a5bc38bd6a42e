//! Tables that take their columns from their files. Those in databases and in Kafka are the command line's tests.

mod declarations;
mod formats;
mod resuming;

use std::fs;

use itertools::Itertools;
use tamias_table_api::TableEnvironment;
use tempfile::TempDir;

use crate::support::{run, session};

/// A temporary folder, whose table is in the folder `t`.
struct Site(TempDir);

impl Site {
    fn new(files: &[(&str, &str)]) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            site.put(name, text);
        }
        site
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn put(&self, name: &str, text: &str) {
        let path = self.0.path().join("t").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The `WITH` clause of the table. `more` starts with a comma.
    fn with(&self, format: &str, more: &str) -> String {
        format!(
            "WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = '{format}' {more})",
            self.path("t")
        )
    }

    /// A session in which the table is `t`, and declares nothing.
    fn session(&self, format: &str, more: &str) -> TableEnvironment {
        let tables = session(&[]);
        run(&tables, &format!("CREATE TABLE t {}", self.with(format, more))).unwrap();
        tables
    }
}

/// The columns of a table, as in `id INT, name STRING`. Those of the primary key have a `*`.
fn columns(tables: &TableEnvironment, name: &str) -> String {
    let rows = run(tables, &format!("DESCRIBE {name}")).unwrap().rows().map(Result::unwrap);
    let mut columns = rows.map(|row| {
        let star = if row.text(3).is_some() { "*" } else { "" };
        format!("{star}{} {}", row.text(0).unwrap(), row.text(1).unwrap())
    });
    columns.join(", ")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} should be in: {text}");
}

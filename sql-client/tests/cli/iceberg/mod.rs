//! Iceberg tables, in a `hadoop` catalog in a folder unless a test says otherwise.

mod crashes;
mod ddl;
mod maintenance;
mod other_engines;
mod reading;
mod rest;
mod resuming;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tamias_test_support::Running;
use tempfile::TempDir;

use super::finish;

const CHECKPOINTS: &str =
    "SET 'execution.checkpointing.dir' = 'checkpoints'; SET 'execution.checkpointing.interval' = '20 ms';";
const BATCH: &str = "SET 'execution.runtime-mode' = 'batch';";
const WATCHED: &str = "/*+ OPTIONS('source.monitor-interval' = '10 ms') */";
const UPSERT: &str = "'write.upsert.enabled' = 'true'";
const MAINTAINED: &str = "'tamias.maintenance.enabled' = 'true'";

/// A working folder, and a catalog `lake` whose database `db` is in use.
struct Lake {
    folder: TempDir,
    /// The catalog's options, beside its type.
    options: String,
}

impl Lake {
    fn new() -> Self {
        Self::with("'catalog-type' = 'hadoop', 'warehouse' = 'warehouse'")
    }

    fn with(options: &str) -> Self {
        let lake = Self::without_database(options);
        let (status, _, said) = finish(lake.bare_command("CREATE DATABASE db").spawn().unwrap());
        assert_eq!(status, 0, "{said}");
        lake
    }

    fn without_database(options: &str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), options: options.to_owned() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `sql`, with the catalog in use.
    fn script(&self, sql: &str) -> String {
        format!("CREATE CATALOG lake WITH ('type' = 'iceberg', {}); USE CATALOG lake; {sql}", self.options)
    }

    fn bare_command(&self, sql: &str) -> Command {
        let script = self.script(sql);
        let mut command = super::command(&[
            "-e",
            &script,
            "--output",
            "jsonl",
            "-Dtable.dml-sync=true",
            "-Dtable.local-time-zone=UTC",
        ]);
        command.current_dir(self.folder.path());
        command
    }

    fn command(&self, sql: &str) -> Command {
        self.bare_command(&format!("USE db; {sql}"))
    }

    fn start(&self, sql: &str) -> Running {
        Running::start(&mut self.command(sql))
    }

    /// Runs a script that must succeed without a warning. Returns the rows of its last result, sorted.
    #[track_caller]
    fn run(&self, sql: &str) -> Vec<String> {
        let (rows, said) = self.run_with_log(sql);
        assert!(!said.contains("warning"), "{said}");
        rows
    }

    #[track_caller]
    fn run_with_log(&self, sql: &str) -> (Vec<String>, String) {
        let (status, out, said) = finish(self.command(sql).spawn().unwrap());
        assert_eq!(status, 0, "{said}");
        (rows_in(out.rsplit(r#"{"columns""#).next().unwrap()), said)
    }

    #[track_caller]
    fn assert_fails(&self, sql: &str, expected: &str) {
        let (status, said) = self.start(sql).finish();
        assert!(status == Some(1) && said.contains(expected), "`{expected}` should be in: {said}");
    }

    /// The current metadata of a table of `db`.
    fn metadata(&self, table: &str) -> Value {
        let folder = self.path(&format!("warehouse/db/{table}/metadata"));
        let version = fs::read_to_string(folder.join("version-hint.text")).unwrap();
        serde_json::from_slice(&fs::read(folder.join(format!("v{version}.metadata.json"))).unwrap()).unwrap()
    }

    /// Changes that, as another engine might.
    fn edit_metadata(&self, table: &str, edit: impl FnOnce(&mut Value)) {
        let mut metadata = self.metadata(table);
        edit(&mut metadata);
        let hint = self.path(&format!("warehouse/db/{table}/metadata/version-hint.text"));
        let next = fs::read_to_string(&hint).unwrap().parse::<u64>().unwrap() + 1;
        fs::write(hint.with_file_name(format!("v{next}.metadata.json")), metadata.to_string()).unwrap();
        fs::write(hint, next.to_string()).unwrap();
    }

    fn copy_folder(&self, from: &str, to: &str) {
        assert!(
            Command::new("cp")
                .args(["-r", from, to])
                .current_dir(self.folder.path())
                .status()
                .unwrap()
                .success()
        );
    }

    /// Something of each snapshot, with the oldest first.
    fn of_snapshots(&self, table: &str, pointer: &str) -> Vec<String> {
        let metadata = self.metadata(table);
        let snapshots = metadata["snapshots"].as_array().into_iter().flatten();
        snapshots.map(|snapshot| snapshot.pointer(pointer).map(text_of).unwrap_or_default()).collect()
    }

    /// One of the totals in the summary of the current snapshot.
    fn total(&self, table: &str, what: &str) -> usize {
        self.of_snapshots(table, &format!("/summary/total-{what}")).last().unwrap().parse().unwrap()
    }

    /// All files within a folder of the database.
    fn files(&self, folder: &str) -> Vec<PathBuf> {
        files_within(&self.path("warehouse/db").join(folder))
    }

    /// Adds a file of lines to a folder, at one stroke and after those that it has.
    fn feed(&self, folder: &str, lines: impl IntoIterator<Item = String>) {
        let folder = self.path(folder);
        fs::create_dir_all(&folder).unwrap();
        let name = format!("{:06}", fs::read_dir(&folder).unwrap().count());
        fs::write(self.path("next"), lines.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
        fs::rename(self.path("next"), folder.join(name)).unwrap();
    }

    /// Waits until a query gives these rows, while `job` runs.
    #[track_caller]
    fn await_rows(&self, job: &mut Running, query: &str, expected: &[impl AsRef<str>]) {
        job.until(|| self.run(query).iter().map(String::as_str).eq(expected.iter().map(AsRef::as_ref)));
    }
}

/// The rows in some JSON lines of output, as their values with commas between them, sorted.
fn rows_in(output: &str) -> Vec<String> {
    let changes = output.lines().filter(|line| line.starts_with(r#"{"op""#));
    let values = changes.map(|line| serde_json::from_str::<Value>(line).unwrap()["values"].take());
    sorted(values.map(|row| row.as_array().unwrap().iter().map(text_of).collect::<Vec<_>>().join(",")))
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn sorted(rows: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

fn files_within(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_within(&path) } else { vec![path] }).collect()
}

fn as_sql(options: &[(&str, String)]) -> String {
    options.iter().map(|(key, value)| format!("'{key}' = '{value}'")).collect::<Vec<_>>().join(", ")
}

/// The DDL of a table `name` of Canal messages in the folder of that name. Its columns are `id`, `p` and `v`.
fn canal(name: &str) -> String {
    format!(
        "CREATE TEMPORARY TABLE {name} (id INT PRIMARY KEY NOT ENFORCED, p INT, v INT)
         WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'canal-json');"
    )
}

/// A message for [`canal`] that turns the `old` row into the `new` one.
fn change(old: Option<[i32; 3]>, new: Option<[i32; 3]>) -> String {
    let rows = |row: Option<[i32; 3]>| row.map(|[id, p, v]| json!([{ "id": id, "p": p, "v": v }]));
    match (old, new) {
        (None, _) => json!({ "type": "INSERT", "data": rows(new) }),
        (_, None) => json!({ "type": "DELETE", "data": rows(old) }),
        _ => json!({ "type": "UPDATE", "data": rows(new), "old": rows(old) }),
    }
    .to_string()
}

/// The DDL of a table `name` with the numbers `n` from `first` to `last`.
fn numbers(name: &str, first: usize, last: usize) -> String {
    format!(
        "CREATE TEMPORARY TABLE {name} (n INT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
           'fields.n.start' = '{first}', 'fields.n.end' = '{last}', 'rows-per-second' = '1000000000');"
    )
}

//! The `kafka` and `upsert-kafka` connectors, against Apache Kafka.
#![cfg(unix)]

mod debezium_avro;
mod edits;
mod flink;
mod guarantees;
mod pipeline;
mod reading;
mod registry;
mod released;
mod schemas;
mod security;
mod shop;
mod writing;

use std::process::{Command, Stdio};

/// The options of a table that is all that its topic has now.
const WHOLE: &str = "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'";

fn command(sql: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tamias"));
    command.args(["--output", "csv", "-Dtable.dml-sync=true", "-Dtable.local-time-zone=UTC", "-e", sql]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The rows of a script whose only query comes last, and what it says.
#[track_caller]
fn run(sql: &str) -> (Vec<String>, String) {
    let (status, out, err) = super::finish(command(sql).spawn().unwrap());
    assert_eq!(status, 0, "{err}");
    let lines: Vec<_> = out.lines().map(str::to_owned).collect();
    // An `INSERT` prints the name of its table and a count.
    let inserts = lines.chunks(2).take_while(|pair| pair[0].starts_with("default_catalog")).count();
    (lines.into_iter().skip(2 * inserts + 1).collect(), err)
}

#[track_caller]
fn rows(sql: &str) -> Vec<String> {
    run(sql).0
}

/// Asserts that a script fails with all of `parts`, and returns what it says.
#[track_caller]
fn fails(sql: &str, parts: &[&str]) -> String {
    let (status, _, err) = super::finish(command(sql).spawn().unwrap());
    assert!(status == 1 && parts.iter().all(|part| err.contains(part)), "{parts:?} should be in: {err}");
    err
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

fn checkpoints(folder: &std::path::Path, interval: &str) -> String {
    let folder = folder.display();
    format!(
        "SET 'execution.checkpointing.dir' = '{folder}'; SET 'execution.checkpointing.interval' = '{interval}';"
    )
}

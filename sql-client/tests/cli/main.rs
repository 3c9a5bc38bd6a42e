//! The binary, as a shell would run it.
#![cfg(test)]

mod cdc;
mod check;
#[cfg(unix)]
mod cluster;
mod console;
mod crashes;
mod daily_work;
#[cfg(unix)]
mod edits;
#[cfg(unix)]
mod elasticsearch;
mod functions;
#[cfg(unix)]
mod iceberg;
mod jdbc;
mod kafka;
#[cfg(unix)]
mod manual;
#[cfg(unix)]
mod on_s3;
mod released;
#[cfg(unix)]
mod serve;
#[cfg(unix)]
mod shell;
#[cfg(unix)]
mod tables_on_s3;
mod testing;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use tamias_test_support::send_signal;

const ENDLESS: &str = "CREATE TABLE feed (n INT) WITH ('connector' = 'datagen');";

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tamias"));
    command.args(args).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn spawn(args: &[&str]) -> Child {
    command(args).spawn().unwrap()
}

/// The exit status, standard output and standard error.
fn finish(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn tamias(args: &[&str]) -> (i32, String, String) {
    finish(spawn(args))
}

#[test]
fn the_readme_example_prints_what_the_readme_shows() {
    let (status, out, _) = tamias(&["-f", "examples/order_totals.sql"]);
    assert_eq!(status, 0);
    let readme = include_str!("../../../README.md");
    let (_comment, script) = include_str!("../../../examples/order_totals.sql").split_once('\n').unwrap();
    assert!(readme.contains(script) && readme.contains(&out), "{out}");
}

#[test]
fn the_canal_example_shows_its_name() {
    let (status, out, err) = tamias(&["-f", "examples/ods_canal_ingress.sql"]);
    assert_eq!(status, 0, "{err}");
    assert!(out.contains("| OdsCanalIngressStream |") && out.contains("+U[1, ann, paid, 12.50]"), "{out}");
    assert!(err.contains("job `OdsCanalIngressStream` finished"), "{err}");
}

#[test]
fn jsonl_and_csv_tell_null_from_empty() {
    let query = "USE default_database; SELECT k, COUNT(*) AS n FROM (VALUES ('a,\"b'), (''), (NULL)) AS v (k) GROUP BY k";
    assert_eq!(tamias(&["--output", "csv", "-e", query]).1, "op,k,n\n+I,\"a,\"\"b\",1\n+I,\"\",1\n+I,,1\n");
    let lines = [r#"{"columns":[{"name":"k","type":"STRING"}]}"#, r#"{"op":"+I","values":[null]}"#, ""];
    assert_eq!(tamias(&["--output", "jsonl", "-e", "SELECT CAST(NULL AS STRING) AS k"]).1, lines.join("\n"));
}

#[test]
fn standard_input_runs_after_the_init_file_and_under_the_options() {
    let folder = tempfile::tempdir().unwrap();
    let init = folder.path().join("init.sql");
    std::fs::write(&init, "\u{feff}CREATE VIEW v AS SELECT 7 AS n;\r\n").unwrap();
    let mut child = spawn(&[
        "-i",
        init.to_str().unwrap(),
        "-Djob.name=a=b",
        "-D",
        "taskmanager.numberOfTaskSlots=4",
        "--output",
        "csv",
    ]);
    child
        .stdin
        .take()
        .unwrap()
        .write_all(b"SET 'taskmanager.numberOfTaskSlots' = '2'; SELECT n FROM v")
        .unwrap();
    let (status, out, err) = finish(child);
    assert_eq!((status, out.as_str()), (0, "n\n7\n"));
    assert_eq!(err.matches("has no effect").count(), 1, "{err}");
    assert!(err.contains("job `a=b` started"), "{err}");
}

#[test]
fn a_failed_statement_is_shown_at_its_line_and_stops_the_script() {
    let (status, out, err) = tamias(&["-e", "-- first\nUSE default_database;\n  SELECT nope; SELECT 1"]);
    assert_eq!((status, out.as_str()), (1, ""));
    assert!(err.contains("  3 |   SELECT nope; SELECT 1\n    |          ^^^^"), "{err}");
}

#[test]
fn a_failed_job_stops_the_others() {
    let script = format!(
        "{ENDLESS} CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole'); INSERT INTO drain SELECT n FROM feed;
         SET 'job.name' = 'broken'; INSERT INTO drain SELECT CAST(CAST(n AS STRING) || 'x' AS INT) FROM feed;"
    );
    let (status, _, err) = tamias(&["-e", &script]);
    assert_eq!((status, err.matches("in job `broken`").count()), (1, 1), "{err}");
}

#[test]
fn completions_know_the_flags_and_the_output_formats() {
    for shell in ["bash", "zsh", "fish"] {
        let (status, script, _) = tamias(&["--completions", shell]);
        assert!(status == 0 && script.contains("junit") && script.contains("jsonl"), "{shell}");
    }
}

#[test]
fn wrong_usage_is_status_two() {
    for args in [
        &["--output", "xml"][..],
        &["-f", "missing.sql"],
        &["-Dnovalue"],
        &["-Dparallelism.default=0", "-e", "SELECT 1"],
    ] {
        assert_eq!(tamias(args).0, 2, "{args:?}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for sink in
        ["SELECT n FROM feed", "CREATE TABLE console WITH ('connector' = 'print') AS SELECT n FROM feed"]
    {
        let mut child = spawn(&["-e", &format!("{ENDLESS} {sink}")]);
        assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().take(10).count(), 10);
        let (status, _, err) = finish(child);
        assert!(status == 0 && err.lines().all(|line| line.contains(" info: job `")), "{status} {err}");
    }
}

#[test]
fn a_closed_pipe_costs_the_later_inserts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "{ENDLESS} SELECT n FROM feed;
         CREATE TABLE kept WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv') AS VALUES (7);",
        folder.path().display()
    );
    let mut child = spawn(&["-e", &script]);
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().take(10).count(), 10);
    assert_eq!(finish(child).0, 0);
    let files = std::fs::read_dir(folder.path()).unwrap();
    assert_eq!(
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect::<String>(),
        "7\n"
    );
}

#[cfg(unix)]
#[test]
fn an_interrupt_publishes_what_an_unbounded_job_has_read() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "{ENDLESS} CREATE TABLE console (n INT) WITH ('connector' = 'print');
         CREATE TABLE kept (n INT) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv');
         EXECUTE STATEMENT SET BEGIN INSERT INTO console SELECT n FROM feed; INSERT INTO kept SELECT n FROM feed; END",
        folder.path().display()
    );
    let mut child = spawn(&["--output", "jsonl", "-e", &script]);
    let mut printed = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .filter(|line| line.as_ref().unwrap().starts_with("+I"));
    printed.next().unwrap().unwrap();
    send_signal("INT", &child);
    let printed = 1 + printed.count();
    assert_eq!(finish(child).0, 0);
    let files = std::fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
    let visible = files.filter(|file| !file.file_name().to_string_lossy().starts_with(['.', '_']));
    assert_eq!(
        visible.map(|file| std::fs::read_to_string(file.path()).unwrap().lines().count()).sum::<usize>(),
        printed
    );
}

#[test]
fn a_signal_ends_a_job_whose_output_nobody_reads() {
    let wide = "SELECT REPEAT('x', 1000000) AS text FROM feed /*+ OPTIONS('rows-per-second' = '10') */";
    let scripts = [wide.to_owned(), format!("CREATE TABLE console WITH ('connector' = 'print') AS {wide}")];
    let stalled = scripts.map(|script| {
        let mut child = spawn(&["--output", "csv", "-e", &format!("{ENDLESS} {script}")]);
        // A part of the first row. The pipe cannot hold the rest.
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0; 100]).unwrap();
        send_signal("TERM", &child);
        child
    });
    for mut child in stalled {
        let _unread = child.stdout.take();
        let (status, _, err) = finish(child);
        assert!(status == 1 && err.contains("the rest of the output is dropped"), "{status} {err}");
    }
}

#[test]
fn standard_input_runs_as_it_arrives_and_so_can_stop_a_job_with_a_savepoint() {
    let folder = tempfile::tempdir().unwrap();
    let mut child =
        spawn(&["--output", "csv", &format!("-Dstate.savepoints.dir={}", folder.path().display())]);
    let (mut input, mut said) =
        (child.stdin.take().unwrap(), BufReader::new(child.stderr.take().unwrap()).lines());
    writeln!(input, "{ENDLESS} CREATE TABLE t WITH ('connector' = 'blackhole') AS\nSELECT COUNT(*) AS n FROM feed; STOP JOB").unwrap();
    let started = said.next().unwrap().unwrap();
    write!(input, "'{}' WITH SAVEPOINT WITH DRAIN", started.rsplit(' ').next().unwrap()).unwrap();
    drop(input);
    let (status, out, _) = finish(child);
    let savepoint = out.split_once("savepoint path\n").unwrap().1.trim();
    assert!(status == 0 && std::path::Path::new(savepoint).join("_metadata").exists(), "{out}");
}

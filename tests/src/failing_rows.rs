//! Rows for which an expression fails: where they are said to be, and sending them to the dead letters.

use itertools::Itertools;
use serde_json::Value;

use crate::support::{failure, file_table, session, table};

const DROPS: (&str, &str) = ("tamias.dead-letter.failing-rows", "true");

#[test]
fn the_error_names_the_rows_line() {
    let folder = tempfile::tempdir().unwrap();
    let many = "1,1\n".repeat(300_000);
    let canal = r#"{"type":"INSERT","data":[{"k":"1","n":"1"},{"k":"1","n":"2"}]}"#;
    let cases = [
        ("csv", "1,1\n\n1,x\n".to_owned(), "line 3"),
        ("csv", "n,k\n1,1\n2,\"a\nb\"\nx,1\n1,1".to_owned(), "line 5"),
        ("csv", format!("n,k\n{many}2,\"a\nb\"\nx,1\n{many}"), "line 300004"),
        ("json", "[\n{\"n\":\"1\"},\n{\"n\":\"x\"}\n]".to_owned(), "line 3"),
        ("json", "[{\"n\":\"2\"},{\"n\":\"x\"}]\n[]\n".to_owned(), "line 1"),
        ("canal-json", format!("{canal}\n{}\n{canal}", canal.replace('2', "x")), "line 2"),
    ];
    for ((format, text, line), parallelism) in cases.iter().cartesian_product(["1", "2"]) {
        let ddl = file_table(folder.path(), "t", "k STRING, n STRING", format, text);
        let sql = format!("{ddl} SELECT MAX(CAST(n AS INT)) FROM t WHERE n <> '1'");
        let error = failure(&session(&[("parallelism.default", parallelism)]), &sql);
        assert!(error.contains(&format!("/t`, {line}\n")), "{format}, {line}: {error}");
    }
}

#[test]
fn such_rows_of_insert_only_input_may_go_to_the_dead_letters() {
    let folder = tempfile::tempdir().unwrap();
    let letters = folder.path().join("letters");
    let ddl = file_table(
        folder.path(),
        "t",
        "a STRING, b STRING, n AS CAST(a AS INT)",
        "csv",
        "1,1\nx,1\n3,0\n4,2\n5,y\n",
    );
    let tables = session(&[DROPS, ("tamias.dead-letter.path", letters.to_str().unwrap())]);
    assert_eq!(table(&tables, &format!("{ddl} SELECT SUM(n / CAST(b AS INT)) FROM t")), "3");
    let lines = std::fs::read_to_string(letters).unwrap();
    let letter = |line: &str| {
        let letter: Value = serde_json::from_str(line).unwrap();
        format!("{} {}", letter["kind"], letter["origin"].as_str().unwrap().rsplit(", ").next().unwrap())
    };
    assert_eq!(
        lines.lines().map(letter).sorted().join(", "),
        r#""failing-row" line 2, "failing-row" line 3, "failing-row" line 5"#
    );
}

#[test]
fn a_change_is_never_dropped_and_neither_is_a_row_in_batch_mode() {
    let sql = "SELECT 1 / (COUNT(*) - 2) FROM (VALUES (1), (2), (3))";
    assert!(failure(&session(&[DROPS]), sql).contains("zero"));
    let batch = session(&[DROPS, ("execution.runtime-mode", "batch")]);
    assert!(failure(&batch, sql).contains("`tamias.dead-letter.failing-rows` in batch mode"));
}

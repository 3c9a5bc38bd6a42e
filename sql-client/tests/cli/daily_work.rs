//! `--var`, `--final`, and the log.

use serde_json::Value;

use crate::{ENDLESS, tamias};

#[test]
fn a_variable_fills_options_strings_and_names() {
    let sql = "SELECT '${text}' AS `${text}`, ${n} + 1 AS n_${name}";
    let vars = ["--var", "text=it's `x`; --", "--var", "n=-3", "--var", "name=eu", "--var", "typo=1"];
    let (status, out, err) =
        tamias(&[&vars[..], &["-Djob.name=daily ${name}", "--output", "csv", "-e", sql]].concat());
    assert_eq!((status, out.as_str()), (0, "it's `x`; --,n_eu\nit's `x`; --,-2\n"), "{err}");
    assert!(
        err.contains("job `daily eu` started") && err.contains("nothing uses the variable `typo`"),
        "{err}"
    );

    let (status, out, err) = tamias(&["--var", "n=1 OR TRUE", "-e", "SELECT 1;\nSELECT ${n}"]);
    assert!(status == 2 && out.is_empty() && err.contains("no number or plain name\n  on line 2"), "{err}");
}

#[test]
fn what_looks_like_a_variable_and_stays_is_warned_of() {
    let (status, out, err) = tamias(&["--output", "csv", "-e", "SELECT '${env:DT}' AS a, '${dt}' AS b"]);
    assert_eq!((status, out.as_str()), (0, "a,b\n${env:DT},${dt}\n"));
    assert_eq!(
        err.lines().filter(|line| line.contains("warning") && line.contains("--var")).count(),
        2,
        "{err}"
    );
}

#[test]
fn final_prints_the_table_that_the_changes_leave() {
    let sql = "SELECT k, COUNT(*) AS n FROM (VALUES ('a'), ('b'), ('a'), ('c'), ('c'), ('c')) AS v (k) GROUP BY k HAVING COUNT(*) < 3";
    let printed = |format| tamias(&["--final", "--output", format, "-e", sql]).1;
    assert_eq!(printed("csv"), "k,n\na,2\nb,1\n");
    assert_eq!(
        printed("table"),
        "+---+---+\n| k | n |\n+---+---+\n| a | 2 |\n| b | 1 |\n+---+---+\n2 rows in set\n"
    );
    assert!(printed("jsonl").ends_with("{\"op\":\"+I\",\"values\":[\"b\",\"1\"]}\n"));

    let (status, out, err) = tamias(&["--final", "-e", &format!("{ENDLESS} SELECT COUNT(*) FROM feed")]);
    assert!(status == 1 && out.is_empty() && err.contains("--final needs a query whose input ends"), "{err}");
}

#[test]
fn the_log_has_times_in_the_sessions_zone_and_may_be_json_of_some_levels() {
    let sql = "SET 'table.local-time-zone' = 'Asia/Kathmandu'; SELECT 1; SET 'akka.x' = '1'; SELECT nope";
    let (_, _, err) = tamias(&["-e", sql]);
    let (time, rest) = err.split_once(' ').unwrap();
    assert!(
        time.len() == 29 && time.ends_with("+05:45") && rest.starts_with("info: job `collect` started"),
        "{err}"
    );

    let (_, _, err) =
        tamias(&["-Dtamias.log.format=json", "-Dtamias.log.level=warning", "-Dweb.x=1", "-e", sql]);
    let lines: Vec<Value> = err.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["level"])), ["warning", "warning", "error"]);
    assert!(
        lines[2]["message"].as_str().unwrap().contains("`nope`") && lines[2]["time"].is_string(),
        "{err}"
    );
}

//! `tamias test`.

use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{finish, tamias};

const KAFKA: &str = "'connector' = 'kafka', 'properties.bootstrap.servers' = '127.0.0.1:1', \
                     'scan.startup.mode' = 'earliest-offset', 'format' = 'json'";

const COUNTS: &str = "CREATE TABLE clicks (page STRING, ms INT) WITH ('connector' = 'datagen');
    CREATE TABLE views WITH ('connector' = 'print') AS SELECT page, COUNT(*) AS n FROM clicks GROUP BY page";

/// A folder with `job.sql`, and `job.test` that names it.
struct Project(TempDir);

impl Project {
    fn new(script: &str, tests: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("job.sql", script);
        project.write("job.test", &format!("script = \"job.sql\"\n{tests}"));
        project
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The exit status, and all that it printed.
    fn test(&self, args: &[&str]) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tamias"));
        command.arg("test").args(args).current_dir(self.0.path()).env("TZ", "Asia/Tokyo").env("OUTER", "set");
        let (status, out, err) =
            finish(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        (status, out + &err)
    }
}

#[track_caller]
fn passes(script: &str, tests: &str) {
    let (status, said) = Project::new(script, tests).test(&[]);
    assert_eq!(status, 0, "{said}");
}

#[test]
fn every_example_has_tests_and_they_pass() {
    let (status, out, err) = tamias(&["test", "examples"]);
    assert_eq!(status, 0, "{out}{err}");
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if let Some(example) = name.strip_suffix(".sql") {
            assert!(out.contains(&format!("ok      examples/{example}.test: ")), "{name} has no test");
        }
    }
}

#[test]
fn the_manuals_example_passes() {
    let page = include_str!("../../../docs/testing.md");
    let blocks = |language| page.split(language).skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let project = Project(tempfile::tempdir().unwrap());
    project.write("alerts.sql", blocks("```sql").next().unwrap());
    project.write("alerts.test", &blocks("```toml").collect::<String>());
    let (status, said) = project.test(&[]);
    assert!(status == 0 && said.contains("2 passed"), "{said}");
}

#[test]
fn a_failure_shows_a_diff_of_rows_and_goes_into_the_report() {
    let tests = "[[test]]
        name = 'counts <&> \"pages\"'
        given.clicks = '''
        page
        a
        b
        b
        '''
        expect.views = '''
        page | n
        b    | 1
        a    | 1
        '''
        [[test]]
        name = 'nothing from nothing'
        expect.views = ''";
    let project = Project::new(COUNTS, tests);
    let (status, said) = project.test(&["--junit", "out/report.xml"]);
    let diff = [
        "job.test:10: the rows of `views` differ at the end (- expected, + actual)",
        "  page | n",
        "  a    | 1",
        "- b    | 1",
        "+ b    | 2",
    ];
    assert!(
        status == 1 && said.contains(&diff.join("\n    ")) && said.contains("1 passed, 1 failed"),
        "{said}"
    );
    let report = project.read("out/report.xml");
    assert!(
        report.contains(r#"<testsuite name="job.test" tests="2" skipped="0" errors="0" failures="1""#),
        "{report}"
    );
    assert!(
        report.contains(r#"name="counts &lt;&amp;&gt; &quot;pages&quot;""#)
            && report.contains("+ b    | 2</failure>"),
        "{report}"
    );
    assert_eq!(project.test(&["--filter", "nothing"]).0, 0);
    assert_eq!(project.test(&["--filter", "typo"]).0, 2);
}

#[test]
fn update_fills_in_expectations_and_keeps_the_rest_of_the_file() {
    let given = r##"given.clicks = '''
page
NULL
"NULL"
""
" a|b\n"
"#'\u0027'"
"---"
'''"##;
    let steps = "[[test]]\nname = 'steps'\n\n[[test.step]]\ngiven.clicks = \"page\\na\\na\"\nchanges.views = 'op | n' # Only counts.\n";
    let project = Project::new(COUNTS, &format!("# Kept.\n[[test]]\nname = 'bare'\n{given}\n\n{steps}"));
    let (status, said) = project.test(&[]);
    assert!(status == 1 && said.contains("the test expects nothing of `views`"), "{said}");
    assert!(project.test(&["--update"]).1.contains("2 updated"));
    let file = project.read("job.test");
    assert!(
        file.contains(&format!("# Kept.\n[[test]]\nname = 'bare'\n{given}\nexpect.views = '''\npage ")),
        "{file}"
    );
    assert!(
        file.ends_with("changes.views = '''\nop | n\n+I | 1\n-U | 1\n+U | 2\n''' # Only counts.\n"),
        "{file}"
    );
    assert_eq!(file.matches(" | 1\n").count(), 6 + 2, "{file}");
    assert!(project.test(&["--update"]).1.contains("2 passed, 0 updated"));
    assert_eq!(project.read("job.test"), file);
}

#[test]
fn a_value_may_be_spelled_otherwise_but_no_digit_may_differ() {
    let script = "SELECT 9.30 AS d, CAST(1e3 AS DOUBLE) AS f, TIMESTAMP '2026-01-01 10:00:00.500' AS t, TRUE AS b, '1.0' AS s";
    let status = |row: &str| {
        Project::new(script, &format!("[[test]]\nname = 't'\nexpect.query-1 = \"d|f|t|b|s\\n{row}\""))
            .test(&[])
            .0
    };
    assert_eq!(status("9.3|1000|2026-01-01 10:00:00.5|true|1.0"), 0);
    assert_eq!(status("9.301|1000|2026-01-01 10:00:00.5|true|1.0"), 1);
    assert_eq!(status("9.3|1000|2026-01-01 10:00:00.5|true|1"), 1);
}

#[test]
fn the_clock_closes_processing_time_windows_and_expires_state() {
    passes(
        "SET 'table.exec.state.ttl' = '1 h';
         CREATE TABLE t (k STRING, p AS PROCTIME()) WITH ('connector' = 'datagen');
         SELECT window_end, COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(p), INTERVAL '1' MINUTE) GROUP BY window_start, window_end;
         SELECT k, COUNT(*) AS n, MAX(NOW()) AS seen FROM t GROUP BY k",
        r#"[[test]]
        name = 't'
        clock = 2026-03-02 08:00:30
        given.t = "k\na\na"
        [[test.step]]
        clock = "29 s"
        changes.query-1 = ''
        [[test.step]]
        clock = "1 s"
        changes.query-1 = "op|window_end|n\n+I|2026-03-02 08:01:00|2"
        [[test.step]]
        clock = "2026-03-02 12:00:00+01:00"
        given.t = "k\na"
        changes.query-2 = "op|k|n|seen\n+I|a|1|2026-03-02 11:00:00""#,
    );
}

#[test]
fn a_silent_table_holds_a_join_back_until_its_idle_timeout() {
    passes(
        &format!(
            "SET 'table.exec.source.idle-timeout' = '1 min';
             CREATE TABLE rates (c STRING, r INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ({KAFKA}, 'topic' = 'r');
             CREATE TABLE sales LIKE rates;
             CREATE VIEW versions AS SELECT * FROM rates QUALIFY ROW_NUMBER() OVER (PARTITION BY c ORDER BY ts DESC) = 1;
             SELECT s.r * v.r AS total FROM sales s JOIN versions FOR SYSTEM_TIME AS OF s.ts v ON s.c = v.c"
        ),
        r#"[[test]]
        name = 't'
        given.rates = "c|r|ts\nx|3|2026-03-02 08:00:00"
        [[test.step]]
        clock = "50 s"
        given.sales = "c|r|ts\nx|5|2026-03-02 08:05:00"
        expect.query-1 = ''
        [[test.step]]
        clock = "10 s"
        expect.query-1 = "total\n15""#,
    );
}

#[test]
fn a_job_reads_what_another_writes_and_metadata_and_nested_values_pass() {
    passes(
        &format!(
            "CREATE TABLE raw_events (tags ARRAY<STRING>, who ROW<id INT>, ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
               WATERMARK FOR ts AS ts) WITH ({KAFKA}, 'topic' = 'a');
             CREATE TABLE sums (n BIGINT, tag STRING, ended TIMESTAMP_LTZ(3) METADATA FROM 'timestamp') WITH ({KAFKA}, 'topic' = 'b');
             SELECT n * 10 AS n, ended FROM sums;
             INSERT INTO sums SELECT SUM(who.id), MAX(tags[2]), window_time
             FROM TUMBLE(TABLE raw_events, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end, window_time"
        ),
        r#"[[test]]
        name = 't'
        options.table.local-time-zone = "Europe/Paris"
        given.raw_events = '''
        | tags       | who       | ts                  |
        |------------|-----------|---------------------|
        | ["a", "b"] | {"id": 4} | 2026-03-02 08:00:00 |
        |            | {"id": 3} | 2026-03-02T07:30:00Z |
        '''
        expect.sums = "n|tag|ended\n7|b|2026-03-02 08:59:59.999"
        expect.query-1 = "n|ended\n70|2026-03-02 08:59:59.999""#,
    );
}

#[test]
fn batch_jobs_run_in_order_and_touch_no_file() {
    let project = Project::new(
        "SET 'table.dml-sync' = 'true'; SET 'execution.runtime-mode' = 'batch'; SET 'execution.checkpointing.dir' = 'state'; SET 'rest.port' = '0';
         CREATE TABLE a (n INT) WITH ('connector' = 'filesystem', 'path' = 'absent', 'format' = 'parquet');
         CREATE TABLE b WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv') AS SELECT n + 1 AS n FROM a;
         SELECT n FROM b ORDER BY n DESC",
        "[[test]]\nname = 't'\ngiven.a = { file = 'a.txt', format = 'csv' }\nchanges.query-1 = \"op|n\\n+I|3\\n+I|2\"",
    );
    project.write("a.txt", "1\n2\n");
    let (status, said) = project.test(&[]);
    assert_eq!((status, std::fs::read_dir(project.0.path()).unwrap().count()), (0, 3), "{said}");
}

#[test]
fn a_test_can_expect_an_error() {
    let script = "CREATE TABLE t (s STRING) WITH ('connector' = 'datagen'); SELECT CAST(s AS INT) FROM t";
    let test = |cell: &str| format!("[[test]]\nname = 't'\ngiven.t = \"s\\n{cell}\"\nerror = 'twelve'");
    passes(script, &test("twelve"));
    let (status, said) = Project::new(script, &test("12")).test(&["--update"]);
    assert!(status == 1 && said.contains("but there is none"), "{said}");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let cases = [
        (
            "expcet.views = ''",
            2,
            "`job.test`, line 4: `expcet` means nothing here\n    help: did you mean `expect`?",
        ),
        ("expect.views = ", 2, "`job.test`, line 4: "),
        ("expect = ''", 2, "line 4: `expect` names no table"),
        ("given.clicks = '''\npage | ms\n\na\n'''", 2, "line 7: the header has 2 cells, but this row has 1"),
        ("given.clicks = '''\nms\n1\n2x\n'''", 1, "`job.test`, line 7, column `ms`: '2x' is not a valid INT"),
        ("given.clicks = 'rows.json'", 1, "write { file = \"rows.json\" }"),
        ("given.clicks = \"page,ms\\na,1\"", 1, "`|` parts the cells"),
        ("expect.views = \"page,n\\na,1\"", 1, "`|` parts the cells"),
        ("[[test.step]]\nexpect.views = \"n\\n1\"", 1, "expectations for the end go above the first step"),
        ("given.clicks = 'pgae'", 1, "did you mean `page`?"),
        (
            "given.click = 'page'",
            1,
            "no job of the script reads a table `click`\n      on line 4 of `job.test`",
        ),
        ("given.clicks = { file = 'absent.csv' }", 1, "cannot read `absent.csv`"),
        ("given.clicks = \"op|page\\n-D|a\"", 1, "a source of changelog mode [I] emitted a -D row"),
        (
            "expect.views = \"n\\n1\"",
            1,
            "note: the test gives `default_catalog.default_database.clicks` no rows",
        ),
        ("expect.clicks = ''", 1, "no job of the script writes a table `clicks`"),
        ("expect.views = 'total'", 1, "the table has no column `total`"),
        ("changes.views = 'n'", 1, "`changes` needs a first column `op`"),
        ("[[test.step]]\nwatermark.clicks = '2026-01-01 00:00:00'", 1, "no running job has a watermark on"),
        ("[[test.step]]\n[[test.step]]\nclock = '2020-01-01 00:00:00'", 1, "cannot be set back"),
        ("clock = 'soon'", 1, "'soon' is not a timestamp"),
    ];
    for (text, expected_status, expected) in cases {
        let (status, said) = Project::new(COUNTS, &format!("[[test]]\nname = 't'\n{text}")).test(&[]);
        assert!(status == expected_status && said.contains(expected), "{text}: {status} {said}");
    }
    assert!(!Path::new("absent.test").exists() && tamias(&["test", "absent.test"]).0 == 2);
}

#[test]
fn a_script_that_could_not_run_fails_its_test() {
    let cases = [
        (
            "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-secnd' = '1'); SELECT * FROM t",
            "did you mean `rows-per-second`?",
        ),
        ("SET 'job.name' = '${env:OUTER}'", "a test sees only the variables in its own `[env]`"),
        (
            &format!("CREATE TABLE t (n INT) WITH ({KAFKA}, 'topic' = 't'); INSERT INTO t SELECT * FROM t"),
            "from itself",
        ),
    ];
    for (script, expected) in cases {
        let (status, said) = Project::new(script, "[[test]]\nname = 't'").test(&[]);
        assert!(status == 1 && said.contains(expected) && said.contains("line 1 of `job.sql`"), "{said}");
    }
}

#[test]
fn a_mini_batch_folds_the_changes_of_a_step() {
    passes(
        &format!(
            "SET 'table.exec.mini-batch.enabled' = 'true'; SET 'table.exec.mini-batch.allow-latency' = '5 s';
             SET 'table.exec.mini-batch.size' = '100'; {COUNTS}"
        ),
        r#"[[test]]
        name = 't'
        [[test.step]]
        given.clicks = "page\na\na\na"
        changes.views = "op|n\n+I|3""#,
    );
}

#[test]
fn only_the_message_of_a_script_or_a_job_is_an_expected_error() {
    let script =
        "CREATE TABLE t (s STRING, n INT) WITH ('connector' = 'datagen'); SELECT CAST(s AS INT) AS i FROM t";
    let run = |script, text: &str| {
        let project = Project::new(script, &format!("[[test]]\nname = 't'\n{text}"));
        project.write("bad.csv", "1,twelve\n");
        project.test(&[])
    };
    let steps = "error = 'twelve'\n[[test.step]]\ngiven.t = \"s\\n1\"\nexpect.query-1 = \"i\\n1\"\n\
                 [[test.step]]\ngiven.t = \"s\\ntwelve\"";
    assert_eq!(run(script, steps).0, 0);
    assert_eq!(run(script, "error = 'twelve'\ngiven.t = { file = 'bad.csv' }").0, 0);
    assert_eq!(run("SELECT NVL(1, 2)", "error = 'no function `NVL`'").0, 0);
    let cases = [
        (script, "error = 'twelve'\ngiven.t = 'twelve'", "has no column `twelve`"),
        (script, "error = 'twelve'\ngiven.t = \"n\\ntwelve\"", "not a valid INT"),
        (script, "error = 'absent'\ngiven.t = { file = 'absent.csv' }", "cannot read"),
        ("SELECT NVL(1, 2)", "error = 'COALESCE'", "in its message"),
        ("SELECT NVL(1, 2)", "error = 'job.sql'", "in its message"),
        (script, &format!("expect.query-1 = ''\n{steps}"), "job.test:4: `expect.query-1` cannot be checked"),
        (script, &format!("{steps}\nchanges.query-1 = ''"), "`changes.query-1` cannot be checked"),
    ];
    for (script, text, expected) in cases {
        let (status, said) = run(script, text);
        assert!(status == 1 && said.contains(expected), "{text}: {said}");
    }
}

#[test]
fn a_job_waits_for_the_writer_of_its_table_only_if_a_real_run_would() {
    let write =
        "CREATE TABLE b WITH ('connector' = 'filesystem', 'path' = 'b', 'format' = 'csv') AS SELECT 1 AS n;";
    let (sync, test) = ("SET 'table.dml-sync' = 'true';", "[[test]]\nname = 't'\nexpect.query-1 = \"n\\n1\"");
    for mode in ["streaming", "batch"] {
        let mode = format!("SET 'execution.runtime-mode' = '{mode}';");
        passes(&format!("{mode} {sync} {write} SELECT * FROM b"), test);
        let (status, said) = Project::new(&format!("{mode} {write} {sync} SELECT * FROM b"), test).test(&[]);
        assert!(status == 1 && said.contains("help: SET 'table.dml-sync' = 'true' before"), "{said}");
    }
}

#[test]
fn a_cell_may_start_with_a_hash() {
    passes(
        COUNTS,
        "[[test]]\nname = 't'\ngiven.clicks = \"page\\n#rust\\n# A comment.\\n#\"\nexpect.views = \"n | page\\n1 | #rust\"",
    );
}

#[test]
fn update_keeps_line_endings_comments_and_the_order_of_keys() {
    let file = |rows: &str, added: &str| {
        let text = format!(
            "script = 'job.sql'\n[[test]]\noptions.table.dml-sync = true\nname = 'a'\nexpect.views = '''\n{rows}\n'''\n\
             options.pipeline.name = 'x'\ngiven.clicks = \"page\\na\\nb\"\n\n\
             [[test]]\nname = 'b'\ngiven.clicks = \"page\\na\" # One.{added}\n[test.env]\nA = 'b'\n"
        );
        text.replace('\n', "\r\n")
    };
    let project = Project::new(COUNTS, "");
    project.write("job.test", &file("# Top.\npage | n\n# Of b.\nb | 1\n# End.", ""));
    let (_, said) = project.test(&["--update"]);
    assert!(said.contains("2 updated"), "{said}");
    assert_eq!(
        project.read("job.test"),
        file(
            "# Top.\npage | n\na    | 1\n# Of b.\nb    | 1\n# End.",
            "\nexpect.views = '''\npage | n\na    | 1\n'''"
        )
    );
}

#[test]
fn a_watermark_cannot_move_back() {
    let script = "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'datagen'); SELECT * FROM t";
    let step = |time| format!("[[test.step]]\nwatermark.t = '2026-03-02 {time}'\nexpect.query-1 = ''\n");
    let test = |time| format!("[[test]]\nname = 't'\n{}{}", step("08:00:00"), step(time));
    passes(script, &test("08:00:00"));
    let (status, said) = Project::new(script, &test("07:59:59")).test(&[]);
    assert!(status == 1 && said.contains("is past 2026-03-02 07:59:59 already"), "{said}");
}

#[test]
fn a_fixture_without_rows_gets_a_note() {
    let project = Project::new(
        COUNTS,
        "[[test]]\nname = 't'\ngiven.clicks = { file = 'none.csv' }\nexpect.views = \"n\\n1\"",
    );
    project.write("none.csv", "");
    let (status, said) = project.test(&[]);
    assert!(status == 1 && said.contains("note: `none.csv` gives `clicks` no rows"), "{said}");
}

#[test]
fn several_scripts_may_come_first_and_variables_are_filled_in() {
    let tests = r#"init = ["one.sql", "two.sql"]
        var.a = 1
        [[test]]
        name = "sums"
        var.b = 20
        expect.query-1 = "n\n321""#;
    let project = Project::new("SELECT n + ${c} AS n FROM two", tests);
    project.write("one.sql", "CREATE VIEW `one` AS SELECT ${a} AS n");
    project.write("two.sql", "CREATE VIEW two AS SELECT n + ${b} AS n FROM `one`");
    let (status, said) = project.test(&["--var", "b=0", "--var", "c=300"]);
    assert_eq!(status, 0, "{said}");
    assert!(project.test(&[]).1.contains("the variable `c` has no value"));
}

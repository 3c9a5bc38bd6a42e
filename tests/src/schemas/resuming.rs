//! A job keeps the columns that it started with. Each session stands for a new process.

use std::fs;

use tamias_table_api::{EnvironmentSettings, JobClient, ScriptCheck, TableEnvironment, split_script};
use tamias_test_support::wait_until;

use super::{Site, assert_has, columns};
use crate::support::{failure, run, session, table};

impl Site {
    /// The options come after the table, and the view has all its columns.
    fn script(&self, monitor: &str) -> String {
        format!(
            "CREATE TABLE t {};
             SET 'execution.checkpointing.dir' = '{}';
             SET 'execution.checkpointing.interval' = '20 ms';
             CREATE VIEW v AS SELECT * FROM t;
             {}
             INSERT INTO sums SELECT shop, SUM(price) FROM (SELECT * FROM v) AS o (shop, price) GROUP BY shop",
            self.with("json", monitor),
            self.path("checkpoints"),
            self.sums()
        )
    }

    fn sums(&self) -> String {
        let path = self.path("sums");
        format!(
            "CREATE TABLE sums (shop STRING, total BIGINT) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'debezium-json');"
        )
    }

    /// Starts the job, and returns once it has published `expected`.
    fn run_until(&self, options: &[(&str, &str)], expected: &str) -> (TableEnvironment, JobClient) {
        let tables = session(&[&[("table.dml-sync", "false")], options].concat());
        let job = run(&tables, &self.script(WATCHED)).unwrap().job_client().unwrap().clone();
        let published = || table(&session(&[]), &(self.sums() + "SELECT * FROM sums"));
        wait_until(|| job.latest_checkpoint().is_some() && published() == expected, published);
        (tables, job)
    }
}

const WATCHED: &str = ", 'source.monitor-interval' = '20 ms'";
const FIRST: &str = r#"{"shop": "a", "price": 1}"#;
/// Its sample would have another order, another type and one more column.
const SECOND: &str = r#"{"new": true, "price": "2", "shop": "a"}"#;

fn stop(job: &JobClient) {
    job.stop();
    job.wait().unwrap();
}

#[test]
fn a_job_resumes_with_its_columns_though_its_sample_has_changed() {
    let site = Site::new(&[("1", FIRST)]);
    stop(&site.run_until(&[], "a, 1").1);
    fs::remove_file(site.path("t/1")).unwrap();

    let mut check = ScriptCheck::new(EnvironmentSettings::default()).with_checkpoints();
    let script = site.script(WATCHED);
    let verdicts: Vec<_> =
        split_script(&script).iter().map(|statement| check.check_sql(statement.text)).collect();
    assert!(verdicts.iter().all(|verdict| verdict.errors.is_empty()), "{verdicts:?}");
    assert_has(&verdicts.last().unwrap().saved_state[0], &["would resume"]);

    site.put("2", SECOND);
    let (tables, job) = site.run_until(&[], "a, 3");
    assert_eq!(columns(&tables, "t"), "shop STRING, price BIGINT");
    stop(&job);

    let afresh = format!(
        "SET 'tamias.checkpointing.start-afresh' = 'true'; DROP TABLE t; CREATE TABLE t {}",
        site.with("json", "")
    );
    run(&tables, &afresh).unwrap();
    assert_eq!(columns(&tables, "t"), "new BOOLEAN, price STRING, shop STRING");
}

#[test]
fn a_query_and_a_new_job_beside_it_have_the_current_columns() {
    let site = Site::new(&[("1", FIRST)]);
    stop(&site.run_until(&[], "a, 1").1);
    site.put("2", SECOND);
    let (tables, job) = site.run_until(&[], "a, 3");
    stop(&job);
    run(&tables, "ALTER TABLE t RESET ('source.monitor-interval'); CREATE VIEW news AS SELECT `new` FROM t")
        .unwrap();
    assert_eq!(table(&tables, "SELECT * FROM news"), "NULL | TRUE");
    run(&tables, "CREATE TABLE drain WITH ('connector' = 'blackhole') AS SELECT * FROM news")
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(columns(&tables, "t"), "shop STRING, price BIGINT");
}

#[test]
fn a_savepoint_has_the_columns_too() {
    let site = Site::new(&[("1", FIRST)]);
    let savepoint = site.run_until(&[], "a, 1").1.stop_with_savepoint(site.path("saved"), false).unwrap();
    fs::remove_dir_all(site.path("checkpoints")).unwrap();
    site.put("2", SECOND);
    stop(&site.run_until(&[("execution.state-recovery.path", &savepoint.display().to_string())], "a, 3").1);
}

#[test]
fn a_finished_job_is_skipped_with_its_columns_only_until_its_script_has_finished() {
    let site = Site::new(&[("1", FIRST)]);
    let run_script = || {
        let tables = session(&[]);
        let script = tables.begin_script();
        run(&tables, &site.script("")).map(|_| script)
    };
    drop(run_script().unwrap());
    site.put("2", SECOND);
    assert!(run_script().unwrap().finish().unwrap());
    assert_eq!(table(&session(&[]), &(site.sums() + "SELECT * FROM sums")), "a, 1");
    assert_has(&run_script().err().unwrap().to_string(), &["its table has 3"]);
}

#[test]
fn a_table_of_other_files_has_their_columns() {
    let site = Site::new(&[("1", FIRST)]);
    let (tables, job) = site.run_until(&[], "a, 1");
    stop(&job);
    let other = Site::new(&[("1", SECOND)]);
    run(&tables, &format!("ALTER TABLE t SET ('path' = '{}')", other.path("t"))).unwrap();
    assert_eq!(columns(&tables, "t"), "new BOOLEAN, price STRING, shop STRING");
}

impl Site {
    fn checkpointing(&self) -> String {
        format!(
            "SET 'execution.checkpointing.dir' = '{}'; SET 'execution.checkpointing.interval' = '20 ms';",
            self.path("checkpoints")
        )
    }

    /// Runs a job that writes the rows of `query` to the folder `sink`, until that holds `expected`.
    fn copy_until(&self, setup: &str, query: &str, sink: &str, expected: &str) {
        let with = format!(
            "WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'debezium-json')",
            self.path(sink)
        );
        let script = format!(
            "CREATE TABLE t {}; {setup} CREATE TABLE {sink} {with} AS {query}",
            self.with("json", WATCHED)
        );
        let tables = session(&[("table.dml-sync", "false")]);
        let job = run(&tables, &script).unwrap().job_client().unwrap().clone();
        let read = format!("CREATE TABLE s (shop STRING, n BIGINT) {with}; SELECT * FROM s");
        let published = || table(&session(&[]), &read);
        wait_until(|| job.latest_checkpoint().is_some() && published() == expected, published);
        stop(&job);
    }
}

#[test]
fn a_job_on_a_table_that_is_like_another_resumes_without_a_sample() {
    let site = Site::new(&[("1", FIRST)]);
    let setup = format!("CREATE TABLE u (p AS PROCTIME()) LIKE t; {}", site.checkpointing());
    site.copy_until(&setup, "SELECT shop, price AS n FROM u", "a", "a, 1");
    fs::remove_file(site.path("t/1")).unwrap();
    site.copy_until(&setup, "SELECT shop, price AS n FROM u", "a", "a, 1");
}

#[test]
fn each_job_sees_its_own_columns_through_a_view() {
    let site = Site::new(&[("1", FIRST)]);
    let views = "CREATE VIEW v AS SELECT * FROM t; CREATE VIEW w AS SELECT * FROM v;";
    let setup = site.checkpointing() + views;
    let old = "SELECT shop, price AS n FROM w";
    site.copy_until(&setup, old, "a", "a, 1");

    fs::remove_file(site.path("t/1")).unwrap();
    site.put("2", r#"{"shop": "b", "n": 2}"#);
    site.copy_until(&setup, "SELECT * FROM w", "b", "b, 2");
    site.copy_until(
        &format!("{setup} CREATE VIEW prices AS {old};"),
        "SELECT * FROM prices",
        "a",
        "a, 1 | b, NULL",
    );
    site.copy_until(&format!("{views} {}", site.checkpointing()), old, "a", "a, 1 | b, NULL");
}

#[test]
fn a_new_field_says_that_the_job_keeps_its_columns_also_if_its_path_is_respelt() {
    let site = Site::new(&[("1", FIRST)]);
    let (tables, job) = site.run_until(&[], "a, 1");
    stop(&job);
    site.put("2", SECOND);
    run(&tables, &format!("ALTER TABLE t SET ('path' = 'file://{}/')", site.path("./t"))).unwrap();
    assert_has(
        &failure(&tables, "INSERT INTO sums SELECT shop, price FROM t WHERE `new`"),
        &["no column `new`", "keeps the columns that it started with for `t`", "declare"],
    );
}

//! Savepoints of running jobs, going back to one, and looking into saved state.

use tamias_table_api::internal::TableEnvironmentExt;
use tamias_table_api::{EnvironmentSettings, ScriptCheck, Verdict, split_script};

use super::*;

fn from(path: &Path) -> String {
    format!("SET 'tamias.checkpointing.from' = '{}';", path.display())
}

impl Site {
    /// What a check says of the last statement of `sql`.
    fn check(&self, sql: &str) -> Verdict {
        let with = |settings: EnvironmentSettings, (key, value): &(&str, String)| {
            settings.with_option(key, value).unwrap()
        };
        let mut check = ScriptCheck::new(self.options.iter().fold(EnvironmentSettings::default(), with))
            .with_checkpoints();
        split_script(&self.placed(&format!("{TABLES} {sql}")))
            .iter()
            .map(|it| check.check_sql(it.text))
            .last()
            .unwrap()
    }
}

#[test]
fn a_job_goes_on_after_a_savepoint_and_can_be_taken_back_there() {
    let site = Site::new();
    let (job, gate) = site.hold(COPY, 2);
    let savepoint = job.trigger_savepoint(site.path("saved")).unwrap();
    assert_eq!(site.table("result"), "a, 1 | b, 2");
    gate.move_to(4);
    assert!(gate.holds(&job));
    job.stop();
    job.wait().unwrap_err();

    let from_path = recover_from(&savepoint) + COPY;
    site.interrupt(&from_path, 1);
    let (tables, gate) = site.session();
    gate.close_after(0);
    let result = run(&tables, &site.placed(&from_path)).unwrap();
    assert_has(&result.warnings().join("\n"), &["passes over `execution.state-recovery.path`", "--from"]);
    result.job_client().unwrap().stop();
    result.wait().unwrap_err();

    site.interrupt(&(from(&savepoint) + COPY), 1);
    assert_eq!(site.table("result"), "a, 1 | a, 3 | a, 3 | a, 3 | b, 2 | b, 4");
}

#[test]
fn a_rebuild_after_a_rollback_takes_away_what_the_bad_version_has_written() {
    for is_damaged in [false, true] {
        let site = Site::new();
        let good = format!("{KEYED} {}", TOTALS.replace("GROUP", "WHERE shop <> 'c' GROUP"));
        let savepoint = site.hold(&good, 4).0.stop_with_savepoint(site.path("saved"), false).unwrap();
        site.interrupt(&format!("{KEYED} {TOTALS}"), 2);
        if is_damaged {
            let files = site
                .files("checkpoints")
                .into_iter()
                .filter(|file| file.extension().is_some_and(|it| it == "state"));
            files.for_each(|file| fs::remove_file(file).unwrap());
        }
        site.interrupt(&(from(&savepoint) + &good), 0);
        let warnings = site.warnings(&format!("{REBUILD} {good}"));
        assert_eq!(warnings.contains("no checkpoint knows of"), is_damaged, "{warnings}");
        assert!(is_damaged || site.table("result") == "a, 160 | b, 140");
    }
}

#[test]
fn a_rollback_with_a_rebuild_may_be_repeated() {
    let site = Site::new();
    let savepoint = site.hold(TOTALS, 2).0.stop_with_savepoint(site.path("saved"), false).unwrap();
    let back = format!("{} {REBUILD} {TOTALS}", from(&savepoint));
    site.interrupt(TOTALS, 3);
    site.rebuild(&back);
    site.finish(&back).unwrap();
    assert_eq!(site.table("result"), ALL_TOTALS);
}

#[test]
fn each_job_finds_its_own_savepoint_in_a_folder() {
    let site = Site::new();
    let other = TOTALS.replace("`result`", "other");
    for (sql, rows) in [(COPY, 2), (other.as_str(), 5)] {
        site.hold(sql, rows).0.stop_with_savepoint(site.path("saved"), false).unwrap();
    }
    let from = from(&site.path("saved"));
    for sql in [&other, COPY] {
        site.finish(&format!("{from} {sql}")).unwrap();
    }
    assert_eq!([site.table("result"), site.table("other")], [ALL_COPIED, ALL_TOTALS]);
    let third = format!("{from} CREATE TABLE t WITH ('connector' = 'blackhole') AS SELECT id FROM orders");
    assert_has(&site.refusal(&third), &["has no savepoint of this job"]);
}

#[test]
fn a_check_says_what_a_running_job_would_keep_lose_or_need_rebuilt() {
    let site = Site::new().with("execution.checkpointing.interval", "5 ms");
    assert_has(&site.check(TOTALS).saved_state[0], &["has no checkpoint"]);
    let (job, _) = site.hold(TOTALS, 4);
    await_checkpoint(&job);
    let kept = site.check(TOTALS).saved_state;
    assert_has(&kept[0], &["would resume from"]);
    assert_eq!(
        kept[1..],
        [
            "keeps the reading of `orders`",
            "keeps the aggregation by `shop` for `result`",
            "keeps a ledger with an entry for each row of `result`, for --rebuild"
        ]
    );
    let edited = TOTALS.replace("SUM", "MAX");
    assert_has(&site.check(&edited).errors[0].to_string(), &["`MAX(price)` is new", "--rebuild"]);
    let rebuilt = site.check(&format!("{REBUILD} {edited}"));
    assert_has(&rebuilt.saved_state[0], &["would be rebuilt"]);
    let afresh = site.check("SET 'tamias.checkpointing.start-afresh' = 'true'");
    assert_has(&afresh.other_warnings[0], &["at every start", "-Dtamias.checkpointing.start-afresh=true"]);
    fs::remove_file(site.path("orders/1")).unwrap();
    assert_has(&format!("{:?}", site.check(&format!("{REBUILD} {edited}"))), &["the history of table"]);
    job.cancel();
    job.wait().unwrap_err();
}

#[test]
fn each_state_of_a_running_job_is_a_table() {
    let site = Site::new().with("execution.checkpointing.interval", "5 ms").with("parallelism.default", "2");
    let sql = "INSERT INTO `result` SELECT l.shop, SUM(r.price) FROM orders AS l JOIN (
        SELECT id, price FROM orders QUALIFY ROW_NUMBER() OVER (PARTITION BY shop ORDER BY price DESC) <= 1
      ) AS r ON l.id = r.id GROUP BY l.shop";
    let (job, _) = site.hold(sql, 4);
    await_checkpoint(&job);
    let tables = session(&[]);
    let listed =
        tables.list_saved_state(&site.path("checkpoints")).unwrap().rows().map(Result::unwrap).collect_vec();
    tables.create_tables_of_saved_state(&site.path("checkpoints")).unwrap();
    await_checkpoint(&job);
    let show = |row: &tamias_table_api::Row| {
        let [name, description, columns] = [0, 1, 2].map(|column| row.text(column).unwrap());
        let selected = if name.starts_with("source") { "COUNT(*)" } else { "*" };
        format!(
            "{name}, {description} ({columns}): {}",
            table(&tables, &format!("SELECT {selected} FROM {name}"))
        )
    };
    insta::assert_snapshot!(listed.iter().map(show).join("\n"));
    job.cancel();
    job.wait().unwrap_err();
}

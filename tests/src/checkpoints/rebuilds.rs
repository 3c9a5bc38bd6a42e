//! Jobs that read their sources again after an edit, and what their sinks get of that.

use tamias_test_support::wait_until;

use super::*;
use crate::support::changelog;

impl Site {
    /// The changes that `result` has had.
    fn changes(&self) -> String {
        changelog(&session(&[]), &self.placed(&format!("{TABLES} SELECT * FROM `result`")))
    }

    /// Rebuilds the job of `sql`, and stops it before it reads on. Returns the changes that `result` has had of that.
    #[track_caller]
    pub(super) fn rebuild(&self, sql: &str) -> String {
        let before = self.changes();
        let (tables, gate) = self.session();
        gate.close_after_replay(0);
        let job = self.submit(&tables, &format!("{REBUILD} {sql}")).unwrap();
        while job.is_rebuilding() {
            assert_eq!(job.wait_timeout(Duration::from_millis(1)), None);
        }
        job.stop();
        assert_eq!(job.wait().is_err(), job.is_bounded());
        self.changes().strip_prefix(&before).unwrap().split_inclusive(']').map(str::trim).sorted().join(" ")
    }
}

fn totals(filter: &str) -> String {
    TOTALS.replace("GROUP", &format!("WHERE {filter} GROUP"))
}

#[test]
fn a_table_gets_only_the_differences() {
    for key in ["", KEYED] {
        let site = Site::new();
        site.interrupt(&format!("{key} {}", totals("id <> 1")), 6);
        let mended = format!("{key} {}", totals("shop <> 'c'"));
        let changes = site.rebuild(&mended).replace("-U", "-D").replace("+U", "+I");
        assert_eq!(
            changes.split_inclusive(']').map(str::trim).sorted().join(" "),
            "+I[a, 90] -D[a, 80] -D[c, 60]"
        );
        assert_eq!(site.rebuild(&mended), "", "unchanged SQL is not rebuilt again");
        site.finish(&mended).unwrap();
        assert_eq!(site.table("result"), "a, 160 | b, 140");
    }
}

#[test]
fn an_edit_that_has_been_resumed_is_backfilled_later() {
    let site = Site::new();
    site.interrupt(&totals("price > 20"), 3);
    site.interrupt(&totals("price > 0"), 1);
    assert_eq!(site.table("result"), "a, 30 | b, 40");
    site.finish(&format!("{REBUILD} {}", totals("price > 0"))).unwrap();
    assert_eq!(site.table("result"), ALL_TOTALS);
}

#[test]
fn an_append_only_table_gets_nothing_twice_and_a_new_one_gets_everything() {
    let site = Site::new();
    let tables = "CREATE TABLE log WITH ('path' = '$/log', 'format' = 'csv') LIKE `result`;
                  CREATE TABLE second WITH ('path' = '$/second') LIKE log;";
    let windows = |table, count| {
        format!(
            "INSERT INTO {table} SELECT CAST(SECOND(window_end) AS STRING), {count}
             FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '3' SECOND) GROUP BY window_start, window_end;"
        )
    };
    site.interrupt(&format!("{tables} {}", windows("log", "COUNT(*)")), 4);
    let both = format!("{} {}", windows("log", "SUM(price)"), windows("second", "SUM(price)"));
    site.finish(&format!("{tables} {REBUILD} EXECUTE STATEMENT SET BEGIN {both} END")).unwrap();
    let rows = |name| table(&session(&[]), &site.placed(&format!("{TABLES} {tables} SELECT * FROM {name}")));
    assert_eq!([rows("log"), rows("second")], ["3, 2 | 6, 120 | 9, 210", "3, 30 | 6, 120 | 9, 210"]);
}

#[test]
fn an_append_only_table_in_a_new_place_gets_everything_and_one_of_another_source_misses_nothing() {
    let site = Site::new();
    let copy = |path| {
        format!(
            "CREATE TABLE log WITH ('path' = '$/{path}', 'format' = 'csv') LIKE `result`; {}",
            COPY.replace("`result`", "log")
        )
    };
    let lines = |path| {
        site.files(path).iter().map(|file| fs::read_to_string(file).unwrap().lines().count()).sum::<usize>()
    };
    site.interrupt(&copy("first"), 4);
    site.put("result/.keep", "");
    site.rebuild(&copy("second"));
    site.rebuild(&copy("./second/"));
    site.put("moved/1", "9,z,1\n");
    let warnings =
        site.warnings(&format!("{REBUILD} ALTER TABLE orders SET ('path' = '$/moved'); {}", copy("second")));
    assert_has(&warnings, &["`log` takes only inserts"]);
    assert_eq!([lines("first"), lines("second")], [4, 5]);
}

#[test]
fn other_windows_for_an_append_only_table_are_warned_of() {
    let site = Site::new();
    let windows = |size| {
        format!(
            "CREATE TABLE log WITH ('path' = '$/log', 'format' = 'csv') LIKE `result`;
             INSERT INTO log SELECT 'n', COUNT(*) FROM orders GROUP BY TUMBLE(ts, INTERVAL '{size}' SECOND)"
        )
    };
    site.interrupt(&windows(5), 4);
    assert_has(
        &site.warnings(&format!("{REBUILD} {}", windows(1))),
        &["rows near the watermark may be left out"],
    );
}

#[test]
fn the_partitions_that_a_filter_had_left_out_count_in_the_delivery() {
    let site = Site::new();
    ["parts/r=a/1", "parts/r=b/1", "parts/r=b/2"].into_iter().for_each(|name| site.put(name, "1\n"));
    let sql = |filter| {
        format!(
            "CREATE TABLE parts (n INT, r STRING) PARTITIONED BY (r) WITH ('connector' = 'filesystem', 'path' = '$/parts', 'format' = 'csv',
               'source.monitor-interval' = '1 h');
             {KEYED} INSERT INTO `result` SELECT 'n', SUM(n) FROM parts WHERE {filter}"
        )
    };
    let (job, gate) = site.hold(&sql("r = 'a'"), 1);
    gate.move_to(2);
    wait_until(|| gate.has_had_finished_split(), String::new);
    job.stop();
    job.wait().unwrap();
    assert_eq!(site.rebuild(&sql("r >= 'a'")), "+I[n, 3] -D[n, 1]");
}

#[test]
fn a_renamed_column_keeps_its_values_in_the_ledger() {
    let site = Site::new();
    site.interrupt(TOTALS, 1);
    let renamed = "ALTER TABLE `result` RENAME b TO total;";
    site.rebuild(&format!("{renamed} {}", totals("id > 1")));
    let changes =
        changelog(&session(&[]), &site.placed(&format!("{TABLES} {renamed} SELECT * FROM `result`")));
    assert_eq!(changes, "+I[a, NULL] -D[a, 10]");
}

#[test]
fn another_time_zone_counts_as_an_edit() {
    let site = Site::new();
    let hours = "INSERT INTO `result` SELECT DATE_FORMAT(ts, 'HH'), COUNT(*) FROM orders GROUP BY DATE_FORMAT(ts, 'HH')";
    site.interrupt(hours, 4);
    assert_eq!(
        site.rebuild(&format!("SET 'table.local-time-zone' = 'Asia/Tokyo'; {hours}")),
        "+I[09, 4] -D[00, 4]"
    );
}

#[test]
fn a_table_of_upserts_that_a_killed_job_has_written_gets_every_row_again() {
    let site = Site::new();
    let database = rusqlite::Connection::open(site.path("db")).unwrap();
    database.execute("CREATE TABLE t (a TEXT PRIMARY KEY, b INT)", []).unwrap();
    let sql = |filter| {
        format!(
            "CREATE TABLE t (PRIMARY KEY (a) NOT ENFORCED) WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:$/db', 'table-name' = 't',
               'sink.buffer-flush.max-rows' = '1') LIKE `result` (EXCLUDING OPTIONS); {}",
            totals(filter).replace("`result`", "t")
        )
    };
    let total = || database.query_row("SELECT b FROM t WHERE a = 'a'", [], |row| row.get::<_, i64>(0)).ok();
    site.interrupt(&sql("id > 0"), 4);
    let (job, _) = site.hold(&sql("id > 0"), 1);
    wait_until(|| total() == Some(90), String::new);
    job.cancel();
    job.wait().unwrap_err();
    assert_has(
        &site.warnings(&format!("{REBUILD} {}", sql("id < 5"))),
        &["`t` may have rows that no checkpoint knows of"],
    );
    assert_eq!(total(), Some(40));
}

#[test]
fn the_old_job_can_go_on_until_the_replay_is_over_and_the_replay_goes_on_after_a_kill() {
    let site = Site::new().with("execution.checkpointing.interval", "5 ms");
    site.interrupt(TOTALS, 6);
    let before = site.changes();
    let edited = format!("{REBUILD} {}", TOTALS.replace("SUM", "MAX"));
    let kill = |rows| {
        let (job, _) = site.hold(&edited, rows);
        await_checkpoint(&job);
        assert!(job.is_rebuilding() && job.progress().is_some());
        job.cancel();
        job.wait().unwrap_err();
        job.metrics()[0].rows_out
    };
    assert_eq!([kill(2), kill(3)], [2, 3]);
    assert_eq!(site.changes(), before);
    site.interrupt(TOTALS, 1);
    assert_eq!(site.table("result"), "a, 160 | b, 60 | c, 60");
    site.finish(&edited).unwrap();
    assert_eq!(site.table("result"), "a, 70 | b, 80 | c, 60");
}

#[test]
fn a_watched_folder_is_read_again_in_the_order_in_which_its_files_came() {
    let site = Site::new();
    let sql = |factor| {
        format!(
            "CREATE TABLE feed (k STRING, n INT) WITH ('connector' = 'filesystem', 'path' = '$/feed', 'format' = 'csv',
               'source.monitor-interval' = '1 ms');
             INSERT INTO `result` SELECT k, LAST_VALUE(n * {factor}) FROM feed GROUP BY k"
        )
    };
    for (name, row) in [("feed/b", "k,1"), ("feed/a", "k,2")] {
        site.put(name, row);
        let (job, gate) = site.hold(&sql(1), 1);
        gate.move_to(2);
        job.stop();
        job.wait().unwrap();
    }
    let job = site.submit(&site.session().0, &format!("{REBUILD} {}", sql(10))).unwrap();
    while job.is_rebuilding() {
        assert_eq!(job.wait_timeout(Duration::from_millis(1)), None);
    }
    job.stop();
    job.wait().unwrap();
    assert_eq!(site.table("result"), "k, 20");
}

#[test]
fn a_rebuild_is_refused_when_the_history_is_gone() {
    let site = Site::new();
    site.put("orders/0", "0,z,5\n");
    site.interrupt(TOTALS, 4);
    let edited = format!("{REBUILD} {}", TOTALS.replace("SUM", "MAX"));
    site.put("orders/0", "0,z,55\n");
    assert_has(&site.refusal(&edited), &["the history of table", "orders/0` has changed since it was read"]);
    fs::remove_file(site.path("orders/0")).unwrap();
    assert_has(&site.refusal(&edited), &["orders/0` is not there any more"]);
    site.finish(TOTALS).unwrap();
    assert_eq!(site.table("result"), format!("{ALL_TOTALS} | z, 5"));
}

#[test]
fn a_rebuild_is_refused_when_the_query_depends_on_the_clock() {
    let site = Site::new();
    site.interrupt(TOTALS, 4);
    let refusals = [
        totals("ts < NOW()"),
        totals("RAND() < 2"),
        format!("SET 'table.exec.state.ttl' = '1 d'; {}", totals("id > 1")),
        "INSERT INTO `result` SELECT shop, COUNT(*) FROM (SELECT *, PROCTIME() AS p FROM orders) GROUP BY shop, TUMBLE(p, INTERVAL '1' DAY)"
            .to_owned(),
    ]
    .map(|sql| site.finish(&format!("{REBUILD} {sql}")).unwrap_err().message().to_owned());
    insta::assert_snapshot!(refusals.join("\n"));
}

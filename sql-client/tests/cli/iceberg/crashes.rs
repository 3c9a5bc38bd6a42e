//! Jobs that are killed, beside a second writer. `KILLS` and `SEED` vary the random tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamias_test_support::Running;
use tamias_test_support::iceberg::RestCatalog;
use tamias_test_support::proxy::Fate;
use tamias_test_support::s3::{ACCESS_KEY, SECRET_KEY, Server};

use super::{
    CHECKPOINTS, Lake, MAINTAINED, UPSERT, WATCHED, as_sql, canal, change, files_within, rows_in, sorted,
};

/// Maintenance that runs as often as it can, and keeps little.
const BUSY: &str = "'history.expire.min-snapshots-to-keep' = '3', 'write.metadata.previous-versions-max' = '2',
    'flink-maintenance.rewrite.schedule.commit-count' = '2', 'flink-maintenance.rewrite.min-input-files' = '2',
    'flink-maintenance.expire-snapshots.schedule.commit-count' = '2'";

/// The changes of one job, which has keys of its own.
struct Feed {
    name: &'static str,
    first_id: i32,
    rows: BTreeMap<i32, [i32; 3]>,
    messages: Vec<String>,
}

impl Feed {
    fn add_file(&mut self, lake: &Lake, rng: &mut SmallRng) {
        let mut messages = Vec::new();
        for _ in 0..rng.random_range(1..30) {
            let id = self.first_id + rng.random_range(0..40);
            let old = self.rows.remove(&id);
            let new = (old.is_none() || rng.random_bool(0.8)).then(|| [id, id % 3, rng.random()]);
            self.rows.extend(new.map(|row| (id, row)));
            messages.push(change(old, new));
        }
        self.messages.extend(messages.iter().cloned());
        lake.feed(self.name, messages);
    }

    /// A job that keeps the rows in `t`, and each message in `log`, where a repeated commit would show.
    fn job(&self, hint: &str, parallelism: usize) -> String {
        let name = self.name;
        format!(
            "{CHECKPOINTS} SET 'job.name' = '{name}'; SET 'parallelism.default' = '{parallelism}'; {}
             SET 'restart-strategy.type' = 'fixed-delay'; SET 'restart-strategy.fixed-delay.attempts' = '1000';
             SET 'restart-strategy.fixed-delay.delay' = '100 ms';
             CREATE TEMPORARY TABLE messages (line STRING) WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'raw');
             EXECUTE STATEMENT SET BEGIN
               INSERT INTO t {hint} SELECT * FROM {name} {WATCHED}; INSERT INTO log {hint} SELECT * FROM messages {WATCHED};
             END",
            canal(name)
        )
    }
}

/// `disturb` is called after each kill, with their number.
fn kill_at_random(lake: &Lake, mut disturb: impl FnMut(u64, u64)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut rng = SmallRng::seed_from_u64(setting("SEED", 1));
    let kills = setting("KILLS", 10);
    lake.run(&format!(
        "CREATE TABLE t (id INT, p INT, v INT, PRIMARY KEY (id, p) NOT ENFORCED) PARTITIONED BY (p) WITH ({UPSERT}, {BUSY});
         CREATE TABLE log (line STRING) WITH ({BUSY})"
    ));
    let mut feeds = [("one", 0), ("two", 100)].map(|(name, first_id)| Feed {
        name,
        first_id,
        rows: BTreeMap::new(),
        messages: Vec::new(),
    });
    let start = |feed: &Feed, rng: &mut SmallRng| {
        let hint = if rng.random_bool(0.7) {
            format!("/*+ OPTIONS({MAINTAINED}) */")
        } else {
            "/*+ OPTIONS('tamias.maintenance.enabled' = 'false') */".to_owned()
        };
        let mut job = lake.start(&feed.job(&hint, rng.random_range(1..3)));
        job.until_it_says(&format!("job `{}` started", feed.name));
        job
    };
    feeds.iter_mut().for_each(|feed| feed.add_file(lake, &mut rng));
    let mut jobs: Vec<Running> = feeds.iter().map(|feed| start(feed, &mut rng)).collect();
    for kill in 0..kills {
        for _ in 0..rng.random_range(1..6) {
            feeds.iter_mut().for_each(|feed| feed.add_file(lake, &mut rng));
            std::thread::sleep(Duration::from_millis(rng.random_range(0..150)));
        }
        let victim = rng.random_range(0..2);
        assert!(!jobs[victim].has_ended(), "{}", jobs[victim].said());
        jobs.remove(victim).kill();
        disturb(kill, kills);
        jobs.insert(victim, start(&feeds[victim], &mut rng));
    }

    let rows =
        sorted(feeds.iter().flat_map(|feed| feed.rows.values()).map(|[id, p, v]| format!("{id},{p},{v}")));
    let messages = sorted(feeds.iter().flat_map(|feed| feed.messages.clone()));
    // A query may lose its snapshot to the expiry, while the jobs run.
    let read = |table: &str| {
        let (status, out, _) =
            crate::finish(lake.command(&format!("SELECT * FROM {table}")).spawn().unwrap());
        if status == 0 { rows_in(&out) } else { Vec::new() }
    };
    jobs[0].until(|| read("log").len() >= messages.len() && read("t") == rows);
    jobs.into_iter().for_each(|job| _ = job.stop());
    assert_eq!(lake.run("SELECT * FROM t"), rows);
    assert_eq!(lake.run("SELECT * FROM log"), messages);
}

fn hadoop_on(endpoint: &str) -> String {
    format!(
        "'catalog-type' = 'hadoop', 'warehouse' = 's3a://state/lake', 's3.endpoint' = '{endpoint}',
         's3.access-key-id' = '{ACCESS_KEY}', 's3.secret-access-key' = '{SECRET_KEY}'"
    )
}

#[test]
fn random_kills_of_two_writers_leave_the_table_equal_to_its_source() {
    kill_at_random(&Lake::new(), |_, _| {});
}

#[test]
#[ignore = "needs MinIO"]
fn random_kills_and_restarts_of_the_store_leave_the_table_equal_to_its_source_on_s3() {
    let mut server = Server::minio();
    kill_at_random(&Lake::with(&hadoop_on(&server.endpoint())), |kill, _| {
        if kill % 25 == 5 {
            server.restart_minio();
        }
    });
}

#[test]
#[ignore = "needs SeaweedFS"]
fn random_kills_and_lost_answers_leave_the_table_equal_to_its_source_on_rest() {
    let mut catalog = RestCatalog::start();
    let proxy = catalog.proxy();
    let mut options = catalog.options();
    options[0].1 = proxy.endpoint();
    let lake = Lake::with(&format!("'catalog-type' = 'rest', {}", as_sql(&options)));
    kill_at_random(&lake, |kill, kills| {
        if kill == 0 {
            let mut fates =
                [Fate::AnswerLost, Fate::Served, Fate::Dropped, Fate::Served, Fate::Throttled, Fate::Served]
                    .into_iter()
                    .cycle();
            proxy.set_rule(
                move |request| if request.starts_with("POST") { fates.next().unwrap() } else { Fate::Served },
            );
        }
        if kill == kills / 2 {
            catalog.restart();
        }
    });
}

#[test]
fn a_kill_at_each_step_of_a_commit_costs_no_row_and_repeats_none() {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (id INT, v INT) WITH ({MAINTAINED}, {BUSY}); INSERT INTO t VALUES (0, 0)"
    ));
    fs::rename(lake.path("warehouse"), lake.path("before")).unwrap();
    let script =
        format!("{CHECKPOINTS} SET 'execution.checkpointing.interval' = '1 h'; INSERT INTO t VALUES (1, 1)");
    for step in 1.. {
        _ = fs::remove_dir_all(lake.path("warehouse"));
        _ = fs::remove_dir_all(lake.path("checkpoints"));
        lake.copy_folder("before", "warehouse");
        let (status, said) =
            Running::start(lake.command(&script).env("TAMIAS_FAULT", format!("kill:{step}"))).finish();
        if status == Some(0) {
            assert!(step > 20, "{said}");
            break;
        }
        // Another writer takes away the snapshot, if there was one, before the job is back.
        lake.run("INSERT INTO t /*+ OPTIONS('flink-maintenance.expire-snapshots.retain-last' = '1') */ VALUES (2, 2)");
        // Without this file the script has finished, and would start anew.
        let is_unfinished =
            |file: &PathBuf| file.extension().is_some_and(|extension| extension == "unfinished");
        if !files_within(&lake.path("checkpoints")).iter().any(is_unfinished)
            && lake.run("SELECT * FROM t").len() == 3
        {
            continue;
        }
        lake.run_with_log(&script);
        assert_eq!(lake.run("SELECT * FROM t"), ["0,0", "1,1", "2,2"], "after step {step}");
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_commit_whose_answer_is_lost_is_made_once_on_s3() {
    let server = Server::minio();
    let proxy = server.proxy();
    let lake = Lake::with(&hadoop_on(&proxy.endpoint()));
    let mut seen = std::collections::HashSet::new();
    proxy.set_rule(move |request| match request.starts_with("PUT") && seen.insert(request.to_owned()) {
        true => Fate::AnswerLost,
        false => Fate::Served,
    });
    assert_eq!(lake.run("CREATE TABLE t (s STRING) PARTITIONED BY (s); INSERT INTO t VALUES ('a/b %41松'); SELECT * FROM t"), ["a/b %41松"]);
    assert_eq!(lake.run("DROP TABLE t; SHOW DATABASES"), ["db"]);
    assert_eq!(server.objects(), ["lake/db/.database"]);
}

#[test]
#[ignore = "needs Garage"]
fn a_hadoop_catalog_is_refused_on_s3_that_ignores_conditional_puts() {
    let server = Server::garage();
    Lake::with(&hadoop_on(&server.endpoint()))
        .assert_fails("CREATE TABLE t (n INT)", "ignores conditional puts");
}

#[test]
#[ignore = "needs MinIO"]
fn an_outage_in_the_middle_of_a_file_is_not_taken_for_damage_on_s3() {
    let server = Server::minio();
    let proxy = server.proxy();
    let lake = Lake::with(&hadoop_on(&proxy.endpoint()));
    lake.run(&format!(
        "SET 'parallelism.default' = '1'; {} CREATE TABLE t AS SELECT UUID() AS s FROM numbers",
        super::numbers("numbers", 1, 100_000)
    ));
    let mut reads = 0;
    proxy.set_rule(move |request| {
        reads += usize::from(request.contains(".parquet"));
        if reads > 1 { Fate::Dropped } else { Fate::Served }
    });
    let mut query = lake.command("SELECT s FROM t WHERE s = 'a'");
    let (_, said) = Running::start(query.arg("-Dtamias.s3.retry-timeout=100ms")).finish();
    assert!(said.contains("I/O error: cannot read"), "{said}");
}

//! Jobs that are killed while they write to a bucket. `KILLS` and `SEED` vary the random test.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamias_test_support::proxy::Fate;
use tamias_test_support::s3::Server;
use tamias_test_support::{Running, wait_until};

use super::{CHECKPOINTS, Site, WATCHED, is_completion, lines, partitioned};

impl Site {
    /// Runs a script up to the first request that `is_last`, which meets `fate`, and kills it there. Returns false if it has
    /// finished without such a request.
    fn kill_at(&self, sql: &str, fate: Fate, mut is_last: impl FnMut(&str) -> bool + Send + 'static) -> bool {
        let is_cut_off = Arc::new(AtomicBool::new(false));
        let flag = is_cut_off.clone();
        self.proxy.set_rule(move |request| {
            if flag.load(Ordering::SeqCst) {
                return Fate::Dropped;
            }
            flag.store(is_last(request), Ordering::SeqCst);
            if flag.load(Ordering::SeqCst) { fate } else { Fate::Served }
        });
        let mut job = self.start(sql);
        wait_until(
            || is_cut_off.load(Ordering::SeqCst) || job.has_ended(),
            || "the job still runs".to_owned(),
        );
        let said = job.kill();
        assert!(!said.contains("error") && !said.contains("warning"), "{said}");
        self.proxy.drain();
        self.proxy.set_rule(|_| Fate::Served);
        is_cut_off.load(Ordering::SeqCst)
    }

    fn numbers_in_t(&self) -> Vec<String> {
        self.rows(&format!("{} SELECT n FROM t", partitioned()))
    }

    #[track_caller]
    fn await_numbers(&self, job: &mut Running, expected: &[String]) {
        job.until(|| self.numbers_in_t().len() >= expected.len());
        assert_eq!(self.numbers_in_t(), expected);
    }
}

/// A kill after one request is a kill before the next, so this has every state that the bucket passes through.
#[test]
#[ignore = "needs MinIO"]
fn a_kill_after_any_request_costs_no_row_repeats_none_and_leaves_no_upload() {
    let site = Site::new();
    site.feed(0..4);
    for step in 1.. {
        let t = partitioned().replace("state/t", &format!("state/{step}"));
        let script = format!(
            "{CHECKPOINTS} SET 'execution.checkpointing.interval' = '1 h'; {t}
             INSERT INTO t SELECT n, n % 2 FROM numbers;
             INSERT OVERWRITE t SELECT n + 10, p FROM t WHERE p = 1;"
        );
        let mut changes = 0;
        let was_killed = site.kill_at(&script, Fate::AnswerLost, move |request| {
            changes += usize::from(!request.starts_with("GET") && !request.starts_with("HEAD"));
            changes == step
        });
        if was_killed {
            let (_, said) = site.run(&script);
            assert!(!said.contains("warning"), "after step {step}: {said}");
        }
        assert_eq!(site.rows(&format!("{t} SELECT n FROM t")), ["0", "11", "13", "2"], "after step {step}");
        site.assert_tidy();
        if !was_killed {
            assert!(step > 20);
            break;
        }
    }
}

#[test]
#[ignore = "needs MinIO"]
fn random_kills_and_restarts_of_the_server_leave_each_row_once() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut rng = SmallRng::seed_from_u64(setting("SEED", 1));
    let mut site = Site::new();
    let t = partitioned().replace("'format'", "'sink.rolling-policy.file-size' = '100 b', 'format'");
    let job = |parallelism: usize| {
        format!(
            "{CHECKPOINTS} SET 'execution.checkpointing.dir' = 's3://state/jobs'; SET 'tamias.batch-size' = '50'; {t}
             INSERT INTO t /*+ OPTIONS('sink.parallelism' = '{parallelism}') */ SELECT n, n % 3 FROM numbers {WATCHED}"
        )
    };
    let mut fed = 0;
    let mut kills_with_uploads = 0;
    for kill in 1..=setting("KILLS", 15) {
        let mut running = site.start(&job(rng.random_range(1..4)));
        running.until_it_says("started");
        for _ in 0..rng.random_range(1..8) {
            site.feed(fed..fed + 100);
            fed += 100;
            std::thread::sleep(Duration::from_millis(rng.random_range(0..80)));
        }
        if kill % 5 == 0 {
            // What a store keeps of an upload that it was completing when it died is not in the sink's hands.
            site.proxy.set_rule(|request| if is_completion(request) { Fate::Dropped } else { Fate::Served });
            site.proxy.drain();
            site.server.restart_minio();
            site.proxy.set_rule(|_| Fate::Served);
        }
        running.kill();
        site.proxy.drain();
        kills_with_uploads += usize::from(site.server.open_uploads() > 0);
    }
    let mut running = site.start(&job(2));
    running.until_it_says("started");
    site.await_numbers(&mut running, &lines(0..fed));
    running.stop();
    assert_eq!(site.numbers_in_t(), lines(0..fed));
    assert_eq!(site.server.open_uploads(), 0);
    assert!(kills_with_uploads > 0);
}

#[test]
#[ignore = "needs MinIO"]
fn a_run_aborts_what_its_own_job_has_left_and_nothing_of_another() {
    let mut site = Site::new();
    site.feed(0..1);
    let job = |name: &str, offset: i64| {
        let insert = format!("INSERT INTO t SELECT n + {offset}, 0 FROM numbers");
        format!("{CHECKPOINTS} {} SET 'job.name' = '{name}'; {insert}", partitioned())
    };
    // The upload of the first is in its checkpoint, and that of the second is in none.
    assert!(site.kill_at(&job("first", 0), Fate::Dropped, is_completion));
    assert!(site.kill_at(&job("second", 1), Fate::AnswerLost, |request| request.contains("partNumber=")));
    assert_eq!((site.server.open_uploads(), site.numbers_in_t().len()), (2, 0));

    site.server.restart_minio();
    // The next run may be on another machine.
    fs::remove_dir_all(site.folder.path().join("tmp")).unwrap();
    site.run(&job("second", 1));
    assert_eq!((site.server.open_uploads(), site.numbers_in_t()), (1, lines(1..2)));
    site.run(&job("first", 0));
    assert_eq!(site.numbers_in_t(), lines(0..2));
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn without_checkpoints_the_next_job_on_the_machine_aborts_the_uploads_of_a_dead_one_only() {
    let site = Site::new();
    let insert = |number: i64| format!("{} INSERT INTO t VALUES ({number}, {number})", partitioned());
    assert!(site.kill_at(&insert(9), Fate::Dropped, is_completion));
    assert_eq!(site.server.open_uploads(), 1);

    let is_waiting = Arc::new(AtomicBool::new(false));
    let flag = is_waiting.clone();
    site.proxy.set_rule(move |request| {
        flag.fetch_or(is_completion(request), Ordering::SeqCst);
        if is_completion(request) { Fate::Throttled } else { Fate::Served }
    });
    let mut living = site.start(&insert(0));
    living.until(|| is_waiting.load(Ordering::SeqCst));
    site.rows(&insert(1));
    assert_eq!(site.server.open_uploads(), 1);
    site.proxy.set_rule(|_| Fate::Served);
    assert_eq!(living.wait(), Some(0), "{}", living.said());
    assert_eq!(site.numbers_in_t(), lines(0..2));
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO and Garage"]
fn an_overwrite_holds_its_uploads_across_kills_and_shows_them_at_its_end() {
    let t = partitioned();
    let script = format!(
        "{CHECKPOINTS} {t} CREATE TABLE slow (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '15',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '39');
         INSERT OVERWRITE t SELECT n, 0 FROM slow"
    );
    for server in [Server::minio, Server::garage] {
        let site = Site::on(server());
        site.rows(&format!("{t} INSERT INTO t VALUES (-1, 0)"));
        let mut parts = 0;
        assert!(site.kill_at(&script, Fate::AnswerLost, move |request| {
            parts += usize::from(request.contains("partNumber="));
            parts == 2
        }));
        assert_eq!(site.numbers_in_t(), lines(-1..0));

        site.proxy.take_exchanges();
        assert!(site.kill_at(&script, Fate::AnswerLost, is_completion));
        let aborts =
            site.proxy.take_exchanges().into_iter().filter(|exchange| exchange.request.starts_with("DELETE"));
        assert_eq!(aborts.count(), 1);
        let (_, said) = site.run(&script);
        assert!(!said.contains("warning"), "{said}");
        assert_eq!(site.numbers_in_t(), lines(0..40));
    }
}

#[test]
#[ignore = "needs MinIO"]
fn an_upload_that_the_store_has_lost_is_named_and_its_overwrite_deletes_nothing() {
    let site = Site::new();
    site.rows(&format!("{} INSERT INTO t VALUES (1, 0)", partitioned()));
    let script = format!("{CHECKPOINTS} {} INSERT OVERWRITE t VALUES (2, 0)", partitioned());
    assert!(site.kill_at(&script, Fate::Dropped, is_completion));
    site.server.expire_uploads();
    let (_, said) = site.run(&script);
    assert!(said.contains("`s3://state/t/p=0/part-") && said.contains("its rows are lost"), "{said}");
    assert_eq!(site.numbers_in_t(), lines(1..2));
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn a_commit_is_finished_in_the_bucket_though_the_table_has_moved_to_a_disk() {
    let site = Site::new();
    site.feed(0..1);
    let job = format!("{CHECKPOINTS} {} INSERT INTO t SELECT n, 0 FROM numbers {WATCHED}", partitioned());
    assert!(site.kill_at(&job, Fate::Dropped, is_completion));
    let mut running = site.start(&job.replace("s3://state/t", "t"));
    site.await_numbers(&mut running, &lines(0..1));
    running.until_it_says("started");
    running.stop();
    site.assert_tidy();
}

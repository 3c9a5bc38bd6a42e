//! The server is killed while sessions submit, replace and query, and every job's output must be exact.
//!
//! `KILLS=1000` makes the random test a long one, and `SEED` picks other moments.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamias_test_support::{Running, eventually};

use super::{COPY, OFTEN, OPEN, Server, Site, TABLES};
use crate::finish;

const SESSIONS: usize = 4;

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// The two endless jobs of a session. The `version` is an edit that changes no result.
fn endless_jobs(session: usize, version: usize) -> String {
    format!(
        "{TABLES} SET 'parallelism.default' = '{}';
         CREATE TEMPORARY TABLE copy WITH ('path' = 'copy{session}') LIKE copies;
         CREATE TEMPORARY TABLE `sum` WITH ('path' = 'sum{session}') LIKE totals;
         SET 'job.name' = 'copy{session}'; INSERT INTO copy SELECT n FROM numbers WHERE n > -{version};
         SET 'job.name' = 'sum{session}'; INSERT INTO `sum` SELECT SUM(n) FROM numbers GROUP BY n % 7;
         SELECT n FROM numbers LIMIT 1",
        1 + version % 2
    )
}

#[test]
fn every_jobs_output_is_exact_after_kills_under_load() {
    let site = Site::new();
    site.feed(1);
    let mut rng = SmallRng::seed_from_u64(number_from("SEED", 1));
    let mut fed = 1;
    // The numbers of the bounded jobs that the server has answered for.
    let accepted = Mutex::new(Vec::new());
    for round in 0..number_from("KILLS", 8) as usize {
        let Server { process, gateway, .. } = site.serve();
        let is_killed = AtomicBool::new(false);
        let submit = |script: &str| {
            finish(site.tamias(&["--server", &gateway, "--replace", "-e", script]).spawn().unwrap())
        };
        let work = |session: usize| {
            for turn in (0..).take_while(|_| !is_killed.load(Ordering::SeqCst)) {
                let (status, _, err) = submit(&endless_jobs(session, round + turn));
                assert!(status == 0 || err.contains("cannot talk to the server"), "{err}");
                let number = (round * 1000 + turn) * SESSIONS + session;
                if submit(&format!("INSERT INTO copies VALUES ({number})")).0 == 0 {
                    accepted.lock().unwrap().push(number as i64);
                }
            }
        };
        std::thread::scope(|scope| {
            let before = accepted.lock().unwrap().len();
            for session in 0..SESSIONS {
                scope.spawn(move || work(session));
            }
            // The kill comes a random time after the load has begun.
            let mut rest = rng.random_range(0..40);
            while rest > 0 || accepted.lock().unwrap().len() == before {
                rest -= i32::from(accepted.lock().unwrap().len() > before);
                fed += 1;
                site.feed(fed);
                std::thread::sleep(Duration::from_millis(10));
            }
            is_killed.store(true, Ordering::SeqCst);
            process.kill();
        });
    }

    let server = site.serve();
    for session in 0..SESSIONS {
        assert_eq!(server.submit(&["--replace"], &endless_jobs(session, 0)).0, 0);
    }
    site.feed(fed + 1);
    let all: Vec<i64> = (1..=fed + 1).collect();
    let is_exact = |session: usize| {
        site.numbers(&format!("copy{session}")) == all
            && site.total(&format!("sum{session}")) == all.iter().sum::<i64>()
    };
    let unfinished =
        || server.jobs().into_iter().filter(|job| !job.ends_with("FINISHED")).collect::<Vec<_>>();
    eventually(|| {
        ((0..SESSIONS).all(is_exact) && unfinished().len() == 2 * SESSIONS)
            .then_some(())
            .ok_or(format!("{:?}", unfinished()))
    });
    server.process.stop();
    assert!((0..SESSIONS).all(is_exact));
    let written = site.numbers("copies");
    assert!(written.windows(2).all(|pair| pair[0] < pair[1]), "{written:?}");
    assert!(accepted.lock().unwrap().iter().all(|number| written.contains(number)), "{written:?}");
}

/// The server ends, or finds its disk full, at each step in turn that has to outlast a crash.
#[test]
#[cfg(debug_assertions)]
fn a_fault_at_any_step_leaves_each_job_whole_or_not_there() {
    let script = format!(
        "{TABLES} SET 'table.dml-sync' = 'true'; INSERT INTO copies VALUES (100); RESET 'table.dml-sync'; {COPY}"
    );
    let rare = "-Dexecution.checkpointing.interval=1h";
    let try_fault = |kind: &str, step: usize| {
        let site = Site::new();
        site.feed(1);
        let mut process =
            Running::start(site.command(&[OPEN, rare]).env("TAMIAS_FAULT", format!("{kind}:{step}")));
        let is_ready = eventually(|| match process.said().contains("the server is ready") {
            false if !process.has_ended() => Err(process.said()),
            is_ready => Ok(is_ready),
        });
        let mut out = String::new();
        let mut is_untouched = false;
        if is_ready {
            let server = Server::of(process);
            let outcome = server.submit(&["--replace"], &script);
            is_untouched = outcome.0 == 0 && server.submit(&["--replace"], COPY).0 == 0;
            out = outcome.1;
        }

        let server = site.serve_with(&[OPEN, OFTEN]);
        let (status, _, err) = server.submit(&["--replace"], &format!("{TABLES} {COPY}"));
        assert_eq!(status, 0, "{kind}:{step} {err}");
        site.feed(2);
        eventually(|| {
            let is_over = site.numbers("copies").contains(&2)
                && server.jobs().iter().filter(|job| job.ends_with("ING")).count() == 1;
            is_over.then_some(()).ok_or(format!("{kind}:{step} {:?}", server.jobs()))
        });
        let has_finished = server.jobs().iter().any(|job| job.ends_with("FINISHED"));
        let has_failed = server.jobs().iter().any(|job| job.ends_with("FAILED"));
        server.process.stop();
        let written = site.numbers("copies");
        assert!(has_finished || out.is_empty(), "{kind}:{step}");
        // A job that has failed at its commit may have published.
        assert!(
            written == [1, 2, 100][..2 + usize::from(has_finished)] || (has_failed && written == [1, 2, 100]),
            "{kind}:{step} {written:?}"
        );
        is_untouched
    };
    let steps = (1..).take_while(|step| !try_fault("kill", *step)).count();
    assert!(steps > 30);
    (1..=steps).step_by(3).for_each(|step| _ = try_fault("error", step));
}

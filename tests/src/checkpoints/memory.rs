//! State that is larger than its memory.

use tamias_table_api::ErrorKind;

use super::*;
use crate::support::{NO_CACHE, numbers};

/// Each of 20,000 keys comes twice, the second time long after the first.
fn pairs() -> String {
    numbers("numbers", 40_000)
        + "INSERT INTO `result` SELECT 'pairs', COUNT(*) FROM (
             SELECT n % 20000 FROM numbers GROUP BY n % 20000 HAVING MAX(n) - MIN(n) = 20000)"
}

fn small_site() -> Site {
    Site::new()
        .with("tamias.batch-size", "500")
        .with("parallelism.default", "1")
        .with("table.exec.mini-batch.enabled", "true")
        .with("table.exec.mini-batch.size", "500")
        .with("table.exec.mini-batch.allow-latency", "1 h")
        .with("tamias.state.memory-limit", "100 kb")
}

#[test]
fn state_beyond_the_limit_is_read_back_from_files_that_have_no_name() {
    let site = small_site();
    let spill = site.path("spill");
    let site = site.with("io.tmp.dirs", &format!("file://{},/unused", spill.display()));
    let (job, gate) = site.hold(&pairs(), 60);
    tamias_test_support::wait_until(|| job.metrics().iter().any(|node| node.state_misses > 0), String::new);
    let metrics = job.metrics().into_iter().max_by_key(|node| node.state_misses).unwrap();
    assert!(metrics.state_disk_bytes > 100_000 && metrics.state_hits > 0, "{metrics:?}");
    assert!(spill.is_dir() && site.files("spill").is_empty());
    gate.move_to(usize::MAX);
    job.wait().unwrap();
    assert_eq!(site.table("result"), "pairs, 20000");
}

#[test]
fn a_job_beyond_its_disk_fails_with_the_cause_and_resumes_once_it_has_more() {
    let site = small_site().with("restart-strategy.type", "exponential-delay");
    site.interrupt(&pairs(), 4);
    let error = site.finish(&format!("SET 'tamias.state.disk-limit' = '100 kb'; {}", pairs())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    assert_has(&error.to_string(), &["`tamias.state.disk-limit`, which is 100 KiB", "table.exec.state.ttl"]);
    let no_folder = format!(
        "RESET 'restart-strategy.type'; SET 'restart-strategy.type' = 'none'; SET 'io.tmp.dirs' = '$/orders/1/x'; {}",
        pairs()
    );
    assert_has(&site.refusal(&no_folder), &["cannot spill state to", "SET 'io.tmp.dirs'"]);
    site.finish(&pairs()).unwrap();
    assert_eq!(site.table("result"), "pairs, 20000");
}

#[test]
fn a_job_that_could_not_spill_says_so_at_its_start() {
    let site = Site::new();
    let result =
        run(&site.session().0, &site.placed(&format!("SET 'io.tmp.dirs' = '$/orders/1'; {TOTALS}"))).unwrap();
    assert_has(&result.warnings().concat(), &["will fail if it has to spill", "`io.tmp.dirs`"]);
    result.wait().unwrap();
}

#[test]
fn the_first_checkpoint_after_a_resume_writes_only_what_has_changed() {
    let queries = [
        "SELECT 'x', COUNT(*) FROM timed GROUP BY n",
        "SELECT 'x', COUNT(DISTINCT n) FROM timed",
        "SELECT 'x', COUNT(DISTINCT n) FROM TUMBLE(TABLE timed, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY window_start, window_end",
        "SELECT 'x', COUNT(DISTINCT n) FROM SESSION(TABLE timed, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY window_start, window_end",
        "SELECT 'x', COUNT(DISTINCT n) OVER (ORDER BY ts) FROM timed",
        "SELECT 'x', l.n FROM timed AS l JOIN timed AS r ON l.n = r.n",
    ];
    for query in queries {
        let site = Site::new().with("tamias.batch-size", "100").with("parallelism.default", "1");
        let sql = format!(
            "CREATE TABLE timed (n INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts) WITH (
               'connector' = 'datagen', 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '20000');
             CREATE TABLE drain (a STRING, b BIGINT) WITH ('connector' = 'blackhole');
             INSERT INTO drain {query}"
        );
        let [first, second] = [100, 1].map(|batches| {
            let (job, _) = site.hold(&sql, batches);
            job.stop();
            job.wait().unwrap_err();
            job.latest_checkpoint().unwrap().written_bytes
        });
        assert!(second < first / 10, "{first} and then {second} bytes for {query}");
    }
}

#[test]
fn a_large_key_is_whole_after_an_edit_that_rewrites_its_state_without_memory() {
    let site = NO_CACHE.into_iter().fold(Site::new(), |site, (key, value)| site.with(key, value));
    let sql = numbers("numbers", 40)
        + "INSERT INTO `result` SELECT 'pairs', SUM(l.n * r.n) FROM numbers AS l JOIN numbers AS r ON l.n / 100 = r.n / 100";
    site.interrupt(&format!("SET 'table.exec.state.ttl' = '1 d'; {sql}"), 10);
    site.finish(&sql).unwrap();
    assert_eq!(site.table("result"), format!("pairs, {}", 820 * 820));
}

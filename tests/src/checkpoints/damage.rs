//! A checkpoint that is not as it was written is refused, and costs nothing once it is put back.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamias_table_api::ErrorKind;

use super::*;

#[test]
fn any_truncated_flipped_or_missing_file_is_refused_by_name() {
    let site = Site::new().with("execution.checkpointing.num-retained", "2");
    let mut rng = SmallRng::seed_from_u64(6);
    let sql = "INSERT INTO `result` SELECT l.shop, SUM(r.price) FROM orders AS l JOIN orders AS r ON l.id = r.id GROUP BY l.shop";
    site.interrupt(sql, 2);
    let older = site.files("checkpoints");
    site.interrupt(sql, 2);
    let output = site.files("result");
    let files = site.files("checkpoints").into_iter().filter(|path| !older.contains(path)).collect_vec();
    assert_eq!(files.len(), 2, "{files:?}");
    for path in files {
        let whole = fs::read(&path).unwrap();
        let places = (0..44)
            .chain((0..20).map(|_| rng.random_range(0..whole.len())))
            .chain([whole.len() - 1])
            .collect_vec();
        let flipped = places.iter().map(|&at| {
            let mut bytes = whole.clone();
            bytes[at] ^= 1 << rng.random_range(0..8);
            Some(bytes)
        });
        let truncated = places.iter().step_by(8).map(|&len| Some(whole[..len].to_vec()));
        for bytes in flipped.chain(truncated).chain([None]) {
            bytes.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            let error = site.finish(sql).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Checkpoint, "{error}");
            assert_has(&error.to_string(), &[path.file_name().unwrap().to_str().unwrap(), "start-afresh"]);
        }
        fs::write(&path, whole).unwrap();
    }
    assert_eq!(site.files("result"), output);
    site.finish(sql).unwrap();
    assert_eq!(site.table("result"), ALL_TOTALS);
}

#[test]
fn the_user_may_go_back_to_an_earlier_checkpoint() {
    let site = Site::new().with("execution.checkpointing.num-retained", "2");
    let [earlier, latest] = [2, 1].map(|rows| site.interrupt(COPY, rows));
    fs::write(latest.join("_metadata"), "").unwrap();
    site.finish(&(recover_from(&earlier) + COPY)).unwrap();
    assert_eq!(site.table("result"), ALL_COPIED.replace("a, 3", "a, 3 | a, 3"));
}

#[test]
fn what_is_no_checkpoint_of_ours_is_said_to_be_so() {
    let site = Site::new();
    assert_has(
        &site.refusal(&(recover_from(&site.path("orders")) + COPY)),
        &["cannot read", "must be a savepoint"],
    );
    site.put("flink/_metadata", "I`g-\0\0\0\x05");
    assert_has(&site.refusal(&(recover_from(&site.path("flink")) + COPY)), &["was written by Flink"]);
}

#[test]
fn damage_is_not_passed_over_for_a_recovery_path_that_has_been_used_or_an_added_insert() {
    let site = Site::new();
    let savepoint = site.hold(COPY, 1).0.stop_with_savepoint(site.path("saved"), false).unwrap();
    site.interrupt(&(recover_from(&savepoint) + COPY), 1);
    fs::write(site.interrupt(COPY, 1).join("_metadata"), "").unwrap();
    let more = format!("EXECUTE STATEMENT SET BEGIN {COPY}; INSERT INTO other VALUES ('x', 1); END");
    for sql in [recover_from(&savepoint) + COPY, more] {
        assert_has(&site.refusal(&sql), &["_metadata` is damaged"]);
    }
}

#[test]
fn a_running_job_whose_checkpoints_are_deleted_fails_rather_than_start_over() {
    let site = Site::new()
        .with("execution.checkpointing.interval", "1 ms")
        .with("restart-strategy.type", "exponential-delay");
    let site = site.with("restart-strategy.exponential-delay.initial-backoff", "1 ms");
    let (job, _) = site.hold(TOTALS, 2);
    await_checkpoint(&job);
    fs::rename(site.path("checkpoints"), site.path("elsewhere")).unwrap();
    assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Checkpoint);
}

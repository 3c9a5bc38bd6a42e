//! A store that throttles, loses answers, or is down.

use std::collections::HashMap;

use tamias_test_support::proxy::Fate;

use super::{BATCH, CHECKPOINTS, Site, WATCHED, is_completion, lines, partitioned, table};

const WAITING: &str = "for the bucket `state`";

#[test]
#[ignore = "needs MinIO"]
fn each_request_may_fail_in_each_way_and_no_row_is_lost_or_repeated() {
    let site = Site::new();
    site.feed(0..1000);
    let schema = "(n BIGINT, filler STRING)";
    let tables = table("c", schema, "'format' = 'csv'")
        + &table("p", schema, "'format' = 'parquet', 'parquet.compression' = 'uncompressed'");
    let script = format!(
        "{tables} {BATCH} INSERT OVERWRITE c SELECT n, REPEAT(MD5(CAST(n AS STRING)), 100) FROM numbers;
         INSERT OVERWRITE p SELECT * FROM c;
         SELECT n FROM p WHERE filler = REPEAT(MD5(CAST(n AS STRING)), 100)"
    );
    for fate in [Fate::Throttled, Fate::AnswerLost, Fate::AnswerCut] {
        let mut attempts = HashMap::<String, usize>::new();
        site.proxy.set_rule(move |request| {
            let attempt = attempts.entry(request.split("X-Amz").next().unwrap().to_owned()).or_default();
            *attempt += 1;
            if *attempt % 2 == 1 { fate } else { Fate::Served }
        });
        assert_eq!(site.run(&script).0, lines(0..1000), "{fate:?}");
        assert_eq!(site.server.objects().len(), 2);
        site.assert_tidy();
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_job_without_checkpoints_waits_for_a_server_that_restarts() {
    let mut site = Site::new();
    site.feed(0..10);
    site.proxy.set_rule(|request| if is_completion(request) { Fate::Throttled } else { Fate::Served });
    let mut job = site.start(&format!("{} INSERT INTO t SELECT n, n % 2 FROM numbers", partitioned()));
    job.until_it_says(&format!("{WAITING}: SlowDown"));
    site.server.stop();
    site.proxy.set_rule(|_| Fate::Served);
    site.server.restart_minio();
    assert_eq!(job.wait(), Some(0), "{}", job.said());
    assert_eq!(site.rows(&format!("{} SELECT n FROM t", partitioned())), lines(0..10));
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn a_longer_outage_restarts_a_job_and_is_not_taken_for_a_damaged_file() {
    let site = Site::new();
    site.feed(0..1000);
    let tables = table(
        "p",
        "(n BIGINT, filler STRING)",
        "'format' = 'parquet', 'parquet.compression' = 'uncompressed'",
    ) + &partitioned();
    site.rows(&format!("{tables} INSERT INTO p SELECT n, REPEAT(MD5(CAST(n AS STRING)), 10) FROM numbers"));
    // The first request for the file reads its footer.
    let mut is_open = false;
    site.proxy.set_rule(move |request| match request.starts_with("GET /state/p/part-") {
        true if std::mem::replace(&mut is_open, true) => Fate::Dropped,
        _ => Fate::Served,
    });
    let mut job = site.start(&format!(
        "{CHECKPOINTS} {tables} SET 'tamias.s3.retry-timeout' = '0 s'; INSERT INTO t SELECT n, 0 FROM p {WATCHED}"
    ));
    job.until_it_says("restarts in");
    site.proxy.set_rule(|_| Fate::Served);
    job.until(|| site.rows(&format!("{tables} SELECT n FROM t")) == lines(0..1000));
    let said = job.stop();
    assert!(said.contains("no answer from") && !said.contains("as Parquet"), "{said}");
    site.assert_tidy();
}

//! What a job that runs undisturbed leaves in a bucket.

use tamias_test_support::proxy::Fate;
use tamias_test_support::s3::Server;

use super::{BATCH, Site, WATCHED, lines, partitioned, table};

#[test]
#[ignore = "needs MinIO and Garage"]
fn every_format_and_any_partition_value_comes_back() {
    let formats = [
        "'format' = 'csv'",
        "'format' = 'csv', 'sink.compression' = 'gzip'",
        "'format' = 'json', 'sink.compression' = 'zstd'",
        "'format' = 'raw'",
        "'format' = 'parquet'",
        "'format' = 'avro'",
        "'format' = 'debezium-json'",
    ];
    let values = ["a b", "100%", "%41", "a=b", "a+b&c<d>", "a/../b", "größe 表", "a\\b?#", "end "];
    let rows = values.map(|value| format!("('row of {value}', '{value}')")).join(", ");
    let mut expected = values.map(|value| format!("row of {value},{value}"));
    expected.sort();
    for (server, formats) in [(Server::minio(), &formats[..]), (Server::garage(), &formats[4..5])] {
        let site = Site::on(server);
        for (index, format) in formats.iter().enumerate() {
            let t = table("t", "(s STRING, p STRING) PARTITIONED BY (p)", format);
            let t = t.replace("state/t", &format!("state/my tables/ü{index}"));
            let script =
                format!("{t} INSERT INTO t VALUES {rows}; INSERT OVERWRITE t VALUES {rows}; SELECT * FROM t");
            assert_eq!(site.rows(&script), expected, "{format}");
        }
    }
}

#[test]
#[ignore = "needs MinIO"]
fn an_overwrite_replaces_the_partitions_that_it_writes_and_no_neighbour() {
    let site = Site::new();
    site.feed(0..6);
    let tables = format!("{BATCH} {} {}", partitioned(), table("t2", "(n BIGINT)", "'format' = 'csv'"));
    let after =
        |statement: &str, name: &str| site.rows(&format!("{tables} {statement}; SELECT n FROM {name}"));
    assert_eq!(after("INSERT INTO t2 SELECT n FROM numbers WHERE n < 0", "t2"), [""; 0]);
    assert_eq!(after("INSERT INTO t2 SELECT n FROM numbers", "t2"), lines(0..6));
    assert_eq!(after("INSERT INTO t SELECT n, n % 3 FROM numbers", "t"), lines(0..6));
    assert_eq!(
        after("INSERT OVERWRITE t SELECT n + 10, p FROM t WHERE p = 1", "t"),
        ["0", "11", "14", "2", "3", "5"]
    );
    assert_eq!(
        after("INSERT OVERWRITE t PARTITION (p = 2) SELECT n FROM t2 WHERE n < 0", "t"),
        ["0", "11", "14", "3"]
    );
    assert_eq!(after("INSERT OVERWRITE t2 SELECT n FROM t2 WHERE n > 4", "t2"), ["5"]);
    assert_eq!(after("INSERT OVERWRITE t2 SELECT n FROM t2 WHERE n < 0", "t2"), [""; 0]);

    let mut markers = site.server.objects();
    markers.retain(|key| !key.contains("/part-"));
    assert_eq!(markers, ["t/p=0/_SUCCESS", "t/p=1/_SUCCESS", "t/p=2/_SUCCESS", "t2/_EMPTY"]);
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn without_checkpoints_an_endless_job_publishes_each_file_as_it_rolls() {
    let site = Site::new();
    let rolling =
        "'sink.rolling-policy.rollover-interval' = '10 ms', 'sink.rolling-policy.check-interval' = '10 ms'";
    let t = partitioned().replace("'format'", &format!("{rolling}, 'format'"));
    let mut job = site.start(&format!("{t} INSERT INTO t SELECT n, n % 2 FROM numbers {WATCHED}"));
    for numbers in [0..10, 10..20] {
        site.feed(numbers.clone());
        job.until(|| site.rows(&format!("{t} SELECT n FROM t")) == lines(0..numbers.end));
    }
    job.until(|| site.server.objects().len() == 4 + 2);
    job.stop();
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn a_bounded_job_that_fails_leaves_nothing() {
    let site = Site::new();
    let t = table("t", "(n BIGINT)", "'format' = 'csv', 'sink.rolling-policy.file-size' = '1 b'");
    let slow = "CREATE TABLE slow (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20', \
                'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '40');";
    site.assert_fails(
        &format!("{t} {slow} INSERT INTO t SELECT CAST(IF(n < 30, '1', 'one') AS BIGINT) FROM slow"),
        "one",
    );
    assert!(site.proxy.take_exchanges().iter().any(|exchange| exchange.request.contains("partNumber=")));
    assert_eq!(site.server.objects(), [""; 0]);
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn a_job_that_is_cancelled_while_it_waits_for_the_store_aborts_its_uploads() {
    let site = Site::new();
    site.proxy
        .set_rule(|request| if request.contains("partNumber=") { Fate::Throttled } else { Fate::Served });
    let mut job = site.start(&format!("{} INSERT INTO t VALUES (1, 1)", partitioned()));
    job.until(|| site.server.open_uploads() == 1);
    job.signal("TERM");
    let (status, said) = job.finish();
    assert!(status != Some(0) && said.contains("was cancelled"), "{said}");
    assert_eq!(site.server.objects(), [""; 0]);
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn what_is_wrong_with_a_table_is_said_at_the_start() {
    let site = Site::new();
    let t = table("t", "(n BIGINT)", "'format' = 'csv'");
    site.rows(&format!("{t} INSERT INTO t VALUES (1)"));
    let object = format!("state/{}", site.server.objects()[0]);
    let insert = "INSERT INTO t VALUES (1)";
    let cases = [
        ("missing/t", insert, "make the bucket first"),
        ("missing/t", "SELECT * FROM t", "make the bucket first"),
        ("state/none", "SELECT * FROM t", "`s3://state/none` does not exist"),
        ("state/t/*.gz", "SELECT * FROM t", "matches no file"),
        ("state/t*", insert, "`s3://state/t*` is a glob"),
        (&object, insert, "is a file"),
        ("state/x/./..", "INSERT OVERWRITE t VALUES (1)", "would delete every file in `s3://state`"),
        ("state/", "INSERT OVERWRITE t VALUES (1)", "would delete every file in `s3://state`"),
        ("state/t", "SET 's3.secret-key' = 'wrong'; SELECT * FROM t", "check `s3.access-key`"),
        ("state/t", "SET 's3.secret-key' = 'wrong'; INSERT INTO t VALUES (1)", "check `s3.access-key`"),
        ("state/t", "SET 's3.entropy.key' = 'e'; SELECT * FROM t", "the option `s3.entropy.key`"),
    ];
    for (path, statement, expected) in cases {
        site.assert_fails(&format!("{} {statement}", t.replace("state/t", path)), expected);
    }
    assert_eq!(site.rows(&format!("{} SELECT * FROM t", t.replace("state/t", "state"))), ["1"]);
}

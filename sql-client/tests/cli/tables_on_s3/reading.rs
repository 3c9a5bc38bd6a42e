//! What is read from a bucket, and with how many requests.

use std::fs;

use tamias_test_support::proxy::Fate;

use super::{BATCH, CHECKPOINTS, Site, WATCHED, finish, lines, partitioned, table};

#[test]
#[ignore = "needs MinIO"]
fn a_table_of_many_partitions_is_listed_by_the_page_and_pruned() {
    let site = Site::new();
    let t = table("t", "(n BIGINT, p BIGINT) PARTITIONED BY (p)", "'format' = 'csv'");
    site.feed(0..1100);
    site.rows(&format!("{t} INSERT INTO t SELECT n, n FROM numbers"));

    assert_eq!(site.run(&format!("{t} SELECT n FROM t WHERE p IN (7, 999)")).0, ["7", "999"]);
    let requests: Vec<_> = site.proxy.take_exchanges().into_iter().map(|exchange| exchange.request).collect();
    let listings = requests.iter().filter(|request| request.contains("list-type=2")).count();
    assert_eq!((listings, requests.len()), (2, 4), "{requests:?}");

    let glob = t.replace("state/t", "state/t/p=109?/part-*");
    assert_eq!(site.run(&format!("{glob} SELECT p FROM t")).0, lines(1090..1100));
    assert_eq!(site.proxy.take_exchanges().len(), 1 + 10);
    assert_eq!(site.rows(&format!("{t} SELECT n FROM t")), lines(0..1100));
}

#[test]
#[ignore = "needs MinIO"]
fn text_is_fetched_once_in_large_pieces_and_parquet_only_where_it_is_needed() {
    let site = Site::new();
    site.feed(0..4000);
    let schema = "(n BIGINT, filler STRING)";
    let parquet =
        "'format' = 'parquet', 'parquet.compression' = 'uncompressed', 'parquet.block.size' = '2000000'";
    let tables = table("c", schema, "'format' = 'csv'") + &table("p", schema, parquet);
    let rows = "SELECT n, REPEAT(MD5(CAST(n AS STRING)), 160) FROM numbers";
    site.run(&format!(
        "{tables} SET 'tamias.batch-size' = '100'; INSERT INTO c {rows}; INSERT INTO p {rows}"
    ));
    let parts =
        site.proxy.take_exchanges().into_iter().filter(|exchange| exchange.request.contains("partNumber="));
    assert_eq!(parts.count(), 2 * 3);

    let size = 4000 * 32 * 160;
    let cost = |query: &str, expected: &str| {
        assert_eq!(site.run(&format!("{tables} {BATCH} {query}")).0, [expected]);
        let exchanges = site.proxy.take_exchanges();
        (exchanges.len(), exchanges.iter().map(|exchange| exchange.answer_size).sum::<usize>())
    };
    let all = "SELECT SUM(n), SUM(CHAR_LENGTH(filler)) FROM";
    for name in ["c", "p"] {
        let (requests, bytes) = cost(&format!("{all} {name}"), &format!("7998000,{size}"));
        assert!(requests <= 12 && (size..size * 11 / 10).contains(&bytes), "{name}: {requests}, {bytes}");
    }
    let (requests, bytes) = cost("SELECT SUM(n) FROM p", "7998000");
    assert!(requests <= 20 && bytes < size / 50, "{requests}, {bytes}");
    let (requests, bytes) = cost(&format!("{all} p WHERE n = 2000"), "2000,5120");
    assert!(requests <= 6 && bytes < size / 5, "{requests}, {bytes}");
}

#[test]
#[ignore = "needs MinIO"]
fn columns_are_inferred_and_files_are_known_by_their_paths_in_the_bucket() {
    let site = Site::new();
    site.feed(0..4);
    // A success file with a visible name is an empty object, like one that stands for a folder.
    let options = "'format' = 'parquet', 'sink.partition-commit.policy.kind' = 'success-file', \
                   'sink.partition-commit.success-file.name' = 'done'";
    let t = table("t", "(n BIGINT, p BIGINT) PARTITIONED BY (p)", options);
    site.rows(&format!("{t} INSERT INTO t SELECT n, n % 2 FROM numbers"));
    let inferred = table("t", "", "'format' = 'parquet'").replace("s3:", "s3a:");
    assert_eq!(site.rows(&format!("{inferred} SELECT * FROM t")), ["0,0", "1,1", "2,0", "3,1"]);
    let lookup = "SELECT t.p FROM (SELECT n, PROCTIME() AS now FROM numbers) AS l JOIN t FOR SYSTEM_TIME AS OF l.now ON l.n = t.n";
    assert_eq!(site.rows(&format!("{inferred} {lookup}")), ["0", "0", "1", "1"]);

    let key = site.server.objects().pop().unwrap();
    let schema = "(n BIGINT, f STRING METADATA FROM 'file.path', size BIGINT METADATA FROM 'file.size')";
    let expected = [format!("1,/{key}"), format!("3,/{key}")];
    let by_pattern = table("t", schema, "'format' = 'parquet', 'source.path.regex-pattern' = '/t/p=1/.*'");
    let one_object = table("t", schema, "'format' = 'parquet'").replace("state/t", &format!("state/{key}"));
    for t in [by_pattern, one_object] {
        assert_eq!(site.rows(&format!("{t} SELECT n, f FROM t WHERE size > 0")), expected);
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_watched_prefix_is_read_once_across_a_kill_and_a_rebuild() {
    let site = Site::new();
    let t = table("t", "(n BIGINT)", "'format' = 'json'");
    let copy = table("copy", "(n BIGINT, p INT) PARTITIONED BY (p)", "'format' = 'canal-json'");
    let job = format!(
        "{CHECKPOINTS} {t} {copy} SET 'job.name' = 'copy'; INSERT INTO copy SELECT SUM(n), 0 FROM t {WATCHED}"
    );
    let add = |number: i64| site.rows(&format!("{t} INSERT INTO t VALUES ({number})"));
    let changes = || site.rows(&format!("{copy} SELECT n FROM copy"));

    let mut running = site.start(&job);
    running.until_it_says("table `t` has no files at `s3://state/t`");
    add(1);
    running.until(|| changes() == ["1"]);
    add(10);
    running.until(|| changes().contains(&"11".to_owned()));
    assert!(!running.kill().contains("changed"));

    add(100);
    let mut running = site.start(&job);
    running.until(|| changes().contains(&"111".to_owned()));
    assert!(!running.stop().contains("warning"));
    let mut running = site.start(&format!(
        "SET 'tamias.checkpointing.rebuild' = 'true'; {}",
        job.replace("(n), 0", "(n * 2), 0")
    ));
    running.until_it_says("has been rebuilt");
    running.stop();
    assert_eq!(changes(), ["-D,1", "-D,11", "-D,111", "1", "11", "111", "222"]);
    site.assert_tidy();
}

#[test]
#[ignore = "needs MinIO"]
fn checking_and_testing_a_script_make_no_request() {
    let site = Site::new();
    site.proxy.set_rule(|_| Fate::AnswerLost);
    let tables = partitioned() + &table("u", "(n BIGINT)", "'format' = 'parquet'");
    let script =
        format!("{tables} {BATCH} INSERT INTO t SELECT a.n, 1 FROM u AS a JOIN u AS b ON a.n = b.n;");
    let mut check = site.command(&site.proxy.endpoint(), &script);
    let (status, _, said) = finish(check.arg("--check").spawn().unwrap());
    assert_eq!(status, 0, "{said}");

    let keys = format!(
        "SET 's3.endpoint' = '{}'; SET 's3.access-key' = 'a'; SET 's3.secret-key' = 'b';",
        site.proxy.endpoint()
    );
    fs::write(site.folder.path().join("job.sql"), keys + &script).unwrap();
    let case = "script = 'job.sql'\n[[test]]\nname = 'joins'\ngiven.u = '''\nn\n4'''\nexpect.t = '''\nn | p\n4 | 1'''\n";
    fs::write(site.folder.path().join("job.test"), case).unwrap();
    let mut test = crate::command(&["test", "job.test"]);
    let (status, out, said) = finish(test.current_dir(site.folder.path()).spawn().unwrap());
    assert_eq!(status, 0, "{out}{said}");
    assert!(site.proxy.take_exchanges().is_empty());
}

//! Jobs on a standalone Flink cluster with two TaskManagers, which `tests/servers/flink` runs.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tamias_test_support::flink::Cluster;
use tamias_test_support::free_port;

use crate::finish;

/// Starts Tamias in `folder`, with `cluster` as its target.
fn spawn_on(cluster: &Cluster, folder: &Path, args: &[&str]) -> Child {
    remote(folder, cluster.port).env("FLINK_HOME", &cluster.home).args(args).spawn().unwrap()
}

fn local(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tamias"));
    command.current_dir(folder).env("SEPARATOR", "|").env_remove("FLINK_HOME").args(["--output", "csv"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn remote(folder: &Path, port: u16) -> Command {
    let mut command = local(folder);
    command.args([
        "-Drest.retry.delay=100ms",
        "-Dexecution.target=remote",
        "-Drest.address=127.0.0.1",
        &format!("-Drest.port={port}"),
    ]);
    command
}

/// Relative paths, the environment, a catalog with a history, older spellings, and a key that would need `ON CONFLICT`.
const SAME_ROWS: &str = "
    SET 'parallelism.default' = '2';
    SET 'table.dml-sync' = 'true';
    SET 'table.local-time-zone' = 'Asia/Shanghai';
    CREATE DATABASE raw_data;
    USE raw_data;
    CREATE TABLE draft (id INT, shop STRING, price DECIMAL(6, 2), ts AS TO_TIMESTAMP_LTZ(id * 1000, 3), WATERMARK FOR ts AS ts)
      WITH ('connector' = 'filesystem', 'path' = 'nowhere', 'format' = 'csv', 'csv.header' = 'false');
    ALTER TABLE draft SET ('path' = 'orders.csv');
    ALTER TABLE draft RENAME TO orders;
    CREATE VIEW paid (id, `the shop`, price, ts) AS SELECT * FROM orders WHERE price > 0; -- a comment
    CREATE TABLE shifty LIKE orders;
    ALTER TABLE shifty ADD (a AS 'A', b AS CAST(PI AS STRING));
    CREATE VIEW kept AS SELECT * FROM shifty;
    ALTER TABLE shifty MODIFY a AS 'A' AFTER b;
    CREATE VIEW unused AS SELECT NULL AS only_tamias_takes_this;
    USE default_database;
    CREATE TABLE windows (shop STRING, until STRING, total DECIMAL(38, 2))
      WITH ('connector' = 'filesystem', 'path' = 'windows', 'format' = 'csv', 'csv.field-delimiter' = '${env:SEPARATOR}');
    CREATE TABLE pairs WITH ('path' = 'pairs') LIKE windows;
    CREATE TABLE drain (n BIGINT PRIMARY KEY NOT ENFORCED, shop STRING) WITH ('connector' = 'print');
    CREATE TABLE old_files (line STRING) WITH ('connector.type' = 'filesystem', 'connector.path' = 'old', 'format.type' = 'csv');
    CREATE TABLE old_drain (n BIGINT, shop STRING) WITH ('connector' = 'print', 'sink.key-from-query' = 'true');

    SET 'job.name' = 'ods \"é\" 松 $(x)';
    EXECUTE STATEMENT SET BEGIN
      INSERT INTO windows SELECT `the shop`, CAST(window_end AS STRING), SUM(price)
      FROM TUMBLE(TABLE raw_data.paid, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY `the shop`, window_start, window_end;
      INSERT INTO pairs (total, shop) SELECT l.price + r.price, l.shop
      FROM raw_data.orders /*+ OPTIONS('csv.ignore-parse-errors' = 'true') */ AS l JOIN raw_data.orders AS r ON l.id = r.id - 7;
      INSERT INTO pairs SELECT a, b, price FROM (SELECT * FROM raw_data.kept) AS k (id, shop, price, ts, a, b) WHERE id = 0;
      INSERT INTO drain SELECT COUNT(*), shop FROM raw_data.orders GROUP BY shop;
      INSERT INTO old_files SELECT shop FROM raw_data.orders WHERE id < 3;
      INSERT INTO old_drain SELECT COUNT(*), shop FROM raw_data.orders GROUP BY shop;
    END;

    RESET 'job.name';
    SET 'execution.runtime-mode' = 'batch';
    CREATE TABLE best WITH ('connector' = 'filesystem', 'path' = 'best', 'format' = 'json')
      AS SELECT shop, MAX(total) AS most FROM windows GROUP BY shop;";

fn lines_in(folder: &Path) -> Vec<String> {
    let files =
        std::fs::read_dir(folder).unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    let mut lines: Vec<String> = files.collect::<String>().lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

#[test]
#[ignore = "needs Flink"]
fn a_script_writes_the_same_rows_here_and_there_under_its_name() {
    let cluster = Cluster::shared();
    let [here, there] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let orders: String = (0..600).map(|id| format!("{id},shop {},{}.25\n", id % 5, id % 11 - 1)).collect();
    [&here, &there]
        .iter()
        .for_each(|folder| std::fs::write(folder.path().join("orders.csv"), &orders).unwrap());

    let (status, _, err) = finish(local(here.path()).args(["-e", SAME_ROWS]).spawn().unwrap());
    assert_eq!(status, 0, "{err}");
    let (status, _, err) = finish(spawn_on(&cluster, there.path(), &["-e", SAME_ROWS]));
    assert!(
        status == 0 && err.contains("Flink reads `csv` differently") && !err.contains("console"),
        "{err}"
    );
    for (table, rows) in [("windows", 50), ("pairs", 594), ("best", 5), ("old", 3)] {
        let [here, there] = [&here, &there].map(|folder| lines_in(&folder.path().join(table)));
        assert_eq!((here.len(), here), (rows, there));
    }
    for name in ["ods \"é\" 松 $(x)", "insert-into_default_catalog.default_database.best"] {
        assert_eq!(cluster.job(name).unwrap()["state"], "FINISHED");
    }
}

const ENDLESS: &str = "
    CREATE TABLE feed (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10');
    CREATE TABLE drain (n BIGINT) WITH ('connector' = 'blackhole');";

#[test]
#[ignore = "needs Flink"]
fn a_job_there_shows_its_status_and_stops_with_a_savepoint_or_by_a_signal() {
    let cluster = Cluster::shared();
    let folder = tempfile::tempdir().unwrap();
    let mut child = spawn_on(&cluster, folder.path(), &["-Dexecution.checkpointing.savepoint-dir=saved"]);
    let (mut input, mut output) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let insert = "INSERT INTO drain SELECT COUNT(*) FROM feed;";
    writeln!(input, "{ENDLESS} SET 'job.name' = 'saved'; {insert}").unwrap();
    let id = cluster.await_running("saved");
    writeln!(input, "SHOW JOBS; STOP JOB '{id}' WITH SAVEPOINT; SHOW JOBS;").unwrap();
    let mut line_with =
        |text: &str| output.find(|line| line.as_ref().unwrap().contains(text)).unwrap().unwrap();
    assert!(line_with(&id).contains(",saved,RUNNING,"));
    let savepoint = line_with("/saved/savepoint-");
    assert!(line_with(&id).contains(",saved,FINISHED,"));

    writeln!(
        input,
        "SET 'job.name' = 'resumed'; SET 'execution.state-recovery.path' = '{savepoint}'; {insert}"
    )
    .unwrap();
    let id = cluster.await_running("resumed");
    assert_eq!(cluster.get(&format!("jobs/{id}/checkpoints"))["counts"]["restored"], 1);
    assert!(
        Command::new("sh").args(["-c", "kill -TERM $0", &child.id().to_string()]).status().unwrap().success()
    );
    finish(child);
    assert_eq!(cluster.job("resumed").unwrap()["state"], "CANCELED");
}

#[test]
#[ignore = "needs Flink"]
fn a_detached_job_outlives_its_script() {
    let cluster = Cluster::shared();
    let folder = tempfile::tempdir().unwrap();
    let script = format!("{ENDLESS} SET 'job.name' = 'detached'; INSERT INTO drain SELECT n FROM feed");
    let (status, _, err) =
        finish(spawn_on(&cluster, folder.path(), &["-Dexecution.attached=false", "-e", &script]));
    assert_eq!(status, 0, "{err}");
    let url = format!("http://127.0.0.1:{}/jobs/{}", cluster.port, cluster.await_running("detached"));
    ureq::patch(url).config().proxy(None).build().send_empty().unwrap();
}

#[test]
#[ignore = "needs Flink"]
fn flinks_refusals_and_failures_are_named_without_secrets() {
    let cluster = Cluster::shared();
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        (
            "INSERT INTO drain SELECT n FROM feed QUALIFY RANK() OVER (ORDER BY n) <= 2",
            ["Flink refuses the job", "RANK()"],
            false,
        ),
        (
            "CREATE TABLE t WITH ('connector' = 'jdbc', 'url' = 'jdbc:mysql://ann:hunter2@127.0.0.1/x') AS SELECT n FROM feed",
            ["identifier 'jdbc'", "its jar"],
            false,
        ),
        (
            "INSERT INTO drain SELECT CAST(CAST(n AS STRING) || 'x' AS INT) FROM feed",
            ["on the Flink cluster", "x'"],
            true,
        ),
    ];
    for (index, (statement, parts, is_submitted)) in cases.into_iter().enumerate() {
        let script = format!("{ENDLESS} SET 'job.name' = 'bad-{index}'; {statement}");
        let (status, _, err) = finish(spawn_on(&cluster, folder.path(), &["-e", &script]));
        assert!(
            status == 1 && parts.iter().all(|part| err.contains(part)) && !err.contains("hunter2"),
            "{err}"
        );
        assert_eq!(cluster.job(&format!("bad-{index}")).is_some(), is_submitted);
    }
}

#[test]
fn what_flink_would_ignore_is_refused_before_flink_is_looked_for() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("_metadata"), "tamias-checkpoint 1").unwrap();
    let read = |options: &str, hint: &str| {
        format!(
            "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', {options}); INSERT INTO drain SELECT n FROM t {hint}"
        )
    };
    let plain = read("'path' = 'in', 'format' = 'csv'", "");
    let cases = [
        (
            read("'path' = 'in', 'format' = 'csv', 'csv.header' = 'true'", ""),
            "the option `csv.header` on a Flink cluster",
        ),
        (read("'path' = 'in', 'format' = 'json', 'json.charset' = 'GBK'", ""), "the option `json.charset`"),
        (
            read("'path' = 'in', 'format' = 'csv', 'csv.feild-delimiter' = ';'", ""),
            "did you mean `csv.field-delimiter`",
        ),
        (
            "CREATE TABLE t WITH ('connector' = 'kafka', 'properties.sasl.username' = 'a') AS SELECT 1 AS n"
                .to_owned(),
            "it is librdkafka's",
        ),
        (
            "CREATE TABLE t WITH ('connector' = 'kafka', 'properties.ssl.ca.location' = 'ca.pem') AS SELECT 1 AS n"
                .to_owned(),
            "it is librdkafka's",
        ),
        (
            "CREATE TABLE t WITH ('connector' = 'pulsar', 'value.format' = 'avro', 'value.avro.ignore-parse-errors' = 'true')
               AS SELECT 1 AS n"
                .to_owned(),
            "the option `value.avro.ignore-parse-errors`",
        ),
        (read("'path' = 'in', 'format' = 'csv', 'sink.compression' = 'gzip'", ""), "the option `sink.compression`"),
        (
            read("'path' = 'in', 'format' = 'csv'", "/*+ OPTIONS('format' = 'parquet') */"),
            "hint with which a Flink cluster needs another `parquet.utc-timezone`",
        ),
        (read("'path' = 'in', 'format' = 'canal-json', 'canal-json.zero-date-as-null' = 'true'", ""), "the option `canal-json.zero-date-as-null`"),
        (read("'path' = 'in/*.csv', 'format' = 'csv'", ""), "the glob `in/*.csv`"),
        (read("'path' = 's3://b/*.csv', 'format' = 'csv'", ""), "the glob `s3://b/*.csv`"),
        (read("'path' = 's3a://b/in', 'format' = 'csv'", ""), "FLINK_HOME is not set"),
        (read("'format' = 'csv'", "/*+ OPTIONS('path' = 'in') */"), "this `path` in an OPTIONS hint"),
        (read("'path' = '${env:UNSET}', 'format' = 'csv'", ""), "the environment variable `UNSET`"),
        (
            format!("SET 'pipeline.jars' = '_metadata; no such.jar'; {plain}"),
            "no such.jar`, which is not a file",
        ),
        (format!("SET 'tamias.dead-letter.path' = 'x'; {plain}"), "the option `tamias.dead-letter.path`"),
        (format!("SET 'execution.state-recovery.path' = '.'; {plain}"), "state does not move"),
        (format!("SET 'execution.checkpointing.dir' = 's3://bucket/x'; {plain}"), "FLINK_HOME is not set"),
    ];
    for (statements, expected) in cases {
        let (status, _, err) = finish(
            remote(folder.path(), 1).args(["-e", &format!("{ENDLESS} {statements}")]).spawn().unwrap(),
        );
        assert!(status == 1 && err.contains(expected), "{err}");
    }
}

#[test]
fn a_cluster_that_is_not_there_is_named() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("lib")).unwrap();
    std::fs::write(folder.path().join("lib/flink-dist.jar"), "").unwrap();
    let port = free_port();
    let mut command = remote(folder.path(), port);
    command.env("FLINK_HOME", folder.path()).args(["-e", &format!("{ENDLESS} INSERT INTO drain VALUES (1)")]);
    let (status, _, err) = finish(command.spawn().unwrap());
    assert!(
        status == 1 && err.contains(&format!("cannot reach a Flink cluster at 127.0.0.1:{port}")),
        "{err}"
    );
}

#[test]
#[ignore = "needs Flink"]
fn a_table_that_infers_its_columns_has_them_there_too() {
    let cluster = Cluster::shared();
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("orders/shop=a")).unwrap();
    std::fs::write(folder.path().join("orders/shop=a/1"), r#"{"id": 1, "buyer": {"name": "ann"}}"#).unwrap();
    let script = "CREATE TABLE orders (twice AS id * 2) WITH ('connector' = 'filesystem', 'path' = 'orders', 'format' = 'json');
        CREATE TABLE copied WITH ('connector' = 'filesystem', 'path' = 'copied', 'format' = 'csv') AS SELECT * FROM orders";
    let (status, _, err) = finish(spawn_on(&cluster, folder.path(), &["-e", script]));
    assert_eq!(status, 0, "{err}");
    assert_eq!(lines_in(&folder.path().join("copied")), ["1,ann,a,2"]);
}

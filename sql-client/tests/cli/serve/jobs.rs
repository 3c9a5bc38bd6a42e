//! A job's life on a server: restarts, failures, stops and edits.

use std::fs;
use std::path::Path;

use tamias_test_support::functions::prelude;
use tamias_test_support::{Running, eventually, s3};

use super::{COPY, OFTEN, OPEN, SUM, Server, Site, TABLES, error_of};
use crate::released;

#[test]
fn a_job_comes_back_with_its_name_its_id_and_its_state() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    let id = server.start_job(&format!("{TABLES} {SUM}"));
    site.until_total_is(1);
    server.process.kill();

    site.feed(2);
    let server = site.serve();
    assert!(server.run("SHOW JOBS").contains(&format!("{id},sum,RUNNING")));
    site.until_total_is(3);
    server.process.stop();

    site.feed(4);
    let _server = site.serve();
    site.until_total_is(7);
    assert_eq!(site.lines("totals").len(), 5);
}

#[test]
fn a_job_keeps_what_it_was_submitted_with_whatever_becomes_of_the_catalog_and_the_server() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve_with(&[OPEN, OFTEN, "-Dtable.local-time-zone=GMT+02:00"]);
    server.run(&format!(
        "{TABLES} CREATE DATABASE other; USE other;
         CREATE TEMPORARY VIEW hours AS SELECT CAST(HOUR(TO_TIMESTAMP_LTZ(n * 3600, 0)) AS INT) FROM default_database.numbers;
         INSERT INTO default_database.copies SELECT * FROM hours;
         USE default_database; DROP DATABASE other; DROP TABLE numbers; ALTER TABLE copies SET ('path' = 'elsewhere')"
    ));
    site.until_copies_are(&[3]);
    server.process.kill();
    site.feed(5);
    let _server =
        site.serve_with(&[OPEN, OFTEN, "-Dtable.local-time-zone=UTC", "-Dexecution.checkpointing.dir=other"]);
    site.until_copies_are(&[3, 7]);
}

#[test]
fn each_job_stays_as_it_has_ended_and_leaves_the_others_alone() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    server.run(&format!("{TABLES} {SUM}"));
    let named = |name: &str, query: &str| {
        server.start_job(&format!("SET 'job.name' = '{name}'; INSERT INTO drain {query}"))
    };
    let failed = named("failed", "SELECT CAST('x' || CAST(n AS STRING) AS INT) FROM numbers");
    named("finished", "VALUES (1)");
    let cancelled = named("cancelled", "SELECT n FROM numbers");
    assert_eq!(server.ask("PATCH", &format!("/jobs/{cancelled}")).0, 202);
    let stopped = server.start_job(COPY);
    site.until_copies_are(&[1]);
    server.run(&format!("STOP JOB '{stopped}'"));
    let states = ["cancelled CANCELED", "copy STOPPED", "failed FAILED", "finished FINISHED", "sum RUNNING"];
    server.until_jobs_are(&states);
    site.feed(2);
    site.until_total_is(3);
    server.process.kill();

    let server = site.serve();
    assert_eq!(server.jobs(), states);
    assert!(server.ask("GET", &format!("/jobs/{failed}/exceptions")).1.to_string().contains("x1"));
    assert!(
        server.submit(&[], &format!("DESCRIBE JOB '{failed}'")).2.contains("the job has failed: bad data")
    );
    assert!(server.fails(&[], "STOP JOB 'failed'").contains(&format!("has the id '{failed}'")));
    assert_eq!(site.numbers("copies"), [1]);
    assert_eq!(server.ask("POST", &format!("/console/jobs/{stopped}/resume")).0, 200);
    site.until_copies_are(&[1, 2]);
    let refusal = server.ask("POST", &format!("/console/jobs/{stopped}/resume"));
    assert!(refusal.0 == 409 && error_of(&refusal.1).contains("job `copy` is running"));
    server.process.kill();
    assert!(site.serve().jobs().contains(&"copy RUNNING".to_owned()));
}

#[test]
fn an_edit_replaces_a_running_job_if_its_state_fits_and_otherwise_leaves_it_running() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    let id = server.start_job(&format!("{TABLES} {SUM}"));
    site.until_total_is(1);
    assert!(server.fails(&[], SUM).contains("job `sum` is running already"));

    let doubled = SUM.replace("SUM(n)", "SUM(2 * n)");
    let with_more = doubled
        .replace("INSERT", "BEGIN STATEMENT SET; INSERT INTO drain SELECT n FROM numbers; INSERT")
        + "END";
    assert!(server.fails(&["--replace"], &with_more).contains("cannot resume"));
    let refusal = server.fails(&["--replace"], &doubled);
    assert!(refusal.contains("cannot resume") && refusal.contains("--rebuild"), "{refusal}");
    assert_eq!(server.process.said().matches("job `sum` started").count(), 1);

    let filtered = SUM.replace("FROM numbers", "FROM numbers WHERE n <> 2");
    let (status, out, err) = server.submit(&["--replace"], &format!("{TABLES} {filtered}"));
    assert!(status == 0 && out.ends_with(&format!("{id}\n")) && err.contains("it has been edited"), "{err}");
    site.feed(2);
    site.feed(4);
    site.until_total_is(5);

    assert_eq!(server.submit(&["--replace", "--rebuild"], &doubled).0, 0);
    site.until_total_is(14);
    server.process.kill();
    site.feed(8);
    assert_eq!(site.serve().jobs(), ["sum RUNNING"]);
    let _server = site.serve();
    site.until_total_is(30);
}

#[test]
fn a_new_version_that_does_not_start_gives_way_to_the_old_one() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    server.run(&format!("{TABLES} {COPY}"));
    site.until_copies_are(&[1]);
    let blocked = TABLES.replace("'path' = 'totals'", "'path' = 'in/1/totals'");
    let gained = "SET 'job.name' = 'copy';
        EXECUTE STATEMENT SET BEGIN INSERT INTO copies SELECT n FROM numbers; INSERT INTO totals SELECT n FROM numbers; END";
    for flags in [&["--replace"][..], &["--replace", "-Dtamias.checkpointing.start-afresh=true"]] {
        assert!(server.fails(flags, &format!("{blocked} {gained}")).contains("the job runs on as it was"));
    }
    assert_eq!(
        fs::read_dir(site.path("data/checkpoints"))
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().is_dir())
            .count(),
        1
    );
    server.process.kill();
    site.feed(2);
    let _server = site.serve();
    site.until_copies_are(&[1, 2]);
}

#[test]
fn starting_afresh_or_from_a_savepoint_happens_once() {
    for from_savepoint in [false, true] {
        let site = Site::new();
        site.feed(1);
        let server = site.serve();
        let id = server.start_job(&format!("{TABLES} {COPY}"));
        site.until_copies_are(&[1]);
        let savepoint = server.start_job(&format!("STOP JOB '{id}' WITH SAVEPOINT"));
        assert!(savepoint.contains("/data/savepoints/savepoint-"), "{savepoint}");
        let flag = if from_savepoint {
            format!("--from={savepoint}")
        } else {
            "-Dtamias.checkpointing.start-afresh=true".to_owned()
        };
        assert_eq!(server.submit(&[&flag], COPY).0, 0);
        site.feed(2);
        let mut expected = if from_savepoint { vec![1, 2] } else { vec![1, 1, 2] };
        site.until_copies_are(&expected);
        server.process.kill();
        fs::remove_dir_all(savepoint).unwrap();
        site.feed(3);
        expected.push(3);
        let _server = site.serve();
        site.until_copies_are(&expected);
    }
}

#[test]
fn a_deleted_job_is_gone_with_its_checkpoints_and_makes_room() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve_with(&[OPEN, OFTEN, "-Dtamias.server.max-jobs=1"]);
    let id = server.start_job(&format!("{TABLES} {COPY}"));
    site.until_copies_are(&[1]);
    assert_eq!(server.ask("DELETE", &format!("/console/jobs/{id}")).0, 409);
    server.run(&format!("STOP JOB '{id}'"));
    assert!(server.fails(&[], SUM).contains("limit exceeded"));
    assert_eq!(server.ask("DELETE", &format!("/console/jobs/{id}")).0, 200);
    assert_eq!(fs::read_dir(site.path("data/checkpoints")).unwrap().count(), 0);
    assert_ne!(server.start_job(COPY), id);
    site.until_copies_are(&[1, 1]);
    server.process.kill();
    assert_eq!(site.serve().jobs(), ["copy RUNNING"]);
}

#[test]
fn the_same_bounded_insert_runs_each_time_that_it_is_submitted() {
    let site = Site::new();
    let server = site.serve();
    server.run(&format!(
        "{TABLES} SET 'pipeline.name' = 'seed'; {}",
        "INSERT INTO copies VALUES (7);".repeat(20)
    ));
    site.until_copies_are(&[7; 20]);
    server.until_jobs_are(&["seed FINISHED"; 20]);
}

#[test]
fn a_job_without_checkpoints_starts_over_and_one_with_them_does_not_lose_them() {
    let site = Site::new();
    site.feed(1);
    let never = "-Dexecution.checkpointing.interval=0s";
    let server = site.serve();
    server.run(&format!("{TABLES} {SUM}"));
    site.until_total_is(1);
    assert!(server.fails(&["--replace", never], SUM).contains("would start from its beginning"));
    let (_, _, err) =
        server.submit(&[never], "SET 'job.name' = 'passing'; INSERT INTO drain SELECT n FROM numbers");
    assert!(err.contains("takes no checkpoints"), "{err}");
    server.process.stop();
    assert_eq!(site.serve_with(&[OPEN, never]).jobs(), ["passing RUNNING", "sum FAILED"]);
    assert_eq!(site.serve().jobs(), ["passing RUNNING", "sum RUNNING"]);
}

#[test]
fn unnamed_jobs_with_one_source_and_one_sink_each_keep_their_own_state() {
    let site = Site::new();
    (1..=4).for_each(|number| site.feed(number));
    let server = site.serve();
    let script = format!(
        "{TABLES} INSERT INTO copies SELECT n FROM numbers WHERE n % 2 = 0; INSERT INTO copies SELECT n FROM numbers WHERE n % 2 = 1"
    );
    let odd = server.start_job(&script);
    site.until_copies_are(&[1, 2, 3, 4]);
    server.run(&format!("STOP JOB '{odd}'"));
    assert!(server.fails(&[], &script).contains("this job is running already"));

    let elsewhere = "CREATE TEMPORARY TABLE copies (n INT) WITH ('connector' = 'blackhole'); INSERT INTO copies SELECT n FROM numbers";
    let (_, out, err) = server.submit(&[], elsewhere);
    assert!(!out.contains(&odd) && err.contains("is new, and"), "{err}");
    assert!(server.submit(&["--replace"], &script).1.contains(&odd));
    (5..=6).for_each(|number| site.feed(number));
    site.until_copies_are(&[1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_scripts_jobs_with_one_name_and_one_sink_run_side_by_side_and_are_not_taken_for_each_other() {
    let site = Site::new();
    (1..=2).for_each(|number| site.feed(number));
    let server = site.serve();
    let script = format!(
        "{TABLES} SET 'pipeline.name' = 'split';
         INSERT INTO copies SELECT n FROM numbers WHERE n % 2 = 0; INSERT INTO copies SELECT -n FROM numbers WHERE n % 2 = 1"
    );
    let ids = server.submit(&["--replace"], &script).1;
    site.until_copies_are(&[-1, 2]);
    assert!(server.fails(&[], &script).contains("is running already"));
    assert!(
        server
            .fails(&["--replace"], &script.replace("SELECT n", "SELECT 10 * n"))
            .contains("could be an edit of")
    );
    assert!(server.fails(&["--replace"], &script.replace("-n", "-nope")).contains("there is no column"));
    assert_eq!(server.submit(&["--replace"], &script.replace("-n", "-10 * n")).1, ids);
    let last = ids.lines().last().unwrap();
    server.run(&format!("STOP JOB '{last}'"));
    assert_eq!(server.ask("POST", &format!("/console/jobs/{last}/resume")).0, 200);
    (3..=4).for_each(|number| site.feed(number));
    site.until_copies_are(&[-30, -1, 2, 4]);
    let renamed = server.submit(&["--replace"], &script.replace("'split'", "'parts'")).2;
    assert!(renamed.contains("job `parts` is new, and runs beside job `split`"), "{renamed}");
}

#[test]
fn a_job_whose_database_is_away_is_tried_again_also_after_an_edit_has_failed() {
    let site = Site::new();
    site.feed(1);
    fs::create_dir(site.path("db")).unwrap();
    let database = || rusqlite::Connection::open(site.path("db/shop.db")).unwrap();
    database().execute_batch("CREATE TABLE kept (n INT PRIMARY KEY)").unwrap();
    let script = format!(
        "{TABLES} CREATE TABLE kept (n INT PRIMARY KEY NOT ENFORCED) WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:db/shop.db', 'table-name' = 'kept');
         SET 'job.name' = 'keep'; INSERT INTO kept SELECT n FROM numbers"
    );
    let server = site.serve();
    server.run(&script);
    server.process.stop();
    fs::rename(site.path("db"), site.path("away")).unwrap();

    let server = site.serve();
    assert_eq!(server.jobs(), ["keep RESTARTING"]);
    assert!(server.fails(&["--replace"], &script).contains("which is tried again"));
    assert_eq!(server.jobs(), ["keep RESTARTING"]);
    fs::rename(site.path("away"), site.path("db")).unwrap();
    site.feed(2);
    let sum = || database().query_one("SELECT SUM(n) FROM kept", [], |row| row.get::<_, i64>(0));
    eventually(|| sum().ok().filter(|sum| *sum == 3).ok_or(server.process.said()));
}

#[test]
fn a_job_is_not_resumed_beside_the_one_that_has_taken_its_name() {
    let site = Site::new();
    let server = site.serve();
    let both =
        SUM.replace("INSERT", "BEGIN STATEMENT SET; INSERT INTO drain SELECT n FROM numbers; INSERT") + "END";
    let first = server.start_job(&format!("{TABLES} {both}"));
    assert!(
        server
            .fails(&["--replace"], SUM)
            .contains("without its INSERT into `default_catalog.default_database.drain` this is a new job")
    );
    server.run(&format!("STOP JOB '{first}'; {SUM}"));
    assert!(
        error_of(&server.ask("POST", &format!("/console/jobs/{first}/resume")).1)
            .contains("is running already")
    );
}

#[test]
fn a_create_table_as_can_be_submitted_again_and_changes_the_catalog_only_if_its_job_starts() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    let script = |columns: &str| {
        format!(
            "{TABLES} SET 'job.name' = 'sums';
             CREATE TABLE sums WITH ('connector' = 'filesystem', 'path' = 'totals', 'format' = 'canal-json') AS SELECT {columns} FROM numbers"
        )
    };
    let id = server.start_job(&script("SUM(n) AS total"));
    site.until_total_is(1);
    server.run(&format!("STOP JOB '{id}'"));
    assert_eq!(server.start_job(&script("SUM(n) AS total")), id);
    assert!(server.fails(&[], &script("MAX(n) AS most")).contains("with another definition"));
    assert!(server.fails(&["--replace"], &script("MAX(n) AS most")).contains("cannot resume"));
    assert!(
        server
            .fails(&[], &script("SUM(n) AS total").replace("'sums'", "'other'"))
            .contains("resumes no job of it")
    );
    assert!(server.run("DESCRIBE sums").contains("total"));
    site.feed(2);
    site.until_total_is(3);
}

#[test]
fn a_job_keeps_its_inferred_columns_and_a_new_one_infers_its_own() {
    let site = Site::new();
    fs::write(site.path("in/a"), "{\"n\": 1}\n").unwrap();
    let server = site.serve();
    let tables = format!(
        "{TABLES} CREATE TABLE feed WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'json', 'source.monitor-interval' = '10 ms');"
    );
    let first =
        format!("{tables} SET 'job.name' = 'first'; INSERT INTO copies SELECT CAST(n AS INT) FROM feed");
    server.run(&first);
    site.until_copies_are(&[1]);
    server.process.kill();
    fs::write(site.path("in/b"), "{\"n\": 2, \"m\": 7}\n").unwrap();
    let server = site.serve();
    server.run("SET 'job.name' = 'second'; INSERT INTO copies SELECT CAST(m AS INT) FROM feed WHERE m > 0");
    site.until_copies_are(&[1, 2, 7]);
    assert!(
        server
            .fails(&["--replace"], &first.replace("CAST(n", "CAST(m"))
            .contains("the job keeps the columns that it started with")
    );
}

#[test]
fn a_scripts_job_moves_to_a_server_with_its_checkpoints() {
    let site = Site::new();
    site.feed(1);
    let script = format!("SET 'state.checkpoints.dir' = 'state'; {TABLES} {SUM}");
    let alone = Running::start(&mut site.tamias(&[OFTEN, "-e", &script]));
    site.until_total_is(1);
    let server = site.serve();
    assert!(server.fails(&[], &script).contains("the job is running already"));
    assert_eq!(server.jobs(), [""; 0]);
    alone.stop();
    server.run(&script);
    site.feed(2);
    site.until_total_is(3);
    assert!(server.fails(&["--replace"], SUM).contains("job `sum` has its checkpoints in `state`"));
}

#[test]
fn an_unnamed_job_moves_from_any_place_in_its_script_and_a_script_takes_no_folder_of_a_servers() {
    let site = Site::new();
    site.feed(1);
    let start = format!("SET 'state.checkpoints.dir' = 'state'; {TABLES}");
    let script = format!("{start} INSERT INTO copies VALUES (0); INSERT INTO copies SELECT n FROM numbers;");
    let alone = Running::start(&mut site.tamias(&[OFTEN, "-e", &script]));
    site.until_copies_are(&[0, 1]);
    alone.stop();
    let server = site.serve();
    server.run(&format!("{start} INSERT INTO copies SELECT n FROM numbers; {SUM}"));
    site.feed(2);
    site.until_copies_are(&[0, 1, 2]);
    site.until_total_is(3);
    server.process.stop();

    let mut alone = Running::start(&mut site.tamias(&[OFTEN, "-e", &format!("{start} {SUM}")]));
    alone.until_it_says("job `sum` started");
    assert!(alone.stop().contains("job `sum` starts afresh"));
    assert!(site.serve().jobs().contains(&"sum RUNNING".to_owned()));
}

#[test]
fn a_job_whose_source_is_away_is_tried_again_and_can_be_cancelled_meanwhile() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    let sum = server.start_job(&format!("{TABLES} {SUM}"));
    server.run(COPY);
    site.until_copies_are(&[1]);
    server.process.stop();
    fs::rename(site.path("in"), site.path("away")).unwrap();

    let server = site.serve();
    server.until_jobs_are(&["copy RESTARTING", "sum RESTARTING"]);
    assert_eq!(server.ask("PATCH", &format!("/jobs/{sum}")).0, 202);
    server.until_status_is(&sum, "CANCELED");
    server.process.stop();

    let server = site.serve();
    fs::rename(site.path("away"), site.path("in")).unwrap();
    site.feed(2);
    site.until_copies_are(&[1, 2]);
    server.until_jobs_are(&["copy RUNNING", "sum CANCELED"]);
}

#[test]
fn a_job_does_not_come_back_without_its_state_or_from_another_folder() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    server.run(&format!("{TABLES} {COPY}"));
    site.until_copies_are(&[1]);
    server.process.stop();

    let server = Server::start(site.command(&[OPEN]).current_dir(site.path("in")));
    assert_eq!(server.jobs(), ["copy FAILED"]);
    assert!(server.process.stop().contains("which is not the server's working folder"));

    fs::rename(site.path("data/checkpoints"), site.path("kept")).unwrap();
    let server = site.serve();
    assert_eq!(server.jobs(), ["copy FAILED"]);
    assert!(server.process.stop().contains("the job's checkpoints are gone"));

    fs::remove_dir(site.path("data/checkpoints")).unwrap();
    fs::rename(site.path("kept"), site.path("data/checkpoints")).unwrap();
    site.feed(2);
    let _server = site.serve();
    site.until_copies_are(&[1, 2]);
}

#[test]
fn a_damaged_job_fails_alone_and_a_folder_that_is_in_use_or_newer_is_refused() {
    let site = Site::new();
    let server = site.serve();
    let id = server.start_job(&format!("{TABLES} {SUM} {COPY}"));
    assert!(site.refusal(&[]).1.contains("another server is using"));
    server.process.stop();
    fs::write(site.path(&format!("data/jobs/{id}.json")), "{\"name\":").unwrap();
    let server = site.serve();
    assert_eq!(server.jobs(), [format!("jobs/{id}.json FAILED"), "sum RUNNING".to_owned()]);
    assert_eq!(server.ask("DELETE", &format!("/console/jobs/{id}")).0, 200);
    server.process.stop();
    assert_eq!(site.serve().jobs(), ["sum RUNNING"]);

    fs::write(site.path("data/server.json"), r#"{"format": 2}"#).unwrap();
    let (status, err) = site.refusal(&[]);
    assert!(status == 1 && err.contains("whose format is version 2"), "{err}");
}

#[test]
#[ignore = "needs Flink and PyFlink"]
fn a_function_that_hangs_fails_only_its_own_job() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    let script = format!(
        "{} {TABLES} SET 'tamias.functions.timeout' = '2 s'; SET 'restart-strategy.type' = 'none';
         CREATE FUNCTION twice AS 'shop.Scalars$Twice'; CREATE TEMPORARY SYSTEM FUNCTION misbehave AS 'shop.Scalars$Misbehave';
         SET 'job.name' = 'sound'; INSERT INTO copies SELECT CAST(twice(n) AS INT) FROM numbers;
         SET 'job.name' = 'hanging'; INSERT INTO drain SELECT CHAR_LENGTH(misbehave(IF(n > 0, 'hang', ''))) FROM numbers",
        prelude()
    );
    server.run(&script);
    server.until_jobs_are(&["hanging FAILED", "sound RUNNING"]);
    site.feed(2);
    site.until_copies_are(&[2, 4]);
    server.process.kill();
    site.feed(3);
    let _server = site.serve();
    site.until_copies_are(&[2, 4, 6]);
}

#[test]
#[ignore = "needs S3's servers"]
fn a_job_with_checkpoints_on_s3_comes_back_after_a_kill() {
    let bucket = s3::Server::minio();
    let mut options: Vec<String> = bucket.options().iter().map(|option| format!("-D{option}")).collect();
    options.extend([OPEN, OFTEN, "-Dexecution.checkpointing.dir=s3://state/jobs"].map(str::to_owned));
    let options: Vec<&str> = options.iter().map(String::as_str).collect();
    let site = Site::new();
    site.feed(1);
    let server = site.serve_with(&options);
    let id = server.start_job(&format!("{TABLES} {SUM}"));
    site.until_total_is(1);
    server.process.kill();
    assert!(
        !fs::read_to_string(site.path(&format!("data/jobs/{id}.json"))).unwrap().contains(s3::SECRET_KEY)
    );
    site.feed(2);
    let _server = site.serve_with(&options);
    site.until_total_is(3);
}

#[test]
#[ignore = "needs MinIO"]
fn jobs_that_share_a_table_on_s3_come_back_after_a_kill_with_the_servers_keys() {
    let bucket = s3::Server::minio();
    let keys: Vec<String> = bucket.options().iter().map(|option| format!("-D{option}")).collect();
    let options: Vec<&str> = keys.iter().map(String::as_str).chain([OPEN, OFTEN]).collect();
    let lake = "CREATE TABLE lake (n INT) WITH ('connector' = 'filesystem', 'path' = 's3://state/lake', 'format' = 'csv',
        'source.monitor-interval' = '20 ms');";
    let site = Site::new();
    site.feed(1);
    let server = site.serve_with(&options);
    server.start_job(&format!("{TABLES} {lake} INSERT INTO lake SELECT n FROM numbers;"));
    server.start_job(&format!("{TABLES} {lake} INSERT INTO totals SELECT SUM(n) FROM lake;"));
    site.until_total_is(1);
    server.process.kill();
    site.feed(2);
    let _server = site.serve_with(&options);
    site.until_total_is(3);
}

/// `tests/fixtures/server-1/README.md` says how the folder was made.
#[test]
fn a_folder_of_format_1_opens_whole() {
    let site = Site::new();
    released::copy(
        Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/server-1")),
        &site.path(""),
    );
    let server = site.serve();
    assert_eq!(server.jobs(), ["broken FAILED", "seed FINISHED", "sums STOPPED"]);
    assert_eq!(
        server.run("SHOW CATALOGS; USE shop; SHOW VIEWS; SHOW USER FUNCTIONS; SELECT * FROM evens LIMIT 1"),
        "catalog name\ndefault_catalog\nscratch\nview name\nevens\nfunction name\ngreet\ntwice\n2\n"
    );
    let listed = server.run("SHOW JOBS");
    let id = listed.lines().find(|line| line.contains(",sums,")).unwrap().split(',').next().unwrap();
    assert_eq!(server.ask("POST", &format!("/console/jobs/{id}/resume")).0, 200);
    server.until_status_is(id, "FINISHED");
    assert_eq!((site.total("totals"), site.lines("totals").len()), (200 * 201, 399));
}

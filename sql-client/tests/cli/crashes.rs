//! The binary is killed, or its disk fails, and the same script is run again until it gets through.
//!
//! `KILLS=1000` makes the random tests long ones, and `SEED` picks other moments.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamias_test_support::send_signal;

use super::finish;

const TABLES: &str = "
    SET 'table.local-time-zone' = 'UTC';
    CREATE TABLE bids (id INT, item INT, price INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
      WITH ('connector' = 'filesystem', 'path' = '../bids', 'format' = 'csv');
    CREATE TABLE items (id INT, shop STRING, stock INT) WITH ('connector' = 'filesystem', 'path' = '../items', 'format' = 'canal-json');
    CREATE TABLE facts (a STRING, b BIGINT, p INT) PARTITIONED BY (p)
      WITH ('connector' = 'filesystem', 'path' = 'facts', 'format' = 'csv', 'sink.partition-commit.policy.kind' = 'success-file');
    CREATE TABLE changes (a STRING, b BIGINT, p INT) WITH ('connector' = 'filesystem', 'path' = 'changes', 'format' = 'canal-json');";

const JOBS: [&str; 5] = [
    "INSERT INTO facts SELECT CAST(window_end AS STRING), SUM(price), item % 3
       FROM HOP(TABLE bids, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '1' MINUTE) GROUP BY item, window_start, window_end",
    "EXECUTE STATEMENT SET BEGIN
       INSERT INTO changes SELECT shop, bids.id, stock FROM bids LEFT JOIN items ON bids.id % 700 = items.id;
       INSERT INTO facts SELECT 'pair', l.id * 100000 + r.id, 0 FROM bids AS l JOIN bids AS r
         ON l.item = r.item AND r.ts BETWEEN l.ts AND l.ts + INTERVAL '30' SECOND;
     END",
    "INSERT INTO changes SELECT shop, id, stock FROM items QUALIFY ROW_NUMBER() OVER (PARTITION BY shop ORDER BY stock DESC, id) <= 3",
    "INSERT INTO changes SELECT CAST(n AS STRING), COUNT(DISTINCT top), MAX(top)
       FROM (SELECT item, COUNT(DISTINCT price) AS n, MAX(price) AS top FROM bids GROUP BY item) GROUP BY n",
    "INSERT INTO changes SELECT shop, id, stock FROM items",
];

/// A script is over once its last job is, and the next run would start afresh. This one keeps it from being over.
const SENTINEL: &str = "CREATE TABLE endless (n INT) WITH ('connector' = 'datagen'); SET 'job.name' = 'sentinel'; SELECT * FROM endless WHERE n % 2 = 5;";

fn write_input(folder: &Path, rows: usize) {
    let (mut rng, mut bids, mut feed) =
        (SmallRng::seed_from_u64(1), [const { String::new() }; 3], [const { String::new() }; 2]);
    let mut items = BTreeMap::new();
    for row in 0..rows {
        writeln!(bids[row % 3], "{},{},{}", row + 1, rng.random_range(0..40), rng.random_range(0..300))
            .unwrap();
        let id = rng.random_range(0..500);
        let item = format!(
            r#"{{"id":"{id}","shop":"s{}","stock":"{}"}}"#,
            rng.random_range(0..9),
            rng.random_range(0..99)
        );
        let (kind, data, old) = match items.insert(id, item.clone()) {
            None => ("INSERT", item, "null".to_owned()),
            Some(old) if rng.random_bool(0.7) => ("UPDATE", item, format!("[{old}]")),
            Some(old) => ("DELETE", items.remove(&id).map(|_| old).unwrap(), "null".to_owned()),
        };
        writeln!(feed[row * 2 / rows], r#"{{"data":[{data}],"old":{old},"type":"{kind}"}}"#).unwrap();
    }
    for (table, files) in [("bids", &bids[..]), ("items", &feed[..])] {
        fs::create_dir_all(folder.join(table)).unwrap();
        files
            .iter()
            .enumerate()
            .for_each(|(index, text)| fs::write(folder.join(table).join(index.to_string()), text).unwrap());
    }
}

fn command(folder: &Path, sql: &str, options: &[String]) -> Command {
    fs::create_dir_all(folder).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tamias"));
    command.current_dir(folder).args([
        "--output",
        "csv",
        "-Dtable.dml-sync=true",
        "-e",
        &format!("{TABLES} {sql}"),
    ]);
    command
        .args(options.iter().map(|option| format!("-D{option}")))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn checkpoints(interval: &str) -> Vec<String> {
    vec![
        "execution.checkpointing.dir=checkpoints".to_owned(),
        format!("execution.checkpointing.interval={interval}"),
    ]
}

/// How often each row is in the two tables, and their files that are hidden or mark a partition.
fn output(folder: &Path) -> (BTreeMap<String, i64>, Vec<String>) {
    fs::create_dir_all(folder.join("changes")).unwrap();
    let (status, out, err) =
        finish(command(folder, "SELECT * FROM changes UNION ALL SELECT * FROM facts", &[]).spawn().unwrap());
    assert_eq!(status, 0, "{err}");
    let mut counts = BTreeMap::new();
    for (kind, row) in out.lines().skip(1).map(|line| line.split_once(',').unwrap()) {
        *counts.entry(row.to_owned()).or_default() += if kind.starts_with('+') { 1 } else { -1 };
    }
    counts.retain(|_, count| *count != 0);
    let folders =
        ["changes", "facts/p=0", "facts/p=1", "facts/p=2"].map(|name| fs::read_dir(folder.join(name)));
    let names = folders
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    (counts, names.filter(|name| !name.starts_with("part-")).collect())
}

/// Whether a process has found its S3 server down. One that is only starting then fails.
fn is_outage(said: &str) -> bool {
    ["no answer from", "XMinioServerNotInitialized", "503 Service Unavailable"]
        .iter()
        .any(|sign| said.contains(sign))
}

/// Kills the process after `patience`, or once its sentinel has started. Returns what it said.
fn kill(mut child: Child, patience: Duration) -> String {
    let (lines, (sender, said)) =
        (BufReader::new(child.stderr.take().unwrap()).lines(), std::sync::mpsc::channel());
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let (deadline, mut text) = (Instant::now() + patience, String::new());
    while let Ok(line) = said.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        text += &(line + "\n");
        if text.contains("`sentinel` started") {
            break;
        }
    }
    child.kill().unwrap();
    text.extend(said.iter().map(|line| line + "\n"));
    assert!(child.wait().unwrap().code().is_none() || is_outage(&text), "{text}");
    text
}

#[test]
fn a_job_that_is_killed_at_random_writes_what_an_undisturbed_one_does() {
    kill_at_random(25, |_| Vec::new());
}

#[test]
#[ignore = "needs MinIO"]
#[cfg(unix)]
fn so_does_one_whose_checkpoints_are_on_s3_when_that_is_killed_too() {
    let server = Mutex::new(tamias_test_support::s3::Server::minio());
    let options = server.lock().unwrap().options();
    let mut attempts = 0;
    std::thread::scope(|scope| {
        kill_at_random(10, |round| {
            attempts += 1;
            if attempts % 7 == 0 {
                let pause = Duration::from_millis(attempts % 10 * 20);
                let server = &server;
                scope.spawn(move || {
                    std::thread::sleep(pause);
                    server.lock().unwrap().restart_minio();
                });
            }
            let own = [
                format!("execution.checkpointing.dir=s3://state/{round}"),
                "execution.checkpointing.tolerable-failed-checkpoints=100".to_owned(),
            ];
            [&options[..], &own].concat()
        });
    });
}

/// Runs the jobs in turn, each at changing parallelism and memory until it gets through. `more_options` is asked before each
/// start, with the number of the round.
fn kill_at_random(kills: u64, mut more_options: impl FnMut(usize) -> Vec<String>) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (folder, wanted, mut rng) =
        (tempfile::tempdir().unwrap(), setting("KILLS", kills), SmallRng::seed_from_u64(setting("SEED", 1)));
    write_input(folder.path(), if cfg!(debug_assertions) { 3000 } else { 30_000 });
    let undisturbed = |(index, job): (usize, &&str)| {
        let (folder, start) = (folder.path().join(format!("undisturbed-{index}")), Instant::now());
        let (status, _, err) =
            finish(command(&folder, job, &["tamias.batch-size=20".to_owned()]).spawn().unwrap());
        assert_eq!(status, 0, "{err}");
        (start.elapsed(), output(&folder))
    };
    let expected: Vec<_> = JOBS.iter().enumerate().map(undisturbed).collect();
    let (mut kills, mut resumptions, mut rounds) = (0, 0, 0);
    while kills < wanted || rounds < JOBS.len() {
        let (site, sql) =
            (folder.path().join("killed"), format!("{}; {SENTINEL}", JOBS[rounds % JOBS.len()]));
        let (duration, expected) = &expected[rounds % JOBS.len()];
        // The moments move later, so that the job gets through on a machine of any speed.
        for attempt in 0.. {
            let mut options = checkpoints(&format!("{} ms", rng.random_range(1..30)));
            options.extend([
                format!("parallelism.default={}", rng.random_range(1..5)),
                "tamias.batch-size=20".to_owned(),
                format!(
                    "tamias.state.memory-limit={}",
                    ["1 b", "20 kb", "200 kb", "1 gb"][rng.random_range(0..4)]
                ),
                format!("tamias.state.large-key-size={}", ["0", "500", "32 kb"][rng.random_range(0..3)]),
            ]);
            options.extend(more_options(rounds));
            let patience = duration.mul_f64(rng.random_range(0.0..0.5) * 1.1_f64.powi(attempt));
            let said = kill(command(&site, &sql, &options).spawn().unwrap(), patience);
            assert!(!said.contains("warning") || is_outage(&said), "{said}");
            resumptions += usize::from(said.contains("resumes from"));
            if said.contains("`sentinel` started") {
                break;
            }
            kills += 1;
        }
        assert!(output(&site) == *expected, "round {rounds} differs; its files are in {:?}", folder.keep());
        fs::remove_dir_all(site).unwrap();
        rounds += 1;
    }
    println!("{kills} kills and {resumptions} resumptions in {rounds} rounds");
    assert!(resumptions > 0);
}

/// A fault at each durable step of a script in turn. An interval of an hour leaves the same steps in every run.
#[test]
#[cfg(debug_assertions)]
fn a_fault_at_any_step_of_a_commit_costs_no_row_and_repeats_none() {
    let folder = tempfile::tempdir().unwrap();
    write_input(folder.path(), 24);
    let sql = "INSERT INTO changes SELECT 'n', SUM(price), item % 2 FROM bids GROUP BY item % 2;
        INSERT INTO facts VALUES ('old', 0, 0);
        INSERT OVERWRITE facts SELECT 'new', id, id % 2 FROM bids;";
    assert_eq!(finish(command(&folder.path().join("undisturbed"), sql, &[]).spawn().unwrap()).0, 0);
    let expected = output(&folder.path().join("undisturbed"));
    for (kind, status) in [("kill", 137), ("error", 1)] {
        let mut steps_when_over = Vec::new();
        for step in 1.. {
            let site = folder.path().join(format!("{kind}-{step}"));
            let run = |fault: &str| {
                let mut command = command(&site, sql, &checkpoints("1 h"));
                finish(command.env("TAMIAS_FAULT", fault).spawn().unwrap())
            };
            let (code, _, err) = run(&format!("{kind}:{step}"));
            if code == 0 {
                assert!(step > 40 && output(&site) == expected);
                assert_eq!(steps_when_over, Vec::from_iter((kind == "kill").then_some(step - 1)));
                break;
            }
            assert!(
                code == status && (kind == "kill" || err.contains("no storage space")),
                "{kind} at {step}: {err}"
            );
            let mut left = fs::read_dir(site.join("checkpoints")).into_iter().flatten().flatten();
            if site.join("facts").exists()
                && left.all(|entry| entry.path().extension().is_some_and(|it| it == "lock"))
            {
                // The script is over only at its very last step, which makes the removal of its marker last.
                steps_when_over.push(step);
            } else {
                let (code, _, err) = run("");
                assert!(code == 0 && !err.contains("warning"), "after {kind} at {step}: {err}");
                // A marker whose first checkpoint never came may stay, but it is empty.
                let mut left = fs::read_dir(site.join("checkpoints")).unwrap().flatten();
                assert!(left.all(|entry| entry.metadata().unwrap().len() == 0), "after {kind} at {step}");
            }
            assert!(output(&site) == expected, "after {kind} at {step}");
        }
    }
}

/// As above, for the checkpoints of a running job. Which step a number stands for varies, but all come up.
#[test]
#[cfg(debug_assertions)]
fn a_fault_at_any_step_of_a_checkpoint_costs_no_row_and_repeats_none() {
    let folder = tempfile::tempdir().unwrap();
    write_input(folder.path(), 400);
    let sql = "INSERT INTO facts SELECT 'n', SUM(price), 0 FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_start, window_end";
    let options =
        [checkpoints("1 ms"), ["tamias.batch-size=1", "parallelism.default=3"].map(str::to_owned).to_vec()]
            .concat();
    assert_eq!(finish(command(&folder.path().join("undisturbed"), sql, &[]).spawn().unwrap()).0, 0);
    let expected = output(&folder.path().join("undisturbed"));
    for (step, kind) in (8..56).flat_map(|step| [(step, "kill"), (step, "error")]) {
        let site = folder.path().join(format!("{kind}-{step}"));
        let faulty = command(&site, &format!("{sql}; SELECT nothing"), &options)
            .env("TAMIAS_FAULT", format!("{kind}:{step}"))
            .spawn();
        finish(faulty.unwrap());
        let (status, _, err) = finish(command(&site, sql, &checkpoints("1 h")).spawn().unwrap());
        assert!(status == 0 && output(&site) == expected, "after {kind} at {step}: {err}");
    }
}

#[test]
#[cfg(unix)]
fn a_signal_takes_a_last_checkpoint_and_a_second_process_is_refused_until_then() {
    let folder = tempfile::tempdir().unwrap();
    write_input(folder.path(), 24);
    let site = folder.path().join("site");
    let sql = "INSERT INTO facts VALUES ('first', 1, 0);
        INSERT INTO changes SELECT 'n', COUNT(*), 0 FROM bids /*+ OPTIONS('source.monitor-interval' = '10 ms') */";
    for (signal, bids, earlier) in [("TERM", 24, "finished in"), ("INT", 25, "is skipped")] {
        let mut child = command(&site, sql, &checkpoints("20 ms")).spawn().unwrap();
        while !output(&site).0.contains_key(&format!("n,{bids},0")) {
            assert_eq!(child.try_wait().unwrap(), None);
        }
        let (status, _, err) = finish(command(&site, sql, &checkpoints("20 ms")).spawn().unwrap());
        assert!(status == 1 && err.contains("the job is running already"), "{err}");
        send_signal(signal, &child);
        let (status, _, err) = finish(child);
        assert!(status == 0 && err.contains(earlier) && err.contains(", with the checkpoint `"), "{err}");
        fs::write(folder.path().join("bids/later"), "99,1,1\n").unwrap();
    }
    assert_eq!(output(&site).0, [("first,1,0".to_owned(), 1), ("n,25,0".to_owned(), 1)].into());
}

#[test]
#[cfg(unix)]
fn a_script_that_succeeds_despite_a_signal_has_finished() {
    let folder = tempfile::tempdir().unwrap();
    write_input(folder.path(), 24);
    for round in 0..8 {
        let site = folder.path().join(format!("site-{round}"));
        let spawn =
            || command(&site, "INSERT INTO facts VALUES ('a', 1, 0)", &checkpoints("1 s")).spawn().unwrap();
        let mut child = spawn();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(said.any(|line| line.contains("started")));
        send_signal("TERM", &child);
        let rest: Vec<String> = said.collect();
        let runs = if child.wait().unwrap().success() { 2 } else { 1 };
        assert_eq!(finish(spawn()).0, 0);
        assert_eq!(output(&site).0, [("a,1,0".to_owned(), runs)].into(), "{rest:?}");
    }
}

#[test]
#[cfg(unix)]
fn a_script_that_a_signal_cuts_short_is_unfinished() {
    let folder = tempfile::tempdir().unwrap();
    write_input(folder.path(), 24);
    let first = "INSERT INTO facts VALUES ('a', 1, 0);";
    for is_piped in [false, true] {
        let site = folder.path().join(format!("site-{is_piped}"));
        let mut cut = command(&site, &format!("{first} {SENTINEL}"), &checkpoints("1 s"));
        if is_piped {
            cut = Command::new(env!("CARGO_BIN_EXE_tamias"));
            cut.current_dir(&site).args(checkpoints("1 s").iter().map(|option| format!("-D{option}")));
        }
        let mut child =
            cut.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        std::io::Write::write_all(&mut input, format!("{TABLES} {first}\n").as_bytes()).unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        // The first job may finish before the second has started, or after.
        let mut awaited = vec!["finished in"];
        awaited.extend((!is_piped).then_some("`sentinel` started"));
        while !awaited.is_empty() {
            let line = said.next().unwrap();
            awaited.retain(|words| !line.contains(words));
        }
        send_signal("TERM", &child);
        // The same signal ends a pipe's writer.
        drop(input);
        child.wait().unwrap();
        let (status, _, err) = finish(command(&site, first, &checkpoints("1 s")).spawn().unwrap());
        assert!(status == 0 && err.contains("is skipped"), "{err}");
    }
}

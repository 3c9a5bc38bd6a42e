//! What reaches a topic when Tamias or the broker is killed.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamias_test_support::kafka::Broker;
use tamias_test_support::{Running, wait_until};

use super::writing::numbers;
use super::{checkpoints, command, fails, run};

fn exactly_once(prefix: &str) -> String {
    format!(
        "'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = '{prefix}'"
    )
}

/// The numbers that a reader of committed messages sees.
fn seen(kafka: &Broker, topic: &str) -> Vec<u32> {
    kafka.consume(topic, "%s").iter().map(|line| line.parse().unwrap()).collect()
}

fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

fn lines(numbers: impl Iterator<Item = u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// The steps are those on disk: the spool, the checkpoint before the commit, and the spool's removal after it. The job
/// commits twice, so a kill may also find one transaction committed and the next one marked.
#[test]
#[ignore = "needs Kafka"]
#[cfg(debug_assertions)]
fn a_kill_at_any_step_of_a_commit_costs_no_row_and_repeats_none() {
    const LANES: usize = 3;
    let kafka = Broker::shared();
    // Whether the spool was sent again, and whether rows had been committed. `None` is beyond the last step.
    let outcome = |step: usize| {
        let (folder, topic) = (tempfile::tempdir().unwrap(), format!("step{step}"));
        kafka.create_topic(&topic, 1);
        let script = checkpoints(folder.path(), "600 ms")
            + &numbers(20, ", 'rows-per-second' = '10'")
            + &kafka.table(&topic, "n INT", &exactly_once(&topic))
            + &format!("SET 'parallelism.default' = '1'; INSERT INTO {topic} SELECT * FROM numbers;");
        // A script that has not come to its end is resumed, even if its job has.
        let mut faulty = command(&format!("{script} SELECT nothing"));
        let (status, said) = Running::start(faulty.env("TAMIAS_FAULT", format!("kill:{step}"))).finish();
        assert!(status == Some(137) || said.contains("`nothing`"), "at step {step}: {said}");
        let was_committed = !seen(kafka, &topic).is_empty();
        let (_, said) = run(&script);
        wait_until(|| seen(kafka, &topic).len() >= 20, || format!("after step {step}: {said}"));
        assert_eq!(seen(kafka, &topic), Vec::from_iter(1..=20), "after step {step}: {said}");
        assert!(!said.contains("warning"), "after step {step}: {said}");
        (status == Some(137)).then(|| (said.contains("last checkpoint again"), was_committed))
    };
    let outcomes: BTreeSet<_> = std::thread::scope(|scope| {
        let lane = |first| scope.spawn(move || Vec::from_iter((first..).step_by(LANES).map_while(outcome)));
        Vec::from_iter((1..=LANES).map(lane)).into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    // Read again, sent again from the spool, and left as it was.
    assert!(outcomes.is_superset(&[(false, false), (true, false), (false, true)].into()), "{outcomes:?}");
}

/// `KILLS=200` makes it a long test, and `SEED` picks other moments.
#[test]
#[ignore = "needs Kafka"]
fn a_job_that_is_killed_at_random_writes_each_row_once_and_each_key_in_order() {
    let folder = tempfile::tempdir().unwrap();
    kill_at_random("hazard", folder.path(), &[]);
}

/// Each run has a temporary folder of its own, as if it were on another machine.
#[test]
#[ignore = "needs Kafka and MinIO"]
fn so_does_one_that_has_only_a_bucket_on_s3() {
    let server = tamias_test_support::s3::Server::minio();
    kill_at_random("bucketed", Path::new("s3://state"), &server.options());
    assert!(server.objects().iter().all(|key| !key.contains("/sink-")), "{:?}", server.objects());
}

fn kill_at_random(topic: &str, dir: &Path, options: &[String]) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let kafka = Broker::shared();
    let (mut rng, mut total) = (SmallRng::seed_from_u64(setting("SEED", 1)), 0);
    let survived = &format!("survived_{topic}");
    kafka.create_topic(topic, 3);
    kafka.create_topic(survived, 3);
    let source = format!(
        "'format' = 'csv', 'scan.startup.mode' = 'earliest-offset', 'properties.group.id' = '{topic}'"
    );
    let key = "'key.format' = 'csv', 'key.fields' = 'k', 'value.fields-include' = 'EXCEPT_KEY'";
    let tables = kafka.table(topic, "n INT", &source)
        + &kafka.table(survived, "k INT, n INT", &format!("{key}, {}", exactly_once(topic)));
    let machines = tempfile::tempdir().unwrap();
    let start = |rng: &mut SmallRng| {
        let (interval, parallelism) = (format!("{} ms", rng.random_range(1..60)), rng.random_range(1..4));
        let mut command = command(&format!(
            "{} SET 'parallelism.default' = '{parallelism}'; SET 'tamias.batch-size' = '7'; {tables}
             INSERT INTO {survived} SELECT n % 3, n FROM {topic}",
            checkpoints(dir, &interval)
        ));
        command.env("TMPDIR", machines.path().join(rng.random::<u32>().to_string()));
        let mut job = Running::start(command.args(options.iter().map(|option| format!("-D{option}"))));
        job.until_it_says("started");
        job
    };
    for _ in 0..setting("KILLS", 10) {
        (0..3).for_each(|partition| {
            kafka.produce(topic, partition, &lines((total..total + 3000).skip(partition as usize).step_by(3)))
        });
        total += 3000;
        let job = start(&mut rng);
        std::thread::sleep(Duration::from_millis(rng.random_range(0..600)));
        job.kill();
    }
    let mut job = start(&mut rng);
    job.until(|| kafka.committed(topic, topic) == [i64::from(total / 3); 3]);
    job.stop();
    let seen = seen(kafka, survived);
    assert!((0..3).all(|key| seen.iter().filter(|n| *n % 3 == key).is_sorted()));
    assert!(sorted(seen) == Vec::from_iter(0..total));
}

#[test]
#[ignore = "needs Kafka"]
fn a_job_without_checkpoints_commits_all_at_its_end_or_nothing() {
    let kafka = Broker::shared();
    kafka.create_topic("atomic", 2);
    let tables = numbers(50, "")
        + "SET 'tamias.batch-size' = '5';"
        + &kafka.table("atomic", "n INT", &exactly_once("atomic"));
    fails(&format!("{tables} INSERT INTO atomic SELECT 1 / (n - 50) FROM numbers"), &["zero"]);
    let (low, high) =
        ("INSERT INTO atomic SELECT * FROM numbers;", "INSERT INTO atomic SELECT n + 50 FROM numbers;");
    run(&format!("{tables} EXECUTE STATEMENT SET BEGIN {low} {high} END"));
    wait_until(|| seen(kafka, "atomic").len() >= 100, String::new);
    assert_eq!(sorted(seen(kafka, "atomic")), Vec::from_iter(1..=100));
    let endless = "CREATE TABLE endless (n INT) WITH ('connector' = 'datagen'); INSERT INTO atomic SELECT * FROM endless";
    fails(&(tables + endless), &["exactly once", "execution.checkpointing.interval"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_broker_that_goes_away_and_comes_back_costs_no_row() {
    let (mut kafka, folder) = (Broker::new(), tempfile::tempdir().unwrap());
    kafka.start();
    ["input", "patient", "impatient", "exact"].into_iter().for_each(|topic| kafka.create_topic(topic, 2));
    let start = |settings: &str, sink: &str, options: &str| {
        let input =
            kafka.table("input", "n INT", "'format' = 'csv', 'scan.startup.mode' = 'earliest-offset'");
        // The generator's rows keep coming while the broker is away.
        let (table, numbers) =
            (kafka.table(sink, "n INT", options), numbers(600, ", 'rows-per-second' = '100'"));
        let insert = format!("INSERT INTO {sink} SELECT * FROM input UNION ALL SELECT * FROM numbers");
        let mut job = Running::start(&mut command(&format!("{settings} {input} {table} {numbers} {insert}")));
        job.until_it_says("started");
        job
    };
    let settings = checkpoints(folder.path(), "200 ms")
        + "SET 'restart-strategy.exponential-delay.max-backoff' = '1 s';";
    let hasty = "'properties.delivery.timeout.ms' = '1500', 'properties.default.api.timeout.ms' = '4000'";
    kafka.produce("input", 0, &lines(601..=700));
    let mut exact = start(&settings, "exact", &format!("{}, {hasty}", exactly_once("outage")));
    let mut impatient = start(&settings, "impatient", &format!("'format' = 'csv', {hasty}"));
    let mut patient = start("", "patient", "'format' = 'csv'");
    kafka.kill();
    patient.until_it_says("keeps trying");
    impatient.until_it_says("restarts in");
    kafka.start();
    kafka.produce("input", 1, &lines(701..=800));
    for (job, topic) in [(&mut patient, "patient"), (&mut impatient, "impatient"), (&mut exact, "exact")] {
        job.until(|| BTreeSet::from_iter(seen(&kafka, topic)) == (1..=800).collect());
    }
    exact.stop();
    assert!(!patient.stop().contains("restarts"));
    assert_eq!(["exact", "patient"].map(|topic| seen(&kafka, topic).len()), [800, 800]);
}

//! `examples/ods_orders.sql`, from Kafka to a database and back to Kafka, while Tamias and the database crash.

use std::process::{Command, Stdio};
use std::time::Duration;

use tamias_test_support::Running;
use tamias_test_support::database::{Engine, PASSWORD, Server, USER};
use tamias_test_support::kafka::Broker;

use super::shop::{PARTITIONS, Shop, create_database, upserts};

/// `spare` is a second broker of the cluster, which is lost on the way.
fn the_table_and_the_topic_end_right(kafka: &Broker, spare: Option<Broker>, engine: Engine) {
    let (mut server, folder) = (Server::start(engine), tempfile::tempdir().unwrap());
    let (database, url) = create_database(&server);
    ["canal_shop", "ods_orders"].into_iter().for_each(|topic| kafka.create_topic(topic, PARTITIONS as i32));
    let servers = spare.iter().chain([kafka]).map(|broker| &*broker.address).collect::<Vec<_>>().join(",");
    let start = |parallelism: usize| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tamias"));
        command.args(["-f", concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ods_orders.sql")]);
        command.args([
            &format!("-Dparallelism.default={parallelism}"),
            "-Dtable.local-time-zone=America/New_York",
        ]);
        command.envs([("KAFKA_SERVERS", &servers), ("MYSQL_URL", &url)]);
        command.envs([("MYSQL_USER", USER), ("MYSQL_PASSWORD", PASSWORD)]).env("STATE_DIR", folder.path());
        let mut job =
            Running::start(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        job.until_it_says("job `OdsOrdersStream` started");
        job
    };
    let table = |server: &Server| server.execute(Some(&database), "SELECT * FROM ods_orders ORDER BY id");
    let has_checkpointed = |shop: &Shop| kafka.committed("ods-orders", "canal_shop") == shop.sent;
    let mut said = String::new();
    let mut shop = Shop::new("canal_shop");

    // The database crashes under a running job, which waits for it.
    shop.trade(kafka);
    let mut job = start(1);
    job.until(|| has_checkpointed(&shop));
    assert_eq!(table(&server), shop.table());
    server.stop();
    shop.trade(kafka);
    job.until_it_says("waits for its database");
    server.restart();
    job.until(|| has_checkpointed(&shop));
    assert_eq!(table(&server), shop.table());

    // Its partitions move to the other broker, and later runs find the first of their addresses dead.
    if let Some(spare) = spare {
        shop.trade(kafka);
        drop(spare);
        shop.trade(kafka);
        job.until(|| has_checkpointed(&shop));
    }

    // Tamias is killed while it waits, with rows in its buffer and in a transaction.
    server.stop();
    shop.trade(kafka);
    let waits = job.said().matches("waits for its database").count();
    job.until_it_has_said("waits for its database", waits + 1);
    said += &job.kill();
    server.restart();

    // It is killed before, during and after a checkpoint, which comes each second.
    for (parallelism, millis) in [(2, 0), (3, 500), (1, 1000), (2, 1050), (1, 1500)] {
        let job = start(parallelism);
        shop.trade(kafka);
        std::thread::sleep(Duration::from_millis(millis));
        said += &job.kill();
    }
    let mut job = start(2);
    job.until(|| has_checkpointed(&shop));
    said += &job.stop();

    assert!(shop.table().len() > 100 && !said.contains(PASSWORD), "{said}");
    assert_eq!(table(&server), shop.table(), "{said}");
    let upserts = upserts(kafka, "ods_orders");
    assert_eq!(Vec::from_iter(upserts.values().filter_map(|rows| rows.last()?.clone())), shop.table());
    for (id, expected) in &shop.history {
        assert_eq!(
            Vec::from_iter(upserts[id].iter().flatten().cloned()),
            *expected,
            "each row once, in order"
        );
    }
}

/// The example names its topics, so only one run can use the shared broker.
#[test]
#[ignore = "needs Kafka and MariaDB"]
fn the_canal_pipeline_outlasts_crashes_and_the_loss_of_a_broker_on_mariadb() {
    let [first, second] = Broker::pair();
    the_table_and_the_topic_end_right(&first, Some(second), Engine::MariaDb);
}

#[test]
#[ignore = "needs Kafka and MySQL"]
fn the_canal_pipeline_outlasts_crashes_on_mysql() {
    the_table_and_the_topic_end_right(Broker::shared(), None, Engine::MySql);
}

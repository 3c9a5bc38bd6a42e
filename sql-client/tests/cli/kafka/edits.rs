//! Jobs on Kafka that are edited: `examples/ods_orders.sql` through the recipes of `docs/operations.md`, and what a rebuild reads.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tamias_test_support::Running;
use tamias_test_support::database::{Engine, PASSWORD, Server, USER};
use tamias_test_support::kafka::Broker;
use tempfile::TempDir;

use super::shop::{CUSTOMERS, Order, PARTITIONS, Shop, create_database, upserts};
use super::{checkpoints, command, fails};

/// The example in production.
struct Site {
    kafka: &'static Broker,
    server: Server,
    database: String,
    url: String,
    folder: TempDir,
    shop: Shop,
    script: String,
}

impl Site {
    fn new() -> Self {
        let kafka = Broker::shared();
        let server = Server::start(Engine::MySql);
        let (database, url) = create_database(&server);
        ["edited_shop", "edited_orders"]
            .into_iter()
            .for_each(|topic| kafka.create_topic(topic, PARTITIONS as i32));
        let script = include_str!("../../../../examples/ods_orders.sql")
            .replace("'canal_shop'", "'edited_shop'")
            .replace("'topic' = 'ods_orders'", "'topic' = 'edited_orders'")
            .replace("'ods-orders'", "'edited-orders'");
        Self {
            kafka,
            server,
            database,
            url,
            folder: tempfile::tempdir().unwrap(),
            shop: Shop::new("edited_shop"),
            script,
        }
    }

    fn edit(&mut self, old: &str, new: &str) {
        assert!(self.script.contains(old), "{old}");
        self.script = self.script.replace(old, new);
    }

    fn launch(&self, args: &[&str]) -> Running {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tamias"));
        command
            .args(args)
            .args(["-Dparallelism.default=2", "-Drest.port=0", "-e", &self.script])
            .stdin(Stdio::null());
        command.envs([("KAFKA_SERVERS", &*self.kafka.address), ("MYSQL_URL", &self.url)]);
        command
            .envs([("MYSQL_USER", USER), ("MYSQL_PASSWORD", PASSWORD)])
            .env("STATE_DIR", self.folder.path().join("state"));
        Running::start(&mut command)
    }

    /// Sends more changes, and waits until a checkpoint has them.
    fn trade(&mut self, job: &mut Running) {
        self.shop.trade(self.kafka);
        job.until(|| self.kafka.committed("edited-orders", "edited_shop") == self.shop.sent);
    }

    fn query(&self, sql: &str) -> Vec<String> {
        self.server.execute(Some(&self.database), sql)
    }

    /// Asserts that both tables of the database are right for the orders that the job `keeps`.
    #[track_caller]
    fn assert_tables(&self, keeps: impl Fn(&Order) -> bool) {
        let orders = Vec::from_iter(
            self.shop.orders.values().filter(|order| keeps(order) && order.cleaned().is_some()),
        );
        let rows =
            self.query("SELECT id, customer, city, status, amount, placed_at FROM ods_orders ORDER BY id");
        assert_eq!(rows, Vec::from_iter(orders.iter().filter_map(|order| order.cleaned())));
        let mut cities = BTreeMap::<_, (u32, u32)>::new();
        for order in orders {
            let (count, cents) =
                cities.entry(CUSTOMERS.get(order.customer).map_or("?", |(_, city)| city)).or_default();
            *count += 1;
            *cents += order.cents;
        }
        let mut totals = self.query("SELECT city, orders, CAST(revenue * 100 AS SIGNED) FROM cities");
        totals.sort();
        assert_eq!(
            totals,
            Vec::from_iter(cities.iter().map(|(city, (count, cents))| format!("{city}|{count}|{cents}")))
        );
    }

    fn take_savepoint(&self, job: &mut Running) -> String {
        let said = job.said();
        let last_word =
            |text| said.lines().find(|line| line.contains(text)).unwrap().rsplit(' ').next().unwrap();
        let url =
            format!("{}/jobs/{}/savepoints", last_word("the console is at"), last_word("started, with id"));
        let folder = self.folder.path().join("saved").display().to_string();
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let mut answer = agent.post(url).send(json!({ "target-directory": folder }).to_string()).unwrap();
        assert!(serde_json::from_str::<Value>(&answer.body_mut().read_to_string().unwrap()).unwrap()["request-id"].is_string());
        job.until_it_says("has taken the savepoint");
        folder
    }
}

#[test]
#[ignore = "needs Kafka and MySQL"]
fn the_canal_example_gains_a_column_and_a_metric_mends_a_filter_and_rolls_back_on_mysql() {
    let mut site = Site::new();
    site.query("CREATE TABLE cities (city VARCHAR(100) PRIMARY KEY, orders BIGINT, revenue DECIMAL(20, 2))");
    site.edit(
        "EXECUTE STATEMENT SET BEGIN",
        "CREATE TABLE cities (city STRING, orders BIGINT, PRIMARY KEY (city) NOT ENFORCED) WITH ('table-name' = 'cities',
           'connector' = 'jdbc', 'url' = '${env:MYSQL_URL}', 'username' = '${env:MYSQL_USER}', 'password' = '${env:MYSQL_PASSWORD}');
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO cities SELECT COALESCE(city, '?'), COUNT(*) FROM enriched GROUP BY COALESCE(city, '?');",
    );
    let mut job = site.launch(&[]);
    site.trade(&mut job);
    job.stop();

    // A column: the orders that have changed since have a value in it.
    site.query("ALTER TABLE ods_orders ADD note TEXT");
    site.edit("placed_at TIMESTAMP(0),", "placed_at TIMESTAMP(0), note STRING,");
    site.edit("o.placed_at\n", "o.placed_at, o.note\n");
    let first_new = site.shop.versions + 1;
    let mut job = site.launch(&[]);
    site.trade(&mut job);
    job.kill();
    let kept = site.shop.orders.values().filter(|order| order.cleaned().is_some());
    let notes = Vec::from_iter(
        kept.map(|order| if order.cents < first_new { "NULL".to_owned() } else { order.note() }),
    );
    assert!(notes.contains(&"NULL".to_owned()));
    assert_eq!(site.query("SELECT note FROM ods_orders ORDER BY id"), notes);

    // A metric: it counts the earlier orders too, without reading them again.
    site.edit("orders BIGINT,", "orders BIGINT, revenue DECIMAL(20, 2),");
    site.edit("COUNT(*)", "COUNT(*), SUM(amount)");
    let mut job = site.launch(&[]);
    site.trade(&mut job);
    assert!(job.stop().contains("`SUM(amount)` is computed from the rows in state"));
    site.assert_tables(|_| true);

    // A mended filter: the topic gets a tombstone for each order that goes, and the notes that it lacked.
    let is_kept = |order: &Order| !order.status.starts_with("returned");
    site.edit("<> 'test'", "NOT IN ('test', 'returned')");
    let (status, said) = site.launch(&[]).finish();
    assert!(status == Some(1) && said.contains("run it once with --rebuild"), "{said}");
    let before = upserts(site.kafka, "edited_orders");
    let mut job = site.launch(&["--rebuild"]);
    job.until_it_says("started, with id");
    job.kill();
    let mut job = site.launch(&["--rebuild"]);
    job.until_it_says("job `OdsOrdersStream` resumes from");
    site.assert_tables(is_kept);
    let after = upserts(site.kafka, "edited_orders");
    for (id, order) in site.shop.orders.iter().filter(|(_, order)| order.cleaned().is_some()) {
        let expected = match is_kept(order) {
            true => Vec::from_iter((order.cents < first_new).then(|| order.cleaned())),
            false => vec![None],
        };
        assert_eq!(after[id][before[id].len()..], expected, "{id}");
    }
    site.trade(&mut job);

    // A rollback: the job goes back to before a bad edit, and writes over what that has written.
    let savepoints = site.take_savepoint(&mut job);
    job.stop();
    let good = site.script.clone();
    site.edit("c.name AS customer", "'nobody' AS customer");
    let mut job = site.launch(&[]);
    site.trade(&mut job);
    job.stop();
    assert_ne!(site.query("SELECT COUNT(*) FROM ods_orders WHERE customer = 'nobody'"), ["0"]);
    site.script = good;
    let mut job = site.launch(&["--from", &savepoints]);
    site.trade(&mut job);
    job.stop();
    site.assert_tables(is_kept);
}

#[test]
#[ignore = "needs Kafka"]
fn a_rebuild_starts_where_its_job_did_and_is_refused_once_that_is_gone() {
    let (kafka, folder) = (Broker::shared(), tempfile::tempdir().unwrap());
    kafka.create_topic("history", 1);
    kafka.produce("history", 0, "1000\n");
    let script = |start: &str, factor: u32| {
        let options =
            format!("'format' = 'csv', 'properties.group.id' = 'history', 'scan.startup.mode' = {start}");
        format!(
            "{} {} SET 'tamias.checkpointing.rebuild' = 'true';
             CREATE TABLE total (n INT) WITH ('connector' = 'print'); INSERT INTO total SELECT SUM(n * {factor}) FROM history",
            checkpoints(folder.path(), "50 ms"),
            kafka.table("history", "n INT", &options)
        )
    };
    let mut job = Running::start(&mut command(&script("'latest-offset'", 1)));
    job.until(|| kafka.committed("history", "history") == [1]);
    kafka.produce("history", 0, "1\n2\n");
    job.until_it_says("+U[3]");
    job.stop();

    kafka.delete_before("history", 1);
    let rebuilt = |start, factor| {
        let mut job = Running::start(&mut command(&script(start, factor)));
        job.until_it_says("has been rebuilt");
        job.stop()
    };
    assert!(rebuilt("'latest-offset'", 2).contains("-D[3]\n+I[6]\n"));

    kafka.delete_before("history", 2);
    fails(
        &script("'latest-offset'", 3),
        &["the history of table", "begins at offset 2 now, and the job needs it from 1"],
    );
    let said = rebuilt("'timestamp', 'scan.startup.timestamp-millis' = '0'", 3);
    assert!(said.contains("the oldest messages that Kafka still has") && !said.contains("+I["), "{said}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_failing_expression_names_its_message() {
    let kafka = Broker::shared();
    kafka.create_topic("failing", 2);
    kafka.produce("failing", 1, "1\n2\nx\n4\n");
    let table = kafka.table("failing", "n STRING", &format!("'format' = 'raw', {}", super::WHOLE));
    fails(
        &format!("{table} SELECT CAST(n AS INT) FROM failing"),
        &["topic `failing`, partition 1, offset 2"],
    );
}

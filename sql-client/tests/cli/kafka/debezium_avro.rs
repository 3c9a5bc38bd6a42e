//! `debezium-avro-confluent`, on events as Debezium writes them. Those of Flink are in `flink`.

use serde_json::{Value, json};
use tamias_test_support::kafka::{Broker, record};

use super::registry::Registry;
use super::schemas::{bare_table, columns};
use super::{WHOLE, fails, rows, run};

const COLUMNS: &str = "id INT, name STRING NOT NULL, born TIMESTAMP(6), seen TIMESTAMP_LTZ(3)";

fn envelope() -> Value {
    let row = json!({ "type": "record", "name": "Value", "fields": [
        { "name": "id", "type": "int" },
        { "name": "name", "type": ["null", "string"] },
        { "name": "born", "type": ["null", { "type": "long", "connect.name": "io.debezium.time.MicroTimestamp" }] },
        { "name": "seen", "type": ["null", { "type": "string", "connect.name": "io.debezium.time.ZonedTimestamp" }] },
    ] });
    let source = json!({ "type": "record", "name": "Source", "fields": [
        { "name": "ts_ms", "type": "long" },
        { "name": "db", "type": "string" },
        { "name": "table", "type": ["null", "string"] },
        { "name": "gtid", "type": ["null", "string"] },
    ] });
    json!({ "type": "record", "name": "Envelope", "namespace": "shop.users", "fields": [
        { "name": "before", "type": ["null", row] },
        { "name": "after", "type": ["null", "Value"] },
        { "name": "source", "type": source },
        { "name": "op", "type": "string" },
        { "name": "ts_ms", "type": ["null", "long"] },
    ] })
}

/// A short string in Avro's encoding.
fn text(text: &str) -> Vec<u8> {
    [&[2 * text.len() as u8], text.as_bytes()].concat()
}

/// A row that is not null. Without a name, it is only its key.
fn row(id: u8, name: Option<&str>) -> Vec<u8> {
    match name {
        Some(name) => {
            [vec![2, 2 * id, 2], text(name), vec![2, 14, 2], text("2024-03-14T08:05:00+01:00")].concat()
        }
        None => vec![2, 2 * id, 0, 0, 0],
    }
}

fn event(op: &str, before: Option<Vec<u8>>, after: Option<Vec<u8>>) -> Vec<u8> {
    let [before, after] = [before, after].map(|row| row.unwrap_or(vec![0]));
    let source = [vec![10], text("shop"), vec![2], text("users"), vec![0]].concat();
    [vec![0, 0, 0, 0, 1], before, after, source, text(op), vec![2, 12]].concat()
}

/// Makes a topic of `events`, and returns the options of its table.
fn topic_of(name: &str, events: &[Option<Vec<u8>>]) -> String {
    let (kafka, registry) = (Broker::shared(), Registry::start(None, None));
    kafka.create_topic(name, 1);
    registry.register(&format!("{name}-value"), json!({ "schema": envelope().to_string() }));
    kafka.send(events.iter().map(|event| record(name, 0, None, event.as_deref())));
    format!(
        "'format' = 'debezium-avro-confluent', 'debezium-avro-confluent.url' = '{}', {WHOLE}",
        registry.url()
    )
}

#[test]
#[ignore = "needs Kafka"]
fn events_are_changes_with_their_times_and_their_metadata() {
    let kafka = Broker::shared();
    let events = [
        Some(event("r", None, Some(row(1, Some("ann"))))),
        Some(event("u", Some(row(1, Some("ann"))), Some(row(1, Some("bo"))))),
        Some(event("m", None, None)),
        Some(event("d", Some(row(1, Some("bo"))), None)),
        None,
        Some(Vec::new()),
    ];
    let options = topic_of("users", &events);
    let times = "1970-01-01 00:00:00.000007,2024-03-14 07:05:00.000";
    let expected = ["+I,1,ann", "-U,1,ann", "+U,1,bo", "-D,1,bo"].map(|change| format!("{change},{times}"));
    assert_eq!(rows(&(kafka.table("users", COLUMNS, &options) + "SELECT * FROM users")), expected);

    let metadata = "id INT, a TIMESTAMP_LTZ(3) METADATA FROM 'value.ingestion-timestamp', b TIMESTAMP_LTZ(3) METADATA FROM 'value.source.timestamp',
        c STRING METADATA FROM 'value.source.database', d STRING METADATA FROM 'value.source.schema', e STRING METADATA FROM 'value.source.table',
        f MAP<STRING, STRING> METADATA FROM 'value.source.properties', g BIGINT METADATA FROM 'offset'";
    assert_eq!(
        rows(&(kafka.table("users", metadata, &options) + "SELECT * FROM users"))[2],
        r#"+U,1,1970-01-01 00:00:00.006,1970-01-01 00:00:00.005,shop,,users,"{ts_ms=5, db=shop, table=users, gtid=NULL}",1"#
    );
    assert_eq!(
        columns(&bare_table(kafka, "users", &options), "users"),
        "id INT, name STRING, born TIMESTAMP(6), seen STRING"
    );
}

#[test]
#[ignore = "needs Kafka"]
fn a_bad_event_is_skipped_whole_if_that_is_asked_for_and_a_truncation_never() {
    let kafka = Broker::shared();
    let mut cut = event("c", None, Some(row(3, Some("cy"))));
    cut.pop();
    let events = [
        event("u", None, Some(row(1, Some("ann")))),
        event("u", Some(row(1, Some("ann"))), Some(row(1, None))),
        event("x", None, None),
        cut,
        event("c", None, Some(row(2, Some("bo")))),
        event("t", None, None),
    ];
    let options = topic_of("faulty", &events.map(Some));
    let select = |more: &str| {
        kafka.table("faulty", COLUMNS, &format!("{options} {more}")) + "SELECT id, name FROM faulty"
    };
    fails(&select(""), &["offset 0", "REPLICA IDENTITY FULL"]);
    let lenient = ", 'debezium-avro-confluent.ignore-parse-errors' = 'true'";
    fails(&select(lenient), &["offset 5", "TRUNCATE", "debezium-avro-confluent.ignore-truncate"]);
    let (found, said) =
        run(&select(&format!("{lenient}, 'debezium-avro-confluent.ignore-truncate' = 'true'")));
    assert!(found == ["+I,2,bo"] && said.contains("skipped 4"), "{found:?} {said}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_delete_may_have_only_its_key_and_a_query_that_needs_more_is_warned() {
    let kafka = Broker::shared();
    let events = [event("c", None, Some(row(2, Some("bo")))), event("d", Some(row(2, None)), None)];
    let options = topic_of("key_only", &events.map(Some));
    let table = kafka.table("key_only", &format!("{COLUMNS}, PRIMARY KEY (id) NOT ENFORCED"), &options);
    assert_eq!(rows(&format!("{table} SELECT id, name FROM key_only")), ["+I,2,bo", "-D,2,"]);
    let (_, said) = run(&format!("{table} SELECT name, COUNT(*) FROM key_only GROUP BY name"));
    assert!(said.contains("little more than its key") && said.contains("`name`"), "{said}");
}

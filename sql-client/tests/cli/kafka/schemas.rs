//! Tables that take their columns from their messages, or from the schema registry.

use serde_json::json;
use tamias_test_support::kafka::{Broker, record};

use super::registry::Registry;
use super::{WHOLE, fails, rows, run, sorted};

/// As [`Broker::table`], without any columns.
pub(super) fn bare_table(kafka: &Broker, name: &str, options: &str) -> String {
    kafka.table(name, "", options).replacen("()", "", 1)
}

/// The columns of the table `name`, as in `id INT, name STRING`. Those of the primary key have a `*`.
pub(super) fn columns(table: &str, name: &str) -> String {
    let (status, out, err) = crate::tamias(&["--output", "jsonl", "-e", &format!("{table} DESCRIBE {name}")]);
    assert_eq!(status, 0, "{err}");
    let column = |line: &str| {
        let row = &serde_json::from_str::<serde_json::Value>(line).unwrap()["values"];
        format!(
            "{}{} {}",
            if row[3].is_null() { "" } else { "*" },
            row[0].as_str().unwrap(),
            row[1].as_str().unwrap()
        )
    };
    out.lines().skip(1).map(column).collect::<Vec<_>>().join(", ")
}

#[test]
#[ignore = "needs Kafka"]
fn the_newest_messages_of_each_partition_give_the_columns() {
    let kafka = Broker::shared();
    kafka.create_topic("sampled", 3);
    let table = bare_table(
        kafka,
        "sampled",
        &format!("'format' = 'json', 'properties.group.id' = 'sampler', {WHOLE}"),
    );
    fails(
        &format!("{table} SELECT * FROM sampled"),
        &["topic `sampled` has no messages", "declare the table's columns"],
    );

    kafka.produce("sampled", 0, &format!("{{\"old\": 1}}\n{}", "{\"id\": 1}\n".repeat(6000)));
    kafka.produce("sampled", 2, "{\"id\": 2, \"name\": \"bo\"}\n");
    assert_eq!(columns(&table, "sampled"), "id BIGINT, name STRING");
    assert_eq!(kafka.committed("sampler", "sampled"), [-1; 3]);
    assert_eq!(rows(&format!("{table} SELECT * FROM sampled WHERE id = 2")), ["2,bo"]);

    kafka.produce("sampled", 1, "{broken\n");
    fails(
        &format!("{table} DESCRIBE sampled"),
        &["topic `sampled`, partition 1, offset 0", "json.ignore-parse-errors"],
    );
    fails(
        &format!("{} DESCRIBE sampled", table.replace("'json'", "'csv'")),
        &["`csv` format does not name its columns"],
    );
}

#[test]
#[ignore = "needs Kafka"]
fn keys_give_the_primary_key_and_the_columns_that_values_lack() {
    let kafka = Broker::shared();
    kafka.create_topic("keyed_sample", 1);
    let messages = [(r#"{"id": 1}"#, Some(&br#"{"name": "ann"}"#[..])), (r#"{"id": 2}"#, None)];
    kafka.send(messages.map(|(key, value)| record("keyed_sample", 0, Some(key), value)));
    let formats = "'key.format' = 'json', 'value.format' = 'json', 'value.fields-include' = 'EXCEPT_KEY', 'key.fields-prefix' = 'k_'";
    let upsert = bare_table(
        kafka,
        "keyed_sample",
        &format!("'connector' = 'upsert-kafka', {formats}, 'scan.bounded.mode' = 'latest-offset'"),
    );
    assert_eq!(columns(&upsert, "keyed_sample"), "*k_id BIGINT, name STRING");
    assert_eq!(rows(&format!("{upsert} SELECT * FROM keyed_sample")), ["+I,1,ann"]);
    let plain = bare_table(kafka, "keyed_sample", &format!("{formats}, 'key.fields' = 'k_id', {WHOLE}"));
    assert_eq!(rows(&format!("{plain} SELECT * FROM keyed_sample")), ["1,ann"]);

    for options in ["'connector' = 'upsert-kafka'", "'key.fields' = 'id'"] {
        let options = format!("{options}, 'key.format' = 'json', 'value.format' = 'json'");
        fails(
            &(bare_table(kafka, "keyed_sample", &options) + "SELECT * FROM keyed_sample"),
            &["`id` is in the messages' keys, but not", "'value.fields-include' = 'EXCEPT_KEY'"],
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn canal_in_a_topic_declares_its_types_and_its_key() {
    let kafka = Broker::shared();
    kafka.create_topic("canal_sample", 1);
    let message = json!({ "type": "INSERT", "data": [{ "id": "7" }], "mysqlType": { "id": "int(11)" }, "pkNames": ["id"] });
    kafka.produce("canal_sample", 0, &format!("{message}\n"));
    let table = bare_table(kafka, "canal_sample", &format!("'format' = 'canal-json', {WHOLE}"));
    assert_eq!(columns(&table, "canal_sample"), "*id INT");
    assert_eq!(rows(&format!("{table} SELECT * FROM canal_sample")), ["+I,7"]);
}

#[test]
#[ignore = "needs Kafka"]
fn the_registry_gives_the_columns_of_a_subject_or_else_of_the_newest_message() {
    let (kafka, registry) = (Broker::shared(), Registry::start(None, None));
    kafka.create_topic("subjected", 1);
    let options =
        format!("'format' = 'avro-confluent', 'avro-confluent.url' = '{}', {WHOLE}", registry.url());
    let table = bare_table(kafka, "subjected", &options);
    fails(&format!("{table} DESCRIBE subjected"), &["has no messages", "no subject `subjected-value`"]);

    let write = |columns: &str, row: &str| {
        run(&format!("{} INSERT INTO subjected VALUES {row}", kafka.table("subjected", columns, &options)))
    };
    write("id INT NOT NULL", "(1)");
    write("id BIGINT NOT NULL, price DECIMAL(6, 2), tags ARRAY<STRING>", "(2, 2.5, ARRAY['x'])");
    let newest = "id BIGINT, price DECIMAL(6, 2), tags ARRAY<STRING>";
    assert_eq!(columns(&table, "subjected"), newest);
    assert_eq!(sorted(rows(&format!("{table} SELECT * FROM subjected"))), ["1,,", "2,2.50,[x]"]);
    let of_subject = |subject: &str| {
        bare_table(kafka, "subjected", &format!("{options}, 'avro-confluent.subject' = '{subject}'"))
    };
    assert_eq!(columns(&of_subject("unknown"), "subjected"), newest);

    let fields = json!([{ "name": "id", "type": "int" }, { "name": "next", "type": ["null", "Node"] }, { "name": "any", "type": ["int", "string"] }]);
    registry.register(
        "nodes",
        json!({ "schema": json!({ "type": "record", "name": "Node", "fields": fields }).to_string() }),
    );
    let (described, said) = run(&(of_subject("nodes") + "DESCRIBE subjected"));
    assert!(
        described.len() == 1 && said.contains("field `next`") && said.contains("field `any`"),
        "{described:?} {said}"
    );
}

//! The CDC formats.

use super::support::{Table, assert_fails};

fn canal() -> Table {
    Table::new("canal-json", "id BIGINT, note STRING")
}

#[test]
fn canal_tells_null_from_absent_row_by_row_and_keeps_long_numbers() {
    let message = r#"{"type":"UPDATE","old":[{"note":null},{"id":9223372036854775806},{}],
        "data":[{"id":"1790000000000000001","note":"a"},{"id":9223372036854775807,"note":"b"},{"id":"3","note":"c"}]}"#;
    let mut table = canal();
    table.job.batch_size = 4;
    let expected = "-U[1790000000000000001, NULL] +U[1790000000000000001, a] \
        -U[9223372036854775806, b] +U[9223372036854775807, b] -U[3, c] +U[3, c]";
    assert_eq!(table.read(message), expected);
    assert!(table.batches(&table.scan().unwrap()).unwrap().iter().all(|batch| batch.len() <= 4));
}

#[test]
fn a_canal_message_is_taken_whole_or_not_at_all() {
    let feed = r#"{"type":"UPDATE","data":[{"id":1},{"id":2}],"old":[{"id":0}]}
        {"type":"INSERT","data":[{"id":3},7]}
        {"type":"UPDATE","data":[{"id":4}],"old":null}
        {"type":"UPSERT","data":[{"id":5}]}
        {"type":"UPDATE","data":[{"id":"x","note":"new"}],"old":[{"note":"old"}]}"#;
    let table = canal().lenient();
    assert_eq!(table.read(feed), "-U[NULL, old] +U[NULL, new]");
    assert_eq!(table.counts(), "table `t` skipped 4 unreadable records; table `t` read 1 bad field as NULL");
    canal().refuses(feed, &["different numbers of rows"]);
}

#[test]
fn only_a_truncate_of_the_table_itself_fails_and_only_its_option_allows_it() {
    let feed = r#"{"type":"INSERT","table":"a","data":[{"id":1}]} {"type":"TRUNCATE","isDdl":true,"table":"b","data":null}"#;
    canal().lenient().refuses(feed, &["TRUNCATE", "canal-json.ignore-truncate"]);
    assert_eq!(canal().set("table.include", "(?!b).*").read(feed), "+I[1, NULL]");
    assert_eq!(canal().set("ignore-truncate", "true").read(feed), "+I[1, NULL]");
    Table::new("debezium-json", "id INT")
        .lenient()
        .refuses(r#"{"op":"t"}"#, &["debezium-json.ignore-truncate"]);
}

#[test]
fn a_message_of_very_many_rows_is_checked_whole_and_built_batch_by_batch() {
    let objects = |last: &str| (0..5000).map(|id| format!(r#"{{"id":{id}}},"#)).collect::<String>() + last;
    let update = |last: &str| {
        format!(
            r#"{{"type":"UPDATE","table":"t","data":[{}],"old":[{}{{}}]}}"#,
            objects(last),
            "{},".repeat(5000)
        )
    };
    let mut table = canal().declared("id INT").with_metadata(&["table"]).lenient();
    table.job.batch_size = 100;
    table.put("file", update("7") + &update(r#"{"id":"x"}"#) + r#"{"type":"DELETE","data":[{"id":1}]}"#);
    let expected: String = (0..5000).map(|id| format!("-U[{id}, t] +U[{id}, t] ")).collect();
    assert_eq!(table.rows(), expected + "-U[NULL, t] +U[NULL, t] -D[1, NULL]");
    assert_eq!(table.counts(), "table `t` skipped 1 unreadable record; table `t` read 1 bad field as NULL");
    let batches = table.batches(&table.scan().unwrap()).unwrap();
    assert!(batches.iter().all(|batch| batch.rows().column(1).get_buffer_memory_size() < 20_000));
}

#[test]
fn bad_text_matters_only_in_a_message_that_is_wanted_and_hides_no_truncate() {
    let table = canal().set("table.include", "orders|订单");
    let feed = b"{\"type\":\"INSERT\",\"table\":\"other\",\"data\":[{\"note\":\"\xff\"}]}
        {\"type\":\"ALTER\",\"table\":\"orders\",\"sql\":\"\xff\"}
        {\"type\":\"INSERT\",\"table\":\"orders\",\"data\":[{\"id\":1}]}";
    assert_eq!(table.read(feed), "+I[1, NULL]");
    table.refuses(
        b"{\"type\":\"INSERT\",\"table\":\"\xb6\xa9\xb5\xa5\",\"data\":[]}",
        &["canal-json.charset"],
    );
    table.lenient().refuses(b"{\"type\":\"TRUNCATE\",\"table\":\"orders\",\"sql\":\"\xff\"}", &["TRUNCATE"]);
    Table::new("debezium-json", "id INT").lenient().refuses(b"{\"op\":\"t\",\"x\":\"\xff\"}", &["TRUNCATE"]);
}

#[test]
fn each_format_has_flinks_metadata() {
    let keys =
        ["event-timestamp", "file.name", "database", "table", "sql-type", "pk-names", "ingestion-timestamp"];
    let message = r#"{"data":[{"id":"1"},{"id":"2"}],"database":"d","es":1000,"pkNames":["id"],"sqlType":{"id":-5},"table":"t","ts":2500,"type":"DELETE"}"#;
    let rest = "1970-01-01 00:00:01.000, file, d, t, {id=-5}, [id], 1970-01-01 00:00:02.500";
    assert_eq!(
        canal().declared("id INT").with_metadata(&keys).read(message),
        format!("-D[1, {rest}] -D[2, {rest}]")
    );

    let keys = ["database", "table", "primary-key-columns", "ingestion-timestamp"];
    let message = r#"{"database":"d","table":"t","type":"insert","ts":60,"primary_key_columns":["id"],"data":{"id":1}}"#;
    let maxwell = Table::new("maxwell-json", "id INT").with_metadata(&keys);
    assert_eq!(maxwell.read(message), "+I[1, d, t, [id], 1970-01-01 00:01:00.000]");

    let keys = [
        "schema",
        "ingestion-timestamp",
        "source.timestamp",
        "source.database",
        "source.schema",
        "source.table",
        "source.properties",
    ];
    let message = r#"{"schema":{"type": "struct"},"payload":{"after":{"id":1},"op":"c","ts_ms":2,"source":{"db":"d","table":"t","ts_ms":1}}}"#;
    let debezium = Table::new("debezium-json", "id INT").set("schema-include", "true").with_metadata(&keys);
    let expected = r#"+I[1, {"type":"struct"}, 1970-01-01 00:00:00.002, 1970-01-01 00:00:00.001, d, NULL, t, {db=d, table=t, ts_ms=1}]"#;
    assert_eq!(debezium.read(message), expected);
}

#[test]
fn debezium_values_follow_the_schema_of_their_own_message() {
    let message = |time: &str, ts: i64| {
        format!(
            r#"{{"payload":{{"op":"c","after":{{"d":19783,"ts":{ts},"t":3600000000,"n":"+DA=","v":{{"scale":3,"value":"MDk="}},"a":[1]}}}},
            "schema":{{"fields":[{{"field":"after","fields":[
              {{"field":"ts","name":"io.debezium.time.{time}"}}, {{"field":"t","name":"io.debezium.time.MicroTime"}},
              {{"field":"n","name":"org.apache.kafka.connect.data.Decimal","parameters":{{"scale":"2"}}}},
              {{"field":"v","name":"io.debezium.data.VariableScaleDecimal"}},
              {{"field":"a","type":"array","items":{{"name":"io.debezium.time.Timestamp"}}}}]}}]}}}}"#
        )
    };
    let columns =
        "d DATE, ts TIMESTAMP(3), t TIME(0), n DECIMAL(6, 2), v DECIMAL(6, 2), a ARRAY<TIMESTAMP(3)>";
    let table = Table::new("debezium-json", columns);
    let feed = [
        message("Timestamp", 1500),
        r#"{"schema":null,"payload":null}"#.into(),
        message("NanoTimestamp", 1_500_000_000),
    ]
    .join("\n");
    let row = "+I[2024-03-01, 1970-01-01 00:00:01.500, 01:00:00, -20.00, 12.35, [1970-01-01 00:00:00.001]]";
    assert_eq!(table.set("schema-include", "true").read(&feed), [row, row].join(" "));
    table.refuses(&feed, &["debezium-json.schema-include"]);
    table
        .refuses(r#"{"op":"c","after":{"d":1,"ts":1500}}"#, &["column `ts`", "debezium-json.timestamp-unit"]);
    assert_fails(table.set("schema-include", "true").sink(), &["only for reading"]);
}

#[test]
fn a_debezium_delete_may_hold_only_the_key() {
    let table = Table::new("debezium-json", "id INT!, name STRING!");
    assert_eq!(table.read(r#"{"op":"d","before":{"id":1,"name":null}}"#), "-D[1, NULL]");
    table.refuses(r#"{"op":"c","after":{"id":1}}"#, &["`name`", "NOT NULL"]);
}

#[test]
fn a_changelog_folder_has_one_reader_and_goes_by_name() {
    let table = canal();
    for number in [10, 9, 11] {
        table.put(&format!("binlog.{number}"), format!(r#"{{"type":"INSERT","data":[{{"id":{number}}}]}}"#));
    }
    assert_eq!(table.source().unwrap().parallelism(), Some(1));
    assert_eq!(table.rows(), "+I[9, NULL] +I[10, NULL] +I[11, NULL]");
}

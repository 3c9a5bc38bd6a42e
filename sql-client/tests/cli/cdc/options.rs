//! What the sources do without a server.

use crate::tamias;

const MYSQL: &str = "'connector' = 'mysql-cdc', 'hostname' = '127.0.0.1', 'port' = '1', 'username' = 'u', 'password' = 'hunter2', \
    'database-name' = 'shop', 'table-name' = 'orders'";
const POSTGRES: &str = "'connector' = 'postgres-cdc', 'hostname' = '127.0.0.1', 'port' = '1', 'username' = 'u', \
    'password' = 'hunter2', 'database-name' = 'shop', 'schema-name' = 'public', 'table-name' = 'orders', 'slot.name' = 's'";

fn script(options: &str) -> String {
    format!("CREATE TABLE orders (id INT) WITH ({options}); SELECT * FROM orders")
}

/// The exit status of `--check`, and all that it says.
fn check(options: &str) -> (i32, String) {
    let (status, out, err) = tamias(&["--check", "-e", &script(options)]);
    (status, out + &err)
}

#[test]
fn common_options_of_flink_cdc_pass_a_check() {
    let mysql = "'server-id' = '5400-5404', 'server-time-zone' = 'Asia/Shanghai', 'scan.incremental.snapshot.enabled' = 'false', \
        'jdbc.properties.useSSL' = 'false', 'debezium.snapshot.locking.mode' = 'none', 'debezium.skipped.operations' = 'd'";
    let (status, said) = check(&format!("{MYSQL}, {mysql}"));
    assert!(status == 0 && said.contains("`debezium.snapshot.locking.mode` has no effect"), "{said}");
    let (status, said) = check(&format!("{MYSQL}, 'debezium.snapshot.mode' = 'schema_only'"));
    assert!(status == 0 && said.contains("`debezium.snapshot.mode` has no effect while"), "{said}");
    let postgres = "'debezium.slot.name' = 'other', 'debezium.database.sslmode' = 'require', 'debezium.snapshot.mode' = 'never'";
    let (status, said) = check(&format!("{POSTGRES}, {postgres}"));
    assert!(status == 0 && said.contains("through pgoutput, in place of decoderbufs"), "{said}");
}

#[test]
fn other_options_are_refused_by_name() {
    let cases = [
        (MYSQL, "'debezium.column.exclude.list' = 'a'", "no option `debezium.column.exclude.list`"),
        (MYSQL, "'jdbc.properties.socketFactory' = 'a'", "`jdbc.properties.socketFactory` is not known"),
        (MYSQL, "'scan.startup.mode' = 'specific-offset'", "no offset is given"),
        (MYSQL, "'scan.startup.mode' = 'timestamp'", "scan.startup.timestamp-millis"),
        (MYSQL, "'scan.startup.specific-offset.gtid-set' = 'x'", "a set of GTIDs"),
        (MYSQL, "'server-id' = '9-3'", "a range such as"),
        (POSTGRES, "'changelog-mode' = 'upsert'", "has no primary key"),
        (POSTGRES, "'debezium.slot.name' = 'Not a name'", "lower-case letters"),
        (POSTGRES, "'debezium.slot.drop.on.stop' = 'true'", "could not resume"),
    ];
    for (usual, option, message) in cases {
        let (status, said) = check(&format!("{usual}, {option}"));
        assert!(status == 1 && said.contains(message), "{option}: {said}");
    }
}

#[test]
fn a_server_that_is_not_there_fails_the_job_at_once() {
    let port = format!("'port' = '{}'", tamias_test_support::free_port());
    for options in [MYSQL, POSTGRES] {
        let (status, _, err) = tamias(&["-e", &script(&options.replace("'port' = '1'", &port))]);
        assert!(
            status == 1 && err.contains("check `hostname` and `port`") && !err.contains("hunter2"),
            "{err}"
        );
    }
}

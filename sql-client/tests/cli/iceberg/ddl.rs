//! Catalogs, databases and tables, and what `--check` and `tamias test` do with them.

use std::fs;

use tamias_test_support::free_port;

use super::{Lake, UPSERT};
use crate::{command, finish, tamias};

#[test]
fn a_table_is_shown_with_icebergs_types_and_without_its_secrets() {
    let lake = Lake::with(
        "'catalog-type' = 'hadoop', 'warehouse' = 'warehouse', 'credential' = 'id:hush', 'table-default.owner' = 'us'",
    );
    let ddl = "CREATE TABLE t (id SMALLINT COMMENT 'the key', s VARCHAR(5), clock TIME(3), ts TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED)
               COMMENT 'a table' PARTITIONED BY (s) WITH ('format-version' = '2');";
    let shown = lake.run(&format!("{ddl} SHOW CREATE TABLE t")).concat();
    let parts = [
        "`id` INT NOT NULL COMMENT 'the key'",
        "`clock` TIME(3)",
        "`ts` TIMESTAMP(6)",
        "PRIMARY KEY (`id`)",
        "COMMENT 'a table'",
    ];
    for part in parts.into_iter().chain(["PARTITIONED BY (`s`)", "'owner' = 'us'", "'credential' = '******'"])
    {
        assert!(shown.contains(part), "`{part}` should be in: {shown}");
    }
    assert!(!lake.metadata("t").to_string().contains("hush"));
}

#[test]
fn tables_and_databases_are_listed_copied_replaced_and_dropped() {
    let lake = Lake::new();
    lake.run("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b LIKE a; INSERT INTO b VALUES (2); CREATE DATABASE other");
    assert_eq!(lake.run("SELECT * FROM a UNION ALL SELECT n + 10 FROM b"), ["1", "12"]);
    assert_eq!(lake.run("CREATE OR REPLACE TABLE a AS SELECT 'new' AS s; SELECT * FROM a"), ["new"]);
    assert_eq!(lake.run("DROP TABLE b; DROP TABLE IF EXISTS b; SHOW TABLES"), ["a"]);
    assert_eq!(lake.run("SHOW DATABASES"), ["db", "other"]);
    lake.assert_fails("USE other; DROP DATABASE db", "is not empty");
    assert_eq!(lake.run("USE other; DROP DATABASE db CASCADE; SHOW DATABASES"), ["other"]);
    assert!(!lake.path("warehouse/db").exists());
}

#[test]
fn a_table_makes_its_database() {
    let lake = Lake::new();
    assert_eq!(lake.run("USE CATALOG default_catalog; USE CATALOG lake; CREATE TABLE t (n INT); CREATE TABLE new.t (n INT); SHOW DATABASES"), ["db", "default", "new"]);
}

#[test]
fn altered_columns_keep_their_rows_by_their_ids() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (id INT, a STRING, b STRING, price DECIMAL(4, 1), r ROW<x INT>) PARTITIONED BY (id);
         INSERT INTO t VALUES (1, 'a', 'b', 1.5, ROW(2));
         ALTER TABLE t RENAME a TO c; ALTER TABLE t DROP b; ALTER TABLE t ADD b STRING FIRST; ALTER TABLE t ADD a STRING;
         ALTER TABLE t MODIFY (id BIGINT, price DECIMAL(20, 1), r ROW<y STRING, x BIGINT>);
         ALTER TABLE t SET ('one' = '1', 'two' = '2'); ALTER TABLE t RESET ('one');",
    );
    assert_eq!(lake.run("SELECT * FROM t WHERE id = 1 AND price > 1"), ["null,1,a,1.5,(NULL, 2),null"]);
    let properties = &lake.metadata("t")["properties"];
    assert!(properties["one"].is_null() && properties["two"] == "2", "{properties}");
    lake.assert_fails("ALTER TABLE t MODIFY c INT", "Iceberg cannot change STRING to INT");
    lake.assert_fails("ALTER TABLE t ADD d INT NOT NULL", "`d` cannot become NOT NULL");
    assert_eq!(lake.run("INSERT OVERWRITE t (id, c) VALUES (1, 'new'); SELECT id, c FROM t"), ["1,new"]);
}

#[test]
fn a_table_of_the_connector_is_created_by_its_first_job_and_may_declare_less_or_nothing() {
    let lake = Lake::new();
    let table = |name: &str, columns: &str| {
        format!(
            "USE CATALOG default_catalog; CREATE TABLE {name} {columns} WITH ('connector' = 'iceberg', 'catalog-name' = 'any',
               'catalog-type' = 'hadoop', 'warehouse' = 'warehouse', 'catalog-database' = 'made', 'catalog-table' = 't', {UPSERT});"
        )
    };
    lake.run(&format!(
        "{} INSERT INTO t VALUES (1, 'one', 1)",
        table("t", "(id BIGINT PRIMARY KEY NOT ENFORCED, s STRING, n INT)")
    ));
    lake.run(&format!(
        "{} INSERT INTO u VALUES ('two', 2)",
        table("u", "(s STRING, id INT PRIMARY KEY NOT ENFORCED)")
    ));
    assert_eq!(lake.run(&format!("{} SELECT * FROM v", table("v", ""))), ["1,one,1", "2,two,null"]);
    assert_eq!(lake.run("INSERT INTO made.t VALUES (1, 'new', 3); SELECT s FROM made.t"), ["new", "two"]);

    let write = |columns| {
        format!(
            "{} INSERT INTO w VALUES (1, 1)",
            table("w", &format!("(id INT PRIMARY KEY NOT ENFORCED, {columns})"))
        )
    };
    lake.assert_fails(
        &write("n BIGINT"),
        "`n` is declared as BIGINT, but the Iceberg table `made.t` has it as INT",
    );
    lake.assert_fails(&write("m INT"), "has no column `m`");
}

#[test]
fn what_iceberg_cannot_hold_or_is_not_built_is_refused_by_name() {
    let lake = Lake::new();
    let catalog = |options: &str| format!("CREATE CATALOG other WITH ('type' = 'iceberg'{options})");
    let cases = [
        (catalog(", 'catalog-type' = 'hive'"), "the Iceberg catalog `hive`"),
        (catalog(""), "the Iceberg catalog `hive`"),
        (catalog(", 'catalog-impl' = 'org.apache.iceberg.aws.glue.GlueCatalog'"), "GlueCatalog"),
        (catalog(", 'catalog-type' = 'hadoop', 'warehouse' = 'hdfs://nn/w'"), "the `hdfs` file system"),
        (
            catalog(", 'catalog-type' = 'rest', 'uri' = 'thrift://metastore'"),
            "`uri` is not the address of a server",
        ),
    ];
    let statements = [
        ("CREATE TABLE t (ts TIMESTAMP(9))", "declare a precision of 6 or less"),
        ("CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)", "a watermark in an Iceberg catalog"),
        ("CREATE TABLE t (n INT, m AS n + 1)", "the computed or metadata column `m`"),
        ("CREATE TABLE t (n INT) WITH ('connector' = 'datagen')", "use CREATE TEMPORARY TABLE"),
        ("CREATE TABLE t (n INT) WITH ('format-version' = '3')", "format version 3"),
        ("CREATE TABLE t (n INT) WITH ('write.upsert.enabled' = 'yes')", "must be true or false"),
        ("CREATE TABLE t (n INT) WITH ('location' = 'elsewhere')", "leave `location` out"),
        ("CREATE TABLE `../t` (n INT)", "cannot be the name of a folder"),
        ("CREATE VIEW v AS SELECT 1", "a view in an Iceberg catalog"),
        ("SELECT * FROM `t$snapshots`", "the metadata table `t$snapshots`"),
        ("CREATE TABLE a (n INT); ALTER TABLE a RENAME TO b", "renaming a table of a `hadoop` catalog"),
        (
            "CREATE TEMPORARY TABLE alias WITH ('warehouse' = './warehouse/') LIKE a; REPLACE TABLE a AS SELECT * FROM alias",
            "would delete the rows that the query reads",
        ),
        ("CREATE TABLE t (n INT) WITH ('my.secret' = 'x')", "`my.secret` looks like a secret"),
        ("SHOW PARTITIONS a", "the partitions of an Iceberg table"),
        ("ALTER TABLE a DROP IF EXISTS PARTITION (n = 1)", "the partitions of an Iceberg table"),
        ("ALTER TABLE a SET ('catalog-table' = 'b')", "`catalog-table` is an option of the catalog"),
        (
            "CREATE OR REPLACE TABLE a AS SELECT * FROM a WHERE n > 1",
            "would delete the rows that the query reads",
        ),
        (
            "CREATE TEMPORARY TABLE alias LIKE a; CREATE TEMPORARY VIEW v AS SELECT * FROM alias; REPLACE TABLE a AS SELECT * FROM v",
            "would delete the rows that the query reads",
        ),
        (
            "INSERT INTO a /*+ OPTIONS('write.location-provider.impl' = 'x') */ VALUES (1)",
            "give `write.data.path`",
        ),
        ("INSERT INTO a /*+ OPTIONS('write-format' = 'orc') */ VALUES (1)", "in the format `orc`"),
        ("INSERT INTO a /*+ OPTIONS('upsert-enabled' = 'true') */ VALUES (1)", "needs a primary key"),
        ("INSERT INTO a SELECT CAST(COUNT(*) AS INT) FROM a GROUP BY n", "takes the changes [I]"),
    ];
    for (sql, expected) in cases.iter().map(|(sql, expected)| (sql.as_str(), *expected)).chain(statements) {
        lake.assert_fails(sql, expected);
    }
    let (_, said) = lake.run_with_log("CREATE TABLE typo (n INT) WITH ('write.upsert.enable' = 'true')");
    assert!(said.contains("did you mean `write.upsert.enabled`?"), "{said}");
}

#[test]
fn a_check_sees_the_real_tables_and_changes_none() {
    let lake = Lake::new();
    lake.run("CREATE TABLE old (n INT); INSERT INTO old VALUES (1)");
    let before = lake.files("");
    let check = |sql: &str| {
        let script = lake.script(&format!("USE db; {sql}"));
        finish(command(&["--check", "-e", &script]).current_dir(lake.path("")).spawn().unwrap())
    };
    let (status, _, said) = check(
        "CREATE TABLE IF NOT EXISTS old (other STRING); CREATE TABLE new AS SELECT n FROM old; ALTER TABLE new ADD m INT;
         INSERT INTO new VALUES (1, 2); DROP TABLE old; CREATE TABLE old (s STRING); CREATE DATABASE more; USE more; DROP DATABASE db CASCADE",
    );
    assert_eq!(status, 0, "{said}");
    for (sql, expected) in [
        ("CREATE TABLE old (n INT)", "already exists"),
        ("CREATE TABLE t (ts TIMESTAMP(9))", "precision of 6"),
    ] {
        let (status, out, said) = check(sql);
        assert!(status == 1 && (out + &said).contains(expected), "{said}");
    }
    assert_eq!(lake.files(""), before);
    assert!(!lake.path("warehouse/more").exists());
}

#[test]
fn a_check_and_a_test_need_no_server_for_what_the_script_creates() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'rest', 'uri' = 'http://127.0.0.1:{}');
         CREATE DATABASE lake.new; DROP TABLE IF EXISTS lake.old.t;
         CREATE TABLE lake.old.t (k STRING PRIMARY KEY NOT ENFORCED, n BIGINT) WITH ({UPSERT});
         CREATE TABLE clicks (k STRING) WITH ('connector' = 'datagen');
         INSERT INTO lake.old.t SELECT k, COUNT(*) FROM clicks GROUP BY k;
         CREATE TABLE lake.new.copy AS SELECT * FROM clicks;",
        free_port()
    );
    fs::write(folder.path().join("job.sql"), &script).unwrap();
    let test = "script = 'job.sql'\n[[test]]\nname = 'counts'\ngiven.clicks = '''\nk\na\na\n'''\nexpect.t = '''\nk | n\na | 2\n'''\n";
    fs::write(folder.path().join("job.test"), test).unwrap();
    let (status, out, said) =
        finish(command(&["test", "job.test"]).current_dir(folder.path()).spawn().unwrap());
    assert!(status == 0 && !said.contains("warning"), "{out}{said}");

    let (status, _, said) = tamias(&["--check", "-e", &script]);
    assert!(status == 0 && said.matches("cannot be asked").count() == 1, "{said}");
    let (status, out, said) = tamias(&["--check", "-e", &format!("{script} SELECT * FROM lake.old.unknown")]);
    assert!(status == 1 && (out + &said).contains("in catalog `lake`"), "{said}");
}

#[test]
fn a_table_that_is_declared_again_keeps_its_rows_and_properties() {
    let lake = Lake::new();
    let always = "SET 'tamias.catalog.redeclare' = 'always';";
    lake.run("CREATE TABLE t AS SELECT 1 AS n; ALTER TABLE t SET ('gc.enabled' = 'false', 'write.parquet.compression-codec' = 'gzip')");
    lake.run(&format!("{always} CREATE TABLE t (n INT NOT NULL) WITH ('location' = 'warehouse/db/t')"));
    let again =
        format!("{always} CREATE TABLE t (n INT NOT NULL); CREATE TABLE t AS SELECT 2 AS n; SELECT n FROM t");
    assert_eq!(lake.run(&again), ["1", "2"]);
    for other in ["AS SELECT 3 AS m", "(m INT)", "(n INT NOT NULL) WITH ('gc.enabled' = 'true')"] {
        lake.assert_fails(&format!("{always} CREATE TABLE t {other}"), "change it by ALTER TABLE first");
    }
    assert_eq!(lake.metadata("t")["properties"]["gc.enabled"], "false");
}

#[test]
fn no_secret_becomes_a_property_or_is_shown() {
    let lake = Lake::new();
    let secrets =
        ["s3a.secret.key", "presto.s3.access-key", "jdbc.password", "header.Cookie", "header.X-Auth"];
    let (shown, _) = lake.run_with_log(&format!(
        "CREATE TEMPORARY TABLE t (token INT) WITH ('connector' = 'iceberg', {}, 'write.metadata.metrics.column.token' = 'none', {});
         INSERT INTO t VALUES (1); SHOW CREATE TABLE t",
        lake.options,
        super::as_sql(&secrets.map(|key| (key, "hush".to_owned())))
    ));
    let properties = &lake.metadata("t")["properties"];
    assert!(!format!("{properties} {shown:?}").contains("hush"), "{properties} {shown:?}");
    assert_eq!(properties["write.metadata.metrics.column.token"], "none");
}

//! The `jdbc` catalog, and tables that take their columns from the database.

use tamias_test_support::database::{Engine, PASSWORD, USER};
use tamias_test_support::free_port;

use super::{Db, fails, numbers, run};
use crate::{command, finish, tamias};

impl Db {
    /// Creates the catalog `c`, and makes it the current one.
    fn catalog(&self) -> String {
        let options = match self.server() {
            Some(server) => format!(
                "'base-url' = '{}', 'default-database' = '{}', 'username' = '{USER}', 'password' = '{PASSWORD}'",
                server.url(""),
                self.name
            ),
            None => format!("'base-url' = '{}'", self.url()),
        };
        format!("CREATE CATALOG c WITH ('type' = 'jdbc', {options}); USE CATALOG c;")
    }

    /// Declares the database's table `name` without any columns.
    fn bare_table(&self, name: &str) -> String {
        self.table(name, "", "").replacen("()", "", 1)
    }
}

/// The name and the type of each column of `table`, sorted.
fn types(setup: &str, table: &str) -> Vec<String> {
    let rows = run(&format!("{setup} DESCRIBE {table}"));
    rows.iter().map(|row| row.split('|').take(2).collect::<Vec<_>>().join(" ")).collect()
}

on_each_database!(tables_are_listed_described_read_written_and_looked_up);
fn tables_are_listed_described_read_written_and_looked_up(db: Db) {
    db.execute(
        "CREATE TABLE stock (item INT, shop VARCHAR(9), amount DECIMAL(6, 2) NOT NULL, note TEXT, PRIMARY KEY (shop, item));
         CREATE VIEW shops AS SELECT shop FROM stock;
         INSERT INTO stock VALUES (1, 'a', 2.5, 'old')",
    );
    let catalog = db.catalog();
    let ask = |sql: &str| run(&format!("{catalog} {sql}"));
    assert!(ask("SHOW DATABASES").contains(&db.pick(&*db.name, &*db.name, "main").to_owned()));
    assert_eq!(
        ask("SHOW TABLES"),
        db.pick(["public.shops", "public.stock"], ["shops", "stock"], ["shops", "stock"])
    );
    let (int, text) = db.pick(("INT", "VARCHAR(9)"), ("INT", "VARCHAR(9)"), ("BIGINT", "STRING"));
    let described = [
        "amount|DECIMAL(6, 2)|FALSE|NULL|NULL|NULL".to_owned(),
        format!("item|{int}|FALSE|PRI(shop, item)|NULL|NULL"),
        "note|STRING|TRUE|NULL|NULL|NULL".to_owned(),
        format!("shop|{text}|FALSE|PRI(shop, item)|NULL|NULL"),
    ];
    assert_eq!(ask("DESCRIBE stock"), described);
    assert_eq!(run(&(db.bare_table("stock") + "DESCRIBE stock")), described);

    ask("INSERT INTO stock VALUES (1, 'a', 3.5, 'new'), (2, 'b', 1, 'more')");
    assert_eq!(db.execute("SELECT note FROM stock ORDER BY item"), ["new", "more"]);
    assert_eq!(ask("SELECT * FROM shops"), ["a", "b"]);
    assert_eq!(run(&(db.bare_table("stock") + "SELECT * FROM stock")), ["1|a|3.50|new", "2|b|1.00|more"]);
    let join = "SELECT id, note FROM default_catalog.default_database.numbers AS n JOIN stock FOR SYSTEM_TIME AS OF n.pt AS s ON s.item = n.id";
    assert_eq!(run(&format!("{} {catalog} {join}", numbers(3))), ["1|new", "2|more"]);

    let shown =
        [ask("SHOW CREATE TABLE stock"), ask("SHOW CREATE CATALOG c"), ask("DESCRIBE CATALOG EXTENDED c")]
            .concat()
            .concat();
    assert!(shown.contains("'connector' = 'jdbc'") && !shown.contains(PASSWORD), "{shown}");
}

on_each_database!(a_change_or_a_missing_name_is_refused);
fn a_change_or_a_missing_name_is_refused(db: Db) {
    db.execute("CREATE TABLE stock (id INT)");
    let refuse = |sql: &str, words: &[&str]| fails(&format!("{} {sql}", db.catalog()), words);
    refuse(
        "CREATE TABLE t (a INT) WITH ('connector' = 'print')",
        &["creating a table or a view in this catalog", "TEMPORARY"],
    );
    refuse(
        "CREATE TABLE t WITH ('connector' = 'print') AS SELECT 1 AS a",
        &["creating a table or a view in this catalog"],
    );
    refuse("ALTER TABLE stock ADD (a INT)", &["altering a table or a view in this catalog"]);
    refuse("DROP TABLE stock", &["dropping a table or a view in this catalog"]);
    refuse("CREATE DATABASE more", &["creating a database in this catalog"]);
    refuse("SELECT * FROM stok", &["there is no table or view `stok`"]);
    refuse("SELECT * FROM nowhere.stock", &["there is no database `nowhere`"]);
    fails(&(db.bare_table("stok") + "SELECT * FROM stok"), &["stok", "while inferring"]);
    assert_eq!(db.execute("SELECT COUNT(*) FROM stock"), ["0"]);
}

on_each_database!(odd_names_stay_text);
fn odd_names_stay_text(db: Db) {
    let quote = db.pick('"', '`', '`');
    let name = "It's a.b; ${env:HOME}";
    db.execute(&format!("CREATE TABLE {quote}{name}{quote} ({quote}The Id{quote} INT PRIMARY KEY); INSERT INTO {quote}{name}{quote} VALUES (7)"));
    assert_eq!(run(&format!("{} SELECT `The Id` FROM `{name}`", db.catalog())), ["7"]);
}

/// Checks that a column of each declaration has its type, and that its value is read.
fn check_types(db: &Db, cases: &[(&str, &str, &str, &str)]) {
    let list = |part: &dyn Fn(usize) -> String| (0..cases.len()).map(part).collect::<Vec<_>>();
    let columns = list(&|index| format!("c{index:02} {}", cases[index].0)).join(", ");
    let values = list(&|index| cases[index].2.to_owned()).join(", ");
    db.execute(&format!("CREATE TABLE wide ({columns}); INSERT INTO wide VALUES ({values})"));
    assert_eq!(types(&db.catalog(), "wide"), list(&|index| format!("c{index:02} {}", cases[index].1)));
    assert_eq!(
        run(&(db.catalog() + "SELECT * FROM wide")),
        [list(&|index| cases[index].3.to_owned()).join("|")]
    );
}

on_each_mysql!(each_type_of_mysql_has_one_that_reads_it);
fn each_type_of_mysql_has_one_that_reads_it(db: Db) {
    check_types(
        &db,
        &[
            ("BIT(1)", "BOOLEAN", "1", "TRUE"),
            ("BIT(8)", "BIGINT", "200", "200"),
            ("TINYINT(1)", "BOOLEAN", "1", "TRUE"),
            ("TINYINT", "TINYINT", "-1", "-1"),
            ("TINYINT UNSIGNED", "SMALLINT", "255", "255"),
            ("SMALLINT UNSIGNED", "INT", "65535", "65535"),
            ("MEDIUMINT UNSIGNED", "INT", "7", "7"),
            ("INT ZEROFILL", "BIGINT", "4294967295", "4294967295"),
            ("BIGINT UNSIGNED", "DECIMAL(20, 0)", "18446744073709551615", "18446744073709551615"),
            ("DECIMAL(10, 2)", "DECIMAL(10, 2)", "2.5", "2.50"),
            ("DECIMAL(50, 2)", "STRING", "2.5", "2.50"),
            ("FLOAT", "FLOAT", "1.5", "1.5"),
            ("DOUBLE", "DOUBLE", "1.5", "1.5"),
            ("CHAR(3)", "CHAR(3)", "'abc'", "abc"),
            ("TEXT", "STRING", "'t'", "t"),
            ("JSON", "STRING", "'[1]'", "[1]"),
            ("ENUM('a', 'b unsigned')", "STRING", "'a'", "a"),
            ("VARBINARY(9)", "BYTES", "'a'", "x'61'"),
            ("DATE", "DATE", "'2024-03-14'", "2024-03-14"),
            ("YEAR", "INT", "2024", "2024"),
            ("TIME", "TIME(0)", "'08:05:00'", "08:05:00"),
            ("DATETIME(6)", "TIMESTAMP(6)", "'2024-03-14 08:05:00.000001'", "2024-03-14 08:05:00.000001"),
            ("TIMESTAMP NULL", "TIMESTAMP(0)", "'2024-03-14 08:05:00'", "2024-03-14 08:05:00"),
        ],
    );
    let as_numbers = db.catalog().replace("/', 'default", "?tinyInt1isBit=false', 'default");
    assert_eq!(types(&as_numbers, "wide")[2], "c02 TINYINT");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_type_of_postgres_has_one_that_reads_it() {
    let db = Db::new(Engine::Postgres);
    db.execute("CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN money2 AS numeric(7, 2)");
    let uuid = "00000000-0000-0000-0000-000000000001";
    check_types(
        &db,
        &[
            ("bool", "BOOLEAN", "true", "TRUE"),
            ("smallserial", "SMALLINT", "1", "1"),
            ("int8", "BIGINT", "1", "1"),
            ("float4", "FLOAT", "1.5", "1.5"),
            ("numeric", "DECIMAL(38, 18)", "2.5", "2.500000000000000000"),
            ("numeric(50, 2)", "STRING", "2.5", "2.50"),
            ("money2", "DECIMAL(7, 2)", "2.5", "2.50"),
            ("char(3)", "CHAR(3)", "'abc'", "abc"),
            ("varchar", "STRING", "'v'", "v"),
            ("bytea", "BYTES", "'a'", "x'61'"),
            ("time(3)", "TIME(3)", "'08:05:00.25'", "08:05:00.25"),
            ("timestamp", "TIMESTAMP(6)", "'2024-03-14 08:05:00'", "2024-03-14 08:05:00.000000"),
            ("timestamptz(0)", "TIMESTAMP_LTZ(0)", "'2024-03-14 08:05:00+01'", "2024-03-14 07:05:00"),
            ("uuid", "VARCHAR(36)", &format!("'{uuid}'"), uuid),
            ("jsonb", "STRING", "'[1]'", "[1]"),
            ("interval", "STRING", "'1 day'", "1 day"),
            ("mood", "STRING", "'glad'", "glad"),
            ("mood[]", "ARRAY<STRING>", "'{glad}'", "[glad]"),
            ("numeric(5, 2)[]", "ARRAY<DECIMAL(5, 2)>", "'{1}'", "[1.00]"),
            ("int4[][]", "ARRAY<ARRAY<INT>>", "'{{1},{2}}'", "[[1], [2]]"),
        ],
    );
}

#[test]
fn each_type_of_sqlite_has_one_that_reads_it() {
    check_types(
        &Db::sqlite(),
        &[
            ("BOOLEAN", "BOOLEAN", "1", "TRUE"),
            ("SMALLINT", "BIGINT", "100000", "100000"),
            ("REAL", "DOUBLE", "1.5", "1.5"),
            ("DECIMAL(6, 2)", "DECIMAL(6, 2)", "2.5", "2.50"),
            ("", "STRING", "7", "7"),
            ("BLOB", "BYTES", "x'61'", "x'61'"),
            ("DATE", "DATE", "'2024-03-14'", "2024-03-14"),
            ("DATETIME", "TIMESTAMP(6)", "'2024-03-14 08:05:00'", "2024-03-14 08:05:00.000000"),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_of_postgres_is_named_with_its_schema_and_may_be_a_query() {
    let db = Db::new(Engine::Postgres);
    db.execute(r#"CREATE SCHEMA s; CREATE TABLE s."Twins" ("Id" int PRIMARY KEY, id text); INSERT INTO s."Twins" VALUES (1, 'one')"#);
    assert_eq!(run(&format!("{} SELECT * FROM c.{}.`s.Twins`", db.catalog(), db.name)), ["1|one"]);
    let query =
        db.bare_table("q").replace("'table-name' = 'q'", "'table-name' = '(SELECT 1::int8 AS n) AS q'");
    assert_eq!(types(&query, "q"), ["n BIGINT"]);
}

#[test]
fn a_job_on_a_catalog_resumes_with_the_columns_that_it_started_with() {
    let db = Db::sqlite();
    db.execute("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT); INSERT INTO a VALUES (1)");
    let script = format!(
        "SET 'execution.checkpointing.dir' = '{}'; SET 'execution.checkpointing.interval' = '1 s'; {}
         INSERT INTO b SELECT * FROM a;",
        db.path("checkpoints"),
        db.catalog()
    );
    fails(&format!("{script} SELECT nothing"), &["`nothing`"]);
    db.execute("ALTER TABLE a ADD more TEXT");
    let (status, _, err) = tamias(&["-Dtable.dml-sync=true", "-e", &script]);
    assert!(
        status == 0 && err.contains("`a` has changed") && err.contains("only the table has `more` STRING"),
        "{err}"
    );
    assert_eq!(db.execute("SELECT * FROM b"), ["1"]);
    fails(&script, &["the query has 2"]);
}

#[test]
fn a_catalog_checks_its_options_and_connects_only_when_it_is_used() {
    let url = format!("jdbc:postgresql://127.0.0.1:{}", free_port());
    let create = |more: &str| {
        format!(
            "CREATE CATALOG c WITH ('type' = 'jdbc', 'username' = 'app', 'password' = '{PASSWORD}', 'base-url' = '{url}{more});"
        )
    };
    let (status, _, err) = tamias(&["--check", "-e", &(create("/shop'") + "USE CATALOG c; SELECT 1")]);
    assert_eq!(status, 0, "{err}");
    fails(&(create("/shop'") + "SELECT * FROM c.shop.t"), &["cannot connect to 127.0.0.1", "in catalog `c`"]);
    fails(
        &(create("/shop'") + "ALTER CATALOG c SET ('base-url' = 'jdbc:sqlite:x.db')"),
        &["SQLite has no users"],
    );
    fails(&create(&format!("/shop;password={PASSWORD}'")), &["has a password before its parameters"]);
    fails(&create(&format!("', 'default-database' = 'shop;password={PASSWORD}'")), &["has a password in it"]);
    fails(&create("'"), &["`default-database` is missing"]);
    fails(&create("/shop', 'default-database' = 'other'"), &["not the database of `base-url`"]);
    fails(&create("/shop?nonsense=1'"), &["nonsense", "`base-url`"]);
    fails(&create("/shop', 'compatible-mode' = 'mysql'"), &["`compatible-mode`", "OceanBase"]);
    fails(&create("/shop', 'default_database' = 'shop'"), &["did you mean `default-database`"]);
    fails("CREATE CATALOG c WITH ('type' = 'hive')", &["`hive`", "generic_in_memory, iceberg, jdbc"]);
}

on_each_database!(a_table_shows_a_variable_in_the_base_url_as_that);
fn a_table_shows_a_variable_in_the_base_url_as_that(db: Db) {
    db.execute("CREATE TABLE stock (id INT); INSERT INTO stock VALUES (4711)");
    let url = db.server().map_or(db.url(), |server| server.url(""));
    let script = db.catalog().replace(&url, "${env:U}") + "SHOW CREATE TABLE stock; SELECT * FROM stock";
    let (status, out, err) = finish(command(&["-e", &script]).env("U", &url).spawn().unwrap());
    assert!(status == 0 && out.contains("'url' = '${env:U}") && out.contains("4711"), "{out}{err}");
}

on_each_database!(a_declared_table_copies_all_digits_and_leaves_out_a_generated_key);
fn a_declared_table_copies_all_digits_and_leaves_out_a_generated_key(db: Db) {
    let key = db.pick("serial PRIMARY KEY", "INT AUTO_INCREMENT PRIMARY KEY", "INTEGER PRIMARY KEY");
    let number = db.pick("numeric", "DECIMAL(30, 20)", "TEXT");
    for name in ["a", "b"] {
        db.execute(&format!("CREATE TABLE {name} (id {key}, n {number}, t TIME(6))"));
    }
    db.execute("INSERT INTO a (n, t) VALUES ('0.12345678901234567891', '08:05:00.123456')");
    let tables = ["a", "b"].map(|name| db.table(name, "n STRING, t STRING", "")).concat();
    run(&format!("{tables} INSERT INTO b SELECT * FROM a"));
    assert_eq!(run(&format!("{tables} SELECT * FROM b")), ["0.12345678901234567891|08:05:00.123456"]);
}

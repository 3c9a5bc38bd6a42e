//! What outlasts a session and a server, and what a script sees of that.

use std::fs;

use super::{OPEN, Server, Site};
use crate::finish;

const DECLARATIONS: &str = "
    CREATE DATABASE `Shop 商` COMMENT 'a shop'; USE `Shop 商`;
    CREATE TABLE numbers (n INT COMMENT 'counts', twice AS n * 2, PRIMARY KEY (n) NOT ENFORCED)
      WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '2');
    CREATE VIEW evens AS SELECT twice FROM numbers;
    CREATE FUNCTION greet AS 'shop.Greet';
    CREATE TEMPORARY VIEW passing AS SELECT 1 AS n;";

#[test]
fn definitions_outlast_the_server_and_a_script_can_open_them_while_it_runs() {
    let site = Site::new();
    let server = site.serve();
    server.run(DECLARATIONS);
    server.run("CREATE TABLE blank WITH ('connector' = 'blackhole') AS SELECT '' AS s; ALTER TABLE blank RENAME TO empty_text");
    let listing = "SHOW TABLES; DESCRIBE empty_text; USE `Shop 商`; SHOW TABLES; SHOW VIEWS; SHOW USER FUNCTIONS; SHOW CREATE TABLE numbers; SELECT * FROM evens";
    let before = server.run(listing);
    assert!(
        before.contains("table name\nevens\nnumbers\nview name\nevens\nfunction name\ngreet\n")
            && before.ends_with("twice\n2\n4\n"),
        "{before}"
    );
    server.process.kill();
    let server = site.serve();
    assert_eq!(server.run(listing), before);

    let script = "CREATE CATALOG team WITH ('type' = 'tamias', 'path' = 'data');
        SELECT * FROM team.`Shop 商`.evens; CREATE VIEW team.default_database.seven AS SELECT 7 AS n";
    let (status, out, err) = finish(site.tamias(&["--output", "csv", "-e", script]).spawn().unwrap());
    assert_eq!((status, out.as_str()), (0, "twice\n2\n4\n"), "{err}");
    assert_eq!(server.run("SELECT * FROM seven"), "n\n7\n");

    server.run("DROP DATABASE `Shop 商` CASCADE; CREATE DATABASE `Shop 商`");
    assert_eq!(server.run("USE `Shop 商`; SHOW TABLES; SHOW USER FUNCTIONS"), "table name\nfunction name\n");
}

#[test]
fn a_script_can_be_submitted_again_and_changes_a_definition_only_if_it_is_told_to() {
    let site = Site::new();
    let server = site.serve();
    server.run(DECLARATIONS);
    server.run(DECLARATIONS);
    for (old, new) in [
        ("'a shop'", "'the shop'"),
        ("n * 2", "n * 4"),
        ("FROM numbers", "FROM numbers WHERE n > 1"),
        ("shop.Greet", "shop.Hello"),
    ] {
        let refusal = server.fails(&[], &DECLARATIONS.replace(old, new));
        assert!(
            refusal.contains("already exists, with another definition") && refusal.contains("--replace"),
            "{refusal}"
        );
    }
    assert_eq!(server.submit(&["--replace"], &DECLARATIONS.replace("n * 2", "n * 4")).0, 0);
    assert_eq!(server.run("SELECT * FROM `Shop 商`.evens"), "twice\n4\n8\n");
    assert!(
        server
            .session()
            .execute("CREATE DATABASE `Shop 商` COMMENT 'a shop'")
            .to_string()
            .contains("already exists")
    );
}

#[test]
fn a_declared_catalog_comes_back_and_the_home_catalog_cannot_go() {
    let site = Site::new();
    rusqlite::Connection::open(site.path("shop.db"))
        .unwrap()
        .execute_batch("CREATE TABLE items (n INT); INSERT INTO items VALUES (5)")
        .unwrap();
    let serve = |allowed: &str| {
        Server::start(
            site.command(&[OPEN, &format!("-Dtamias.server.environment={allowed}")]).env("SHOP", "shop.db"),
        )
    };
    let server = serve("SHOP");
    server.run("CREATE CATALOG shop WITH ('type' = 'jdbc', 'base-url' = 'jdbc:sqlite:${env:SHOP}')");
    assert!(
        server
            .fails(&[], "USE CATALOG shop; DROP CATALOG default_catalog")
            .contains("in which all sessions start")
    );
    assert!(
        server
            .fails(&[], "USE CATALOG shop; DROP DATABASE default_catalog.default_database")
            .contains("in which sessions start")
    );
    server.process.kill();

    let server = serve("");
    let (_, out, err) =
        server.submit(&[], "CREATE CATALOG scratch WITH ('type' = 'generic_in_memory'); SHOW CATALOGS");
    assert!(out == "catalog name\ndefault_catalog\nscratch\n" && err.contains("is in memory"), "{out}{err}");
    assert!(server.process.kill().contains("the catalog `shop` is left out"));

    let server = serve("SH*");
    assert_eq!(server.run("SELECT * FROM shop.main.items; DROP CATALOG shop"), "n\n5\n");
    server.process.kill();
    assert_eq!(serve("SHOP").run("SHOW CATALOGS"), "catalog name\ndefault_catalog\nscratch\n");
}

#[test]
fn a_catalog_that_is_damaged_or_newer_is_refused_by_its_name() {
    let site = Site::new();
    site.serve().process.stop();
    rusqlite::Connection::open(site.path("data/catalog.db"))
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    assert!(site.refusal(&[]).1.contains("catalog.db`, whose format is version 2"));
    fs::write(site.path("data/catalog.db"), "neither empty nor a database").unwrap();
    assert!(site.refusal(&[]).1.contains("catalog.db`: file is not a database"));
}

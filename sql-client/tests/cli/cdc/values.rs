//! The snapshot and the log give the same value for each type. The cases are in the two tables beside this file.

use tamias_test_support::Running;
use tamias_test_support::database::Engine;

use super::{Db, command};

struct Case<'a> {
    remote_type: &'a str,
    literal: &'a str,
    declared_type: &'a str,
    expected: &'a str,
}

/// The cases of a table that are for this server.
fn cases(table: &str, engine: Engine) -> Vec<Case<'_>> {
    let mut is_for_server = true;
    let mut cases = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(servers) = line.strip_prefix("only ") {
            is_for_server = servers.split(' ').any(|server| server == format!("{engine:?}"));
        } else if is_for_server {
            let cells: Vec<_> = line.split(" | ").collect();
            cases.push(Case {
                remote_type: cells[0],
                literal: cells[1],
                declared_type: cells[2],
                expected: cells[3],
            });
        }
    }
    cases
}

fn each_type_has_one_value(engine: Engine) {
    let db = Db::new(engine);
    let table =
        if db.is_postgres() { include_str!("values_postgres.txt") } else { include_str!("values_mysql.txt") };
    let cases = cases(table, engine);
    let list = |cell: &dyn Fn(usize, &Case<'_>) -> String| {
        cases.iter().enumerate().map(|(index, case)| cell(index, case)).collect::<Vec<_>>().join(", ")
    };
    let session = if db.is_postgres() { "SET TimeZone = 'Asia/Tokyo';" } else { "SET sql_mode = '';" };
    let create = format!(
        "CREATE TABLE things (id INT PRIMARY KEY, {})",
        list(&|index, case| format!("c{index} {}", case.remote_type))
    );
    let literals = list(&|_, case| case.literal.to_owned());
    if db.is_postgres() {
        db.execute("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN price AS numeric(6, 2); CREATE DOMAIN digest AS bytea");
    }
    db.execute(&format!("{session} {create}; INSERT INTO things VALUES (1, {literals})"));
    if db.is_postgres() {
        db.execute("ALTER TABLE things REPLICA IDENTITY FULL");
    }

    let source = db.source(
        "things",
        &format!("id INT, {}", list(&|index, case| format!("c{index} {}", case.declared_type))),
        &[],
    );
    let script = format!("SET 'table.local-time-zone' = 'Asia/Shanghai'; {source} SELECT * FROM things");
    let mut job = Running::start(&mut command(&["--output", "jsonl", "-e", &script]));
    job.until_it_says(r#""values":["1","#);
    // For the third row, MySQL's columns are learnt from a statement in the log.
    let remake = if db.is_postgres() {
        String::new()
    } else {
        format!("{}; RENAME TABLE things TO old, copy TO things;", create.replace("things", "copy"))
    };
    db.execute(&format!("{session} INSERT INTO things VALUES (2, {literals}); {remake} INSERT INTO things VALUES (3, {literals})"));
    job.until_it_says(r#""values":["3","#);

    let said = job.kill();
    let rows: Vec<serde_json::Value> = said
        .lines()
        .filter(|line| line.starts_with(r#"{"op""#))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(rows.len(), 3, "{said}");
    let mut wrong = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let values: Vec<_> =
            rows.iter().map(|row| row["values"][index + 1].as_str().unwrap_or("NULL")).collect();
        if values.iter().any(|value| format!("<{value}>") != case.expected) {
            wrong.push(format!(
                "{} | {} | {}: {values:?}",
                case.remote_type, case.literal, case.declared_type
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
on_servers!(each_type_has_one_value);

fn a_table_without_columns_takes_those_of_its_database(engine: Engine) {
    let db = Db::new(engine);
    db.create(
        "orders",
        "id BIGINT PRIMARY KEY, buyer VARCHAR(9) NOT NULL, amount DECIMAL(6, 2), paid BOOLEAN",
    );
    db.execute("INSERT INTO orders VALUES (1, 'ann', 12.5, true)");
    let script = db
        .printing("orders", "", &[])
        .replace("CREATE TABLE shown", "SHOW CREATE TABLE orders; CREATE TABLE shown");
    let mut job = super::start(&script);
    job.until_it_says("+I[1, ann, 12.50, true]");
    let said = job.stop();
    assert!(said.contains("`amount` DECIMAL(6, 2),") && said.contains("PRIMARY KEY (`id`)"), "{said}");
    db.execute("ALTER TABLE orders ADD extra INT; DELETE FROM orders");
    super::start(&script).until_it_says("-D[1, ann, 12.50, true]");
}
on_servers!(a_table_without_columns_takes_those_of_its_database: on_postgres, on_mysql);

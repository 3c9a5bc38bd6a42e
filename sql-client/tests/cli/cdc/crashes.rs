//! Random transactions and DDL during the snapshot and after it, while the job is killed and the server restarted.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rusqlite::Connection;
use tamias_test_support::database::Engine;

use super::{Db, start, start_server};

const ROWS: usize = 3000;

/// The tables that are read, with their keys. One of those without a key gets an index.
const TABLES: [(&str, &str); 4] = [
    ("numbered", ", PRIMARY KEY (id)"),
    ("named", ", PRIMARY KEY (name, id)"),
    ("indexed", ""),
    ("keyless", ""),
];

/// In the server's collation, these are in another order than their bytes.
const NAMES: [&str; 6] = ["Zoe", "adam", "Émile", "bo", "Ada", "éva"];

struct Workload<'a> {
    db: &'a Db,
    random: &'a mut StdRng,
    /// No row has had this id, or a higher one.
    next_id: &'a mut usize,
}

impl Workload<'_> {
    fn row(&mut self, id: usize) -> String {
        let name = NAMES[self.random.random_range(0..NAMES.len())];
        format!("({id}, '{name}', {})", self.random.random_range(0..100))
    }

    /// An id that is new, and lies among the old ones.
    fn new_id(&mut self) -> usize {
        *self.next_id += 1;
        self.random.random_range(0..ROWS) * 100_000 + *self.next_id
    }

    fn statement(&mut self) -> String {
        let table = TABLES[self.random.random_range(0..TABLES.len())].0;
        let first = self.random.random_range(0..ROWS) * 100_000;
        let some = format!("id BETWEEN {first} AND {}", first + self.random.random_range(0..500_000));
        match self.random.random_range(0..10) {
            0..3 => {
                let id = self.new_id();
                format!("INSERT INTO {table} (id, name, amount) VALUES {}", self.row(id))
            }
            3..6 => format!("UPDATE {table} SET amount = amount + 1 WHERE {some}"),
            6 => format!(
                "UPDATE {table} SET name = '{}' WHERE {some}",
                NAMES[self.random.random_range(0..NAMES.len())]
            ),
            7 => format!("UPDATE {table} SET id = {} WHERE id = {first}", self.new_id()),
            _ => format!("DELETE FROM {table} WHERE {some}"),
        }
    }

    fn write(&mut self) {
        let mut script = String::new();
        for _ in 0..20 {
            let statements: Vec<_> = (0..self.random.random_range(1..4)).map(|_| self.statement()).collect();
            let end = if self.random.random_ratio(1, 10) { "ROLLBACK" } else { "COMMIT" };
            script += &format!("BEGIN; {}; {end};", statements.join("; "));
        }
        self.db.execute(&script);
    }

    fn alter(&mut self) {
        let table = TABLES[self.random.random_range(0..TABLES.len())].0;
        let extra = format!("extra{}", self.new_id());
        self.db.execute(&match (self.db.is_postgres(), self.random.random_range(0..3)) {
            (true, 0) => format!("ALTER TABLE {table} ALTER amount TYPE bigint"),
            (true, _) => format!("ALTER TABLE {table} ADD {extra} text DEFAULT 'x'"),
            (false, 0) => format!("ALTER TABLE {table} MODIFY amount BIGINT FIRST"),
            (false, 1) => format!("ALTER TABLE {table} ADD {extra} INT DEFAULT 7 AFTER id"),
            (false, _) => format!(
                "CREATE TABLE _copy LIKE {table}; ALTER TABLE _copy ADD {extra} INT FIRST; \
                 INSERT INTO _copy (id, name, amount) SELECT id, name, amount FROM {table}; \
                 RENAME TABLE {table} TO _old, _copy TO {table}; DROP TABLE _old"
            ),
        });
    }
}

/// A job that keeps a copy of each table that has a key, and totals by name of all of them, in SQLite.
fn script(db: &Db, results: &Connection) -> String {
    let url = format!("'connector' = 'jdbc', 'url' = 'jdbc:sqlite:{}'", results.path().unwrap());
    let mut script = db.checkpoints() + "SET 'parallelism.default' = '2';";
    let mut inserts = String::new();
    for (table, key) in TABLES {
        let columns = "id BIGINT, name STRING, amount BIGINT";
        let declared =
            if key.is_empty() { columns.to_owned() } else { format!("{columns}{key} NOT ENFORCED") };
        script += &db.source(table, &declared, &[("scan.incremental.snapshot.chunk.size", "7")]);
        let totals = "name STRING, n BIGINT, total BIGINT, PRIMARY KEY (name)";
        results
            .execute_batch(&format!("CREATE TABLE {table}_totals ({})", totals.replace("STRING", "TEXT")))
            .unwrap();
        script += &format!(
            "CREATE TABLE {table}_totals ({totals} NOT ENFORCED) WITH ({url}, 'table-name' = '{table}_totals');"
        );
        inserts += &format!(
            "INSERT INTO {table}_totals SELECT name, COUNT(*), SUM(amount + MOD(id, 1000)) FROM {table} GROUP BY name;"
        );
        if !key.is_empty() {
            results
                .execute_batch(&format!("CREATE TABLE {table} ({}{key})", columns.replace("STRING", "TEXT")))
                .unwrap();
            script +=
                &format!("CREATE TABLE {table}_copy ({declared}) WITH ({url}, 'table-name' = '{table}');");
            inserts += &format!("INSERT INTO {table}_copy SELECT * FROM {table};");
        }
    }
    format!("{script} EXECUTE STATEMENT SET BEGIN {inserts} END;")
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

fn a_copy_and_an_aggregate_end_equal_to_their_source(engine: Engine) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = StdRng::seed_from_u64(number("SEED", 1));
    let mut next_id = 0;
    let mut db = Db::on(start_server(engine));
    let collation = if db.is_postgres() { r#"COLLATE "und-x-icu""# } else { "" };
    for (table, key) in TABLES {
        db.create(
            table,
            &format!("id BIGINT NOT NULL, name VARCHAR(9) {collation} NOT NULL, amount INT{key}"),
        );
        let mut workload = Workload { db: &db, random: &mut random, next_id: &mut next_id };
        let rows: Vec<_> = (0..ROWS).map(|index| workload.row(index * 100_000)).collect();
        db.execute(&format!("INSERT INTO {table} VALUES {}", rows.join(", ")));
    }
    db.execute(
        "INSERT INTO keyless SELECT * FROM keyless WHERE amount < 10; INSERT INTO indexed SELECT * FROM keyless; \
         CREATE INDEX by_id ON indexed (id)",
    );
    let results = Connection::open(db.folder.path().join("results.db")).unwrap();
    results.execute_batch("PRAGMA journal_mode = WAL").unwrap();
    let script = script(&db, &results);

    let mut job = start(&script);
    db.until_started(&mut job);
    for kill in 0..number("KILLS", 8) {
        job.until_it_says("started");
        for _ in 0..random.random_range(1..12) {
            let mut workload = Workload { db: &db, random: &mut random, next_id: &mut next_id };
            workload.write();
            if workload.random.random_ratio(1, 8) {
                workload.alter();
            }
            std::thread::sleep(Duration::from_millis(random.random_range(0..60)));
        }
        if kill % 4 == 1 {
            db.own.as_mut().unwrap().restart();
            continue;
        }
        let said = job.kill();
        assert!(!said.contains("help:"), "{said}");
        let mut workload = Workload { db: &db, random: &mut random, next_id: &mut next_id };
        workload.write();
        workload.alter();
        workload.write();
        job = start(&script);
    }

    let read = |query: &str| {
        let mut statement = results.prepare(query).unwrap();
        sorted(statement.query_map((), |row| row.get(0)).unwrap().map(Result::unwrap).collect())
    };
    for (table, key) in TABLES {
        let totals = sorted(db.execute(&format!(
            "SELECT name, COUNT(*), SUM(amount + MOD(id, 1000)) FROM {table} GROUP BY name"
        )));
        job.until(|| read(&format!("SELECT concat_ws('|', name, n, total) FROM {table}_totals")) == totals);
        let rows = sorted(db.execute(&format!("SELECT id, name, amount FROM {table}")));
        job.until(|| {
            key.is_empty() || read(&format!("SELECT concat_ws('|', id, name, amount) FROM {table}")) == rows
        });
    }
    let said = job.stop();
    assert!(!said.contains("found no row"), "{said}");
}
on_servers!(a_copy_and_an_aggregate_end_equal_to_their_source);

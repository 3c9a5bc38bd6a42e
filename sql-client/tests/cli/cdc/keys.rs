//! Keys of each type cut a snapshot into chunks, and are compared with its frontier as the server compares them.

use tamias_test_support::Running;
use tamias_test_support::database::Engine;

use super::{Db, changes, command};

/// Each has the columns of a key, and values for them that come from a number `n` below 400.
const MYSQL_KEYS: [(&str, &str); 7] = [
    ("k VARCHAR(40) CHARACTER SET gbk", "CONCAT(ELT(n % 4 + 1, '张', '阿', 'b', 'A'), MD5(n))"),
    ("k BINARY(16)", "UNHEX(LEFT(MD5(n), 30))"),
    ("k BIGINT UNSIGNED", "18446744073709551615 - n * n * n"),
    ("k DECIMAL(30, 5)", "(n - 200) * 1234567.89"),
    ("k TIME(2)", "SEC_TO_TIME((n - 200) * 1000.25)"),
    ("k ENUM('z', 'a', 'm'), j DATETIME(3)", "n % 3 + 1, '2024-01-01' + INTERVAL n HOUR"),
    ("k FLOAT, j TIMESTAMP(1) DEFAULT '2000-01-01'", "n % 7 / 10, '2024-01-01' + INTERVAL n SECOND"),
];
const MARIADB_KEYS: [(&str, &str); 1] =
    [("k UUID", "CONCAT(LEFT(MD5(n), 12), '1', MID(MD5(n), 14, 3), '8', RIGHT(MD5(n), 15))")];
const POSTGRES_KEYS: [(&str, &str); 5] = [
    ("k hidden.citext", "(ARRAY['a', 'B', 'c'])[n % 3 + 1] || n"),
    (r#"k text COLLATE "und-x-icu""#, r"(ARRAY['É', 'a''', 'B\', 'z'])[n % 4 + 1] || md5(n::text)"),
    ("k uuid", "md5(n::text)::uuid"),
    ("k numeric, j timestamptz", "n % 9 - 4.5, '2024-01-01'::timestamptz + n * interval '1 hour'"),
    ("k char(3), j bytea", "(n % 5)::text, decode(md5(n::text), 'hex')"),
];

fn changes_during_a_snapshot_are_on_the_right_side_of_its_frontier(engine: Engine) {
    let keys = match engine {
        Engine::Postgres => POSTGRES_KEYS.to_vec(),
        Engine::MariaDb => [&MYSQL_KEYS[..], &MARIADB_KEYS].concat(),
        _ => MYSQL_KEYS.to_vec(),
    };
    for (columns, values) in keys {
        let db = Db::new(engine);
        if columns.contains("citext") {
            db.execute("CREATE SCHEMA hidden; CREATE EXTENSION citext SCHEMA hidden");
        }
        let key = if columns.contains(", j ") { "k, j" } else { "k" };
        // The newest MySQL has no MD5.
        let values = if engine == Engine::MySql {
            values.replace("MD5(n)", "LEFT(SHA2(n, 256), 32)")
        } else {
            values.to_owned()
        };
        db.create("things", &format!("{columns}, n INT, version INT, filler TEXT, PRIMARY KEY ({key})"));
        let numbers: Vec<_> = (0..400).map(|n| format!("({n})")).collect();
        db.execute(&format!(
            "CREATE TABLE numbers (n INT); INSERT INTO numbers VALUES {}; INSERT INTO things SELECT {values}, n, 0, repeat('x', 1000) FROM numbers",
            numbers.join(", ")
        ));
        let script = db.printing(
            "things",
            "n INT, version INT, filler STRING",
            &[("scan.incremental.snapshot.chunk.size", "9")],
        );

        // The job's output is not read beyond its first row, so it stands early in its snapshot while all rows change.
        let mut job = Running::start_with_output_unread(&mut command(&["-e", &script]));
        let mut lines = job.output_lines().filter(|line| !changes(line).is_empty());
        let mut rows = std::collections::BTreeSet::new();
        while rows.len() != 360
            || rows.iter().any(|row: &String| row.ends_with(", 0, ]") || row.contains("0, 1"))
        {
            let change = lines.next().unwrap_or_else(|| panic!("{columns}: {}", job.said()));
            if rows.is_empty() && change.contains(", 0, ") {
                db.execute("UPDATE things SET version = 1; DELETE FROM things WHERE n % 10 = 0");
            }
            let row = change[2..].replace('x', "");
            let is_consistent = if change.starts_with('+') { rows.insert(row) } else { rows.remove(&row) };
            assert!(is_consistent, "{columns}: {change}");
        }
    }
}
on_servers!(changes_during_a_snapshot_are_on_the_right_side_of_its_frontier);

//! Tables that pass between Tamias, Flink, pyiceberg and DuckDB. `tests/iceberg/with_flink` has Flink read them too.

use serde_json::Value;
use tamias_test_support::iceberg::other_engine;

use super::{Lake, MAINTAINED, UPSERT, sorted, text_of};
use crate::finish;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/iceberg");

impl Lake {
    /// One with the tables of `tests/iceberg/tables.sql`.
    fn with_common_tables() -> Self {
        let lake = Self::without_database("'catalog-type' = 'hadoop', 'warehouse' = 'warehouse'");
        let (status, _, said) =
            finish(lake.bare_command(include_str!("../../../../tests/iceberg/tables.sql")).spawn().unwrap());
        assert_eq!(status, 0, "{said}");
        lake
    }

    #[track_caller]
    fn read_with(&self, engine: &str, table: &str, condition: &str) -> Vec<String> {
        other_engine(&[engine, self.path("warehouse/db").join(table).to_str().unwrap(), condition])
    }

    /// Asserts that both other engines read these `rows`, and that pyiceberg needs so many `files` for them.
    #[track_caller]
    fn assert_read_by_others(&self, table: &str, condition: &str, rows: &[&str], files: usize) {
        assert_eq!(self.read_with("duckdb", table, condition), rows);
        assert_eq!(
            self.read_with("pyiceberg", table, condition),
            [rows, &[&format!("{files} files")]].concat()
        );
    }
}

#[test]
fn flinks_tables_and_the_same_script_here_have_the_rows_that_flink_reads() {
    let recorded: Value =
        serde_json::from_slice(&std::fs::read(format!("{FIXTURE}/rows.json")).unwrap()).unwrap();
    let of_flink = Lake::without_database(&format!("'catalog-type' = 'hadoop', 'warehouse' = '{FIXTURE}'"));
    let own = Lake::with_common_tables();
    for (table, rows) in recorded.as_object().unwrap() {
        let as_text = |row: &Value| row.as_array().unwrap().iter().map(text_of).collect::<Vec<_>>().join(",");
        let rows = sorted(rows.as_array().unwrap().iter().map(as_text));
        let query = format!("SELECT * FROM {table}");
        assert_eq!(own.run(&query), rows);
        // The paths of that one are too long to keep.
        if table != "by_each_type" {
            assert_eq!(of_flink.run(&query), rows);
        }
    }
    assert_eq!(of_flink.run("SELECT id FROM upserts WHERE `the shop` = 'b'"), ["2", "3", "4"]);
}

#[test]
#[ignore = "needs pyiceberg and DuckDB"]
fn duckdb_and_pyiceberg_read_each_type_and_prune_by_its_statistics() {
    let lake = Lake::with_common_tables();
    let full = "1,True,-8,1099511627776,1.5,-2.25,-7,-1.28,12345678901234567890.1234,松/a b%,010203,ff,1969-12-31,01:02:03,\
                1969-12-31 23:59:58.123000,2026-01-02 03:04:05.678901Z,[1 null],[[1 one]],[[x 7] [y [z]]]";
    let empty = format!("2{}", ",null".repeat(18));
    let each_bound = "b = true AND tiny = -8 AND l = 1099511627776 AND f = 1.5 AND d = -2.25 AND digit = -7 AND medium = -1.28 AND s = '松/a b%'
                      AND wide = 12345678901234567890.1234 AND dt = '1969-12-31' AND clock = '01:02:03' AND ts = '1969-12-31T23:59:58.123'
                      AND tz = '2026-01-02T03:04:05.678901+00:00'";
    for table in ["all_types", "by_each_type"] {
        lake.assert_read_by_others(table, "true", &[full, &empty], 2);
        lake.assert_read_by_others(table, each_bound, &[full], 1);
    }
    lake.assert_read_by_others(
        "all_types",
        "id > 2 OR medium < -1.28 OR s > '松0' OR ts > '1970-01-01T00:00:00'",
        &[],
        0,
    );
    lake.assert_read_by_others("altered", "true", &["1,one,null", "5000000000,two,back"], 2);
    lake.assert_read_by_others("overwritten", "true", &["1,kept", "3,replaced", "4,new"], 3);

    let upserts = ["1,a,second", "2,b,second", "3,b,first", "4,b,first"];
    assert_eq!(lake.read_with("duckdb", "upserts", "true"), upserts);
    lake.run(&format!(
        "INSERT INTO upserts /*+ OPTIONS({MAINTAINED}) */ VALUES (4, 'b', 'first');
         CREATE TABLE by_fixed PARTITIONED BY (fixed) AS SELECT id, fixed FROM all_types"
    ));
    assert_eq!(lake.read_with("duckdb", "upserts", "true"), upserts);
    assert_eq!(lake.read_with("pyiceberg", "upserts", "true")[..4], upserts);
    lake.assert_read_by_others("by_fixed", "true", &["1,010203", "2,null"], 2);
}

#[test]
#[ignore = "needs pyiceberg and DuckDB"]
fn the_tables_of_pyiceberg_are_read_and_written() {
    let lake = Lake::without_database("'catalog-type' = 'hadoop', 'warehouse' = 'warehouse'");
    other_engine(&["make", lake.path("warehouse").to_str().unwrap()]);
    let full = "TRUE,-1,1099511627776,1.5,-2.25,-1.25,12345678901234567890.1234,松,x'000000000000000000000000000000ff',x'0102',x'ff',\
                1969-12-31,23:59:58,1969-12-31 23:59:58.123456,1969-12-31 23:59:58.123456,[1, NULL],{k=1},(7)";
    assert_eq!(lake.run("SELECT * FROM all_types"), [full, &["null"; 18].join(",")]);
    lake.run("INSERT INTO all_types SELECT * FROM all_types");
    for engine in ["duckdb", "pyiceberg"] {
        // The copy has lost the microseconds of its time, which SQL does not have.
        let rows = lake.read_with(engine, "all_types", "i = -1");
        assert_eq!(rows[0].replace("23:59:58.123000", "23:59:58.123456"), rows[1]);
    }

    let rows = ["1,one,(1, NULL),null", "2,two,(2, NULL),null", "3,three,(3, 4),new"];
    let query = "SELECT id, label, point, note FROM evolved";
    assert_eq!(lake.run(query), rows);
    assert_eq!(lake.run(&format!("{query} /*+ OPTIONS('tag' = 'first') */")), rows[..1]);
    for condition in ["id = 3", "label >= 'thr' AND label < 'tw'", "ts > TIMESTAMP '2026-01-03 00:00:01'"] {
        assert_eq!(lake.run(&format!("{query} WHERE {condition}")), rows[2..]);
    }
    // pyiceberg finds a row only if its partition is the one that it computes itself.
    lake.run("INSERT INTO evolved (id, label, ts) VALUES (77, 'seven', TIMESTAMP '1969-12-31 01:00:00')");
    let found =
        lake.read_with("pyiceberg", "evolved", "id = 77 AND label = 'seven' AND ts = '1969-12-31T01:00:00'");
    assert_eq!(found, ["77,seven,1969-12-31 01:00:00,null,null", "1 files"]);
    lake.assert_fails("INSERT OVERWRITE evolved (id) VALUES (1)", "files of another partition spec");

    lake.run(&format!("INSERT INTO respecified /*+ OPTIONS({UPSERT}) */ VALUES (1, 'new'), (2, 'new')"));
    lake.assert_read_by_others("respecified", "true", &["1,new", "11,old", "2,new"], 4);

    assert_eq!(lake.run("SELECT * FROM imported"), ["1,lent"]);
    lake.assert_fails("INSERT INTO imported VALUES (2, 'own')", "format version 1");
    lake.run("ALTER TABLE imported SET ('format-version' = '2'); INSERT INTO imported VALUES (2, 'own')");
    lake.assert_read_by_others("imported", "true", &["1,lent", "2,own"], 2);
    lake.run(&format!("INSERT OVERWRITE imported /*+ OPTIONS({MAINTAINED}, 'history.expire.min-snapshots-to-keep' = '1') */ VALUES (3, 'own')"));
    assert!(lake.path("warehouse/lent.parquet").exists());
}

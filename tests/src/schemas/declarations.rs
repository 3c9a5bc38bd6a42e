//! What a table may declare beside the columns that it infers, and what other statements make of it.

use std::collections::BTreeMap;

use tamias_table_api::testing::TestEnvironment;
use tamias_table_api::{EnvironmentSettings, ScriptCheck};

use super::{Site, assert_has, columns};
use crate::support::{failure, run, session, table};

const ROWS: &str = r#"{"id": 1, "ts": "2024-03-14 08:05:00", "odd `name`": "a"}"#;
const COLUMNS: &str = "id BIGINT, ts TIMESTAMP(3), odd `name` STRING";

#[test]
fn show_create_table_prints_a_statement_that_needs_no_files() {
    let site = Site::new(&[("1", ROWS)]);
    let statement = table(&site.session("json", ""), "SHOW CREATE TABLE t");
    drop(site);
    let tables = session(&[]);
    run(&tables, &statement).unwrap();
    assert_eq!(columns(&tables, "t"), COLUMNS);
}

#[test]
fn keys_watermarks_and_other_columns_may_name_those_that_are_inferred() {
    let site = Site::new(&[("1", ROWS)]);
    let tables = session(&[]);
    let declare =
        |name: &str, elements: &str| format!("CREATE TABLE {name} ({elements}) {};", site.with("json", ""));
    let elements =
        "twice AS id * 2, `file.name` STRING METADATA, WATERMARK FOR ts AS ts, PRIMARY KEY (id) NOT ENFORCED";
    assert_eq!(
        table(&tables, &(declare("t", elements) + "SELECT * FROM t")),
        "1, 2024-03-14 08:05:00.000, a, 2, 1"
    );
    assert_eq!(
        columns(&tables, "t"),
        "*id BIGINT, ts TIMESTAMP(3) *ROWTIME*, odd `name` STRING, twice BIGINT, file.name STRING"
    );

    let misspelt = declare("u", "PRIMARY KEY (idd) NOT ENFORCED") + "SELECT * FROM u";
    assert_has(&failure(&tables, &misspelt), &["no column `idd`", "did you mean `id`"]);
    assert_has(&failure(&tables, &declare("v", "a AS NO_SUCH(1)")), &["there is no function"]);
}

#[test]
fn a_table_of_metadata_alone_stays_as_in_flink_unless_it_is_like_one_that_infers() {
    let site = Site::new(&[("1", ROWS)]);
    let tables = site.session("json", "");
    let own = format!(
        "CREATE TABLE names (`file.name` STRING METADATA) {}; SELECT * FROM names",
        site.with("json", "")
    );
    assert_eq!(table(&tables, &own), "1");
    run(&tables, "CREATE TABLE wide (`file.name` STRING METADATA) LIKE t").unwrap();
    assert_eq!(columns(&tables, "wide"), format!("{COLUMNS}, file.name STRING"));
}

#[test]
fn like_copies_inferred_columns_only_to_a_table_without_its_own() {
    let site = Site::new(&[("1", ROWS)]);
    let tables = site.session("json", "");
    let script = format!(
        "CREATE TABLE copy WITH ('path' = '{}') LIKE t;
         CREATE TABLE narrow (id INT) LIKE t;
         CREATE TABLE template WITH ('connector' = 'filesystem', 'format' = 'json');
         CREATE TABLE filled WITH ('path' = '{}') LIKE template;
         INSERT INTO copy SELECT * FROM filled;
         SELECT id FROM copy",
        site.path("copy"),
        site.path("t")
    );
    assert_eq!(table(&tables, &script), "1");
    assert_eq!(
        ["copy", "narrow", "template", "filled"].map(|name| columns(&tables, name)),
        [COLUMNS, "id INT", "", COLUMNS]
    );
}

#[test]
fn a_session_keeps_the_columns_until_the_table_is_altered() {
    let site = Site::new(&[]);
    let tables = site.session("json", "");
    site.put("1", ROWS);
    assert_eq!(columns(&tables, "t"), COLUMNS);
    site.put("1", r#"{"other": true}"#);
    assert_eq!(columns(&tables, "t"), COLUMNS);
    run(&tables, "ALTER TABLE t SET ('json.ignore-parse-errors' = 'true')").unwrap();
    assert_eq!(columns(&tables, "t"), "other BOOLEAN");
    run(&tables, "ALTER TABLE t ADD (mine INT)").unwrap();
    assert_eq!(columns(&tables, "t"), "mine INT");
}

#[test]
fn a_connector_that_cannot_infer_leaves_its_table_without_columns() {
    let tables = session(&[]);
    let script = "CREATE TABLE drain WITH ('connector' = 'print');
        CREATE TABLE ticks WITH ('connector' = 'datagen', 'number-of-rows' = '3');
        CREATE TABLE keyed (PRIMARY KEY (id) NOT ENFORCED) LIKE ticks;
        SELECT COUNT(*) FROM ticks";
    assert_eq!(table(&tables, script), "3");
    assert_eq!(columns(&tables, "drain"), "");
    assert_has(&failure(&tables, "SELECT * FROM ticks"), &["its connector cannot infer them"]);
    assert_has(
        &failure(&tables, "SELECT 1 FROM keyed"),
        &["no column `id`", "its connector cannot infer them"],
    );
}

#[test]
fn a_check_and_a_test_look_at_the_files_only_of_a_table_without_columns() {
    let site = Site::new(&[]);
    let statements = [
        format!("CREATE TABLE declared (id INT) {}", site.with("json", "")),
        format!("CREATE TABLE t (WATERMARK FOR ts AS ts) {}", site.with("json", "")),
        "SELECT id FROM declared".to_owned(),
    ];
    let mut check = ScriptCheck::new(EnvironmentSettings::default());
    let mut test = TestEnvironment::create(EnvironmentSettings::default(), BTreeMap::new()).unwrap();
    for statement in &statements {
        assert_eq!(check.check_sql(statement).errors, []);
        test.execute_sql(statement).unwrap();
    }
    let errors = check.check_sql("SELECT id FROM t").errors;
    assert!(errors.len() == 1 && errors[0].message().contains("no file with any data"), "{errors:?}");
    assert_has(
        &test.execute_sql("SELECT id FROM t").unwrap_err().to_string(),
        &["no file with any data", "SHOW CREATE TABLE"],
    );

    site.put("1", ROWS);
    assert_eq!(check.check_sql("SELECT id FROM t").errors, []);
    test.execute_sql("SELECT id FROM t").unwrap();
}

#[test]
fn templates_of_several_levels_need_no_data() {
    let site = Site::new(&[]);
    let script = format!(
        "CREATE TABLE base {};
         CREATE TABLE lenient WITH ('json.ignore-parse-errors' = 'true') LIKE base;
         CREATE TABLE t (id INT) LIKE lenient;",
        site.with("json", "")
    );
    run(&session(&[]), &format!("{script} INSERT INTO t VALUES (1)")).unwrap();
    assert_eq!(table(&session(&[]), &format!("{script} SELECT * FROM t")), "1");
}

#[test]
fn a_table_of_computed_columns_alone_has_no_others_unless_it_is_like_one_that_infers() {
    let site = Site::new(&[("1", ROWS)]);
    let tables = site.session("json", "");
    let script = format!(
        "CREATE TABLE own (p AS 1) {};
         CREATE TABLE template WITH ('connector' = 'filesystem', 'format' = 'json');
         CREATE TABLE filled (p AS 1) WITH ('path' = '{}') LIKE template;
         CREATE TABLE wide (p AS 1) LIKE t",
        site.with("json", ""),
        site.path("t")
    );
    run(&tables, &script).unwrap();
    assert_eq!(table(&tables, "SELECT * FROM own"), "1");
    assert_eq!(table(&tables, "SELECT * FROM filled"), "1");
    assert_eq!(columns(&tables, "wide"), format!("{COLUMNS}, p INT"));
}

#[test]
fn a_table_has_the_columns_of_its_model_whichever_is_used_first_and_after_that_is_dropped() {
    let site = Site::new(&[("1", ROWS)]);
    let tables = site.session("json", "");
    let like =
        |name: &str| format!("CREATE TABLE {name} WITH ('connector' = 'blackhole') LIKE t (EXCLUDING ALL)");
    run(&tables, &["first", "second", "third"].map(like).join(";")).unwrap();
    assert_eq!(columns(&tables, "first"), COLUMNS);
    site.put("1", r#"{"other": true}"#);
    assert_eq!([columns(&tables, "t"), columns(&tables, "second")], [COLUMNS; 2]);
    run(&tables, "DROP TABLE t; CREATE TABLE t LIKE third").unwrap();
    assert_eq!([columns(&tables, "t"), columns(&tables, "third")], ["other BOOLEAN"; 2]);
}

#[test]
fn like_may_exclude_an_inferred_key() {
    let message =
        r#"{"type": "INSERT", "data": [{"id": "7"}], "mysqlType": {"id": "int"}, "pkNames": ["id"]}"#;
    let site = Site::new(&[("1", message)]);
    let tables = site.session("canal-json", "");
    run(&tables, "CREATE TABLE keyed LIKE t; CREATE TABLE plain LIKE keyed (EXCLUDING CONSTRAINTS)").unwrap();
    assert_eq!([columns(&tables, "keyed"), columns(&tables, "plain")], ["*id INT", "id INT"]);
}

#[test]
fn altering_an_inferred_column_says_to_declare_it() {
    let site = Site::new(&[("1", ROWS)]);
    for change in ["RENAME id TO n", "MODIFY id INT", "DROP id"] {
        let error = failure(&site.session("json", ""), &format!("ALTER TABLE t {change}"));
        assert_has(&error, &["declare the table's columns", "SHOW CREATE TABLE"]);
    }
}

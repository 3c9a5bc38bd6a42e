//! Random queries that are edited in the middle of random changelogs, and then resumed or rebuilt, with kills. Their keyed sink ends
//! as batch mode's answer to the new query.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it run longer, or on other cases.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;
use tamias_table_api::ErrorKind;

use super::*;
use crate::support::changes;

/// Each makes `(id, k, n)` of the relations `{a}` and `{b}`, in all of which `id` is unique. What stands between `<` and `>` is there
/// only once an edit has added `x`, and `{metric}` is what an aggregation has for that. `{c}` is a constant that an edit changes.
const STEPS: [&str; 11] = [
    "SELECT id, k, n<, x> FROM {a} WHERE n IS DISTINCT FROM {c}",
    "SELECT id, k, {cast}(CAST(n AS STRING) AS INT) AS n<, x> FROM {a}",
    "SELECT l.id || '+' || r.id AS id, l.k, l.n + r.n AS n<, r.x> FROM {a} l JOIN {b} r ON l.k = r.k AND l.n + 1 IS DISTINCT FROM r.n + {c}",
    "SELECT l.id || '/' || COALESCE(r.id, '') AS id, r.k, l.n<, l.x + r.x AS x> FROM {a} l LEFT JOIN {b} r ON l.k = r.k + {c} - 1",
    "SELECT id, k, n<, x> FROM {a} WHERE k IN (SELECT k FROM {b} WHERE n IS DISTINCT FROM {c})",
    "SELECT id, k, n<, x> FROM {a} QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC, id) BETWEEN 1 AND {c}",
    "SELECT id, k, n<, x> FROM {a} ORDER BY n, id LIMIT {c}",
    "SELECT COALESCE(CAST(k AS STRING), '') AS id, k, SUM(n) + {c} AS n<, {metric} AS x> FROM {a} GROUP BY k",
    "SELECT COALESCE(CAST(n AS STRING), '') AS id, MAX(k) AS k, n<, {metric} AS x> FROM {a} GROUP BY n",
    "SELECT 'l' || id AS id, k, n<, x> FROM {a} UNION ALL SELECT 'r' || id, k, n + {c}<, x> FROM {b}",
    "SELECT id, k, n<, x * 2 AS x> FROM {a}",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edit {
    /// The tables declare `x`, which their messages have had all along.
    AddedColumn,
    /// The aggregations give an `x` of their own.
    AddedMetric,
    WiderType,
    TryCast,
    /// These two are carried out by a rebuild, whether or not the job could resume.
    OtherConstant,
    OtherStep(usize),
}

/// A change of the row with `id`, which is deleted if there are no `values`.
#[derive(Clone)]
struct Event {
    id: u8,
    values: Option<[Option<i8>; 3]>,
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.id, json!(self.values))
    }
}

#[derive(Debug, Clone)]
struct Case {
    tables: [Vec<Event>; 2],
    is_normalized: bool,
    /// Which of [`STEPS`] follow, each on the relation before it and on any of those so far.
    steps: Vec<(usize, usize)>,
    edits: BTreeSet<Edit>,
    /// How many events of each table the job has read when it is edited.
    cut: usize,
    is_rebuilt: bool,
    /// Whether the sink is a table of upserts, rather than a changelog in files.
    is_database: bool,
    /// For each run of the edited job that is killed, how much it reads, and whether it then gets to a checkpoint.
    kills: Vec<(usize, bool)>,
    parallelisms: [usize; 2],
    spills: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let value = || prop::option::weighted(0.9, 0..4_i8);
    let event = (0..8_u8, prop::option::weighted(0.8, [value(), value(), value()]));
    let events =
        |len| prop::collection::vec(event.clone().prop_map(|(id, values)| Event { id, values }), len);
    let edit = prop_oneof![
        4 => Just(Edit::AddedColumn),
        3 => Just(Edit::AddedMetric),
        2 => Just(Edit::WiderType),
        1 => Just(Edit::TryCast),
        1 => Just(Edit::OtherConstant),
        1 => (0..STEPS.len()).prop_map(Edit::OtherStep),
    ];
    let query = (
        [events(16..24), events(4..24)],
        any::<bool>(),
        prop::collection::vec((0..STEPS.len(), 0..4_usize), 1..4),
        prop::collection::btree_set(edit, 1..3),
    );
    let runs = (
        1..14_usize,
        prop::bool::weighted(0.2),
        any::<bool>(),
        prop::collection::vec((0..10_usize, any::<bool>()), 0..3),
        [1..3_usize, 1..3_usize],
        prop::bool::weighted(0.25),
    );
    (query, runs).prop_map(
        |(
            (tables, is_normalized, steps, edits),
            (cut, is_rebuilt, is_database, kills, parallelisms, spills),
        )| Case {
            tables,
            is_normalized,
            steps,
            edits,
            cut,
            is_rebuilt,
            is_database,
            kills,
            parallelisms,
            spills,
        },
    )
}

/// The events as Debezium messages, and the table that they leave, in which the rows of the first `old` events have no `x`.
fn feeds(events: &[Event], old: usize) -> [String; 2] {
    let mut table = BTreeMap::new();
    let mut messages = Vec::new();
    for (index, Event { id, values }) in events.iter().enumerate() {
        let before = table.remove(id).map(|(row, _)| row);
        // Each event makes one message, so a row that is not there is inserted rather than deleted.
        let values = values.or(before.is_none().then_some([Some(0); 3]));
        let after =
            values.map(|[k, n, x]| json!({ "id": id.to_string(), "k": k, "n": n, "x": x, "version": index }));
        table.extend(after.clone().map(|row| (*id, (row, index))));
        let op = if before.is_none() {
            "c"
        } else if after.is_none() {
            "d"
        } else {
            "u"
        };
        messages.push(json!({ "op": op, "before": before, "after": after }));
    }
    let rows = table.into_values().map(|(mut row, index)| {
        if index < old {
            row["x"].take();
        }
        row
    });
    [messages.iter().join("\n"), { rows }.join("\n")]
}

impl Case {
    /// The tables `t0`, `t1` and `sink`, and the view `answer`. `format` says which of the two feeds is read.
    fn script(&self, edits: &BTreeSet<Edit>, format: &str) -> String {
        let has = |edit| edits.contains(&edit);
        let has_x = has(Edit::AddedColumn) || has(Edit::AddedMetric);
        let n = if has(Edit::WiderType) { "BIGINT" } else { "INT" };
        let mut sql = format!("SET 'table.exec.source.cdc-events-duplicate' = '{}';\n", self.is_normalized);
        for table in 0..2 {
            let (declared, x) =
                if has(Edit::AddedColumn) { (", x INT", "x") } else { ("", "CAST(NULL AS INT) AS x") };
            sql += &format!(
                "CREATE TABLE t{table} (id STRING, k INT, n {n}{declared}, PRIMARY KEY (id) NOT ENFORCED)
                   WITH ('connector' = 'filesystem', 'path' = '$/{format}{table}', 'format' = '{format}');
                 CREATE VIEW r{} AS SELECT id, k, n<, {x}> FROM t{table};\n",
                1 - table
            );
        }
        for (index, &(step, other)) in self.steps.iter().enumerate() {
            let replaced = edits.iter().find_map(|edit| match edit {
                Edit::OtherStep(step) if index == 0 => Some(*step),
                _ => None,
            });
            let step = STEPS[replaced.unwrap_or(step)]
                .replace("{a}", &format!("r{}", index + 1))
                .replace("{b}", &format!("r{}", other % (index + 2)))
                .replace("{c}", if has(Edit::OtherConstant) { "3" } else { "2" })
                .replace("{cast}", if has(Edit::TryCast) { "TRY_CAST" } else { "CAST" })
                .replace(
                    "{metric}",
                    if has(Edit::AddedMetric) { "CAST(COUNT(DISTINCT id) AS INT)" } else { "SUM(x)" },
                );
            sql += &format!("CREATE VIEW r{} AS {step};\n", index + 2);
        }
        let connector = match self.is_database {
            true => "'connector' = 'jdbc', 'url' = 'jdbc:sqlite:$/sink.db', 'table-name' = 'sink'",
            false => "'connector' = 'filesystem', 'path' = '$/sink', 'format' = 'debezium-json'",
        };
        sql += &format!(
            "CREATE TABLE sink (id STRING, k INT, n {n}<, x INT>, PRIMARY KEY (id) NOT ENFORCED) WITH ({connector});
             CREATE VIEW answer AS SELECT * FROM r{};\n",
            self.steps.len() + 1
        );
        sql.split(['<', '>']).step_by(if has_x { 1 } else { 2 }).collect()
    }

    /// Runs the job up to its edit, and on to its end. Returns whether it has been rebuilt.
    fn run(&self, site: &Site) -> bool {
        let job = |edits: &BTreeSet<Edit>, run: usize, rebuilds: bool| {
            format!(
                "SET 'parallelism.default' = '{}'; SET 'tamias.checkpointing.rebuild' = '{rebuilds}';
                 {} INSERT INTO sink SELECT * FROM answer",
                self.parallelisms[run],
                self.script(edits, "debezium-json")
            )
        };
        site.interrupt(&job(&BTreeSet::new(), 0, false), self.cut);
        let mut rebuilds = self.is_rebuilt || self.edits.iter().any(|edit| *edit >= Edit::OtherConstant);
        for kill in self.kills.iter().map(Some).chain([None]) {
            let (job, gate) = loop {
                let (tables, gate) = site.session();
                kill.into_iter().for_each(|(rows, _)| gate.close_after(*rows));
                match site.submit(&tables, &job(&self.edits, 1, rebuilds)) {
                    Err(error) if !rebuilds && error.to_string().contains("with --rebuild") => {
                        rebuilds = true
                    }
                    job => break (job.unwrap(), gate),
                }
            };
            if let Some(&(_, saves)) = kill {
                // A table of upserts is written before the checkpoint, and may keep a row that a join has shown for a moment.
                let saves = saves || self.is_database;
                while saves && job.wait_timeout(Duration::ZERO).is_none() && !gate.holds(&job) {}
                if gate.holds(&job) && saves {
                    await_checkpoint(&job);
                }
                job.cancel();
            }
            match job.wait() {
                Ok(()) => break,
                Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}"),
            }
        }
        rebuilds
    }

    /// What the last change of each `id` leaves, of those that `query` gives in `mode`.
    fn rows(&self, site: &Site, mode: &str, query: &str) -> BTreeMap<Option<String>, Vec<Option<String>>> {
        let script =
            format!("SET 'execution.runtime-mode' = '{mode}'; {} {query}", self.script(&self.edits, "json"));
        let script = script.replace("duplicate' = 'true'", "duplicate' = 'false'");
        let mut rows = BTreeMap::new();
        for (kind, values) in changes(run(&session(&[]), &site.placed(&script)).unwrap()).unwrap() {
            rows.remove(&values[0]);
            rows.extend(kind.starts_with('+').then(|| (values[0].clone(), values)));
        }
        rows
    }
}

#[test]
fn a_keyed_sink_ends_as_the_edited_querys_answer() {
    let defaults = Config { failure_persistence: None, max_shrink_iters: 100, ..Config::default() };
    let rng_seed = if defaults.rng_seed == RngSeed::Random { RngSeed::Fixed(18) } else { defaults.rng_seed };
    // The steps and the edits that have had a part in a result, each with whether the job was rebuilt.
    let steps = RefCell::new(BTreeSet::new());
    let edits = RefCell::new(BTreeSet::new());
    let count = if std::env::var_os("PROPTEST_CASES").is_some() { defaults.cases } else { 140 };
    let outcome = TestRunner::new(Config { cases: count, rng_seed, ..defaults }).run(&cases(), |case| {
        let mut site = Site::new().with("execution.checkpointing.interval", "5 ms");
        for (key, value) in crate::support::NO_CACHE.into_iter().filter(|_| case.spills) {
            site = site.with(key, value);
        }
        site.put("sink/.keep", "");
        let database = rusqlite::Connection::open(site.path("sink.db")).unwrap();
        database.execute("CREATE TABLE sink (id TEXT PRIMARY KEY, k INT, n INT, x INT)", []).unwrap();
        for (index, events) in case.tables.iter().enumerate() {
            site.put(&format!("debezium-json{index}"), &feeds(events, 0)[0]);
        }
        let is_rebuilt = case.run(&site);
        for (index, events) in case.tables.iter().enumerate() {
            site.put(&format!("json{index}"), &feeds(events, if is_rebuilt { 0 } else { case.cut })[1]);
        }
        let expected = case.rows(&site, "batch", "SELECT * FROM answer");
        let script = case.script(&case.edits, "debezium-json");
        prop_assert_eq!(
            &case.rows(&site, "streaming", "SELECT * FROM sink"),
            &expected,
            "rebuilt: {}\n{}",
            is_rebuilt,
            script
        );
        if !expected.is_empty() {
            steps.borrow_mut().extend(case.steps.iter().map(|(step, _)| (*step, is_rebuilt)));
            edits.borrow_mut().extend(
                case.edits.iter().filter(|edit| **edit < Edit::OtherConstant).map(|edit| (*edit, is_rebuilt)),
            );
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!((steps.into_inner().len(), edits.into_inner().len()), (2 * STEPS.len(), 2 * 4));
}

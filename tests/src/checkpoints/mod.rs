//! Jobs that are stopped at a known row, and resumed. The tests that kill a process are the command line's.

mod damage;
mod edits;
mod fixture;
mod memory;
mod random_edits;
mod rebuilds;
mod resuming;
mod savepoints;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use tamias_table_api::{JobClient, Result, TableEnvironment};
use tempfile::TempDir;

use crate::gate::Gate;
use crate::support::{run, session, table};

/// A folder with checkpoints, input and output. Each session in it stands for a new process.
struct Site {
    folder: TempDir,
    options: Vec<(&'static str, String)>,
}

/// `orders` has eight rows, and `result` takes any changes.
const TABLES: &str = "
    CREATE TABLE orders (id INT, shop STRING, price INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts)
      WITH ('connector' = 'filesystem', 'path' = '$/orders', 'format' = 'csv');
    CREATE TABLE `result` (a STRING, b BIGINT) WITH ('connector' = 'filesystem', 'path' = '$/result', 'format' = 'debezium-json');
    CREATE TABLE other WITH ('path' = '$/other') LIKE `result`;";

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().join("checkpoints").display().to_string();
        let site = Self { folder, options: Vec::new() }
            .with("execution.checkpointing.dir", &dir)
            .with("execution.checkpointing.interval", "1 h")
            .with("table.dml-sync", "false")
            .with("tamias.batch-size", "1");
        site.put("orders/1", "1,a,10\n2,b,20\n3,a,30\n4,b,40\n5,a,50\n6,c,60\n7,a,70\n8,b,80\n");
        site
    }

    fn with(mut self, key: &'static str, value: &str) -> Self {
        self.options.push((key, value.to_owned()));
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn put(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// The files below a folder, hidden ones too.
    fn files(&self, name: &str) -> Vec<PathBuf> {
        fn walk(path: PathBuf) -> Vec<PathBuf> {
            match fs::read_dir(&path) {
                Ok(entries) => entries.flat_map(|entry| walk(entry.unwrap().path())).sorted().collect(),
                Err(_) => Vec::from_iter(path.exists().then_some(path)),
            }
        }
        walk(self.path(name))
    }

    fn session(&self) -> (TableEnvironment, Gate) {
        let tables = session(&self.options.iter().map(|(key, value)| (*key, value.as_str())).collect_vec());
        let gate = Gate::install(&tables);
        tables.create_temporary_system_function("squares", crate::user_aggregates::squares());
        run(&tables, &self.placed(TABLES)).unwrap();
        (tables, gate)
    }

    /// `$` is the folder.
    fn placed(&self, sql: &str) -> String {
        sql.replace('$', self.folder.path().to_str().unwrap())
    }

    fn submit(&self, tables: &TableEnvironment, sql: &str) -> Result<JobClient> {
        Ok(run(tables, &self.placed(sql))?.job_client().unwrap().clone())
    }

    /// Starts the job of `sql`, and returns when each reader has read `rows`.
    #[track_caller]
    fn hold(&self, sql: &str, rows: usize) -> (JobClient, Gate) {
        let (tables, gate) = self.session();
        gate.close_after(rows);
        let job = self.submit(&tables, sql).unwrap();
        assert!(gate.holds(&job), "{:?}", job.wait());
        (job, gate)
    }

    /// Runs `sql` for `rows`, and stops it with a checkpoint.
    #[track_caller]
    fn interrupt(&self, sql: &str, rows: usize) -> PathBuf {
        let (job, _) = self.hold(sql, rows);
        job.stop();
        assert!(job.wait().unwrap_err().to_string().contains("run it again, and it resumes"));
        job.latest_checkpoint().unwrap().path
    }

    fn finish(&self, sql: &str) -> Result<()> {
        self.submit(&self.session().0, sql)?.wait()
    }

    /// Runs `sql` to its end, and returns what its start has warned of.
    #[track_caller]
    fn warnings(&self, sql: &str) -> String {
        let result = run(&self.session().0, &self.placed(sql)).unwrap();
        result.wait().unwrap();
        result.warnings().join("\n")
    }

    #[track_caller]
    fn refusal(&self, sql: &str) -> String {
        self.finish(sql).unwrap_err().to_string()
    }

    /// What the changes in `result` or `other` come to.
    fn table(&self, name: &str) -> String {
        table(&session(&[]), &self.placed(&format!("{TABLES} SELECT * FROM `{name}`")))
    }
}

/// Waits for a checkpoint that starts after now.
fn await_checkpoint(job: &JobClient) {
    let id = || job.latest_checkpoint().map_or(0, |checkpoint| checkpoint.id);
    let wanted = id() + 2;
    while id() < wanted {
        assert_eq!(job.wait_timeout(Duration::from_millis(1)), None);
    }
}

fn recover_from(path: &Path) -> String {
    format!("SET 'execution.state-recovery.path' = '{}';", path.display())
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

/// `result`, with a key.
const KEYED: &str = "ALTER TABLE `result` ADD PRIMARY KEY (a) NOT ENFORCED;";
const REBUILD: &str = "SET 'tamias.checkpointing.rebuild' = 'true';";
const TOTALS: &str = "INSERT INTO `result` SELECT shop, SUM(price) FROM orders GROUP BY shop";
const ALL_TOTALS: &str = "a, 160 | b, 140 | c, 60";
const COPY: &str = "INSERT INTO `result` SELECT shop, id FROM orders";
const ALL_COPIED: &str = "a, 1 | a, 3 | a, 5 | a, 7 | b, 2 | b, 4 | b, 8 | c, 6";

//! A scan that ends.
//!
//! Each data file is a split, whose position is that of its next row. One more position keeps the snapshot, so that a job which
//! resumes reads the table as it was when the job started.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::connector::{JobContext, ScanProgress, ScanRequest, SourceEvent, SourceReader, SplitId};
use tamias_runtime::internal::JobContextExt;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::plan::{self, Split};
use super::rows::{Scan, SplitRows};
use crate::iceberg::options::read::Choice;
use crate::iceberg::table::Table;

/// The name of the position that has the snapshot's id. It is empty for a table without any.
const SNAPSHOT: &str = "snapshot";
/// The same for the snapshot after which appends are read.
const START: &str = "start";

/// Where each branch of each table was when the job's first scan of it began, so that all its scans read the same.
#[derive(Default)]
struct Heads(Mutex<HashMap<(Uuid, String), Option<i64>>>);

/// What is read of the chosen snapshot.
#[derive(Clone, Copy)]
pub(super) enum Extent<'a> {
    Whole,
    /// What it and those before it have appended, since another snapshot or as far back as the table knows.
    AppendedAfter(Option<&'a Choice>),
}

struct BoundedReader {
    table: Table,
    scan: Arc<Scan>,
    /// The splits that have not been begun, each with the position to start from.
    waiting: VecDeque<(Split, usize)>,
    /// The split that is being read. Its id is the number of those that are finished.
    current: Option<SplitRows>,
    finished: usize,
    has_announced: bool,
    /// The positions that are final, and have not been reported.
    reached: Vec<(String, String)>,
    progress: ScanProgress,
}

pub(super) fn open(
    mut table: Table,
    scan: Arc<Scan>,
    extent: Extent<'_>,
    choice: &Choice,
    request: &ScanRequest,
    job: &JobContext,
) -> Result<Vec<Box<dyn SourceReader>>> {
    let saved = |name: &str| request.positions.as_ref().and_then(|positions| positions.get(name));
    let snapshot_id = match saved(SNAPSHOT).map(|id| id.parse().ok()) {
        Some(Some(id)) if table.state.metadata.snapshot_by_id(id).is_none() => {
            let message = format!(
                "the job was reading the snapshot {id} of `{}`, which the table no longer has",
                table.name
            );
            return Err(Error::new(ErrorKind::Checkpoint, message).help("start the job afresh"));
        }
        Some(id) => id,
        None => choose_for_job(&mut table, choice, job)?,
    };
    let start_id = match (saved(START), extent) {
        (Some(id), _) => id.parse().ok(),
        (None, Extent::AppendedAfter(Some(start))) => plan::choose(&table, start)?,
        (None, _) => None,
    };
    let splits = match (snapshot_id, extent) {
        (None, _) => Vec::new(),
        (Some(id), Extent::Whole) => plan::whole_table(&table, plan::snapshot(&table, id)?, &scan.filter)?,
        (Some(id), Extent::AppendedAfter(_)) => appended_splits(&table, &scan, start_id, id)?,
    };
    let with_position = |split: Split| {
        let position =
            saved(&split.entry().file.path).and_then(|position| position.parse().ok()).unwrap_or(0);
        (split, position)
    };
    let rows_left =
        |(split, position): &(Split, usize)| (split.entry().file.rows as usize).saturating_sub(*position);
    let splits = splits.into_iter().map(with_position).filter(|split| rows_left(split) > 0).collect_vec();
    let progress = job.progress.add_scan(splits.iter().map(|split| rows_left(split) as u64).sum());

    let new_reader = || BoundedReader {
        table: table.clone(),
        scan: scan.clone(),
        waiting: VecDeque::new(),
        current: None,
        finished: 0,
        has_announced: false,
        reached: [(SNAPSHOT, snapshot_id), (START, start_id)]
            .map(|(name, id)| (name.to_owned(), id.map(|id| id.to_string()).unwrap_or_default()))
            .into(),
        progress: progress.clone(),
    };
    let mut readers =
        std::iter::repeat_with(new_reader).take(request.parallelism.min(splits.len()).max(1)).collect_vec();
    let mut loads = vec![0; readers.len()];
    for split in splits {
        let least_loaded = loads.iter().position_min().unwrap_or(0);
        loads[least_loaded] += rows_left(&split);
        readers[least_loaded].waiting.push_back(split);
    }
    Ok(readers.into_iter().map(|reader| Box::new(reader) as _).collect())
}

fn choose_for_job(table: &mut Table, choice: &Choice, job: &JobContext) -> Result<Option<i64>> {
    let Choice::Ref(name) = choice else { return plan::choose(table, choice) };
    let own = plan::choose(table, choice)?;
    let first =
        *job.shared::<Heads>().0.lock().entry((table.state.metadata.uuid(), name.clone())).or_insert(own);
    let has_first = |table: &Table| first.is_none_or(|id| table.state.metadata.snapshot_by_id(id).is_some());
    if !has_first(table) {
        table.refresh()?;
    }
    // It may have expired before a restart of the job.
    if has_first(table) { Ok(first) } else { plan::choose(table, choice) }
}

fn appended_splits(table: &Table, scan: &Scan, after: Option<i64>, until: i64) -> Result<Vec<Split>> {
    let before_oldest = || table.state.ancestors(Some(until)).last()?.parent_snapshot_id();
    let snapshots = plan::between(table, after.or_else(before_oldest), Some(until))?;
    if let Some(warning) = snapshots.iter().find_map(|snapshot| plan::warning_of_skipped(table, snapshot)) {
        warn(warning);
    }
    snapshots.iter().map(|snapshot| plan::appended(table, snapshot, &scan.filter)).flatten_ok().collect()
}

impl SourceReader for BoundedReader {
    fn poll(&mut self, _timeout: Duration) -> Result<SourceEvent> {
        if !std::mem::replace(&mut self.has_announced, true) {
            let paths = self.waiting.iter().map(|(split, _)| split.entry().file.path.clone());
            return Ok(SourceEvent::SplitsAdded((0..).map(SplitId).zip(paths).collect()));
        }
        let current = match self.current.take() {
            Some(current) => current,
            None => match self.waiting.pop_front() {
                Some((split, position)) => SplitRows::open(&mut self.table, &self.scan, split, position)?,
                None => return Ok(SourceEvent::Finished),
            },
        };
        let current = self.current.insert(current);
        let id = SplitId(self.finished);
        let before = current.position;
        let rows = current.next(&self.table)?;
        self.progress.advance((current.position - before) as u64);
        if let Some(rows) = rows {
            return Ok(SourceEvent::Rows(id, rows));
        }
        self.reached.push(position_of(current));
        self.current = None;
        self.finished += 1;
        Ok(SourceEvent::SplitFinished(id))
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        Ok(self.reached.drain(..).chain(self.current.as_ref().map(position_of)).collect())
    }
}

fn position_of(rows: &SplitRows) -> (String, String) {
    (rows.split.entry().file.path.clone(), rows.position.to_string())
}

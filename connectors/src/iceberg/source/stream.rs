//! A scan that goes on reading what is appended to a table, one snapshot after the other. The table is its one split.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use iceberg::spec::SnapshotRef;
use serde::{Deserialize, Serialize};
use tamias_runtime::connector::{SourceEvent, SourceReader, SplitId};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::plan::{self, Split};
use super::rows::{Scan, SplitRows};
use crate::iceberg::options::read::{Choice, Start};
use crate::iceberg::table::Table;

const SPLIT_NAME: &str = "snapshots";

pub(super) struct StreamReader {
    table: Table,
    scan: Arc<Scan>,
    branch: String,
    interval: Duration,
    last_look: Instant,
    position: Position,
    /// The snapshots that are known and have not been begun.
    snapshots: VecDeque<SnapshotRef>,
    /// The snapshot that is being read, with its splits that have not been begun.
    reading: Option<(i64, VecDeque<Split>)>,
    current: Option<SplitRows>,
    has_announced: bool,
    has_warned: bool,
}

/// Checkpoints hold it as JSON, so its fields keep their names.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Position {
    /// The snapshot after which appends are read, or `None` for the table's start.
    snapshot: Option<i64>,
    /// Whether all that the table has at that snapshot is to be read first.
    reads_whole_table: bool,
    /// How far that, or else the next snapshot, has been read.
    file: Option<FilePosition>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct FilePosition {
    sequence: i64,
    path: String,
    row: usize,
}

impl StreamReader {
    pub(super) fn new(
        table: Table,
        scan: Arc<Scan>,
        branch: &str,
        start: &Start,
        interval: Duration,
        saved: Option<&BTreeMap<String, String>>,
    ) -> Result<Self> {
        let position = match saved.and_then(|saved| saved.get(SPLIT_NAME)) {
            Some(json) => serde_json::from_str(json).map_err(|cause| {
                Error::new(
                    ErrorKind::Checkpoint,
                    format!("the position in `{}` is damaged: {cause}", table.name),
                )
            })?,
            None => starting_position(&table, branch, start)?,
        };
        let mut reader = Self {
            table,
            scan,
            branch: branch.to_owned(),
            interval,
            last_look: Instant::now(),
            position,
            snapshots: VecDeque::new(),
            reading: None,
            current: None,
            has_announced: false,
            has_warned: false,
        };
        reader.find_snapshots()?;
        if let (true, Some(id)) = (reader.position.reads_whole_table, reader.position.snapshot) {
            let splits =
                plan::whole_table(&reader.table, plan::snapshot(&reader.table, id)?, &reader.scan.filter)?;
            reader.begin(id, splits);
        }
        Ok(reader)
    }

    fn find_snapshots(&mut self) -> Result<()> {
        let head = plan::choose(&self.table, &Choice::Ref(self.branch.clone()))?;
        self.snapshots = plan::between(&self.table, self.position.snapshot, head)?.into();
        self.last_look = Instant::now();
        Ok(())
    }

    /// Begins the snapshot `id`, without the splits that an earlier run has read.
    fn begin(&mut self, id: i64, mut splits: Vec<Split>) {
        if let Some(FilePosition { sequence, path, .. }) = &self.position.file {
            splits.retain(|split| (split.entry().sequence, &split.entry().file.path) >= (*sequence, path));
        }
        self.reading = Some((id, splits.into()));
    }

    /// Takes one step towards the next rows, and returns false if there is none to take.
    fn advance(&mut self) -> Result<bool> {
        if let Some((id, splits)) = &mut self.reading {
            let Some(split) = splits.pop_front() else {
                self.position = Position { snapshot: Some(*id), ..Position::default() };
                self.reading = None;
                return Ok(true);
            };
            let begun = self.position.file.as_ref().filter(|file| file.path == split.entry().file.path);
            let row = begun.map_or(0, |file| file.row);
            self.current = Some(SplitRows::open(&mut self.table, &self.scan, split, row)?);
        } else if let Some(snapshot) = self.snapshots.pop_front() {
            if let Some(warning) = plan::warning_of_skipped(&self.table, &snapshot)
                && !std::mem::replace(&mut self.has_warned, true)
            {
                warn(warning);
            }
            let splits = plan::appended(&self.table, &snapshot, &self.scan.filter)?;
            self.begin(snapshot.snapshot_id(), splits);
        } else if self.last_look.elapsed() >= self.interval {
            self.table.refresh()?;
            self.find_snapshots()?;
            return Ok(!self.snapshots.is_empty());
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

impl SourceReader for StreamReader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        if !std::mem::replace(&mut self.has_announced, true) {
            return Ok(SourceEvent::SplitsAdded(vec![(SplitId(0), SPLIT_NAME.to_owned())]));
        }
        loop {
            if let Some(current) = &mut self.current {
                let rows = current.next(&self.table)?;
                let entry = current.split.entry();
                let file = FilePosition {
                    sequence: entry.sequence,
                    path: entry.file.path.clone(),
                    row: current.position,
                };
                self.position.file = Some(file);
                match rows {
                    Some(rows) => return Ok(SourceEvent::Rows(SplitId(0), rows)),
                    None => self.current = None,
                }
            }
            if !self.advance()? {
                let until_next_look = self.interval.saturating_sub(self.last_look.elapsed());
                self.table.cancel.sleep(timeout.min(until_next_look.max(Duration::from_millis(10))))?;
                return Ok(SourceEvent::Pending);
            }
        }
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        Ok(vec![(SPLIT_NAME.to_owned(), serde_json::json!(self.position).to_string())])
    }
}

fn starting_position(table: &Table, branch: &str, start: &Start) -> Result<Position> {
    let head = plan::choose(table, &Choice::Ref(branch.to_owned()))?;
    let before = |id: Option<i64>| table.state.ancestors(id).next()?.parent_snapshot_id();
    let snapshot = match start {
        Start::WholeTable => head,
        Start::After(choice) => plan::choose(table, choice)?,
        Start::With(choice) => before(plan::choose(table, choice)?),
        Start::Earliest => table.state.ancestors(head).last().and_then(|oldest| oldest.parent_snapshot_id()),
        Start::Since(time) => {
            let later = table.state.ancestors(head).take_while(|snapshot| snapshot.timestamp_ms() >= *time);
            let after = later.last().map_or(head, |first| first.parent_snapshot_id());
            if after.is_some_and(|id| table.state.metadata.snapshot_by_id(id).is_none()) {
                warn(format!(
                    "snapshots of `{}` since {time} may have expired; the job starts with its oldest",
                    table.name
                ));
            }
            after
        }
    };
    Ok(Position { snapshot, reads_whole_table: matches!(start, Start::WholeTable), file: None })
}

//! What tasks and their job's coordinator tell each other.
//!
//! A source task that sees a checkpoint requested sends a barrier after its rows so far. Any other task acts once that
//! has come on all its inputs. Each then passes the barrier on, writes the changes to its state, and hands over the files.
//!
//! A task that ends hands over its operators instead. They stand for it in all later checkpoints, and a job is stopped
//! with a checkpoint by letting all its tasks end.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_channel::Sender;

use super::usage::StateTracker;
use super::watermarks::SplitWatermark;
use crate::Result;
use crate::operators::{Operator, PreparedRows};
use crate::state::StateSnapshot;
use crate::storage::Location;

/// How a task hears the coordinator's requests, and sends it reports.
#[derive(Clone)]
pub(crate) struct CoordinatorGateway<'a> {
    /// The number of checkpoints that have been requested in this run.
    pub(crate) requested: &'a AtomicU64,
    /// Whether the sources are to wait, after their barrier, for the checkpoint that fixes where they start.
    pub(crate) is_starting: &'a AtomicBool,
    pub(crate) stop: &'a OnceLock<Stop>,
    pub(crate) reports: Sender<Report>,
}

/// A request that the sources read no more.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stop {
    /// The folder, which exists, that is to become a savepoint.
    pub(crate) savepoint: Option<Location>,
    /// Whether time ends too, so that all windows are emitted.
    pub(crate) drains: bool,
}

pub(crate) enum Report {
    /// The barrier has passed a task.
    Passed(TaskSnapshot),
    Ended(TaskSnapshot, Vec<FinishedOperator>),
}

/// All that a checkpoint holds of a task. Transformations are given by their position.
#[derive(Default)]
pub(crate) struct TaskSnapshot {
    pub(crate) task: usize,
    /// The first transformation of the task's chain.
    pub(crate) head: usize,
    /// The name and the position of each split whose position has changed.
    pub(crate) positions: Vec<(String, String)>,
    pub(crate) reader: ReaderSnapshot,
    /// The states. A task that has ended hands over its operators instead.
    pub(crate) states: SavedStates,
    pub(crate) watermarks: Vec<(usize, i64)>,
    pub(crate) committables: Vec<(usize, String)>,
    /// The rows that a commit of those publishes.
    pub(crate) prepared_rows: Vec<(usize, PreparedRows)>,
    /// Whether the task is a source that was stopped, with rows or time still to come.
    pub(crate) is_suspended: bool,
}

#[derive(Default)]
pub(crate) struct ReaderSnapshot {
    pub(crate) split_watermarks: BTreeMap<String, SplitWatermark>,
    pub(crate) is_exhausted: bool,
}

/// Snapshots, each with its subtask and the name of its state.
pub(crate) type SavedStates = Vec<(SubtaskId, &'static str, StateSnapshot)>;

/// An operator with state, whose task has ended.
pub(crate) struct FinishedOperator {
    pub(crate) subtask: SubtaskId,
    pub(crate) operator: Box<dyn Operator>,
    pub(crate) _tracker: StateTracker,
}

/// Which instance of which transformation an operator is.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SubtaskId {
    pub(crate) node: usize,
    pub(crate) instance: usize,
}

impl SubtaskId {
    /// Saves the states of `operator`, which is this subtask.
    pub(crate) fn save(self, operator: &mut dyn Operator, now: i64, states: &mut SavedStates) -> Result<()> {
        operator.try_each_state(&mut |name, state| {
            if state.is_saved() {
                states.push((self, name, state.save(now)?));
            }
            Ok(())
        })
    }
}

/// What came of one turn of a task's loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepOutcome {
    Worked,
    /// No event came before the timeout.
    Waited,
    /// A checkpoint's barrier has come on all inputs.
    Barrier,
    Ended,
}

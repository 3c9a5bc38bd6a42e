//! What tasks and their job's coordinator tell each other.
//!
//! A source task that sees a checkpoint requested sends a barrier after its rows so far. Any other task acts once that
//! has come on all its inputs. Each then passes the barrier on, and hands over the changes to its state.
//!
//! A task that ends hands over its operators instead. They stand for it in all later checkpoints, and a job is stopped
//! with a checkpoint by letting all its tasks end.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_channel::Sender;

use super::memory::Meter;
use crate::Result;
use crate::checkpoint::log::LogId;
use crate::checkpoint::metadata::SplitWatermark;
use crate::operators::Operator;
use crate::state::Record;

/// A task's side of the conversation.
#[derive(Clone)]
pub(super) struct Line<'a> {
    /// The number of checkpoints that have been requested in this run.
    pub(super) requested: &'a AtomicU64,
    /// Whether the sources are to wait, after their barrier, for the checkpoint that fixes where they start.
    pub(super) is_starting: &'a AtomicBool,
    pub(super) stop: &'a OnceLock<Stop>,
    pub(super) reports: Sender<Report>,
}

/// A request that the sources read no more.
#[derive(Debug, Clone, Default)]
pub(super) struct Stop {
    /// The folder, which exists, that is to become a savepoint.
    pub(super) savepoint: Option<PathBuf>,
    /// Whether time ends too, so that all windows are emitted.
    pub(super) drains: bool,
}

pub(super) enum Report {
    Record(LogId, Record),
    /// The barrier has passed a task, and all its records have been sent.
    Passed(Progress),
    Ended(Progress, Vec<Retired>),
}

/// All that a checkpoint holds of a task, but its state. Transformations are given by their position.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) task: usize,
    /// The first transformation of its chain.
    pub(super) head: usize,
    /// Those that have changed.
    pub(super) positions: Vec<(String, String)>,
    pub(super) reader: ReaderProgress,
    pub(super) watermarks: Vec<(usize, i64)>,
    pub(super) committables: Vec<(usize, String)>,
    /// Whether it is a source that was stopped, with rows or time still to come.
    pub(super) is_suspended: bool,
}

#[derive(Default)]
pub(super) struct ReaderProgress {
    pub(super) split_watermarks: BTreeMap<String, SplitWatermark>,
    pub(super) is_exhausted: bool,
}

/// An operator with state, whose task has ended.
pub(super) struct Retired {
    pub(super) place: Place,
    pub(super) operator: Box<dyn Operator>,
    pub(super) _meter: Meter,
}

/// Which instance of which transformation an operator is.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) node: usize,
    pub(super) instance: usize,
}

impl Place {
    /// Adds to the logs of the operator that is here.
    pub(super) fn save(
        self,
        operator: &mut dyn Operator,
        now: i64,
        log: &mut dyn FnMut(LogId, Record) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        operator.declare_state(&mut |name, state| {
            let id = LogId { node: self.node, state: name, instance: self.instance };
            if outcome.is_ok() {
                outcome = state.save(now, &mut |record| log(id, record));
            }
        });
        outcome
    }
}

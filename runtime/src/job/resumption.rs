//! What a job does with the checkpoint that it starts from: it goes on, is rebuilt, or is refused.

use super::recovery::FaultTolerance;
use crate::checkpoint::metadata::Checkpoint;
use crate::checkpoint::{Findings, RebuildBase, Restore};
use crate::graph::{JobGraph, JobGraphExt, TransformationKind};
use crate::operators::Stage;
use crate::{Error, ErrorKind, Result};

/// How one run of a job's tasks takes up saved state.
pub(super) struct Resumption {
    pub(super) restore: Restore,
    pub(super) stage: Stage,
    /// In a replay, the checkpoint that is being rebuilt.
    pub(super) base: Option<RebuildBase>,
    /// What is to be said of it.
    pub(super) findings: Findings,
    /// See [`Metadata::is_edited`](crate::checkpoint::metadata::Metadata::is_edited).
    pub(super) is_edited: bool,
}

/// The checkpoint that a job starts from.
pub(super) struct StartingPoint {
    pub(super) checkpoint: Checkpoint,
    pub(super) is_own: bool,
    /// The job's own newest checkpoint, if this one is taken in its place.
    pub(super) superseded: Option<Checkpoint>,
    /// Whether the files of that one can be used.
    pub(super) is_superseded_sound: bool,
    /// The last checkpoint of a replay that has been cut short.
    pub(super) replay: Option<Checkpoint>,
}

impl Resumption {
    pub(super) fn plan(start: StartingPoint, graph: &JobGraph, settings: &FaultTolerance) -> Result<Self> {
        let stage = start.checkpoint.metadata.stage;
        let mut restore = Restore::new(start.checkpoint, graph).owned(start.is_own);
        let is_undone = start.superseded.as_ref().is_some_and(|newest| {
            newest.metadata.is_edited || newest.metadata.fingerprint != graph.fingerprint()
        });
        // Whatever has been written since the savepoint is not its work.
        let is_overtaken = start.superseded.is_some() && graph.ledgers().next().is_some();
        if let Some(newest) = start.superseded {
            restore.roll_back(start.is_superseded_sound.then_some(newest));
        }
        let is_changed = restore.has_other_sql();
        let is_edited = restore.is_edited() || restore.checkpoint.metadata.is_edited || is_overtaken;
        let mut findings = restore.findings();
        let is_undeliverable = stage == Stage::Delivery && (is_changed || !restore.takes_all_ledgers());
        if is_undeliverable {
            findings.losses.insert(
                0,
                "the job was rebuilt for other SQL, and its tables have yet to get that result".to_owned(),
            );
        }
        if settings.rebuilds && (is_edited || !findings.losses.is_empty()) {
            return Self::rebuild(restore, start.replay, graph, settings);
        }
        if !findings.losses.is_empty() && (is_undeliverable || !settings.ignores_unclaimed_state) {
            return Err(refusal(&findings, &RebuildBase(restore)));
        }
        if is_overtaken && is_undone && !is_changed {
            findings.warnings.push(
                "other SQL has written its tables since that savepoint. A row that this job does not write again stays as it is, \
                 until the job is run with --rebuild"
                    .to_owned(),
            );
        }
        if is_changed {
            let can_be_rebuilt = graph.nodes().iter().all(|node| match &node.kind {
                TransformationKind::Source(spec) => spec.source.can_replay() || spec.source.is_bounded(),
                _ => true,
            });
            let rebuilding = if can_be_rebuilt { " With --rebuild it applies to all." } else { "" };
            findings.warnings.push(format!(
                "it has been edited, and the edit applies only to the rows that it has yet to read.{rebuilding} If it is meant as a \
                 new job, run it once with -Dtamias.checkpointing.start-afresh=true"
            ));
        }
        let is_edited = is_edited || !findings.losses.is_empty();
        Ok(Self { restore: restore.in_stage(stage), stage, base: None, findings, is_edited })
    }

    /// `replay` is how far an earlier run may have come with this very rebuild.
    fn rebuild(
        restore: Restore,
        replay: Option<Checkpoint>,
        graph: &JobGraph,
        settings: &FaultTolerance,
    ) -> Result<Self> {
        if !settings.checkpointing.as_ref().is_some_and(|own| own.keeps_ledgers) {
            return Err(Error::unsupported("a rebuild without checkpoints in a folder, or without ledgers")
                .help(
                    "set `execution.checkpointing.interval` and `execution.checkpointing.dir`, and leave \
                 `tamias.checkpointing.ledgers` on",
                ));
        }
        let base = RebuildBase(restore);
        base.check()?;
        let is_same = |replay: &Checkpoint| {
            replay.metadata.base == Some(base.id()) && replay.metadata.fingerprint == graph.fingerprint()
        };
        let begun = replay.filter(is_same).map(|replay| Restore::new(replay, graph).owned(true));
        let restore = begun.filter(Restore::is_exact).unwrap_or_else(|| base.0.for_replay(graph));
        let findings = Findings { warnings: base.warnings(&restore), ..Findings::default() };
        Ok(Self {
            restore: restore.in_stage(Stage::Replay),
            stage: Stage::Replay,
            base: Some(base),
            findings,
            is_edited: false,
        })
    }

    /// Whether it starts from a checkpoint which says that its keyed tables have had nothing since. That is about to be untrue.
    pub(super) fn outdates_stop(&self) -> bool {
        self.restore.checkpoint.metadata.is_stopped
            && self.restore.graph.ledgers().any(|(_, spec)| !spec.key.is_empty())
    }

    /// A sentence on where the job starts, after its name.
    pub(super) fn headline(&self) -> String {
        let from = &self.restore.checkpoint;
        match &self.base {
            Some(_) if from.metadata.stage == Stage::Replay => {
                format!("goes on with its rebuild from `{}`", from.folder)
            }
            Some(_) => format!(
                "is rebuilt: it reads its sources again as far as in `{}`, while its sinks stand still",
                from.folder
            ),
            None if self.stage == Stage::Delivery => {
                "has read its sources again, and gives its sinks the differences".to_owned()
            }
            None => format!("resumes from `{}`", from.folder),
        }
    }

    /// All that the user is to be warned of.
    pub(super) fn warnings(&self) -> Vec<String> {
        let Findings { losses, loses_updating_rows, warnings, .. } = &self.findings;
        let wrong = loses_updating_rows.then(|| {
            "it goes on without state on updating rows, so its results will be wrong until it is run with --rebuild".to_owned()
        });
        losses.iter().cloned().chain(wrong).chain(warnings.iter().cloned()).collect()
    }
}

fn refusal(findings: &Findings, base: &RebuildBase) -> Error {
    let first = match base.obstacle() {
        None => "run it once with --rebuild, which reads its sources again and corrects its tables; or undo the edit".to_owned(),
        Some(obstacle) => format!(
            "undo the edit; or run it once with -Dtamias.checkpointing.start-afresh=true, into tables that are empty. \
             --rebuild cannot help: {obstacle}"
        ),
    };
    let cost = if findings.loses_updating_rows {
        "results will be wrong"
    } else {
        "results leave out the rows so far"
    };
    Error::new(ErrorKind::Checkpoint, findings.losses.first().cloned().unwrap_or_default()).help(format!(
        "{first}. With `execution.state-recovery.ignore-unclaimed-state` it goes on anyway, and {cost}"
    ))
}

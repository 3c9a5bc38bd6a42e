//! What a job would do with its saved state. Finding that out takes no lock and changes nothing, so the job may be running.

use std::iter::once;

use itertools::Itertools;

use super::recovery::{FaultTolerance, read_named};
use super::resumption::{Resumption, StartingPoint};
use crate::checkpoint::folder::while_it_runs;
use crate::checkpoint::metadata::Checkpoint;
use crate::checkpoint::{JobFolder, ScriptRun};
use crate::connector::JobContext;
use crate::graph::{JobGraph, JobGraphExt};
use crate::operators::Stage;
use crate::{Error, ErrorKind, Result};

/// What would become of a job that has saved state.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Preview {
    /// A sentence that follows the job's name, and then one for each thing that it keeps or changes.
    pub lines: Vec<String>,
    /// What the job would warn of.
    pub warnings: Vec<String>,
}

impl Preview {
    /// It fails as the job would, if that were refused. It is `None` for a job that has nowhere to look.
    pub fn of(graph: &JobGraph, settings: &FaultTolerance, job: &JobContext) -> Result<Option<Self>> {
        let graph = &*settings.with_ledgers(graph);
        let with_latest = |latest| Self::with_latest(latest, graph, settings.clone(), job);
        match settings.checkpointing.as_ref().and_then(|own| Some((own.dir.as_ref()?, own))) {
            Some((dir, own)) => {
                while_it_runs(dir, || JobFolder::peek(dir, &own.key, own.folder.as_deref()), with_latest)
            }
            None => with_latest(None),
        }
    }

    /// The same, where `latest` is the job's own newest checkpoint.
    fn with_latest(
        latest: Option<Checkpoint>,
        graph: &JobGraph,
        mut settings: FaultTolerance,
        job: &JobContext,
    ) -> Result<Option<Self>> {
        let dir = settings.checkpointing.as_ref().and_then(|own| own.dir.clone());
        let is_chosen = settings.choose_savepoint(graph, latest.as_ref())?;
        let wanted = settings.restore_from.as_ref().map(ToString::to_string);
        let starts_afresh = settings.checkpointing.as_ref().is_some_and(|own| own.starts_afresh);
        let is_passed_over = |latest: &&Checkpoint| {
            starts_afresh || is_chosen || (wanted.is_some() && wanted != latest.metadata.origin)
        };
        let superseded = latest.iter().find(is_passed_over).cloned();
        let (checkpoint, is_own) = match (latest, &settings.restore_from) {
            (Some(latest), _) if superseded.is_none() => (latest, true),
            // A script is also checked where its savepoint is not.
            (_, Some(path)) => {
                let unread = |error: Error| Error::new(ErrorKind::Io, error.message().to_owned());
                (read_named(path).map_err(unread)?, false)
            }
            (Some(latest), None) => {
                return Ok(Self::only(format!("would delete `{}`, and start afresh", latest.folder)));
            }
            (None, None) => {
                let lines = once("has no checkpoint, and would start afresh".to_owned())
                    .chain(ledgers_of(graph))
                    .collect();
                return Ok(dir.map(|_| Self { lines, warnings: Vec::new() }));
            }
        };
        if let (Some(_), Some(dir)) = (checkpoint.metadata.finished.filter(|_| is_own), &dir) {
            let is_unfinished = checkpoint
                .metadata
                .script
                .as_ref()
                .map(|id| ScriptRun::is_unfinished(dir, id))
                .transpose()?;
            let is_skipped =
                is_unfinished != Some(false) && checkpoint.metadata.fingerprint == graph.fingerprint();
            let fate =
                match (is_skipped, checkpoint.metadata.nodes.iter().any(|sink| sink.table_id.is_some())) {
                    (false, _) => "start afresh",
                    (true, false) => "be skipped",
                    (true, true) => "be skipped, unless a table of its has been made anew",
                };
            return Ok(Self::only(format!("has finished, and would {fate}")));
        }
        if !is_own {
            checkpoint.check_files()?;
        }
        let graph =
            if settings.prefers_former(&checkpoint, graph) { graph.former().unwrap_or(graph) } else { graph };
        let resumption = Resumption::plan(
            StartingPoint { checkpoint, is_own, superseded, is_superseded_sound: true, replay: None },
            graph,
            &settings,
        )?;
        if let Some(base) = &resumption.base {
            base.check_history(job)?;
        }
        let folder = &resumption.restore.checkpoint.folder;
        let findings = &resumption.findings;
        let mut lines = vec![match resumption.stage {
            Stage::Live => format!("would resume from `{folder}`"),
            Stage::Replay => {
                format!("would be rebuilt, by reading its sources again as far as in `{folder}`")
            }
            Stage::Delivery => format!("would end its rebuild, and resume from `{folder}`"),
        }];
        match &resumption.base {
            Some(base) => lines.extend(base.0.findings().losses.into_iter().take(1)),
            None => lines.extend(
                findings
                    .kept
                    .iter()
                    .map(|kept| format!("keeps {kept}"))
                    .chain(findings.notes.iter().cloned()),
            ),
        }
        lines.extend(ledgers_of(graph));
        Ok(Some(Self { lines, warnings: resumption.warnings() }))
    }

    fn only(line: String) -> Option<Self> {
        Some(Self { lines: vec![line], warnings: Vec::new() })
    }
}

/// A ledger grows with its table, also in a job that has no other state.
fn ledgers_of(graph: &JobGraph) -> Option<String> {
    let tables = graph.ledgers().filter_map(|(node, _)| graph.identity(node)?.table()).join("`, `");
    (!tables.is_empty())
        .then(|| format!("keeps a ledger with an entry for each row of `{tables}`, for --rebuild"))
}

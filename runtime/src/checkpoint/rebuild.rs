//! What a rebuild takes from the checkpoint that it replaces: how far to read, and which sinks have had those rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::files::Opener;
use super::findings::subject;
use super::metadata::SavedNode;
use super::{Positions, Restore};
use crate::connector::source::ReplayScope;
use crate::connector::{JobContext, ScanRequest};
use crate::graph::{Identity, JobGraphExt, LEDGER, NodeId, Role, SourceSpec, TransformationKind, digest};
use crate::operators::{OperatorSpec, START_OF_TIME};
use crate::state::StateContext;
use crate::{Error, ErrorKind, Result};

/// The checkpoint that a rebuild starts from. It stays the job's newest until the replay is over.
#[derive(Clone)]
pub(crate) struct RebuildBase(pub(crate) Restore);

/// How far a source is read in a replay.
pub(crate) struct ReplayBound {
    /// The positions that it had reached, or `None` if it is new to the job.
    pub(crate) positions: Option<Arc<BTreeMap<String, String>>>,
    pub(crate) scope: ReplayScope,
}

/// The kinds of operator that hold rows back until the watermark has passed them.
const TIME_DRIVEN: [&str; 9] = [
    "WindowAggregate",
    "Window",
    "WindowTopN",
    "WindowJoin",
    "IntervalJoin",
    "TemporalJoin",
    "Over",
    "Sort",
    "Match",
];

impl ReplayBound {
    /// Whether the job had read nothing of the source.
    pub(crate) fn is_empty(&self) -> bool {
        self.scope != ReplayScope::Whole
            && self.positions.as_ref().is_some_and(|positions| positions.is_empty())
    }

    /// The source's scan, as far as this says if it can stop there.
    pub(crate) fn scan(&self, spec: &SourceSpec) -> ScanRequest {
        let replay_until = spec.source.can_replay().then(|| self.positions.clone().unwrap_or_default());
        ScanRequest { replay_until, replay_scope: self.scope, ..spec.scan.clone() }
    }
}

impl RebuildBase {
    /// What tells this checkpoint from all others. Those of the replay name it.
    pub(crate) fn id(&self) -> String {
        let checkpoint = &self.0.checkpoint;
        digest([checkpoint.folder.to_string(), checkpoint.metadata.time.to_string()])
    }

    /// Why the job cannot be rebuilt, if it cannot.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let graph = &self.0.graph;
        if let Some(reason) = graph.dependence_on_clock() {
            return Some(format!("its results depend on the clock or on chance, as {reason}"));
        }
        let saved = &self.0.checkpoint.metadata.nodes;
        let is_orphaned = |(index, node): &(usize, &SavedNode)| {
            !node.committables.is_empty() && self.0.successor(*index).is_none()
        };
        if let Some((_, node)) = saved.iter().enumerate().find(is_orphaned) {
            return Some(format!(
                "{} still has rows to publish",
                subject(&node.identity, std::iter::empty())
            ));
        }
        graph.nodes().iter().enumerate().find_map(|(node, step)| {
            let identity = graph.identity(node)?;
            let table = identity.table().unwrap_or_default();
            match &step.kind {
                TransformationKind::Source(spec) if !spec.source.can_replay() && !self.reads_whole(node) => {
                    Some(format!(
                        "the `{}` connector cannot give the rows of `{table}` again",
                        identity.facet("connector")
                    ))
                }
                TransformationKind::Sink(spec) if spec.write.overwrite => {
                    Some(format!("it overwrites `{table}`"))
                }
                TransformationKind::Sink(_) if self.is_unknown_without_key(node) => Some(format!(
                    "`{table}` has no primary key, and no ledger has all the changes that it has been given"
                )),
                _ => None,
            }
        })
    }

    /// Fails if the job cannot be rebuilt.
    pub(crate) fn check(&self) -> Result<()> {
        let Some(obstacle) = self.obstacle() else { return Ok(()) };
        Err(Error::new(ErrorKind::Checkpoint, format!("the job cannot be rebuilt: {obstacle}")).help(
            "undo the edit; or run it once with -Dtamias.checkpointing.start-afresh=true, into tables that are empty",
        ))
    }

    /// What the rebuild cannot do exactly.
    pub(crate) fn warnings(&self, replay: &Restore) -> Vec<String> {
        let graph = &replay.graph;
        let mut warnings = Vec::new();
        for (node, step) in graph.nodes().iter().enumerate() {
            let table = graph.identity(node).and_then(|identity| identity.table()).unwrap_or_default();
            warnings.extend(match (&step.kind, step.operator()) {
                (TransformationKind::Source(spec), _) if !spec.source.can_replay() && self.source(node).is_some() => {
                    Some(format!("`{table}` is read as it is now, which may not be as it was"))
                }
                (TransformationKind::Source(_), _) if self.source(node).is_none() && self.feeds_passed_over(node) => {
                    Some(format!("`{table}` is new to the job. What it has now counts as read, so no append-only table gets those rows"))
                }
                (TransformationKind::Sink(_), _) if self.is_passed_over(node) => {
                    let seam = if self.has_other_timing(node) {
                        " Its windows or their like have changed, so rows near the watermark may be left out or counted again."
                    } else {
                        ""
                    };
                    Some(format!(
                        "`{table}` takes only inserts, so it keeps its rows and gets the edited query's from here on.{seam} For all \
                         of them, rebuild into a folder, a table or a topic of another name"
                    ))
                }
                (TransformationKind::Sink(_), _) if self.0.saved(NodeId(node)).is_some() && self.0.earlier_sink(node).is_none() => {
                    Some(format!("`{table}` is a folder, a table or a topic of another name now, so it gets all rows"))
                }
                (_, Some(OperatorSpec::LookupJoin(_))) => {
                    Some("a lookup join finds what its table has now, also for the earlier rows".to_owned())
                }
                (_, Some(OperatorSpec::Ledger(_))) if replay.is_ledger_partial(node) => Some(format!(
                    "`{table}` may have rows that no checkpoint knows of, as after a kill or a run without ledgers. So it gets every \
                     row again, and one of those that the query does not give stays until you delete it"
                )),
                _ => None,
            });
        }
        warnings.into_iter().unique().collect()
    }

    /// Fails if a source no longer has what the replay needs. It opens each, and reads nothing.
    pub(crate) fn check_history(&self, job: &JobContext) -> Result<()> {
        let context = StateContext::of_job(job, None);
        for (node, step) in self.0.graph.nodes().iter().enumerate() {
            if let TransformationKind::Source(spec) = &step.kind
                && spec.source.can_replay()
                && let bound = self.bound(NodeId(node), &context)?
                && !bound.is_empty()
            {
                spec.source.open(&bound.scan(spec), job)?;
            }
        }
        Ok(())
    }

    pub(crate) fn bound(&self, source: NodeId, context: &StateContext) -> Result<ReplayBound> {
        let positions = match self.source(source.0) {
            Some(saved) => {
                let mut opener = Opener::new(&self.0.checkpoint, false, context);
                Some(Positions::load(&self.0.checkpoint, saved, &mut opener, context)?.by_split)
            }
            None => None,
        };
        let scope = if self.reads_whole(source.0) {
            ReplayScope::Whole
        } else if self.feeds_passed_over(source.0)
            || self.0.graph.operators().any(|(_, spec)| spec.follows_watermark())
        {
            ReplayScope::AsRead
        } else {
            ReplayScope::AlsoNewParts
        };
        Ok(ReplayBound { positions, scope })
    }

    /// What a source had saved. Any scan of its table will do, as they have all been read equally far or nearly so.
    pub(crate) fn source(&self, node: usize) -> Option<&SavedNode> {
        let new = self.0.graph.identity(node).filter(|new| new.role == Role::Source)?;
        let is_alike =
            |old: &&SavedNode| old.identity.role == Role::Source && old.identity.facets == new.facets;
        self.0.saved(NodeId(node)).or_else(|| self.0.checkpoint.metadata.nodes.iter().find(is_alike))
    }

    /// Whether a sink is to get nothing from the replay. One that is new and takes only inserts gets its rows as they come.
    pub(crate) fn is_muted(&self, sink: NodeId) -> bool {
        self.0.earlier_sink(sink.0).is_some() || self.0.graph.ledger_of(sink.0).is_some()
    }

    /// Whether `node` is a sink that never gets the rows of the replay, and whose readers would miss them.
    fn is_passed_over(&self, node: usize) -> bool {
        let graph = &self.0.graph;
        matches!(&graph.nodes()[node].kind, TransformationKind::Sink(spec) if !spec.sink.discards_rows())
            && self.is_muted(NodeId(node))
            && graph.ledger_of(node).is_none()
    }

    fn feeds_passed_over(&self, source: usize) -> bool {
        self.0.graph.sinks_reached()[source].iter().any(|&sink| self.is_passed_over(sink))
    }

    /// Whether the operators before `sink` may hold other rows back than they did.
    fn has_other_timing(&self, sink: usize) -> bool {
        let graph = &self.0.graph;
        let timing = |identities: &mut dyn Iterator<Item = &Identity>| {
            let timed = identities.filter(|identity| TIME_DRIVEN.contains(&identity.kind.as_str()));
            let facets = |identity: &Identity| {
                ["input", "definition"].map(|name| identity.facets.get(name).map(|term| term.digest.clone()))
            };
            timed.map(facets).sorted().collect_vec()
        };
        let old_sink = self.0.claims[sink].as_ref().map(|claim| claim.saved);
        let old = self
            .0
            .checkpoint
            .metadata
            .nodes
            .iter()
            .filter(|node| old_sink.is_some_and(|sink| node.sinks.contains(&sink)));
        let new = graph.sinks_reached().into_iter().positions(|sinks| sinks.contains(&sink));
        timing(&mut old.map(|node| &node.identity))
            != timing(&mut new.filter_map(|node| graph.identity(node)))
    }

    /// For each operator, the watermark that its like had reached for the same sink. With that, a replay closes just the windows
    /// that the sink has had.
    pub(crate) fn watermark_limits(&self) -> Vec<Option<i64>> {
        let graph = &self.0.graph;
        let saved = &self.0.checkpoint.metadata.nodes;
        let limit = |(node, sinks): (usize, BTreeSet<usize>)| {
            graph.nodes()[node].operator().filter(|spec| spec.follows_watermark())?;
            let kind = &graph.identity(node)?.kind;
            let sinks = sinks.into_iter().filter_map(|sink| self.0.claims[sink].as_ref());
            let sinks = sinks.map(|claim| claim.saved).collect_vec();
            let is_alike = |old: &&SavedNode| {
                old.identity.kind == *kind && old.sinks.iter().any(|sink| sinks.contains(sink))
            };
            let watermark = |old: &SavedNode| old.watermark.unwrap_or(START_OF_TIME);
            self.0
                .saved(NodeId(node))
                .map(watermark)
                .or_else(|| saved.iter().filter(is_alike).map(watermark).max())
        };
        graph.sinks_reached().into_iter().enumerate().map(limit).collect()
    }

    fn reads_whole(&self, source: usize) -> bool {
        let is_bounded = match &self.0.graph.nodes()[source].kind {
            TransformationKind::Source(spec) => spec.source.is_bounded(),
            _ => true,
        };
        is_bounded && self.source(source).is_none_or(|saved| saved.is_exhausted)
    }

    /// Whether the table of `sink` has no key, has had rows, and needs retractions of rows that are not known.
    fn is_unknown_without_key(&self, sink: usize) -> bool {
        let graph = &self.0.graph;
        let Some(old) = self.0.earlier_sink(sink) else { return false };
        if graph.updatable_table(sink).is_none_or(|table| !table.key.is_empty()) {
            return false;
        }
        match graph.ledger_of(sink) {
            Some(ledger) => self.0.is_ledger_partial(ledger),
            None => {
                let mut ledgers =
                    self.0.checkpoint.metadata.nodes.iter().filter(|node| node.identity.kind == LEDGER);
                graph.nodes()[sink].is_updating
                    || ledgers.any(|ledger| ledger.identity.details == old.identity.details)
            }
        }
    }
}

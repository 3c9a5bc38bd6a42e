//! Whether a saved ledger knows all that its table holds. One that may not is partial: the next rebuild writes every row.

use super::Restore;
use super::metadata::SavedNode;
use crate::graph::{LEDGER, NodeId};
use crate::operators::Stage;

impl Restore {
    pub(super) fn is_ledger_partial(&self, ledger: usize) -> bool {
        if let Some(newest) = self.newest_ledger(ledger) {
            return newest.is_ledger_partial(ledger);
        }
        let mut old_sinks = self.graph.sinks_beside(ledger).filter_map(|sink| self.earlier_sink(sink));
        let Some(saved) = self.saved(NodeId(ledger)) else {
            // It is new, and has missed what its sinks have had.
            return old_sinks.next().is_some();
        };
        let metadata = &self.checkpoint.metadata;
        // A rollback does not publish what the newest checkpoint has prepared.
        let is_exactly_once = !self.is_rollback && old_sinks.all(|sink| sink.has_committer);
        let may_have_been_written = match self.is_own {
            // The same query writes again what it wrote after the checkpoint, and the ledger then learns of that.
            true if !self.starts_over && !self.has_other_sql() => false,
            true => (!metadata.is_stopped || metadata.stage == Stage::Delivery) && !is_exactly_once,
            false => self.is_rollback || self.starts_over || !metadata.is_stopped,
        };
        // To write all rows again corrects only a table with a key. One without is in doubt only if it is known to have had more.
        let is_keyed = !saved.identity.key_names.is_empty();
        saved.identity.is_partial
            || (may_have_been_written && (is_keyed || (self.is_rollback && !self.is_own)))
    }

    /// What `sink` had saved, unless it wrote another table then.
    pub(super) fn earlier_sink(&self, sink: usize) -> Option<&SavedNode> {
        let new = self.graph.identity(sink)?;
        self.saved(NodeId(sink)).filter(|old| old.identity.may_be_table_of(new))
    }

    /// The job's newest checkpoint, if this is a rollback and `node` is a ledger that is taken from there.
    pub(super) fn newest_ledger(&self, node: usize) -> Option<&Self> {
        self.newest
            .as_deref()
            .filter(|newest| newest.saved(NodeId(node)).is_some_and(|saved| saved.identity.kind == LEDGER))
    }

    /// Whether any ledger is taken from another checkpoint than the rest of the state.
    pub(crate) fn borrows_ledgers(&self) -> bool {
        self.graph.ledgers().any(|(node, _)| self.newest_ledger(node).is_some())
    }
}

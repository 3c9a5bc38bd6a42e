//! What an edit does to a job's saved state, in the words of its user's SQL.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Restore;
use super::fit::{Blank, Fitter, Misfit};
use super::metadata::SavedNode;
use crate::connector::TableSource;
use crate::graph::{Gap, Identity, JobGraphExt, LEDGER, Role, Term, TransformationKind};

const WIDER_TYPES: &str = "a type is wider now. If an earlier value did not fit, and so was rounded or read as NULL, its retraction \
    will not match it; in that case run the job with --rebuild";

const GUESSED_ROWS: &str = "some rows in state lack a new column, and have no key there. Of rows that are equal in all else, a retraction \
    may take a newer one in place of such a row. --rebuild gives all rows that column";

/// Each finding is a sentence that needs only the job's name.
#[derive(Default)]
pub(crate) struct Findings {
    /// What does not carry over. The first is the cause of any others.
    pub(crate) losses: Vec<String>,
    /// Whether any of that has seen rows that may yet be retracted.
    pub(crate) loses_updating_rows: bool,
    /// What carries over, but is not all that the query would have made of the rows so far.
    pub(crate) warnings: Vec<String>,
    /// What is done to the state that carries over.
    pub(crate) notes: Vec<String>,
    /// What carries over.
    pub(crate) kept: Vec<String>,
}

impl Restore {
    pub(crate) fn findings(&self) -> Findings {
        let saved = &self.checkpoint.metadata.nodes;
        let fitter = Fitter::new(saved, &self.graph);
        let mut findings = Findings::default();
        // The losses that follow from another, or for which no more can be said.
        let mut lesser = Vec::new();
        for (index, node) in saved.iter().enumerate().filter(|(_, node)| node.identity.kind != LEDGER) {
            let old = &node.identity;
            let subject = subject(old, node.sinks.iter().map(|&sink| &saved[sink].identity));
            match self.successor(index).and_then(|node| self.graph.identity(node)) {
                Some(new) if old.role == Role::Sink => {
                    let loss =
                        changed_filters(old, new, &fitter).or_else(|| self.changed_key(index, &fitter));
                    findings.loses_updating_rows |= loss.is_some();
                    findings.losses.extend(loss);
                }
                Some(_) => findings.kept.push(subject),
                None if old.role == Role::Sink && node.committables.is_empty() => {}
                None if self.is_needless(node) => {}
                None if old.role == Role::Sink => {
                    findings
                        .losses
                        .push(format!("{subject} still has rows to publish, and the job writes it no more"));
                }
                None => {
                    findings.loses_updating_rows |= has_updating_input(old);
                    let (reason, is_cause) = self.why_unclaimed(index, node, &fitter);
                    let list = if is_cause { &mut findings.losses } else { &mut lesser };
                    list.push(format!("{subject} cannot keep its state: {reason}"));
                }
            }
        }
        findings.losses.extend(lesser);
        self.find_in_new_job(&mut findings);
        findings
    }

    /// The loss of a saved sink of updating rows whose primary key is made of something else now.
    fn changed_key(&self, sink: usize, fitter: &Fitter<'_>) -> Option<String> {
        let node = self
            .successor(sink)
            .filter(|&node| self.has_other_sql() && self.graph.nodes()[node].is_updating)?;
        let new = self.graph.identity(node)?;
        let saved = &self.checkpoint.metadata.nodes;
        let old = &saved[sink].identity;
        let mut of_table = saved
            .iter()
            .map(|node| &node.identity)
            .filter(|other| other.role == Role::Sink && other.details == old.details);
        if old.declared.is_empty()
            || !old.may_be_table_of(new)
            || of_table.any(|other| fitter.are_same(&other.declared, &new.declared))
        {
            return None;
        }
        let [before, now] =
            [old, new].map(|sink| quoted(&Term::list(&sink.declared).text.split(", ").unique().join(", ")));
        let change = if before == now {
            "is made of something else now".to_owned()
        } else {
            format!("changed from {before} to {now}")
        };
        Some(format!(
            "the primary key of {} {change}, so its rows with the earlier keys would stay",
            subject(old, std::iter::empty())
        ))
    }

    /// Whether a saved node tracked the rows for a sink's key, and the job now knows without that that each key has one.
    fn is_needless(&self, node: &SavedNode) -> bool {
        let is_new_tracker = |(claim, identity): (&Option<_>, Option<&Identity>)| {
            claim.is_none() && identity.is_some_and(|it| it.kind == "Materialize")
        };
        node.identity.kind == "Materialize"
            && !self.claims.iter().zip(self.graph.identities()).any(is_new_tracker)
    }

    /// The reason, and whether it is more than a consequence of something else.
    fn why_unclaimed(&self, index: usize, node: &SavedNode, fitter: &Fitter<'_>) -> (String, bool) {
        if let Some((_, reason)) = self.withdrawn.iter().find(|(saved, _)| *saved == index) {
            return (reason.clone(), true);
        }
        let old = &node.identity;
        let unclaimed = (0..self.claims.len()).filter(|&node| self.claims[node].is_none());
        let outcomes =
            unclaimed.filter_map(|node| Some((self.graph.identity(node)?, fitter.fit(old, node).err())));
        let closest = outcomes.min_by_key(|(_, misfit)| match misfit {
            None => 0,
            Some(Misfit::Lack(_)) => 1,
            Some(Misfit::Facet(name)) => 2 + usize::from(name == "input" || name == "table"),
            Some(Misfit::Kind) => 4,
        });
        match closest {
            None | Some((_, Some(Misfit::Kind))) => {
                ("the query has nothing like it now".to_owned(), old.role == Role::Source)
            }
            Some((_, None)) => {
                ("several like it differ only in their filters, which have changed at once".to_owned(), true)
            }
            Some((_, Some(Misfit::Lack(reason)))) => (reason, true),
            Some((new, Some(Misfit::Facet(name)))) => (changed_facet(&name, old, new), name != "input"),
        }
    }

    /// For each node, whether it gets rows from a source that goes on from a position and meets the `condition`.
    fn follow_resumed_source(&self, condition: impl Fn(&dyn TableSource) -> bool) -> Vec<bool> {
        let mut follows: Vec<bool> = Vec::new();
        for (node, claim) in self.graph.nodes().iter().zip(&self.claims) {
            follows.push(match &node.kind {
                TransformationKind::Source(spec) => claim.is_some() && condition(&*spec.source),
                _ => node.inputs.iter().any(|input| follows[input.from.0]),
            });
        }
        follows
    }

    fn find_in_new_job(&self, findings: &mut Findings) {
        let graph = &self.graph;
        let reached = graph.sinks_reached();
        let is_edited = self.has_other_sql();
        let has_missed_rows = self.follow_resumed_source(|_| true);
        let has_values = graph.nodes().iter().any(|node| matches!(node.kind, TransformationKind::Values(_)));
        let has_missed_for_good = self.follow_resumed_source(|source| !source.can_replay());
        let mut blanks = BTreeSet::new();
        for (node, new) in graph.identities().enumerate().filter_map(|(node, new)| Some((node, new?))) {
            let subject = subject(new, reached[node].iter().filter_map(|&sink| graph.identity(sink)));
            match (&self.claims[node], &graph.nodes()[node].kind) {
                _ if new.kind == LEDGER || new.role == Role::Source => {}
                (Some(claim), _) => {
                    findings.warnings.extend((claim.fit.has_wider_types && has_updating_input(new)).then(|| WIDER_TYPES.to_owned()));
                    blanks.extend(claim.fit.blanks.iter().cloned());
                    findings.notes.extend(claim.fit.new_aggregates.iter().map(|&index| {
                        format!("`{}` is computed from the rows in state, and each group is written again", new.aggregates[index].text)
                    }));
                }
                (None, TransformationKind::Sink(spec)) if spec.write.overwrite => findings.losses.push(format!(
                    "{subject} is new to INSERT OVERWRITE, which would replace the table by only the rows that are left"
                )),
                (None, TransformationKind::Sink(spec)) if graph.is_bounded() && !spec.write.static_partition.is_empty() => {
                    findings.losses.push(format!(
                        "{subject} has another PARTITION than before, which would get only the rows that are left"
                    ));
                }
                (None, _) if is_edited && needs_earlier_rows(new) && reached[node].iter().any(|&sink| self.claims[sink].is_some()) => {
                    findings.loses_updating_rows |= has_updating_input(new);
                    findings.losses.push(format!("{subject} is new, and needs the rows that have been read already"));
                }
                (None, _) if is_edited && needs_earlier_rows(new) && has_updating_input(new) && has_missed_for_good[node] => {
                    findings.loses_updating_rows = true;
                    findings.losses.push(format!(
                        "{subject} is new, and needs the rows that have been read already; over a table of another name, it gets them"
                    ));
                }
                (None, _) if !has_missed_rows[node] && !has_values => {}
                (None, _) => findings.warnings.push(format!("{subject} is new, and misses the rows that were read before")),
            }
        }
        for Blank { table, column, gap } in blanks {
            let of_table =
                table.rsplit('.').next().filter(|name| !name.is_empty()).map(|name| format!(" of `{name}`"));
            let text = format!("the rows in state get NULL for `{column}`{}", of_table.unwrap_or_default());
            match gap {
                Gap::Added => findings.notes.push(format!("{text}, which is new")),
                Gap::Pruned => {
                    findings.warnings.push(format!("{text}: the job has not kept it, as nothing used it"))
                }
            }
        }
        findings.warnings.extend(self.guesses_rows.then(|| GUESSED_ROWS.to_owned()));
        findings.kept = std::mem::take(&mut findings.kept).into_iter().unique().collect();
        findings.warnings = std::mem::take(&mut findings.warnings).into_iter().unique().collect();
    }
}

fn has_updating_input(identity: &Identity) -> bool {
    identity.facet("kind of input").contains("updating")
}

/// Whether an operator that starts empty would give wrong rows, rather than only fewer. Those that track rows for others pass on
/// what they do not know.
fn needs_earlier_rows(identity: &Identity) -> bool {
    let only_tracks = matches!(identity.kind.as_str(), "Materialize" | "Recall");
    identity.role == Role::Operator
        && !only_tracks
        && (has_updating_input(identity) || identity.kind == "GroupAggregate")
}

/// What a user calls a source, a sink, or an operator that feeds some `sinks`.
pub(super) fn subject<'a>(identity: &Identity, sinks: impl Iterator<Item = &'a Identity>) -> String {
    let keys = identity.facet("keys");
    let keyed = |noun: &str, word: &str| match keys.is_empty() {
        true => format!("the {noun}"),
        false => format!("the {noun} {word} `{}`", keys.split(", ").unique().join(", ")),
    };
    let own = match identity.kind.as_str() {
        LEDGER => return format!("the ledger of `{}`", identity.table().unwrap_or_default()),
        "Source" => return format!("the reading of `{}`", identity.table().unwrap_or_default()),
        "Sink" => return format!("table `{}`", identity.table().unwrap_or_default()),
        "Collect" => return "the query's result".to_owned(),
        "Values" => "the VALUES".to_owned(),
        "GroupAggregate" => keyed("aggregation", "by"),
        "WindowAggregate" => keyed("window aggregation", "by"),
        "Join" | "IntervalJoin" | "WindowJoin" | "TemporalJoin" => keyed("join", "on"),
        "Normalize" => format!("{} of `{}`", keyed("latest row", "by"), identity.facet("input")),
        "KeepLast" | "KeepFirst" => keyed("deduplication", "by"),
        "Materialize" | "Recall" => keyed("tracking of rows", "by"),
        "TopN" | "WindowTopN" => keyed("Top-N", "by"),
        "Over" => keyed("OVER window", "by"),
        "Window" => keyed("session window", "by"),
        "Match" => keyed("MATCH_RECOGNIZE", "by"),
        "Sort" => "the ORDER BY".to_owned(),
        "Limit" => "the LIMIT".to_owned(),
        _ => identity.describe(),
    };
    match sinks.filter_map(Identity::table).unique().join("`, `") {
        tables if tables.is_empty() => own,
        tables => format!("{own} for `{tables}`"),
    }
}

fn changed_facet(name: &str, old: &Identity, new: &Identity) -> String {
    let [before, now] = [old, new].map(|identity| identity.facet(name));
    match (name, old.kind.as_str()) {
        ("input", _) => "what it reads has changed".to_owned(),
        ("table", "Values") => "their rows have changed".to_owned(),
        ("table", _) => "the query reads that table no more".to_owned(),
        ("definition", "Join" | "IntervalJoin" | "WindowJoin" | "TemporalJoin") => {
            "its kind or its condition has changed".to_owned()
        }
        ("definition", "TopN" | "WindowTopN") => "its order or its ranks have changed".to_owned(),
        ("definition", "WindowAggregate" | "Window" | "Over") => "its windows have changed".to_owned(),
        ("definition", _) => "its definition has changed".to_owned(),
        ("keys", _) if before == now => "what its keys are made of has changed".to_owned(),
        _ => format!("its {name} changed from {} to {}", quoted(before), quoted(now)),
    }
}

/// The loss of a sink whose filters on updating rows have changed.
fn changed_filters(old: &Identity, new: &Identity, fitter: &Fitter<'_>) -> Option<String> {
    if fitter.are_same(&old.filters, &new.filters) {
        return None;
    }
    let only = |own: &[Term], others: &[Term]| {
        let differing = own.iter().filter(|term| !others.contains(term));
        quoted(&differing.map(|term| &term.text).unique().join(" AND "))
    };
    let before = only(&old.filters, &new.filters);
    let now = only(&new.filters, &old.filters);
    let change = if before == now {
        "has another input now".to_owned()
    } else {
        format!("changed from {before} to {now}")
    };
    Some(format!(
        "the filter on updating rows for {} {change}, so the job would retract rows that it never added, or fail to retract some",
        subject(old, std::iter::empty())
    ))
}

fn quoted(text: &str) -> String {
    if text.is_empty() { "none".to_owned() } else { format!("`{text}`") }
}

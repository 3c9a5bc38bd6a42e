//! Whether the aggregates that an edit adds can be computed from state upstream.

use std::collections::{BTreeSet, HashSet};

use super::fit::lack_of_aggregate;
use super::matching::Claim;
use super::metadata::SavedNode;
use crate::graph::{Gap, JobGraph, JobGraphExt, Origin, Term};
use crate::operators::OperatorSpec;

/// Takes back each claim that needs an aggregate which cannot be computed. Returns the saved node of each, and the reason.
pub(super) fn withdraw_unfounded(
    claims: &mut [Option<Claim>],
    saved: &[SavedNode],
    graph: &JobGraph,
) -> Vec<(usize, String)> {
    let reached = graph.sinks_reached();
    let mut withdrawn = Vec::new();
    // The digests of the columns of the new aggregates so far.
    let mut announced = HashSet::new();
    for node in 0..claims.len() {
        let Some((claim, identity)) = claims[node].as_ref().zip(graph.identity(node)) else { continue };
        let new = claim.fit.new_aggregates.iter().map(|&index| &identity.aggregates[index]);
        let old = &saved[claim.saved].identity.aggregates;
        let replaces_some = old.len() + new.len() > identity.aggregates.len();
        let why_unfounded = |call: &Term| {
            let obstacle = obstacle(call, node, claims, graph)
                .or_else(|| replaces_some.then(|| keyless_table(&reached[node], claims, graph))?)?;
            Some(lack_of_aggregate(call, old, &obstacle))
        };
        let reason = match claim.fit.awaited.iter().find(|(column, _)| !announced.contains(column)) {
            Some((_, text)) => Some(format!("it now needs `{text}`, which it has not kept")),
            None => new.clone().find_map(why_unfounded),
        };
        match reason {
            Some(reason) => withdrawn.extend(claims[node].take().map(|claim| (claim.saved, reason))),
            None => announced.extend(new.filter_map(|call| match call.origin.as_deref()? {
                Origin::Aggregate { column, .. } => Some(column.clone()),
                _ => None,
            })),
        }
    }
    withdrawn
}

/// Why the rows that `sinks` have had cannot be corrected, if the table of one has no key.
fn keyless_table(sinks: &BTreeSet<usize>, claims: &[Option<Claim>], graph: &JobGraph) -> Option<String> {
    let sink = sinks.iter().find(|&&sink| {
        claims[sink].is_some() && graph.updatable_table(sink).is_some_and(|table| table.key.is_empty())
    })?;
    let table = graph.identity(*sink)?.table()?;
    Some(format!("`{table}` has no primary key by which its rows could be corrected"))
}

/// Why the rows that `node` has aggregated cannot be shown to the new aggregate `call`, if they cannot.
fn obstacle(call: &Term, node: usize, claims: &[Option<Claim>], graph: &JobGraph) -> Option<String> {
    let read = call.source_columns();
    let mut open: Vec<usize> = graph.nodes()[node].inputs.iter().map(|edge| edge.from.0).collect();
    let mut seen = HashSet::new();
    while let Some(node) = open.pop() {
        let step = &graph.nodes()[node];
        match (step.operator(), claims[node].as_ref().zip(graph.identity(node))) {
            _ if !seen.insert(node) => {}
            (Some(spec), Some((claim, identity))) if spec.holds_result() => {
                let columns = identity.columns.iter().flatten().zip(claim.fit.gaps.iter().flatten());
                let pruned = columns.filter(|(_, gap)| **gap == Some(Gap::Pruned));
                if let Some((_, name)) =
                    pruned.flat_map(|(term, _)| term.source_columns()).find(|it| read.contains(it))
                {
                    return Some(format!("the job has not kept `{name}` for all the rows that it has read"));
                }
            }
            (Some(spec), _) if is_repeatable(spec, step.is_updating) => {
                open.extend(step.inputs.iter().map(|edge| edge.from.0))
            }
            (Some(spec), _) if spec.state_ttl().is_some() => {
                return Some("rows that it needs may have expired".to_owned());
            }
            _ => return Some("the job has not kept the rows that it has read".to_owned()),
        }
    }
    None
}

/// Whether an operator has no state, and gives for a row what it gave before. Where a lookup's result may be retracted, the plan
/// keeps that result if any aggregate reads it.
fn is_repeatable(spec: &OperatorSpec, is_updating: bool) -> bool {
    use OperatorSpec::{Combine, Filter, LookupJoin, Project, Union, Unnest};
    matches!(spec, Filter(_) | Project(_) | Union | Unnest(_) | Combine(_))
        || (matches!(spec, LookupJoin(_)) && is_updating)
}

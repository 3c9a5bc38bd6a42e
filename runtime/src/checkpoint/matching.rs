//! Which saved state each transformation of a job takes over.

use std::collections::HashSet;

use itertools::Itertools;

use super::fit::{Fit, Fitter};
use super::metadata::SavedNode;
use crate::graph::{Identity, JobGraph, JobGraphExt, Role};

/// The saved node that a transformation takes over.
#[derive(Clone)]
pub(super) struct Claim {
    pub(super) saved: usize,
    pub(super) fit: Fit,
}

/// A transformation of the new job that may take over saved state.
#[derive(Clone)]
struct Claimant<'a> {
    node: usize,
    identity: &'a Identity,
    /// The saved sinks that its rows go on to, unless it fits nothing that fed one of those.
    sinks: Vec<usize>,
    /// The saved nodes that it fits.
    options: Vec<Claim>,
}

struct Matching<'a> {
    saved: &'a [SavedNode],
    claims: Vec<Option<Claim>>,
    taken: HashSet<usize>,
}

/// For each transformation of `graph`, its claim if it has one.
///
/// If several saved nodes [fit](Fitter::fit) a transformation, one that fed the same sink is preferred, then one that it fits
/// exactly, and then one of the same variant. After that, if exactly one saved node is left for a transformation, and no other
/// competes for it, the two are taken to be the same operator, edited. If several saved nodes could match, none is chosen.
pub(super) fn claims(saved: &[SavedNode], graph: &JobGraph) -> Vec<Option<Claim>> {
    let fitter = Fitter::new(saved, graph);
    let claimant = |(node, identity): (usize, Option<_>)| {
        let option = |(saved, old): (usize, &SavedNode)| {
            Some(Claim { saved, fit: fitter.fit(&old.identity, node).ok()? })
        };
        let options = saved.iter().enumerate().filter_map(option);
        Some(Claimant { node, identity: identity?, sinks: Vec::new(), options: options.collect() })
    };
    let claimants = graph.identities().enumerate().filter_map(claimant);
    let (sinks, mut claimants): (Vec<_>, Vec<_>) =
        claimants.partition(|claimant| claimant.identity.role == Role::Sink);
    let mut matching = Matching { saved, claims: vec![None; graph.nodes().len()], taken: HashSet::new() };
    matching.match_sinks(&sinks);

    let reached = graph.sinks_reached();
    for claimant in &mut claimants {
        let claimed = reached[claimant.node].iter().filter_map(|&sink| matching.claims[sink].as_ref());
        claimant.sinks = claimed.map(|claim| claim.saved).collect();
        let feeds_same_sink =
            |claim: &Claim| saved[claim.saved].sinks.iter().any(|sink| claimant.sinks.contains(sink));
        match claimant.options.iter().any(feeds_same_sink) {
            true => claimant.options.retain(feeds_same_sink),
            false => claimant.sinks.clear(),
        }
    }
    // The claimants that keep the most columns choose first, as the fewest saved nodes fit them.
    claimants.sort_by_key(|claimant| std::cmp::Reverse(width(claimant.identity)));
    let mut exact = claimants.clone();
    exact.iter_mut().for_each(|claimant| claimant.options.retain(|claim| !claim.fit.is_inexact));
    matching.match_operators(&exact);

    // What needs more than was saved is the same operator only if no other has taken its place, or if both see the same rows.
    let (placed, mut inexact): (Vec<_>, Vec<_>) =
        claimants.into_iter().partition(|it| matching.claims[it.node].is_some());
    for claimant in &mut inexact {
        let rivals = placed.iter().filter(|other| claimant.competes_with(other));
        let theirs =
            rivals.filter_map(|other| Some(matching.claims[other.node].as_ref()?.saved)).collect_vec();
        let variant = &claimant.identity.variant;
        let is_free =
            |claim: &Claim| !theirs.contains(&claim.saved) || saved[claim.saved].identity.variant == *variant;
        claimant.options.retain(|claim| claim.fit.is_inexact && is_free(claim));
    }
    matching.match_operators(&inexact);
    matching.claims
}

impl Matching<'_> {
    /// A sink's output is published once, and any sink of its table can do that.
    fn match_sinks(&mut self, sinks: &[Claimant<'_>]) {
        for (must_be_same, sink) in [true, false].into_iter().cartesian_product(sinks) {
            let is_free = |claim: &&Claim| {
                (!must_be_same || self.is_same_variant(sink, claim)) && !self.taken.contains(&claim.saved)
            };
            if self.claims[sink.node].is_none() {
                self.assign(sink.node, sink.options.iter().find(is_free).cloned());
            }
        }
    }

    /// One saved node may serve several transformations.
    fn match_operators(&mut self, claimants: &[Claimant<'_>]) {
        for claimant in claimants {
            let same = claimant.options.iter().filter(|claim| self.is_same_variant(claimant, claim));
            let rank = |claim: &&Claim| {
                (self.taken.contains(&claim.saved), width(&self.saved[claim.saved].identity))
            };
            self.assign(claimant.node, same.min_by_key(rank).cloned());
        }
        let wants = |other: &Claimant<'_>, option: &Claim| match &self.claims[other.node] {
            Some(claim) => claim.saved == option.saved,
            None => other.options.iter().any(|claim| claim.saved == option.saved),
        };
        let edited =
            claimants.iter().filter(|claimant| self.claims[claimant.node].is_none()).map(|claimant| {
                let rivals = || claimants.iter().filter(|other| claimant.competes_with(other));
                let free =
                    claimant.options.iter().filter(|option| !rivals().any(|other| wants(other, option)));
                (claimant.node, free.exactly_one().ok().cloned())
            });
        edited.collect_vec().into_iter().for_each(|(node, claim)| self.assign(node, claim));
    }

    fn assign(&mut self, node: usize, claim: Option<Claim>) {
        self.taken.extend(claim.as_ref().map(|claim| claim.saved));
        self.claims[node] = claim;
    }

    fn is_same_variant(&self, claimant: &Claimant<'_>, claim: &Claim) -> bool {
        self.saved[claim.saved].identity.variant == claimant.identity.variant
    }
}

impl Claimant<'_> {
    /// An operator that fed two sinks may become two operators that feed one each. Otherwise, no two edited ones may claim the
    /// same saved node.
    fn competes_with(&self, other: &Self) -> bool {
        other.node != self.node
            && (self.sinks.is_empty() || other.sinks.iter().any(|sink| self.sinks.contains(sink)))
    }
}

fn width(identity: &Identity) -> usize {
    identity.columns.iter().flatten().chain(&identity.aggregates).count()
}

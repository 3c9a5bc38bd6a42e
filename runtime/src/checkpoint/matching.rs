//! Which saved state each transformation of a job takes over, and why some fits none.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Identity, Role, Term};
use crate::state::{Edit, Selection};

/// The saved node that a transformation takes over.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub(crate) saved: usize,
    pub(crate) edit: Edit,
}

/// A claim for each of `wanted` that can have one.
///
/// Equal facets are what counts. Where several have those, the variant decides; and once those pairs are out of the way,
/// one that is left on each side is the same one, edited. Between more than that, nothing is guessed.
pub(crate) fn claims(saved: &[&Identity], wanted: &[Option<&Identity>]) -> Vec<Option<Claim>> {
    let (mut claims, mut is_taken) = (vec![None::<Claim>; wanted.len()], vec![false; saved.len()]);
    let fits = |new: &Identity| {
        let fitting =
            saved.iter().enumerate().filter_map(|(saved, old)| Some(Claim { saved, edit: edit(old, new)? }));
        fitting.collect_vec()
    };
    let fitting = wanted.iter().map(|new| new.map(fits).unwrap_or_default()).collect_vec();
    // Those that keep most columns choose first, as they have the least choice.
    let width = |new: &Identity| new.columns.iter().flatten().chain(&new.aggregates).count();
    let order = wanted.iter().enumerate().filter_map(|(index, new)| Some((index, (*new)?)));
    let order = order.sorted_by_key(|(_, new)| std::cmp::Reverse(width(new))).collect_vec();
    for &(index, new) in &order {
        // What one operator has computed serves several, but a sink's output is published once.
        let same = fitting[index].iter().filter(|claim| saved[claim.saved].variant == new.variant);
        let best = same.min_by_key(|claim| (is_taken[claim.saved], width(saved[claim.saved])));
        claims[index] = best.filter(|claim| new.role != Role::Sink || !is_taken[claim.saved]).cloned();
        claims[index].iter().for_each(|claim| is_taken[claim.saved] = true);
    }
    let open = order.iter().map(|(index, _)| *index).filter(|&index| claims[index].is_none()).collect_vec();
    let rivals = open.iter().flat_map(|&index| &fitting[index]).map(|claim| claim.saved).counts();
    for index in open {
        let mut free = fitting[index].iter().filter(|claim| !is_taken[claim.saved]);
        // Any sink of a table can publish what another has written.
        let is_sink = wanted[index].is_some_and(|new| new.role == Role::Sink);
        let first =
            free.next().filter(|claim| is_sink || (free.next().is_none() && rivals[&claim.saved] == 1));
        claims[index] = first.cloned();
        claims[index].iter().for_each(|claim| is_taken[claim.saved] = true);
    }
    claims
}

/// Why the state of `old` does not serve the one of `candidates` that is most like it.
pub(crate) fn explain(old: &Identity, candidates: &[&Identity]) -> String {
    let alike = candidates.iter().filter(|new| new.kind == old.kind).map(|new| differences(old, new));
    match alike.min_by_key(|differences| {
        (differences.iter().any(|text| text.contains("its input")), differences.len())
    }) {
        None => "the job has nothing like it now".to_owned(),
        Some(differences) if differences.is_empty() => {
            "several of its kind differ only in their filters, and have changed at once".to_owned()
        }
        Some(differences) => differences.join("; "),
    }
}

/// How a sink's filters have changed, if they have.
pub(crate) fn filter_difference(old: &Identity, new: &Identity) -> Option<String> {
    let list = |filters: &[Term]| filters.iter().map(|filter| &filter.text).join(" AND ");
    let (before, now) = (list(&old.filters), list(&new.filters));
    (old.filters != new.filters).then(|| change("filter on updating rows", &before, &now))
}

fn edit(old: &Identity, new: &Identity) -> Option<Edit> {
    if (old.role, &old.kind, &old.facets) != (new.role, &new.kind, &new.facets) {
        return None;
    }
    let select = |old: &[Term], new: &[Term]| {
        let known: HashMap<_, _> =
            old.iter().enumerate().map(|(position, term)| (&term.digest, position)).collect();
        let positions = new.iter().map(|term| known.get(&term.digest).copied()).collect::<Option<_>>()?;
        Some((old != new).then_some(Selection { saved: old.len(), positions }))
    };
    Some(Edit {
        columns: [select(&old.columns[0], &new.columns[0])?, select(&old.columns[1], &new.columns[1])?],
        aggregates: select(&old.aggregates, &new.aggregates)?,
    })
}

fn differences(old: &Identity, new: &Identity) -> Vec<String> {
    let facet = |name: &String| {
        let [before, now] = [old, new].map(|identity| identity.facets.get(name));
        let [before_text, now_text] = [before, now].map(|term| term.map_or("", |term| &term.text));
        (before != now).then(|| change(name, before_text, now_text))
    };
    // Other input makes for other keys too, which is not worth saying.
    let names = old.facets.keys().merge(new.facets.keys()).dedup();
    let mut differences =
        facet(&"input".to_owned()).map_or_else(|| names.filter_map(facet).collect_vec(), |input| vec![input]);
    let lists = [("column", &old.columns[0], &new.columns[0]), ("column", &old.columns[1], &new.columns[1])];
    // Where a facet differs, the columns are apt to differ only because it does.
    let is_needed = differences.is_empty();
    for (noun, before, now) in lists.into_iter().chain([("aggregate", &old.aggregates, &new.aggregates)]) {
        let added = now.iter().filter(|term| is_needed && !before.contains(term)).take(3);
        differences.extend(added.map(|term| match before.iter().any(|saved| saved.text == term.text) {
            true => format!("the {noun} `{}` has another type or definition now", term.text),
            false => format!("it now needs the {noun} `{}`, which it did not keep", term.text),
        }));
    }
    differences
}

fn change(name: &str, before: &str, now: &str) -> String {
    let [quoted_before, quoted_now] =
        [before, now].map(|text| if text.is_empty() { "none".to_owned() } else { format!("`{text}`") });
    match before == now {
        true => format!("what goes into its {name}, {quoted_now}, has changed"),
        false => format!("its {name} changed from {quoted_before} to {quoted_now}"),
    }
}

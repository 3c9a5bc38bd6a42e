//! Whether the state that one operator has saved can serve another, and what has to be done to it for that.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, new_null_array};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::metadata::SavedNode;
use crate::aggregates::{AccumulatorSet, AggregateFunction, widening_of_totals};
use crate::graph::{Gap, Identity, JobGraph, JobGraphExt, LEDGER, Origin, Role, Term, digest};
use crate::operators::OperatorSpec;
use crate::state::{Edit, Pick, SavedType, Selection, SlotValues};

/// How many terms are looked at to fill one column. Shared expressions can be exponentially many.
const MAX_STEPS: usize = 1000;

/// How a saved state carries over.
#[derive(Clone, Default)]
pub(super) struct Fit {
    pub(super) edit: Edit,
    /// For each column of each input, why some rows lack its value, if some do.
    pub(super) gaps: [Vec<Option<Gap>>; 2],
    /// The columns of tables in which the saved rows get NULL now.
    pub(super) blanks: BTreeSet<Blank>,
    /// The positions of the aggregates that have to be computed from state upstream.
    pub(super) new_aggregates: Vec<usize>,
    /// The aggregates upstream that the saved rows get NULL for, by the digest and the text of their columns. That is right only if
    /// they are new, since each of their groups is then updated.
    pub(super) awaited: Vec<(String, String)>,
    /// Whether it needs more than some of the saved columns, as they are.
    pub(super) is_inexact: bool,
    /// Whether any key, column or aggregate has a wider type than it had.
    pub(super) has_wider_types: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Blank {
    pub(super) table: String,
    pub(super) column: String,
    pub(super) gap: Gap,
}

/// Why a saved state does not carry over.
#[derive(Clone)]
pub(super) enum Misfit {
    /// The operator is of another kind.
    Kind,
    /// The facet of this name has changed.
    Facet(String),
    /// It lacks something, which this sentence names.
    Lack(String),
}

/// Says that the `saved` aggregates lack `call`, which cannot be computed because of the `obstacle`.
pub(super) fn lack_of_aggregate(call: &Term, saved: &[Term], obstacle: &str) -> String {
    if saved.iter().any(|old| old.text == call.text) {
        format!("`{}` has another type or definition now", call.text)
    } else {
        format!("`{}` is new, and {obstacle}", call.text)
    }
}

pub(super) struct Fitter<'a> {
    saved: &'a [SavedNode],
    graph: &'a JobGraph,
    /// Whether each column that the job reads still holds all the values that it did. If not, no loose digest is trusted.
    are_sources_as_wide: bool,
}

/// The saved terms of one list, by both their digests.
struct SavedTerms<'a> {
    terms: &'a [Term],
    exact: HashMap<&'a str, usize>,
    loose: HashMap<&'a str, Vec<usize>>,
}

/// Works out one column that a state lacks.
struct Filler<'a> {
    fitter: &'a Fitter<'a>,
    saved: &'a SavedTerms<'a>,
    /// The saved columns that are needed no more.
    dropped: &'a [&'a Term],
    fit: &'a mut Fit,
    gap: Option<Gap>,
    steps: usize,
}

impl Fit {
    /// Notes which saved term, if any, has the values of `new`.
    fn note_match(&mut self, old: Option<&Term>, new: &Term) {
        self.is_inexact |= old != Some(new);
        self.has_wider_types |= old.is_some_and(|old| has_other_types(old, new));
    }
}

impl<'a> Fitter<'a> {
    pub(super) fn new(saved: &'a [SavedNode], graph: &'a JobGraph) -> Self {
        let mut fitter = Self { saved, graph, are_sources_as_wide: true };
        let is_narrowed = |new: &Identity| {
            let types: HashMap<_, _> =
                fitter.declared_before(&new.details).map(|old| (&old.text, &old.types)).collect();
            new.declared.iter().filter(|column| !column.types.is_empty()).any(|column| {
                types
                    .get(&column.text)
                    .is_some_and(|old| !old.is_empty() && !SavedType::all_widen(old, &column.types))
            })
        };
        fitter.are_sources_as_wide =
            !graph.identities().flatten().filter(|new| new.role == Role::Source).any(is_narrowed);
        fitter
    }

    /// How the state of `old` would serve the graph's `node`.
    pub(super) fn fit(&self, old: &Identity, node: usize) -> Result<Fit, Misfit> {
        let new = self.graph.identity(node).filter(|new| (old.role, &old.kind) == (new.role, &new.kind));
        let new = new.ok_or(Misfit::Kind)?;
        let may_widen = self.are_sources_as_wide || new.kind == LEDGER;
        // Other input makes for other keys too, which is not worth saying.
        let names =
            ["input"].into_iter().chain(old.facets.keys().merge(new.facets.keys()).map(String::as_str));
        for name in names {
            match (old.facets.get(name), new.facets.get(name)) {
                (None, None) => {}
                (Some(old), Some(new)) if old == new || (may_widen && is_widening(old, new)) => {}
                _ => return Err(Misfit::Facet(name.to_owned())),
            }
        }
        let mut fit = Fit { is_inexact: old.facets != new.facets, ..Fit::default() };
        fit.has_wider_types =
            old.facets.values().zip(new.facets.values()).any(|(old, new)| has_other_types(old, new));
        for side in 0..2 {
            fit.edit.columns[side] =
                self.columns(&SavedTerms::new(&old.columns[side], may_widen), new, side, &mut fit)?;
        }
        fit.edit.aggregates =
            self.aggregates(&SavedTerms::new(&old.aggregates, may_widen), new, node, &mut fit)?;
        fit.edit.widens = fit.is_inexact;
        Ok(fit)
    }

    /// Whether two lists of filters or columns have the same values.
    pub(super) fn are_same(&self, old: &[Term], new: &[Term]) -> bool {
        let is_same = |(old, new)| old == new || (self.are_sources_as_wide && is_widening(old, new));
        old.len() == new.len() && old.iter().zip(new).all(is_same)
    }

    fn columns(
        &self,
        saved: &SavedTerms<'_>,
        new: &Identity,
        side: usize,
        fit: &mut Fit,
    ) -> Result<Option<Selection>, Misfit> {
        let wanted = &new.columns[side];
        let mut found = wanted.iter().map(|term| saved.find(term, &[])).collect_vec();
        // A table's column that stands where one has gone, with its type, has been renamed.
        for (position, (old, term)) in
            saved.terms.iter().zip(wanted).enumerate().filter(|_| new.kind == LEDGER)
        {
            if found[position].is_none() && old.types == term.types && !found.contains(&Some(position)) {
                found[position] = Some(position);
            }
        }
        let kept: BTreeSet<usize> = found.iter().flatten().copied().collect();
        let dropped = (0..saved.terms.len()).filter(|position| !kept.contains(position));
        let dropped = dropped.map(|position| &saved.terms[position]).collect_vec();
        let mut picks = Vec::new();
        for (term, found) in wanted.iter().zip(found) {
            fit.note_match(found.map(|position| &saved.terms[position]), term);
            let mut filler = Filler { fitter: self, saved, dropped: &dropped, fit, gap: None, steps: 0 };
            let pick = match found {
                Some(position) => Ok(filler.take(position)),
                None => filler.fill(term, Some(&[])),
            };
            let pick = pick.map_err(|reason| {
                let is_changed = dropped.iter().any(|old| old.text == term.text);
                Misfit::Lack(match reason {
                    _ if is_changed => format!("`{}` has another type or definition now", term.text),
                    Some(reason) => format!("it now needs `{}`, and {reason}", term.text),
                    None => format!("it now needs `{}`, which it has not kept", term.text),
                })
            })?;
            let gap = filler.gap;
            fit.gaps[side].push(gap);
            picks.push(pick);
        }
        Ok((saved.terms != wanted).then_some(Selection { saved: saved.terms.len(), picks }))
    }

    fn aggregates(
        &self,
        saved: &SavedTerms<'_>,
        new: &Identity,
        node: usize,
        fit: &mut Fit,
    ) -> Result<Option<Selection>, Misfit> {
        let mut picks = Vec::new();
        for (index, term) in new.aggregates.iter().enumerate() {
            let found = saved.find(term, &[]);
            fit.note_match(found.map(|position| &saved.terms[position]), term);
            picks.push(match found {
                Some(position) => widened_aggregate(position, &saved.terms[position], term),
                None => {
                    fit.new_aggregates.push(index);
                    Pick::Constant(
                        self.empty_aggregate(node, index)
                            .map_err(|reason| Misfit::Lack(lack_of_aggregate(term, saved.terms, reason)))?,
                    )
                }
            });
        }
        Ok((saved.terms != new.aggregates).then_some(Selection { saved: saved.terms.len(), picks }))
    }

    /// The state of one of a node's aggregates that has seen no row, if it could be brought up to date from rows in state.
    fn empty_aggregate(&self, node: usize, index: usize) -> Result<ArrayRef, &'static str> {
        let Some(OperatorSpec::GroupAggregate(spec)) = self.graph.nodes()[node].operator() else {
            return Err("it needs rows that have been read already");
        };
        let aggregation = &spec.aggregation;
        let call = &aggregation.aggregates[index..=index];
        if call[0].function.depends_on_order() {
            return Err("it needs the rows in the order in which they came");
        }
        let export = || {
            let mut accumulators = AccumulatorSet::new(&aggregation.input, call, aggregation.retracts)?;
            accumulators.grow(1);
            accumulators.export(&[0])
        };
        export().ok().and_then(|mut columns| columns.pop()).ok_or("it cannot start empty")
    }

    /// The columns that `table` declared when the checkpoint was taken, if that says.
    fn declared_before(&self, table: &str) -> impl Iterator<Item = &'a Term> {
        let sources = self.saved.iter().map(|node| &node.identity).filter(|old| old.role == Role::Source);
        sources.filter(move |old| old.details == table).flat_map(|old| &old.declared)
    }

    fn gap_of(&self, table: &str, column: &str) -> Gap {
        let sources = self.graph.identities().flatten().filter(|new| new.details == table);
        let is_declared = sources.flat_map(|new| &new.declared).any(|new| new.text == column);
        let before = self.declared_before(table).collect_vec();
        let is_added = is_declared && !before.is_empty() && before.iter().all(|old| old.text != column);
        if is_added { Gap::Added } else { Gap::Pruned }
    }
}

impl<'a> SavedTerms<'a> {
    fn new(terms: &'a [Term], may_widen: bool) -> Self {
        let numbered = || terms.iter().enumerate();
        let loose = numbered().filter(|(_, term)| may_widen && !term.loose_digest.is_empty());
        Self {
            terms,
            exact: numbered().map(|(position, term)| (term.digest.as_str(), position)).collect(),
            loose: loose.map(|(position, term)| (term.loose_digest.as_str(), position)).into_group_map(),
        }
    }

    /// The saved term that has the values of `term`, once that has passed the `sides` of some joins, the last one first.
    fn find(&self, term: &Term, sides: &[&str]) -> Option<usize> {
        let joined =
            |own: &String| sides.iter().rev().fold(own.clone(), |inner, side| digest([*side, &inner]));
        self.exact.get(joined(&term.digest).as_str()).copied().or_else(|| {
            let mut alike = self.loose.get(joined(&term.loose_digest).as_str())?.iter().copied();
            alike.find(|&position| SavedType::all_widen(&self.terms[position].types, &term.types))
        })
    }
}

impl Filler<'_> {
    /// What the saved rows have in the column `term`, if a table's columns that they lack are NULL. `sides` are the joins between
    /// that term and the state, or `None` if the state has nothing of the term's stream. An error may have a reason.
    #[recursive::recursive]
    fn fill(&mut self, term: &Term, sides: Option<&[&str]>) -> Result<Pick, Option<String>> {
        if let Some(position) = sides.and_then(|sides| self.saved.find(term, sides)) {
            return Ok(self.take(position));
        }
        self.steps += 1;
        let data_type = term.data_type.as_ref().filter(|_| self.steps <= MAX_STEPS).ok_or(None)?;
        let null = || Pick::Constant(new_null_array(data_type, 1));
        match term.origin.as_deref().ok_or(None)? {
            Origin::Written if self.dropped.iter().any(|old| old.text == term.text) => Err(None),
            Origin::Written => Ok(null()),
            Origin::Column { name, is_nullable: false, .. } => Err(Some(format!("`{name}` is NOT NULL"))),
            // The state has had that column's values in another form, so NULL would lose them.
            Origin::Column { name, .. } if self.dropped.iter().any(|old| mentions(&old.text, name)) => {
                Err(None)
            }
            Origin::Column { table, name, .. } => {
                let gap = self.fitter.gap_of(table, name);
                self.gap = self.gap.max(Some(gap));
                self.fit.blanks.insert(Blank { table: table.clone(), column: name.clone(), gap });
                Ok(null())
            }
            Origin::Computed { .. } if term.volatile_call.is_some() => Err(None),
            Origin::Computed { expr, inputs } => {
                let input =
                    |(position, input): &(usize, Term)| -> Result<(usize, DataType, Pick), Option<String>> {
                        Ok((*position, input.data_type.clone().ok_or(None)?, self.fill(input, sides)?))
                    };
                Ok(Pick::Computed(expr.clone(), inputs.iter().map(input).try_collect()?))
            }
            Origin::Joined { side, is_padded, column } => {
                let sides = sides.map(|sides| [sides, &[side]].concat());
                let pick = self.fill(column, sides.as_deref())?;
                // Nothing tells a row that the join has padded from one with NULL in all that is read.
                if *is_padded && !self.is_null_without_values(&pick) { Err(None) } else { Ok(pick) }
            }
            // Nothing tells which branch a row has come from.
            Origin::Union(branches) => {
                for branch in branches {
                    let pick = self.fill(branch, None)?;
                    self.is_null_without_values(&pick).then_some(()).ok_or(None)?;
                }
                Ok(null())
            }
            Origin::Aggregate { column, .. } => {
                self.fit.awaited.push((column.clone(), term.text.clone()));
                Ok(null())
            }
        }
    }

    fn take(&mut self, position: usize) -> Pick {
        self.gap = self.gap.max(self.saved.terms[position].gap);
        Pick::Saved(position)
    }

    /// Whether `pick` gives NULL for a row that has NULL in all saved columns.
    fn is_null_without_values(&self, pick: &Pick) -> bool {
        let nulls = vec![Arc::new(NullArray::new(1)) as ArrayRef; self.saved.terms.len()];
        pick.column(&nulls, 1).is_ok_and(|value| value.logical_null_count() == 1)
    }
}

fn has_other_types(old: &Term, new: &Term) -> bool {
    !old.types.is_empty() && old.types != new.types
}

fn is_widening(old: &Term, new: &Term) -> bool {
    !old.loose_digest.is_empty()
        && old.loose_digest == new.loose_digest
        && SavedType::all_widen(&old.types, &new.types)
}

/// How the state of the saved aggregate `old` becomes that of `new`.
fn widened_aggregate(position: usize, old: &Term, new: &Term) -> Pick {
    let is_total = matches!(new.origin.as_deref(), Some(Origin::Aggregate { spec, .. })
        if !spec.distinct && matches!(spec.function, AggregateFunction::Sum | AggregateFunction::Avg));
    let argument = |term: &Term| term.types.first()?.to_arrow();
    match argument(old).zip(argument(new)) {
        Some((from, to)) if is_total && from != to => {
            Pick::Converted(position, widening_of_totals(&from, &to))
        }
        _ => Pick::Saved(position),
    }
}

/// Whether `name` stands in `text` as a word of its own.
fn mentions(text: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(is_word) && !text[at + name.len()..].starts_with(is_word))
}

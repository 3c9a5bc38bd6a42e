//! A match in the making. Its rows are consecutive, so it is a first row and a count for each variable.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;

use super::{AfterMatch, MatchExpr, MatchSpec, Term};
use crate::aggregates::{AccumulatorSet, Op};
use crate::columns::evaluate;
use crate::state::{Slot, SlotValues};
use crate::{ChangeBatch, Error, Result, record_batch};

#[derive(Debug, Clone)]
pub(super) struct Run {
    pub(super) start: usize,
    /// The rows of each variable up to the one that took the last row.
    pub(super) counts: Vec<usize>,
}

impl Run {
    /// The rows of one variable, or of all.
    pub(super) fn rows(&self, variable: Option<usize>) -> Range<usize> {
        let after = |variables: usize| self.start + self.counts.iter().take(variables).sum::<usize>();
        variable.map_or(self.start..after(usize::MAX), |variable| after(variable)..after(variable + 1))
    }

    /// The runs that the next row would make of this one, by each variable that could take it, in their order.
    /// A greedy variable is offered a row beyond its most too: if that fits, it ends the run.
    pub(super) fn continuations(&self, spec: &MatchSpec) -> Vec<Self> {
        let mut runs = Vec::new();
        for (variable, (quantifier, _)) in
            spec.variables.iter().enumerate().skip(self.counts.len().saturating_sub(1))
        {
            let count = self.counts.get(variable).copied().unwrap_or(0);
            if count < quantifier.max || quantifier.is_greedy {
                let mut counts = self.counts.clone();
                counts.resize(variable + 1, 0);
                counts[variable] += 1;
                runs.push(Self { start: self.start, counts });
            }
            if count < quantifier.min {
                break;
            }
        }
        runs
    }

    /// The variable that took the last row.
    pub(super) fn variable(&self) -> usize {
        self.counts.len() - 1
    }

    pub(super) fn is_complete(&self, spec: &MatchSpec) -> bool {
        spec.variables
            .iter()
            .enumerate()
            .all(|(variable, (quantifier, _))| self.rows(Some(variable)).len() >= quantifier.min)
    }

    /// The earliest row at which the next match may start.
    pub(super) fn next_start(&self, skip: AfterMatch) -> Result<usize> {
        let row = match skip {
            AfterMatch::PastLastRow => Some(self.rows(None).end),
            AfterMatch::ToNextRow => Some(self.start + 1),
            AfterMatch::ToFirst(variable) => self.rows(Some(variable)).next(),
            AfterMatch::ToLast(variable) => self.rows(Some(variable)).next_back(),
        };
        row.filter(|row| *row > self.start).ok_or_else(|| {
            Error::bad_data(
                "AFTER MATCH SKIP TO names a variable that has no row in a match, or that has its first",
            )
            .help("skip to a later variable that always has a row, or use SKIP TO NEXT ROW")
        })
    }
}

impl MatchExpr {
    /// Whether it looks only at the row that `variable` is offered.
    pub(super) fn is_about_one_row(&self, variable: usize) -> bool {
        self.terms
            .iter()
            .all(|(of, term)| matches!(term, Term::Last(0, _)) && of.is_none_or(|of| of == variable))
    }

    /// Its value for each of `runs`, whose rows are in `rows`.
    pub(super) fn evaluate(&self, rows: &RecordBatch, runs: &[&Run]) -> Result<ArrayRef> {
        let value = |(variable, term): &(Option<usize>, Term)| {
            let ranges = runs.iter().map(|run| run.rows(*variable));
            let (column, picked): (_, UInt32Array) = match *term {
                Term::First(offset, column) => {
                    (column, ranges.map(|mut range| Some(range.nth(offset)? as u32)).collect())
                }
                Term::Last(offset, column) => {
                    (column, ranges.map(|mut range| Some(range.nth_back(offset)? as u32)).collect())
                }
                Term::Aggregate(ref call) => {
                    let (slots, picked): (Vec<Slot>, Vec<u32>) = ranges
                        .zip(0..)
                        .flat_map(|(range, slot)| range.map(move |row| (slot, row as u32)))
                        .unzip();
                    let mut accumulators =
                        AccumulatorSet::new(&rows.schema(), std::slice::from_ref(call), false)?;
                    accumulators.grow(runs.len());
                    accumulators.update(
                        ChangeBatch::inserts(rows.clone()).take(&picked.into())?.rows(),
                        &slots,
                        &vec![Op::Add; slots.len()],
                    )?;
                    return Ok(accumulators
                        .evaluate(&(0..runs.len() as Slot).collect::<Vec<_>>())?
                        .remove(0));
                }
            };
            Ok(take(rows.column(column), &picked, None)?)
        };
        evaluate(
            &self.expr,
            &record_batch(
                self.schema.clone(),
                self.terms.iter().map(value).collect::<Result<_>>()?,
                runs.len(),
            )?,
        )
    }
}

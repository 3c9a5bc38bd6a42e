//! Gives a row for each element of a collection in each row. Kinds pass through. No state.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array, make_comparator, new_null_array};
use arrow::compute::{SortOptions, take, take_arrays};
use arrow::datatypes::{Int32Type, SchemaRef};
use datafusion_physical_expr::PhysicalExprRef;
use itertools::Itertools;

use super::{Context, Operator, Side};
use crate::data::columns::{evaluate, is_true, list_range};
use crate::{ChangeBatch, Result, RowKind};

/// The settings of [`OperatorSpec::Unnest`](super::OperatorSpec::Unnest).
#[derive(Debug, Clone)]
pub struct UnnestSpec {
    /// The array, map or multiset. An element that is a `ROW` or an entry gives a column for each of its fields.
    pub column: usize,
    /// Whether each entry stands for its key, as many times as its value says.
    pub is_multiset: bool,
    /// Whether each multiset is a number of copies of one element, and nothing after this operator reads it. An update of that
    /// number then gives only the difference, and the multisets come out as NULL.
    pub is_replication: bool,
    /// Whether a last column numbers each row's elements from one.
    pub has_ordinality: bool,
    /// Whether a row without elements is kept, with NULLs.
    pub is_outer: bool,
    /// Which elements count, as a condition on the output's columns.
    pub condition: Option<PhysicalExprRef>,
    /// The input's columns, then the new ones.
    pub output: SchemaRef,
}

/// For each output row: its input row, its element, and that element's number.
type Pairs = Vec<(u32, Option<(u32, i32)>)>;

impl UnnestSpec {
    fn assemble(&self, batch: &ChangeBatch, elements: &ArrayRef, pairs: &Pairs) -> Result<ChangeBatch> {
        let rows = batch.take(&pairs.iter().map(|(row, _)| *row).collect())?;
        let chosen = take(
            elements,
            &pairs.iter().map(|(_, element)| Some(element.as_ref()?.0)).collect::<UInt32Array>(),
            None,
        )?;
        let mut columns = rows.rows().columns().to_vec();
        if self.is_replication {
            columns[self.column] = new_null_array(columns[self.column].data_type(), pairs.len());
        }
        match chosen.as_struct_opt() {
            // Taking by a NULL index is how a NULL `ROW` gets into its fields.
            Some(fields) => columns.extend(take_arrays(
                fields.columns(),
                &(0..fields.len())
                    .map(|row| fields.is_valid(row).then_some(row as u32))
                    .collect::<UInt32Array>(),
                None,
            )?),
            None => columns.push(chosen),
        }
        if self.has_ordinality {
            columns.push(Arc::new(
                pairs.iter().map(|(_, element)| Some(element.as_ref()?.1)).collect::<Int32Array>(),
            ));
        }
        rows.with_columns(self.output.clone(), columns)
    }

    /// For each row of a replication, how many of its `copies` the other half of its update has too.
    fn common_copies(&self, batch: &ChangeBatch, copies: impl Fn(usize) -> usize) -> Result<Vec<usize>> {
        let others = batch.rows().columns().iter().enumerate().filter(|(index, _)| *index != self.column);
        let comparators: Vec<_> = others
            .map(|(_, column)| make_comparator(column, column, SortOptions::default()))
            .try_collect()?;
        let mut common = vec![0; batch.len()];
        for after in 1..batch.len() {
            let before = after - 1;
            if [batch.kind(before), batch.kind(after)] == [RowKind::UpdateBefore, RowKind::UpdateAfter]
                && comparators.iter().all(|compare| compare(before, after).is_eq())
            {
                common[before..=after].fill(copies(before).min(copies(after)));
            }
        }
        Ok(common)
    }

    /// Emits the `pairs` of the input rows in `rows`.
    fn emit(
        &self,
        batch: &ChangeBatch,
        elements: &ArrayRef,
        rows: Range<u32>,
        mut pairs: Pairs,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        if let Some(condition) = &self.condition {
            let holds = is_true(&evaluate(condition, self.assemble(batch, elements, &pairs)?.rows())?);
            pairs = pairs.into_iter().zip(&holds).filter_map(|(pair, holds)| holds.then_some(pair)).collect();
        }
        if self.is_outer {
            pairs = with_unmatched(pairs, rows);
        }
        ctx.emit_in_parts(self.assemble(batch, elements, &pairs)?)
    }
}

/// Adds a pair with `None` for each of `rows` that has no pair. The pairs stay in the order of their input rows.
pub(super) fn with_unmatched<T>(pairs: Vec<(u32, Option<T>)>, rows: Range<u32>) -> Vec<(u32, Option<T>)> {
    let unmatched = rows.filter(|row| pairs.binary_search_by_key(row, |pair| pair.0).is_err());
    let unmatched = unmatched.map(|row| (row, None)).collect_vec();
    pairs.into_iter().merge_by(unmatched, |a, b| a.0 <= b.0).collect()
}

impl Operator for UnnestSpec {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let lists = batch.rows().column(self.column).as_list::<i32>();
        let entries = self.is_multiset.then(|| lists.values().as_struct());
        let elements = entries.map_or(lists.values(), |entries| entries.column(0));
        let copies = |element: usize| {
            entries.map_or(1, |entries| {
                entries.column(1).as_primitive::<Int32Type>().value(element).max(0) as usize
            })
        };
        let elements_of = |row: usize| if lists.is_valid(row) { list_range(lists, row) } else { 0..0 };
        let common = match self.is_replication {
            true => self.common_copies(&batch, |row| elements_of(row).map(copies).sum())?,
            false => Vec::new(),
        };
        let mut pairs = Pairs::new();
        let mut first = 0;
        for row in 0..batch.len() as u32 {
            let left_out = common.get(row as usize).copied().unwrap_or(0);
            let own = elements_of(row as usize)
                .flat_map(|element| std::iter::repeat_n(element as u32, copies(element) - left_out));
            pairs.extend(own.zip(1..).map(|element| (row, Some(element))));
            if pairs.len() >= ctx.job().batch_size || row as usize + 1 == batch.len() {
                self.emit(&batch, elements, first..row + 1, std::mem::take(&mut pairs), ctx)?;
                first = row + 1;
            }
        }
        Ok(())
    }
}

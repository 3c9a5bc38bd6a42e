//! Sorts and limits. Rows that tie keep their order, so that no result depends on the batch size.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type};
use datafusion_expr::{FetchType, Limit, SkipType, Sort, SortExpr};
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::common::spawn_buffered;
use datafusion_physical_plan::limit::GlobalLimitExec;
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tamias_runtime::internal::operators::SortKey;
use tamias_runtime::{Error, Result};

use super::sorter::Sorter;
use super::spill::row_bytes;
use super::stage::{Batches, Partition, Stage, forward, generate, peek};
use super::{Exec, Lowering, column_at, gather, partitions, rename};
use crate::logical::position;

/// Up to this many leading rows are kept in a heap, instead of sorting all.
const MOST_IN_A_HEAP: usize = 100_000;

impl Lowering<'_> {
    pub(super) fn sort(&mut self, Sort { expr, input, fetch }: &Sort) -> Result<Exec> {
        let key = |key: &SortExpr| {
            let options = SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
            position(input.schema(), &key.expr).map(|column| (column, options))
        };
        let keys: Vec<SortKey> = expr.iter().map(key).try_collect()?;
        let fetch = fetch.filter(|fetch| (1..=MOST_IN_A_HEAP).contains(fetch));
        let (mut sorted, sorter) = sort_partitions(self.lower(input)?, &keys, fetch)?;
        if partitions(&sorted) > 1 {
            sorted = merge_partitions(sorted, sorter);
        }
        rename(sorted, input.schema())
    }

    pub(super) fn limit(&mut self, limit: &Limit) -> Result<Exec> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(Error::internal("a limit that is not a number"));
        };
        Ok(Arc::new(GlobalLimitExec::new(gather(self.lower(&limit.input)?), skip, fetch)))
    }
}

/// Sorts each partition, and says by what. The result has further columns after those of the input.
pub(super) fn sort_partitions(input: Exec, keys: &[SortKey], fetch: Option<usize>) -> Result<(Exec, Sorter)> {
    let mut fields = input.schema().fields().to_vec();
    let mut keys = keys.to_vec();
    let mut floats = Vec::new();
    for (column, _) in &mut keys {
        let field = fields[*column].clone();
        if field.data_type().is_floating() {
            floats.push(std::mem::replace(column, fields.len()));
            fields.push(Arc::new(Field::new(format!("${}", field.name()), field.data_type().clone(), true)));
        }
    }
    keys.push((fields.len(), SortOptions::default()));
    fields.push(Arc::new(Field::new("$arrival", DataType::UInt64, false)));
    let extend = move |batch: &RecordBatch, seen: usize| {
        let arrival = UInt64Array::from_iter_values(seen as u64..(seen + batch.num_rows()) as u64);
        let added =
            floats.iter().map(|&column| comparable(batch.column(column))).chain([Arc::new(arrival) as _]);
        Ok(batch.columns().iter().cloned().chain(added).collect())
    };
    let input = Stage::map(input, "SortKeys".to_owned(), fields, extend);
    let ordering =
        keys.iter().map(|&(column, options)| PhysicalSortExpr::new(column_at(&input, column), options));
    let ordering = LexOrdering::new(ordering).ok_or_else(|| Error::internal("a sort without keys"))?;
    let sorter = Sorter { schema: input.schema(), ordering: ordering.clone(), fetch };
    let sort: Exec =
        Arc::new(SortExec::new(ordering, input).with_preserve_partitioning(true).with_fetch(fetch));
    let for_partitions = sorter.clone();
    let start = move |partition: Partition| {
        Ok(for_partitions.clone().sorted(partition.input()?, &partition.workspace))
    };
    Ok((Stage::running(&sort, start), sorter))
}

/// Merges partitions that `sorter` has sorted, in batches whose size suits the first rows of each.
fn merge_partitions(input: Exec, sorter: Sorter) -> Exec {
    let merge = SortPreservingMergeExec::new(sorter.ordering.clone(), input.clone()).with_fetch(sorter.fetch);
    Stage::running(&(Arc::new(merge) as Exec), move |partition| {
        let input = input.clone();
        let sorter = sorter.clone();
        Ok(generate(move |mut output| async move {
            let mut inputs: Vec<Batches> = Vec::new();
            for index in 0..partitions(&input) {
                // Each partition sorts in a task of its own.
                inputs.push(
                    spawn_buffered(input.execute(index, partition.task.clone())?, 1).err_into().boxed(),
                );
            }
            let firsts = try_join_all(inputs.iter_mut().map(peek).collect_vec()).await?;
            let widest = firsts.into_iter().flatten().map(|first| row_bytes(&first)).max().unwrap_or(0);
            forward(sorter.merged(inputs, widest, &partition.workspace)?, &mut output).await
        }))
    })
}

/// A key as it sorts: the two zeros tie, and so do all NaNs, after every number.
pub(super) fn comparable(key: &ArrayRef) -> ArrayRef {
    match key.data_type() {
        DataType::Float32 => Arc::new(
            key.as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            key.as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        _ => key.clone(),
    }
}

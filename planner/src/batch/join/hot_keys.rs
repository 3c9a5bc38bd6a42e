//! Keeps `IN`, `EXISTS`, `ANY` and `ALL` linear on keys that many rows share.
//!
//! DataFusion tests every pair of rows with equal keys, also where a few would tell. So for each key that the build side has many
//! times, the join gets only some witnesses of the subquery's rows. Without keys, all rows have the same one.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, concat_batches, filter_record_batch, not, take_record_batch};
use arrow::row::{RowConverter, SortField};
use datafusion_common::DFSchema;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use datafusion_expr::Expr;
use datafusion_expr::JoinType::{self, LeftAnti, LeftMark, LeftSemi, RightAnti, RightMark, RightSemi};
use datafusion_physical_expr::PhysicalExprRef;
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::connector::Comparison;
use tamias_runtime::internal::data::evaluate;
use tamias_runtime::internal::operators::Truth;

use super::joiner::Joiner;
use crate::batch::spill::compacted;
use crate::batch::stage::{Batches, generate};
use crate::stream::{batch_schema, join_comparison};

/// A key is hot from so many rows of the build side on.
const HOT_ROWS: u8 = 32;
const MAX_HELD_BATCHES: usize = 256;

/// The rows of a key in a subquery that tell whether any row of that key meets a condition.
#[derive(Clone)]
pub(super) enum Witnesses {
    /// There is no condition beside the key, so any one row will do.
    One,
    /// The condition compares this operand: the rows with its least value and its greatest, and one where it is NULL.
    Extremes(PhysicalExprRef),
}

impl Witnesses {
    /// Those for a join of `kind` that tests `condition` beside its keys, if it has any. The build side comes first in `sides`.
    pub(super) fn of(
        kind: JoinType,
        condition: Option<&Expr>,
        sides: [&DFSchema; 2],
    ) -> Result<Option<Self>> {
        let Some(subquery) = subquery_side(kind) else { return Ok(None) };
        let Some(condition) = condition else { return Ok(Some(Self::One)) };
        let schemas = sides.map(batch_schema);
        // An operand that can fail must not be computed for a row that meets no other.
        let Some(found) = join_comparison([&schemas[0], &schemas[1]], condition, true)? else {
            return Ok(None);
        };
        let [operand] = found.operands[subquery].as_slice() else { return Ok(None) };
        let needs_each_value = found.comparison == Comparison::Equal && found.truth != Truth::Unknown;
        let is_float = operand.data_type(&schemas[subquery])?.is_floating();
        Ok((!needs_each_value && !is_float).then(|| Self::Extremes(operand.clone())))
    }
}

/// 0 if the build side of a join of `kind` is only searched for matches, and 1 if the probe side is.
fn subquery_side(kind: JoinType) -> Option<usize> {
    match kind {
        RightSemi | RightAnti | RightMark => Some(0),
        LeftSemi | LeftAnti | LeftMark => Some(1),
        _ => None,
    }
}

/// Holds back the rows of hot keys from one stream of a subquery's rows, and gives their witnesses at its end.
#[derive(Clone)]
pub(super) struct HotKeys {
    keys: Vec<PhysicalExprRef>,
    witnesses: Witnesses,
    hashes: Arc<HashSet<u64>>,
    /// The witnesses so far, and then the rows that have come since.
    held: Vec<RecordBatch>,
}

impl Joiner {
    /// Thins out `build` if that is the subquery. Returns what thins out the probe side if that is.
    pub(super) fn thin_out(&self, build: &mut Vec<RecordBatch>) -> Result<Option<HotKeys>> {
        let (Some(witnesses), Some(side)) = (self.witnesses.clone(), subquery_side(self.kind)) else {
            return Ok(None);
        };
        let hashes = Arc::new(hot_hashes(build, &self.build.keys)?);
        if hashes.is_empty() {
            return Ok(None);
        }
        let keys = [&self.build, &self.probe][side].keys.clone();
        let mut hot = HotKeys { keys, witnesses, hashes, held: Vec::new() };
        if side == 1 {
            return Ok(Some(hot));
        }
        for batch in build.iter_mut() {
            *batch = hot.hold_back(batch)?;
        }
        build.extend(hot.finish()?);
        Ok(None)
    }
}

impl HotKeys {
    pub(super) fn thin_out(mut self, mut rows: Batches) -> Batches {
        generate(move |mut output| async move {
            while let Some(batch) = rows.try_next().await? {
                output.emit(self.hold_back(&batch)?).await;
            }
            if let Some(witnesses) = self.finish()? {
                output.emit(witnesses).await;
            }
            Ok(())
        })
    }

    /// The rows of `batch` whose keys are not hot.
    fn hold_back(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let is_hot: BooleanArray =
            hashes_of(batch, &self.keys)?.iter().map(|hash| self.hashes.contains(hash)).collect();
        if is_hot.true_count() > 0 {
            self.held.push(compacted(&filter_record_batch(batch, &is_hot)?)?);
            // Waiting for as many rows as there are witnesses keeps the work linear.
            if self.held.len() > MAX_HELD_BATCHES
                || self.held.iter().map(RecordBatch::num_rows).sum::<usize>() > 2 * self.held[0].num_rows()
            {
                self.held = self.finish()?.into_iter().collect();
            }
        }
        Ok(filter_record_batch(batch, &not(&is_hot)?)?)
    }

    /// The witnesses of the rows that are held, if there are any.
    fn finish(&self) -> Result<Option<RecordBatch>> {
        let Some(first) = self.held.first() else { return Ok(None) };
        let rows = concat_batches(first.schema_ref(), &self.held)?;
        let keys = key_columns(&rows, &self.keys)?;
        let converter =
            RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let keys = (!keys.is_empty()).then(|| converter.convert_columns(&keys)).transpose()?;
        let operand = match &self.witnesses {
            Witnesses::One => None,
            Witnesses::Extremes(operand) => Some(evaluate(operand, &rows)?),
        };
        let compare = operand
            .as_ref()
            .map(|values| make_comparator(values, values, SortOptions::default()))
            .transpose()?;

        // The rows whose operand is NULL count as a key of their own.
        let mut extremes = HashMap::new();
        for row in 0..rows.num_rows() {
            let key = (
                keys.as_ref().map(|keys| keys.row(row)),
                operand.as_ref().is_some_and(|values| values.is_null(row)),
            );
            let [least, greatest] = extremes.entry(key).or_insert([row; 2]);
            match &compare {
                Some(compare) if compare(row, *least).is_lt() => *least = row,
                Some(compare) if compare(row, *greatest).is_gt() => *greatest = row,
                _ => {}
            }
        }
        let chosen: UInt32Array =
            extremes.into_values().flatten().sorted().dedup().map(|row| row as u32).collect();
        compacted(&take_record_batch(&rows, &chosen)?).map(Some)
    }
}

/// The hashes of the hot keys, and of a few others that are counted together with them.
fn hot_hashes(build: &[RecordBatch], keys: &[PhysicalExprRef]) -> Result<HashSet<u64>> {
    let hashes: Vec<u64> = build.iter().map(|batch| hashes_of(batch, keys)).flatten_ok().try_collect()?;
    let mut counts = vec![0_u8; hashes.len().next_power_of_two()];
    let mask = counts.len() - 1;
    for &hash in &hashes {
        counts[hash as usize & mask] = counts[hash as usize & mask].saturating_add(1);
    }
    Ok(hashes.into_iter().filter(|&hash| counts[hash as usize & mask] >= HOT_ROWS).collect())
}

fn hashes_of(batch: &RecordBatch, keys: &[PhysicalExprRef]) -> Result<Vec<u64>> {
    let mut hashes = vec![0; batch.num_rows()];
    create_hashes(&key_columns(batch, keys)?, &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

fn key_columns(batch: &RecordBatch, keys: &[PhysicalExprRef]) -> Result<Vec<ArrayRef>> {
    keys.iter().map(|key| evaluate(key, batch)).collect()
}

//! Keeps `IN` and `EXISTS` linear on keys that many rows share.
//!
//! DataFusion lists every pair of rows with equal keys, also where one is enough. So of the subquery's rows, only the first is
//! passed on for each key that the build side has many times.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion_common::hash_utils::{RandomState, create_hashes};
use datafusion_expr::JoinType::{self, LeftAnti, LeftMark, LeftSemi, RightAnti, RightMark, RightSemi};
use datafusion_physical_expr::PhysicalExprRef;
use futures::StreamExt;
use hashbrown::HashMap;
use itertools::Itertools;
use tamias_runtime::Result;

use super::joiner::Joiner;
use crate::batch::stage::Batches;

/// A key is hot from so many rows of the build side on.
const HOT_ROWS: u8 = 32;

/// Drops the repeats of some keys from one stream of rows.
#[derive(Clone)]
pub(super) struct HotKeys {
    keys: Vec<PhysicalExprRef>,
    converter: Arc<RowConverter>,
    /// The hash of each hot key, and the first key that has come with it.
    firsts: HashMap<u64, Option<OwnedRow>>,
}

impl Joiner {
    /// Drops the repeats from `build` if that is the subquery of a join of `kind`. Returns what does so if the probe side is.
    pub(super) fn thin_out(&self, build: &mut [RecordBatch], kind: JoinType) -> Result<Option<HotKeys>> {
        let subquery = match kind {
            _ if self.filter.is_some() || self.build.keys.is_empty() => return Ok(None),
            LeftSemi | LeftAnti | LeftMark => &self.probe,
            RightSemi | RightAnti | RightMark => &self.build,
            _ => return Ok(None),
        };
        let firsts = hot_hashes(build, &self.build.keys)?;
        let fields: Vec<_> = subquery
            .keys
            .iter()
            .map(|key| key.data_type(&subquery.schema).map(SortField::new))
            .try_collect()?;
        if firsts.is_empty() || !RowConverter::supports_fields(&fields) {
            return Ok(None);
        }
        let mut hot =
            HotKeys { keys: subquery.keys.clone(), converter: RowConverter::new(fields)?.into(), firsts };
        if matches!(kind, LeftSemi | LeftAnti | LeftMark) {
            return Ok(Some(hot));
        }
        for batch in build {
            *batch = hot.without_repeats(batch)?;
        }
        Ok(None)
    }
}

impl HotKeys {
    pub(super) fn thin_out(mut self, rows: Batches) -> Batches {
        rows.map(move |batch| self.without_repeats(&batch?)).boxed()
    }

    fn without_repeats(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (keys, hashes) = hashed(batch, &self.keys)?;
        let keys = self.converter.convert_columns(&keys)?;
        let is_kept = keys.iter().zip(hashes).map(|(key, hash)| match self.firsts.get_mut(&hash) {
            None => true,
            Some(Some(first)) => first.row() != key,
            Some(first) => first.replace(key.owned()).is_none(),
        });
        Ok(filter_record_batch(batch, &is_kept.collect::<BooleanArray>())?)
    }
}

/// The hashes of the hot keys, and of a few others that are counted together with them.
fn hot_hashes(build: &[RecordBatch], keys: &[PhysicalExprRef]) -> Result<HashMap<u64, Option<OwnedRow>>> {
    let mut hashes = Vec::new();
    for batch in build {
        hashes.extend(hashed(batch, keys)?.1);
    }
    let mut counts = vec![0_u8; hashes.len().next_power_of_two()];
    let mask = counts.len() - 1;
    for &hash in &hashes {
        counts[hash as usize & mask] = counts[hash as usize & mask].saturating_add(1);
    }
    let mut hot = HashMap::new();
    for hash in hashes.into_iter().filter(|&hash| counts[hash as usize & mask] >= HOT_ROWS) {
        hot.insert(hash, None);
    }
    Ok(hot)
}

/// The columns of the `keys`, and the hash of each row.
fn hashed(batch: &RecordBatch, keys: &[PhysicalExprRef]) -> Result<(Vec<ArrayRef>, Vec<u64>)> {
    let keys: Vec<_> =
        keys.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows())).try_collect()?;
    let mut hashes = vec![0; batch.num_rows()];
    create_hashes(&keys, &RandomState::default(), &mut hashes)?;
    Ok((keys, hashes))
}

//! Measures batches, and cuts and joins them by their bytes.
//!
//! A slice of a batch, and any selection of strings, keeps the whole buffers that it came from alive. The bytes that a
//! batch *uses* are those that a copy of it would take.

use arrow::array::{
    Array, ArrayData, ArrayRef, BinaryViewArray, MutableArrayData, RecordBatch, StringViewArray, make_array,
};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion_common::utils::memory::get_record_batch_memory_size;
use futures::TryStreamExt;
use itertools::Itertools;
use tamias_runtime::internal::data::value_bytes;
use tamias_runtime::{Result, record_batch};

use super::Workspace;
use crate::batch::stage::{Batches, generate};

/// The bytes that `batch` uses.
pub(in crate::batch) fn batch_bytes(batch: &RecordBatch) -> usize {
    value_bytes(batch.columns())
}

/// The bytes that a row of `batch` uses on average.
pub(in crate::batch) fn row_bytes(batch: &RecordBatch) -> usize {
    batch_bytes(batch).div_ceil(batch.num_rows().max(1))
}

/// Whether all values of `schema` have a fixed size, so that no row can be wide.
pub(in crate::batch) fn is_narrow(schema: &Schema) -> bool {
    schema
        .fields()
        .iter()
        .all(|field| field.data_type().is_primitive() || *field.data_type() == DataType::Boolean)
}

/// Slices of `batch` that each use at most `most_bytes`, or have one row. None is empty.
pub(in crate::batch) fn split(batch: RecordBatch, most_bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let mut pending = vec![batch];
    std::iter::from_fn(move || {
        loop {
            let batch = pending.pop()?;
            let len = batch.num_rows();
            if len == 1 || (len > 1 && batch_bytes(&batch) <= most_bytes) {
                return Some(batch);
            }
            if len > 1 {
                pending.extend([batch.slice(len / 2, len - len / 2), batch.slice(0, len / 2)]);
            }
        }
    })
}

/// `batch`, or a copy if it keeps more than twice the bytes alive that it uses.
pub(in crate::batch) fn densified(batch: &RecordBatch) -> Result<RecordBatch> {
    if get_record_batch_memory_size(batch) > 2 * batch_bytes(batch) {
        compacted(batch)
    } else {
        Ok(batch.clone())
    }
}

/// A copy of `batch` that has only the bytes that it uses.
pub(in crate::batch) fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    let copy = |column: &ArrayRef| -> Result<ArrayRef> {
        let data = column.to_data();
        let mut copy = MutableArrayData::new(vec![&data], false, data.len());
        copy.try_extend(0, 0, data.len())?;
        Ok(make_array(without_unused_text(copy.freeze())?))
    };
    record_batch(batch.schema(), batch.columns().iter().map(copy).try_collect()?, batch.num_rows())
}

fn without_unused_text(data: ArrayData) -> Result<ArrayData> {
    match data.data_type() {
        DataType::Utf8View => Ok(StringViewArray::from(data).gc().into_data()),
        DataType::BinaryView => Ok(BinaryViewArray::from(data).gc().into_data()),
        _ if data.child_data().is_empty() => Ok(data),
        _ => {
            let children = data.child_data().iter().cloned().map(without_unused_text).try_collect()?;
            Ok(data.into_builder().child_data(children).build()?)
        }
    }
}

/// Joins small batches until they have the rows or the bytes of a full one.
pub(in crate::batch) fn coalesced(mut input: Batches, schema: SchemaRef, workspace: &Workspace) -> Batches {
    let batch_size = workspace.job.batch_size;
    let most_bytes = workspace.batch_bytes;
    generate(move |mut output| async move {
        let mut gathered =
            BatchCoalescer::new(schema, batch_size).with_biggest_coalesce_batch_size(Some(batch_size / 2));
        let mut bytes = 0;
        loop {
            let batch = input.try_next().await?;
            let has_ended = batch.is_none();
            if let Some(batch) = batch {
                bytes += batch_bytes(&batch);
                gathered.push_batch(batch)?;
            }
            if has_ended || bytes >= most_bytes {
                gathered.finish_buffered_batch()?;
            }
            while let Some(batch) = gathered.next_completed_batch() {
                bytes = 0;
                output.emit(batch).await;
            }
            if has_ended {
                return Ok(());
            }
        }
    })
}

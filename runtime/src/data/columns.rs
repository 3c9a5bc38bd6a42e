//! Small Arrow helpers that several operators share.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, StructArray, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use datafusion_physical_expr::PhysicalExprRef;

use crate::{Error, Result};

/// The value of `expr` for each row.
pub fn evaluate(expr: &PhysicalExprRef, rows: &RecordBatch) -> Result<ArrayRef> {
    Ok(expr.evaluate(rows)?.into_array(rows.num_rows())?)
}

/// True where a boolean column is, and false where it is false or NULL.
pub(crate) fn is_true(column: &dyn Array) -> BooleanBuffer {
    let column = column.as_boolean();
    column.nulls().map_or_else(|| column.values().clone(), |nulls| column.values() & nulls.inner())
}

/// The length of all strings of a column together, however many of them share their bytes. Other types have none.
pub(crate) fn string_bytes(column: &dyn Array) -> usize {
    let views = match column.data_type() {
        DataType::Utf8View => column.as_string_view().views(),
        DataType::BinaryView => column.as_binary_view().views(),
        _ => return 0,
    };
    views.iter().map(|view| *view as u32 as usize).sum()
}

/// The bytes that a copy of `column` would take: those of its values, without the rest of any buffer that it shares.
pub fn used_bytes(column: &dyn Array) -> usize {
    let of_items = |offsets: &[i32], items: &dyn Array| {
        let start = offsets[0] as usize;
        let end = offsets[offsets.len() - 1] as usize;
        size_of_val(offsets) + used_bytes(&items.slice(start, end - start))
    };
    let views = column.len() * size_of::<u128>();
    match column.data_type() {
        DataType::Utf8View => views + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + column.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => {
            of_items(column.as_list::<i32>().value_offsets(), column.as_list::<i32>().values())
        }
        DataType::Map(..) => of_items(column.as_map().value_offsets(), column.as_map().entries()),
        DataType::Struct(_) => value_bytes(column.as_struct().columns()),
        other => match other.primitive_width() {
            Some(width) => column.len() * width,
            None => {
                column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
            }
        },
    }
}

/// The [`used_bytes`] of all `columns`.
pub fn value_bytes(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| used_bytes(column)).sum()
}

/// Some consecutive `rows` of each of `columns`.
pub(crate) fn slices(columns: &[ArrayRef], rows: std::ops::Range<usize>) -> Vec<ArrayRef> {
    columns.iter().map(|column| column.slice(rows.start, rows.len())).collect()
}

/// The same buffers as another type of the same layout.
pub(crate) fn reinterpret(column: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(make_array(column.to_data().into_builder().data_type(data_type.clone()).build()?))
}

/// A time attribute or window bound as milliseconds since the epoch. In batch mode it may be finer than that.
pub(crate) fn epoch_millis(column: &dyn Array) -> Result<Int64Array> {
    let ticks = reinterpret(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
    Ok(match ticks_per_milli(column.data_type())? {
        1 => ticks,
        per_milli => ticks.unary(|ticks| ticks.div_euclid(per_milli)),
    })
}

/// A timestamp column of `data_type`, from milliseconds since the epoch.
pub(crate) fn timestamps(millis: impl Into<Int64Array>, data_type: &DataType) -> Result<ArrayRef> {
    let ticks = match (millis.into(), ticks_per_milli(data_type)?) {
        (millis, 1) => millis,
        (millis, per_milli) => millis.unary(|millis| millis.saturating_mul(per_milli)),
    };
    reinterpret(&ticks, data_type)
}

fn ticks_per_milli(data_type: &DataType) -> Result<i64> {
    match data_type {
        DataType::Timestamp(TimeUnit::Millisecond, _) => Ok(1),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Ok(1_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Ok(1_000_000),
        other => Err(Error::internal(format!("a time attribute is held as {other}"))),
    }
}

/// Several columns of `len` rows as one. Their names are their positions.
pub(crate) fn pack(columns: Vec<ArrayRef>, len: usize) -> Result<ArrayRef> {
    let field =
        |(index, column): (usize, &ArrayRef)| Field::new(index.to_string(), column.data_type().clone(), true);
    let fields = columns.iter().enumerate().map(field).collect();
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, None, len)?))
}

/// A list of each of `lengths`, over consecutive `values`.
pub(crate) fn lists(
    lengths: impl IntoIterator<Item = usize>,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), values, nulls)?))
}

/// The positions in a list column's values that one of its lists covers.
#[inline]
pub(crate) fn list_range(lists: &ListArray, row: usize) -> std::ops::Range<usize> {
    lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize
}

//! Another library's columns, as those of SQL's types. A conversion that would change what a value means is refused.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, StructArray, UInt32Array,
    make_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{TakeOptions, nullif, take};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, Float64Type, Int64Type, Schema, TimeUnit};
use arrow_pyarrow::FromPyArrow;
use itertools::Itertools;
use pyo3::prelude::*;
use tamias_table_api::internal::record_batch;
use tamias_table_api::time::{TimeZone, units_per_second};
use tamias_table_api::types::{Field, LogicalType, TypeKind, arrow_schema, relayout};
use tamias_table_api::{Error, Result};

use super::validate::validated;
use crate::types::entry_type;
use crate::values::{ColumnBuilder, Fault, used_values};

/// The SQL columns of another library's table.
pub(crate) fn columns_of_schema(schema: &Schema) -> Result<Vec<Field>> {
    let column = |field: &Arc<ArrowField>| {
        Field::from_arrow(field).ok_or_else(|| {
            Error::unsupported(format!(
                "the Arrow type {} of the column `{}`",
                field.data_type(),
                field.name()
            ))
            .help("cast that column, or leave it out")
        })
    };
    schema.fields().iter().map(column).collect()
}

/// Another library's `batch` as the engine holds `columns`. Unless `by_name` is set, they go by position whatever their names.
pub(crate) fn import(
    batch: &RecordBatch,
    columns: &[Field],
    by_name: bool,
    zone: TimeZone,
) -> Result<RecordBatch> {
    let names = batch.schema_ref().fields();
    let named = if by_name {
        in_order_of(columns, names, batch.columns()).map_err(Error::bad_data)?
    } else {
        batch.columns().to_vec()
    };
    let imported = fit_each(&named, columns, None, zone).map_err(Error::bad_data)?;
    record_batch(arrow_schema(columns), imported, batch.num_rows())
}

/// The column for an Arrow array, or for any iterable of Python's values. `zone` is that of timestamps that have none.
pub(crate) fn column_of(
    values: &Bound<'_, PyAny>,
    ty: &LogicalType,
    zone: TimeZone,
) -> Result<ArrayRef, Fault> {
    if values.hasattr("__arrow_c_array__").map_err(Fault::Raised)? {
        let array = make_array(ArrayData::from_pyarrow_bound(values).map_err(Fault::Raised)?);
        return fit(&array, ty, zone).map_err(Fault::Misfit);
    }
    let mut column = ColumnBuilder::new(values.py(), ty, zone).map_err(Fault::Raised)?;
    for value in values.try_iter().map_err(Fault::Raised)? {
        column.push(&value.map_err(Fault::Raised)?)?;
    }
    column.finish().map_err(|error| Fault::Misfit(error.message().to_owned()))
}

/// The `arrays` for `fields`: by name if their `own` names have all of those, and otherwise by position.
fn in_order_of(fields: &[Field], own: &Fields, arrays: &[ArrayRef]) -> Result<Vec<ArrayRef>, String> {
    let positions =
        fields.iter().map(|field| own.find(&field.name).map(|(position, _)| position)).collect_vec();
    if positions.iter().all(Option::is_some) {
        return Ok(positions.into_iter().flatten().map(|position| arrays[position].clone()).collect());
    }
    match positions
        .iter()
        .enumerate()
        .find(|(wanted, position)| position.is_some_and(|position| position != *wanted))
    {
        Some((wanted, _)) => Err(format!(
            "the data has `{}` in another place, and lacks others of its type's names",
            fields[wanted].name
        )),
        None => Ok(arrays.to_vec()),
    }
}

/// A slice has the elements of other lists too, and a NULL may have some. Neither are values of the column.
fn without_unused_elements(lists: &ListArray) -> Result<ListArray> {
    if lists.offsets().has_non_empty_nulls(lists.nulls()) {
        let all = UInt32Array::from_iter_values((0..).take(lists.len()));
        return Ok(take(lists, &all, None)?.as_list().clone());
    }
    let (field, offsets, _, nulls) = lists.clone().into_parts();
    Ok(ListArray::try_new(field, OffsetBuffer::from_lengths(offsets.lengths()), used_values(lists), nulls)?)
}

/// `absent` are the rows that are NULL as a whole, whose fields may be anything.
fn fit_each(
    arrays: &[ArrayRef],
    fields: &[Field],
    absent: Option<&NullBuffer>,
    zone: TimeZone,
) -> Result<Vec<ArrayRef>, String> {
    if arrays.len() != fields.len() {
        return Err(format!("the data has {} columns, and its type {}", arrays.len(), fields.len()));
    }
    let column = |(array, field): (&ArrayRef, &Field)| {
        let array = match absent {
            Some(absent) => {
                nullif(array, &BooleanArray::from(!absent.inner())).map_err(|error| error.to_string())?
            }
            None => array.clone(),
        };
        let has_only_absent = null_count(&array) == absent.map_or(0, NullBuffer::null_count);
        let ty = field.ty.with_nullable(field.ty.nullable || has_only_absent);
        fit(&array, &ty, zone).map_err(|text| format!("in `{}`, {text}", field.name))
    };
    arrays.iter().zip(fields).map(column).collect()
}

/// Converts an array to `ty`, unless that would change what its values mean. An error says why.
fn fit(array: &ArrayRef, ty: &LogicalType, zone: TimeZone) -> Result<ArrayRef, String> {
    let misfit = || format!("a column of {} is no {ty}", array.data_type());
    let unfit = |problem: &str| format!("a value is no {ty}: {problem}");
    let convert =
        |array: &ArrayRef, target: &DataType| relayout(array, target).map_err(|error| unfit(error.message()));
    let lists = |lists: &ListArray, element: &LogicalType| {
        let lists = without_unused_elements(lists).map_err(|error| unfit(error.message()))?;
        let elements = fit(lists.values(), element, zone)?;
        let field = Arc::new(ArrowField::new_list_field(elements.data_type().clone(), true));
        let lists = ListArray::try_new(field, lists.offsets().clone(), elements, lists.nulls().cloned());
        Ok(Arc::new(lists.map_err(|error| unfit(&error.to_string()))?) as ArrayRef)
    };
    if !ty.nullable && null_count(array) > 0 {
        return Err(format!("NULL is no {ty}"));
    }
    let target = ty.to_arrow();
    match (array.data_type(), &ty.kind) {
        // A library gives any type to a column that has only NULLs.
        _ if null_count(array) == array.len() => Ok(new_null_array(&target, array.len())),
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            let values =
                take(dictionary.values(), dictionary.keys(), Some(TakeOptions { check_bounds: true }));
            fit(&values.map_err(|error| unfit(&error.to_string()))?, ty, zone)
        }
        (
            DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _),
            TypeKind::Array(element),
        ) => lists(convert(array, &DataType::List(field.clone()))?.as_list(), element),
        (DataType::Map(entries, _), TypeKind::Map(..) | TypeKind::Multiset(_)) => {
            let entry = entry_type(&ty.kind).ok_or_else(misfit)?;
            lists(convert(array, &DataType::List(entries.clone()))?.as_list(), &entry)
        }
        (DataType::Struct(_), TypeKind::Row(fields)) => {
            let rows = array.as_struct();
            let columns =
                fit_each(&in_order_of(fields, rows.fields(), rows.columns())?, fields, rows.nulls(), zone)?;
            let names = fields.iter().map(Field::to_arrow).collect();
            let rows = StructArray::try_new_with_length(names, columns, rows.nulls().cloned(), rows.len());
            Ok(Arc::new(rows.map_err(|error| unfit(&error.to_string()))?))
        }
        // pandas makes floats of integers among which one is missing.
        (floats, wanted) if floats.is_floating() && wanted.is_integer() => {
            let doubles = convert(array, &DataType::Float64)?;
            if doubles.as_primitive::<Float64Type>().iter().flatten().any(|number| number.fract() != 0.0) {
                return Err(format!("a number with a fraction is no {ty}"));
            }
            convert(array, &target)
        }
        (DataType::Timestamp(unit, own_zone), TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_)) => {
            let DataType::Timestamp(wanted_unit, wanted_zone) = &target else { return Err(misfit()) };
            // As for a `datetime`, a TIMESTAMP takes the clock, and a TIMESTAMP_LTZ the instant.
            let shift: &dyn Fn(i64) -> i64 = match (own_zone, wanted_zone) {
                (None, Some(_)) => &|millis| zone.to_instant(millis),
                (Some(name), None) => {
                    let own_zone: TimeZone = name.parse().map_err(|_| misfit())?;
                    &move |millis| own_zone.to_local(millis)
                }
                _ if unit == wanted_unit => return convert(array, &target),
                _ => &|millis| millis,
            };
            let numbers = convert(array, &DataType::Int64)?;
            let converted = numbers.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|time| {
                rescaled(time, *unit, *wanted_unit, shift).ok_or_else(|| unfit("it is out of range"))
            });
            convert(&(Arc::new(converted?) as ArrayRef), &target)
        }
        (given, wanted)
            if TypeKind::from_arrow(given).is_some_and(|given| means_the_same(&given, wanted)) =>
        {
            validated(convert(array, &target)?).map_err(unfit)
        }
        _ => Err(misfit()),
    }
}

/// Arrow's `logical_null_count` panics on a dictionary with a key that is out of range.
fn null_count(array: &ArrayRef) -> usize {
    array.logical_nulls().map_or(0, |nulls| nulls.null_count())
}

/// `time` in another unit, and moved as `shift` moves its milliseconds. It is rounded down, as by SQL's `CAST`.
fn rescaled(time: i64, from: TimeUnit, to: TimeUnit, shift: &dyn Fn(i64) -> i64) -> Option<i64> {
    let in_units = |per_second: i64| {
        (i128::from(time) * i128::from(per_second)).div_euclid(units_per_second(from).into())
    };
    let millis = i64::try_from(in_units(1000)).ok()?;
    let ahead = i128::from(millis - shift(millis)) * i128::from(units_per_second(to) / 1000);
    (in_units(units_per_second(to)) - ahead).try_into().ok()
}

/// Whether Arrow's cast keeps the meaning of each value of a plain type, or else fails. Like SQL's, it rounds numbers, and
/// one that is too large for FLOAT becomes infinite.
fn means_the_same(given: &TypeKind, wanted: &TypeKind) -> bool {
    match (given, wanted) {
        (TypeKind::Time(_), TypeKind::Time(_)) | (TypeKind::Timestamp(_), TypeKind::Date) => true,
        _ if wanted.is_integer() => given.is_integer() || matches!(given, TypeKind::Decimal(_, 0)),
        _ if wanted.is_numeric() => given.is_numeric(),
        _ => {
            given == wanted
                || (given.is_string() && wanted.is_string())
                || (given.is_binary() && wanted.is_binary())
        }
    }
}

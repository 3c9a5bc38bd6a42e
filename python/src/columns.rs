//! Arrow columns, between the engine's layouts and those of other libraries. Where the two are the same, no value is copied.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, make_array,
};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, IntervalUnit, Schema, SchemaRef};
use arrow_pyarrow::FromPyArrow;
use itertools::Itertools;
use pyo3::prelude::*;
use tamias_table_api::internal::TimeZoneExt;
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::{Field, LogicalType, TypeKind, arrow_schema, relayout};
use tamias_table_api::{Error, Result};

use crate::values::{ColumnBuilder, Fault};

/// How columns are given to another library.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// The zone of instants.
    pub(crate) zone: TimeZone,
    /// Whether strings stay views. Otherwise they are copied into the older layout, which more of pyarrow's functions take.
    pub(crate) keeps_views: bool,
}

impl Layout {
    pub(crate) fn schema(self, columns: &[Field]) -> SchemaRef {
        Arc::new(Schema::new(self.fields(columns)))
    }

    fn fields(self, fields: &[Field]) -> Fields {
        fields
            .iter()
            .map(|field| ArrowField::new(&field.name, self.data_type(&field.ty.kind), true))
            .collect()
    }

    fn data_type(self, kind: &TypeKind) -> DataType {
        let map = |key: &TypeKind, value: &TypeKind| {
            let pair = [
                ArrowField::new("key", self.data_type(key), false),
                ArrowField::new("value", self.data_type(value), true),
            ];
            DataType::Map(Arc::new(ArrowField::new_struct("entries", pair.to_vec(), false)), false)
        };
        match (kind, kind.to_arrow()) {
            (TypeKind::Array(element), _) => DataType::new_list(self.data_type(&element.kind), true),
            (TypeKind::Map(key, value), _) => map(&key.kind, &value.kind),
            (TypeKind::Multiset(element), _) => map(&element.kind, &TypeKind::Int),
            (TypeKind::Row(fields), _) => DataType::Struct(self.fields(fields)),
            (_, DataType::Timestamp(unit, Some(_))) => DataType::Timestamp(unit, Some(zone_name(self.zone))),
            // It is the only kind of interval that pyarrow has.
            (_, DataType::Interval(_)) => DataType::Interval(IntervalUnit::MonthDayNano),
            (_, DataType::Utf8View) if !self.keeps_views => DataType::Utf8,
            (_, DataType::BinaryView) if !self.keeps_views => DataType::Binary,
            (_, same) => same,
        }
    }
}

/// `rows` rows of the engine's `columns`, in the layouts of a [`Layout::schema`].
pub(crate) fn export(columns: &[ArrayRef], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(column, field): (&ArrayRef, &Arc<ArrowField>)| {
        relayout(column, field.data_type()).map_err(|error| {
            Error::bad_data(format!("Arrow cannot hold the column `{}`: {}", field.name(), error.message()))
        })
    };
    batch_of(schema.clone(), columns.iter().zip(schema.fields()).map(column).try_collect()?, rows)
}

pub(crate) fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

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

/// Another library's `batch` as the engine holds `columns`, which go by position.
pub(crate) fn import(batch: &RecordBatch, columns: &[Field], zone: TimeZone) -> Result<RecordBatch> {
    let imported = fit_each(batch.columns(), columns, zone).map_err(Error::bad_data)?;
    batch_of(arrow_schema(columns), imported, batch.num_rows())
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

fn fit_each(arrays: &[ArrayRef], fields: &[Field], zone: TimeZone) -> Result<Vec<ArrayRef>, String> {
    if arrays.len() != fields.len() {
        return Err(format!("the data has {} columns, and its type {}", arrays.len(), fields.len()));
    }
    let column = |(array, field): (&ArrayRef, &Field)| {
        fit(array, &field.ty, zone).map_err(|text| format!("in `{}`, {text}", field.name))
    };
    arrays.iter().zip(fields).map(column).collect()
}

/// Converts an array to `ty`, unless that would change what its values mean. An error says why.
fn fit(array: &ArrayRef, ty: &LogicalType, zone: TimeZone) -> Result<ArrayRef, String> {
    let misfit = || format!("a column of {} is no {ty}", array.data_type());
    let convert = |array: &ArrayRef, target: &DataType| {
        relayout(array, target).map_err(|error| format!("a value is no {ty}: {}", error.message()))
    };
    if !ty.nullable && array.logical_null_count() > 0 {
        return Err(format!("NULL is no {ty}"));
    }
    let target = ty.to_arrow();
    match (&TypeKind::from_arrow(array.data_type()).ok_or_else(misfit)?, &ty.kind, &target) {
        // pandas makes floats of integers among which one is missing.
        (TypeKind::Float | TypeKind::Double, wanted, _) if wanted.is_integer() => {
            let integers = convert(array, &target)?;
            if *convert(&integers, array.data_type())? != **array {
                return Err(format!("a number with a fraction is no {ty}"));
            }
            Ok(integers)
        }
        (TypeKind::Timestamp(_), TypeKind::TimestampLtz(_), DataType::Timestamp(unit, _)) => {
            convert(&convert(array, &DataType::Timestamp(*unit, Some(zone_name(zone))))?, &target)
        }
        (TypeKind::Row(_), TypeKind::Row(fields), DataType::Struct(names)) => {
            let rows = array.as_struct_opt().ok_or_else(misfit)?;
            let by_name: Option<Vec<ArrayRef>> =
                fields.iter().map(|field| rows.column_by_name(&field.name).cloned()).collect();
            // The fields of a row that is NULL may be anything.
            let fields = fields.iter().map(|field| {
                Field::new(&field.name, field.ty.with_nullable(field.ty.nullable || rows.null_count() > 0))
            });
            let columns =
                fit_each(by_name.as_deref().unwrap_or(rows.columns()), &fields.collect_vec(), zone)?;
            let rows =
                StructArray::try_new_with_length(names.clone(), columns, rows.nulls().cloned(), rows.len());
            Ok(Arc::new(rows.map_err(|error| error.to_string())?))
        }
        (given, wanted, _) if means_the_same(given, wanted) => convert(array, &target),
        _ => Err(misfit()),
    }
}

/// Whether Arrow's cast keeps the meaning of each value, or else fails.
fn means_the_same(given: &TypeKind, wanted: &TypeKind) -> bool {
    match (given, wanted) {
        (TypeKind::Null, _)
        | (TypeKind::Time(_), TypeKind::Time(_))
        | (TypeKind::Timestamp(_), TypeKind::Timestamp(_) | TypeKind::Date)
        | (TypeKind::TimestampLtz(_), TypeKind::TimestampLtz(_)) => true,
        (TypeKind::Array(given), TypeKind::Array(wanted)) => means_the_same(&given.kind, &wanted.kind),
        (TypeKind::Map(key, value), TypeKind::Map(wanted_key, wanted_value)) => {
            means_the_same(&key.kind, &wanted_key.kind) && means_the_same(&value.kind, &wanted_value.kind)
        }
        (TypeKind::Map(key, count), TypeKind::Multiset(element)) => {
            means_the_same(&key.kind, &element.kind) && count.kind.is_integer()
        }
        (TypeKind::Row(given), TypeKind::Row(wanted)) => {
            let is_alike = |(given, wanted): (&Field, &Field)| {
                given.name == wanted.name && means_the_same(&given.ty.kind, &wanted.ty.kind)
            };
            given.len() == wanted.len() && given.iter().zip(wanted.iter()).all(is_alike)
        }
        _ if wanted.is_integer() => given.is_integer() || matches!(given, TypeKind::Decimal(_, 0)),
        _ if wanted.is_numeric() => given.is_numeric(),
        _ => {
            given == wanted
                || (given.is_string() && wanted.is_string())
                || (given.is_binary() && wanted.is_binary())
        }
    }
}

/// A zone as Arrow names it.
fn zone_name(zone: TimeZone) -> Arc<str> {
    let minutes = zone.offset_at(0) / 60_000;
    match zone.region() {
        Some(region) => region.into(),
        None if minutes == 0 => "UTC".into(),
        None => format!(
            "{}{:02}:{:02}",
            if minutes < 0 { '-' } else { '+' },
            minutes.abs() / 60,
            minutes.abs() % 60
        )
        .into(),
    }
}

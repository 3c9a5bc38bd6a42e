//! The engine's columns, for another library.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, IntervalUnit, Schema, SchemaRef};
use itertools::Itertools;
use tamias_table_api::internal::{TimeZoneExt, record_batch};
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::{Field, TypeKind, relayout};
use tamias_table_api::{Error, Result};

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
    record_batch(schema.clone(), columns.iter().zip(schema.fields()).map(column).try_collect()?, rows)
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

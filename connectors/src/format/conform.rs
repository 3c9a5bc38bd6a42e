//! Between the Arrow data of a typed file, such as Parquet, and the types that a table declares.
//!
//! Columns and fields are matched by name. A value is converted only within its family of types, and only
//! if it fits: nothing wraps around or becomes NULL.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, RecordBatch, StringViewArray, StructArray,
    UInt32Array, make_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{self as types, DataType, FieldRef, Fields, Int64Type, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use tamias_runtime::internal::time::{time_unit, units_per_second};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, LogicalType, TypeKind, arrow_schema};
use tamias_runtime::{ChangeBatch, Error, Result, record_batch};

use super::column::Column;
use super::value::{NANOS_PER_SECOND, SECONDS_PER_DAY, from_epoch};

/// The length of Parquet's old timestamp, INT96: the nanoseconds of the day in 8 bytes, then the Julian day in 4.
pub(super) const INT96_BYTES: i32 = 12;
pub(super) const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

/// The index of the field that holds the column `name`: of that name, or the only one in another case.
pub(super) fn find_field(fields: &Fields, name: &str) -> Option<usize> {
    let alike = || {
        fields.iter().positions(|field| field.name().to_lowercase() == name.to_lowercase()).exactly_one().ok()
    };
    fields.iter().position(|field| field.name() == name).or_else(alike)
}

/// Turns the batches of one file into the columns of a scan.
pub(crate) struct Importer {
    origin: String,
    columns: Vec<Field>,
    schema: SchemaRef,
    /// The zone in which an instant is shown in a TIMESTAMP column.
    zone: TimeZone,
    /// The columns of the scan that the file lacks.
    pub(super) absent: Vec<String>,
}

impl Importer {
    pub(crate) fn new(origin: &str, columns: &[Field], zone: TimeZone) -> Self {
        Self {
            origin: origin.to_owned(),
            columns: columns.to_vec(),
            schema: arrow_schema(columns),
            zone,
            absent: Vec::new(),
        }
    }

    /// Fails if the file has none of the table's columns. It may lack some, as when they were added later.
    pub(super) fn check_overlap(&mut self, table: &[Field], file: &Fields) -> Result<()> {
        let absent = self.columns.iter().filter(|column| find_field(file, &column.name).is_none());
        self.absent = absent.map(|column| column.name.clone()).collect();
        if table.is_empty() || table.iter().any(|column| find_field(file, &column.name).is_some()) {
            return Ok(());
        }
        let names = file.iter().map(|field| format!("`{}`", field.name())).take(20).join(", ");
        Err(Error::bad_data(format!("{} has none of the table's columns", self.origin))
            .help(format!("its columns are {names}")))
    }

    pub(crate) fn import(&self, batch: RecordBatch) -> Result<ChangeBatch> {
        let len = batch.num_rows();
        let columns = self
            .fields(&batch.into(), &self.columns)
            .map_err(|why| Error::bad_data(format!("{}, {why}", self.origin)))?;
        Ok(record_batch(self.schema.clone(), columns, len)?.into())
    }

    fn fields(&self, rows: &StructArray, wanted: &[Field]) -> Result<Vec<ArrayRef>, String> {
        let (fields, arrays) = rows.flatten();
        let import = |field: &Field| {
            let array = match find_field(&fields, &field.name) {
                Some(index) => self.values(&arrays[index], &field.ty.kind)?,
                None => new_null_array(&field.ty.to_arrow(), rows.len()),
            };
            let is_whole = field.ty.nullable || array.logical_null_count() == rows.null_count();
            if is_whole {
                Ok(array)
            } else {
                Err("a value is NULL or missing, but the column is NOT NULL".to_owned())
            }
        };
        wanted
            .iter()
            .map(|field| import(field).map_err(|why| format!("column `{}`: {why}", field.name)))
            .collect()
    }

    /// The values of `array` as a column of `kind`, or why they do not fit.
    pub(super) fn values(&self, array: &ArrayRef, kind: &TypeKind) -> Result<ArrayRef, String> {
        use DataType as Held;
        let from = array.data_type();
        let to = kind.to_arrow();
        let convert = |to: &DataType| {
            let options = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(array, to, &options)
                .map_err(|cause| format!("a value does not fit into {kind} ({cause})"))
        };
        let is_text = from.is_string() || from.is_binary();
        match (from, kind) {
            (Held::Null, _) => Ok(new_null_array(&to, array.len())),
            (Held::Dictionary(_, values), _) => self.values(&convert(values)?, kind),
            (Held::Struct(_), TypeKind::Row(wanted)) => {
                let fields = wanted.iter().map(Field::to_arrow).collect();
                let arrays = self.fields(array.as_struct(), wanted)?;
                let rows =
                    StructArray::try_new_with_length(fields, arrays, array.nulls().cloned(), array.len());
                Ok(Arc::new(rows.map_err(|cause| cause.to_string())?))
            }
            (Held::List(_), TypeKind::Array(element)) => {
                let lists = array.as_list::<i32>();
                list(lists.offsets(), self.values(lists.values(), &element.kind)?, lists.nulls())
            }
            (Held::Map(..), TypeKind::Map(key, value)) => self.maps(array.as_map(), &key.kind, &value.kind),
            (Held::Map(..), TypeKind::Multiset(element)) => {
                self.maps(array.as_map(), &element.kind, &TypeKind::Int)
            }
            (Held::Timestamp(unit, zone), TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_)) => {
                let is_localised = zone.is_some() && matches!(kind, TypeKind::Timestamp(_));
                temporal(
                    &convert(&Held::Int64)?,
                    *unit,
                    if is_localised { self.zone } else { TimeZone::UTC },
                    kind,
                )
            }
            (
                Held::FixedSizeBinary(INT96_BYTES),
                TypeKind::Timestamp(digits) | TypeKind::TimestampLtz(digits),
            ) => self.values(&from_int96(array, time_unit(*digits)).ok_or_else(|| out_of_range(kind))?, kind),
            (Held::Time32(unit) | Held::Time64(unit), TypeKind::Time(_)) => {
                temporal(&convert(&Held::Int64)?, *unit, TimeZone::UTC, kind)
            }
            (Held::FixedSizeBinary(16), _) if kind.is_string() => {
                let text = |bytes| uuid::Uuid::from_slice(bytes).unwrap_or_default().to_string();
                Ok(Arc::new(
                    array
                        .as_fixed_size_binary()
                        .iter()
                        .map(|bytes| bytes.map(text))
                        .collect::<StringViewArray>(),
                ))
            }
            (Held::FixedSizeBinary(_), _) if kind.is_string() || kind.is_binary() => {
                self.values(&convert(&Held::Binary)?, kind)
            }
            (Held::Utf8, _) if kind.is_binary() => self.values(&convert(&Held::Binary)?, kind),
            _ if is_text && (kind.is_string() || kind.is_binary()) => convert(&to),
            (Held::Float64, TypeKind::Float) => {
                let overflows = |value: f64| value.is_finite() && (value as f32).is_infinite();
                match array
                    .as_primitive::<types::Float64Type>()
                    .iter()
                    .flatten()
                    .find(|value| overflows(*value))
                {
                    Some(value) => Err(format!("{value:e} is out of range for {kind}")),
                    None => convert(&to),
                }
            }
            (_, TypeKind::Float | TypeKind::Double) if from.is_numeric() => convert(&to),
            (_, TypeKind::Decimal(..)) if from.is_integer() || from.is_decimal() => convert(&to),
            (Held::Decimal128(_, 0), _) if kind.is_integer() => convert(&to),
            _ if from.is_integer() && kind.is_integer() => convert(&to),
            _ if *from == to => Ok(array.clone()),
            _ => {
                let held =
                    TypeKind::from_arrow(from).map_or_else(|| from.to_string(), |held| held.to_string());
                Err(format!("the file holds {held}, which cannot be read as {kind}"))
            }
        }
    }

    fn maps(&self, maps: &MapArray, key: &TypeKind, value: &TypeKind) -> Result<ArrayRef, String> {
        let fields =
            [Field::new("key", key.clone().nullable()), Field::new("value", value.clone().nullable())];
        let arrays = vec![self.values(maps.keys(), key)?, self.values(maps.values(), value)?];
        let entries = StructArray::try_new(fields.iter().map(Field::to_arrow).collect(), arrays, None);
        list(maps.offsets(), Arc::new(entries.map_err(|cause| cause.to_string())?), maps.nulls())
    }
}

fn list(
    offsets: &OffsetBuffer<i32>,
    values: ArrayRef,
    nulls: Option<&NullBuffer>,
) -> Result<ArrayRef, String> {
    let element = types::Field::new_list_field(values.data_type().clone(), true);
    Ok(Arc::new(
        ListArray::try_new(element.into(), offsets.clone(), values, nulls.cloned())
            .map_err(|cause| cause.to_string())?,
    ))
}

/// A column of `kind` from counts of `unit`, moved to the wall clock of `zone`.
fn temporal(counts: &ArrayRef, unit: TimeUnit, zone: TimeZone, kind: &TypeKind) -> Result<ArrayRef, String> {
    let mut column = Column::new(Field::new("", kind.clone().nullable()));
    let per_second = units_per_second(unit);
    for (row, count) in counts.as_primitive::<Int64Type>().iter().enumerate() {
        let Some(count) = count else { continue };
        let offset = zone.offset_at(count.div_euclid(per_second).saturating_mul(1000)) / 1000;
        let value =
            count.checked_add(offset * per_second).and_then(|local| from_epoch(local, unit, kind).ok());
        column.put_integer(row, value.ok_or_else(|| out_of_range(kind))?);
    }
    column.finish(counts.len()).map_err(|error| error.message().to_owned())
}

/// The instants that some INT96 values are, unless one is beyond what `unit` can count.
fn from_int96(values: &ArrayRef, unit: TimeUnit) -> Option<ArrayRef> {
    let count = |bytes: &[u8]| {
        let (nanos_of_day, day) = bytes.split_first_chunk()?;
        let day = i64::from(i32::from_le_bytes(day.try_into().ok()?)) - JULIAN_DAY_OF_EPOCH;
        let per_second = units_per_second(unit);
        // Before 1970, Flink writes the next day and a negative time.
        let time = i64::from_le_bytes(*nanos_of_day).div_euclid(NANOS_PER_SECOND / per_second);
        i64::try_from(i128::from(day * SECONDS_PER_DAY) * i128::from(per_second) + i128::from(time)).ok()
    };
    let counts = values.as_fixed_size_binary().iter().map(|bytes| match bytes {
        Some(bytes) => count(bytes).map(Some),
        None => Some(None),
    });
    cast(&counts.collect::<Option<Int64Array>>()?, &DataType::Timestamp(unit, Some("+00:00".into()))).ok()
}

fn out_of_range(kind: &TypeKind) -> String {
    match kind {
        TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..) => format!(
            "a value is out of range for {kind}, which holds the years 1677 to 2262; declare a precision of 6 or less"
        ),
        _ => format!("a value is out of range for {kind}"),
    }
}

/// The schema of a file of `columns`: maps are Arrow's own, and `unit_of` gives the unit of each precision
/// of timestamps. It fails on a type that `format` cannot hold.
pub(super) fn export_schema(
    format: &str,
    columns: &[Field],
    unit_of: &dyn Fn(u8) -> TimeUnit,
) -> Result<Schema> {
    let field = |column: &Field| {
        let data_type = export_type(&column.ty.kind, unit_of).ok_or_else(|| {
            Error::invalid_query(format!("the `{format}` format cannot hold the column {column}"))
        })?;
        Ok(types::Field::new(&column.name, data_type, column.ty.nullable))
    };
    match columns {
        [] => Err(Error::invalid_query(format!(
            "the `{format}` format needs a column that is not a partition key"
        ))),
        _ => columns.iter().map(field).collect::<Result<Fields>>().map(Schema::new),
    }
}

fn export_type(kind: &TypeKind, unit_of: &dyn Fn(u8) -> TimeUnit) -> Option<DataType> {
    let field =
        |name: &str, ty: &LogicalType| Some(types::Field::new(name, export_type(&ty.kind, unit_of)?, true));
    let map = |key: &LogicalType, value| {
        // The Avro writer takes no views as keys.
        let key = if key.kind.is_string() {
            types::Field::new("key", DataType::Utf8, false)
        } else {
            field("key", key)?
        };
        let entries = types::Field::new_struct(
            "key_value",
            vec![key.with_nullable(false), field("value", value)?],
            false,
        );
        Some(DataType::Map(entries.into(), false))
    };
    Some(match kind {
        TypeKind::Null | TypeKind::IntervalDayTime | TypeKind::IntervalYearMonth => return None,
        TypeKind::Timestamp(precision) => DataType::Timestamp(unit_of(*precision), None),
        TypeKind::TimestampLtz(precision) => DataType::Timestamp(unit_of(*precision), Some("UTC".into())),
        TypeKind::Array(element) => DataType::List(field("element", element)?.into()),
        TypeKind::Map(key, value) => map(key, value)?,
        TypeKind::Multiset(element) => map(element, &TypeKind::Int.not_null())?,
        TypeKind::Row(fields) if fields.is_empty() => return None,
        TypeKind::Row(fields) => {
            DataType::Struct(fields.iter().map(|one| field(&one.name, &one.ty)).collect::<Option<_>>()?)
        }
        other => other.to_arrow(),
    })
}

/// The rows of `batch` in a schema from [`export_schema`].
pub(super) fn export(batch: &ChangeBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.rows().columns().iter().zip(schema.fields()).map(|(array, field)| {
        export_values(array, field)
            .map_err(|error| error.context(format!("while writing the column `{}`", field.name())))
    });
    record_batch(schema.clone(), columns.try_collect()?, batch.len())
}

fn export_values(array: &ArrayRef, field: &FieldRef) -> Result<ArrayRef> {
    if !field.is_nullable() && array.null_count() > 0 {
        return Err(Error::bad_data(format!("the format cannot hold a NULL `{}`", field.name())));
    }
    // Only the elements of these rows: the array may be a slice, or have dead elements under a NULL.
    let compact = || take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None);
    Ok(match (array.data_type(), field.data_type()) {
        (from, to) if from == to => array.clone(),
        (_, DataType::Struct(fields)) => {
            let arrays = array
                .as_struct()
                .flatten()
                .1
                .into_iter()
                .zip(fields)
                .map(|(array, field)| export_values(&array, field));
            Arc::new(StructArray::try_new(fields.clone(), arrays.try_collect()?, array.nulls().cloned())?)
        }
        (_, DataType::List(element)) => {
            let (_, offsets, values, nulls) = compact()?.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(element.clone(), offsets, export_values(&values, element)?, nulls)?)
        }
        (_, DataType::Map(entry, _)) => {
            let (_, offsets, entries, nulls) = compact()?.as_list::<i32>().clone().into_parts();
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                export_values(&entries, entry)?.as_struct().clone(),
                nulls,
                false,
            )?)
        }
        (DataType::Timestamp(from, _), to @ DataType::Timestamp(unit, _)) => {
            let from = i128::from(units_per_second(*from));
            let per_second = i128::from(units_per_second(*unit));
            let counts = cast(array, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .try_unary::<_, Int64Type, _>(|count| {
                    i64::try_from((i128::from(count) * per_second).div_euclid(from)).map_err(|_| {
                        Error::bad_data(
                            "a timestamp outside the years 1677 to 2262 cannot be held in nanoseconds",
                        )
                    })
                })?;
            counts.into_data().into_builder().data_type(to.clone()).build().map(make_array)?
        }
        (_, to) => cast(array, to)?,
    })
}

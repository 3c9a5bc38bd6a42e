//! Partitions: which one a row is in, and what its folder is called.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, StringArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type};
use arrow::temporal_conversions::timestamp_us_to_datetime;
use iceberg::spec::{Datum, PartitionSpecRef, PrimitiveLiteral, PrimitiveType, TableMetadata, Transform};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tamias_runtime::internal::time::CivilDate;
use tamias_runtime::{Error, Result};

use super::types::find_field;
use super::value::Value;

const MICROS_PER_HOUR: i64 = 3_600_000_000;
const IN_FOLDER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// File systems limit the length of a name. Partitions may share a folder, as only manifests say where a file belongs.
const LONGEST_FOLDER_NAME: usize = 200;

/// The partition of a file. Two of different specs are different, whatever their values.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(crate) spec_id: i32,
    pub(crate) values: Vec<Option<Value>>,
}

/// A partition spec, with the type of each field's values.
#[derive(Debug, Clone)]
pub(crate) struct TypedSpec {
    pub(crate) spec: PartitionSpecRef,
    pub(crate) types: Vec<PrimitiveType>,
}

impl TypedSpec {
    pub(crate) fn of(metadata: &TableMetadata, spec_id: i32) -> Result<Self> {
        let spec = metadata.partition_spec_by_id(spec_id).ok_or_else(|| {
            Error::bad_data(format!("a manifest has the partition spec {spec_id}, which its table lacks"))
        })?;
        let mut types = Vec::new();
        for field in spec.fields() {
            let source = find_field(metadata, field.source_id)?;
            let result = field.transform.result_type(&source.field_type).ok();
            let is_sound = !matches!(field.transform, Transform::Bucket(0) | Transform::Truncate(0));
            match result.as_ref().and_then(|result| result.as_primitive_type()) {
                Some(ty) if is_sound => types.push(ty.clone()),
                _ => {
                    let message = format!("`{}` cannot be partitioned by {}", source.name, field.transform);
                    return Err(Error::bad_data(message));
                }
            }
        }
        Ok(Self { spec: spec.clone(), types })
    }

    /// The `partition` in the current types, if those have been widened since it was found.
    pub(crate) fn widened(&self, partition: &Partition) -> Partition {
        let widened = |(value, ty): (&Option<Value>, &PrimitiveType)| {
            let value = value.as_ref()?;
            let is_number = matches!(ty, PrimitiveType::Long | PrimitiveType::Double);
            let bytes = value.datum(ty).filter(|_| is_number).and_then(|datum| datum.to_bytes().ok());
            Some(bytes.map_or_else(|| value.clone(), |bytes| Value(bytes.into_vec())))
        };
        Partition {
            spec_id: partition.spec_id,
            values: partition.values.iter().zip(&self.types).map(widened).collect(),
        }
    }

    /// The folders of a partition's files, each with a slash after it, as in `day=2026-01-31/`.
    pub(crate) fn folder(&self, partition: &Partition) -> String {
        let mut path = String::new();
        for ((field, ty), value) in self.spec.fields().iter().zip(&self.types).zip(&partition.values) {
            let text = text_of(value.as_ref().and_then(|value| value.datum(ty)), field.transform, ty);
            let [name, text] = [&field.name, &text].map(|part| utf8_percent_encode(part, IN_FOLDER_NAME));
            path.extend(format!("{name}={text}").chars().take(LONGEST_FOLDER_NAME).chain(['/']));
        }
        path
    }
}

/// A partition's value, for people. The crate panics at some times, so those are spelled here.
fn text_of(value: Option<Datum>, transform: Transform, ty: &PrimitiveType) -> String {
    let (count, micros_in_unit, format) = match (value.as_ref().map(Datum::literal), transform, ty) {
        (Some(PrimitiveLiteral::Int(hours)), Transform::Hour, _) => {
            (i64::from(*hours), MICROS_PER_HOUR, "%F-%H")
        }
        (Some(PrimitiveLiteral::Int(days)), Transform::Day, _)
        | (Some(PrimitiveLiteral::Int(days)), _, PrimitiveType::Date) => {
            (i64::from(*days), 24 * MICROS_PER_HOUR, "%F")
        }
        (Some(PrimitiveLiteral::Long(micros)), _, PrimitiveType::Time) => (*micros, 1, "%T%.f"),
        (Some(PrimitiveLiteral::Long(micros)), _, PrimitiveType::Timestamp | PrimitiveType::Timestamptz) => {
            (*micros, 1, "%FT%T%.f")
        }
        _ => return transform.to_human_string(&ty.clone().into(), value.map(Into::into).as_ref()),
    };
    let time = count.checked_mul(micros_in_unit).and_then(timestamp_us_to_datetime);
    time.map_or_else(|| count.to_string(), |time| time.format(format).to_string())
}

/// The values of a partition field for those of its source, which are in a type of [`arrow_field`](super::types::arrow_field).
pub(crate) fn transform(source: &ArrayRef, transform: Transform) -> Result<ArrayRef> {
    let calendar = |count: fn(CivilDate) -> i32| {
        let counts = days(source)?.unary::<_, Int32Type>(|day| count(CivilDate::from_epoch_day(day.into())));
        Ok::<_, Error>(Arc::new(counts))
    };
    Ok(match transform {
        Transform::Identity => source.clone(),
        Transform::Void => new_null_array(source.data_type(), source.len()),
        Transform::Year => calendar(|date| date.year - 1970)?,
        Transform::Month => calendar(|date| (date.year - 1970) * 12 + date.month as i32 - 1)?,
        Transform::Day => Arc::new(days(source)?.reinterpret_cast::<Date32Type>()),
        Transform::Hour => Arc::new(periods(source, MICROS_PER_HOUR)?),
        Transform::Bucket(count) => Arc::new(buckets(source, count)?),
        Transform::Truncate(width) => truncated(source, width)?,
        Transform::Unknown => {
            return Err(Error::unsupported("a partition transform that Iceberg 1.12 does not have"));
        }
    })
}

fn days(source: &ArrayRef) -> Result<Int32Array> {
    match source.as_primitive_opt::<Date32Type>() {
        Some(dates) => Ok(dates.reinterpret_cast()),
        None => periods(source, 24 * MICROS_PER_HOUR),
    }
}

/// How many whole periods of so many microseconds lie between 1970 and each timestamp.
fn periods(timestamps: &ArrayRef, micros: i64) -> Result<Int32Array> {
    let counts = cast(timestamps, &DataType::Int64)?;
    Ok(counts.as_primitive::<Int64Type>().unary(|count| count.div_euclid(micros) as i32))
}

fn buckets(source: &ArrayRef, count: u32) -> Result<Int32Array> {
    let bucket = |mut bytes: &[u8]| {
        // Reading from a slice cannot fail.
        let hash = murmur3::murmur3_32(&mut bytes, 0).unwrap_or_default();
        ((hash & 0x7FFF_FFFF) % count).cast_signed()
    };
    Ok(match source.data_type() {
        DataType::Decimal128(..) => {
            source.as_primitive::<Decimal128Type>().unary(|unscaled| bucket(&Value::decimal(unscaled).0))
        }
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) => cast(source, &DataType::Binary)?
            .as_binary::<i32>()
            .iter()
            .map(|bytes| bytes.map(bucket))
            .collect(),
        _ => cast(source, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|n| bucket(&n.to_le_bytes())),
    })
}

fn truncated(source: &ArrayRef, width: u32) -> Result<ArrayRef> {
    let length = width as usize;
    Ok(match source.data_type() {
        DataType::Int32 => {
            let floor = |n: i32| n.wrapping_sub(i64::from(n).rem_euclid(width.into()) as i32);
            Arc::new(source.as_primitive::<Int32Type>().unary::<_, Int32Type>(floor))
        }
        DataType::Int64 => {
            let floor = |n: i64| n.wrapping_sub(n.rem_euclid(width.into()));
            Arc::new(source.as_primitive::<Int64Type>().unary::<_, Int64Type>(floor))
        }
        decimal @ DataType::Decimal128(..) => {
            let floor = |n: i128| n.wrapping_sub(n.rem_euclid(width.into()));
            let floors = source.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(floor);
            Arc::new(floors.with_data_type(decimal.clone()))
        }
        DataType::Utf8 => {
            let end = |text: &str| text.char_indices().nth(length).map_or(text.len(), |(end, _)| end);
            let starts = source.as_string::<i32>().iter().map(|text| text.map(|text| &text[..end(text)]));
            Arc::new(starts.collect::<StringArray>())
        }
        DataType::Binary => {
            let values = source.as_binary::<i32>().iter();
            Arc::new(
                values
                    .map(|bytes| bytes.map(|bytes| &bytes[..length.min(bytes.len())]))
                    .collect::<BinaryArray>(),
            )
        }
        other => return Err(Error::internal(format!("Iceberg does not truncate {other}"))),
    })
}

/// The partition of a `row`, given the values of each field of its spec.
pub(crate) fn partition_at(spec_id: i32, fields: &[ArrayRef], row: usize) -> Result<Partition> {
    Ok(Partition { spec_id, values: fields.iter().map(|field| Value::of(field, row)).try_collect()? })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Decimal128Array, Int64Array, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn any_time_has_a_folder() {
        let text = |value: Datum, transform| text_of(Some(value.clone()), transform, value.data_type());
        assert_eq!(text(Datum::timestamptz_micros(-1000), Transform::Identity), "1969-12-31T23:59:59.999");
        assert_eq!(text(Datum::int(-1), Transform::Hour), "1969-12-31-23");
        assert_eq!(text(Datum::date(i32::MAX), Transform::Day), "2147483647");
    }

    fn first(source: impl Array + 'static, by: Transform) -> String {
        let values = transform(&(Arc::new(source) as ArrayRef), by).unwrap();
        cast(&values, &DataType::Utf8).unwrap().as_string::<i32>().value(0).to_owned()
    }

    /// The hashes are those in appendix B of Iceberg's specification.
    #[test]
    fn a_bucket_is_the_specified_hash_without_its_sign() {
        let all = Transform::Bucket(1 << 31);
        let unsigned = |hash: i32| (hash & i32::MAX).to_string();
        assert_eq!(first(Int32Array::from(vec![34]), all), unsigned(2_017_239_379));
        assert_eq!(first(Int64Array::from(vec![34]), all), unsigned(2_017_239_379));
        assert_eq!(first(Decimal128Array::from(vec![1420]), all), unsigned(-500_754_589));
        assert_eq!(first(Date32Array::from(vec![17_486]), all), unsigned(-653_330_422));
        assert_eq!(
            first(TimestampMicrosecondArray::from(vec![1_510_871_468_000_000]), all),
            unsigned(-2_047_944_441)
        );
        assert_eq!(first(StringArray::from(vec!["iceberg"]), all), unsigned(1_210_000_089));
    }

    #[test]
    fn transforms_round_down_also_below_zero() {
        let before_1970 = || TimestampMicrosecondArray::from(vec![-86_400_500_000]);
        assert_eq!(first(before_1970(), Transform::Hour), "-25");
        assert_eq!(first(before_1970(), Transform::Day), "1969-12-30");
        assert_eq!(first(before_1970(), Transform::Month), "-1");
        assert_eq!(first(Date32Array::from(vec![365]), Transform::Year), "1");
        assert_eq!(first(Int32Array::from(vec![-1]), Transform::Truncate(10)), "-10");
        assert_eq!(first(StringArray::from(vec!["冰山一角"]), Transform::Truncate(2)), "冰山");
    }
}

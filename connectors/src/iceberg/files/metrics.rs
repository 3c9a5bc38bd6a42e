//! What a Parquet footer says of a file's columns, in the form of a manifest.

use std::cmp::Ordering;

use iceberg::spec::PrimitiveType;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use crate::iceberg::model::data_file::DataFile;
use crate::iceberg::model::value::Value;
use crate::iceberg::options::write::Metrics;

/// Adds what `groups` tell of each column to `file`. `describe` gives a field's type, and how much is wanted of it.
pub(super) fn add_metrics(
    file: &mut DataFile,
    groups: &[RowGroupMetaData],
    describe: impl Fn(i32) -> Option<(PrimitiveType, Metrics)>,
) {
    let Some(first) = groups.first() else { return };
    for (leaf, column) in first.schema_descr().columns().iter().enumerate() {
        let info = column.self_type().get_basic_info();
        if !info.has_id() {
            continue;
        }
        let id = info.id();
        let Some((ty, metrics @ (Metrics::Counts | Metrics::Bounds))) = describe(id) else { continue };
        let chunks = || groups.iter().map(|group| group.column(leaf));
        file.column_sizes.0.push((id, chunks().map(ColumnChunkMetaData::compressed_size).sum()));
        // No reader prunes by what is within a list or a map.
        if column.max_rep_level() > 0 {
            continue;
        }
        file.value_counts.0.push((id, chunks().map(ColumnChunkMetaData::num_values).sum()));
        if let Some(nulls) = chunks().map(null_count).sum() {
            file.null_counts.0.push((id, nulls));
        }
        if is_in_another_unit(column) {
            continue;
        }
        let with_values = chunks().filter(|chunk| null_count(chunk) != Some(chunk.num_values()));
        let ranges: Option<Vec<[Value; 2]>> =
            with_values.map(|chunk| bounds(chunk.statistics()?, &ty)).collect();
        if let (Metrics::Bounds, Some(ranges)) = (metrics, ranges) {
            let order = |a: &&Value, b: &&Value| a.compare(b, &ty).unwrap_or(Ordering::Equal);
            let least = ranges.iter().map(|[least, _]| least).min_by(order);
            let greatest = ranges.iter().map(|[_, greatest]| greatest).max_by(order);
            file.lower_bounds.0.extend(least.map(|least| (id, least.clone())));
            file.upper_bounds.0.extend(greatest.map(|greatest| (id, greatest.clone())));
        }
    }
}

/// Whether it has timestamps that are not in Iceberg's microseconds, as an imported file may.
fn is_in_another_unit(column: &ColumnDescriptor) -> bool {
    let is_in_nanos = matches!(column.logical_type_ref(), Some(LogicalType::Timestamp(timestamp)) if timestamp.unit == TimeUnit::NANOS);
    is_in_nanos || column.converted_type() == ConvertedType::TIMESTAMP_MILLIS
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.statistics()?.null_count_opt()?.try_into().ok()
}

/// A chunk's least and greatest value, if it has both and they are in the order of the type.
fn bounds(statistics: &Statistics, ty: &PrimitiveType) -> Option<[Value; 2]> {
    let is_bytes = matches!(statistics, Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_));
    // Old writers compared bytes as signed numbers.
    if matches!(statistics, Statistics::Int96(_)) || (is_bytes && statistics.is_min_max_deprecated()) {
        return None;
    }
    let value = |bytes: &[u8]| match ty {
        PrimitiveType::Decimal { .. } if is_bytes => Value::decimal_from(bytes),
        PrimitiveType::Decimal { .. } => {
            Value::decimal_from(&bytes.iter().rev().copied().collect::<Vec<_>>())
        }
        _ => Value(bytes.into()),
    };
    let least = value(statistics.min_bytes_opt()?);
    let greatest = value(statistics.max_bytes_opt()?);
    least.compare(&greatest, ty)?.is_le().then_some([least, greatest])
}

#[cfg(test)]
mod tests {
    use parquet::schema::parser::parse_message_type;
    use parquet::schema::types::SchemaDescriptor;

    use super::*;

    #[test]
    fn only_timestamps_in_microseconds_have_bounds() {
        let message = "message m { required int64 a (TIMESTAMP(MILLIS,false)); required int64 b (TIMESTAMP(MICROS,false));
                                   required int64 c (TIMESTAMP(NANOS,true)); required int64 d (TIMESTAMP_MILLIS); }";
        let schema = SchemaDescriptor::new(parse_message_type(message).unwrap().into());
        let is_other: Vec<bool> = schema.columns().iter().map(|column| is_in_another_unit(column)).collect();
        assert_eq!(is_other, [true, false, true, true]);
    }
}

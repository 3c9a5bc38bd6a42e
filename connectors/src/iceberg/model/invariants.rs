//! Runs the reader of manifests on any bytes.

#![cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub))]

use std::sync::Arc;

use iceberg::spec::{
    ManifestContentType, ManifestFile, NestedField, PartitionSpec, PrimitiveType, Schema, Transform,
};

use super::data_file::Entry;
use super::manifest;
use super::partition::TypedSpec;

const SEQUENCE: i64 = 7;

/// Reads `input` as a manifest of a table that is partitioned by one text. What is read must be written, and read again, unchanged.
///
/// # Panics
///
/// If it is not.
pub fn check_manifest(input: &[u8]) {
    let (schema, spec) = table_of(&[PrimitiveType::String]);
    if let Ok(entries) = manifest::read(input, &listed(), &spec)
        && let Some(again) = rewritten(&entries, &schema, &spec)
    {
        assert_eq!(again, entries);
    }
}

/// `None` if a value is not of its type.
fn rewritten(entries: &[Entry], schema: &Schema, spec: &TypedSpec) -> Option<Vec<Entry>> {
    let bytes = manifest::write(entries, ManifestContentType::Data, schema, spec, SEQUENCE).ok()?;
    Some(manifest::read(&bytes, &listed(), spec).expect("a manifest that was written here can be read"))
}

/// A table that is partitioned by a column of each of these types.
fn table_of(types: &[PrimitiveType]) -> (Schema, TypedSpec) {
    let fields = types
        .iter()
        .zip(1..)
        .map(|(ty, id)| Arc::new(NestedField::optional(id, format!("{id}-列"), ty.clone().into())));
    let schema = Schema::builder().with_fields(fields).build().expect("the ids differ");
    let by_each =
        schema.as_struct().fields().iter().try_fold(PartitionSpec::builder(schema.clone()), |spec, field| {
            spec.add_partition_field(&field.name, &field.name, Transform::Identity)
        });
    let spec = by_each.and_then(|spec| spec.build()).expect("each column is there");
    (schema, TypedSpec { spec: spec.into(), types: types.to_vec() })
}

fn listed() -> ManifestFile {
    ManifestFile {
        manifest_path: String::new(),
        manifest_length: 0,
        partition_spec_id: 0,
        content: ManifestContentType::Data,
        sequence_number: SEQUENCE,
        min_sequence_number: SEQUENCE,
        added_snapshot_id: 1,
        added_files_count: None,
        existing_files_count: None,
        deleted_files_count: None,
        added_rows_count: None,
        existing_rows_count: None,
        deleted_rows_count: None,
        partitions: None,
        key_metadata: None,
        first_row_id: None,
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::super::data_file::{DataFile, Status};
    use super::super::partition::Partition;
    use super::super::value::Value;
    use super::*;

    #[test]
    fn a_partition_of_each_type_and_any_name_is_read_as_it_was_written() {
        use PrimitiveType as Of;
        let cases = [
            (Of::Boolean, vec![1]),
            (Of::Date, (-1_i32).to_le_bytes().into()),
            (Of::Timestamptz, i64::MIN.to_le_bytes().into()),
            (Of::Float, f32::NAN.to_le_bytes().into()),
            (Of::Double, (-0.0_f64).to_le_bytes().into()),
            (Of::Decimal { precision: 38, scale: 2 }, Value::decimal(-129).0),
            (Of::Uuid, vec![255; 16]),
            (Of::Fixed(2), vec![0, 1]),
            (Of::Binary, Vec::new()),
        ];
        let (types, values): (Vec<_>, Vec<_>) =
            cases.into_iter().map(|(ty, bytes)| (ty, Some(Value(bytes)))).unzip();
        let (schema, spec) = table_of(&types);
        let entry = |values, status, sequence| {
            let file = DataFile { partition: Partition { spec_id: 0, values }, ..DataFile::default() };
            Entry { status, ..Entry::uncommitted(file.into(), sequence) }
        };
        let entries =
            [entry(values, Status::Added, SEQUENCE), entry(vec![None; types.len()], Status::Existing, 3)];
        assert_eq!(rewritten(&entries, &schema, &spec).unwrap(), entries);
    }

    #[test]
    fn no_damage_to_a_seed_causes_a_panic() {
        let mut rng = SmallRng::seed_from_u64(1);
        for seed in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/manifest")).unwrap() {
            let seed = std::fs::read(seed.unwrap().path()).unwrap();
            assert!(
                !manifest::read(&seed, &listed(), &table_of(&[PrimitiveType::String]).1).unwrap().is_empty()
            );
            for _ in 0..1000 {
                let mut damaged = seed.clone();
                // The entries are at the end.
                let place = seed.len() - 1 - rng.random_range(0..400);
                damaged[place] = rng.random();
                check_manifest(&damaged);
            }
        }
    }
}

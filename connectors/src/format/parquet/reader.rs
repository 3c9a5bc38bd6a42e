//! Reading a Parquet file.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{self as types, DataType, FieldRef, Fields, Schema, TimeUnit};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::Length;
use parquet::schema::types::SchemaDescriptor;
use tamias_runtime::internal::storage::Object;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, Error, Result};

use super::ranges::Ranges;
use super::statistics::GroupBounds;
use super::{Parquet, footer};
use crate::format::conform::{INT96_BYTES, Importer, find_field};
use crate::format::{DecodeRequest, FileReader, cannot_read};

pub(super) struct ParquetReader {
    /// `None` for a file without any bytes.
    batches: Option<ParquetRecordBatchReader>,
    /// How many of the rows that the row groups count are still to come.
    rows_left: i64,
    importer: Importer,
    origin: String,
}

impl ParquetReader {
    pub(super) fn open(
        format: &Parquet,
        object: Arc<dyn Object>,
        origin: &str,
        request: &DecodeRequest,
    ) -> Result<Self> {
        let importer = Importer::new(origin, &request.columns, format.zone);
        let mut reader = Self { batches: None, rows_left: 0, importer, origin: origin.to_owned() };
        let file = Ranges::new(object).map_err(|cause| cannot_read(origin, &cause))?;
        if file.len() == 0 {
            return Ok(reader);
        }
        let damaged = |cause| damaged(origin, cause);
        let plain = footer::load(&file).map_err(damaged)?;
        reader.importer.check_overlap(&format.columns, plain.schema().fields())?;

        let descriptor = plain.parquet_schema();
        let mut plan = LeafPlan { descriptor, next: 0, used: Vec::new(), int96_as_bytes: Vec::new() };
        let schema = Schema::new(plan.fields(plain.schema().fields(), &request.columns));
        let footer = footer::for_reading(plain.metadata(), &plan.int96_as_bytes).map_err(damaged)?;
        let may_match =
            GroupBounds::new(&plain, &format.columns, format.zone).may_meet_all(&request.conditions);
        let groups =
            may_match.set_indices().skip(request.part.index).step_by(request.part.count).collect_vec();
        reader.rows_left = groups.iter().map(|&group| footer.row_group(group).num_rows()).sum();

        let options = ArrowReaderOptions::new().with_schema(schema.into());
        let metadata = ArrowReaderMetadata::try_new(footer.into(), options).map_err(damaged)?;
        let fitting_rows = fitting_rows(metadata.metadata(), &plan.used);
        file.expect_chunks(metadata.metadata(), &groups, &plan.used);
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
            .with_row_groups(groups)
            .with_projection(ProjectionMask::leaves(descriptor, plan.used))
            .with_batch_size(
                format.batch_size.unwrap_or(usize::MAX).min(request.batch_size).min(fitting_rows),
            );
        reader.batches = Some(batches.build().map_err(damaged)?);
        Ok(reader)
    }
}

/// How many rows make a few megabytes, in the row group whose `leaves` are widest.
pub(super) fn fitting_rows(footer: &ParquetMetaData, leaves: &[usize]) -> usize {
    const BATCH_BYTES: i64 = 4 << 20;
    let row_bytes = |group: &RowGroupMetaData| {
        let chunks = leaves.iter().filter_map(|&leaf| group.columns().get(leaf));
        chunks.fold(0, |sum, chunk| chunk.uncompressed_size().saturating_add(sum)) / group.num_rows().max(1)
    };
    (BATCH_BYTES / footer.row_groups().iter().map(row_bytes).max().unwrap_or(1).clamp(1, BATCH_BYTES))
        as usize
}

impl FileReader for ParquetReader {
    fn absent_columns(&self) -> &[String] {
        &self.importer.absent
    }

    fn next_batch(&mut self) -> Result<Option<ChangeBatch>> {
        let batch = self.batches.as_mut().map(|batches| next_batch(batches, &self.origin));
        match batch.transpose()?.flatten() {
            Some(batch) => {
                self.rows_left -= batch.num_rows() as i64;
                self.importer.import(batch).map(Some)
            }
            None if self.rows_left > 0 => {
                let cause = format!("its pages lack {} of the rows that its footer counts", self.rows_left);
                Err(damaged(&self.origin, cause))
            }
            None => Ok(None),
        }
    }
}

pub(super) fn next_batch(
    batches: &mut ParquetRecordBatchReader,
    origin: &str,
) -> Result<Option<RecordBatch>> {
    // The crate also panics where a page refers to a dictionary that is not there, which no footer shows.
    let batch = catch_unwind(AssertUnwindSafe(|| batches.next().transpose()));
    batch.map_err(|_| damaged(origin, "a page is damaged"))?.map_err(|cause| damaged(origin, cause))
}

/// A walk over a file's leaf columns that picks those to read, and the Arrow type to read each as.
struct LeafPlan<'a> {
    descriptor: &'a SchemaDescriptor,
    next: usize,
    used: Vec<usize>,
    int96_as_bytes: Vec<usize>,
}

impl LeafPlan<'_> {
    fn fields(&mut self, fields: &Fields, wanted: &[Field]) -> Fields {
        let mut kinds = vec![None; fields.len()];
        for field in wanted {
            if let Some(index) = find_field(fields, &field.name) {
                kinds[index] = Some(&field.ty.kind);
            }
        }
        fields.iter().zip(kinds).map(|(field, kind)| self.field(field, kind)).collect()
    }

    /// `kind` is what the scan reads the field as, if it does.
    fn field(&mut self, field: &FieldRef, kind: Option<&TypeKind>) -> FieldRef {
        let first = self.next;
        let used = self.used.len();
        let data_type = match (field.data_type(), kind) {
            (DataType::Struct(fields), Some(TypeKind::Row(wanted))) => {
                DataType::Struct(self.fields(fields, wanted))
            }
            (DataType::Struct(fields), _) => {
                DataType::Struct(fields.iter().map(|field| self.field(field, kind)).collect())
            }
            (DataType::List(element), Some(TypeKind::Array(wanted))) => {
                DataType::List(self.field(element, Some(&wanted.kind)))
            }
            (DataType::List(element), _) => DataType::List(self.field(element, kind)),
            // A map needs all of its leaves. Its value is what may hold timestamps.
            (DataType::Map(entry, is_sorted), Some(TypeKind::Map(_, value))) if !value.kind.is_nested() => {
                DataType::Map(self.field(entry, Some(&value.kind)), *is_sorted)
            }
            (DataType::Map(entry, is_sorted), _) => {
                DataType::Map(self.field(entry, kind.and(Some(&TypeKind::Null))), *is_sorted)
            }
            (leaf, _) => self.leaf(leaf, kind),
        };
        // Even if none of its fields is used, a row is NULL or not.
        if kind.is_some() && self.used.len() == used && first < self.next {
            self.used.push(first);
        }
        types::Field::clone(field).with_data_type(data_type).into()
    }

    fn leaf(&mut self, data_type: &DataType, kind: Option<&TypeKind>) -> DataType {
        let index = self.next;
        self.next += 1;
        self.used.extend(kind.map(|_| index));
        let leaf = self.descriptor.columns().get(index);
        let is_int96 = leaf.is_some_and(|leaf| leaf.physical_type() == PhysicalType::INT96);
        match (data_type, kind) {
            // The crate's own conversion wraps around.
            (_, Some(TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) | TypeKind::Null)) if is_int96 => {
                self.int96_as_bytes.push(index);
                DataType::FixedSizeBinary(INT96_BYTES)
            }
            _ if is_int96 => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            (DataType::Utf8, _) => DataType::Utf8View,
            (DataType::Binary, _) => DataType::BinaryView,
            (other, _) => other.clone(),
        }
    }
}

pub(super) fn damaged(origin: &str, cause: impl Display) -> Error {
    Error::bad_data(format!("cannot read {origin} as Parquet: {cause}"))
}

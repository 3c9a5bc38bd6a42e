//! Reading some fields of a file, as the table has them now.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array,
    RecordBatch, StringArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use iceberg::spec::{MappedField, NameMapping, NestedFieldRef, PrimitiveLiteral, Transform};
use itertools::Itertools;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::{Error, Result, record_batch};

use super::conform::Matching;
use super::filter::Filter;
use crate::format::{StoredBatches, StoredParquet, TrackedObject};
use crate::iceberg::model::data_file::DataFile;
use crate::iceberg::model::partition::TypedSpec;
use crate::iceberg::model::types::{arrow_field, field_id};
use crate::iceberg::stores::{cannot_read, damaged};
use crate::iceberg::table::Table;

const NAME_MAPPING: &str = "schema.name-mapping.default";
const BATCH_SIZE: usize = 4096;

/// The fields to read. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Projection {
    /// Each of its columns may be NULL.
    pub(crate) schema: SchemaRef,
    pub(crate) batch_size: usize,
    matching: Arc<Matching>,
}

/// The rows of one file, in their order.
pub(crate) struct FileRows {
    path: String,
    object: Arc<TrackedObject>,
    cancel: CancelToken,
    batches: StoredBatches,
    projection: Projection,
    /// The columns that only the file's partition has, each with its one value.
    constants: Vec<(usize, ArrayRef)>,
    /// The positions of the rows that are still to come, in the row groups that are read.
    ranges: VecDeque<Range<usize>>,
    /// The first position that is wanted.
    start: usize,
    /// What is left of a batch that has rows of two row groups.
    rest: Option<RecordBatch>,
}

impl Projection {
    pub(crate) fn new(table: &Table, fields: &[NestedFieldRef]) -> Result<Self> {
        fn add_names(field: &MappedField, names: &mut HashMap<i32, Vec<String>>) {
            names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
            field.fields().iter().for_each(|inner| add_names(inner, names));
        }
        let mut former_names = HashMap::new();
        if let Some(json) = table.state.property(NAME_MAPPING) {
            let mapping: NameMapping =
                serde_json::from_str(json).map_err(|cause| damaged(NAME_MAPPING, cause))?;
            mapping.fields().iter().for_each(|field| add_names(field, &mut former_names));
        }
        let nullable = |field: &NestedFieldRef| Ok(Field::clone(&*arrow_field(field)?).with_nullable(true));
        Ok(Self {
            schema: Schema::new(fields.iter().map(nullable).collect::<Result<Vec<_>>>()?).into(),
            batch_size: BATCH_SIZE,
            matching: Matching::ById { former_names }.into(),
        })
    }
}

impl FileRows {
    pub(crate) fn all(table: &Table, file: &DataFile, projection: &Projection) -> Result<Self> {
        Self::open(table, file, projection, &Filter::EVERYTHING, 0)
    }

    /// Reads from the position `start` on, and passes over the row groups that `filter` rules out.
    pub(crate) fn open(
        table: &Table,
        file: &DataFile,
        projection: &Projection,
        filter: &Filter,
        start: usize,
    ) -> Result<Self> {
        let path = &file.path;
        if !file.format.eq_ignore_ascii_case("parquet") || file.key_metadata.is_some() {
            let format = if file.key_metadata.is_some() { "encrypted" } else { &file.format };
            return Err(Error::unsupported(format!(
                "reading `{path}` of an Iceberg table, which is {format}"
            ))
            .help("have another engine rewrite the table's files as plain Parquet"));
        }
        let location = table.state.locate(path)?;
        let object = location
            .storage()
            .get_from_end(location.path())
            .and_then(|object| object.info().map(|info| Arc::new(TrackedObject::new(object, info))))
            .map_err(|cause| cannot_read(&location, &cause))?;
        let origin = format!("`{location}`");
        let true_cause = |error| object.true_cause(error, &origin, &table.cancel);
        let parquet = StoredParquet::open(object.clone(), &origin).map_err(true_cause)?;
        if parquet.footer().file_metadata().num_rows() != file.rows {
            return Err(damaged(
                &location,
                format_args!("it does not have the {} rows that its manifest counts", file.rows),
            ));
        }

        let mut groups = Vec::new();
        let mut ranges = VecDeque::new();
        let mut end = 0;
        for (index, group) in parquet.footer().row_groups().iter().enumerate() {
            let range = end..end + group.num_rows() as usize;
            end = range.end;
            if range.end > start.max(range.start) && filter.may_match_group(group) {
                groups.push(index);
                ranges.push_back(range);
            }
        }
        let mut columns = Vec::new();
        let mut constants = Vec::new();
        for (index, field) in projection.schema.fields().iter().enumerate() {
            match projection.matching.find(field, parquet.schema().fields()) {
                Some(column) => columns.push(column),
                None if file.equality_ids.iter().any(|id| Some(*id) == field_id(field)) => {
                    return Err(damaged(
                        &location,
                        format_args!("it lacks `{}`, by which it deletes rows", field.name()),
                    ));
                }
                None => constants.extend(partition_value(table, file, field)?.map(|value| (index, value))),
            }
        }
        let batches = parquet.read(&columns, groups, projection.batch_size).map_err(true_cause)?;
        Ok(Self {
            path: path.clone(),
            object,
            cancel: table.cancel.clone(),
            batches,
            projection: projection.clone(),
            constants,
            ranges,
            start,
            rest: None,
        })
    }

    /// The next rows, with the position of the first in its file.
    pub(crate) fn next(&mut self) -> Result<Option<(usize, RecordBatch)>> {
        while let Some(range) = self.ranges.front_mut() {
            let batch = match self.rest.take() {
                Some(rest) => rest,
                None => self
                    .batches
                    .next()
                    .map_err(|error| {
                        self.object.true_cause(error, &format!("`{}`", self.path), &self.cancel)
                    })?
                    .ok_or_else(|| damaged(&self.path, "its pages lack rows that its footer counts"))?,
            };
            let first = range.start;
            let len = batch.num_rows().min(range.len());
            self.rest = (len < batch.num_rows()).then(|| batch.slice(len, batch.num_rows() - len));
            range.start += len;
            if range.start == range.end {
                self.ranges.pop_front();
            }
            let skipped = self.start.saturating_sub(first);
            if skipped < len {
                let rows = self.conformed(&batch.slice(skipped, len - skipped));
                return Ok(Some((
                    first + skipped,
                    rows.map_err(|error| error.context(format!("in `{}`", self.path)))?,
                )));
            }
        }
        Ok(None)
    }

    fn conformed(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let Projection { schema, matching, .. } = &self.projection;
        let len = batch.num_rows();
        let mut columns =
            matching.columns(schema.fields(), batch.schema_ref().fields(), batch.columns(), len)?;
        for (index, value) in &self.constants {
            columns[*index] = take(value, &UInt32Array::from_value(0, len), None)?;
        }
        record_batch(schema.clone(), columns, len)
    }
}

/// The value of a column that `file` lacks, if it is partitioned by that. The files of a table that has come from Hive are so.
fn partition_value(table: &Table, file: &DataFile, column: &Field) -> Result<Option<ArrayRef>> {
    let TypedSpec { spec, types } = TypedSpec::of(&table.state.metadata, file.partition.spec_id)?;
    let found = spec.fields().iter().find_position(|field| {
        field.transform == Transform::Identity && Some(field.source_id) == field_id(column)
    });
    let Some((index, _)) = found else { return Ok(None) };
    let Some(value) = &file.partition.values[index] else { return Ok(None) };
    let datum = value
        .datum(&types[index])
        .ok_or_else(|| damaged(&file.path, "its partition has a value of another type"))?;
    let array: ArrayRef = match (datum.literal(), column.data_type()) {
        (PrimitiveLiteral::Boolean(value), _) => Arc::new(BooleanArray::from(vec![*value])),
        (PrimitiveLiteral::Int(value), _) => Arc::new(Int32Array::from(vec![*value])),
        (PrimitiveLiteral::Long(value), _) => Arc::new(Int64Array::from(vec![*value])),
        (PrimitiveLiteral::Float(value), _) => Arc::new(Float32Array::from(vec![value.0])),
        (PrimitiveLiteral::Double(value), _) => Arc::new(Float64Array::from(vec![value.0])),
        (PrimitiveLiteral::String(value), _) => Arc::new(StringArray::from(vec![value.as_str()])),
        (PrimitiveLiteral::Int128(value), decimal @ DataType::Decimal128(..)) => {
            Arc::new(Decimal128Array::from(vec![*value]).with_data_type(decimal.clone()))
        }
        _ => Arc::new(BinaryArray::from_vec(vec![&value.0])),
    };
    Matching::ByName.conform(&array, column.data_type()).map(Some)
}

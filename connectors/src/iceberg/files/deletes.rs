//! Finding the rows that delete files delete. Scans, folding and compaction all start here.
//!
//! The answer is one bit for each row. Equality deletes are loaded a portion at a time, and the keys of the data files are read
//! once for each portion, so memory does not grow with the number of deletes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, Schema};
use arrow::row::{RowConverter, SortField};
use arrow::util::bit_util;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, TableMetadata};
use itertools::Itertools;
use tamias_runtime::{Error, Result};

use super::key_set::KeySet;
use super::reader::{FileRows, Projection};
use crate::iceberg::model::data_file::{Content, DataFile, Entry};
use crate::iceberg::model::partition::Partition;
use crate::iceberg::model::types::find_field;
use crate::iceberg::stores::damaged;
use crate::iceberg::table::Table;

/// The ids that the specification reserves for the columns of position deletes.
const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
/// The bytes of keys in one portion. Its table may take as much again.
const KEYS_IN_MEMORY: usize = 32 << 20;

/// The data files of one partition, and the delete files that may apply to them.
#[derive(Debug, Clone, Default)]
pub(crate) struct FileGroup {
    pub(crate) partition: Partition,
    /// The oldest comes first.
    pub(crate) data: Vec<Entry>,
    pub(crate) deletes: Vec<Entry>,
}

/// Some positions in a file.
#[derive(Debug, Clone, Default)]
pub(crate) struct RowSet(Vec<u8>);

pub(crate) fn position_delete_fields() -> [NestedFieldRef; 2] {
    [
        NestedField::required(PATH_ID, "file_path", PrimitiveType::String.into()).into(),
        NestedField::required(POSITION_ID, "pos", PrimitiveType::Long.into()).into(),
    ]
}

impl FileGroup {
    /// A group for each partition that any of `files` is in. Equality deletes without a partition are in all of them.
    pub(crate) fn all_of(files: impl IntoIterator<Item = Entry>, metadata: &TableMetadata) -> Vec<Self> {
        let mut groups = BTreeMap::<Partition, Self>::new();
        let mut everywhere = Vec::new();
        for entry in files {
            let partition = &entry.file.partition;
            let is_unpartitioned =
                metadata.partition_spec_by_id(partition.spec_id).is_some_and(|spec| spec.is_unpartitioned());
            let group = groups
                .entry(partition.clone())
                .or_insert_with(|| Self { partition: partition.clone(), ..Self::default() });
            match entry.file.content {
                Content::Data => group.data.push(entry),
                Content::EqualityDeletes if is_unpartitioned => everywhere.push(entry),
                _ => group.deletes.push(entry),
            }
        }
        for group in groups.values_mut() {
            group.data.sort_by(|a, b| (a.sequence, &a.file.path).cmp(&(b.sequence, &b.file.path)));
            group.deletes.extend(everywhere.iter().cloned());
        }
        groups.into_values().collect()
    }

    pub(crate) fn deletes_with(&self, content: Content) -> impl Iterator<Item = &Entry> {
        self.deletes.iter().filter(move |entry| entry.file.content == content)
    }

    /// The deleted rows of each data file.
    pub(crate) fn deleted_rows(&self, table: &Table) -> Result<Vec<RowSet>> {
        let mut deleted = vec![RowSet::default(); self.data.len()];
        self.apply_positions(table, &mut deleted)?;
        self.apply_equality_deletes(table, &mut deleted)?;
        Ok(deleted)
    }

    /// The rows of each data file that its equality deletes delete, and its position deletes do not.
    pub(crate) fn rows_deleted_by_key_alone(&self, table: &Table) -> Result<Vec<RowSet>> {
        let mut by_key = vec![RowSet::default(); self.data.len()];
        self.apply_equality_deletes(table, &mut by_key)?;
        if by_key.iter().any(|rows| rows.len() > 0) {
            let mut by_position = vec![RowSet::default(); self.data.len()];
            self.apply_positions(table, &mut by_position)?;
            by_key.iter_mut().zip(&by_position).for_each(|(rows, known)| rows.remove_all(known));
        }
        Ok(by_key)
    }

    fn apply_equality_deletes(&self, table: &Table, deleted: &mut [RowSet]) -> Result<()> {
        let metadata = &table.state.metadata;
        let relevant = self
            .deletes_with(Content::EqualityDeletes)
            .filter(|deletes| self.data.iter().any(|data| may_delete_by_key(deletes, data, metadata)));
        for (ids, files) in relevant
            .into_group_map_by(|deletes| deletes.file.equality_ids.iter().copied().sorted().collect_vec())
        {
            self.apply_keys(table, &ids, &files, deleted)?;
        }
        Ok(())
    }

    /// How many rows must be looked through to find those that the equality deletes delete.
    pub(crate) fn rows_to_search(&self, metadata: &TableMetadata) -> i64 {
        let is_candidate = |data: &&Entry| {
            self.deletes_with(Content::EqualityDeletes)
                .any(|deletes| may_delete_by_key(deletes, data, metadata))
        };
        self.data.iter().filter(is_candidate).map(|data| data.file.rows).sum()
    }

    fn apply_positions(&self, table: &Table, deleted: &mut [RowSet]) -> Result<()> {
        let places: HashMap<&str, usize> =
            self.data.iter().map(|data| data.file.path.as_str()).zip(0..).collect();
        for deletes in self.deletes_with(Content::PositionDeletes) {
            if !self.data.iter().any(|data| may_delete_by_position(deletes, data)) {
                continue;
            }
            let projection = Projection::new(table, &position_delete_fields())?;
            let mut rows = FileRows::all(table, &deletes.file, &projection)?;
            while let Some((_, batch)) = rows.next()? {
                table.cancel.check()?;
                let mut last_path = "";
                let mut place = None;
                for pair in
                    batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_primitive::<Int64Type>())
                {
                    let (Some(path), Some(position)) = pair else {
                        return Err(damaged(&deletes.file.path, "a delete lacks its file or its position"));
                    };
                    // The deletes are sorted by path, so that is looked up only where it changes.
                    if path != last_path {
                        last_path = path;
                        place = places.get(path).copied();
                    }
                    if let Some(place) = place
                        && self.data[place].sequence <= deletes.sequence
                        && (0..self.data[place].file.rows).contains(&position)
                    {
                        deleted[place].insert(position as usize);
                    }
                }
            }
        }
        Ok(())
    }

    /// Applies delete `files` that all go by the fields `ids`.
    fn apply_keys(&self, table: &Table, ids: &[i32], files: &[&Entry], deleted: &mut [RowSet]) -> Result<()> {
        let metadata = &table.state.metadata;
        let fields: Vec<NestedFieldRef> = ids.iter().map(|id| key_field(metadata, *id)).try_collect()?;
        let projection = Projection::new(table, &fields)?;
        let encoder = key_encoder(&projection.schema)?;
        let mut apply = |keys: &KeySet, loaded: &[&Entry]| {
            for (data, deleted) in self.data.iter().zip(deleted.iter_mut()) {
                if !loaded.iter().any(|deletes| may_delete_by_key(deletes, data, metadata)) {
                    continue;
                }
                let mut rows = FileRows::all(table, &data.file, &projection)?;
                while let Some((first, batch)) = rows.next()? {
                    table.cancel.check()?;
                    for (key, position) in encoder.convert_columns(batch.columns())?.iter().zip(first..) {
                        if keys.deletes(key.data(), data.sequence) {
                            deleted.insert(position);
                        }
                    }
                }
            }
            Ok::<_, Error>(())
        };

        let mut keys = KeySet::default();
        let mut first_loaded = 0;
        for (index, deletes) in files.iter().enumerate() {
            let mut rows = FileRows::all(table, &deletes.file, &projection)?;
            while let Some((_, batch)) = rows.next()? {
                table.cancel.check()?;
                if keys.memory() > KEYS_IN_MEMORY {
                    apply(&std::mem::take(&mut keys), &files[first_loaded..=index])?;
                    first_loaded = index;
                }
                for key in &encoder.convert_columns(batch.columns())? {
                    keys.insert(key.data(), deletes.sequence);
                }
            }
        }
        apply(&keys, &files[first_loaded..])
    }
}

impl RowSet {
    fn insert(&mut self, position: usize) {
        if self.0.len() <= position / 8 {
            self.0.resize(position / 8 + 1, 0);
        }
        bit_util::set_bit(&mut self.0, position);
    }

    fn remove_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= !other);
    }

    fn contains(&self, position: usize) -> bool {
        position / 8 < self.0.len() && bit_util::get_bit(&self.0, position)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }

    /// In ascending order.
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        arrow::util::bit_iterator::BitIndexIterator::new(&self.0, 0, self.0.len() * 8)
    }

    /// The rows of `batch` that are not in it. The batch starts at the position `first`.
    pub(crate) fn remove_from(&self, first: usize, batch: RecordBatch) -> Result<RecordBatch> {
        if first / 8 >= self.0.len() {
            return Ok(batch);
        }
        let kept = BooleanBuffer::collect_bool(batch.num_rows(), |row| !self.contains(first + row));
        Ok(filter_record_batch(&batch, &BooleanArray::new(kept, None))?)
    }
}

/// Turns the columns of keys into bytes that are equal, and in order, as the keys are.
fn key_encoder(keys: &Schema) -> Result<RowConverter> {
    Ok(RowConverter::new(
        keys.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect(),
    )?)
}

fn key_field(metadata: &TableMetadata, id: i32) -> Result<NestedFieldRef> {
    let field = find_field(metadata, id)?;
    match metadata.schemas_iter().any(|schema| schema.as_struct().field_by_id(id).is_some()) {
        true => Ok(Arc::clone(field)),
        false => Err(Error::unsupported(format!("equality deletes by the nested field `{}`", field.name))
            .help("have another engine compact the table")),
    }
}

fn may_delete_by_position(deletes: &Entry, data: &Entry) -> bool {
    let path = data.file.path.as_bytes();
    let DataFile { referenced_data_file, lower_bounds, upper_bounds, .. } = &*deletes.file;
    deletes.sequence >= data.sequence
        && referenced_data_file.as_ref().is_none_or(|only| *only == data.file.path)
        && lower_bounds.get(PATH_ID).is_none_or(|least| *least.0 <= *path)
        && upper_bounds.get(PATH_ID).is_none_or(|greatest| *path <= *greatest.0)
}

/// Whether the deletes are later than the rows, and their keys are not known to lie apart.
fn may_delete_by_key(deletes: &Entry, data: &Entry, metadata: &TableMetadata) -> bool {
    let lie_apart = |id: i32| {
        let field = metadata.current_schema().field_by_id(id);
        let ty = match field.and_then(|field| field.field_type.as_primitive_type()) {
            // The bounds of floats leave NaN out, and writers differ in the order of UUIDs.
            None | Some(PrimitiveType::Float | PrimitiveType::Double | PrimitiveType::Uuid) => return false,
            Some(ty) => ty,
        };
        let is_below = |low: &DataFile, high: &DataFile| {
            let bounds = low.upper_bounds.get(id).zip(high.lower_bounds.get(id));
            bounds
                .and_then(|(greatest, least)| greatest.compare(least, ty))
                .is_some_and(|order| order.is_lt())
        };
        // A NULL deletes a NULL, and bounds say nothing of those.
        let is_without_nulls = [deletes, data].iter().any(|entry| entry.file.null_counts.get(id) == Some(&0));
        is_without_nulls && (is_below(&deletes.file, &data.file) || is_below(&data.file, &deletes.file))
    };
    deletes.sequence > data.sequence && !deletes.file.equality_ids.iter().any(|id| lie_apart(*id))
}

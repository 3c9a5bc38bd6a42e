//! One parallel instance of the sink.
//!
//! Rows without a key or a partition go straight into a file. All others wait in the sorter until the checkpoint. So one data file is
//! open at a time however many partitions there are, and a key is written once however often it has changed.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::{filter, partition};
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use tamias_runtime::connector::SinkWriter;
use tamias_runtime::{ChangeBatch, Error, Result, RowKind};

use super::layout::Layout;
use super::runs::{Changes, Effect};
use super::sorter::Sorter;
use crate::iceberg::files::writer::FileWriter;
use crate::iceberg::model::data_file::Content;
use crate::iceberg::model::partition::{Partition, partition_at};
use crate::iceberg::options::write::WriteOptions;
use crate::iceberg::table::Table;

/// The bytes of rows that all writers of a sink hold before they spill. Sorting takes as much again for a moment.
const SORT_MEMORY: usize = 48 << 20;
const LEAST_SORT_MEMORY: usize = 4 << 20;

pub(super) struct Writer {
    layout: Arc<Layout>,
    is_upsert: bool,
    /// With what turns a row's partition and key into the bytes that it is sorted by.
    sorter: Option<(RowConverter, Sorter)>,
    files: Files,
}

struct Files {
    data: FileWriter,
    /// For a table with a key.
    deletes: Option<FileWriter>,
}

impl Writer {
    pub(super) fn new(
        table: &Table,
        layout: &Arc<Layout>,
        options: &WriteOptions,
        writers: usize,
        temporary_folder: &Path,
    ) -> Result<Self> {
        let new_files = |content, fields: &[_]| {
            FileWriter::new(table, options, content, fields, temporary_folder.to_owned())
        };
        let has_key = !layout.key.is_empty();
        let files = Files {
            data: new_files(Content::Data, &layout.fields)?,
            deletes: has_key
                .then(|| new_files(Content::EqualityDeletes, &layout.key_of(&layout.fields)))
                .transpose()?,
        };
        let no_rows = arrow::array::RecordBatch::new_empty(layout.schema.clone());
        let sort_fields = sort_columns(layout, no_rows.columns())?
            .iter()
            .map(|column| SortField::new(column.data_type().clone()))
            .collect_vec();
        let sorter = match sort_fields.is_empty() {
            true => None,
            false => {
                let memory = (SORT_MEMORY / writers).max(LEAST_SORT_MEMORY);
                let sorter = Sorter::new(&layout.schema, has_key, memory, temporary_folder, &table.cancel);
                Some((RowConverter::new(sort_fields)?, sorter))
            }
        };
        Ok(Self { layout: layout.clone(), is_upsert: options.is_upsert, sorter, files })
    }
}

impl SinkWriter for Writer {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let columns = self.layout.columns(batch.rows())?;
        let Some((encoder, sorter)) = &mut self.sorter else {
            let whole_table = Partition { spec_id: self.layout.spec.spec_id(), values: Vec::new() };
            return self.files.data.write(&whole_table, &columns);
        };
        let effect = |row| match batch.kind(row) {
            RowKind::Insert if !self.is_upsert => Effect::INSERT,
            RowKind::Insert | RowKind::UpdateAfter => Effect::REPLACE,
            RowKind::UpdateBefore | RowKind::Delete => Effect::DELETE,
        };
        let effects = (0..batch.len()).map(effect).collect_vec();
        if let Some(column) = &self.layout.unlocated
            && effects.iter().any(|effect| effect.deletes_older())
        {
            let name = &self.files.data.table.name;
            return Err(Error::invalid_query(format!(
                "the Iceberg table `{name}` is partitioned by `{column}`, so a row can be deleted only with its value of that"
            ))
            .help(format!("declare the table as PARTITIONED BY (`{column}`)")));
        }
        let keys = encoder.convert_columns(&sort_columns(&self.layout, &columns)?)?.try_into_binary()?;
        sorter.push(columns, keys, effects.into_iter().collect())
    }

    fn prepare_commit(&mut self) -> Result<Vec<String>> {
        if let Some((_, sorter)) = &mut self.sorter {
            sorter.drain(&mut |changes| self.files.write(&self.layout, &changes))?;
        }
        let mut files = self.files.data.take()?;
        if let Some(deletes) = &mut self.files.deletes {
            files.extend(deletes.take()?);
        }
        Ok(files.iter().map(|file| serde_json::json!(file).to_string()).collect())
    }
}

impl Files {
    /// Writes `changes`, which are in the order of their partitions.
    fn write(&mut self, layout: &Layout, changes: &Changes) -> Result<()> {
        let values = layout.partition_values(changes.columns())?;
        let all = 0..changes.len();
        let ranges = if values.is_empty() { vec![all] } else { partition(&values)?.ranges() };
        for range in ranges {
            let partition = partition_at(layout.spec.spec_id(), &values, range.start)?;
            let rows_with = |columns: &[ArrayRef], is_wanted: fn(Effect) -> bool| {
                let wanted: BooleanArray = range.clone().map(|row| is_wanted(changes.effect(row))).collect();
                let wanted_of = |column: &ArrayRef| filter(&column.slice(range.start, range.len()), &wanted);
                columns.iter().map(wanted_of).collect::<Result<Vec<_>, _>>()
            };
            self.data.write(&partition, &rows_with(changes.columns(), Effect::adds_row)?)?;
            if let Some(deletes) = &mut self.deletes {
                deletes.write(
                    &partition,
                    &rows_with(&layout.key_of(changes.columns()), Effect::deletes_older)?,
                )?;
            }
        }
        Ok(())
    }
}

fn sort_columns(layout: &Layout, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    Ok([layout.partition_values(columns)?, layout.key_of(columns)].concat())
}

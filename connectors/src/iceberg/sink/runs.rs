//! Changes in the order of their sort keys, and the temporary files that hold them.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, UInt8Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt8Type};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use tamias_runtime::{Error, ErrorKind, Result, record_batch};

/// What a change, or all changes of one key together, do to a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Effect(u8);

/// Rows with a sort key and an [`Effect`] each, which are the last two columns of its batch.
#[derive(Debug, Clone)]
pub(super) struct Changes {
    pub(super) batch: RecordBatch,
    pub(super) keys: BinaryArray,
    effects: UInt8Array,
}

/// Sorted changes in a file that has no name, so that nothing is left of it after a kill.
pub(super) struct Run(StreamReader<BufReader<File>>);

pub(super) struct RunWriter(StreamWriter<BufWriter<File>>);

impl Effect {
    pub(super) const INSERT: Self = Self(1);
    pub(super) const DELETE: Self = Self(2);
    pub(super) const REPLACE: Self = Self(Self::INSERT.0 | Self::DELETE.0);

    pub(super) fn adds_row(self) -> bool {
        self.0 & Self::INSERT.0 != 0
    }

    /// Whether it deletes the rows of its key that earlier snapshots have.
    pub(super) fn deletes_older(self) -> bool {
        self.0 & Self::DELETE.0 != 0
    }

    /// The effect of this change and a `later` one of the same key, whose row alone can be left.
    pub(super) fn then(self, later: Self) -> Self {
        Self(later.0 | (self.0 & Self::DELETE.0))
    }
}

impl Changes {
    /// The schema of a batch of changes to rows of the schema `rows`.
    pub(super) fn schema(rows: &Schema) -> SchemaRef {
        let own =
            [Field::new("sort key", DataType::Binary, false), Field::new("effect", DataType::UInt8, false)];
        Schema::new(rows.fields().iter().cloned().chain(own.map(Arc::new)).collect::<Vec<_>>()).into()
    }

    /// `columns` end with the sort keys.
    pub(super) fn new(schema: &SchemaRef, mut columns: Vec<ArrayRef>, effects: &[Effect]) -> Result<Self> {
        columns.push(Arc::new(UInt8Array::from_iter_values(effects.iter().map(|effect| effect.0))));
        record_batch(schema.clone(), columns, effects.len()).map(Self::of)
    }

    pub(super) fn of(batch: RecordBatch) -> Self {
        let count = batch.num_columns();
        let keys = batch.column(count - 2).as_binary().clone();
        let effects = batch.column(count - 1).as_primitive::<UInt8Type>().clone();
        Self { batch, keys, effects }
    }

    pub(super) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// The table's columns.
    pub(super) fn columns(&self) -> &[ArrayRef] {
        &self.batch.columns()[..self.batch.num_columns() - 2]
    }

    pub(super) fn effect(&self, row: usize) -> Effect {
        Effect(self.effects.value(row))
    }
}

impl RunWriter {
    pub(super) fn new(schema: &Schema, folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|cause| {
            Error::io(format_args!("cannot make a temporary file in `{}`", folder.display()), &cause)
        })?;
        StreamWriter::try_new_buffered(file, schema).map(Self).map_err(cannot_spill)
    }

    pub(super) fn write(&mut self, changes: &Changes) -> Result<()> {
        self.0.write(&changes.batch).map_err(cannot_spill)
    }

    pub(super) fn finish(self) -> Result<Run> {
        let reopen = || {
            let mut file = self.0.into_inner()?.into_inner().map_err(std::io::Error::from)?;
            file.rewind()?;
            StreamReader::try_new_buffered(file, None)
        };
        reopen().map(Run).map_err(cannot_spill)
    }
}

impl Run {
    /// No batch is empty.
    pub(super) fn next(&mut self) -> Result<Option<Changes>> {
        Ok(self.0.next().transpose().map_err(cannot_spill)?.map(Changes::of))
    }
}

fn cannot_spill(cause: ArrowError) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("cannot keep the rows of an Iceberg table in a temporary file: {cause}"),
    )
    .help("make room in `io.tmp.dirs`, or take checkpoints more often")
}

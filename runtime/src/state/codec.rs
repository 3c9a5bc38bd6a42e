//! Rows as byte strings that compare as the rows do. The bytes live in memory only, never in a checkpoint.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, Rows, SortField};

use super::vec_size;
use crate::Result;

/// Encodes and decodes rows of fixed column types. There may be no columns at all.
#[derive(Debug)]
pub(crate) struct RowCodec(Option<RowConverter>);

/// The rows of one batch, encoded.
pub(crate) struct EncodedRows(Option<Rows>);

impl RowCodec {
    /// A codec whose bytes sort ascending, NULL first.
    pub(crate) fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        Self::sorted(types.into_iter().map(|data_type| (data_type, SortOptions::default())))
    }

    /// A codec for some columns of `schema`.
    pub(crate) fn of_columns(schema: &Schema, columns: &[usize]) -> Result<Self> {
        Self::new(columns.iter().map(|&column| schema.field(column).data_type().clone()))
    }

    /// A codec whose bytes sort as each column's options say.
    pub(crate) fn sorted(columns: impl IntoIterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let fields: Vec<_> =
            columns.into_iter().map(|(ty, order)| SortField::new_with_options(ty, order)).collect();
        Ok(Self((!fields.is_empty()).then(|| RowConverter::new(fields)).transpose()?))
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        Ok(EncodedRows(self.0.as_ref().map(|converter| converter.convert_columns(columns)).transpose()?))
    }

    /// Encodes some columns of `batch`.
    pub(crate) fn encode_columns(&self, batch: &RecordBatch, columns: &[usize]) -> Result<EncodedRows> {
        self.encode(&columns.iter().map(|&column| batch.column(column).clone()).collect::<Vec<_>>())
    }

    /// The columns of rows that this codec encoded.
    pub(crate) fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let Some(converter) = &self.0 else { return Ok(Vec::new()) };
        let parser = converter.parser();
        Ok(converter.convert_rows(rows.into_iter().map(|bytes| parser.parse(bytes)))?)
    }
}

impl EncodedRows {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

/// Encoded rows end to end, on their way to being decoded.
#[derive(Default)]
pub(crate) struct ByteStrings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ByteStrings {
    #[inline]
    pub(crate) fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len());
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn memory_size(&self) -> usize {
        vec_size(&self.bytes) + vec_size(&self.ends)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end])
    }
}

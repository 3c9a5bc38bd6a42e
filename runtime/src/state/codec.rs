//! Rows as byte strings that are equal where the rows are. The bytes live in memory only, never in a checkpoint.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, Rows, SortField};

use super::{plain, vec_size};
use crate::{Error, Result};

/// Encodes and decodes rows of fixed column types. There may be no columns at all.
#[derive(Debug)]
pub(crate) enum RowCodec {
    Empty,
    Sorted(RowConverter),
    Plain(Vec<DataType>),
}

/// The rows of one batch, encoded.
pub(crate) enum EncodedRows {
    Empty,
    Sorted(Rows),
    Plain(ByteStrings),
}

impl RowCodec {
    /// A codec whose bytes sort ascending, NULL first.
    pub(crate) fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        Self::sorted(types.into_iter().map(|data_type| (data_type, SortOptions::default())))
    }

    /// The fastest codec for whole rows of `schema`, whose bytes need not sort.
    pub(crate) fn unsorted(schema: &Schema) -> Result<Self> {
        let types: Vec<_> = schema.fields().iter().map(|field| field.data_type().clone()).collect();
        if !types.is_empty() && types.iter().all(plain::supports) {
            Ok(Self::Plain(types))
        } else {
            Self::new(types)
        }
    }

    /// A codec for some columns of `schema`.
    pub(crate) fn of_columns(schema: &Schema, columns: &[usize]) -> Result<Self> {
        Self::new(columns.iter().map(|&column| schema.field(column).data_type().clone()))
    }

    /// A codec whose bytes sort as each column's options say.
    pub(crate) fn sorted(columns: impl IntoIterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let fields: Vec<_> =
            columns.into_iter().map(|(ty, order)| SortField::new_with_options(ty, order)).collect();
        Ok(if fields.is_empty() { Self::Empty } else { Self::Sorted(RowConverter::new(fields)?) })
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        Ok(match self {
            Self::Empty => EncodedRows::Empty,
            Self::Sorted(converter) => EncodedRows::Sorted(converter.convert_columns(columns)?),
            Self::Plain(types) if columns.iter().map(|column| column.data_type()).eq(types) => {
                EncodedRows::Plain(plain::encode(columns))
            }
            Self::Plain(_) => return Err(Error::internal("rows do not have the types of their state")),
        })
    }

    /// Encodes some columns of `batch`.
    pub(crate) fn encode_columns(&self, batch: &RecordBatch, columns: &[usize]) -> Result<EncodedRows> {
        self.encode(&columns.iter().map(|&column| batch.column(column).clone()).collect::<Vec<_>>())
    }

    /// The columns of rows that this codec encoded.
    pub(crate) fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Empty => Ok(Vec::new()),
            Self::Sorted(converter) => {
                let parser = converter.parser();
                Ok(converter.convert_rows(rows.into_iter().map(|bytes| parser.parse(bytes)))?)
            }
            Self::Plain(types) => plain::decode(types, rows.into_iter().collect()),
        }
    }
}

impl EncodedRows {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> &[u8] {
        match self {
            Self::Empty => &[],
            Self::Sorted(rows) => rows.row(row).data(),
            Self::Plain(rows) => {
                &rows.bytes[row.checked_sub(1).map_or(0, |before| rows.ends[before])..rows.ends[row]]
            }
        }
    }
}

/// Encoded rows end to end.
#[derive(Default)]
pub(crate) struct ByteStrings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ByteStrings {
    pub(super) fn from_parts(bytes: Vec<u8>, ends: Vec<usize>) -> Self {
        Self { bytes, ends }
    }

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

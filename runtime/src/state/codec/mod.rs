//! Rows as byte strings that are equal where the rows are.
//!
//! The [`plain`] encoding is our own, and is also what files of state hold. The sorted one is Arrow's, so a file may be
//! sorted by its bytes but never depends on decoding them.

mod key_groups;
mod nested;
mod plain;
mod types;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, Rows, SortField};
pub(crate) use key_groups::{KeyHasher, KeyRange, partition_rows};
pub(crate) use nested::{ListWriter, list_items};
use plain::PlainEncoder;
pub(super) use plain::{INTEGER_SIZE, push_unsigned, take_unsigned};
pub(crate) use plain::{from_integers, integers};
pub(crate) use types::SavedType;

use super::vec_size;
use crate::{Error, Result};

/// Encodes and decodes rows of fixed column types. There may be no columns at all.
#[derive(Debug, Clone)]
pub(crate) enum RowCodec {
    Empty,
    Sorted(Arc<RowConverter>),
    Plain(Vec<DataType>),
    /// A sort key, then the other columns, and last the key's length in four bytes. The variant holds the codecs of the first
    /// two parts, and the number of columns in the key.
    Keyed(Box<[RowCodec; 2]>, usize),
}

/// The rows of one batch, encoded when they are asked for.
pub(crate) enum RowEncoder {
    Ready(EncodedRows),
    Plain(PlainEncoder),
    Keyed(EncodedRows, Box<RowEncoder>),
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
    pub(crate) fn unsorted(schema: &Schema) -> Self {
        Self::of_types(schema.fields().iter().map(|field| field.data_type().clone()))
    }

    /// As [`unsorted`](Self::unsorted), for columns of `types`.
    pub(crate) fn of_types(types: impl IntoIterator<Item = DataType>) -> Self {
        let types: Vec<_> = types.into_iter().collect();
        if types.is_empty() { Self::Empty } else { Self::Plain(types) }
    }

    /// As [`unsorted`](Self::unsorted), for some columns of `schema`.
    pub(crate) fn of_columns(schema: &Schema, columns: &[usize]) -> Self {
        Self::of_types(columns.iter().map(|&column| schema.field(column).data_type().clone()))
    }

    /// The types of the columns, if the bytes are those that a file holds.
    pub(crate) fn plain_types(&self) -> Option<&[DataType]> {
        match self {
            Self::Empty => Some(&[]),
            Self::Plain(types) => Some(types),
            Self::Sorted(_) | Self::Keyed(..) => None,
        }
    }

    /// A codec for `width` columns that `key` encodes, and then those of `schema`. See [`key_of`](Self::key_of).
    pub(crate) fn keyed(key: Self, width: usize, schema: &Schema) -> Self {
        Self::Keyed(Box::new([key, Self::unsorted(schema)]), width)
    }

    /// The key in a row of a [`keyed`](Self::keyed) codec.
    #[inline]
    pub(crate) fn key_of(row: &[u8]) -> &[u8] {
        &row[..row.last_chunk().map_or(0, |len| u32::from_le_bytes(*len)) as usize]
    }

    /// The same `rows` in the plain encoding. Of a [`keyed`](Self::keyed) row, only the key has to be decoded for that.
    pub(crate) fn to_plain(&self, rows: &[&[u8]]) -> Result<EncodedRows> {
        let Self::Keyed(codecs, _) = self else {
            let columns = self.decode(rows.iter().copied())?;
            return Self::of_types(columns.iter().map(|column| column.data_type().clone())).encode(&columns);
        };
        let keys = codecs[0].to_plain(&rows.iter().map(|row| Self::key_of(row)).collect::<Vec<_>>())?;
        let mut plain = ByteStrings::default();
        for (index, row) in rows.iter().enumerate() {
            plain.push_parts(&[keys.get(index), &row[Self::key_of(row).len()..row.len() - size_of::<u32>()]]);
        }
        Ok(EncodedRows::Plain(plain))
    }

    /// A codec whose bytes sort as each column's options say.
    pub(crate) fn sorted(columns: impl IntoIterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let fields: Vec<_> =
            columns.into_iter().map(|(ty, order)| SortField::new_with_options(ty, order)).collect();
        Ok(if fields.is_empty() { Self::Empty } else { Self::Sorted(RowConverter::new(fields)?.into()) })
    }

    /// Names the encoding of a [`sorted`](Self::sorted) codec, which any version of Arrow may change. Files that are sorted by
    /// it are sorted anew when the name has changed.
    pub(crate) fn sorted_encoding() -> String {
        format!("arrow-row {}", arrow::ARROW_VERSION)
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        Ok(match self.encoder(columns)? {
            RowEncoder::Ready(rows) => rows,
            RowEncoder::Plain(encoder) => EncodedRows::Plain(encoder.encode_all()),
            encoder => {
                let mut rows = ByteStrings::default();
                let mut buffer = Vec::new();
                let len = columns.first().map_or(0, |column| column.len());
                (0..len).for_each(|row| rows.push(encoder.get(row, &mut buffer)));
                EncodedRows::Plain(rows)
            }
        })
    }

    /// An encoder that encodes a row only when it is asked for, for a caller that may need only some of the rows.
    pub(crate) fn encoder(&self, columns: &[ArrayRef]) -> Result<RowEncoder> {
        Ok(match self {
            Self::Empty => RowEncoder::Ready(EncodedRows::Empty),
            Self::Sorted(converter) => {
                RowEncoder::Ready(EncodedRows::Sorted(converter.convert_columns(columns)?))
            }
            Self::Plain(types) if columns.iter().map(|column| column.data_type()).eq(types) => {
                RowEncoder::Plain(PlainEncoder::new(columns, columns[0].len())?)
            }
            Self::Plain(_) => return Err(Error::internal("rows do not have the types of their state")),
            Self::Keyed(codecs, width) => {
                let (key, others) = columns.split_at(*width);
                RowEncoder::Keyed(codecs[0].encode(key)?, Box::new(codecs[1].encoder(others)?))
            }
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
            Self::Keyed(codecs, _) => {
                let split =
                    |row: &'a [u8]| row[..row.len() - size_of::<u32>()].split_at(Self::key_of(row).len());
                let (keys, others): (Vec<_>, Vec<_>) = rows.into_iter().map(split).unzip();
                Ok([codecs[0].decode(keys)?, codecs[1].decode(others)?].concat())
            }
        }
    }
}

impl RowEncoder {
    /// The bytes of a row, in `buffer`.
    #[inline]
    pub(crate) fn get<'a>(&self, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let end = match self {
            Self::Plain(encoder) => encoder.encode(row, buffer, 0),
            _ => self.write(row, buffer, 0),
        };
        &buffer[..end]
    }

    fn write(&self, row: usize, buffer: &mut Vec<u8>, at: usize) -> usize {
        let copy = |bytes: &[u8], buffer: &mut Vec<u8>, at: usize| {
            buffer.resize(buffer.len().max(at + bytes.len()), 0);
            buffer[at..at + bytes.len()].copy_from_slice(bytes);
            at + bytes.len()
        };
        match self {
            Self::Ready(rows) => copy(rows.get(row), buffer, at),
            Self::Plain(encoder) => encoder.encode(row, buffer, at),
            Self::Keyed(keys, others) => {
                let key_end = copy(keys.get(row), buffer, at);
                let end = others.write(row, buffer, key_end);
                copy(&((key_end - at) as u32).to_le_bytes(), buffer, end)
            }
        }
    }
}

impl EncodedRows {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> &[u8] {
        match self {
            Self::Empty => &[],
            Self::Sorted(rows) => rows.row(row).data(),
            Self::Plain(rows) => rows.get(row),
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

    /// Adds one string that is made of `parts`.
    #[inline]
    pub(crate) fn push_parts(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.ends.push(self.bytes.len());
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    /// The length of all strings together.
    pub(crate) fn total_len(&self) -> usize {
        self.bytes.len()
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

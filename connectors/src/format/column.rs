//! The column buffers that decoders fill.
//!
//! A value is put at a row number rather than appended. Rows that were passed over become NULL, and
//! putting a row again forgets it and all later ones. That one rule gives absent fields at no cost, a
//! repeated key its last value, and a broken record its rollback.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, BooleanBufferBuilder, ByteView,
    Decimal128Array, ListArray, NullArray, PrimitiveArray, StringViewArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{self as types, DataType, TimeUnit};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{Error, Result};

/// The longest string that a view holds in itself.
const MAX_INLINE: usize = 12;

/// The values of one column, or of one field or element within a column.
pub(crate) struct Column {
    pub(crate) field: Field,
    /// The fields of a row, the element of an array, or the `key` and `value` row of a map.
    pub(crate) children: Vec<Column>,
    /// The cache of the parser of timestamps.
    pub(crate) last_minute: LastMinute,
    len: usize,
    /// The runs of NULLs, in order.
    nulls: Vec<Range<usize>>,
    /// Booleans, integers, times, the bits of floats, or the end of each list in its child.
    narrow: Vec<i64>,
    /// Decimals, or the views of strings and bytes.
    wide: Vec<u128>,
    /// Buffer 0 of the views: values that are not in a block as they stand.
    copied: Vec<u8>,
    /// The other buffers of the views.
    blocks: Vec<Buffer>,
}

/// The last `yyyy-MM-dd HH:mm` that a column had, and its seconds since the epoch. The times in a stream
/// lie close together, so most timestamps need only their seconds parsed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LastMinute {
    pub(super) text: [u8; 16],
    pub(super) second: i64,
}

impl Default for LastMinute {
    fn default() -> Self {
        Self { text: *b"1970-01-01 00:00", second: 0 }
    }
}

impl Column {
    pub(crate) fn new(field: Field) -> Self {
        let entries = |key, value| {
            let pair = [Field::new("key", key), Field::new("value", value)];
            vec![Field::new("entries", TypeKind::Row(pair.into()).nullable())]
        };
        let children = match &field.ty.kind {
            TypeKind::Row(fields) => fields.to_vec(),
            TypeKind::Array(element) => vec![Field::new("element", (**element).clone())],
            TypeKind::Map(key, value) => entries((**key).clone(), (**value).clone()),
            TypeKind::Multiset(element) => entries((**element).clone(), TypeKind::Int.not_null()),
            _ => Vec::new(),
        };
        Self {
            field,
            children: children.into_iter().map(Self::new).collect(),
            last_minute: LastMinute::default(),
            len: 0,
            nulls: Vec::new(),
            narrow: Vec::new(),
            wide: Vec::new(),
            copied: Vec::new(),
            blocks: Vec::new(),
        }
    }

    /// A row whose fields are `fields`: the columns of a table.
    pub(crate) fn table(fields: &[Field]) -> Self {
        Self::new(Field::new("", TypeKind::Row(fields.into()).nullable()))
    }

    #[inline]
    pub(crate) fn kind(&self) -> &TypeKind {
        &self.field.ty.kind
    }

    /// Whether anything, even NULL, was put at `row`, which is the latest row.
    #[inline]
    pub(crate) fn is_put(&self, row: usize) -> bool {
        self.len > row
    }

    /// Whether `row`, which is the latest row, is NULL.
    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.len <= row || self.nulls.last().is_some_and(|run| run.end > row)
    }

    /// Whether `row`, which is the latest row and is not NULL, is zero, false, the epoch or an empty string.
    #[inline]
    pub(crate) fn is_zero(&self, row: usize) -> bool {
        self.children.is_empty() && (self.narrow.get(row) == Some(&0) || self.wide.get(row) == Some(&0))
    }

    #[inline]
    pub(crate) fn put_null(&mut self, row: usize) {
        self.truncate(row);
        self.pad(row + 1);
    }

    /// Puts a boolean, an integer, a date or a time.
    #[inline(always)]
    pub(crate) fn put_integer(&mut self, row: usize, value: i64) {
        self.claim(row);
        self.narrow.push(value);
    }

    #[inline]
    pub(crate) fn put_float(&mut self, row: usize, value: f64) {
        self.put_integer(row, value.to_bits().cast_signed());
    }

    #[inline]
    pub(crate) fn put_decimal(&mut self, row: usize, unscaled: i128) {
        assert!(matches!(self.kind(), TypeKind::Decimal(..)));
        self.claim(row);
        self.wide.push(unscaled.cast_unsigned());
    }

    /// Puts a string. If it lies within `block`, the column points there instead of copying it.
    #[inline(always)]
    pub(crate) fn put_string(&mut self, row: usize, value: &str, block: &Buffer) {
        self.put_view(row, value.as_bytes(), block);
    }

    /// Puts a string that lies in no block.
    #[inline(always)]
    pub(crate) fn put_copy(&mut self, row: usize, value: &str) {
        self.claim(row);
        let view = self.copy(value.as_bytes());
        self.wide.push(view);
    }

    /// As [`put_string`](Self::put_string), for a binary column.
    pub(crate) fn put_bytes(&mut self, row: usize, value: &[u8], block: &Buffer) {
        assert!(self.kind().is_binary());
        self.put_view(row, value, block);
    }

    /// Puts a row whose fields are all NULL until they are put at the same row number.
    #[inline]
    pub(crate) fn put_row(&mut self, row: usize) {
        self.claim(row);
    }

    /// Puts an empty list, and returns the row of the child at which its elements go.
    pub(crate) fn start_list(&mut self, row: usize) -> usize {
        self.claim(row);
        let first = self.narrow.last().copied().unwrap_or(0);
        self.narrow.push(first);
        first as usize
    }

    /// Ends the latest list before row `end` of the child.
    pub(crate) fn end_list(&mut self, end: usize) {
        if let Some(last) = self.narrow.last_mut() {
            *last = end as i64;
        }
    }

    /// Whether two rows hold the same value.
    pub(crate) fn are_equal(&self, a: usize, b: usize) -> bool {
        let is_null = |row| {
            row >= self.len
                || self
                    .nulls
                    .get(self.nulls.partition_point(|run| run.end <= row))
                    .is_some_and(|run| run.start <= row)
        };
        let elements = |row: usize| {
            row.checked_sub(1).map_or(0, |before| self.narrow[before] as usize)..self.narrow[row] as usize
        };
        match self.kind() {
            _ if is_null(a) || is_null(b) => is_null(a) && is_null(b),
            TypeKind::Row(_) => self.children.iter().all(|child| child.are_equal(a, b)),
            TypeKind::Decimal(..) => self.wide[a] == self.wide[b],
            kind if kind.is_nested() => {
                elements(a).len() == elements(b).len()
                    && elements(a).zip(elements(b)).all(|(a, b)| self.children[0].are_equal(a, b))
            }
            kind if kind.is_string() || kind.is_binary() => match (self.wide[a], self.wide[b]) {
                (a, b) if a as u64 != b as u64 || a as u32 as usize <= MAX_INLINE => a == b,
                (a, b) => self.long_value(a) == self.long_value(b),
            },
            _ => self.narrow[a] == self.narrow[b],
        }
    }

    /// Forgets the rows from `len` on.
    #[inline]
    pub(crate) fn truncate(&mut self, len: usize) {
        if self.len > len {
            self.forget(len);
        }
    }

    /// The first `len` rows. The column is empty afterwards.
    pub(crate) fn finish(&mut self, len: usize) -> Result<ArrayRef> {
        self.truncate(len);
        self.pad(len);
        let nulls = self.take_nulls();
        self.len = 0;
        let narrow = renew(&mut self.narrow);
        let data_type = self.field.ty.to_arrow();
        let same = |value: i64| value;
        let float = |value: i64| f64::from_bits(value.cast_unsigned());
        macro_rules! primitive {
            ($type:ident, $convert:expr) => {
                Arc::new(primitive::<types::$type>(narrow, $convert, nulls).with_data_type(data_type))
            };
        }
        Ok(match data_type {
            DataType::Null => Arc::new(NullArray::new(len)),
            DataType::Boolean => {
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(len, |row| narrow[row] != 0), nulls))
            }
            DataType::Int8 => primitive!(Int8Type, |value| value as i8),
            DataType::Int16 => primitive!(Int16Type, |value| value as i16),
            DataType::Int32 => primitive!(Int32Type, |value| value as i32),
            DataType::Int64 => primitive!(Int64Type, same),
            DataType::Float32 => primitive!(Float32Type, |value| float(value) as f32),
            DataType::Float64 => primitive!(Float64Type, float),
            DataType::Date32 => primitive!(Date32Type, |value| value as i32),
            DataType::Time32(_) => primitive!(Time32MillisecondType, |value| value as i32),
            DataType::Timestamp(TimeUnit::Millisecond, _) => primitive!(TimestampMillisecondType, same),
            DataType::Timestamp(TimeUnit::Microsecond, _) => primitive!(TimestampMicrosecondType, same),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => primitive!(TimestampNanosecondType, same),
            DataType::Interval(_) => primitive!(IntervalYearMonthType, |value| value as i32),
            DataType::Duration(_) => primitive!(DurationMillisecondType, same),
            DataType::Decimal128(..) => {
                let values: Vec<i128> = renew(&mut self.wide).into_iter().map(u128::cast_signed).collect();
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type))
            }
            DataType::Utf8View => Arc::new(self.finish_strings(nulls)),
            DataType::BinaryView => {
                let (views, buffers) = self.take_views();
                Arc::new(BinaryViewArray::try_new(views, buffers, nulls)?)
            }
            DataType::List(element) => {
                let values = self.children[0].finish(narrow.last().map_or(0, |end| *end as usize))?;
                let offsets = std::iter::once(0).chain(narrow.into_iter().map(|end| end as i32)).collect();
                Arc::new(ListArray::try_new(element, OffsetBuffer::new(offsets), values, nulls)?)
            }
            DataType::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields, self.finish_fields(len)?, nulls, len)?)
            }
            other => return Err(Error::internal(format!("a decoder cannot build a column of {other}"))),
        })
    }

    /// The first `len` rows of each field of a row. The column is empty afterwards.
    pub(crate) fn finish_fields(&mut self, len: usize) -> Result<Vec<ArrayRef>> {
        self.len = 0;
        self.nulls.clear();
        self.children.iter_mut().map(|child| child.finish(len)).collect()
    }

    /// Makes `row` the last row, and leaves its slot for the caller to push.
    #[inline(always)]
    fn claim(&mut self, row: usize) {
        if self.len != row {
            self.truncate(row);
            self.pad(row);
        }
        self.len = row + 1;
    }

    /// Adds NULLs up to `len` rows. The fields of a row catch up when they are next put.
    #[inline]
    fn pad(&mut self, len: usize) {
        if self.len >= len {
            return;
        }
        match self.nulls.last_mut() {
            Some(run) if run.end == self.len => run.end = len,
            _ => self.nulls.push(self.len..len),
        }
        self.len = len;
        if !matches!(self.kind(), TypeKind::Row(_)) {
            self.pad_slots();
        }
    }

    fn pad_slots(&mut self) {
        let kind = self.kind();
        if kind.is_string() || kind.is_binary() || matches!(kind, TypeKind::Decimal(..)) {
            self.wide.resize(self.len, 0);
        } else {
            let filler = if kind.is_nested() { self.narrow.last().copied().unwrap_or(0) } else { 0 };
            self.narrow.resize(self.len, filler);
        }
    }

    #[cold]
    fn forget(&mut self, len: usize) {
        self.len = len;
        self.narrow.truncate(len);
        self.wide.truncate(len);
        self.nulls.truncate(self.nulls.partition_point(|run| run.start < len));
        if let Some(run) = self.nulls.last_mut() {
            run.end = run.end.min(len);
        }
        let child_len = match self.kind() {
            TypeKind::Row(_) => len,
            _ => self.narrow.last().map_or(0, |end| *end as usize),
        };
        for child in &mut self.children {
            child.truncate(child_len);
        }
    }

    #[inline(always)]
    fn put_view(&mut self, row: usize, value: &[u8], block: &Buffer) {
        self.claim(row);
        let offset = value.as_ptr().addr().wrapping_sub(block.as_ptr().addr());
        let window = block.get(offset..).filter(|_| offset <= i32::MAX as usize).and_then(|rest| {
            // Sixteen bytes can be loaded at once, whatever the length of the value.
            rest.first_chunk::<16>().filter(|_| rest.len() >= value.len())
        });
        let view = match window.map(|bytes| u128::from_le_bytes(*bytes)) {
            Some(head) if value.len() <= MAX_INLINE => {
                (head & ((1 << (8 * value.len())) - 1)) << 32 | value.len() as u128
            }
            Some(head) => {
                if self.blocks.last().is_none_or(|last| !last.ptr_eq(block)) {
                    self.blocks.push(block.clone());
                }
                (offset as u128) << 96
                    | (self.blocks.len() as u128) << 64
                    | u128::from(head as u32) << 32
                    | value.len() as u128
            }
            None => self.copy(value),
        };
        self.wide.push(view);
    }

    fn copy(&mut self, value: &[u8]) -> u128 {
        assert!(self.copied.len() + value.len() <= u32::MAX as usize, "the record size limit is lower");
        let view = arrow::array::make_view(value, 0, self.copied.len() as u32);
        if value.len() > MAX_INLINE {
            self.copied.extend_from_slice(value);
        }
        view
    }

    /// The bytes that a view points at.
    fn long_value(&self, view: u128) -> &[u8] {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        let buffer =
            (buffer_index as usize).checked_sub(1).map_or(&self.copied[..], |index| &self.blocks[index]);
        &buffer[offset as usize..][..length as usize]
    }

    fn take_views(&mut self) -> (ScalarBuffer<u128>, Vec<Buffer>) {
        let copied = take(&mut self.copied);
        let blocks = take(&mut self.blocks);
        let buffers = match copied.is_empty() && blocks.is_empty() {
            true => Vec::new(),
            false => std::iter::once(Buffer::from_vec(copied)).chain(blocks).collect(),
        };
        (renew(&mut self.wide).into(), buffers)
    }

    #[expect(unsafe_code, reason = "checking each string again is a measurable part of decoding")]
    fn finish_strings(&mut self, nulls: Option<NullBuffer>) -> StringViewArray {
        let (views, buffers) = self.take_views();
        if cfg!(debug_assertions) {
            return StringViewArray::new(views, buffers, nulls);
        }
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == views.len()));
        // SAFETY: in a string column, each view is empty or was made from a `&str`; the other
        // writers of `wide` assert another type. It holds that string, or points at its bytes in `copied` or
        // in a block that `blocks` has kept alive and unchanged. Debug builds check all this, just above.
        unsafe { StringViewArray::new_unchecked(views, buffers.into(), nulls) }
    }

    fn take_nulls(&mut self) -> Option<NullBuffer> {
        if self.nulls.is_empty() {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(self.len);
        for run in self.nulls.drain(..) {
            valid.append_n(run.start - valid.len(), true);
            valid.append_n(run.len(), false);
        }
        valid.append_n(self.len - valid.len(), true);
        Some(valid.finish().into())
    }
}

/// Takes the values, and leaves room for a batch of about the same size.
fn renew<T>(values: &mut Vec<T>) -> Vec<T> {
    let capacity = values.len() + values.len() / 8;
    std::mem::replace(values, Vec::with_capacity(capacity))
}

fn primitive<T: ArrowPrimitiveType>(
    values: Vec<i64>,
    convert: impl Fn(i64) -> T::Native,
    nulls: Option<NullBuffer>,
) -> PrimitiveArray<T> {
    PrimitiveArray::new(values.into_iter().map(convert).collect::<Vec<_>>().into(), nulls)
}

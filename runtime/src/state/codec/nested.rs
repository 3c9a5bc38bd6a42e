//! The values that the [`plain`] encoding writes as strings, though they are none.
//!
//! The string of a struct is its fields, and that of a list is its items, each in the plain encoding. A number of more than
//! 16 bytes is its little-endian bytes. Arrow's other layouts, which only the state of a user's aggregate can have, are
//! written as the layout that Tamias would use.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, LargeBinaryArray, ListArray, NullArray, StructArray,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::ByteStrings;
use super::plain::{self, Form, PlainEncoder, push_integer, push_string_length, take_integer, take_string};
use crate::data::relayout;
use crate::{Error, Result};

/// The string of each value of `column`. That of a NULL means nothing.
pub(super) fn encode(column: &ArrayRef) -> Result<BinaryViewArray> {
    let strings = match (column.data_type(), column.data_type().primitive_width()) {
        (DataType::Null, _) => ByteStrings::from_parts(Vec::new(), vec![0; column.len()]),
        (DataType::Utf8View, _) => return Ok(column.as_string_view().clone().to_binary_view()),
        (DataType::BinaryView, _) => return Ok(column.as_binary_view().clone()),
        (DataType::Struct(_), _) => {
            PlainEncoder::new(column.as_struct().columns(), column.len())?.encode_all()
        }
        (DataType::List(_), _) => {
            let lists = column.as_list::<i32>();
            let offsets = lists.value_offsets();
            let first = offsets[0] as usize;
            let len = offsets[lists.len()] as usize - first;
            let items = PlainEncoder::new(&[lists.values().slice(first, len)], len)?.encode_all();
            let end =
                |offset: &i32| (*offset as usize - first).checked_sub(1).map_or(0, |last| items.ends[last]);
            let ends = offsets[1..].iter().map(end).collect();
            ByteStrings::from_parts(items.bytes, ends)
        }
        (_, Some(width)) => {
            let data = column.to_data();
            let bytes = &data.buffers()[0][data.offset() * width..][..data.len() * width];
            ByteStrings::from_parts(bytes.to_vec(), (1..=data.len()).map(|row| row * width).collect())
        }
        (other, None) => match usual_layout(other)? {
            usual if Form::of(&usual) == Form::String => return encode(&relayout(column, &usual)?),
            usual => PlainEncoder::new(&[relayout(column, &usual)?], column.len())?.encode_all(),
        },
    };
    let offsets = OffsetBuffer::from_lengths(strings.iter().map(<[u8]>::len));
    Ok(BinaryViewArray::from(&LargeBinaryArray::try_new(offsets, Buffer::from_vec(strings.bytes), None)?))
}

/// The reverse of [`encode`].
pub(super) fn decode(
    data_type: &DataType,
    strings: Vec<Option<&[u8]>>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let len = strings.len();
    Ok(match (data_type, data_type.primitive_width()) {
        (DataType::Null, _) => Arc::new(NullArray::new(len)),
        (DataType::Utf8View, _) => Arc::new(BinaryViewArray::from_iter(strings).to_string_view()?),
        (DataType::BinaryView, _) => Arc::new(BinaryViewArray::from_iter(strings)),
        (DataType::Struct(fields), _) => {
            let null_fields = vec![0; fields.len()];
            let types: Vec<_> = fields.iter().map(|field| field.data_type().clone()).collect();
            let rows = strings.into_iter().map(|row| row.unwrap_or(&null_fields)).collect();
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                plain::decode(&types, rows)?,
                nulls,
                len,
            )?)
        }
        (DataType::List(field), _) => {
            let form = Form::of(field.data_type());
            let mut items = Vec::new();
            let mut lengths = Vec::with_capacity(len);
            for mut list in strings.into_iter().map(Option::unwrap_or_default) {
                let first = items.len();
                while !list.is_empty() {
                    items.push(form.take(&mut list));
                }
                lengths.push(items.len() - first);
            }
            let items = plain::decode(std::slice::from_ref(field.data_type()), items)?.remove(0);
            Arc::new(ListArray::try_new(field.clone(), OffsetBuffer::from_lengths(lengths), items, nulls)?)
        }
        (_, Some(width)) => {
            let zero = vec![0; width];
            let bytes: Vec<u8> =
                strings.into_iter().flat_map(|value| value.unwrap_or(&zero)).copied().collect();
            plain::primitives(data_type, len, Buffer::from_slice_ref(bytes), nulls)?
        }
        (other, None) => {
            let usual = usual_layout(other)?;
            let column = match Form::of(&usual) {
                Form::String => decode(&usual, strings, nulls)?,
                _ => {
                    plain::decode(&[usual], strings.into_iter().map(|value| value.unwrap_or(&[0])).collect())?
                        .remove(0)
                }
            };
            relayout(&column, other)?
        }
    })
}

/// The type in which Tamias would hold the values of a type that it does not use.
pub(super) fn usual_layout(data_type: &DataType) -> Result<DataType> {
    Ok(match data_type {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => DataType::BinaryView,
        DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => DataType::List(item.clone()),
        DataType::Dictionary(_, values) => values.as_ref().clone(),
        DataType::RunEndEncoded(_, values) => values.data_type().clone(),
        other => {
            return Err(Error::unsupported(format!("state cannot hold values of the Arrow type {other}")));
        }
    })
}

/// Writes a list of structs straight from rows that are encoded already. Each struct is some numbers and then a row.
#[derive(Default)]
pub(crate) struct ListWriter {
    items: Vec<u8>,
    numbers: Vec<u8>,
    list: Vec<u8>,
}

impl ListWriter {
    #[inline]
    pub(crate) fn push(&mut self, numbers: &[i64], row: &[u8]) {
        self.numbers.clear();
        numbers.iter().for_each(|&number| push_integer(&mut self.numbers, number));
        push_string_length(&mut self.items, self.numbers.len() + row.len());
        self.items.extend_from_slice(&self.numbers);
        self.items.extend_from_slice(row);
    }

    /// The list of the items so far, which it then forgets.
    #[inline]
    pub(crate) fn finish(&mut self) -> &[u8] {
        self.list.clear();
        push_string_length(&mut self.list, self.items.len());
        self.list.append(&mut self.items);
        &self.list
    }
}

/// The numbers and the row of each item of a list that a [`ListWriter`] could have written.
#[inline]
pub(crate) fn list_items<const N: usize>(mut list: &[u8]) -> impl Iterator<Item = ([i64; N], &[u8])> {
    let mut items = take_string(&mut list).unwrap_or_default();
    std::iter::from_fn(move || {
        let mut item = take_string(&mut items)?;
        let numbers = std::array::from_fn(|_| take_integer(&mut item));
        Some((numbers, item))
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{
        Decimal256Array, DictionaryArray, Int32Array, Int64Array, Int64Builder, MapBuilder, StringArray,
        StringBuilder, StringViewArray,
    };
    use arrow::datatypes::{Int8Type, i256};

    use super::*;
    use crate::data::columns::{lists, pack};
    use crate::state::RowCodec;

    fn encoded(column: &ArrayRef) -> Vec<Vec<u8>> {
        let rows =
            RowCodec::of_types([column.data_type().clone()]).encode(std::slice::from_ref(column)).unwrap();
        (0..column.len()).map(|row| rows.get(row).to_vec()).collect()
    }

    #[test]
    fn values_of_any_layout_come_back_also_from_a_slice() {
        let long = "x".repeat(300);
        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), None, Some(&long), Some("")]));
        let numbers: ArrayRef = Arc::new(Int32Array::from(vec![Some(-1), Some(2), None, Some(4)]));
        let structs = pack(vec![texts.clone(), numbers.clone(), Arc::new(NullArray::new(4))], 4).unwrap();
        let one_null = || Some(NullBuffer::from(vec![true, true, false, true]));
        let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
        for is_valid in [true, true, false, true] {
            if is_valid {
                maps.keys().append_value("k");
                maps.values().append_value(7);
            }
            maps.append(is_valid).unwrap();
        }
        let (fields, columns, _) = structs.as_struct().clone().into_parts();
        let columns: [ArrayRef; 9] = [
            texts,
            Arc::new(StructArray::new(fields, columns, one_null())),
            lists([1, 0, 1, 2], structs, one_null()).unwrap(),
            lists([0, 3, 0, 1], numbers.clone(), None).unwrap(),
            pack(Vec::new(), 4).unwrap(),
            Arc::new(Decimal256Array::from(vec![Some(i256::MIN), None, Some(i256::ONE), Some(i256::MAX)])),
            Arc::new(maps.finish()),
            Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("a"), Some("b"), None, Some("b")])),
            Arc::new(DictionaryArray::new(Int32Array::from(vec![0, 1, 3, 1]), numbers)),
        ];
        for column in
            columns.iter().flat_map(|column| [column.clone(), column.slice(1, 3), column.slice(2, 0)])
        {
            let rows = encoded(&column);
            let decoded =
                RowCodec::of_types([column.data_type().clone()]).decode(rows.iter().map(Vec::as_slice));
            assert_eq!(&decoded.unwrap()[0], &column);
        }
    }

    /// These bytes are part of the checkpoint format.
    #[test]
    fn a_list_writer_gives_the_bytes_of_the_list() {
        let numbers = Arc::new(Int64Array::from(vec![1, -300]));
        let texts = Arc::new(StringViewArray::from(vec![Some("ab"), None]));
        let list = lists([2], pack(vec![numbers, texts], 2).unwrap(), None).unwrap();
        let bytes = [12, 6, 2, 2, 3, b'a', b'b', 5, 3, 0x57, 2, 0];
        assert_eq!(encoded(&list), [bytes]);
        let mut writer = ListWriter::default();
        list_items::<1>(&bytes).for_each(|(numbers, row)| writer.push(&numbers, row));
        assert_eq!(writer.finish(), bytes);
    }
}

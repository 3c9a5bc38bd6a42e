//! Values of any type in a form that a group can keep and compare.

use std::borrow::Borrow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, Int64Builder, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use crate::Result;
use crate::state::{ByteStrings, EncodedRows, RowCodec, ordered_bytes};

/// How the values of one column type are kept.
pub(super) trait Domain: Send + 'static {
    /// A value within a batch. It orders as the SQL value does.
    type Value: Ord + ToOwned<Owned: Ord + Send + Borrow<Self::Value>> + ?Sized;
    type Column;
    type Builder: Default;

    fn column(&self, array: &ArrayRef) -> Result<Self::Column>;

    fn get(column: &Self::Column, row: usize) -> &Self::Value;

    fn push(&self, builder: &mut Self::Builder, value: Option<&Self::Value>);

    fn finish(&self, builder: Self::Builder) -> Result<ArrayRef>;

    fn heap_size(value: &Self::Value) -> usize;

    /// Bytes that sort as the value does, and of which none start with those of another.
    fn sort_key(value: &Self::Value) -> Vec<u8>;

    /// Says how [`sort_key`](Self::sort_key) works, and changes whenever that may have.
    fn sort_key_name() -> String;
}

/// A value that a group keeps.
pub(super) type Owned<D> = <<D as Domain>::Value as ToOwned>::Owned;

/// The types that are a plain integer underneath: the common case, and the fast one.
pub(super) struct Integers(DataType);

impl Integers {
    pub(super) fn new(data_type: &DataType) -> Option<Self> {
        (data_type.is_signed_integer() || matches!(data_type, DataType::Timestamp(..)))
            .then(|| Self(data_type.clone()))
    }
}

impl Domain for Integers {
    type Value = i64;
    type Column = Int64Array;
    type Builder = Int64Builder;

    fn column(&self, array: &ArrayRef) -> Result<Int64Array> {
        Ok(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
    }

    #[inline]
    fn get(column: &Int64Array, row: usize) -> &i64 {
        &column.values()[row]
    }

    #[inline]
    fn push(&self, builder: &mut Int64Builder, value: Option<&i64>) {
        builder.append_option(value.copied());
    }

    fn finish(&self, mut builder: Int64Builder) -> Result<ArrayRef> {
        let values: ArrayRef = Arc::new(builder.finish());
        match self.0 {
            DataType::Timestamp(..) => crate::data::columns::reinterpret(&values, &self.0),
            _ => Ok(cast(&values, &self.0)?),
        }
    }

    fn heap_size(_: &i64) -> usize {
        0
    }

    fn sort_key(value: &i64) -> Vec<u8> {
        ordered_bytes(*value).into()
    }

    fn sort_key_name() -> String {
        "number".to_owned()
    }
}

/// Any type, as row bytes.
pub(super) struct Encoded {
    codec: RowCodec,
    null: Vec<u8>,
}

impl Encoded {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        let codec = RowCodec::new([data_type.clone()])?;
        let null = codec.encode(&[new_null_array(data_type, 1)])?.get(0).to_vec();
        Ok(Self { codec, null })
    }
}

impl Domain for Encoded {
    type Value = [u8];
    type Column = EncodedRows;
    type Builder = ByteStrings;

    fn column(&self, array: &ArrayRef) -> Result<EncodedRows> {
        self.codec.encode(std::slice::from_ref(array))
    }

    #[inline]
    fn get(column: &EncodedRows, row: usize) -> &[u8] {
        column.get(row)
    }

    fn push(&self, builder: &mut ByteStrings, value: Option<&[u8]>) {
        builder.push(value.unwrap_or(&self.null));
    }

    fn finish(&self, builder: ByteStrings) -> Result<ArrayRef> {
        Ok(self.codec.decode(builder.iter())?.remove(0))
    }

    fn heap_size(value: &[u8]) -> usize {
        value.len()
    }

    fn sort_key(value: &[u8]) -> Vec<u8> {
        value.into()
    }

    fn sort_key_name() -> String {
        RowCodec::sorted_encoding()
    }
}

/// The rows of `array` that are not NULL.
pub(super) fn valid_rows(array: &dyn Array) -> impl Iterator<Item = usize> {
    let nulls = array.logical_nulls();
    (0..array.len()).filter(move |&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
}

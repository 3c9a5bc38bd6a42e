//! Single values, as a manifest has them in bounds and partitions.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use iceberg::spec::{Datum, PrimitiveType};
use serde::{Deserialize, Serialize};
use tamias_runtime::{Error, Result};

/// A value in the encoding that Iceberg specifies for one. Only its field says which type it has. It is saved in hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Value(pub(crate) Vec<u8>);

impl Value {
    /// The value at a `row` of a column in one of the types of [`arrow_field`](super::types::arrow_field).
    pub(crate) fn of(array: &dyn Array, row: usize) -> Result<Option<Self>> {
        if array.is_null(row) {
            return Ok(None);
        }
        let bytes = match array.data_type() {
            DataType::Boolean => vec![array.as_boolean().value(row).into()],
            DataType::Int32 => array.as_primitive::<Int32Type>().value(row).to_le_bytes().into(),
            DataType::Date32 => array.as_primitive::<Date32Type>().value(row).to_le_bytes().into(),
            DataType::Int64 => array.as_primitive::<Int64Type>().value(row).to_le_bytes().into(),
            DataType::Time64(_) => {
                array.as_primitive::<Time64MicrosecondType>().value(row).to_le_bytes().into()
            }
            DataType::Timestamp(..) => {
                array.as_primitive::<TimestampMicrosecondType>().value(row).to_le_bytes().into()
            }
            // All NaNs are one value, whatever their bits.
            DataType::Float32 if array.as_primitive::<Float32Type>().value(row).is_nan() => {
                f32::NAN.to_le_bytes().into()
            }
            DataType::Float64 if array.as_primitive::<Float64Type>().value(row).is_nan() => {
                f64::NAN.to_le_bytes().into()
            }
            DataType::Float32 => array.as_primitive::<Float32Type>().value(row).to_le_bytes().into(),
            DataType::Float64 => array.as_primitive::<Float64Type>().value(row).to_le_bytes().into(),
            DataType::Decimal128(..) => Self::decimal(array.as_primitive::<Decimal128Type>().value(row)).0,
            DataType::Utf8 => array.as_string::<i32>().value(row).into(),
            DataType::Binary => array.as_binary::<i32>().value(row).into(),
            DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row).into(),
            other => return Err(Error::internal(format!("Iceberg has no single value of {other}"))),
        };
        Ok(Some(Self(bytes)))
    }

    /// A decimal is its digits as a big-endian integer, in as few bytes as hold it.
    pub(crate) fn decimal(unscaled: i128) -> Self {
        let sign_bits = (unscaled ^ (unscaled >> 127)).leading_zeros() as usize;
        Self(unscaled.to_be_bytes()[(sign_bits - 1) / 8..].into())
    }

    /// The decimal in any number of big-endian bytes up to 16.
    pub(crate) fn decimal_from(bytes: &[u8]) -> Self {
        let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
        Self::decimal(bytes.iter().fold(sign, |number, byte| (number << 8) | i128::from(*byte)))
    }

    /// What it stands for, unless it is not of the type. A value from before its field was widened is widened too.
    pub(crate) fn datum(&self, ty: &PrimitiveType) -> Option<Datum> {
        Datum::try_from_bytes(&self.0, ty.clone()).ok()
    }

    /// Their order, unless one is NaN or not of the type.
    pub(crate) fn compare(&self, other: &Self, ty: &PrimitiveType) -> Option<Ordering> {
        let own = self.datum(ty).filter(|datum| !datum.is_nan())?;
        let other = other.datum(ty).filter(|datum| !datum.is_nan())?;
        own.partial_cmp(&other)
    }
}

impl From<Value> for String {
    fn from(value: Value) -> Self {
        hex::encode(value.0)
    }
}

impl TryFrom<String> for Value {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_takes_as_few_bytes_as_hold_its_sign() {
        let cases = [(0, "00"), (127, "7f"), (128, "0080"), (-1, "ff"), (-128, "80"), (-129, "ff7f")];
        for (unscaled, bytes) in cases {
            assert_eq!(String::from(Value::decimal(unscaled)), bytes);
            assert_eq!(Value::decimal_from(&unscaled.to_be_bytes()[9..]), Value::decimal(unscaled));
        }
    }
}

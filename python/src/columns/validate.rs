//! What Arrow demands of values, and its libraries do not check before they hand a column on. The engine relies on it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{DataType, Decimal128Type, Time32MillisecondType};
use arrow::temporal_conversions::MILLISECONDS_IN_DAY;

/// Returns a column of a plain type in the engine's layout, or says what is wrong with one of its values. Unlike Arrow's own check, this
/// takes no longer for a slice of a large column than for the slice alone.
pub(super) fn validated(column: ArrayRef) -> Result<ArrayRef, &'static str> {
    match column.data_type() {
        DataType::Utf8View => {
            let bytes = column.as_string_view().clone().to_binary_view();
            // Anything may lie under a NULL, and a copy leaves that behind.
            let text = bytes
                .clone()
                .to_string_view()
                .or_else(|_| BinaryViewArray::from_iter(&bytes).to_string_view());
            Ok(Arc::new(text.map_err(|_| "it is not UTF-8; decode it, or cast it to bytes")?))
        }
        DataType::Decimal128(precision, _) => {
            let decimals = column.as_primitive::<Decimal128Type>();
            decimals.validate_decimal_precision(*precision).map_err(|_| "it has too many digits")?;
            Ok(column)
        }
        DataType::Time32(_) => {
            let mut times = column.as_primitive::<Time32MillisecondType>().iter().flatten();
            if !times.all(|millis| (0..MILLISECONDS_IN_DAY).contains(&millis.into())) {
                return Err("it is not within a day");
            }
            Ok(column)
        }
        _ => Ok(column),
    }
}

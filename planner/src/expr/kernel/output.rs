//! The Rust types in which a row function returns its result.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryViewBuilder, BooleanBuilder, ListBuilder, NullBufferBuilder,
    StringViewBuilder, make_array,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, TimeUnit};
use tamias_runtime::{Error, Result};

use super::Timestamp;
use super::input::{holds_numbers, unit_of};

/// A result type.
pub(crate) trait Output {
    type Builder;

    const CAN_FAIL: bool = false;

    /// Whether `Self` can make an array of this type. Only a user's function needs asking.
    fn writes(_data_type: &DataType) -> bool {
        false
    }

    fn builder(output: &DataType, rows: usize) -> Self::Builder;
    fn push(self, builder: &mut Self::Builder) -> Result<()>;
    fn push_null(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder, output: &DataType) -> Result<ArrayRef>;
}

/// An array of any fixed-width type, from its plain numbers.
pub(crate) fn primitive_array<T: ArrowNativeType>(
    data_type: &DataType,
    values: Vec<T>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    from_buffer(data_type, values.len(), Buffer::from_vec(values), nulls)
}

fn from_buffer(
    data_type: &DataType,
    rows: usize,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?))
}

macro_rules! number_outputs {
    ($($native:ty => $is_float:literal),*) => {$(
        impl Output for $native {
            type Builder = (Vec<$native>, NullBufferBuilder);

            fn writes(data_type: &DataType) -> bool {
                holds_numbers(data_type, size_of::<$native>(), $is_float)
            }

            fn builder(_output: &DataType, rows: usize) -> Self::Builder {
                (Vec::with_capacity(rows), NullBufferBuilder::new(rows))
            }

            #[inline]
            fn push(self, (values, nulls): &mut Self::Builder) -> Result<()> {
                values.push(self);
                nulls.append_non_null();
                Ok(())
            }

            #[inline]
            fn push_null((values, nulls): &mut Self::Builder) {
                values.push(Self::default());
                nulls.append_null();
            }

            fn finish((values, mut nulls): Self::Builder, output: &DataType) -> Result<ArrayRef> {
                primitive_array(output, values, nulls.finish())
            }
        }
    )*};
}

number_outputs!(i8 => false, i16 => false, i32 => false, i64 => false, i128 => false, f32 => true, f64 => true);

macro_rules! built_outputs {
    ($($name:ty => $builder:ty, $data_type:ident, |$value:ident, $target:ident| $append:expr;)*) => {$(
        impl Output for $name {
            type Builder = $builder;

            fn writes(data_type: &DataType) -> bool {
                *data_type == DataType::$data_type
            }

            fn builder(_output: &DataType, rows: usize) -> $builder {
                <$builder>::with_capacity(rows)
            }

            #[inline]
            fn push(self, $target: &mut $builder) -> Result<()> {
                let $value = self;
                $append;
                Ok(())
            }

            #[inline]
            fn push_null(builder: &mut $builder) {
                builder.append_null();
            }

            fn finish(mut builder: $builder, _output: &DataType) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

built_outputs! {
    bool => BooleanBuilder, Boolean, |value, builder| builder.append_value(value);
    &str => StringViewBuilder, Utf8View, |value, builder| builder.try_append_value(value)?;
    String => StringViewBuilder, Utf8View, |value, builder| builder.try_append_value(value)?;
    Cow<'_, str> => StringViewBuilder, Utf8View, |value, builder| builder.try_append_value(value)?;
    &[u8] => BinaryViewBuilder, BinaryView, |value, builder| builder.try_append_value(value)?;
    Vec<u8> => BinaryViewBuilder, BinaryView, |value, builder| builder.try_append_value(value)?;
    Cow<'_, [u8]> => BinaryViewBuilder, BinaryView, |value, builder| builder.try_append_value(value)?;
}

/// A value that the result's unit cannot hold fails the job.
impl Output for Timestamp {
    type Builder = (<i64 as Output>::Builder, TimeUnit);

    fn builder(output: &DataType, rows: usize) -> Self::Builder {
        (i64::builder(output, rows), unit_of(output))
    }

    #[inline]
    fn push(self, (values, unit): &mut Self::Builder) -> Result<()> {
        let scaled = |per_milli: i64, rest: u32| self.millis.checked_mul(per_milli)?.checked_add(rest.into());
        let value = match unit {
            TimeUnit::Second | TimeUnit::Millisecond => Some(self.millis),
            TimeUnit::Microsecond => scaled(1000, self.nanos / 1000),
            TimeUnit::Nanosecond => scaled(1_000_000, self.nanos),
        };
        value.ok_or_else(Timestamp::out_of_range)?.push(values)
    }

    #[inline]
    fn push_null((values, _): &mut Self::Builder) {
        i64::push_null(values);
    }

    fn finish((values, _): Self::Builder, output: &DataType) -> Result<ArrayRef> {
        i64::finish(values, output)
    }
}

impl Timestamp {
    /// Whether a timestamp of this precision can hold the value.
    pub(crate) fn fits(self, precision: u8) -> bool {
        let per_milli = match precision {
            0..=3 => 1,
            4..=6 => 1000,
            _ => 1_000_000,
        };
        self.millis.checked_mul(per_milli).and_then(|whole| whole.checked_add(per_milli - 1)).is_some()
    }

    pub(crate) fn out_of_range() -> Error {
        Error::bad_data("the timestamp is out of range").help(
            "with a precision above 6 a timestamp holds the years 1677 to 2262; use TIMESTAMP(6) for others",
        )
    }
}

/// The elements of an `ARRAY<STRING>`.
pub(crate) struct Items<I>(pub I);

impl<I: IntoIterator<Item: Output<Builder = StringViewBuilder>>> Output for Items<I> {
    type Builder = ListBuilder<StringViewBuilder>;

    const CAN_FAIL: bool = <I::Item>::CAN_FAIL;

    fn builder(_output: &DataType, rows: usize) -> Self::Builder {
        ListBuilder::with_capacity(StringViewBuilder::new(), rows)
    }

    fn push(self, builder: &mut Self::Builder) -> Result<()> {
        self.0.into_iter().try_for_each(|item| item.push(builder.values()))?;
        builder.append(true);
        Ok(())
    }

    fn push_null(builder: &mut Self::Builder) {
        builder.append_null();
    }

    fn finish(mut builder: Self::Builder, _output: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(builder.finish()))
    }
}

impl<T: Output> Output for Option<T> {
    type Builder = T::Builder;

    const CAN_FAIL: bool = T::CAN_FAIL;

    fn writes(data_type: &DataType) -> bool {
        T::writes(data_type)
    }

    fn builder(output: &DataType, rows: usize) -> T::Builder {
        T::builder(output, rows)
    }

    #[inline]
    fn push(self, builder: &mut T::Builder) -> Result<()> {
        let Some(value) = self else {
            T::push_null(builder);
            return Ok(());
        };
        value.push(builder)
    }

    #[inline]
    fn push_null(builder: &mut T::Builder) {
        T::push_null(builder);
    }

    fn finish(builder: T::Builder, output: &DataType) -> Result<ArrayRef> {
        T::finish(builder, output)
    }
}

impl<T: Output> Output for Result<T> {
    type Builder = T::Builder;

    const CAN_FAIL: bool = true;

    fn writes(data_type: &DataType) -> bool {
        T::writes(data_type)
    }

    fn builder(output: &DataType, rows: usize) -> T::Builder {
        T::builder(output, rows)
    }

    #[inline]
    fn push(self, builder: &mut T::Builder) -> Result<()> {
        self?.push(builder)
    }

    #[inline]
    fn push_null(builder: &mut T::Builder) {
        T::push_null(builder);
    }

    fn finish(builder: T::Builder, output: &DataType) -> Result<ArrayRef> {
        T::finish(builder, output)
    }
}

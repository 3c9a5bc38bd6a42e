//! `SUM` and `AVG`.
//!
//! Exact totals are kept in a type twice as wide, so a total that overflows for a while is right again
//! once it fits, and a mean is right even when the total would not fit.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray, PrimitiveBuilder,
};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, i256,
};

use super::Accumulator;
use super::per_group::{GroupFunction, per_group};
use crate::data::columns::pack;
use crate::state::{Conversion, Slot};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Output {
    Sum,
    Mean,
}

pub(super) fn accumulator(output: Output, arg: &DataType, result: DataType) -> Result<Box<dyn Accumulator>> {
    fn of<T: Summand>(output: Output, result: DataType, extra_scale: i8) -> Box<dyn Accumulator> {
        per_group(Sum::<T> {
            output,
            result,
            extra_scale: extra_scale.unsigned_abs().into(),
            summand: PhantomData,
        })
    }
    Ok(match (arg, &result) {
        (DataType::Int8, _) => of::<Int8Type>(output, result, 0),
        (DataType::Int16, _) => of::<Int16Type>(output, result, 0),
        (DataType::Int32, _) => of::<Int32Type>(output, result, 0),
        (DataType::Int64, _) => of::<Int64Type>(output, result, 0),
        (DataType::Float32, _) => of::<Float32Type>(output, result, 0),
        (DataType::Float64, _) => of::<Float64Type>(output, result, 0),
        (&DataType::Decimal128(_, from), &DataType::Decimal128(_, to)) => {
            of::<Decimal128Type>(output, result, to - from)
        }
        _ => return Err(Error::internal(format!("cannot add up {arg}"))),
    })
}

/// What turns the exported states of a `SUM` or an `AVG` of the type `from` into those of the wider type `to`. A total is exported
/// without its scale, so a cast would not do.
pub(crate) fn widening(from: &DataType, to: &DataType) -> Conversion {
    let scale =
        |data_type: &DataType| if let DataType::Decimal128(_, scale) = data_type { *scale } else { 0 };
    let factor = i256::from(10).wrapping_pow(scale(to).abs_diff(scale(from)).into());
    let to = to.clone();
    Arc::new(move |states| {
        let [totals, counts] = states.as_struct().columns() else { return Ok(states.clone()) };
        let totals: Vec<i256> = match totals.data_type() {
            DataType::Int64 => {
                totals.as_primitive::<Int64Type>().values().iter().map(|&it| it.into()).collect()
            }
            DataType::Decimal128(..) => totals
                .as_primitive::<Decimal128Type>()
                .values()
                .iter()
                .map(|&it| i256::from_i128(it))
                .collect(),
            DataType::Decimal256(..) => totals.as_primitive::<Decimal256Type>().values().to_vec(),
            _ => return Ok(states.clone()),
        };
        let totals = totals.into_iter().map(|total| total.wrapping_mul(factor));
        let totals: ArrayRef = match to {
            DataType::Int8 | DataType::Int16 => {
                Arc::new(Int64Array::from_iter_values(totals.map(|it| it.as_i128() as i64)))
            }
            DataType::Int32 | DataType::Int64 => {
                Arc::new(PrimitiveArray::<Decimal128Type>::from_iter_values(totals.map(i256::as_i128)))
            }
            _ => Arc::new(PrimitiveArray::<Decimal256Type>::from_iter_values(totals)),
        };
        pack(vec![totals, counts.clone()], states.len())
    })
}

type Wide<T> = <<T as Summand>::Total as ArrowPrimitiveType>::Native;

/// A type that can be added up.
trait Summand: ArrowPrimitiveType + Send {
    type Total: ArrowPrimitiveType;

    fn widen(value: Self::Native) -> Wide<Self>;

    fn narrow(total: Wide<Self>) -> Option<Self::Native>;

    /// `total / count`, with `extra_scale` more decimal places.
    fn divide(total: Wide<Self>, count: i64, extra_scale: u32) -> Wide<Self>;

    /// A running `SUM` as Flink holds it between rows.
    fn round(total: Wide<Self>) -> Wide<Self> {
        total
    }
}

macro_rules! summand {
    ($($arrow:ty => $total:ty, $wide:ty;)*) => {$(
        impl Summand for $arrow {
            type Total = $total;

            fn widen(value: Self::Native) -> $wide {
                value.into()
            }

            fn narrow(total: $wide) -> Option<Self::Native> {
                Some(total as Self::Native)
            }

            fn divide(total: $wide, count: i64, _: u32) -> $wide {
                total / count as $wide
            }

            fn round(total: $wide) -> $wide {
                if Self::DATA_TYPE == DataType::Float32 { (total as Self::Native).into() } else { total }
            }
        }
    )*};
}

summand! {
    Int8Type => Int64Type, i64;
    Int16Type => Int64Type, i64;
    Int32Type => Decimal128Type, i128;
    Int64Type => Decimal128Type, i128;
    Float32Type => Float64Type, f64;
    Float64Type => Float64Type, f64;
}

impl Summand for Decimal128Type {
    type Total = Decimal256Type;

    fn widen(value: i128) -> i256 {
        i256::from_i128(value)
    }

    fn narrow(total: i256) -> Option<i128> {
        total.to_i128().filter(|total| Self::is_valid_decimal_precision(*total, Self::MAX_PRECISION))
    }

    fn divide(total: i256, count: i64, extra_scale: u32) -> i256 {
        let small = total.to_i128().and_then(|total| i64::try_from(total).ok());
        let small = small.and_then(|total| total.checked_mul(10_i64.checked_pow(extra_scale)?));
        if let Some(rounded) = small.and_then(|scaled| scaled.checked_add(scaled.signum() * (count / 2)))
            && count > 0
        {
            return i256::from(rounded / count);
        }
        let scaled = total.wrapping_mul(i256::from_i128(10_i128.pow(extra_scale)));
        let count = i256::from(count);
        let half = count.wrapping_abs().wrapping_div(i256::from(2));
        if scaled.is_negative() { scaled.wrapping_sub(half) } else { scaled.wrapping_add(half) }
            .wrapping_div(count)
    }
}

struct Sum<T> {
    output: Output,
    result: DataType,
    extra_scale: u32,
    summand: PhantomData<T>,
}

impl<T: Summand> Sum<T> {
    #[inline]
    fn accumulate(&self, (total, count): &mut (Wide<T>, i64), value: Wide<T>, rows: i64) {
        *count += rows;
        let sum = total.add_wrapping(value);
        // Starting afresh keeps the rounding errors of floats that have all been retracted out of the total.
        *total = match self.output {
            _ if *count == 0 && T::DATA_TYPE.is_floating() => Wide::<T>::ZERO,
            Output::Sum => T::round(sum),
            Output::Mean => sum,
        };
    }
}

impl<T: Summand> GroupFunction for Sum<T> {
    type State = (Wide<T>, i64);
    type Args = ScalarBuffer<T::Native>;
    type Results = PrimitiveBuilder<T>;

    fn args(&self, args: &[ArrayRef]) -> Result<Self::Args> {
        Ok(args[0].as_primitive::<T>().values().clone())
    }

    fn add(&self, state: &mut Self::State, values: &Self::Args, row: usize) {
        self.accumulate(state, T::widen(values[row]), 1);
    }

    fn retract(&self, state: &mut Self::State, values: &Self::Args, row: usize) {
        self.accumulate(state, T::widen(values[row]).neg_wrapping(), -1);
    }

    fn push_result(&self, &(total, count): &Self::State, results: &mut Self::Results) {
        results.append_option(match self.output {
            _ if count == 0 => None,
            Output::Sum => T::narrow(total),
            Output::Mean => T::narrow(T::divide(total, count, self.extra_scale)),
        });
    }

    fn finish(&self, mut results: Self::Results) -> Result<ArrayRef> {
        Ok(Arc::new(results.finish().with_data_type(self.result.clone())))
    }

    fn export(&self, states: &[&Self::State]) -> Result<ArrayRef> {
        let totals = PrimitiveArray::<T::Total>::from_iter_values(states.iter().map(|state| state.0));
        let counts = Int64Array::from_iter_values(states.iter().map(|state| state.1));
        pack(vec![Arc::new(totals), Arc::new(counts)], states.len())
    }

    fn merge(&self, states: &mut [Self::State], slots: &[Slot], exported: &ArrayRef) -> Result<()> {
        let totals = exported.as_struct().column(0).as_primitive::<T::Total>().values();
        let counts = exported.as_struct().column(1).as_primitive::<Int64Type>().values();
        for (row, &slot) in slots.iter().enumerate() {
            self.accumulate(&mut states[slot as usize], totals[row], counts[row]);
        }
        Ok(())
    }
}

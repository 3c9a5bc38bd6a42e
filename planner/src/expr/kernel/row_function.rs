//! The loop that turns a function of one row into a [`Kernel`].
//!
//! A function such as `fn(&'a str, i32) -> Option<&'a str>` is matched twice. Once with its parameters as
//! written, which lets the compiler infer `Params`; and once, through [`Apply`], for every lifetime of the
//! batch, which lets its result borrow from its arguments.

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use tamias_runtime::Result;

use super::{Batch, Input, Kernel, Output, PatternCheck};

/// A function whose parameters are [`Input`]s and whose result is an [`Output`].
pub(crate) trait RowFunction<Params> {
    /// Whether the function takes and returns values of these types.
    fn fits(parameters: &[DataType], result: &DataType) -> bool;

    fn into_kernel(self) -> Kernel;
}

/// A function that takes a `&mut String` and then [`Input`]s, and says whether it has [`Written`].
pub(crate) trait TextFunction<Params> {
    fn into_kernel(self) -> Kernel;
}

/// Whether a [`TextFunction`] has written a value, or its result is NULL.
pub(crate) trait Written {
    const CAN_FAIL: bool = false;

    fn has_value(self) -> Result<bool>;
}

impl Written for () {
    fn has_value(self) -> Result<bool> {
        Ok(true)
    }
}

impl Written for Option<()> {
    fn has_value(self) -> Result<bool> {
        Ok(self.is_some())
    }
}

impl<T: Written> Written for Result<T> {
    const CAN_FAIL: bool = true;

    fn has_value(self) -> Result<bool> {
        self?.has_value()
    }
}

/// Runs a function over a batch. `Style` is [`Returning`] or [`Writing`].
pub(crate) trait Apply<'a, Style, Params> {
    const CAN_FAIL: bool;

    fn apply(&self, batch: Batch<'a>) -> Result<ArrayRef>;
}

pub(crate) struct Returning;
pub(crate) struct Writing;

fn kernel<Style, Params, F>(function: F, checks: &[Option<PatternCheck>]) -> Kernel
where
    F: for<'a> Apply<'a, Style, Params> + Send + Sync + 'static,
{
    let patterns = checks.iter().enumerate().filter_map(|(index, check)| Some((index, (*check)?))).collect();
    let can_fail = <F as Apply<'static, Style, Params>>::CAN_FAIL;
    Kernel { patterns, can_fail, ..Kernel::new(move |batch| function.apply(batch)) }
}

#[inline]
pub(super) fn for_each_row<R: Output>(
    batch: Batch,
    nulls: &[Option<NullBuffer>],
    mut push: impl FnMut(usize, &mut R::Builder) -> Result<()>,
) -> Result<ArrayRef> {
    let nulls = union(nulls);
    let mut builder = R::builder(batch.output, batch.rows);
    for row in 0..batch.rows {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            R::push_null(&mut builder);
        } else if let Err(error) = push(row, &mut builder) {
            return Err(batch.blame(row, error));
        }
    }
    R::finish(builder, batch.output)
}

fn union(nulls: &[Option<NullBuffer>]) -> Option<NullBuffer> {
    nulls.iter().fold(None, |all, nulls| NullBuffer::union(all.as_ref(), nulls.as_ref()))
}

macro_rules! row_functions {
    ($($param:ident $index:tt),+) => {
        impl<F, R: Output, $($param: Input),+> RowFunction<($($param,)+)> for F
        where
            F: Fn($($param),+) -> R + for<'a> Apply<'a, Returning, ($($param,)+)> + Send + Sync + 'static,
        {
            fn fits(parameters: &[DataType], result: &DataType) -> bool {
                parameters.len() == [$($index),+].len() && $($param::reads(&parameters[$index]))&&+ && R::writes(result)
            }

            fn into_kernel(self) -> Kernel {
                kernel::<Returning, ($($param,)+), F>(self, &[$($param::CHECK),+])
            }
        }

        impl<'a, F, R: Output, $($param: Input),+> Apply<'a, Returning, ($($param,)+)> for F
        where
            F: Fn($($param::Item<'a>),+) -> R,
        {
            const CAN_FAIL: bool = R::CAN_FAIL;

            fn apply(&self, batch: Batch<'a>) -> Result<ArrayRef> {
                let readers = ($($param::reader(batch, $index),)+);
                for_each_row::<R>(batch, &[$($param::nulls(batch, $index)),+], |row, builder| {
                    self($($param::read(&readers.$index, row)?),+).push(builder)
                })
            }
        }

        impl<F, R, $($param: Input),+> TextFunction<($($param,)+)> for F
        where
            F: Fn(&mut String, $($param),+) -> R + for<'a> Apply<'a, Writing, ($($param,)+)> + Send + Sync + 'static,
        {
            fn into_kernel(self) -> Kernel {
                kernel::<Writing, ($($param,)+), F>(self, &[$($param::CHECK),+])
            }
        }

        impl<'a, F, R: Written, $($param: Input),+> Apply<'a, Writing, ($($param,)+)> for F
        where
            F: Fn(&mut String, $($param::Item<'a>),+) -> R,
        {
            const CAN_FAIL: bool = R::CAN_FAIL;

            fn apply(&self, batch: Batch<'a>) -> Result<ArrayRef> {
                let readers = ($($param::reader(batch, $index),)+);
                batch.write_strings(union(&[$($param::nulls(batch, $index)),+]), |out, row| {
                    Ok(self(out, $($param::read(&readers.$index, row)?),+))
                })
            }
        }
    };
}

row_functions!(A 0);
row_functions!(A 0, B 1);
row_functions!(A 0, B 1, C 2);
row_functions!(A 0, B 1, C 2, D 3);
row_functions!(A 0, B 1, C 2, D 3, E 4);
row_functions!(A 0, B 1, C 2, D 3, E 4, G 5);

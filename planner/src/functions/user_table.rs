//! A user's table function: a scalar function that returns an array of rows, which `LATERAL TABLE` unnests.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use tamias_runtime::{Error, Result};

use super::ScalarFunction;
use crate::expr::kernel::{Output, RowFunction};

/// A table function written in Rust, for `LATERAL TABLE(f(..))`.
///
/// ```
/// use tamias_planner::functions::TableFunction;
///
/// let words = TableFunction::new("(text STRING) -> ROW<word STRING, size INT>", |text: &str| {
///     text.split(' ').map(|word| (word.to_owned(), word.len() as i32)).collect::<Vec<_>>()
/// });
/// assert!(words.is_ok());
/// ```
#[derive(Debug, Clone)]
pub struct TableFunction(pub(super) ScalarFunction);

impl TableFunction {
    /// As [`ScalarFunction::new`], but the signature's result is a `ROW` of up to eight fields, and the function
    /// returns a `Vec` of tuples. A NULL argument gives no rows, unless its parameter is an `Option`.
    #[expect(private_bounds, reason = "`ScalarFunction::new` has the whole of the trait that a user needs")]
    pub fn new<Params, F: RowFunction<Params>>(signature: &str, function: F) -> Result<Self> {
        let (parameters, row) = signature.rsplit_once("->").unwrap_or((signature, ""));
        if !row.trim_start().to_uppercase().starts_with("ROW") {
            return Err(Error::invalid_query(format!("the signature `{signature}` does not return a ROW"))
                .help("a table function's reads `(text STRING) -> ROW<word STRING>`"));
        }
        ScalarFunction::new(&format!("{parameters}-> ARRAY<{}>", row.trim()), function).map(Self)
    }
}

/// The element and its fields, if `data_type` is an array of rows.
fn element_of(data_type: &DataType) -> Option<(&FieldRef, &Fields)> {
    let DataType::List(element) = data_type else { return None };
    let DataType::Struct(fields) = element.data_type() else { return None };
    Some((element, fields))
}

macro_rules! row_outputs {
    ($(($($field:ident $index:tt),+))*) => {$(
        impl<$($field: Output),+> Output for Vec<($($field,)+)> {
            type Builder = (($($field::Builder,)+), Vec<usize>, NullBufferBuilder);

            const CAN_FAIL: bool = $($field::CAN_FAIL)||+;

            fn writes(data_type: &DataType) -> bool {
                element_of(data_type).is_some_and(|(_, fields)| {
                    fields.len() == [$($index),+].len() && $($field::writes(fields[$index].data_type()))&&+
                })
            }

            fn builder(output: &DataType, rows: usize) -> Self::Builder {
                let field = |index: usize| element_of(output).map_or(output, |(_, fields)| fields[index].data_type());
                (($($field::builder(field($index), rows),)+), Vec::with_capacity(rows), NullBufferBuilder::new(rows))
            }

            fn push(self, (fields, lengths, nulls): &mut Self::Builder) -> Result<()> {
                lengths.push(self.len());
                nulls.append_non_null();
                for row in self {
                    $(row.$index.push(&mut fields.$index)?;)+
                }
                Ok(())
            }

            fn push_null((_, lengths, nulls): &mut Self::Builder) {
                lengths.push(0);
                nulls.append_null();
            }

            fn finish((columns, lengths, mut nulls): Self::Builder, output: &DataType) -> Result<ArrayRef> {
                let (element, fields) = element_of(output).ok_or_else(|| Error::internal("rows for another type"))?;
                let columns = vec![$($field::finish(columns.$index, fields[$index].data_type())?),+];
                let rows = Arc::new(StructArray::try_new(fields.clone(), columns, None)?);
                Ok(Arc::new(ListArray::try_new(element.clone(), OffsetBuffer::from_lengths(lengths), rows, nulls.finish())?))
            }
        }
    )*};
}

row_outputs! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

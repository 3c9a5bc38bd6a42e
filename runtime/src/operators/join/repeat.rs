//! Gives a join's result once more, by joining the rows that it has stored anew.

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::JoinSpec;
use super::side::{COPIES, NUMBERS};
use crate::data::relayout;
use crate::operators::{Context, OperatorSpec, Side};
use crate::state::{KeyedState, SlotValues, StateContext};
use crate::{ChangeBatch, Error, Result, RowKind, record_batch};

/// See [`Operator::repeat_result`](crate::operators::Operator::repeat_result).
pub(super) fn repeat_result<V: SlotValues>(
    spec: &JoinSpec,
    sides: &mut [KeyedState<V>; 2],
    context: &StateContext,
    ctx: &mut Context<'_>,
) -> Result<()> {
    let mut join = OperatorSpec::Join(spec.clone()).instance(context)?;
    // With the right side in place, most kinds of join retract nothing that a left row has given.
    for side in [Side::Right, Side::Left] {
        let schema = &spec.inputs[side as usize].schema;
        sides[side as usize].read_segments(&mut |segment| {
            let (owners, fields) =
                segment.listed_rows().ok_or_else(|| Error::internal("a join without rows"))?;
            let columns = fields[NUMBERS..].iter().zip(schema.fields());
            let columns = columns.map(|(column, field)| relayout(column, field.data_type())).try_collect()?;
            let rows = ChangeBatch::inserts(record_batch(schema.clone(), columns, owners.len())?);
            // A saved piece has the copies that each row has gained or lost.
            let gains = fields[COPIES].as_primitive::<Int64Type>().values().iter().zip(0_u32..);
            let changes = gains.flat_map(|(&gain, row)| {
                let kind = if gain < 0 { RowKind::Delete } else { RowKind::Insert };
                std::iter::repeat_n((row, kind), gain.unsigned_abs() as usize)
            });
            let batch_size = ctx.job().batch_size;
            for changes in &changes.chunks(batch_size) {
                let (positions, kinds): (Vec<_>, _) = changes.unzip();
                let rows = rows.take(&UInt32Array::from(positions))?.rows().clone();
                join.feed(side, ChangeBatch::new(rows, kinds)?, ctx)?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

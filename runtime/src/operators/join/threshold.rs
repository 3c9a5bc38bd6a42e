//! A join whose left rows are compared with the one right row of their key, such as that of a scalar subquery.
//!
//! A batch of right rows is stored as a whole. If nothing else reads the right row, only the left rows between its old and its new
//! value are then visited. A left row of an outer join that has no right row is compared with one of NULLs.

use arrow::array::new_null_array;
use hashbrown::HashMap;
use itertools::Itertools;

use super::comparison::KeyTest;
use super::output::{Output, Rest};
use super::side::{COPIES, MATCHES, SideRows};
use super::span::{Span, visit};
use super::store::Store;
use super::{JoinKind, JoinSpec};
use crate::operators::Context;
use crate::state::{KeyedState, Room, Slot};
use crate::{ChangeBatch, Result, RowKind, record_batch};

pub(super) struct Threshold {
    test: KeyTest,
    is_right_read: bool,
    /// For an outer join, the row of NULLs.
    padding: Option<RightRow>,
}

#[derive(Clone, PartialEq, Eq)]
struct RightRow {
    sort_key: Vec<u8>,
    bytes: Vec<u8>,
}

impl Threshold {
    pub(super) fn new(spec: &JoinSpec, test: KeyTest, is_right_read: bool, right: &SideRows) -> Result<Self> {
        let mut padding = None;
        if spec.kind == (JoinKind::Pairs { is_outer: [true, false] }) {
            let schema = &spec.inputs[1].schema;
            let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
            let nulls = ChangeBatch::from(record_batch(schema.clone(), nulls, 1)?);
            padding = Some(RightRow {
                sort_key: right.sort_keys_of(&nulls)?.get(0).to_vec(),
                bytes: right.rows.codec.encode(nulls.rows().columns())?.get(0).to_vec(),
            });
        }
        Ok(Self { test, is_right_read, padding })
    }

    pub(super) fn take_left(
        &self,
        store: &mut Store<'_>,
        right: &mut KeyedState<SideRows>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let slots = store.partners(right);
        let distinct = slots.iter().copied().unique().collect_vec();
        right.values.sort(&distinct.iter().flatten().copied().collect_vec())?;
        let partners: HashMap<_, _> =
            distinct.into_iter().map(|slot| Ok((slot, rows_in(right, slot)?))).collect::<Result<_>>()?;
        let sort_keys = store.state.values.sort_keys_of(store.batch)?;
        let mut output = Output::new(store);
        for (index, slot) in slots.into_iter().enumerate() {
            let Some(row) = store.enter(index)? else { continue };
            let side = &mut store.state.values;
            if row.is_recalled {
                side.sort(&[row.slot])?;
            }
            let side = &store.state.values;
            let sort_key = if row.is_recalled { side.rows.sort_key(row.id) } else { sort_keys.get(index) };
            let partners = &partners[&slot];
            for partner in self.padded(partners) {
                if self.test.holds(sort_key, &partner.sort_key) {
                    output.push_input(store, &row, Rest::RightRow(&partner.bytes), ctx)?;
                }
            }
            store.settle(&row, partners.len() as i64);
        }
        output.emit(ctx)
    }

    pub(super) fn take_right(
        &self,
        store: &mut Store<'_>,
        left: &mut KeyedState<SideRows>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let keys = store.shared_keys(left);
        let read = |store: &mut Store<'_>| -> Result<Vec<_>> {
            store.sorted_slots(&keys)?.into_iter().map(|slot| rows_in(store.state, slot)).collect()
        };
        let before = read(store)?;
        for index in 0..store.batch.len() {
            if let Some(row) = store.enter(index)? {
                store.settle(&row, 0);
            }
        }
        let after = read(store)?;
        left.values.sort(&keys.iter().map(|key| key.other_slot).collect_vec())?;
        let mut output = Output::new(store);
        for (key, before, after) in itertools::izip!(&keys, before, after) {
            // After an edit, the join may need to know which rows it has padded.
            if self.padding.is_some() && before.len() != after.len() {
                visit(left, key.other_slot, &Span::default(), Room::BATCH, |rows| {
                    rows.iter_mut().for_each(|row| row.numbers[MATCHES] = after.len() as i64);
                    Ok(())
                })?;
            }
            for (kind, partner, span) in self.changes(self.padded(&before), self.padded(&after)) {
                visit(left, key.other_slot, &span, Room::BATCH, |rows| {
                    ctx.job().cancel.check()?;
                    rows.iter().try_for_each(|row| {
                        output.push_stored(
                            kind,
                            row.bytes,
                            row.numbers[COPIES],
                            Rest::RightRow(&partner.bytes),
                            ctx,
                        )
                    })
                })?;
            }
        }
        output.emit(ctx)
    }

    /// The spans of left rows that leave and enter the result as a key's right rows change, each with its right row.
    fn changes<'a>(
        &self,
        before: &'a [RightRow],
        after: &'a [RightRow],
    ) -> Vec<(RowKind, &'a RightRow, Span)> {
        let mut changes = Vec::new();
        if before == after {
            return changes;
        }
        let only_moves = !self.is_right_read && before.len() == 1 && after.len() == 1;
        for (kind, own, others) in [(RowKind::Delete, before, after), (RowKind::Insert, after, before)] {
            for row in own {
                let other = if only_moves { others.first() } else { None };
                let passes = |key: &[u8], row: &RightRow| self.test.holds(key, &row.sort_key);
                let bounds = [row].into_iter().chain(other).map(|row| &row.sort_key[..]);
                let spans = Span::all_where(bounds, |key| {
                    passes(key, row) && !other.is_some_and(|other| passes(key, other))
                });
                changes.extend(spans.into_iter().map(|span| (kind, row, span)));
            }
        }
        changes
    }

    fn padded<'a>(&'a self, rows: &'a [RightRow]) -> &'a [RightRow] {
        if rows.is_empty() { self.padding.as_slice() } else { rows }
    }
}

/// The right rows of a key. There is more than one only if a table breaks its primary key.
fn rows_in(right: &mut KeyedState<SideRows>, slot: Option<Slot>) -> Result<Vec<RightRow>> {
    let mut found = Vec::new();
    let Some(slot) = slot else { return Ok(found) };
    visit(right, slot, &Span::default(), Room::BATCH, |rows| {
        for row in rows {
            let copy = RightRow { sort_key: row.sort_key.to_vec(), bytes: row.bytes.to_vec() };
            found.extend(std::iter::repeat_n(copy, row.numbers[COPIES].max(0) as usize));
        }
        Ok(())
    })?;
    Ok(found)
}

//! Semi, anti and mark joins whose condition is nothing, or one comparison. They list no pairs.
//!
//! Whether a left row has a match then follows from a [`Summary`] of its key's right rows, and for an equality from one lookup. A
//! batch of right rows is stored as a whole, and only those left rows are visited for which the outcome has changed. A left
//! row's number of matches says only whether it has been shown with one.

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::comparison::{KeyTest, NULL_KEY, Truth, VALUE_KEYS};
use super::output::{Output, Rest};
use super::side::{COPIES, MATCHES, SideRows};
use super::span::{Span, just_after, visit};
use super::store::Store;
use crate::connector::Comparison;
use crate::operators::Context;
use crate::state::{KeyedState, Room, Slot};
use crate::{Result, RowKind};

/// The join's condition, if it has any.
#[derive(Clone, Copy)]
pub(super) struct Existence(pub(super) Option<KeyTest>);

/// What decides the matches of a key's left rows, apart from which values exactly its right rows have.
#[derive(Default, PartialEq, Eq)]
struct Summary {
    has_rows: bool,
    has_null: bool,
    /// The least sort key other than NULL's.
    least: Option<Vec<u8>>,
    /// For `<>`, whether there is a greater one.
    has_greater: bool,
}

impl Existence {
    pub(super) fn take_left(
        self,
        store: &mut Store<'_>,
        right: &mut KeyedState<SideRows>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let slots = store.partners(right);
        let mut summaries = HashMap::new();
        if self.0.is_some() {
            let distinct = slots.iter().flatten().copied().unique().collect_vec();
            right.values.sort(&distinct)?;
            for slot in distinct {
                summaries.insert(slot, self.summarize(&mut right.values, Some(slot))?);
            }
        }
        let sort_keys = store.state.values.sort_keys_of(store.batch)?;
        let mut output = Output::new(store);
        for (index, slot) in slots.into_iter().enumerate() {
            let Some(row) = store.enter(index)? else { continue };
            let numbers = *store.state.values.rows.value(row.id);
            let has_match = match slot {
                _ if numbers[COPIES] > 0 => numbers[MATCHES] > 0,
                Some(slot) if self.0.is_some() => {
                    self.has_match(sort_keys.get(index), &summaries[&slot], &mut right.values, Some(slot))?
                }
                _ => slot.is_some(),
            };
            if store.spec.shows_now(0, has_match) {
                output.push_input(store, &row, Rest::Mark(has_match), ctx)?;
            }
            store.settle(&row, has_match.into());
        }
        output.emit(ctx)
    }

    pub(super) fn take_right(
        self,
        store: &mut Store<'_>,
        left: &mut KeyedState<SideRows>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let keys = store.shared_keys(left);
        let sort_keys = store.state.values.sort_keys_of(store.batch)?;
        let mut before = Vec::new();
        for (key, slot) in keys.iter().zip(store.sorted_slots(&keys)?) {
            let right = &mut store.state.values;
            let mut values = Vec::new();
            if self.looks_up() {
                for value in key.rows.iter().map(|&index| sort_keys.get(index)).unique() {
                    values.push((value, has_key(right, slot, value)?));
                }
            }
            before.push((self.summarize(right, slot)?, values));
        }
        let recalled = self.store_right(store)?;

        let mut changes = Vec::new();
        for ((key, slot), (before, values)) in keys.iter().zip(store.sorted_slots(&keys)?).zip(before) {
            let right = &mut store.state.values;
            let after = self.summarize(right, slot)?;
            let mut spans = self.changed_spans(&before, &after);
            for (value, was_there) in values {
                if has_key(right, slot, value)? != was_there {
                    spans.push(Span::of_key(value));
                }
            }
            // A retraction that found its row by the upsert key may have removed any value.
            if self.looks_up() && key.rows.iter().any(|index| recalled.contains(index)) {
                spans = vec![Span::default()];
            }
            changes.extend((!spans.is_empty()).then_some((key.other_slot, slot, after, spans)));
        }
        left.values.sort(&changes.iter().map(|&(left_slot, ..)| left_slot).collect_vec())?;

        let mut output = Output::new(store);
        for (left_slot, slot, summary, spans) in changes {
            for span in spans {
                visit(left, left_slot, &span, Room::BATCH, |rows| {
                    ctx.job().cancel.check()?;
                    for row in rows {
                        let has_match =
                            self.has_match(row.sort_key, &summary, &mut store.state.values, slot)?;
                        if has_match == (row.numbers[MATCHES] > 0) {
                            continue;
                        }
                        row.numbers[MATCHES] = has_match.into();
                        for (kind, mark) in [(RowKind::Delete, !has_match), (RowKind::Insert, has_match)] {
                            if store.spec.shows_now(0, mark) {
                                output.push_stored(
                                    kind,
                                    row.bytes,
                                    row.numbers[COPIES],
                                    Rest::Mark(mark),
                                    ctx,
                                )?;
                            }
                        }
                    }
                    Ok(())
                })?;
            }
        }
        output.emit(ctx)
    }

    /// Stores the batch, and returns the positions of the retractions that have taken a row other than their copy.
    fn store_right(self, store: &mut Store<'_>) -> Result<HashSet<usize>> {
        // Where a row can only expire, the newest of a key stands for all.
        let needs_only_newest = self.0.is_none() && !store.spec.inputs[1].retracts;
        let mut recalled = HashSet::new();
        for index in 0..store.batch.len() {
            if needs_only_newest && let Some(slot) = store.state.find(store.keys.get(index)) {
                if !store.state.has_ttl() {
                    continue;
                }
                store.state.remove(slot);
            }
            let Some(row) = store.enter(index)? else { continue };
            recalled.extend(row.is_recalled.then_some(index));
            store.settle(&row, 0);
        }
        Ok(recalled)
    }

    /// Whether a left row's own value has to be looked up among the right rows.
    fn looks_up(self) -> bool {
        self.0.is_some_and(|test| test.comparison == Comparison::Equal && test.truth != Truth::Unknown)
    }

    fn summarize(self, right: &mut SideRows, slot: Option<Slot>) -> Result<Summary> {
        let (Some(test), Some(slot)) = (self.0, slot) else {
            return Ok(Summary { has_rows: slot.is_some(), ..Summary::default() });
        };
        let first = right.least_key_from(slot, NULL_KEY)?;
        let has_null = first.as_deref() == Some(NULL_KEY);
        let least = if has_null { right.least_key_from(slot, VALUE_KEYS)? } else { first };
        let has_greater = match &least {
            Some(least) if test.comparison == Comparison::NotEqual => {
                right.least_key_from(slot, &just_after(least))?.is_some()
            }
            _ => false,
        };
        Ok(Summary { has_rows: true, has_null, least, has_greater })
    }

    /// Whether a left row with this sort key has a match among the right rows in `slot`.
    #[inline]
    fn has_match(
        self,
        key: &[u8],
        summary: &Summary,
        right: &mut SideRows,
        slot: Option<Slot>,
    ) -> Result<bool> {
        Ok(self.follows_from(summary, key)
            || (self.looks_up() && key != NULL_KEY && has_key(right, slot, key)?))
    }

    /// Whether the summary alone shows that a left row with this sort key has a match.
    #[inline]
    fn follows_from(self, summary: &Summary, key: &[u8]) -> bool {
        let Some(test) = self.0 else { return summary.has_rows };
        let is_unknown = summary.has_rows && (summary.has_null || key == NULL_KEY);
        let is_true = test.comparison != Comparison::Equal
            && key != NULL_KEY
            && (summary.has_greater || summary.least.as_ref().is_some_and(|least| test.holds(key, least)));
        match test.truth {
            Truth::True => is_true,
            Truth::NotFalse => is_true || is_unknown,
            Truth::Unknown => is_unknown,
        }
    }

    /// The sort keys of the left rows for which two summaries show something else.
    fn changed_spans(self, before: &Summary, after: &Summary) -> Vec<Span> {
        if before == after {
            return Vec::new();
        }
        if self.0.is_none() {
            return vec![Span::default()];
        }
        let bounds = [before, after].into_iter().filter_map(|summary| summary.least.as_deref());
        Span::all_where(bounds, |key| self.follows_from(before, key) != self.follows_from(after, key))
    }
}

fn has_key(right: &mut SideRows, slot: Option<Slot>, key: &[u8]) -> Result<bool> {
    let Some(slot) = slot else { return Ok(false) };
    Ok(right.least_key_from(slot, key)?.is_some_and(|found| found == key))
}

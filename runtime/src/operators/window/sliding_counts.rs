//! `COUNT(DISTINCT ..)` under a `HOP` whose windows overlap by much.
//!
//! Merging a window's slices would cost each window all its values. So each key keeps the values of its latest window, each with
//! the number of slices that have it. A slice is added to those when its first window is complete, and is kept for one window beyond
//! its last, to be taken out again.
//!
//! State: one entry for each key, freed with its last slice. It can be made again from the slices, so a checkpoint may lack it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::WindowShape;
use super::sliced::{SlicedAggregateSpec, Slices};
use crate::Result;
use crate::aggregates::{AccumulatorSet, AggregateFunction, AggregateSpec};
use crate::data::columns::{self, epoch_millis, pack};
use crate::state::{KeyedState, Slot, SlotValues, delegate_to_fields};
use crate::types::TypeKind;

/// With fewer windows than this for each row, merging the slices is as fast.
const LEAST_OVERLAP: i64 = 8;

pub(super) struct SlidingCounts {
    spec: SlicedAggregateSpec,
    start_key: usize,
    /// The positions of the aggregates that it computes.
    pub(super) calls: Vec<usize>,
    /// Its keys are those of the slices, with zeros for the bounds.
    pub(super) windows: KeyedState<Window>,
}

pub(super) struct Window {
    /// The end of the key's latest window. The slices that end by then have been added, and no others.
    ends: Vec<Option<i64>>,
    /// The counted values. A key's number of rows here is that of its slices. An unused `COUNT(*)` stands in the place of each
    /// other aggregate, so that an edit moves the same columns as in the slices.
    accumulators: AccumulatorSet,
}

impl SlotValues for Window {
    delegate_to_fields!(ends; accumulators);
}

/// What happens to some slices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SliceChange {
    /// The slices are in the window at hand. Any that has not been added yet is added.
    Enter,
    /// The slices have left the window, or are about to get late rows. Any that has been added is taken out.
    Leave,
    /// The slices have just got late rows. Any that counts as added is added again.
    Return,
}

impl SlidingCounts {
    /// It is `None` if there is nothing to gain.
    pub(super) fn new(spec: &SlicedAggregateSpec, start_key: usize, route: &[usize]) -> Result<Option<Self>> {
        let mut aggregation = spec.aggregation.clone();
        let is_own = |call: &AggregateSpec| call.distinct && call.function == AggregateFunction::Count;
        let calls = aggregation.aggregates.iter().positions(is_own).collect_vec();
        let overlaps =
            matches!(spec.shape, WindowShape::Hop { slide, size } if size / slide >= LEAST_OVERLAP);
        if calls.is_empty() || !overlaps {
            return Ok(None);
        }
        for call in aggregation.aggregates.iter_mut().filter(|call| !is_own(call)) {
            *call = AggregateSpec {
                function: AggregateFunction::Count,
                args: Vec::new(),
                filter: None,
                distinct: false,
                result: TypeKind::BigInt.not_null(),
            };
        }
        let accumulators = aggregation.accumulators(true);
        let windows = KeyedState::new(&aggregation.input, &aggregation.keys, move || {
            Ok(Window { ends: Vec::new(), accumulators: accumulators()? })
        })?;
        Ok(Some(Self { spec: spec.clone(), start_key, calls, windows: windows.routed_by(route.to_vec()) }))
    }

    pub(super) fn apply(
        &mut self,
        change: SliceChange,
        slices: &mut KeyedState<Slices>,
        slots: &[Slot],
    ) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let keys = slices.decode_keys(slots)?;
        let starts = epoch_millis(&keys[self.start_key])?;
        let keys = self.spec.with_bounds(keys, 0, 0)?;
        let mut chosen = Vec::new();
        self.windows.for_each_load(&keys, slots.len(), |windows, keys, rows| {
            for (index, row) in rows.enumerate() {
                let end = windows.find(keys.get(index)).and_then(|slot| windows.values.ends[slot as usize]);
                let is_added = end.is_some_and(|end| starts.value(row) < end);
                chosen.extend((is_added != (change == SliceChange::Enter)).then_some(row as u32));
            }
            Ok(())
        })?;
        let sign = if change == SliceChange::Leave { -1 } else { 1 };
        let slots = chosen.iter().map(|&row| slots[row as usize]).collect_vec();
        let keys = take_arrays(&keys, &UInt32Array::from(chosen), None)?;
        let has_shed = slices.has_shed();
        for (row, &slot) in (0..).zip(&slots).filter(|_| has_shed) {
            slices.export_shed(slot, |states| {
                let keys = take_arrays(&keys, &UInt32Array::from_value(row, states[0].len()), None)?;
                let values = self.calls.iter().map(|&call| states[Slices::FIRST_CALL + call].clone());
                self.count(&keys, &values.collect_vec(), sign, 0)
            })?;
        }
        self.count(&keys, &slices.values.accumulators.export_calls(&slots, &self.calls)?[1..], sign, sign)
    }

    /// The counts of the window that ends at `end`, for each of `len` `keys`. All its slices have been added.
    pub(super) fn evaluate(&mut self, keys: &[ArrayRef], len: usize, end: i64) -> Result<Vec<ArrayRef>> {
        let mut counts = vec![Vec::with_capacity(len); self.calls.len()];
        let keys = self.spec.with_bounds(keys.to_vec(), 0, 0)?;
        self.windows.for_each_load(&keys, len, |windows, keys, rows| {
            let slots = (0..rows.len()).map(|index| windows.find_or_insert(keys.get(index)).0).collect_vec();
            for &slot in &slots {
                // An earlier window comes again if the clock has been set back.
                windows.values.ends[slot as usize] = windows.values.ends[slot as usize].max(Some(end));
            }
            let values = windows.values.accumulators.evaluate(&slots)?;
            for (counts, &call) in counts.iter_mut().zip(&self.calls) {
                counts.extend_from_slice(values[call].as_primitive::<Int64Type>().values());
            }
            Ok(())
        })?;
        Ok(counts.into_iter().map(|counts| Arc::new(Int64Array::from(counts)) as _).collect())
    }

    /// Adds `sign` to the number of each of the exported `values`, and `slices` to that of each key's slices.
    fn count(&mut self, keys: &[ArrayRef], values: &[ArrayRef], sign: i64, slices: i64) -> Result<()> {
        let len = values[0].len();
        let constant = |number: i64| Arc::new(Int64Array::from_value(number, len)) as ArrayRef;
        let mut states = vec![constant(0); 1 + self.spec.aggregation.aggregates.len()];
        states[0] = constant(slices);
        for (&call, values) in self.calls.iter().zip(values) {
            states[1 + call] = weighted(values.as_list(), sign, self.spec.aggregation.retracts)?;
        }
        self.windows.for_each_load(keys, len, |windows, keys, rows| {
            let slots = (0..rows.len()).map(|index| windows.find_or_insert(keys.get(index)).0).collect_vec();
            windows.values.accumulators.import(&slots, &columns::slices(&states, rows))?;
            for slot in slots.into_iter().unique().filter(|_| slices < 0) {
                if windows.values.accumulators.row_counts[slot as usize] == 0 {
                    windows.remove(slot);
                }
            }
            Ok(())
        })
    }
}

/// The exported values of a `DISTINCT`, with their counts times `sign`. Unless the input `retracts`, a slice's counts are not
/// exact, so each value counts once.
fn weighted(lists: &ListArray, sign: i64, retracts: bool) -> Result<ArrayRef> {
    let (field, offsets, entries, nulls) = lists.clone().into_parts();
    let mut columns = entries.as_struct().columns().to_vec();
    let counts = columns[0]
        .as_primitive::<Int64Type>()
        .unary::<_, Int64Type>(|count| sign * if retracts { count } else { 1 });
    columns[0] = Arc::new(counts);
    Ok(Arc::new(ListArray::try_new(field, offsets, pack(columns, entries.len())?, nulls)?))
}

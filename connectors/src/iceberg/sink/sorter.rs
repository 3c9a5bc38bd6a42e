//! Sorting the changes of one checkpoint by their partitions and keys, in bounded memory.
//!
//! What does not fit is sorted and spilled as a run, and the runs are merged at the end. Changes with equal sort keys keep their
//! order. If that key is a row's key, they become one change at each step.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, UInt32Array};
use arrow::compute::{concat_batches, interleave, take_arrays};
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::connector::CancelToken;

use super::runs::{Changes, Effect, Run, RunWriter};

/// So many runs of one level are merged into one of the next, which bounds the open files and the batches in memory.
const RUNS_PER_LEVEL: usize = 32;
const MOST_ROWS_IN_BATCH: usize = 8192;
/// A batch is about this part of the sorter's memory.
const BATCHES_IN_MEMORY: usize = 4 * RUNS_PER_LEVEL;

type Output<'a> = &'a mut dyn FnMut(Changes) -> Result<()>;

pub(super) struct Sorter {
    schema: SchemaRef,
    /// Whether equal sort keys are of one row.
    merges_equal_keys: bool,
    memory: usize,
    folder: PathBuf,
    cancel: CancelToken,
    unsorted: Vec<Changes>,
    unsorted_bytes: usize,
    /// Each with its level. The oldest comes first.
    runs: Vec<(usize, Run)>,
    /// The rows in a sorted batch, which follows from the size of the latest rows.
    batch_size: usize,
}

/// A place in a run, during a merge.
struct Cursor {
    run: Run,
    /// The place of its batch among those that the merge holds.
    batch: usize,
    row: usize,
}

impl Sorter {
    pub(super) fn new(
        rows: &Schema,
        merges_equal_keys: bool,
        memory: usize,
        folder: &Path,
        cancel: &CancelToken,
    ) -> Self {
        Self {
            schema: Changes::schema(rows),
            merges_equal_keys,
            memory,
            folder: folder.to_owned(),
            cancel: cancel.clone(),
            unsorted: Vec::new(),
            unsorted_bytes: 0,
            runs: Vec::new(),
            batch_size: MOST_ROWS_IN_BATCH,
        }
    }

    pub(super) fn push(
        &mut self,
        mut columns: Vec<ArrayRef>,
        keys: BinaryArray,
        effects: Vec<Effect>,
    ) -> Result<()> {
        columns.push(Arc::new(keys));
        let changes = Changes::new(&self.schema, columns, &effects)?;
        self.unsorted_bytes += changes.batch.get_array_memory_size() + changes.len() * size_of::<SortEntry>();
        self.unsorted.push(changes);
        if self.unsorted_bytes < self.memory { Ok(()) } else { self.spill() }
    }

    /// Gives all changes so far to `output` in their order, and forgets them.
    pub(super) fn drain(&mut self, output: Output<'_>) -> Result<()> {
        if self.runs.is_empty() {
            return self.sort(output);
        }
        self.spill()?;
        let runs = std::mem::take(&mut self.runs);
        self.merge(runs, output)
    }

    fn spill(&mut self) -> Result<()> {
        let mut run = RunWriter::new(&self.schema, &self.folder)?;
        self.sort(&mut |changes| run.write(&changes))?;
        self.runs.push((0, run.finish()?));
        while let Some(first) = self.runs.len().checked_sub(RUNS_PER_LEVEL)
            && self.runs[first..].iter().map(|(level, _)| level).all_equal()
        {
            let level = self.runs[first].0 + 1;
            let mut merged = RunWriter::new(&self.schema, &self.folder)?;
            let runs = self.runs.split_off(first);
            self.merge(runs, &mut |changes| merged.write(&changes))?;
            self.runs.push((level, merged.finish()?));
        }
        Ok(())
    }

    fn sort(&mut self, output: Output<'_>) -> Result<()> {
        if self.unsorted.is_empty() {
            return Ok(());
        }
        let all =
            Changes::of(concat_batches(&self.schema, self.unsorted.iter().map(|changes| &changes.batch))?);
        self.unsorted.clear();
        self.unsorted_bytes = 0;
        let row_size = all.batch.get_array_memory_size().div_ceil(all.len());
        self.batch_size = (self.memory / BATCHES_IN_MEMORY / row_size).clamp(1, MOST_ROWS_IN_BATCH);

        let mut order = (0..all.len() as u32).map(|row| SortEntry::new(&all.keys, row)).collect_vec();
        let by_key = |a: &SortEntry, b: &SortEntry| {
            a.head.cmp(&b.head).then_with(|| a.tail(&all.keys).cmp(b.tail(&all.keys)))
        };
        order.sort_unstable_by(|a, b| by_key(a, b).then(a.row.cmp(&b.row)));

        let keys = order.chunk_by(|a, b| self.merges_equal_keys && by_key(a, b).is_eq());
        let last_changes = keys.map(|changes| {
            let effect = changes.iter().map(|change| all.effect(change.row as usize)).reduce(Effect::then);
            (changes[changes.len() - 1].row, effect.unwrap_or(Effect::INSERT))
        });
        let with_keys = &all.batch.columns()[..all.batch.num_columns() - 1];
        for batch in &last_changes.chunks(self.batch_size) {
            self.cancel.check()?;
            let (rows, effects): (Vec<u32>, Vec<Effect>) = batch.unzip();
            output(Changes::new(
                &self.schema,
                take_arrays(with_keys, &UInt32Array::from(rows), None)?,
                &effects,
            )?)?;
        }
        Ok(())
    }

    fn merge(&self, runs: Vec<(usize, Run)>, output: Output<'_>) -> Result<()> {
        let mut held = Vec::new();
        let mut cursors = Vec::new();
        // Each cursor's next key, and its place. Of equal keys, that of the older run comes first.
        let mut heap = BinaryHeap::new();
        for (_, mut run) in runs {
            let Some(first) = run.next()? else { continue };
            heap.push(Reverse((first.keys.value(0).to_vec(), cursors.len())));
            cursors.push(Cursor { run, batch: held.len(), row: 0 });
            held.push(first);
        }
        let mut picked: Vec<(usize, usize)> = Vec::new();
        let mut effects: Vec<Effect> = Vec::new();
        while let Some(mut top) = heap.peek_mut() {
            let Reverse((key, place)) = &mut *top;
            let is_same_row = |&(batch, row): &(usize, usize)| {
                self.merges_equal_keys && held[batch].keys.value(row) == *key
            };
            let mut earlier = None;
            if picked.last().is_some_and(is_same_row) {
                picked.pop();
                earlier = effects.pop();
            } else if picked.len() >= self.batch_size || held.len() > 2 * cursors.len() {
                output(self.gather(&held, &std::mem::take(&mut picked), &std::mem::take(&mut effects))?)?;
                held = cursors.iter().map(|cursor| held[cursor.batch].clone()).collect();
                cursors.iter_mut().enumerate().for_each(|(batch, cursor)| cursor.batch = batch);
            }
            let cursor = &mut cursors[*place];
            let effect = held[cursor.batch].effect(cursor.row);
            picked.push((cursor.batch, cursor.row));
            effects.push(earlier.map_or(effect, |earlier| earlier.then(effect)));

            cursor.row += 1;
            if cursor.row == held[cursor.batch].len() {
                let Some(next) = cursor.run.next()? else {
                    PeekMut::pop(top);
                    continue;
                };
                cursor.batch = held.len();
                cursor.row = 0;
                held.push(next);
            }
            key.clear();
            key.extend_from_slice(held[cursor.batch].keys.value(cursor.row));
        }
        if picked.is_empty() { Ok(()) } else { output(self.gather(&held, &picked, &effects)?) }
    }

    /// The `picked` rows of the `held` batches.
    fn gather(&self, held: &[Changes], picked: &[(usize, usize)], effects: &[Effect]) -> Result<Changes> {
        self.cancel.check()?;
        let column = |index: usize| {
            let parts: Vec<&dyn Array> =
                held.iter().map(|changes| changes.batch.column(index).as_ref()).collect();
            interleave(&parts, picked)
        };
        Changes::new(&self.schema, (0..self.schema.fields().len() - 1).map(column).try_collect()?, effects)
    }
}

/// A row with the first bytes of its sort key, which are all that most comparisons need.
struct SortEntry {
    head: [u64; 2],
    row: u32,
    is_longer: bool,
}

impl SortEntry {
    const HEAD_SIZE: usize = 16;

    /// No sort key is the start of another, so the zeros after a short one change no order.
    fn new(keys: &BinaryArray, row: u32) -> Self {
        let key = keys.value(row as usize);
        let mut head = [0; Self::HEAD_SIZE];
        let len = key.len().min(Self::HEAD_SIZE);
        head[..len].copy_from_slice(&key[..len]);
        let head = u128::from_be_bytes(head);
        Self { head: [(head >> 64) as u64, head as u64], row, is_longer: key.len() > len }
    }

    fn tail<'a>(&self, keys: &'a BinaryArray) -> &'a [u8] {
        if self.is_longer { &keys.value(self.row as usize)[Self::HEAD_SIZE..] } else { &[] }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int32Array};
    use arrow::datatypes::{DataType, Field, Int32Type};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The key, the number of its row, and the effect of each change that comes out.
    fn sorted(changes: &[(u8, Effect)], merges: bool, memory: usize) -> Vec<(u8, i32, Effect)> {
        let rows = Schema::new(vec![Field::new("number", DataType::Int32, true)]);
        let mut sorter = Sorter::new(&rows, merges, memory, &std::env::temp_dir(), &CancelToken::default());
        for batch in &changes.iter().zip(0..).chunks(3) {
            let (changes, numbers): (Vec<(u8, Effect)>, Vec<i32>) = batch.unzip();
            // Keys differ both within their heads and beyond.
            let keys = changes.iter().map(|(key, _)| [[key / 8; 17].as_slice(), &[*key]].concat());
            let effects = changes.iter().map(|(_, effect)| *effect).collect();
            sorter
                .push(vec![Arc::new(Int32Array::from(numbers))], BinaryArray::from_iter_values(keys), effects)
                .unwrap();
        }
        let mut out = Vec::new();
        let mut add = |changes: Changes| {
            let numbers = changes.columns()[0].as_primitive::<Int32Type>();
            out.extend(
                (0..changes.len())
                    .map(|row| (changes.keys.value(row)[17], numbers.value(row), changes.effect(row))),
            );
            Ok(())
        };
        sorter.drain(&mut add).unwrap();
        sorter.drain(&mut |_| panic!("the changes came twice")).unwrap();
        out
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_order_and_the_effects_do_not_depend_on_memory(
            changes in prop::collection::vec((0..40_u8, prop::sample::select(vec![Effect::INSERT, Effect::REPLACE, Effect::DELETE])), 0..400),
            merges: bool,
            memory in prop::sample::select(vec![1, 20_000, 1 << 20]),
        ) {
            let in_order = changes.iter().zip(0..).map(|((key, effect), number)| (*key, number, *effect)).sorted_by_key(|change| change.0);
            let expected = in_order.coalesce(|a, b| match merges && a.0 == b.0 {
                true => Ok((b.0, b.1, a.2.then(b.2))),
                false => Err((a, b)),
            });
            prop_assert_eq!(sorted(&changes, merges, memory), expected.collect_vec());
        }
    }
}

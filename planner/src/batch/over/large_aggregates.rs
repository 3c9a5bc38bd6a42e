//! The aggregates of `OVER` on a partition that is on disk.
//!
//! Where it can, one accumulator follows the frames, with a cursor at the rows that enter them and one at those that
//! leave. Frames that reach to the partition's end are followed from its last row, so that no row leaves. Any other
//! function aggregates each frame afresh, as it does in memory.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::UInt64Type;
use datafusion_execution::memory_pool::MemoryReservation;
use futures::executor::block_on;
use futures::{StreamExt, stream};
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::internal::aggregates::{BatchAggregate, GroupStates};
use tamias_runtime::internal::data::used_bytes;

use super::large::{Column, LargePartition};
use crate::batch::aggregate::{GROWTH, GroupPiece, NamedAggregate, aggregate_large_group};
use crate::batch::spill::{RowReader, StoredRows};
use crate::logical::Bound;

type Frames<'a> = Peekable<Box<dyn Iterator<Item = Result<Range<usize>>> + 'a>>;

impl LargePartition<'_> {
    pub(super) fn aggregated<'p>(
        &'p self,
        bounds: [Bound; 2],
        call: &'p NamedAggregate,
    ) -> Result<Column<'p>> {
        let frames = peekable(self.frames(bounds));
        let aggregate = &call.aggregate;
        match bounds {
            // These frames do not overlap unless they are equal.
            [Bound::Unbounded, Bound::Unbounded] | [Bound::Peers, Bound::Peers] => {
                let reader = RowReader::new(&self.rows);
                Ok(Afresh { partition: self.clone(), call: call.clone(), reader, last: None }.column(frames))
            }
            [Bound::Unbounded, _] if aggregate.can_run() => self.running(frames, call, Direction::Growing),
            [_, Bound::Unbounded] if aggregate.can_run() => self.backwards(frames, call),
            _ if aggregate.retracts_exactly() => self.running(frames, call, Direction::Sliding),
            _ => self.afresh(frames, call),
        }
    }

    fn running<'p>(
        &'p self,
        mut frames: Frames<'p>,
        call: &'p NamedAggregate,
        direction: Direction,
    ) -> Result<Column<'p>> {
        let mut follower = Follower::new(self, call, direction)?;
        let step = self.step;
        Ok(Box::new(std::iter::from_fn(move || {
            let is_near = |taken: &[Range<usize>], next: &Range<usize>| {
                taken.len() < step && next.start - taken[0].start <= step && next.end - taken[0].end <= step
            };
            Some(take_frames(&mut frames, is_near)?.and_then(|frames| follower.values(&frames)))
        })))
    }

    /// Follows frames that all end with the partition, from the last. Their starts and their values wait on disk.
    fn backwards<'p>(&'p self, frames: Frames<'p>, call: &'p NamedAggregate) -> Result<Column<'p>> {
        let len = self.rows.len();
        let starts = frames.map_ok(|frame| frame.start as u64).batching(|starts| {
            let starts: Result<UInt64Array> =
                starts.take(self.step).collect::<Result<Vec<_>>>().map(Into::into);
            starts.map(|starts| (!starts.is_empty()).then(|| Arc::new(starts) as ArrayRef)).transpose()
        });
        let mirrored = self.reversed(starts)?.map_ok(move |starts| {
            starts
                .as_primitive::<UInt64Type>()
                .values()
                .iter()
                .map(|&start| 0..len - start as usize)
                .collect_vec()
        });
        self.reversed(self.running(peekable(mirrored.flatten_ok()), call, Direction::Backwards)?)
    }

    /// Writes a value for each row to disk, and reads those from the last to the first.
    fn reversed(&self, pieces: impl Iterator<Item = Result<ArrayRef>>) -> Result<Column<'static>> {
        let mut values = StoredRows::new(self.workspace);
        for piece in pieces {
            values.push(RecordBatch::try_from_iter_with_nullable([("value", piece?, true)])?)?;
        }
        let mut reader = RowReader::new(&Arc::new(values)).reversed(true);
        Ok(Box::new(self.steps(0..self.rows.len()).map(move |rows| Ok(reader.read(rows)?.column(0).clone()))))
    }

    /// Aggregates frames that overlap. They read each row many times, so they read a copy of only the call's operands.
    fn afresh<'p>(&'p self, frames: Frames<'p>, call: &NamedAggregate) -> Result<Column<'p>> {
        let partition = self.projected(call.aggregate.operands())?;
        let call = NamedAggregate { aggregate: call.aggregate.on_operands(), text: call.text.clone() };
        let reader = RowReader::new(&partition.rows).keeping();
        Ok(Afresh { partition, call, reader, last: None }.column(frames))
    }
}

fn peekable<'a>(frames: impl Iterator<Item = Result<Range<usize>>> + 'a) -> Frames<'a> {
    (Box::new(frames) as Box<dyn Iterator<Item = _>>).peekable()
}

/// The next frame, and those after it for as long as `belongs` says that each goes with the ones before.
fn take_frames(
    frames: &mut Frames<'_>,
    mut belongs: impl FnMut(&[Range<usize>], &Range<usize>) -> bool,
) -> Option<Result<Vec<Range<usize>>>> {
    Some(frames.next()?.map(|first| {
        let mut taken = vec![first];
        while let Some(Ok(next)) =
            frames.next_if(|next| next.as_ref().is_ok_and(|next| belongs(&taken, next)))
        {
            taken.push(next);
        }
        taken
    }))
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    /// Rows only enter the frames.
    Growing,
    /// Rows enter and leave.
    Sliding,
    /// Rows only enter, and are counted from the partition's last.
    Backwards,
}

/// An accumulator that holds one frame at a time.
struct Follower<'p> {
    partition: &'p LargePartition<'p>,
    call: &'p NamedAggregate,
    aggregate: BatchAggregate,
    retracts: bool,
    state: GroupStates,
    frame: Range<usize>,
    entering: RowReader,
    leaving: RowReader,
    reservation: MemoryReservation,
}

impl<'p> Follower<'p> {
    fn new(
        partition: &'p LargePartition<'p>,
        call: &'p NamedAggregate,
        direction: Direction,
    ) -> Result<Self> {
        let is_reversed = direction == Direction::Backwards;
        let retracts = direction == Direction::Sliding;
        let aggregate = if is_reversed { call.aggregate.mirrored() } else { call.aggregate.clone() };
        Ok(Self {
            partition,
            call,
            state: aggregate.frame(retracts)?,
            aggregate,
            retracts,
            frame: 0..0,
            entering: RowReader::new(&partition.rows).reversed(is_reversed),
            leaving: RowReader::new(&partition.rows),
            reservation: partition.workspace.unspillable(),
        })
    }

    /// The value of each of `frames`, whose starts lie close together, as do their ends.
    fn values(&mut self, frames: &[Range<usize>]) -> Result<ArrayRef> {
        let first = &frames[0];
        let last = &frames[frames.len() - 1];
        self.move_to(first)?;
        let entering = self.call.aggregate.operands_of(&self.entering.read(first.end..last.end)?);
        let leaving = self.call.aggregate.operands_of(&self.leaving.read(first.start..last.start)?);
        let values = self.state.along(frames, &entering, &leaving)?;
        self.frame = last.clone();
        self.reserve()?;
        Ok(values)
    }

    fn move_to(&mut self, frame: &Range<usize>) -> Result<()> {
        if frame.start >= self.frame.end {
            self.state = self.aggregate.frame(self.retracts)?;
            self.frame = frame.start..frame.start;
        }
        for rows in self.partition.steps(self.frame.start..frame.start) {
            self.state
                .retract(&self.call.aggregate.operands_of(&self.leaving.read(rows.clone())?), rows.len())?;
        }
        for rows in self.partition.steps(self.frame.end..frame.end) {
            self.state.update(
                &self.call.aggregate.operands_of(&self.entering.read(rows.clone())?),
                &vec![0; rows.len()],
            )?;
            self.reserve()?;
        }
        Ok(())
    }

    fn reserve(&self) -> Result<()> {
        self.partition.workspace.require(
            &self.reservation,
            self.state.memory_size() * GROWTH,
            &self.call.text,
        )
    }
}

/// Aggregates each distinct frame by itself.
struct Afresh<'p> {
    partition: LargePartition<'p>,
    call: NamedAggregate,
    reader: RowReader,
    /// The last frame that was too large to read at once, and its value.
    last: Option<(Range<usize>, ArrayRef)>,
}

impl<'p> Afresh<'p> {
    fn column(mut self, mut frames: Frames<'p>) -> Column<'p> {
        Box::new(std::iter::from_fn(move || self.next_values(&mut frames)))
    }

    fn next_values(&mut self, frames: &mut Frames<'_>) -> Option<Result<ArrayRef>> {
        let step = self.partition.step;
        let first = match frames.peek()? {
            Ok(first) => first.clone(),
            Err(error) => return Some(Err(error.clone())),
        };
        self.reader.release_before(first.start);
        if first.len() > step {
            return self
                .of_large(first)
                .map_or_else(|error| Some(Err(error)), |value| self.repeated(&value, frames));
        }
        // A result may be as large as its frame, so the frames are bounded by the sum of their lengths too.
        let mut total = first.len();
        let grows = self.call.aggregate.result_grows();
        let is_near = |taken: &[Range<usize>], next: &Range<usize>| {
            total += next.len();
            taken.len() < step && next.end - first.start <= 2 * step && (!grows || total <= step)
        };
        Some(take_frames(frames, is_near)?.and_then(|frames| self.of_small(&frames)))
    }

    fn of_small(&mut self, frames: &[Range<usize>]) -> Result<ArrayRef> {
        let start = frames[0].start;
        let rows = self.reader.read(start..frames[frames.len() - 1].end)?;
        let frames = frames.iter().map(|frame| frame.start - start..frame.end - start).collect_vec();
        self.call.aggregate.one_by_one(&rows, &frames, &self.partition.workspace.job.cancel)
    }

    /// `value` for the next frame, and for as many equal frames after it as make a batch.
    fn repeated(&self, value: &ArrayRef, frames: &mut Frames<'_>) -> Option<Result<ArrayRef>> {
        let most = self.partition.workspace.rows_per_batch(used_bytes(value));
        let equal = take_frames(frames, |taken, next| taken.len() < most && *next == taken[0])?;
        Some(equal.and_then(|equal| Ok(take(value, &UInt32Array::from_value(0, equal.len()), None)?)))
    }

    fn of_large(&mut self, frame: Range<usize>) -> Result<ArrayRef> {
        if let Some((last, value)) = &self.last
            && *last == frame
        {
            return Ok(value.clone());
        }
        let value = match self.in_memory(&frame)? {
            Some(value) => value,
            None => self.on_disk(&frame)?,
        };
        self.last = Some((frame, value.clone()));
        Ok(value)
    }

    /// The value of `frame`, unless its state is refused memory.
    fn in_memory(&mut self, frame: &Range<usize>) -> Result<Option<ArrayRef>> {
        let reservation = self.partition.workspace.spillable();
        let mut state = self.call.aggregate.groups()?;
        state.grow(1);
        for rows in self.partition.steps(frame.clone()) {
            self.partition.workspace.job.cancel.check()?;
            state.update(
                &self.call.aggregate.operands_of(&self.reader.read(rows.clone())?),
                &vec![0; rows.len()],
            )?;
            if reservation.try_resize(state.memory_size() * GROWTH).is_err() {
                return Ok(None);
            }
        }
        state.take_values(1).map(Some)
    }

    fn on_disk(&self, frame: &Range<usize>) -> Result<ArrayRef> {
        let mut reader = RowReader::new(&self.partition.rows);
        let call = self.call.clone();
        let piece = move |rows: Range<usize>| {
            Ok(GroupPiece::Rows(call.aggregate.operands_of(&reader.read(rows.clone())?), rows.len()))
        };
        let pieces = stream::iter(self.partition.steps(frame.clone())).map(piece).boxed();
        block_on(aggregate_large_group(&self.call, pieces, self.partition.workspace))
    }
}

//! Appends `window_start`, `window_end` and `window_time` to each row, once for each window that it is in.
//! Kinds pass through, and late rows too. No state.

use arrow::array::UInt32Array;
use arrow::datatypes::SchemaRef;

use super::{CLOCK_TICK, WindowTime};
use crate::columns::timestamps;
use crate::job::Context;
use crate::operators::{Operator, Side};
use crate::{ChangeBatch, Result};

/// Which windows there are, in milliseconds. All lengths are positive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub enum WindowShape {
    /// Windows of `size`, end to end.
    Tumble {
        /// The length of a window.
        size: i64,
    },
    /// A window of `size` starts every `slide`.
    Hop {
        /// The distance between starts.
        slide: i64,
        /// The length of a window.
        size: i64,
    },
    /// Windows that share a start, and grow by `step` up to `size`.
    Cumulate {
        /// The distance between ends.
        step: i64,
        /// The length of the last window.
        size: i64,
    },
}

impl WindowShape {
    /// Calls `each` with the start and end of every window that holds `time`, earliest first.
    #[inline]
    fn for_each_window(self, time: i64, offset: i64, mut each: impl FnMut(i64, i64)) {
        let floor = |unit: i64| time.saturating_sub(time.wrapping_sub(offset).rem_euclid(unit));
        match self {
            Self::Tumble { size } => each(floor(size), floor(size).saturating_add(size)),
            Self::Hop { slide, size } => {
                let latest = floor(slide);
                let earlier_windows = (size - 1 - (time - latest)).div_euclid(slide);
                let starts = (0..=earlier_windows).rev().map(|back| latest.saturating_sub(back * slide));
                starts.for_each(|start| each(start, start.saturating_add(size)));
            }
            Self::Cumulate { step, size } => {
                let start = floor(size);
                ((time - start) / step + 1..=size / step)
                    .for_each(|steps| each(start, start.saturating_add(steps * step)));
            }
        }
    }
}

/// A windowing table function.
#[derive(Debug, Clone)]
pub struct WindowAssignSpec {
    /// The column that places a row in time. A row with NULL in it is in no window.
    pub time_column: usize,
    /// The kind of time in that column.
    pub time: WindowTime,
    /// The windows.
    pub shape: WindowShape,
    /// How far the windows are shifted from the epoch, in milliseconds.
    pub offset: i64,
    /// The input's columns and the three new ones.
    pub output: SchemaRef,
}

impl WindowAssignSpec {
    fn emit(&self, batch: &ChangeBatch, windows: Windows, ctx: &mut Context<'_>) -> Result<()> {
        let Windows { rows, starts, ends } = windows;
        let is_each_row_once =
            rows.len() == batch.len() && rows.iter().zip(0..).all(|(row, index)| *row == index);
        let batch = if is_each_row_once { batch.clone() } else { batch.take(&UInt32Array::from(rows))? };
        let mut last = (i64::MIN, i64::MIN);
        let last_instant = |&end: &i64| {
            if end != last.0 {
                last = (end, self.time.last_instant(end));
            }
            last.1
        };
        let times: Vec<i64> = ends.iter().map(last_instant).collect();
        let mut columns = batch.rows().columns().to_vec();
        for values in [starts, ends, times] {
            columns.push(timestamps(values, self.output.field(columns.len()).data_type())?);
        }
        ctx.emit(batch.with_columns(self.output.clone(), columns)?)
    }
}

#[derive(Default)]
struct Windows {
    rows: Vec<u32>,
    starts: Vec<i64>,
    ends: Vec<i64>,
}

pub(in crate::operators) struct WindowAssign {
    spec: WindowAssignSpec,
    /// When the clock next ends a window.
    due: i64,
}

impl WindowAssign {
    pub(in crate::operators) fn new(spec: &WindowAssignSpec) -> Self {
        Self { spec: spec.clone(), due: i64::MIN }
    }
}

impl Operator for WindowAssign {
    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.spec.time.closed_by(watermark).map_or(Ok(()), |watermark| ctx.emit_watermark(watermark))
    }

    fn next_timer(&self) -> Option<i64> {
        self.spec.time.is_processing_time.then_some(self.due)
    }

    fn on_timer(&mut self, now: i64, ctx: &mut Context<'_>) -> Result<()> {
        let (WindowAssignSpec { time, shape, offset, .. }, mut next_end) = (&self.spec, None);
        shape.for_each_window(time.zone.to_local(now), *offset, |_, end| _ = next_end.get_or_insert(end));
        self.due =
            next_end.map_or(now + CLOCK_TICK, |end| time.last_instant(end).saturating_add(1)).max(now + 1);
        ctx.emit_watermark(now - 1)
    }

    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let (mut windows, spec) = (Windows::default(), &self.spec);
        for (row, time) in spec.time.of_rows(&batch, spec.time_column, ctx)?.iter().enumerate() {
            let Some(time) = time else { continue };
            // A row may be in thousands of windows, so the output is cut into batches as it grows.
            if windows.rows.len() >= ctx.job().batch_size.max(batch.len()) {
                spec.emit(&batch, std::mem::take(&mut windows), ctx)?;
            }
            spec.shape.for_each_window(spec.time.zone.to_local(time), spec.offset, |start, end| {
                windows.rows.push(row as u32);
                windows.starts.push(start);
                windows.ends.push(end);
            });
        }
        spec.emit(&batch, windows, ctx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows(shape: WindowShape, time: i64, offset: i64) -> Vec<(i64, i64)> {
        let mut windows = Vec::new();
        shape.for_each_window(time, offset, |start, end| windows.push((start, end)));
        windows
    }

    #[test]
    fn a_window_holds_its_start_and_not_its_end() {
        assert_eq!(windows(WindowShape::Tumble { size: 10 }, 10, 0), [(10, 20)]);
        assert_eq!(windows(WindowShape::Tumble { size: 10 }, -1, 3), [(-7, 3)]);
        assert_eq!(windows(WindowShape::Hop { slide: 4, size: 10 }, 10, 0), [(4, 14), (8, 18)]);
        assert_eq!(windows(WindowShape::Hop { slide: 10, size: 4 }, 15, 0), []);
        assert_eq!(windows(WindowShape::Cumulate { step: 5, size: 15 }, 20, 0), [(15, 25), (15, 30)]);
    }
}

//! Appends `window_start`, `window_end` and `window_time` to each row, once for each window that it is in.
//! Kinds pass through, and late rows too. No state.

use arrow::array::{Array, UInt32Array};
use arrow::datatypes::SchemaRef;

use super::{CLOCK_TICK, WindowShape, WindowTime};
use crate::data::columns::timestamps;
use crate::operators::{Context, Operator, Side};
use crate::{ChangeBatch, Result};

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
    /// The one window of each of `times`. It is mostly that of the one before, which spares a division.
    fn tumble(&self, times: &[i64]) -> Windows {
        let mut last = 0..0;
        let bounds = |&time: &i64| {
            let local = self.time.zone.to_local(time);
            if !last.contains(&local) {
                self.shape.for_each_window(local, self.offset, |start, end| last = start..end);
            }
            (last.start, last.end)
        };
        let (starts, ends) = times.iter().map(bounds).unzip();
        Windows { rows: (0..times.len() as u32).collect(), starts, ends }
    }

    fn emit(&self, batch: &ChangeBatch, windows: Windows, ctx: &mut Context<'_>) -> Result<()> {
        let Windows { rows, starts, ends } = windows;
        let is_each_row_once =
            rows.len() == batch.len() && rows.iter().zip(0..).all(|(row, index)| *row == index);
        let batch = if is_each_row_once { batch.clone() } else { batch.take(&UInt32Array::from(rows))? };
        let mut last = (i64::MIN, i64::MIN);
        let window_time = |&end: &i64| {
            if end != last.0 {
                last = (end, self.time.window_time(end));
            }
            last.1
        };
        let times: Vec<i64> = ends.iter().map(window_time).collect();
        let mut columns = batch.rows().columns().to_vec();
        for values in [starts, ends, times] {
            columns.push(timestamps(values, self.output.field(columns.len()).data_type())?);
        }
        let batch = batch.with_columns(self.output.clone(), columns)?;
        if is_each_row_once { ctx.emit(batch) } else { ctx.emit_in_parts(batch) }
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
        let WindowAssignSpec { time, shape, offset, .. } = &self.spec;
        let mut next_end = None;
        shape.for_each_window(time.zone.to_local(now), *offset, |_, end| _ = next_end.get_or_insert(end));
        self.due =
            next_end.map_or(now + CLOCK_TICK, |end| time.last_instant(end).saturating_add(1)).max(now + 1);
        ctx.emit_watermark(now - 1)
    }

    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let mut windows = Windows::default();
        let spec = &self.spec;
        let times = spec.time.of_rows(&batch, spec.time_column, ctx)?;
        if let (WindowShape::Tumble { .. }, 0) = (spec.shape, times.null_count()) {
            return spec.emit(&batch, spec.tumble(times.values()), ctx);
        }
        for (row, time) in times.iter().enumerate() {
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

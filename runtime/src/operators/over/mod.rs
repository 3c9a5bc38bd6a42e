//! `OVER` aggregates: each row, then the values of its frame.

mod by_time;
mod by_value;
mod ordered;

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use by_time::ByTime;
use by_value::ByValue;

use super::{Aggregation, Operator, Side, SortKey, WindowTime};
use crate::operators::Context;
use crate::state::StateVisitor;
use crate::{ChangeBatch, Result};

/// The settings of [`OperatorSpec::Over`](super::OperatorSpec::Over).
#[derive(Debug, Clone)]
pub struct OverSpec {
    /// The partition keys and the aggregates.
    pub aggregation: Aggregation,
    /// The order of a partition's rows.
    pub order: Vec<SortKey>,
    /// What moves time on, if the order is that of one time attribute. Otherwise the frame must be unbounded.
    pub time: Option<WindowTime>,
    /// Which rows a row's aggregates see.
    pub frame: Frame,
    /// The columns by which a retraction finds its row, if no stored row is equal to it.
    pub upsert_key: Option<Vec<usize>>,
    /// The input's columns, then the aggregates.
    pub output: SchemaRef,
    /// How long a key outlives its last row.
    pub state_ttl: Option<Duration>,
}

/// How far back a frame reaches. `None` is to the first row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub enum Frame {
    /// The frame starts this many rows before the current one.
    Rows(Option<i64>),
    /// The frame starts this many milliseconds before the current row. Rows that tie in the order share their frame, unless
    /// the order is the clock's.
    Range(Option<i64>),
}

/// The operator that suits the order.
pub(super) struct Over(Box<dyn Operator>);

impl Over {
    pub(super) fn new(spec: &OverSpec) -> Result<Self> {
        Ok(Self(match spec.time {
            Some(time) => Box::new(ByTime::new(spec, time)?),
            None => Box::new(ByValue::new(spec)?),
        }))
    }
}

impl Operator for Over {
    fn on_batch(&mut self, side: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        self.0.on_batch(side, batch, ctx)
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.0.on_watermark(watermark, ctx)
    }

    fn next_timer(&self) -> Option<i64> {
        self.0.next_timer()
    }

    fn on_timer(&mut self, now: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.0.on_timer(now, ctx)
    }

    fn earliest_result(&mut self) -> Option<i64> {
        self.0.earliest_result()
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        self.0.declare_state(declare);
    }
}

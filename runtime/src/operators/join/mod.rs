//! Joins of two streams by equal keys and any further condition.
//!
//! A regular join takes updating input, and shows a row without a match at once, retracting that when a match
//! comes. Its state is all rows of both sides, freed by their retraction or the TTL.
//!
//! A timed join, of an interval or a window, is insert-only on all sides. It keeps a row until time has passed its
//! last possible match, and only then shows that it had none.
//!
//! Each [`Method`] of finding the matches can go on from the state that listing pairs has left. [`Existence`] keeps less than that,
//! which is safe because a join's condition is part of its identity, and so it is chosen again.

mod appending;
mod cache;
mod comparison;
mod existence;
mod lookup;
mod output;
mod pairs;
mod probe;
mod repeat;
mod side;
mod span;
mod store;
mod temporal;
mod threshold;

use std::sync::Arc;
use std::time::Duration;

pub(super) use appending::AppendingJoin;
use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::datatypes::SchemaRef;
pub use comparison::{ComparisonRole, JoinComparison, Truth};
use datafusion_physical_expr::PhysicalExprRef;
use existence::Existence;
pub(super) use lookup::LookupJoin;
pub use lookup::LookupJoinSpec;
use pairs::Condition;
use probe::Probe;
use repeat::repeat_result;
use side::{MATCHES, NUMBERS, SideRows};
use store::Store;
pub(super) use temporal::TemporalJoin;
pub use temporal::TemporalJoinSpec;
use threshold::Threshold;

use super::late::{count_late, drop_late};
use super::upsert_key::UpsertKeyLookup;
use super::{END_OF_TIME, Operator, Side, WindowTime};
use crate::data::columns::epoch_millis;
use crate::operators::Context;
use crate::state::{
    Access, ByteStrings, Due, KeyedState, Room, RowCodec, SlotValues, StateContext, StateVisitor,
};
use crate::{ChangeBatch, Result, RowKind, record_batch};

/// The settings of [`OperatorSpec::Join`](super::OperatorSpec::Join).
#[derive(Debug, Clone)]
pub struct JoinSpec {
    /// Which rows come out.
    pub kind: JoinKind,
    /// The left input and the right one.
    pub inputs: [JoinInput; 2],
    /// For each key, whether NULL matches NULL.
    pub null_safe: Vec<bool>,
    /// What else a pair must meet, over the columns of the left input and then of the right.
    pub condition: Option<PhysicalExprRef>,
    /// A comparison by which the rows of a join without `timing` are kept in order.
    pub comparison: Option<JoinComparison>,
    /// How time limits the matches, if it does.
    pub timing: Option<JoinTiming>,
    /// The left input's columns; then the right one's, or the mark, or nothing, as `kind` says.
    pub output: SchemaRef,
}

/// One side of a join.
#[derive(Debug, Clone)]
pub struct JoinInput {
    /// The schema of this input.
    pub schema: SchemaRef,
    /// The key columns of this input. They have the same types as the other side's.
    pub keys: Vec<usize>,
    /// Whether this input may hold retractions.
    pub retracts: bool,
    /// The columns by which a retraction finds its row, if no stored row is equal to it.
    pub upsert_key: Option<Vec<usize>>,
    /// Whether an update that changes none of these columns may be left out.
    pub folds_updates: bool,
    /// How long a regular join keeps its rows.
    pub state_ttl: Option<Duration>,
}

/// Which rows a join gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    /// The pairs that match; and of the sides for which it says so, the rows without a match, beside NULLs.
    Pairs {
        /// Whether the rows without a match are kept, for the left side and for the right one.
        is_outer: [bool; 2],
    },
    /// The left rows that have a match.
    Semi,
    /// The left rows that have no match.
    Anti,
    /// Each left row, and whether it has a match. It cannot be timed.
    Mark,
}

/// When a row can match no more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JoinTiming {
    /// For each side, the column that holds a row's time: its time attribute, or its window's end.
    pub columns: [usize; 2],
    /// For an interval join, how far beyond its own time a row of each side can find a match, in milliseconds.
    pub reach: Option<[i64; 2]>,
    /// What moves time on.
    pub time: WindowTime,
}

pub(super) struct Join {
    spec: JoinSpec,
    sides: [KeyedState<SideRows>; 2],
    upsert_keys: [Option<UpsertKeyLookup>; 2],
    method: Method,
}

/// How a join finds the rows that a change bears on.
enum Method {
    Pairs(Option<Condition>),
    Existence(Existence),
    Threshold(Threshold),
}

impl Method {
    fn of(spec: &JoinSpec, right: &SideRows) -> Result<Self> {
        let gives_pairs = matches!(spec.kind, JoinKind::Pairs { .. });
        let has_reach = spec.timing.is_some_and(|timing| timing.reach.is_some());
        let single = spec.comparison.as_ref().filter(|comparison| comparison.operands[0].len() == 1);
        Ok(match single.map(|comparison| (comparison.role, comparison.key_test())) {
            Some((ComparisonRole::Condition, test)) => Self::Existence(Existence(Some(test))),
            Some((ComparisonRole::Threshold { is_right_read }, test)) => {
                Self::Threshold(Threshold::new(spec, test, is_right_read, right)?)
            }
            None if spec.condition.is_none() && !gives_pairs && !has_reach => {
                Self::Existence(Existence(None))
            }
            None => Self::Pairs(Condition::of(spec)?),
        })
    }
}

impl JoinKind {
    /// Whether a row of `side` is a result by itself, when it has a match or when it has none.
    fn shows_alone(self, side: usize, has_match: bool) -> bool {
        match self {
            Self::Pairs { is_outer } => is_outer[side] && !has_match,
            Self::Semi => side == 0 && has_match,
            Self::Anti => side == 0 && !has_match,
            Self::Mark => side == 0,
        }
    }
}

impl Join {
    pub(super) fn new(spec: &JoinSpec) -> Result<Self> {
        let side = |side: Side| {
            let JoinInput { schema, keys, state_ttl, .. } = &spec.inputs[side as usize];
            let ttl = if spec.timing.is_none() { *state_ttl } else { None };
            let spec = spec.clone();
            KeyedState::new(schema, keys, move || SideRows::new(&spec, side)).map(|state| state.with_ttl(ttl))
        };
        let sides = [side(Side::Left)?, side(Side::Right)?];
        Ok(Self {
            method: Method::of(spec, &sides[1].values)?,
            sides,
            upsert_keys: spec
                .inputs
                .each_ref()
                .map(|input| UpsertKeyLookup::new(&input.schema, input.upsert_key.as_ref())),
            spec: spec.clone(),
        })
    }

    /// The batch without its late rows, and for each row the time that its entry gets.
    fn place_in_time(
        &self,
        own: usize,
        batch: ChangeBatch,
        ctx: &Context<'_>,
    ) -> Result<(ChangeBatch, Vec<i64>)> {
        let Some(JoinTiming { columns, reach, time }) = self.spec.timing else {
            let times = vec![ctx.processing_time(); batch.len()];
            return Ok((batch, times));
        };
        let times = epoch_millis(batch.rows().column(columns[own]))?;
        if let Some(reach) = reach {
            if !time.is_processing_time {
                count_late(times.values(), ctx);
            }
            // A row at the watermark's own time may still come, and match.
            return Ok((
                batch,
                times.values().iter().map(|time| time.saturating_add(reach[own]).saturating_add(1)).collect(),
            ));
        }
        let batch = drop_late(batch, |row| time.is_late(times.value(row), ctx), ctx)?;
        let ends = epoch_millis(batch.rows().column(columns[own]))?;
        Ok((batch, ends.values().iter().map(|&end| time.last_instant(end)).collect()))
    }

    /// Frees the rows that can match no more at `time`, and shows those that had no match.
    fn close(&mut self, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        for own in 0..2 {
            let shows = self.spec.kind.shows_alone(own, false);
            let codec = self.sides[own].values.rows.codec.clone();
            let mut unmatched = ByteStrings::default();
            let mut drop_row = |numbers: &[i64; NUMBERS], row: &[u8]| {
                if shows && numbers[MATCHES] == 0 {
                    unmatched.push(row);
                }
                let is_full = unmatched.len() >= ctx.job().batch_size || unmatched.total_len() >= Room::BYTES;
                if is_full { self.spec.emit_unmatched(own, &codec, &mut unmatched, ctx) } else { Ok(()) }
            };
            let state = &mut self.sides[own];
            let mut due = Due::until(time);
            while let Some(slots) = state.take_due(&mut due)? {
                for slot in slots {
                    state.rewrite(slot);
                    match state.values.drop_until(slot, time, &mut drop_row)? {
                        Some(next) => state.set_timer(slot, next),
                        None => state.remove(slot),
                    }
                }
            }
            self.spec.emit_unmatched(own, &codec, &mut unmatched, ctx)?;
        }
        Ok(())
    }
}

impl JoinSpec {
    /// Whether a row of `side` is a result by itself now. A timed join shows that a row has no match only when it can get none.
    #[inline]
    fn shows_now(&self, side: usize, has_match: bool) -> bool {
        self.kind.shows_alone(side, has_match) && (has_match || self.timing.is_none())
    }

    /// Emits rows that have the columns of both sides, and for [`JoinKind::Mark`] the `marks`.
    fn emit(
        &self,
        [mut columns, right]: [Vec<ArrayRef>; 2],
        kinds: Vec<RowKind>,
        marks: Vec<bool>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        match self.kind {
            JoinKind::Pairs { .. } => columns.extend(right),
            JoinKind::Mark => columns.push(Arc::new(BooleanArray::from(marks))),
            JoinKind::Semi | JoinKind::Anti => {}
        }
        ctx.emit_in_parts(ChangeBatch::new(record_batch(self.output.clone(), columns, kinds.len())?, kinds)?)
    }

    /// Emits stored `rows` of the side `own` beside NULLs, and forgets them.
    fn emit_unmatched(
        &self,
        own: usize,
        codec: &RowCodec,
        rows: &mut ByteStrings,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let rows = std::mem::take(rows);
        if rows.len() == 0 {
            return Ok(());
        }
        let other_fields = self.inputs[1 - own].schema.fields();
        let nulls = other_fields.iter().map(|field| new_null_array(field.data_type(), rows.len()));
        let mut sides = [codec.decode(rows.iter())?, nulls.collect()];
        sides.swap(0, own);
        self.emit(sides, vec![RowKind::Insert; rows.len()], Vec::new(), ctx)
    }
}

/// Loads the keys of some first rows of `batch` on both sides, and returns the number of those rows.
fn load_both<V: SlotValues>(
    spec: &JoinSpec,
    sides: &mut [KeyedState<V>; 2],
    own: usize,
    batch: &ChangeBatch,
) -> Result<usize> {
    let keys = Some(&spec.inputs[own].keys[..]);
    match sides[own].load_batch(batch, keys, Access::Append)? {
        len if len < batch.len() => sides[1 - own].load_batch(&batch.slice(0, len), keys, Access::Whole),
        _ => sides[1 - own].load_batch(batch, keys, Access::Whole),
    }
}

impl Operator for Join {
    fn load_state(&mut self, side: Side, batch: &ChangeBatch) -> Result<usize> {
        load_both(&self.spec, &mut self.sides, side as usize, batch)
    }

    fn on_batch(&mut self, side: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let (batch, times) = self.place_in_time(side as usize, batch, ctx)?;
        let own = side as usize;
        let [left, right] = &mut self.sides;
        let (state, other) = if side == Side::Left { (left, right) } else { (right, left) };
        let mut store = Store::new(&self.spec, own, state, self.upsert_keys[own].as_mut(), &batch, &times)?;
        match (&self.method, side) {
            (Method::Pairs(condition), _) => Probe::new(&mut store, other, condition.as_ref())?.run(ctx)?,
            (Method::Existence(existence), Side::Left) => existence.take_left(&mut store, other, ctx)?,
            (Method::Existence(existence), Side::Right) => existence.take_right(&mut store, other, ctx)?,
            (Method::Threshold(threshold), Side::Left) => threshold.take_left(&mut store, other, ctx)?,
            (Method::Threshold(threshold), Side::Right) => threshold.take_right(&mut store, other, ctx)?,
        }
        store.finish(ctx);
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        let Some(JoinTiming { reach, time, .. }) = self.spec.timing else {
            return ctx.emit_watermark(watermark);
        };
        if let Some(time) = time.closed_by(watermark) {
            self.close(time, ctx)?;
        }
        // The rows that are still kept are this far behind, and keep their time attributes when they come out.
        let delay = match reach {
            Some([left, right]) if watermark != END_OF_TIME => left.max(right).max(0).saturating_add(1),
            _ => 0,
        };
        ctx.emit_watermark(watermark.saturating_sub(delay))
    }

    fn next_timer(&self) -> Option<i64> {
        self.spec.timing?.time.clock_timer(self.sides.iter().filter_map(KeyedState::next_timer).min())
    }

    fn on_timer(&mut self, now: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.close(now - 1, ctx)
    }

    fn repeat_result(&mut self, context: &StateContext, ctx: &mut Context<'_>) -> Result<()> {
        repeat_result(&self.spec, &mut self.sides, context, ctx)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        let [left, right] = &mut self.sides;
        declare("left-rows", left);
        declare("right-rows", right);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::Side::Right;
    use crate::operators::harness::{Harness, schema};
    use crate::time::TimeZone;

    const COLUMNS: &str = "k STRING, ts TIMESTAMP";

    fn left_join(timing: Option<JoinTiming>) -> Harness {
        folding_left_join(timing, false)
    }

    fn folding_left_join(timing: Option<JoinTiming>, folds_updates: bool) -> Harness {
        let input = JoinInput {
            schema: schema(COLUMNS),
            keys: vec![0],
            retracts: timing.is_none(),
            upsert_key: None,
            folds_updates,
            state_ttl: (!folds_updates).then_some(Duration::from_secs(60)),
        };
        let kind = JoinKind::Pairs { is_outer: [true, false] };
        let output = schema(&format!("{COLUMNS}, {COLUMNS}"));
        Harness::new(
            COLUMNS,
            OperatorSpec::Join(JoinSpec {
                kind,
                inputs: [input.clone(), input],
                null_safe: vec![false],
                condition: None,
                comparison: None,
                timing,
                output,
            }),
        )
    }

    #[test]
    fn an_update_that_changes_nothing_is_folded_only_if_its_row_is_there() {
        let mut op = folding_left_join(None, true);
        op.push_to(Right, "+I[a, 7]").emits("");
        op.push("-U[a, 1] +U[a, 1]").emits("+U[a, 1, a, 7]");
        op.push("-U[a, 1] +U[a, 1] -U[a, 1] +U[a, 2]").emits("-U[a, 1, a, 7] +U[a, 2, a, 7]");
        op.checkpoint_and_restore();
        op.push_to(Right, "-U[a, 7] +U[a, 7] -D[a, 7]").emits("-D[a, 2, a, 7] +I[a, 2, NULL, NULL]");
    }

    #[test]
    fn padding_comes_and_goes_with_the_matches() {
        let mut op = left_join(None);
        op.push("+I[a, 1] +I[NULL, 2]").emits("+I[a, 1, NULL, NULL] +I[NULL, 2, NULL, NULL]");
        op.push_to(Right, "+I[a, 7] +I[NULL, 8] -D[a, 9]").emits("-D[a, 1, NULL, NULL] +I[a, 1, a, 7]");
        op.checkpoint_and_restore();
        op.push_to(Right, "-D[a, 7]").emits("-D[a, 1, a, 7] +I[a, 1, NULL, NULL]");
        assert_eq!(op.rejects(), ["test found no row for 1 retraction"]);
    }

    #[test]
    fn each_row_expires_by_its_own_age() {
        let mut op = left_join(None);
        op.push_to(Right, "+I[a, 1]").advance_processing_time(Duration::from_secs(40));
        op.push_to(Right, "+I[a, 2]").advance_processing_time(Duration::from_secs(20));
        op.push("+I[a, 0]").emits("+I[a, 0, a, 2]");
        op.advance_processing_time(Duration::from_secs(60));
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn a_timed_join_pads_only_when_time_is_up_and_then_holds_nothing() {
        let time = WindowTime { is_processing_time: false, zone: TimeZone::UTC };
        let mut op = left_join(Some(JoinTiming { columns: [1, 1], reach: Some([10, 0]), time }));
        op.push("+I[a, 1] +I[b, 2]").watermark(11).emits("");
        op.checkpoint_and_restore();
        op.push_to(Right, "+I[a, 11] +I[b, 13]").emits("+I[a, 1, a, 11]");
        op.watermark(14).emits("+I[b, 2, NULL, NULL]");
        assert_eq!(op.state_keys(), 0);
    }
}

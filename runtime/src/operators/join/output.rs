//! The output of a join whose rows come from its state, or on the left also from its input.

use arrow::array::RecordBatch;

use super::store::{OwnRow, Store};
use super::{JoinKind, JoinSpec};
use crate::operators::Context;
use crate::state::{Room, RowCodec, RowOutput};
use crate::{Result, RowKind};

pub(super) struct Output<'a> {
    spec: &'a JoinSpec,
    /// The batch at hand, if it is from the left.
    left_input: Option<&'a RecordBatch>,
    sides: [RowOutput; 2],
    kinds: Vec<RowKind>,
    marks: Vec<bool>,
}

/// What follows the left row in an output row.
#[derive(Clone, Copy)]
pub(super) enum Rest<'a> {
    RightRow(&'a [u8]),
    /// Whether the left row has a match. Only a mark join shows that.
    Mark(bool),
}

impl<'a> Output<'a> {
    pub(super) fn new(store: &Store<'a>) -> Self {
        Self {
            spec: store.spec,
            left_input: (store.own == 0).then(|| store.batch.rows()),
            sides: Default::default(),
            kinds: Vec::new(),
            marks: Vec::new(),
        }
    }

    /// Adds the change of a left input row, which has yet to be [settled](Store::settle).
    #[inline]
    pub(super) fn push_input(
        &mut self,
        store: &Store<'_>,
        row: &OwnRow,
        rest: Rest<'_>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        match row.is_recalled {
            true => self.sides[0].push_stored(store.state.values.rows.member(row.id)),
            false => self.sides[0].push_input(row.index),
        }
        self.push_rest(row.change, rest, ctx)
    }

    /// Adds a change of each of the `copies` of a stored left row.
    #[inline]
    pub(super) fn push_stored(
        &mut self,
        kind: RowKind,
        left: &[u8],
        copies: i64,
        rest: Rest<'_>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        (0..copies).try_for_each(|_| {
            self.sides[0].push_stored(left);
            self.push_rest(kind, rest, ctx)
        })
    }

    pub(super) fn emit(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        if self.kinds.is_empty() {
            return Ok(());
        }
        let codec = |side: usize| RowCodec::unsorted(&self.spec.inputs[side].schema);
        let left = self.sides[0].finish(&codec(0), self.left_input)?;
        let right = match self.spec.kind {
            JoinKind::Pairs { .. } => self.sides[1].finish(&codec(1), None)?,
            JoinKind::Semi | JoinKind::Anti | JoinKind::Mark => Vec::new(),
        };
        self.spec.emit([left, right], std::mem::take(&mut self.kinds), std::mem::take(&mut self.marks), ctx)
    }

    #[inline]
    fn push_rest(&mut self, kind: RowKind, rest: Rest<'_>, ctx: &mut Context<'_>) -> Result<()> {
        self.kinds.push(kind);
        match rest {
            Rest::RightRow(row) => self.sides[1].push_stored(row),
            Rest::Mark(mark) => self.marks.push(mark),
        }
        let bytes = self.sides[0].stored_len() + self.sides[1].stored_len();
        if self.kinds.len() >= ctx.job().batch_size || bytes >= Room::BYTES { self.emit(ctx) } else { Ok(()) }
    }
}

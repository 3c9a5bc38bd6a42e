//! Joins each left row with the version of the right side's row that held at the left row's event time.
//!
//! The right side is upserts by its key, each valid from its own time; a deletion ends a version from the time that
//! it carries. A left row waits for the watermark, and keeps its kind.
//!
//! State: the left rows that wait, and each key's versions from the one at the watermark on.

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use arrow::datatypes::SchemaRef;
use datafusion_physical_expr::PhysicalExprRef;

use crate::data::columns::{epoch_millis, evaluate, is_true};
use crate::operators::late::count_late;
use crate::operators::pending_rows::may_have_pending;
use crate::operators::{Context, Operator, Side};
use crate::state::{
    Access, Due, EntryId, KeyedState, Room, RowBags, RowOrder, RowOutput, Slot, SlotValues, StateVisitor,
    delegate_to_fields,
};
use crate::{ChangeBatch, Result, RowKind, record_batch};

/// The settings of [`OperatorSpec::TemporalJoin`](crate::operators::OperatorSpec::TemporalJoin).
/// Each pair is for the left and the right input.
#[derive(Debug, Clone)]
pub struct TemporalJoinSpec {
    /// The inputs' schemas.
    pub schemas: [SchemaRef; 2],
    /// The key columns of each input. The right side's are its primary key.
    pub keys: [Vec<usize>; 2],
    /// The time attribute of each input.
    pub time_columns: [usize; 2],
    /// Whether a left row without a version is kept, beside NULLs.
    pub is_outer: bool,
    /// All that a pair must meet, over the output's columns.
    pub condition: PhysicalExprRef,
    /// The left input's columns, then the right one's.
    pub output: SchemaRef,
}

pub(in crate::operators) struct TemporalJoin {
    spec: TemporalJoinSpec,
    keys: KeyedState<RowsAndVersions>,
}

/// What the join keeps for each key. The two numbers of each row are its time and its kind.
struct RowsAndVersions {
    /// The left rows that wait for the watermark.
    probes: RowBags<2>,
    /// The right side's rows.
    versions: RowBags<2>,
}

impl SlotValues for RowsAndVersions {
    delegate_to_fields!(probes; versions);
}

impl TemporalJoin {
    pub(in crate::operators) fn new(spec: &TemporalJoinSpec) -> Result<Self> {
        let [left, right] = spec.schemas.clone();
        let values = move || {
            let probes = RowBags::of(&left).overflowing(RowOrder::Time(0));
            Ok(RowsAndVersions { probes, versions: RowBags::of(&right).of_side(Side::Right) })
        };
        Ok(Self { spec: spec.clone(), keys: KeyedState::new(&spec.schemas[0], &spec.keys[0], values)? })
    }

    /// Emits left rows, each with the version that it found.
    fn emit(&self, found: &[(i64, EntryId, Option<EntryId>)], ctx: &mut Context<'_>) -> Result<()> {
        let RowsAndVersions { probes, versions } = &self.keys.values;
        let mut right = RowOutput::default();
        for (.., version) in found {
            match version {
                Some(id) => right.push_stored(versions.member(*id)),
                None => right.push_nulls(),
            }
        }
        let mut columns = probes.codec.decode(found.iter().map(|&(_, id, _)| probes.member(id)))?;
        let left_width = columns.len();
        columns.extend(right.finish(&versions.codec, None)?);
        let kinds = found.iter().map(|&(_, id, _)| RowKind::from_code(probes.value(id)[1])).collect();
        let joined =
            ChangeBatch::new(record_batch(self.spec.output.clone(), columns.clone(), found.len())?, kinds)?;
        let has_version: BooleanBuffer = found.iter().map(|(.., version)| version.is_some()).collect();
        let holds = &is_true(&evaluate(&self.spec.condition, joined.rows())?) & &has_version;
        if !self.spec.is_outer {
            return ctx.emit(joined.filter(&BooleanArray::from(holds))?);
        }
        let fails = BooleanArray::from(!&holds);
        for column in &mut columns[left_width..] {
            *column = nullif(column, &fails)?;
        }
        ctx.emit(joined.with_columns(self.spec.output.clone(), columns)?)
    }

    /// A key's versions by time, and those of one time by arrival.
    fn history(&self, slot: Slot) -> Vec<(i64, EntryId)> {
        let versions = &self.keys.values.versions;
        let mut history: Vec<_> = versions.entries(slot).map(|id| (versions.value(id)[0], id)).collect();
        history.sort_by_key(|&(time, _)| time);
        history
    }

    /// Joins each key's left rows up to its time, and drops the versions that no later row can find.
    fn advance(&mut self, slots: &[(Slot, i64)], ctx: &mut Context<'_>) -> Result<()> {
        let RowsAndVersions { probes, versions } = &self.keys.values;
        let mut found = Vec::new();
        let mut outdated = Vec::new();
        for &(slot, reached) in slots {
            let history = self.history(slot);
            let begun = |time: i64| &history[..history.partition_point(|(from, _)| *from <= time)];
            let in_force =
                |time: i64| begun(time).last().map(|&(_, id)| id).filter(|&id| !self.is_deletion(id));
            let ready = probes.until(slot, reached).map(|id| (probes.value(id)[0], id));
            found.extend(ready.map(|(time, id)| (time, id, in_force(time))));
            outdated
                .extend(begun(reached).iter().map(|&(_, id)| id).filter(|&id| Some(id) != in_force(reached)));
        }
        found.sort_by_key(|&(time, ..)| time);
        let len = |&(_, id, version): &(i64, EntryId, Option<EntryId>)| {
            probes.member(id).len() + version.map_or(0, |id| versions.member(id).len())
        };
        Room::of_rows(ctx.job().batch_size)
            .chunks(&found, len)
            .into_iter()
            .try_for_each(|found| self.emit(found, ctx))?;

        found.into_iter().for_each(|(_, id, _)| self.keys.values.probes.remove(id));
        outdated.into_iter().for_each(|id| self.keys.values.versions.remove(id));
        for &(slot, reached) in slots {
            let RowsAndVersions { probes, versions } = &mut self.keys.values;
            let later_versions =
                versions.entries(slot).map(|id| versions.value(id)[0]).filter(|time| *time > reached);
            match later_versions.chain(probes.earliest_time(slot)).min() {
                Some(next) => self.keys.set_timer(slot, next),
                None if versions.first(slot).is_none() => self.keys.remove(slot),
                None => {}
            }
        }
        Ok(())
    }

    fn is_deletion(&self, version: EntryId) -> bool {
        RowKind::from_code(self.keys.values.versions.value(version)[1]).is_retraction()
    }
}

impl Operator for TemporalJoin {
    fn load_state(&mut self, side: Side, batch: &ChangeBatch) -> Result<usize> {
        self.keys.load_batch(batch, Some(&self.spec.keys[side as usize]), Access::Whole)
    }

    fn on_batch(&mut self, side: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let keys = self.keys.encode_keys_at(&batch, &self.spec.keys[side as usize])?;
        let times = epoch_millis(batch.rows().column(self.spec.time_columns[side as usize]))?;
        if side == Side::Left {
            count_late(times.values(), ctx);
        }
        let encoded = if side == Side::Left { &self.keys.values.probes } else { &self.keys.values.versions }
            .codec
            .encode(batch.rows().columns())?;
        for (row, &time) in times.values().iter().enumerate() {
            let (slot, _) = self.keys.find_or_insert(keys.get(row));
            let rows = if side == Side::Left {
                &mut self.keys.values.probes
            } else {
                &mut self.keys.values.versions
            };
            rows.push_with(slot, encoded.get(row), [time, batch.kind(row) as i64]);
            self.keys.set_timer(slot, time);
        }
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut due = Due::until(watermark);
        while let Some(slots) = self.keys.take_due(&mut due)? {
            let mut room = Room::RECALL;
            // The changes of one row may have different keys, and must stay in order.
            let time = due.reached();
            let recall =
                |slot: Slot| Ok((slot, self.keys.values.probes.recall_until(slot, time, &mut room)?));
            let slots: Vec<(Slot, i64)> = slots.into_iter().map(recall).collect::<Result<_>>()?;
            if slots.iter().any(|&(_, recalled)| recalled < time) {
                due.repeat();
            }
            self.advance(&slots, ctx)?;
        }
        ctx.emit_watermark(watermark)
    }

    fn earliest_result(&mut self) -> Option<i64> {
        self.keys
            .next_timer()
            .filter(|_| may_have_pending(&self.keys.values.probes, self.keys.is_all_in_memory()))
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("rows-and-versions", &mut self.keys);
    }
}

#[cfg(test)]
mod tests {
    use datafusion_physical_expr::expressions::lit;

    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    #[test]
    fn each_row_finds_the_version_of_its_time_until_the_key_is_deleted() {
        let columns = "k STRING, ts TIMESTAMP";
        let schemas = [schema(columns), schema(columns)];
        let output = schema(&format!("{columns}, {columns}"));
        let spec = TemporalJoinSpec {
            schemas,
            keys: [vec![0], vec![0]],
            time_columns: [1, 1],
            is_outer: true,
            condition: lit(true),
            output,
        };
        let mut op = Harness::new(columns, OperatorSpec::TemporalJoin(spec));
        op.push("+I[a, 7] +I[a, 1] +I[a, 12] +I[a, 30]").push_to(Side::Right, "+I[a, 5] +U[a, 10] -D[a, 20]");
        op.watermark(11).emits("+I[a, 1, NULL, NULL] +I[a, 7, a, 5]");
        op.checkpoint_and_restore();
        op.watermark(30).emits("+I[a, 12, a, 10] +I[a, 30, NULL, NULL]");
        assert_eq!(op.state_keys(), 0);

        op.push("+I[a, 31] +I[b, 32] +I[c, 33] +I[d, 34] -U[d, 35] +U[a, 36]").watermark(40).emits_in_order(
            "+I[a, 31, NULL, NULL] +I[b, 32, NULL, NULL] +I[c, 33, NULL, NULL] +I[d, 34, NULL, NULL] \
             -U[d, 35, NULL, NULL] +U[a, 36, NULL, NULL]",
        );
    }
}

//! A source instance's watermark, computed row by row as Flink does and sent batch by batch.
//!
//! Each split's watermark moves after any row that takes it more than the interval beyond where it last
//! moved to, and the reader's is the least of its splits'. So on bounded input, which rows are late is
//! fixed by the data. Sending every move would shred the batches; a batch is cut only before a row that
//! a move could make late.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use arrow::array::Array;
use serde::{Deserialize, Serialize};

use crate::connector::SplitId;
use crate::data::columns::{epoch_millis, evaluate};
use crate::graph::{WatermarkPrecision, WatermarkSpec};
use crate::operators::START_OF_TIME;
use crate::time::millis;
use crate::{ChangeBatch, Error, Result, RowKind};

/// How far one split has taken event time. It is part of the checkpoint format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SplitWatermark {
    /// The greatest watermark that a row has allowed.
    pub(crate) allowed: i64,
    /// Where the split's watermark last moved to.
    pub(crate) moved: Option<i64>,
}

pub(crate) struct WatermarkGenerator {
    spec: WatermarkSpec,
    splits: BTreeMap<SplitId, Split>,
    /// The splits that are not idle, by their watermarks.
    active: BTreeSet<(i64, SplitId)>,
    /// The watermarks that a checkpoint had for the splits that are yet to be added, by name.
    restored: BTreeMap<String, SplitWatermark>,
    /// The last watermark handed out.
    sent: i64,
    /// The value of `sent` at the last [`survey`](Self::survey), and the time when a survey first saw that value. This
    /// outlasts the splits, which may be short files.
    surveyed: Option<(i64, i64)>,
    /// Whether a `-D` may hold nothing but its key, and so no time.
    has_bare_deletes: bool,
}

struct Split {
    name: Option<String>,
    /// The greatest watermark that a row has allowed.
    allowed: i64,
    /// Where the split's watermark last moved to.
    moved: Option<i64>,
    last_active: i64,
    is_idle: bool,
    /// Whether it has rows that are yet to be read, so that its silence is the reader's doing.
    is_behind: bool,
    /// The watermark at the last survey, and since when the surveys have seen it.
    surveyed: (i64, i64),
}

/// A split, as the search for what holds a watermark back sees it.
#[derive(Debug, Clone)]
pub(crate) struct SplitState {
    pub(crate) name: Option<String>,
    pub(crate) watermark: i64,
    /// By the clock: when the watermark last moved and when rows last came, or else when the split was added.
    pub(crate) moved_at: i64,
    pub(crate) last_active: i64,
    pub(crate) is_idle: bool,
    pub(crate) is_behind: bool,
    /// When this survey was taken. A reader that is blocked takes no new ones.
    pub(crate) surveyed_at: i64,
}

impl Split {
    fn new(name: Option<String>, now: i64) -> Self {
        // Flink's watermarks start at the epoch, so no row before 1970 is late until time has passed that.
        let surveyed = (START_OF_TIME, now);
        Self { name, allowed: 0, moved: None, last_active: now, is_idle: false, is_behind: false, surveyed }
    }

    fn watermark(&self) -> i64 {
        self.moved.unwrap_or(START_OF_TIME)
    }
}

impl WatermarkGenerator {
    pub(crate) fn new(
        spec: WatermarkSpec,
        restored: BTreeMap<String, SplitWatermark>,
        has_bare_deletes: bool,
    ) -> Self {
        Self {
            spec,
            splits: BTreeMap::new(),
            active: BTreeSet::new(),
            restored,
            sent: START_OF_TIME,
            surveyed: None,
            has_bare_deletes,
        }
    }

    pub(crate) fn add_split(&mut self, id: SplitId, name: String, now: i64) {
        let restored = self.restored.remove(&name);
        let mut split = Split::new(Some(name), now);
        if let Some(SplitWatermark { allowed, moved }) = restored {
            split.allowed = allowed;
            split.moved = moved;
        }
        self.deactivate(id);
        self.active.insert((split.watermark(), id));
        self.splits.insert(id, split);
    }

    pub(crate) fn set_behind(&mut self, id: SplitId, is_behind: bool) {
        self.splits.entry(id).and_modify(|split| split.is_behind = is_behind);
    }

    /// What a checkpoint keeps of the splits that have had rows.
    pub(crate) fn saved(&self) -> BTreeMap<String, SplitWatermark> {
        let saved = |split: &Split| {
            Some((split.name.clone()?, SplitWatermark { allowed: split.allowed, moved: split.moved }))
        };
        self.splits.values().filter(|split| split.allowed > 0).filter_map(saved).collect()
    }

    /// Returns the watermark, if the split was what held it back.
    ///
    /// Its rows are all in, so on input that `follows_clock` its last fraction of an interval counts too.
    pub(crate) fn finish_split(&mut self, id: SplitId, follows_clock: bool) -> Option<i64> {
        self.deactivate(id);
        let split = self.splits.remove(&id)?;
        if follows_clock && split.allowed > 0 && self.active.is_empty() && split.allowed > self.sent {
            self.sent = split.allowed;
            return self.take_new_watermark().or(Some(split.allowed));
        }
        self.take_new_watermark()
    }

    /// Where watermarks go in `batch`: each after that many of its rows.
    pub(crate) fn on_rows(
        &mut self,
        id: SplitId,
        batch: &ChangeBatch,
        now: i64,
    ) -> Result<Vec<(usize, i64)>> {
        self.deactivate(id);
        let ceiling = self.active.first().map_or(i64::MAX, |&(watermark, _)| watermark);
        let split = self.splits.entry(id).or_insert_with(|| Split::new(None, now));
        split.last_active = now;
        split.is_idle = false;

        let times = epoch_millis(batch.rows().column(self.spec.time_column))?;
        let needs_time = |row| !self.has_bare_deletes || batch.kind(row) != RowKind::Delete;
        if times.null_count() > 0 && (0..batch.len()).any(|row| times.is_null(row) && needs_time(row)) {
            let column = batch.rows().schema_ref().field(self.spec.time_column).name();
            let place = split.name.as_ref().map(|name| format!(" of `{name}`")).unwrap_or_default();
            return Err(Error::bad_data(format!("a row{place} has NULL in the rowtime column `{column}`"))
                .help("declare the watermark on a computed column that is never NULL, with COALESCE for instance"));
        }
        let allowed = epoch_millis(&evaluate(&self.spec.expr, batch.rows())?)?;
        let interval = millis(self.spec.interval);
        let mut placed = Vec::new();
        let mut pending = split.watermark().min(ceiling);
        for (row, (&time, allowed)) in times.values().iter().zip(&allowed).enumerate() {
            let must_cut = match self.spec.precision {
                WatermarkPrecision::AfterBatch => false,
                // A row just after the watermark is not late, but it would extend a session that has closed.
                WatermarkPrecision::Lateness => time.saturating_sub(1) <= pending,
                WatermarkPrecision::EveryMove => true,
            };
            if must_cut && pending > self.sent {
                self.sent = pending;
                placed.push((row, pending));
            }
            split.allowed = split.allowed.max(allowed.unwrap_or(START_OF_TIME));
            if split.allowed - split.moved.unwrap_or(0) > interval {
                split.moved = Some(split.allowed);
                pending = split.allowed.min(ceiling);
            }
        }
        self.active.insert((split.watermark(), id));
        placed.extend(self.take_new_watermark().map(|watermark| (batch.len(), watermark)));
        Ok(placed)
    }

    /// How often [`on_tick`](Self::on_tick) is due on unbounded input.
    pub(crate) fn tick_interval(&self) -> Duration {
        self.spec.interval.max(Duration::from_millis(1))
    }

    /// Moves every split's watermark as far as its rows allow, and finds the splits that have gone quiet.
    pub(crate) fn on_tick(&mut self, now: i64) -> Option<i64> {
        for split in self.splits.values_mut() {
            split.moved = Some(split.allowed).filter(|allowed| *allowed > 0);
            split.is_idle = (split.is_idle || !split.is_behind)
                && self.spec.idle_timeout.is_some_and(|timeout| now - split.last_active >= millis(timeout));
        }
        let active = self.splits.iter().filter(|(_, split)| !split.is_idle);
        self.active = active.map(|(&id, split)| (split.watermark(), id)).collect();
        self.take_new_watermark()
    }

    /// Whether the other readers should go on without this one, which last had rows at `last_active`.
    pub(crate) fn is_idle(&self, last_active: i64, now: i64) -> bool {
        self.spec.idle_timeout.is_some_and(|timeout| now - last_active >= millis(timeout))
            && self.splits.values().all(|split| split.is_idle || !split.is_behind)
    }

    /// Hands out no watermark up to `watermark` any more.
    pub(crate) fn skip_to(&mut self, watermark: i64) {
        self.sent = self.sent.max(watermark);
    }

    /// The splits at `now`. A reader that has none, and last had rows at `last_active`, stands for itself.
    pub(crate) fn survey(&mut self, last_active: i64, is_idle: bool, now: i64) -> Vec<SplitState> {
        let (watermark, moved_at) =
            self.surveyed.filter(|(seen, _)| *seen == self.sent).unwrap_or((self.sent, now));
        self.surveyed = Some((watermark, moved_at));
        if self.splits.is_empty() {
            return vec![SplitState {
                name: None,
                watermark,
                moved_at,
                last_active,
                is_idle,
                is_behind: false,
                surveyed_at: now,
            }];
        }
        let state = |split: &mut Split| {
            if split.surveyed.0 != split.watermark() {
                split.surveyed = (split.watermark(), now);
            }
            let Split { last_active, is_idle, is_behind, surveyed: (watermark, moved_at), .. } = *split;
            SplitState {
                name: split.name.clone(),
                watermark,
                moved_at,
                last_active,
                is_idle,
                is_behind,
                surveyed_at: now,
            }
        };
        self.splits.values_mut().map(state).collect()
    }

    /// Takes a split off the active ones, as its watermark is about to change.
    fn deactivate(&mut self, id: SplitId) {
        if let Some(split) = self.splits.get(&id) {
            self.active.remove(&(split.watermark(), id));
        }
    }

    fn take_new_watermark(&mut self) -> Option<i64> {
        let least_active = self.active.first().map(|&(watermark, _)| watermark);
        let watermark = least_active.or_else(|| self.splits.values().map(Split::watermark).max())?;
        (watermark > self.sent).then(|| {
            self.sent = watermark;
            watermark
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion_physical_expr::expressions::Column;

    use super::*;
    use crate::operators::harness::{changelog, schema};

    fn generator(precision: WatermarkPrecision) -> WatermarkGenerator {
        let interval = Duration::from_millis(200);
        let idle_timeout = Some(Duration::from_secs(5));
        WatermarkGenerator::new(
            WatermarkSpec {
                time_column: 0,
                expr: Arc::new(Column::new("ts", 0)),
                interval,
                idle_timeout,
                precision,
            },
            BTreeMap::new(),
            true,
        )
    }

    fn rows(generator: &mut WatermarkGenerator, split: usize, text: &str, now: i64) -> Vec<(usize, i64)> {
        generator.on_rows(SplitId(split), &changelog(&schema("ts TIMESTAMP"), text), now).unwrap()
    }

    #[test]
    fn a_batch_is_cut_only_before_a_row_that_the_watermark_could_make_late() {
        let text = "+I[1000] +I[2000] +I[2100] +I[1500] +I[1600] +I[3000]";
        assert_eq!(rows(&mut generator(WatermarkPrecision::AfterBatch), 0, text, 0), [(6, 3000)]);
        assert_eq!(rows(&mut generator(WatermarkPrecision::Lateness), 0, text, 0), [(3, 2000), (6, 3000)]);
        assert_eq!(
            rows(&mut generator(WatermarkPrecision::EveryMove), 0, text, 0),
            [(1, 1000), (2, 2000), (6, 3000)]
        );
    }

    #[test]
    fn a_split_with_rows_to_come_is_not_idle_and_a_bare_delete_has_no_time() {
        let mut generator = generator(WatermarkPrecision::AfterBatch);
        (0..2).for_each(|split| generator.add_split(SplitId(split), format!("split {split}"), 0));
        generator.set_behind(SplitId(1), true);
        assert_eq!(rows(&mut generator, 0, "+U[9000] -D[NULL]", 4000), []);
        assert_eq!((generator.on_tick(8000), generator.is_idle(0, 8000)), (None, false));
        generator.set_behind(SplitId(1), false);
        assert_eq!((generator.on_tick(8000), generator.is_idle(0, 8000)), (Some(9000), true));
        assert!(generator.on_rows(SplitId(0), &changelog(&schema("ts TIMESTAMP"), "+U[NULL]"), 0).is_err());
    }

    #[test]
    fn the_slowest_split_holds_time_until_it_finishes_or_idles() {
        let mut generator = generator(WatermarkPrecision::Lateness);
        (0..3).for_each(|split| generator.add_split(SplitId(split), format!("split {split}"), 0));
        assert_eq!(rows(&mut generator, 0, "+I[9000]", 4000), []);
        assert_eq!(rows(&mut generator, 1, "+I[2000]", 4000), []);
        assert_eq!(generator.on_tick(4999), None);
        assert_eq!(generator.on_tick(5000), Some(2000));
        assert_eq!(generator.finish_split(SplitId(1), false), Some(9000));
    }
}

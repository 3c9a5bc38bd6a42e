//! Where a source stands in each of its splits. Its instances report what has changed, and one table holds it all.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use itertools::Itertools;
use twox_hash::XxHash3_64;

use super::files::Opener;
use super::metadata::{Checkpoint, SavedNode};
use crate::state::files::{Content, Record, RecordId, Table};
use crate::state::{Segment, StateContext, StateSnapshot};
use crate::{Error, Result};

/// The name of the table. A record's key is the name of a split, and its value is the position there.
const TABLE: &str = "splits";

#[derive(Default)]
pub(crate) struct Positions {
    pub(crate) by_split: Arc<BTreeMap<String, String>>,
    /// The splits whose positions have not been saved, each with whether an earlier one has.
    changed: BTreeMap<String, bool>,
    table: Option<Table>,
}

impl Positions {
    pub(crate) const STATE: &str = "positions";

    pub(crate) fn update(&mut self, positions: impl IntoIterator<Item = (String, String)>) {
        for (split, position) in positions {
            let known = self.by_split.get(&split);
            if known != Some(&position) {
                self.changed.entry(split.clone()).or_insert(known.is_some());
                Arc::make_mut(&mut self.by_split).insert(split, position);
            }
        }
    }

    /// As [`State::save`](crate::state::State::save).
    pub(crate) fn save(&mut self, context: &StateContext, time: i64) -> Result<StateSnapshot> {
        let table = self.table.get_or_insert_with(|| context.table(Content::Keys));
        let changed = std::mem::take(&mut self.changed);
        let record = |(split, &replaces): (&String, &bool)| {
            let (split, position) = self.by_split.get_key_value(split)?;
            let id = RecordId::head(XxHash3_64::oneshot(split.as_bytes()), split.as_bytes());
            Some(Record { id, value: Some(position.as_bytes()), replaces })
        };
        let mut writer = table.writer();
        changed
            .iter()
            .filter_map(record)
            .sorted_by_key(|record| record.id)
            .try_for_each(|record| writer.add(record))?;
        table.add(writer)?;
        let tables = [(TABLE.to_owned(), table.runs())].into();
        Ok(StateSnapshot { time, keys: self.by_split.len() as u64, tables, ..StateSnapshot::default() })
    }

    /// The positions that a source has `saved` in a checkpoint of any format.
    pub(super) fn load<'a>(
        checkpoint: &Checkpoint,
        saved: &'a SavedNode,
        opener: &mut Opener<'a>,
        context: &StateContext,
    ) -> Result<Self> {
        if let Some(state) = saved.states.get(Self::STATE) {
            return Self::restore(&opener.open(state)?, context);
        }
        let mut positions = Self::default();
        checkpoint.read_logs(saved, Self::STATE, |segment| positions.replay(&segment))?;
        Ok(positions)
    }

    fn restore(snapshot: &StateSnapshot, context: &StateContext) -> Result<Self> {
        let mut table = context.table(Content::Keys);
        table.adopt(snapshot.runs(TABLE));
        let mut by_split = BTreeMap::new();
        let mut cursor = table.cursor_at(RecordId::default())?;
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).map_err(|_| no_text());
        while let Some(record) = cursor.record() {
            by_split.insert(text(record.id.key)?, text(record.value.unwrap_or_default())?);
            cursor.advance()?;
        }
        Ok(Self { by_split: Arc::new(by_split), changed: BTreeMap::new(), table: Some(table) })
    }

    /// Applies a segment of a checkpoint of format 1.
    fn replay(&mut self, segment: &Segment) -> Result<()> {
        let [names, positions] =
            [&segment.keys, &segment.values].map(|columns| columns.first()?.as_string_opt::<i64>());
        let (names, positions) = names.zip(positions).ok_or_else(no_text)?;
        self.update(
            names.iter().flatten().map(str::to_owned).zip(positions.iter().flatten().map(str::to_owned)),
        );
        Ok(())
    }
}

fn no_text() -> Error {
    Error::internal("positions that are no text")
}

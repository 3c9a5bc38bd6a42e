//! Folding equality deletes away: each becomes the positions of the rows that it deletes, which every reader can apply.

use std::sync::Arc;

use iceberg::spec::{Operation, TableMetadata};
use itertools::Itertools;
use tamias_runtime::Result;

use super::TaskContext;
use super::rewrite::Rewrite;
use crate::iceberg::files::deletes::FileGroup;
use crate::iceberg::files::writer::FileWriter;
use crate::iceberg::model::data_file::{Content, DataFile};
use crate::iceberg::table::Table;

/// Looking through so many keys takes about a tenth of a second.
const CHEAP_ROWS: i64 = 8_000_000;
/// Looking through so many keys for each delete costs about as much as writing its row did.
const CHEAP_ROWS_PER_DELETE: i64 = 32;

/// Folds all equality deletes that the table has.
pub(super) fn run(table: &mut Table, context: &TaskContext) -> Result<()> {
    table.refresh()?;
    let mut groups = FileGroup::all_of(table.live_files(&context.options.branch)?, &table.state.metadata);
    groups.retain(|group| group.deletes_with(Content::EqualityDeletes).next().is_some());
    if groups.is_empty() {
        return Ok(());
    }
    let added = positions_for(table, &groups, context)?;
    let removed = groups.iter().flat_map(|group| group.deletes_with(Content::EqualityDeletes));
    // Not `replace`: a compaction by Iceberg's own library would not notice the new deletes then, and bring their rows back.
    let rewrite = Rewrite {
        operation: Operation::Delete,
        groups: &groups,
        added,
        removed: removed.map(|entry| entry.file.clone()).unique_by(|file| file.path.clone()).collect(),
    };
    rewrite.commit(table, context).map(drop)
}

/// Whether folding the deletes of `groups` is worth its time at each checkpoint.
pub(crate) fn is_cheap(groups: &[FileGroup], metadata: &TableMetadata) -> bool {
    let deletes: i64 = groups
        .iter()
        .flat_map(|group| group.deletes_with(Content::EqualityDeletes))
        .map(|entry| entry.file.rows)
        .sum();
    let rows: i64 = groups.iter().map(|group| group.rows_to_search(metadata)).sum();
    rows <= CHEAP_ROWS.max(deletes.saturating_mul(CHEAP_ROWS_PER_DELETE))
}

/// Writes the positions of the rows that only the equality deletes of `groups` delete, in one file for each partition that has any.
pub(crate) fn positions_for(
    table: &Table,
    groups: &[FileGroup],
    context: &TaskContext,
) -> Result<Vec<Arc<DataFile>>> {
    let mut files = FileWriter::of_positions(table, &context.options, context.temporary_folder.clone())?;
    for group in groups {
        files.write_positions(group.data.iter().zip(&group.rows_deleted_by_key_alone(table)?))?;
    }
    files.take()
}

//! Rewriting small files, and those with many deleted rows, as fewer and larger ones.
//!
//! A file is merged only with others that together are about as large. So a row is rewritten a few times on its way into a file of
//! the target size, and not at every compaction, and a partition keeps a number of files that grows with the logarithm of its size.

use iceberg::spec::Operation;
use itertools::Itertools;
use tamias_runtime::Result;

use super::TaskContext;
use super::rewrite::Rewrite;
use crate::iceberg::files::deletes::FileGroup;
use crate::iceberg::files::reader::{FileRows, Projection};
use crate::iceberg::files::writer::FileWriter;
use crate::iceberg::model::data_file::{Content, Entry};
use crate::iceberg::options::maintenance::Compaction;
use crate::iceberg::table::Table;

/// A file is small below this part of the target size. Iceberg's own compaction has the same two parts.
const SMALL: f64 = 0.75;
/// A file is rewritten, whatever its size, once this part of its rows is deleted.
const MOSTLY_DELETED: f64 = 0.3;

/// Returns whether it has left work that the next checkpoint should take up.
pub(super) fn run(table: &mut Table, context: &TaskContext, limits: Compaction) -> Result<bool> {
    table.refresh()?;
    let TaskContext { options, temporary_folder, .. } = context;
    let fields = table.state.metadata.current_schema().as_struct().fields();
    let projection = Projection::new(table, fields)?;
    let mut data_files = FileWriter::new(table, options, Content::Data, fields, temporary_folder.clone())?;
    let mut delete_files = FileWriter::of_positions(table, options, temporary_folder.clone())?;
    let small_size = (options.target_file_size as f64 * SMALL) as i64;

    let mut groups = Vec::new();
    let mut removed = Vec::new();
    let mut bytes = 0;
    let mut has_left_some = false;
    for group in FileGroup::all_of(table.live_files(&options.branch)?, &table.state.metadata) {
        let small = small_files(&group.data, small_size, limits.min_input_files);
        if small.is_empty() && !has_many_deletes(&group, limits.min_input_files) {
            continue;
        }
        if bytes > limits.max_bytes {
            has_left_some = true;
            break;
        }
        let deleted = group.deleted_rows(table)?;
        let mut kept = Vec::new();
        // One small file alone would only become another.
        let least_taken = removed.len() + 2;
        for (index, (data, deleted)) in group.data.iter().zip(&deleted).enumerate() {
            let is_due =
                small.contains(&index) || deleted.len() as f64 >= data.file.rows as f64 * MOSTLY_DELETED;
            if !is_due || (bytes > limits.max_bytes && removed.len() >= least_taken) {
                has_left_some |= is_due;
                kept.push((data, deleted));
                continue;
            }
            if (deleted.len() as i64) < data.file.rows {
                let mut rows = FileRows::all(table, &data.file, &projection)?;
                while let Some((first, batch)) = rows.next()? {
                    data_files.write(&group.partition, deleted.remove_from(first, batch)?.columns())?;
                }
                bytes += data.file.size.cast_unsigned();
            }
            removed.push(data.file.clone());
        }
        delete_files.write_positions(kept.into_iter())?;
        removed.extend(group.deletes_with(Content::PositionDeletes).map(|entry| entry.file.clone()));
        groups.push(group);
    }
    if groups.is_empty() {
        return Ok(false);
    }
    let added = [data_files.take()?, delete_files.take()?].concat();
    let has_made_headway = added.len() < removed.len();
    let is_done =
        Rewrite { operation: Operation::Replace, groups: &groups, added, removed }.commit(table, context)?;
    Ok((has_left_some && has_made_headway) || !is_done)
}

/// The places of the files in `data` to merge: the most of the smallest in which none is more than twice the size of the others together.
fn small_files(data: &[Entry], small_size: i64, least_count: usize) -> Vec<usize> {
    let size = |index: &usize| data[*index].file.size;
    let mut chosen =
        (0..data.len()).filter(|index| size(index) < small_size).sorted_by_key(size).collect_vec();
    let mut total: i64 = chosen.iter().map(size).sum();
    while let Some(largest) = chosen.last().map(size)
        && largest > 2 * (total - largest)
    {
        chosen.pop();
        total -= largest;
    }
    if chosen.len() >= least_count.max(2) { chosen } else { Vec::new() }
}

/// Whether the position deletes of a partition are in many files, are for many of its rows, or are for files that are gone.
fn has_many_deletes(group: &FileGroup, least_count: usize) -> bool {
    let files = group.deletes_with(Content::PositionDeletes).count();
    let deletes: i64 = group.deletes_with(Content::PositionDeletes).map(|entry| entry.file.rows).sum();
    let rows: i64 = group.data.iter().map(|entry| entry.file.rows).sum();
    files >= least_count.max(2) || (files > 0 && deletes as f64 >= rows as f64 * MOSTLY_DELETED)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iceberg::model::data_file::DataFile;

    #[test]
    fn files_stay_few_and_each_byte_is_rewritten_a_few_times() {
        let file = |size| Entry::uncommitted(DataFile { size, ..DataFile::default() }.into(), 0);
        let mut data = Vec::new();
        let mut rewritten = 0;
        let mut most_files = 0;
        for commit in 1..=10_000 {
            data.push(file(1));
            if commit % 10 == 0 {
                let places = small_files(&data, i64::MAX, 5).into_iter().sorted().rev();
                let merged: i64 = places.map(|place| data.remove(place).file.size).sum();
                data.push(file(merged));
                rewritten += merged;
            }
            most_files = most_files.max(data.len());
        }
        assert!(most_files <= 20 && rewritten <= 12 * 10_000, "{most_files} files, {rewritten} bytes");
    }
}

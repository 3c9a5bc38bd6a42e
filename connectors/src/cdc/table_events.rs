//! What a source does when a table is emptied, dropped or renamed. The log has no rows for any of these.

use tamias_runtime::{Error, Result};

use super::binding::Scan;
use super::database::{Database, ListedTable, TableEvent, TableId};
use super::progress::{Progress, Stage};

pub(super) fn handle(event: TableEvent, progress: &mut Progress, scan: &Scan) -> Result<()> {
    let first_stage = Stage::first(&scan.options);
    // Without a snapshot, the results may have the table's rows from an earlier job.
    let is_in_results = |table: &TableId| *progress.stage(table).unwrap_or(&first_stage) != Stage::Unread;
    match event {
        TableEvent::Created(table) if progress.has_given_rows(&table) => {
            return emptied(&format!("{table} was dropped and made again"), scan);
        }
        TableEvent::Replaced(table) => {
            let what = format!("{table} has been replaced by another table of that name");
            match progress.has_given_rows(&table) {
                true => emptied(&what, scan)?,
                false => scan.warn(&what),
            }
            progress.forget(&table);
            progress.add(ListedTable::of(table), Stage::Unread);
        }
        // A source that takes a snapshot adds it anyway, and knows its size.
        TableEvent::Found(table) if first_stage == Stage::Complete => {
            progress.add(ListedTable::of(table), Stage::Unread)
        }
        TableEvent::Detached(table) => {
            scan.warn(&format!("the partition {table} has been detached, and is read as a table from now on. Any changes in between are missing"));
            progress.add(ListedTable::of(table), Stage::Complete);
        }
        TableEvent::Created(table) => progress.add(ListedTable::of(table), Stage::Complete),
        TableEvent::Truncated(table) if is_in_results(&table) => {
            return emptied(&format!("{table} was emptied by TRUNCATE"), scan);
        }
        TableEvent::Dropped(table) if is_in_results(&table) => {
            scan.warn(&format!("{table} is no longer there. Its rows stay in the results"));
            progress.advance(&table, Stage::Complete);
        }
        TableEvent::Renamed { to: Some(to), .. } if progress.stage(&to).is_some() && is_in_results(&to) => {
            scan.warn(&format!(
                "another table has taken the name {to}. It is taken to have the same rows, as after an online change of the schema"
            ));
        }
        TableEvent::Renamed { from: Some(from), to: Some(to) } if is_in_results(&from) => {
            progress.rename(&from, to)
        }
        TableEvent::Renamed { to: Some(to), .. } => progress.add(ListedTable::of(to), first_stage),
        TableEvent::Renamed { from: Some(from), to: None } if is_in_results(&from) => {
            scan.warn(&format!(
                "{from} has been given a name that is not selected. Its rows stay in the results"
            ));
        }
        _ => {}
    }
    Ok(())
}

/// Sees to the tables that an edit of the patterns has left out, or brought back.
pub(super) fn handle_edit<D: Database>(database: &D, progress: &mut Progress, scan: &Scan) -> Result<()> {
    for table in progress.tables() {
        let was_selected = progress.stage(&table) != Some(&Stage::Deselected);
        match (was_selected, database.selects(&table)?) {
            (true, false) if progress.has_given_rows(&table) => {
                scan.warn(&format!("{table} is no longer selected. Its rows stay in the results"));
                progress.advance(&table, Stage::Deselected);
            }
            (true, false) => progress.forget(&table),
            (false, true) => {
                emptied(&format!("{table} is selected again after an edit had left it out"), scan)?;
                progress.forget(&table);
            }
            (true, true) | (false, false) => {}
        }
    }
    Ok(())
}

fn emptied(what: &str, scan: &Scan) -> Result<()> {
    if scan.options.skipped.truncates {
        scan.warn(&format!("{what}. Its old rows stay in the results"));
        return Ok(());
    }
    Err(Error::bad_data(format!("{what}, and the log does not say which rows to retract")).help(
        "start the job afresh with -Dtamias.checkpointing.start-afresh=true, or set 'ignore-truncate' = 'true' to go on with the old rows",
    ))
}

//! Deleting the files that no snapshot has ever got, as when their job was killed.

use tamias_runtime::internal::storage::Location;
use tamias_runtime::{Error, Result};

use super::expiry::Reachability;
use crate::iceberg::table::Table;

/// A file from after the time `cutoff` may belong to a commit that is under way.
pub(super) fn run(table: &mut Table, cutoff: i64, reachability: &mut Reachability) -> Result<()> {
    table.refresh()?;
    let needed = reachability.needed_by(table)?;
    // A folder that `write.data.path` names may have the files of other tables too.
    let location = table.state.metadata.location().trim_end_matches('/');
    let mut folders: Vec<Location> = ["data", "metadata"]
        .map(|kind| table.state.locate(&format!("{location}/{kind}")))
        .into_iter()
        .collect::<Result<_>>()?;
    while let Some(folder) = folders.pop() {
        table.cancel.check()?;
        let entries =
            folder.list().map_err(|cause| Error::io(format_args!("cannot list `{folder}`"), &cause))?;
        let mut orphans = Vec::new();
        for entry in entries {
            let name = entry.name().unwrap_or_default();
            if needed.contains(&reachability.id_of(name))
                || name.ends_with(".json")
                || entry.storage().is_link(entry.path())
            {
                continue;
            }
            // A kill during a local put leaves `.name.next`.
            let is_of_a_table = [".parquet", ".avro", ".parquet.next", ".avro.next"]
                .iter()
                .any(|suffix| name.ends_with(suffix));
            match entry.info_if_there()? {
                Some(info) if info.is_folder => folders.push(entry),
                Some(info) if is_of_a_table && info.modified < cutoff => {
                    orphans.push(entry.path().to_owned())
                }
                _ => {}
            }
        }
        folder.storage().delete_objects(&orphans)?;
    }
    Ok(())
}

//! A table of files on a Flink cluster.

use std::path::Path;

use tamias_runtime::connector::ClusterTable;
use tamias_runtime::internal::connector::{cluster_path, not_in_flink};
use tamias_runtime::options::{local_path, parse};
use tamias_runtime::{Error, Result};

use super::tree::WILDCARDS;
use super::{FORMAT, PATH};
use crate::format::cluster::check_spelling;
use crate::s3::path_in_bucket;

const COMPRESSION: &str = "sink.compression";
const INT64: &str = "parquet.write.int64.timestamp";
const UTC: &str = "parquet.utc-timezone";
const SCIENTIFIC_DECIMALS: &str = "csv.write-bigdecimal-in-scientific-notation";

pub(super) fn translate(table: &mut ClusterTable) -> Result<()> {
    match table.options.text(COMPRESSION) {
        Some(codec) if !codec.trim().eq_ignore_ascii_case("none") => return Err(not_in_flink(COMPRESSION)),
        _ => table.options.remove(COMPRESSION),
    }
    let format = table.options.text(FORMAT.key).unwrap_or_default().to_owned();
    if format == "parquet" {
        translate_timestamps(table);
    } else {
        check_spelling(&format, table)?;
    }
    if table.is_written && table.lacks_checkpoints {
        table.warnings.push("without checkpoints, Flink publishes files only when the input ends".to_owned());
    }
    if table.is_written && table.options.text(SCIENTIFIC_DECIMALS).map(parse::boolean) == Some(Ok(false)) {
        table
            .warnings
            .push(format!("Flink ignores `{SCIENTIFIC_DECIMALS}` in files, and writes 100.00 as 1E+2"));
    }

    let Some(path) = table.options.text(PATH.key).map(str::to_owned) else { return Ok(()) };
    let is_in_bucket = path_in_bucket(Path::new(&path)).is_some();
    if path.contains(WILDCARDS) && (is_in_bucket || local_path(&path).is_ok_and(|path| !path.exists())) {
        return Err(Error::unsupported(format!("the glob `{path}` on a Flink cluster"))
            .help("give the folder as `path`, and choose its files by `source.path.regex-pattern`"));
    }
    table.options.set(PATH.key, cluster_path(&path)?);
    let is_changelog = format.ends_with("-json");
    if table.is_read && is_changelog && (is_in_bucket || local_path(&path).is_ok_and(|path| path.is_dir())) {
        table.warnings.push(format!("Flink reads the changes in `{path}` in no fixed order of files"));
    }
    Ok(())
}

/// By default Flink writes Parquet's timestamps as INT96, and shifts all that it writes and reads by the zone of its JVM.
fn translate_timestamps(table: &mut ClusterTable) {
    table.set_default(INT64, "true");
    if table.options.text(INT64).map(parse::boolean) != Some(Ok(false)) {
        table.set_default(UTC, "true");
    } else if table.options.text(UTC).map(parse::boolean) != Some(Ok(true)) {
        // Tamias shifts INT96 too, so UTC would be further from what it does than the JVM's zone is.
        table.warnings.push(
            "Flink takes Parquet's INT96 to be in its JVM's zone, not in `table.local-time-zone`".to_owned(),
        );
    }
}

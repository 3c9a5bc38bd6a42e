//! Matching the columns that a job reads with those of a remote table, by name.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tamias_runtime::connector::{JobContext, ScanRequest};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::internal::{RejectsExt, ScanRequestExt};
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use super::database::TableId;
use super::options::CaptureOptions;

/// What one run of a job reads of a source.
pub(super) struct Scan {
    pub(super) options: Arc<CaptureOptions>,
    pub(super) job: JobContext,
    pub(super) columns: Vec<Field>,
    pub(super) metadata: Vec<Field>,
    pub(super) schema: SchemaRef,
    /// The positions in `columns` of those of the declared primary key.
    pub(super) key: Vec<usize>,
    /// The names of the columns by which the job finds what a retraction undoes.
    retracted_by: Vec<String>,
}

/// A remote table's columns at one point of its history, and where those of the scan are among them.
pub(super) struct Binding {
    pub(super) table: TableId,
    pub(super) remote_names: Vec<String>,
    /// For each column of the scan, the position of the remote column that has its name.
    pub(super) sources: Vec<Option<usize>>,
}

impl Scan {
    pub(super) fn new(request: &ScanRequest, options: &Arc<CaptureOptions>, job: &JobContext) -> Self {
        let position = |name: &String| request.columns.iter().position(|column| column.name == *name);
        let needs = request.retraction_needs();
        Self {
            options: options.clone(),
            job: job.clone(),
            columns: request.columns.clone(),
            metadata: request.metadata.clone(),
            schema: request.schema(),
            key: options.primary_key.iter().filter_map(position).collect(),
            retracted_by: [&needs.key[..], &needs.columns].concat(),
        }
    }

    /// A column that the table lacks is NULL, as in a message of Canal's.
    pub(super) fn bind(&self, table: &TableId, remote_names: Vec<String>) -> Result<Binding> {
        let sources: Vec<_> = self.columns.iter().map(|column| find(&remote_names, &column.name)).collect();
        for (column, _) in self.columns.iter().zip(&sources).filter(|(_, source)| source.is_none()) {
            let name = &column.name;
            if !column.ty.nullable {
                return Err(Error::bad_data(format!(
                    "{table} has no column `{name}`, which is declared NOT NULL"
                ))
                .help(format!("its columns are {}", remote_names.join(", ")))
                .suggest(name, &remote_names));
            }
            let text = format!("finds no column `{name}` in {table}, and reads it as NULL");
            self.job.rejects.warn_once(&self.place(), "a missing column", &text);
        }
        Ok(Binding { table: table.clone(), remote_names, sources })
    }

    /// Checks a table's columns against those that it had for the rows that have been emitted. `had` says, for each
    /// column that has been read, whether the table had it.
    pub(super) fn check_change(&self, binding: &Binding, had: impl Fn(&str) -> Option<bool>) -> Result<()> {
        let table = &binding.table;
        for (Field { name, .. }, source) in self.columns.iter().zip(&binding.sources) {
            match (had(name), source, self.retracted_by.contains(name)) {
                (Some(true), None, true) => {
                    return Err(Error::bad_data(format!(
                        "{table} no longer has the column `{name}`, without which the job cannot retract its rows"
                    ))
                    .help("change the query so that it does without the column or has its new name, and start the job afresh"));
                }
                (Some(true), None, false) => {
                    self.warn(&format!("{table} no longer has the column `{name}`, which is NULL from now on"));
                }
                (Some(false), Some(_), _) => self.warn(&format!(
                    "{table} has gained the column `{name}`. The rows that were read before keep NULL there, so a \
                     default other than NULL needs a new snapshot"
                )),
                _ => {}
            }
        }
        Ok(())
    }

    /// The table as tallies of rejected records name it.
    pub(super) fn place(&self) -> String {
        format!("table `{}`", self.options.table)
    }

    pub(super) fn warn(&self, text: &str) {
        warn(format!("job `{}`, {}: {text}", self.job.name, self.place()));
    }
}

/// The position of the name that is equal to `wanted`, or else equal but for its case.
pub(super) fn find(names: &[String], wanted: &str) -> Option<usize> {
    let exact = names.iter().position(|name| name == wanted);
    exact.or_else(|| names.iter().position(|name| name.to_lowercase() == wanted.to_lowercase()))
}

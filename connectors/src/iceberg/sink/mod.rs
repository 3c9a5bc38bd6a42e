//! Writing a table, with one snapshot for each checkpoint.
//!
//! A [`writer`] has the [`sorter`] bring its rows into the order of their partitions and keys, and writes files of the rows that are
//! left and of the keys to delete. The checkpoint holds what a manifest will say of those, as a [`pending`] commit. Once it is
//! complete, the [`committer`] makes the snapshot that [`proposal`] designs.

mod committer;
mod layout;
mod pending;
mod proposal;
mod runs;
mod sorter;
mod writer;

use std::sync::Arc;

use tamias_runtime::connector::{JobContext, OpenSink, TableSink, WriteRequest};
use tamias_runtime::internal::JobContextExt;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{OptionReader, Options};
use tamias_runtime::{ChangelogMode, Error, Result};

use self::committer::SnapshotCommitter;
use self::layout::{Layout, check_upsert_key, locating_columns};
use self::writer::Writer;
use super::ddl::open_table;
use super::maintenance::{Maintenance, TaskContext};
use super::options::write::WriteOptions;
use super::options::{Declaration, check_for_writing};

pub(super) struct IcebergSink {
    declaration: Declaration,
    /// As the declaration has them. The table's own properties are known only once it is open.
    options: WriteOptions,
    default_parallelism: usize,
}

impl IcebergSink {
    pub(super) fn new(declaration: Declaration, session: &Options) -> Result<Self> {
        let options = WriteOptions::new(&OptionReader::new(&declaration.options))?;
        options.compression()?;
        check_for_writing(&declaration.options)?;
        if options.is_upsert {
            check_upsert_key(
                &declaration.primary_key,
                declaration.partition_keys.iter().map(String::as_str),
            )?;
        }
        let default_parallelism =
            session.text("parallelism.default").and_then(|text| text.trim().parse().ok());
        Ok(Self { declaration, options, default_parallelism: default_parallelism.unwrap_or(1) })
    }

    fn has_key(&self) -> bool {
        !self.declaration.primary_key.is_empty()
    }
}

impl TableSink for IcebergSink {
    /// Without upserts a row may move to another partition, and only its `-U` says which one it was in.
    fn changelog_mode(&self, _produced: ChangelogMode) -> ChangelogMode {
        match (self.has_key(), self.options.is_upsert) {
            (false, _) => ChangelogMode::INSERT_ONLY,
            (true, true) => ChangelogMode::UPSERT,
            (true, false) => ChangelogMode::ALL,
        }
    }

    fn locating_columns(&self) -> Vec<String> {
        locating_columns(&self.declaration, self.options.is_upsert)
    }

    fn supports_overwrite(&self) -> bool {
        true
    }

    /// All changes of a key must meet in one writer, and naming a number is what has them sent by key.
    fn parallelism(&self) -> Option<usize> {
        self.options.parallelism.or(self.has_key().then_some(self.default_parallelism))
    }

    fn open(&self, write: &WriteRequest, job: &JobContext) -> Result<OpenSink> {
        let mut table = open_table(&self.declaration, job)?;
        table.check_writable()?;
        table.mend()?;
        let all_options = table.properties_under(&self.declaration.options);
        check_for_writing(&all_options)?;
        let mut options = WriteOptions::new(&OptionReader::new(&all_options))?;
        options.overwrites |= write.overwrite;
        if options.overwrites && !write.is_bounded {
            return Err(Error::invalid_query(format!("overwriting `{}` needs input that ends", table.name)));
        }
        if !write.is_bounded && write.checkpoint_interval.is_none() {
            warn(format!(
                "`{}` gets its rows only when the job is stopped, since each snapshot is made by a checkpoint; set \
                 `execution.checkpointing.interval`",
                table.name
            ));
        }
        let temporary_folder = job.spill_folder();
        let layout = Arc::new(Layout::new(&table, &self.declaration, options.is_upsert)?);
        let writer = |_| {
            Ok(Box::new(Writer::new(&table, &layout, &options, write.parallelism, &temporary_folder)?) as _)
        };
        let writers = (0..write.parallelism).map(writer).collect::<Result<_>>()?;
        let maintenance = Maintenance::new(&mut table, &self.declaration.options)?;
        let context = TaskContext { options, job: job.name.clone(), temporary_folder };
        let committer = SnapshotCommitter::open(table, context, maintenance, write, job)?;
        Ok(OpenSink::new(writers).with_committer(Box::new(committer)))
    }
}

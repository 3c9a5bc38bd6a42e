//! Writing files.
//!
//! A [`writer`] fills hidden files and hands each to the [`publisher`] when it is complete. A commit reveals them, by a
//! [`publication`] that a later run can finish. Only an unbounded job without checkpoints reveals each at once. How a file is
//! hidden and revealed is up to the [`destination`]: a [`local`] folder, or one in a [`bucket`].

mod bucket;
mod destination;
mod local;
mod options;
mod overwrite;
mod partition_time;
mod publication;
mod publisher;
mod writer;

use std::io;
use std::path::Path;
use std::sync::Arc;

use tamias_runtime::connector::{JobContext, OpenSink, TableSink, WriteRequest};
use tamias_runtime::{ChangelogMode, Error, Result};

pub(super) use self::options::SinkOptions;
use self::publisher::Publisher;
use self::writer::FilesWriter;
use super::FileTable;
use super::listing::has_wildcard;

pub(super) struct FileSink(Arc<FileTable>);

impl FileSink {
    pub(super) fn new(table: FileTable) -> Result<Self> {
        table.format.check_writable()?;
        table.source.check_writable(&table.name)?;
        table.sink.check(&table)?;
        Ok(Self(Arc::new(table)))
    }
}

impl TableSink for FileSink {
    fn changelog_mode(&self, _produced: ChangelogMode) -> ChangelogMode {
        self.0.format.changelog_mode()
    }

    fn supports_overwrite(&self) -> bool {
        true
    }

    fn parallelism(&self) -> Option<usize> {
        self.0.sink.parallelism
    }

    fn open(&self, write: &WriteRequest, job: &JobContext) -> Result<OpenSink> {
        let FileTable { name, path, .. } = &*self.0;
        let root = self.0.locate_for(job, path)?;
        if root.info_if_there()?.is_some_and(|info| !info.is_folder) {
            let message = format!("cannot write to table `{name}`: `{}` is a file", path.display());
            return Err(
                Error::invalid_option(message).help("the `path` of a table that is written is a folder")
            );
        }
        if has_wildcard(root.storage(), path)? {
            let message = format!("cannot write to table `{name}`: `{}` is a glob", path.display());
            return Err(Error::invalid_option(message).help(
                "write to a table whose `path` is the folder; if `*`, `?` or `[` is in its name, create it first",
            ));
        }
        self.0.sink.check_job(&self.0, write)?;
        if write.overwrite {
            overwrite::check(&self.0)?;
        }
        let publisher = Publisher::new(self.0.clone(), write, job)?;
        let run = super::names::new_run(job.lineage);
        let writers = (0..write.parallelism).map(|index| {
            Box::new(FilesWriter::new(self.0.clone(), publisher.clone(), job.clock.clone(), run, index)) as _
        });
        Ok(OpenSink::new(writers.collect()).with_committer(publisher.into_committer(job.clock.clone())))
    }
}

fn failed(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot {action} `{}`", path.display()), cause)
}

//! A CDC table as the planner sees it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tamias_runtime::connector::{Acknowledger, JobContext, ScanRequest, SourceReader, TableSource};
use tamias_runtime::internal::JobContextExt;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangelogMode, Result};

use super::binding::Scan;
use super::connections::Connections;
use super::database::Database;
use super::options::CaptureOptions;
use super::reader::ChangeReader;
use super::rows::{DATABASE_NAME, OP_TS, ROW_KIND, SCHEMA_NAME, TABLE_NAME};

pub(super) struct CdcSource<D> {
    database: Arc<D>,
    options: Arc<CaptureOptions>,
    has_answered: Arc<AtomicBool>,
}

impl<D> CdcSource<D> {
    pub(super) fn new(database: D, options: CaptureOptions) -> Self {
        Self { database: Arc::new(database), options: Arc::new(options), has_answered: Arc::default() }
    }
}

impl<D: Database> TableSource for CdcSource<D> {
    fn is_bounded(&self) -> bool {
        !self.options.follows_log
    }

    fn changelog_mode(&self) -> ChangelogMode {
        if self.options.is_append_only || !self.options.follows_log {
            ChangelogMode::INSERT_ONLY
        } else if self.options.is_upsert {
            ChangelogMode::UPSERT
        } else {
            ChangelogMode::ALL
        }
    }

    fn readable_metadata(&self) -> Vec<Field> {
        let mut names = vec![TABLE_NAME, DATABASE_NAME, ROW_KIND];
        if self.options.database.is_some() {
            names.push(SCHEMA_NAME);
        }
        let strings = names.into_iter().map(|name| Field::new(name, TypeKind::STRING.not_null()));
        strings.chain([Field::new(OP_TS, TypeKind::TimestampLtz(3).not_null())]).collect()
    }

    fn supports_projection(&self) -> bool {
        true
    }

    fn parallelism(&self) -> Option<usize> {
        Some(1)
    }

    fn can_resume(&self) -> bool {
        true
    }

    fn depends_on_start_time(&self) -> bool {
        self.options.follows_log
    }

    fn selection(&self) -> Option<String> {
        self.options.skipped.describe()
    }

    fn open(&self, request: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let scan = Scan::new(request, &self.options, job);
        let connections = Connections::new(&self.database, &self.options, &self.has_answered, job);
        let saved = request.positions.as_deref().cloned().unwrap_or_default();
        // A job that resumes has reached this server before, and so waits for it.
        if !saved.is_empty() {
            connections.note_answer();
        }
        let may_go_back = job.takes_checkpoints() || request.positions.is_some();
        Ok(vec![Box::new(ChangeReader::new(scan, connections, saved, may_go_back)?)])
    }

    fn open_acknowledger(&self, _: &JobContext) -> Result<Option<Box<dyn Acknowledger>>> {
        Ok(self.database.acknowledger())
    }
}

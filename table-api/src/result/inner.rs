//! What servers and their clients need of a result.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use crossbeam_channel::bounded;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, TypeKind, arrow_schema};
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result, RowKind, record_batch};

use super::{Batches, TableResult};
use crate::config::TableConfig;

/// A change with each of its values as SQL text, or `None` for NULL.
pub type TextRow = (RowKind, Vec<Option<String>>);

/// What the `tamias` command needs of a [`TableResult`].
pub trait TableResultExt: Sized {
    /// The zone in which its instants are shown.
    fn time_zone(&self) -> TimeZone;

    /// A copy, unless its rows come from a job and so can be read only once.
    fn try_clone(&self) -> Option<Self>;

    /// A result that another process has computed. Its values are only there as text, whatever types its `fields` have. It is a
    /// query's if it has a `query_mode`. A thread of its own takes the `pages`, as fast as the rows are read.
    fn of_pages(
        fields: Vec<Field>,
        query_mode: Option<ChangelogMode>,
        pages: impl Iterator<Item = Result<Vec<TextRow>>> + Send + 'static,
        config: &TableConfig,
    ) -> Result<Self>;
}

impl TableResultExt for TableResult {
    fn time_zone(&self) -> TimeZone {
        self.zone
    }

    fn try_clone(&self) -> Option<Self> {
        Some(Self {
            fields: self.fields.clone(),
            job: self.job.clone(),
            batches: self.batches.try_clone()?,
            warnings: self.warnings.clone(),
            ..*self
        })
    }

    fn of_pages(
        fields: Vec<Field>,
        query_mode: Option<ChangelogMode>,
        pages: impl Iterator<Item = Result<Vec<TextRow>>> + Send + 'static,
        config: &TableConfig,
    ) -> Result<Self> {
        let (sender, receiver) = bounded(1);
        let columns = as_strings(&fields);
        let feed = move || {
            pages.map(|page| batch_of(&columns, &page?)).try_for_each(|batch| sender.send(batch)).is_ok()
        };
        std::thread::Builder::new().name("tamias-pages".to_owned()).spawn(feed).map_err(Error::no_thread)?;
        let options = config.snapshot();
        let result = Self::new(fields, Batches::of_texts(receiver, query_mode.is_some()), None, &options)?;
        Ok(Self { mode: query_mode.unwrap_or(ChangelogMode::INSERT_ONLY), ..result })
    }
}

/// Columns of these names that hold text.
pub(super) fn as_strings(fields: &[Field]) -> Vec<Field> {
    fields.iter().map(|field| Field::new(&field.name, TypeKind::STRING.nullable())).collect()
}

fn batch_of(columns: &[Field], rows: &[TextRow]) -> Result<ChangeBatch> {
    let column = |index: usize| {
        let texts = rows.iter().map(|(_, values)| values.get(index).and_then(Option::as_deref));
        Arc::new(StringViewArray::from_iter(texts)) as ArrayRef
    };
    let values = record_batch(arrow_schema(columns), (0..columns.len()).map(column).collect(), rows.len())?;
    ChangeBatch::new(values, rows.iter().map(|(kind, _)| *kind).collect())
}

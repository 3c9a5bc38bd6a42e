//! A Parquet file in its own types, for a table format that says by itself what its columns mean.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ParquetMetaData;
use tamias_runtime::Result;
use tamias_runtime::internal::storage::Object;

use super::footer;
use super::ranges::Ranges;
use super::reader::{damaged, fitting_rows, next_batch};
use crate::format::cannot_read;

/// A file whose footer has been read.
pub(crate) struct StoredParquet {
    file: Ranges,
    footer: ArrowReaderMetadata,
    origin: String,
}

pub(crate) struct StoredBatches {
    batches: ParquetRecordBatchReader,
    origin: String,
}

impl StoredParquet {
    pub(crate) fn open(object: Arc<dyn Object>, origin: &str) -> Result<Self> {
        let file = Ranges::new(object).map_err(|cause| cannot_read(origin, &cause))?;
        let mended = footer::load(&file).and_then(|plain| footer::for_reading(plain.metadata(), &[]));
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let footer = mended.and_then(|mended| ArrowReaderMetadata::try_new(mended.into(), options));
        Ok(Self { footer: footer.map_err(|cause| damaged(origin, cause))?, file, origin: origin.to_owned() })
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    pub(crate) fn footer(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// Reads some of its top-level `columns` in some of its row `groups`.
    pub(crate) fn read(
        self,
        columns: &[usize],
        groups: Vec<usize>,
        batch_size: usize,
    ) -> Result<StoredBatches> {
        let Self { file, footer, origin } = self;
        let descriptor = footer.parquet_schema();
        let mask = ProjectionMask::roots(descriptor, columns.iter().copied());
        let leaves: Vec<usize> =
            (0..descriptor.num_columns()).filter(|leaf| mask.leaf_included(*leaf)).collect();
        let batch_size = batch_size.min(fitting_rows(footer.metadata(), &leaves));
        file.expect_chunks(footer.metadata(), &groups, &leaves);
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer)
            .with_row_groups(groups)
            .with_projection(mask)
            .with_batch_size(batch_size)
            .build();
        Ok(StoredBatches { batches: batches.map_err(|cause| damaged(&origin, cause))?, origin })
    }
}

impl StoredBatches {
    pub(crate) fn next(&mut self) -> Result<Option<RecordBatch>> {
        next_batch(&mut self.batches, &self.origin)
    }
}

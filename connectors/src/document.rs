//! Reading rows that no table's connector brings, such as those of a test.

use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use tamias_runtime::connector::{Rejects, TableContext};
use tamias_runtime::internal::storage::Location;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, Result};

use crate::format::{Author, DecodeRequest, FileFormat, FilePart, Input, cannot_read, file_format};

/// A way to read a whole file or text as a table's columns.
pub struct Document {
    format: Arc<dyn FileFormat>,
    request: DecodeRequest,
}

impl Document {
    /// Reads the columns of `table` in the format `name`, under those of its options that start with `name.`. It counts
    /// what it skips in `rejects`.
    pub fn new(name: &str, table: &TableContext<'_>, rejects: Rejects) -> Result<Self> {
        let format = file_format(name, &table.options, table.columns, table.time_zone)?;

        let request = DecodeRequest {
            table: table.name.to_owned(),
            columns: table.columns.to_vec(),
            metadata: format.readable_metadata(),
            author: Author::Anyone,
            batch_size: 4096,
            rejects,
            retraction_needs: Default::default(),
            left_out: Default::default(),
            conditions: Vec::new(),
            part: FilePart::WHOLE,
        };
        Ok(Self { format, request })
    }

    /// The format's metadata, whose values follow the columns in each batch.
    pub fn metadata(&self) -> &[Field] {
        &self.request.metadata
    }

    /// The rows of a file.
    pub fn read_file(&self, path: &Path) -> Result<Vec<ChangeBatch>> {
        let origin = format!("`{}`", path.display());
        let object = Location::local(path).get().map_err(|cause| cannot_read(&origin, &cause))?;
        self.read(Input::Stored(object), &origin)
    }

    /// The rows of a text that messages call `origin`.
    pub fn read_text(&self, text: String, origin: &str) -> Result<Vec<ChangeBatch>> {
        self.read(Input::Stream(Box::new(Cursor::new(text))), origin)
    }

    fn read(&self, input: Input, origin: &str) -> Result<Vec<ChangeBatch>> {
        let mut reader = self.format.reader(input, origin, &self.request)?;
        std::iter::from_fn(|| reader.next_batch().transpose()).collect()
    }
}

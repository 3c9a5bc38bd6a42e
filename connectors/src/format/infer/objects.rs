//! A sample of JSON objects. The decoder of `json` finds them, so a file or a message is taken apart just as a job would do it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tamias_runtime::connector::{InferredSchema, Rejects};
use tamias_runtime::options::OptionReader;
use tamias_runtime::{ChangeBatch, Error, Result, RowKind};

use super::digits::with_long_numbers_quoted;
use super::guess::Fields;
use super::{MAX_BYTES, MAX_RECORDS, SampleFile};
use crate::format::cdc::ChangeSample;
use crate::format::json::JsonOptions;
use crate::format::json::cursor::{Cursor, Syntax};
use crate::format::json::decoder::{Record, Rows};
use crate::format::json::values::ValueReader;
use crate::format::lines::Lines;
use crate::format::{Author, DecodeRequest, Decoder, FileFormat, FilePart, ReadOptions, RecordFormat};

/// How many objects are decoded between two looks at the limits.
const BATCH_SIZE: usize = 100;

/// What the objects so far say of a table's columns.
pub(super) struct ObjectSample {
    pub(super) format: Arc<Objects>,
    pub(super) request: DecodeRequest,
    meaning: Meaning,
}

enum Meaning {
    /// Each object is a row.
    Rows(Fields),
    Changes(Box<ChangeSample>),
}

/// A format whose rows have no columns, and that keeps the text of each object.
pub(super) struct Objects {
    json: JsonOptions,
    found: Found,
}

#[derive(Clone, Default)]
struct Found(Arc<Mutex<Vec<String>>>);

impl ObjectSample {
    /// `name` is `json` or one of the formats of changes, and `options` are its own.
    pub(super) fn new(name: &str, options: &OptionReader<'_>, table: &str) -> Result<Self> {
        let meaning = match name {
            "json" => Meaning::Rows(Fields::default()),
            _ => Meaning::Changes(Box::new(ChangeSample::new(name, options)?)),
        };
        let request = DecodeRequest {
            table: table.to_owned(),
            columns: Vec::new(),
            metadata: Vec::new(),
            author: Author::Anyone,
            batch_size: BATCH_SIZE,
            rejects: Rejects::default(),
            retraction_needs: Default::default(),
            left_out: Default::default(),
            conditions: Vec::new(),
            part: FilePart::WHOLE,
        };
        let format = Objects { json: JsonOptions::new(options, &[])?, found: Found::default() };
        Ok(Self { format: Arc::new(format), request, meaning })
    }

    /// Looks at the start of each file.
    pub(super) fn add_files(&mut self, files: Vec<SampleFile>) -> Result<()> {
        let count = files.len();
        let lines = Lines(self.format.clone());
        for SampleFile { input, origin, .. } in files {
            let mut reader = lines.reader(input, &origin, &self.request)?;
            let mut records = 0;
            let mut bytes = 0;
            // Records that are skipped as broken give no text, so the steps are counted too.
            for _ in 0..MAX_RECORDS / BATCH_SIZE * 10 {
                let Some(batch) = reader.next_batch()? else { break };
                records += batch.len();
                bytes += self.take_found()?;
                if records >= MAX_RECORDS / count || bytes >= MAX_BYTES / count {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Takes in the objects that have been decoded, and returns their size.
    pub(super) fn take_found(&mut self) -> Result<usize> {
        let texts = std::mem::take(&mut *self.format.found.0.lock());
        let spelling = &self.format.json.read.spelling;
        for text in &texts {
            // This parser refuses a little more than the decoder, such as very deep nesting. The sample does without those.
            let Ok(object) = serde_json::from_str::<Value>(&with_long_numbers_quoted(text)) else { continue };
            match (&mut self.meaning, &object) {
                (Meaning::Rows(fields), Value::Object(row)) => fields.add(row, spelling),
                (Meaning::Rows(_), _) => {}
                (Meaning::Changes(sample), _) => sample.add(&object, spelling)?,
            }
        }
        Ok(texts.iter().map(String::len).sum())
    }

    pub(super) fn finish(self) -> Result<InferredSchema> {
        match self.meaning {
            Meaning::Rows(fields) => Ok(InferredSchema::new(fields.columns())),
            Meaning::Changes(sample) => sample.finish(),
        }
    }
}

impl RecordFormat for Objects {
    fn read_options(&self) -> &ReadOptions {
        &self.json.read
    }

    fn decoder(&self, request: &DecodeRequest) -> Result<Box<dyn Decoder>> {
        let rows = Rows::new(ValueReader::new(self.json.read.spelling.clone()), &[], request);
        Ok(self.json.decoder(self.found.clone(), rows, request))
    }

    fn encode(&self, _: &ChangeBatch, _: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        Err(Error::internal("a sample is written to"))
    }
}

impl Record for Found {
    const SKIPS_NULL: bool = true;

    fn read(&mut self, cursor: &mut Cursor<'_>, rows: &mut Rows) -> Result<(), Syntax> {
        let start = cursor.at;
        cursor.skip_value()?;
        self.0.lock().push(cursor.since(start).to_owned());
        rows.kinds.push(RowKind::Insert);
        Ok(())
    }
}

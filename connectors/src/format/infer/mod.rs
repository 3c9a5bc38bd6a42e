//! The columns of a table that declares none, from a few of its files or messages.
//!
//! Parquet and Avro say what they hold. In text, each column gets the narrowest type that all of its sampled values have. Every
//! column may be NULL, since a later record may lack it.

mod digits;
pub(crate) mod guess;
#[cfg(feature = "kafka")]
pub(crate) mod messages;
pub(crate) mod mysql;
pub(super) mod objects;
#[cfg(any(feature = "avro", feature = "parquet"))]
mod typed;
pub(crate) mod widening;

use tamias_runtime::connector::InferredSchema;
use tamias_runtime::options::OptionReader;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;
use tamias_runtime::{Error, Result};

use self::objects::ObjectSample;
use super::csv::Csv;
use super::{Author, Input, file_format};

/// The most records that are looked at.
pub(crate) const MAX_RECORDS: usize = 10_000;
/// The most bytes that are looked at, but for the record that passes the limit.
pub(crate) const MAX_BYTES: usize = 32 << 20;

/// One of the files that are looked at.
pub(crate) struct SampleFile {
    pub(crate) input: Input,
    /// What messages call it.
    pub(crate) origin: String,
    pub(crate) author: Author,
}

/// The columns that `files` of `table` hold in the format `name`, whose options are those under `name.`. `files` gives at least one.
pub(crate) fn from_files(
    name: &str,
    options: &OptionReader<'_>,
    table: &str,
    files: impl FnOnce() -> Result<Vec<SampleFile>>,
) -> Result<InferredSchema> {
    if name == "raw" {
        return Err(has_no_names(name));
    }
    // This refuses a format that is not known, and the values that its options cannot have.
    file_format(name, options, &[], TimeZone::UTC)?;
    let options = options.scoped(&format!("{name}."));
    let schema = match name {
        #[cfg(feature = "avro")]
        "avro" => typed::from_files(files()?, |file| super::avro::infer::columns_of_file(file, &options))?,
        #[cfg(feature = "parquet")]
        "parquet" => typed::from_files(files()?, super::parquet::columns_of_file)?,
        "csv" => Csv::new(&options, &[])?.infer(files()?)?,
        _ => {
            let mut sample = ObjectSample::new(name, &options, table)?;
            sample.add_files(files()?)?;
            sample.finish()?
        }
    };
    with_any_column(schema)
}

/// `DECIMAL(precision, scale)`, or a string for a number with more digits than that can have.
pub(crate) fn decimal(precision: u32, scale: u32) -> TypeKind {
    match (1..=38).contains(&precision) && scale <= precision {
        true => TypeKind::Decimal(precision as u8, scale as u8),
        false => TypeKind::STRING,
    }
}

fn with_any_column(schema: InferredSchema) -> Result<InferredSchema> {
    if schema.columns.is_empty() {
        return Err(Error::bad_data("none of the records that were looked at has a row with a field")
            .help("check the format and its options, or declare the table's columns"));
    }
    Ok(schema)
}

fn has_no_names(format: &str) -> Error {
    Error::invalid_query(format!("data in the `{format}` format does not name its columns"))
        .help("declare the table's columns")
}

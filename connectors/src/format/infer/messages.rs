//! The columns of a broker's keys or values.

use std::sync::Arc;

use tamias_runtime::Result;
use tamias_runtime::connector::{InferredSchema, JobContext};
use tamias_runtime::options::OptionReader;

use super::objects::ObjectSample;
use super::{has_no_names, with_any_column};
use crate::format::message::{MessageFormat, Payloads, Run, TextMessages};
use crate::format::message_format;

/// The keys or the values of some messages of one partition.
#[derive(Clone)]
pub(crate) struct SampleRun {
    /// What errors call the partition.
    pub(crate) origin: Arc<str>,
    pub(crate) offsets: Vec<i64>,
    pub(crate) payloads: Payloads,
}

/// The columns of messages of `table` in the format `name`, whose options are those under `name.`. `subject` is the default for a
/// schema registry. `sample` is called only if no schema says what they are.
pub(crate) fn from_messages(
    name: &str,
    options: &OptionReader<'_>,
    table: &str,
    subject: Option<String>,
    sample: impl FnOnce() -> Result<Vec<SampleRun>>,
) -> Result<InferredSchema> {
    if ["avro", "csv", "raw"].contains(&name) {
        return Err(has_no_names(name));
    }
    // This refuses a format that is not known, and the values that its options cannot have.
    message_format(name, options, &[], subject.clone())?;
    let options = options.scoped(&format!("{name}."));
    let job = JobContext::new(table);
    #[cfg(feature = "avro")]
    if name.ends_with("avro-confluent") {
        use crate::format::avro::registered::{Content, registered_columns};
        let content = if name == "avro-confluent" { Content::Rows } else { Content::Changes };
        let columns = registered_columns(&options, content, subject, &job, sample)?;
        return with_any_column(InferredSchema::new(columns));
    }
    let mut objects = ObjectSample::new(name, &options, table)?;
    let mut decoder = TextMessages(objects.format.clone()).decoder(&objects.request, &job)?;
    for SampleRun { origin, offsets, payloads } in sample()? {
        decoder.decode(payloads, Run { origin: &origin, offsets: &offsets }, &mut Vec::new())?;
        objects.take_found()?;
    }
    with_any_column(objects.finish()?)
}

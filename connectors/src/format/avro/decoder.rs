//! A run of Avro messages: finding the schema of each, and settling those that are bad.

use std::sync::Arc;

use arrow::buffer::Buffer;
use hashbrown::HashMap;
use itertools::Itertools;
use tamias_runtime::connector::{RejectKind, Rejected, Rejects};
use tamias_runtime::{ChangeBatch, Error, Result};

use super::binary::{DecodeError, Outcome};
use super::graph::SchemaGraph;
use super::registry::Registry;
use crate::format::IGNORE_PARSE_ERRORS;
use crate::format::message::{MessageDecoder, Payloads, Run};

/// The most schemas whose plans a decoder keeps.
const MAX_PLANS: usize = 1000;

/// Turns the value that each message holds into rows.
pub(super) trait BodyReader: Send + 'static {
    /// How to read the messages of one schema.
    type Plan: Send;

    /// Whether a message without any bytes is a tombstone, rather than a bad one.
    const SKIPS_EMPTY: bool = false;

    fn plan(&self, id: u32, writer: &Arc<SchemaGraph>) -> Self::Plan;

    /// Adds all the rows of `body`, which lies in `buffer`, or else none.
    fn read(&mut self, plan: &Self::Plan, body: &[u8], buffer: &Buffer) -> Outcome;

    /// The number of rows that [`finish`](Self::finish) would give.
    fn len(&self) -> usize;

    /// The rows that have been read since the last call.
    fn finish(&mut self) -> Result<ChangeBatch>;
}

/// Which schemas the messages were written by.
pub(super) enum Writers {
    /// Each message starts with the id of its own.
    Registry(Box<Registry>),
    Only(Arc<SchemaGraph>),
}

pub(super) struct AvroDecoder<R: BodyReader> {
    bodies: R,
    writers: Writers,
    /// By the id of a schema: how to read its messages, or why they cannot be read.
    plans: HashMap<u32, Result<R::Plan, String>>,
    place: String,
    /// Under `ignore-parse-errors`.
    rejects: Option<Rejects>,
    /// What the format's options start with, for messages.
    prefix: String,
}

impl<R: BodyReader> AvroDecoder<R> {
    pub(super) fn new(
        bodies: R,
        writers: Writers,
        table: &str,
        rejects: Option<Rejects>,
        prefix: &str,
    ) -> Self {
        let place = format!("table `{table}`");
        Self { bodies, writers, plans: HashMap::new(), place, rejects, prefix: prefix.to_owned() }
    }

    /// The outer error is the registry's.
    fn read(&mut self, message: &[u8], buffer: &Buffer) -> Result<Outcome> {
        let (id, body) = match (&self.writers, split_id(message)) {
            (Writers::Only(_), _) => (0, message),
            (Writers::Registry(_), Some(parts)) => parts,
            (Writers::Registry(_), None) if R::SKIPS_EMPTY && message.is_empty() => return Ok(Ok(())),
            (Writers::Registry(_), None) => {
                return Ok(Err(DecodeError::new("the message does not start with a zero and a schema's id")));
            }
        };
        let plan = match self.plans.get(&id) {
            Some(plan) => plan,
            None => {
                let writer = match &mut self.writers {
                    Writers::Registry(registry) => registry.schema(id)?.map(Arc::new),
                    Writers::Only(own) => Ok(own.clone()),
                };
                let plan = match writer {
                    Ok(writer) => Ok(self.bodies.plan(id, &writer)),
                    // The schema may be there for a later message, so this answer makes no plan.
                    Err(refusal) if refusal.is_missing => return Ok(Err(DecodeError::new(refusal.reason))),
                    Err(refusal) => Err(refusal.reason),
                };
                if self.plans.len() == MAX_PLANS {
                    self.plans.clear();
                }
                self.plans.entry(id).or_insert(plan)
            }
        };
        Ok(match plan {
            Ok(plan) => self.bodies.read(plan, body, buffer),
            Err(reason) => Err(DecodeError::new(reason)),
        })
    }

    #[cold]
    fn settle(&self, fault: &DecodeError, mut origin: String, message: &[u8]) -> Result<()> {
        if !fault.path.is_empty() {
            origin += &format!(", column `{}`", fault.path.iter().rev().format("."));
        }
        let (Some(rejects), None) = (&self.rejects, &fault.remedy) else {
            let skip =
                format!("set '{}{}' = 'true' to skip such messages", self.prefix, IGNORE_PARSE_ERRORS.key);
            return Err(Error::bad_data(format!("{origin}: {}", fault.reason))
                .context(format!("while reading {}", self.place))
                .help(fault.remedy.clone().unwrap_or(skip)));
        };
        rejects.count(&self.place, RejectKind::UnreadableRecord, 1);
        let record = message[..message.len().min(1 << 18)].escape_ascii().to_string();
        let rejected = Rejected::new(&origin, &fault.reason, &record);
        rejects.keep(&self.place, RejectKind::UnreadableRecord, rejected)
    }
}

impl<R: BodyReader> MessageDecoder for AvroDecoder<R> {
    fn decode(&mut self, payloads: Payloads, run: Run<'_>, ends: &mut Vec<u32>) -> Result<ChangeBatch> {
        let buffer = Buffer::from_vec(payloads.bytes);
        for (range, offset) in Payloads::ranges(&payloads.lens).zip(run.offsets) {
            if let Some(message) = range.map(|range| &buffer[range])
                && let Err(fault) = self.read(message, &buffer)?
            {
                self.settle(&fault, format!("{}, offset {offset}", run.origin), message)?;
            }
            ends.push(self.bodies.len() as u32);
        }
        self.bodies.finish()
    }
}

/// The id of a message's schema in a registry, and what follows it.
pub(super) fn split_id(message: &[u8]) -> Option<(u32, &[u8])> {
    match message {
        &[0, a, b, c, d, ref body @ ..] => Some((u32::from_be_bytes([a, b, c, d]), body)),
        _ => None,
    }
}

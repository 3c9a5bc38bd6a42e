//! Messages into rows: each row of a value with each row of its key, and the message's metadata.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Int32Array, Int64Array, StringViewArray, TimestampMillisecondArray, UInt32Array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, take};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use rdkafka::error::RDKafkaErrorCode as Code;
use tamias_runtime::connector::{JobContext, RejectKind, Rejected, Rejects, ScanRequest};
use tamias_runtime::internal::ScanRequestExt;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, Error, Result, RowKind, record_batch};

use super::fetcher::Fetched;
use crate::format::message::{MessageDecoder, Payloads, Run};
use crate::format::{Author, DecodeRequest, FilePart};
use crate::kafka::layout::Layout;
use crate::kafka::topics::Partition;
use crate::kafka::{KafkaTable, headers};

/// What the metadata keys of the value's format start with.
const OF_VALUE: &str = "value.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Metadata {
    Topic,
    Partition,
    Headers(&'static str),
    LeaderEpoch,
    Offset,
    Timestamp,
    TimestampType,
}

fn own_metadata() -> [(Metadata, Field); 8] {
    let field = |key: &str, kind: TypeKind| Field::new(key, kind.not_null());
    [
        (Metadata::Topic, field("topic", TypeKind::STRING)),
        (Metadata::Partition, field("partition", TypeKind::Int)),
        (Metadata::Headers(headers::MAP), field(headers::MAP, headers::kind(headers::MAP))),
        (Metadata::Headers(headers::LIST), field(headers::LIST, headers::kind(headers::LIST))),
        (Metadata::LeaderEpoch, Field::new("leader-epoch", TypeKind::Int.nullable())),
        (Metadata::Offset, field("offset", TypeKind::BigInt)),
        (Metadata::Timestamp, field("timestamp", TypeKind::TimestampLtz(3))),
        (Metadata::TimestampType, field("timestamp-type", TypeKind::STRING)),
    ]
}

pub(super) fn readable_metadata(layout: &Layout) -> Vec<Field> {
    let of_value = layout.value.format.readable_metadata().into_iter();
    let of_value = of_value.map(|field| Field::new(format!("{OF_VALUE}{}", field.name), field.ty));
    own_metadata().into_iter().map(|(_, field)| field).chain(of_value).collect()
}

/// What a scan needs of a run of one partition's messages.
#[derive(Default)]
pub(super) struct Messages {
    offsets: Vec<i64>,
    keys: Payloads,
    values: Payloads,
    headers: Payloads,
    timestamps: Vec<(i64, &'static str)>,
    epochs: Vec<Option<i32>>,
}

pub(super) struct RowDecoder {
    key: Option<Box<dyn MessageDecoder>>,
    value: Box<dyn MessageDecoder>,
    is_upsert: bool,
    schema: SchemaRef,
    /// Where each column of `schema` comes from.
    origins: Vec<Origin>,
    needs_headers: bool,
    needs_timestamps: bool,
    needs_epochs: bool,
    /// The size of the last run's values, which the next is likely to have too.
    usual_size: usize,
    /// The offsets of the last run's messages, and the message of each row unless each gave one.
    last_offsets: Vec<i64>,
    last_messages: Option<UInt32Array>,
    place: String,
    rejects: Rejects,
}

enum Origin {
    Key(usize),
    Value(usize),
    /// The value, or for a tombstone the key.
    Either {
        key: usize,
        value: usize,
    },
    Message(Metadata),
}

/// For each row that is emitted: its message, its row of the keys, and its row of the values unless it is a tombstone.
struct Pairs {
    messages: UInt32Array,
    keys: UInt32Array,
    values: UInt32Array,
}

impl RowDecoder {
    pub(super) fn new(table: &KafkaTable, scan: &ScanRequest, job: &JobContext) -> Result<Self> {
        let layout = &table.layout;
        let mut key = DecodeRequest {
            table: table.name.clone(),
            columns: Vec::new(),
            metadata: Vec::new(),
            author: Author::Sink { wrote_header: false },
            batch_size: job.batch_size,
            rejects: job.rejects.clone(),
            retraction_needs: scan.retraction_needs().clone(),
            left_out: Default::default(),
            conditions: Vec::new(),
            part: FilePart::WHOLE,
        };
        let mut value = key.clone();
        let mut origins = Vec::new();
        for column in &scan.columns {
            let position =
                layout.columns.iter().position(|known| known.name == column.name).unwrap_or(usize::MAX);
            let add = |request: &mut DecodeRequest, name: &str| {
                request.columns.push(Field::new(name, column.ty.clone()));
                request.columns.len() - 1
            };
            origins.push(
                match (
                    layout.key.as_ref().and_then(|key| key.name_of(position)),
                    layout.value.name_of(position),
                ) {
                    (Some(name), Some(_)) if layout.is_upsert => {
                        Origin::Either { key: add(&mut key, name), value: add(&mut value, &column.name) }
                    }
                    (_, Some(name)) => Origin::Value(add(&mut value, name)),
                    (Some(name), None) => Origin::Key(add(&mut key, name)),
                    (None, None) => return Err(Error::internal(format!("the table has no column {column}"))),
                },
            );
        }
        for wanted in &scan.metadata {
            origins.push(match own_metadata().into_iter().find(|(_, field)| field.name == wanted.name) {
                Some((metadata, _)) => Origin::Message(metadata),
                None => {
                    let name = wanted.name.strip_prefix(OF_VALUE).unwrap_or(&wanted.name);
                    value.metadata.push(Field::new(name, wanted.ty.clone()));
                    Origin::Value(value.columns.len() + value.metadata.len() - 1)
                }
            });
        }
        let needs =
            |any: &[Metadata]| origins.iter().any(|it| matches!(it, Origin::Message(it) if any.contains(it)));
        Ok(Self {
            key: layout.key.as_ref().map(|part| part.format.decoder(&key, job)).transpose()?,
            value: layout.value.format.decoder(&value, job)?,
            is_upsert: layout.is_upsert,
            schema: scan.schema(),
            needs_headers: needs(&[headers::MAP, headers::LIST].map(Metadata::Headers)),
            needs_timestamps: needs(&[Metadata::Timestamp, Metadata::TimestampType]),
            needs_epochs: needs(&[Metadata::LeaderEpoch]),
            origins,
            usual_size: 0,
            last_offsets: Vec::new(),
            last_messages: None,
            place: format!("table `{}`", table.name),
            rejects: job.rejects.clone(),
        })
    }

    pub(super) fn new_messages(&mut self) -> Messages {
        let mut messages = Messages::default();
        messages.values.bytes.reserve(std::mem::take(&mut self.usual_size));
        messages
    }

    /// Copies what is needed of a message.
    #[inline]
    pub(super) fn gather(&self, messages: &mut Messages, fetched: Fetched<'_>) -> Result<(), Code> {
        messages.offsets.push(fetched.offset());
        messages.values.push(fetched.value());
        if self.key.is_some() {
            messages.keys.push(fetched.key());
        }
        messages.timestamps.extend(self.needs_timestamps.then(|| fetched.timestamp()));
        messages.epochs.extend(self.needs_epochs.then(|| fetched.leader_epoch()));
        if self.needs_headers {
            let start = messages.headers.bytes.len();
            fetched.headers(|name, value| headers::pack(&mut messages.headers.bytes, name, value))?;
            messages.headers.seal(start);
        }
        Ok(())
    }

    /// `None` if the messages give no row.
    pub(super) fn make(
        &mut self,
        mut messages: Messages,
        partition: &Partition,
    ) -> Result<Option<ChangeBatch>> {
        if messages.offsets.is_empty() {
            return Ok(None);
        }
        let keys = std::mem::take(&mut messages.keys);
        let mut values = std::mem::take(&mut messages.values);
        // The rows keep this buffer alive, and are charged for all of it.
        self.usual_size = values.bytes.len() + values.bytes.len() / 16;
        values.bytes.shrink_to(self.usual_size * 2);
        let is_tombstone =
            values.lens.iter().map(|len| self.is_upsert && *len == Payloads::NULL).collect_vec();
        let has_key = keys.lens.iter().map(|len| *len != Payloads::NULL).collect_vec();
        let mut key_ends = Vec::new();
        let mut value_ends = Vec::new();
        let offsets = &messages.offsets[..];
        let origin = partition.describe().into();
        let key_origin = format!("the key in {}", partition.describe()).into();
        let keys = self
            .key
            .as_mut()
            .map(|key| key.decode(keys, Run { origin: &key_origin, offsets }, &mut key_ends));
        // A tombstone is not for the value's format to judge.
        let present = is_tombstone.iter().map(|it| !it);
        let all_lens = std::mem::take(&mut values.lens);
        let (lens, own_offsets): (_, Vec<i64>) = all_lens
            .into_iter()
            .zip(offsets)
            .zip(present)
            .filter_map(|(pair, is_present)| is_present.then_some(pair))
            .unzip();
        values.lens = lens;
        let values =
            self.value.decode(values, Run { origin: &origin, offsets: &own_offsets }, &mut value_ends)?;
        let keys = keys.transpose()?;

        let is_one_each =
            |ends: &[u32]| ends.len() == offsets.len() && ends.iter().zip(1..).all(|(end, n)| *end == n);
        let pairs = match is_one_each(&value_ends) && (keys.is_none() || is_one_each(&key_ends)) {
            true => None,
            false => Some(pair(&is_tombstone, &key_ends, &value_ends, |message| match has_key[message] {
                true => Ok(()),
                false => self.reject_keyless(&origin, offsets[message]),
            })?),
        };
        let len = pairs.as_ref().map_or(offsets.len(), |pairs| pairs.messages.len());
        if len == 0 {
            return Ok(None);
        }
        let pick = |array: &ArrayRef, indices: fn(&Pairs) -> &UInt32Array| {
            pairs.as_ref().map_or_else(|| Ok(array.clone()), |pairs| take(array, indices(pairs), None))
        };
        let key =
            |index: usize| pick(keys.as_ref().unwrap_or(&values).rows().column(index), |pairs| &pairs.keys);
        let value = |index: usize| pick(values.rows().column(index), |pairs| &pairs.values);
        let columns = self.origins.iter().map(|origin| {
            Ok::<_, Error>(match (origin, pairs.as_ref().filter(|pairs| pairs.values.null_count() > 0)) {
                (Origin::Key(index), _) => key(*index)?,
                (Origin::Value(index), _) | (Origin::Either { value: index, .. }, None) => value(*index)?,
                (Origin::Either { key: in_key, value: in_value }, Some(pairs)) => {
                    zip(&is_not_null(&pairs.values)?, &value(*in_value)?, &key(*in_key)?)?
                }
                (Origin::Message(metadata), _) => {
                    pick(&messages.column(*metadata, partition)?, |it| &it.messages)?
                }
            })
        });
        let rows = record_batch(self.schema.clone(), columns.try_collect()?, len)?;
        self.last_messages = pairs.as_ref().map(|pairs| pairs.messages.clone());
        self.last_offsets = messages.offsets;
        let kind = |row: Option<u32>| match row {
            None => RowKind::Delete,
            Some(_) if self.is_upsert => RowKind::UpdateAfter,
            Some(row) => values.kind(row as usize),
        };
        Ok(Some(match &pairs {
            _ if !self.is_upsert && values.kinds().is_none() => rows.into(),
            Some(pairs) => ChangeBatch::new(rows, pairs.values.iter().map(kind).collect())?,
            None => ChangeBatch::new(rows, (0..len as u32).map(Some).map(kind).collect())?,
        }))
    }

    /// The offset of the message that has given a `row` of the last batch.
    pub(super) fn offset_of(&self, row: usize) -> Option<i64> {
        let message = match &self.last_messages {
            Some(messages) => *messages.values().get(row)? as usize,
            None => row,
        };
        self.last_offsets.get(message).copied()
    }

    /// Flink drops such a message without a word.
    #[cold]
    fn reject_keyless(&self, origin: &str, offset: i64) -> Result<()> {
        let origin = format!("{origin}, offset {offset}");
        let reason = "the message has no key";
        self.rejects.count(&self.place, RejectKind::UnreadableRecord, 1);
        self.rejects.keep(&self.place, RejectKind::UnreadableRecord, Rejected::new(&origin, reason, ""))
    }
}

/// `key_ends` has an entry for each message, or none without a key, and `value_ends` one for each that is no
/// tombstone. `lost` learns of each message that would have rows, but whose key has none.
fn pair(
    is_tombstone: &[bool],
    key_ends: &[u32],
    value_ends: &[u32],
    lost: impl Fn(usize) -> Result<()>,
) -> Result<Pairs> {
    let mut messages = Vec::new();
    let mut keys = Vec::new();
    let mut values = Vec::new();
    let mut key_start = 0;
    let mut value_start = 0;
    let mut value_ends = value_ends.iter();
    for (message, is_tombstone) in is_tombstone.iter().enumerate() {
        let key_rows =
            key_ends.get(message).map_or(0..1, |end| std::mem::replace(&mut key_start, *end)..*end);
        let value_end = if *is_tombstone { None } else { value_ends.next() };
        let value_rows = value_end.map_or(0..1, |end| std::mem::replace(&mut value_start, *end)..*end);
        if key_rows.is_empty() && !value_rows.is_empty() {
            lost(message)?;
        }
        for (value, key) in value_rows.cartesian_product(key_rows) {
            messages.push(message as u32);
            keys.push(key);
            values.push((!is_tombstone).then_some(value));
        }
    }
    Ok(Pairs { messages: messages.into(), keys: keys.into(), values: values.into() })
}

impl Messages {
    fn column(&self, metadata: Metadata, partition: &Partition) -> Result<ArrayRef> {
        let len = self.offsets.len();
        Ok(match metadata {
            Metadata::Topic => take(
                &StringViewArray::from_iter_values([&partition.topic]),
                &UInt32Array::from_value(0, len),
                None,
            )?,
            Metadata::Partition => Arc::new(Int32Array::from_value(partition.number, len)),
            Metadata::Headers(key) => headers::to_column(key, &self.headers)?,
            Metadata::LeaderEpoch => Arc::new(Int32Array::from_iter(&self.epochs)),
            Metadata::Offset => Arc::new(Int64Array::from(self.offsets.clone())),
            Metadata::Timestamp => {
                let millis = self.timestamps.iter().map(|(millis, _)| *millis);
                Arc::new(TimestampMillisecondArray::from_iter_values(millis).with_timezone("UTC"))
            }
            Metadata::TimestampType => {
                Arc::new(StringViewArray::from_iter_values(self.timestamps.iter().map(|(_, kind)| kind)))
            }
        })
    }
}

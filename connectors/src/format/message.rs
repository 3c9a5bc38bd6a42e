//! Formats for a broker's messages, whose keys and values each stand alone.
//!
//! A run of messages is decoded at once, out of one buffer that the string columns then point into. A message may give
//! any number of rows, and a row gives one message.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use tamias_runtime::connector::JobContext;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, ChangelogMode, Result};

use super::block::{Block, Place};
use super::charset::Charset;
use super::{DecodeRequest, Decoder, RecordFormat};

/// A format of keys or values.
pub(crate) trait MessageFormat: Send + Sync {
    /// The format of text that it is, which says what it holds beyond inserts of the columns.
    fn as_text(&self) -> Option<&dyn RecordFormat> {
        None
    }

    /// See [`RecordFormat::changelog_mode`].
    fn changelog_mode(&self) -> ChangelogMode {
        self.as_text().map_or(ChangelogMode::INSERT_ONLY, RecordFormat::changelog_mode)
    }

    /// See [`RecordFormat::readable_metadata`].
    fn readable_metadata(&self) -> Vec<Field> {
        self.as_text().map(RecordFormat::readable_metadata).unwrap_or_default()
    }

    /// See [`RecordFormat::check_writable`].
    fn check_writable(&self) -> Result<()> {
        self.as_text().map_or(Ok(()), RecordFormat::check_writable)
    }

    fn decoder(&self, request: &DecodeRequest, job: &JobContext) -> Result<Box<dyn MessageDecoder>>;

    fn encoder(self: Arc<Self>, job: &JobContext) -> Result<Arc<dyn MessageEncoder>>;
}

pub(crate) trait MessageDecoder: Send {
    /// The rows of `payloads`. For each of those, the number of rows up to its last is added to `ends`.
    fn decode(&mut self, payloads: Payloads, run: Run<'_>, ends: &mut Vec<u32>) -> Result<ChangeBatch>;
}

pub(crate) trait MessageEncoder: Send + Sync {
    /// Adds a payload for each row.
    fn encode(&self, batch: &ChangeBatch, out: &mut Payloads) -> Result<()>;
}

/// Where some payloads are from.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    /// What messages call their partition.
    pub(crate) origin: &'a Arc<str>,
    /// The offset of each payload's message in its partition.
    pub(crate) offsets: &'a [i64],
}

/// The keys or the values of a run of messages. Any of them may be null.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Payloads {
    /// Each that is not null, and a line feed, so that text never runs on from one to the next.
    pub(crate) bytes: Vec<u8>,
    /// The length of each, or [`NULL`](Self::NULL).
    pub(crate) lens: Vec<u32>,
}

impl Payloads {
    pub(crate) const NULL: u32 = u32::MAX;

    #[inline]
    pub(crate) fn push(&mut self, payload: Option<&[u8]>) {
        let Some(payload) = payload else { return self.lens.push(Self::NULL) };
        let start = self.bytes.len();
        self.bytes.extend_from_slice(payload);
        self.seal(start);
    }

    /// Makes a payload of the bytes that have been added from `start` on.
    #[inline]
    pub(crate) fn seal(&mut self, start: usize) {
        let len = self.bytes.len() - start;
        assert!(len < Self::NULL as usize, "no value is that large");
        self.lens.push(len as u32);
        self.bytes.push(b'\n');
    }

    /// Puts nulls among the payloads from `first` on, wherever `is_present` is false.
    pub(crate) fn spread(&mut self, first: usize, is_present: impl Iterator<Item = bool>) {
        let mut lens = self.lens.split_off(first).into_iter();
        self.lens.extend(is_present.map(|it| it.then(|| lens.next()).flatten().unwrap_or(Self::NULL)));
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.lens.clear();
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        Self::ranges(&self.lens).map(|range| range.map(|range| &self.bytes[range]))
    }

    /// Where the payloads of these lengths lie, without their line feeds.
    pub(super) fn ranges(lens: &[u32]) -> impl Iterator<Item = Option<Range<usize>>> {
        let mut next = 0;
        lens.iter().map(move |&len| {
            (len != Self::NULL).then(|| {
                let start = next;
                next += len as usize + 1;
                start..next - 1
            })
        })
    }

    /// The payloads as a block of UTF-8, and their lengths there.
    pub(super) fn into_block(mut self, charset: Charset, origin: &Arc<str>) -> (Block, Vec<u32>) {
        if charset != Charset::UTF_8 {
            let mut all = Self::default();
            let mut one = Vec::new();
            for payload in self.iter() {
                all.push(payload.map(|payload| charset.transcode(payload, &mut one)));
            }
            self = all;
        }
        (Block::new(Buffer::from_vec(self.bytes), true, origin.clone(), Place::START), self.lens)
    }
}

/// A record format as a format of messages. A null gives no row.
pub(super) struct TextMessages(pub(super) Arc<dyn RecordFormat>);

impl MessageFormat for TextMessages {
    fn as_text(&self) -> Option<&dyn RecordFormat> {
        Some(&*self.0)
    }

    fn decoder(&self, request: &DecodeRequest, _: &JobContext) -> Result<Box<dyn MessageDecoder>> {
        Ok(Box::new(TextDecoder {
            records: self.0.decoder(request)?,
            charset: self.0.read_options().charset,
        }))
    }

    fn encoder(self: Arc<Self>, _: &JobContext) -> Result<Arc<dyn MessageEncoder>> {
        Ok(self)
    }
}

impl MessageEncoder for TextMessages {
    fn encode(&self, batch: &ChangeBatch, out: &mut Payloads) -> Result<()> {
        let charset = self.0.read_options().charset;
        self.0.encode(batch, &mut |record| {
            let start = out.bytes.len();
            match charset == Charset::UTF_8 {
                true => out.bytes.extend_from_slice(record),
                false => charset.encode(&String::from_utf8_lossy(record), &mut out.bytes)?,
            }
            out.seal(start);
            Ok(())
        })
    }
}

struct TextDecoder {
    records: Box<dyn Decoder>,
    charset: Charset,
}

impl MessageDecoder for TextDecoder {
    fn decode(&mut self, payloads: Payloads, run: Run<'_>, ends: &mut Vec<u32>) -> Result<ChangeBatch> {
        let (mut block, lens) = payloads.into_block(self.charset, run.origin);
        for (range, &offset) in Payloads::ranges(&lens).zip(run.offsets) {
            if let Some(Range { mut start, end }) = range {
                block.turn_to(start..end + 1, offset);
                self.records.decode(&block, &mut start, usize::MAX)?;
            }
            ends.push(self.records.len() as u32);
        }
        self.records.finish()
    }
}

//! Reads the files of a state as [`Segment`]s. That needs no operator, as a snapshot says what its bytes mean.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use super::disk::{KEYS, overflow_name};
use super::header::{Header, malformed};
use crate::Result;
use crate::state::codec::SavedType;
use crate::state::files::{Content, OwnedId, RecordId};
use crate::state::{
    ByteStrings, Overflow, Room, RowCodec, Segment, SegmentKind, StateContext, StateSnapshot,
};

/// The keys of a snapshot that are in a context's key groups.
pub(crate) struct SavedSegments<'a> {
    snapshot: &'a StateSnapshot,
    context: &'a StateContext,
    key_codec: RowCodec,
    value_codec: RowCodec,
}

/// Saved pieces of one kind, on their way into a segment.
struct Pieces {
    kind: SegmentKind,
    keys: ByteStrings,
    timers: Vec<Option<i64>>,
    last_writes: Vec<Option<i64>>,
    values: ByteStrings,
}

type SegmentVisitor<'a> = dyn FnMut(Segment) -> Result<()> + 'a;

impl<'a> SavedSegments<'a> {
    pub(crate) fn new(snapshot: &'a StateSnapshot, context: &'a StateContext) -> Result<Self> {
        let codec = |types: &[SavedType]| {
            let types = types.iter().map(SavedType::to_arrow).collect::<Option<Vec<_>>>();
            types.map(RowCodec::of_types).ok_or_else(malformed)
        };
        let key_codec = codec(&snapshot.layout.keys)?;
        let value_codec = codec(&snapshot.layout.values)?;
        Ok(Self { snapshot, context, key_codec, value_codec })
    }

    /// Shows `visit` all segments. The pieces of one key come in the order in which they were written.
    pub(crate) fn read(&self, visit: &mut SegmentVisitor<'_>) -> Result<()> {
        let mut table = self.context.table(Content::Keys);
        table.adopt(self.snapshot.runs(KEYS));
        let mut cursor = table.cursor_at(RecordId::default())?;
        // The first round has the heads. Each further one has the next amendment of each key that has so many.
        let mut rounds = vec![Pieces::new(SegmentKind::Whole)];
        let mut room = Room::BATCH;
        let mut last_key = OwnedId::default();
        let mut round = 0;
        while let Some(record) = cursor.record() {
            let id = record.id;
            round = match id.is_head() {
                true => 0,
                false if id.has_same_key(last_key.get()) => round + 1,
                false => 1,
            };
            last_key.set(id);
            if let Some((header, piece)) = record.value.map(Header::split).transpose()? {
                room.take(piece.len());
                if header.overflows.is_empty() {
                    rounds.resize_with(rounds.len().max(round + 1), || Pieces::new(SegmentKind::Amended));
                    rounds[round].push(id.key, &header, piece);
                } else {
                    self.read_large_key(id, &header, piece, visit)?;
                }
            }
            cursor.advance()?;
            if room.is_spent() || cursor.record().is_none() {
                self.context.workspace.cancel.check()?;
                rounds.drain(..).try_for_each(|pieces| visit(self.segment(pieces)?))?;
                rounds.push(Pieces::new(SegmentKind::Whole));
                room = Room::BATCH;
                round = 0;
            }
        }
        Ok(())
    }

    /// Shows a key's entries in the overflows, and then its head, all to be merged. Such a key has no other piece.
    fn read_large_key(
        &self,
        head: RecordId<'_>,
        header: &Header<'_>,
        piece: &[u8],
        visit: &mut SegmentVisitor<'_>,
    ) -> Result<()> {
        for (column, reference) in header.references() {
            let mut overflow = Overflow::default();
            overflow.attach(self.context);
            overflow
                .table
                .iter_mut()
                .for_each(|table| table.adopt(self.snapshot.runs(&overflow_name(column))));
            overflow.read_reference(0, head.position, reference).ok_or_else(malformed)?;
            let width = Some(self.snapshot.layout.values.len())
                .filter(|width| column < *width)
                .ok_or_else(malformed)?;
            let mut next = Some(Vec::new());
            while let Some(start) = next {
                let entries = overflow.scan_pieces(0, &start, column, width)?;
                let mut pieces = Pieces::new(SegmentKind::Merged);
                entries.values.iter().for_each(|piece| pieces.push(head.key, &Header::default(), piece));
                visit(self.segment(pieces)?)?;
                next = entries.next;
            }
        }
        let mut pieces = Pieces::new(SegmentKind::Merged);
        pieces.push(head.key, header, piece);
        visit(self.segment(pieces)?)
    }

    fn segment(&self, pieces: Pieces) -> Result<Segment> {
        let times =
            [pieces.timers, pieces.last_writes].map(|times| Arc::new(Int64Array::from(times)) as ArrayRef);
        Ok(Segment {
            kind: pieces.kind,
            time: self.snapshot.time,
            len: pieces.keys.len(),
            keys: self.key_codec.decode(pieces.keys.iter())?,
            values: [times.into(), self.value_codec.decode(pieces.values.iter())?].concat(),
        })
    }
}

impl Pieces {
    fn new(kind: SegmentKind) -> Self {
        Self {
            kind,
            keys: ByteStrings::default(),
            timers: Vec::new(),
            last_writes: Vec::new(),
            values: ByteStrings::default(),
        }
    }

    fn push(&mut self, key: &[u8], header: &Header<'_>, piece: &[u8]) {
        self.keys.push(key);
        self.timers.push(header.timer);
        self.last_writes.push(header.ttl.map(|times| times.last));
        self.values.push(piece);
    }
}

//! Which pieces of an object to fetch for the reads that have been announced, and when each is no longer needed.
//!
//! Each sequence of reads holds the piece that it is in, and has its next one fetched meanwhile. So the memory grows with the
//! number of sequences, and not with the object.

use std::ops::Range;

/// The most bytes that one request fetches.
const PIECE_SIZE: u64 = 4 << 20;
/// Ranges with no more than this between them are fetched together.
const LARGEST_GAP: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct ReadPlan {
    /// In the order of their offsets, and without overlaps.
    segments: Vec<Segment>,
    pieces: Vec<Piece>,
    /// For each sequence, the segment that it read last.
    current: Vec<Option<usize>>,
    /// The first piece of each sequence, until the first read.
    first_pieces: Vec<usize>,
}

/// The bytes of one sequence within one piece.
struct Segment {
    range: Range<u64>,
    sequence: usize,
    piece: usize,
    /// The piece of its sequence's next segment.
    next_piece: Option<usize>,
}

/// What one request fetches.
struct Piece {
    range: Range<u64>,
    /// How many of its segments are still to be read.
    segments_left: usize,
}

/// What to do for one read. Pieces are given by their numbers.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Step {
    /// The piece that has the first byte.
    pub(super) piece: usize,
    /// Where the read has to stop.
    pub(super) end: u64,
    /// The pieces that will be needed soon.
    pub(super) upcoming: Vec<usize>,
    /// A piece that is not needed any more.
    pub(super) finished: Option<usize>,
}

impl ReadPlan {
    /// The plan for those bytes of the `sequences` that are `within` a range. A damaged file may announce any ranges.
    pub(super) fn new(sequences: &[Vec<Range<u64>>], within: &Range<u64>) -> Self {
        let mut ranges = Vec::new();
        for (sequence, own) in sequences.iter().enumerate() {
            ranges.extend(own.iter().map(|range| (range.start, range.end.min(within.end), sequence)));
        }
        ranges.sort_unstable();

        let mut plan = Self { current: vec![None; sequences.len()], ..Self::default() };
        let mut last_segments: Vec<Option<usize>> = vec![None; sequences.len()];
        let mut planned_to = within.start;
        for (start, end, sequence) in ranges {
            for start in (start.max(planned_to)..end).step_by(PIECE_SIZE as usize) {
                planned_to = end.min(start + PIECE_SIZE);
                let piece = plan.add_to_piece(start..planned_to);
                match last_segments[sequence].replace(plan.segments.len()) {
                    Some(last) => plan.segments[last].next_piece = Some(piece),
                    None => plan.first_pieces.push(piece),
                }
                plan.segments.push(Segment { range: start..planned_to, sequence, piece, next_piece: None });
            }
        }
        plan
    }

    pub(super) fn range_of(&self, piece: usize) -> Range<u64> {
        self.pieces[piece].range.clone()
    }

    /// Notes a read from `offset` on. Returns `None` if that was not announced.
    pub(super) fn step(&mut self, offset: u64) -> Option<Step> {
        let index = self.segments.partition_point(|segment| segment.range.end <= offset);
        let segment = self.segments.get(index).filter(|segment| segment.range.start <= offset)?;
        let upcoming = std::mem::take(&mut self.first_pieces);
        let mut step = Step { piece: segment.piece, end: segment.range.end, upcoming, finished: None };
        let last = self.current[segment.sequence].replace(index);
        if last == Some(index) {
            return Some(step);
        }
        step.upcoming.extend(segment.next_piece);
        if let Some(left) = last.map(|last| self.segments[last].piece) {
            let piece = &mut self.pieces[left];
            piece.segments_left = piece.segments_left.saturating_sub(1);
            if piece.segments_left == 0 && left != step.piece {
                step.finished = Some(left);
            }
        }
        Some(step)
    }

    /// Adds the range of a segment to the last piece or to a new one, and returns which.
    fn add_to_piece(&mut self, range: Range<u64>) -> usize {
        match self.pieces.last_mut() {
            Some(last)
                if range.start - last.range.end <= LARGEST_GAP
                    && range.end - last.range.start <= PIECE_SIZE =>
            {
                last.range.end = range.end;
                last.segments_left += 1;
            }
            _ => self.pieces.push(Piece { range, segments_left: 1 }),
        }
        self.pieces.len() - 1
    }
}

#[cfg(test)]
#[expect(clippy::single_range_in_vec_init, reason = "a sequence may have one range")]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn pieces(plan: &ReadPlan) -> Vec<Range<u64>> {
        (0..plan.pieces.len()).map(|piece| plan.range_of(piece)).collect()
    }

    #[test]
    fn a_long_range_is_fetched_one_piece_ahead_and_each_is_dropped_when_it_is_left() {
        let mut plan = ReadPlan::new(&[vec![0..10 * MIB]], &(MIB..10 * MIB));
        assert_eq!(pieces(&plan), [MIB..5 * MIB, 5 * MIB..9 * MIB, 9 * MIB..10 * MIB]);
        let step = |piece, end, upcoming, finished| Some(Step { piece, end, upcoming, finished });
        assert_eq!(plan.step(0), None);
        assert_eq!(plan.step(MIB), step(0, 5 * MIB, vec![0, 1], None));
        assert_eq!(plan.step(2 * MIB), step(0, 5 * MIB, vec![], None));
        assert_eq!(plan.step(5 * MIB), step(1, 9 * MIB, vec![2], Some(0)));
        assert_eq!(plan.step(9 * MIB), step(2, 10 * MIB, vec![], Some(1)));
    }

    #[test]
    fn neighbouring_columns_share_a_piece_until_both_have_left_it() {
        let columns = [vec![0..10, MIB..MIB + 10], vec![15..20, MIB + 10..MIB + 20]];
        let mut plan = ReadPlan::new(&columns, &(0..2 * MIB));
        assert_eq!(pieces(&plan), [0..20, MIB..MIB + 20]);
        assert_eq!(plan.step(12), None);
        let finished = [0, 15, MIB, 17, MIB + 10].map(|offset| plan.step(offset).unwrap().finished);
        assert_eq!(finished, [None, None, None, None, Some(0)]);
    }

    #[test]
    fn ranges_that_overlap_or_lie_beyond_the_end_are_cut() {
        let plan = ReadPlan::new(&[vec![0..u64::MAX], vec![5..50, 900..1000], vec![]], &(0..100));
        assert_eq!(pieces(&plan), [0..100]);
    }
}

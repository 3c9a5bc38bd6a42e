//! Finding the next special byte, inlined into the decoders.
//!
//! Most values are shorter than one vector, so the call that `memchr` makes through a function pointer
//! costs more than the search. SSE2 is part of every x86-64 processor; others compare a word at a time.

/// The offset of the first of `needles` at or after `from`, or the length of `bytes` if there is none.
#[inline(always)]
pub(crate) fn find_any<const N: usize>(bytes: &[u8], mut from: usize, needles: [u8; N]) -> usize {
    while let Some(chunk) = bytes.get(from..).and_then(|rest| rest.first_chunk()) {
        if let Some(offset) = find_in_chunk(chunk, needles) {
            return from + offset;
        }
        from += chunk.len();
    }
    (from..bytes.len()).find(|&at| needles.contains(&bytes[at])).unwrap_or(bytes.len())
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
#[expect(unsafe_code, reason = "vector instructions make decoding measurably faster")]
fn find_in_chunk<const N: usize>(chunk: &[u8; 32], needles: [u8; N]) -> Option<usize> {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8, _mm_setzero_si128,
    };
    let mut found = 0_u32;
    for half in [0, 16] {
        // SAFETY: SSE2 is enabled, and the load, which needs no alignment, reads 16 of the chunk's 32 bytes.
        let mask = unsafe {
            let bytes = _mm_loadu_si128(chunk.as_ptr().add(half).cast());
            let mut hits = _mm_setzero_si128();
            for needle in needles {
                hits = _mm_or_si128(hits, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(needle.cast_signed())));
            }
            _mm_movemask_epi8(hits)
        };
        found |= mask.cast_unsigned() << half;
    }
    (found != 0).then(|| found.trailing_zeros() as usize)
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
use find_in_word as find_in_chunk;

#[cfg(any(test, not(all(target_arch = "x86_64", target_feature = "sse2"))))]
#[inline(always)]
fn find_in_word<const N: usize>(chunk: &[u8; 8], needles: [u8; N]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*chunk);
    let found = needles.iter().fold(0, |found, &needle| {
        // A borrow may mark bytes after the first match, but never one before it.
        let zero_where_equal = word ^ (ONES * u64::from(needle));
        found | zero_where_equal.wrapping_sub(ONES) & !zero_where_equal & (ONES * 0x80)
    });
    (found != 0).then(|| found.trailing_zeros() as usize / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_needle_at_every_offset_from_every_start() {
        for at in 0..80 {
            let mut bytes = [0xA2; 80];
            bytes[at] = b'"';
            for from in 0..=81 {
                assert_eq!(find_any(&bytes, from, [b'\\', b'"']), if from <= at { at } else { 80 });
            }
            assert_eq!(find_in_word(bytes.first_chunk().unwrap(), [b'\\', b'"']), (at < 8).then_some(at));
        }
    }
}

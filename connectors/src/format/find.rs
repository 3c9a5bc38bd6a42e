//! Finding the next special byte, inlined into the decoders.
//!
//! Most values are shorter than one vector, so the call that `memchr` makes through a function pointer
//! costs more than the search. SSE2 is part of every x86-64 processor, and AVX2 is used where one has it; others
//! compare a word at a time.

/// The bytes that are compared at once.
pub(crate) const STRIDE: usize = 32;

/// The offset of the first of `needles` at or after `from`, or the length of `bytes` if there is none.
#[inline(always)]
pub(crate) fn find_any<const N: usize>(bytes: &[u8], mut from: usize, needles: [u8; N]) -> usize {
    while let Some(chunk) = bytes.get(from..).and_then(|rest| rest.first_chunk()) {
        match Baseline.marks(chunk, needles) {
            0 => from += STRIDE,
            marks => return from + marks.trailing_zeros() as usize,
        }
    }
    (from..bytes.len()).find(|&at| needles.contains(&bytes[at])).unwrap_or(bytes.len())
}

/// A set of instructions. Having one proves that this processor runs them.
pub(crate) trait Vectors: Copy {
    /// A bit for each byte of `chunk`, from the lowest on, that is set if the byte is one of `needles`.
    fn marks<const N: usize>(self, chunk: &[u8; STRIDE], needles: [u8; N]) -> u32;
}

/// Work that is compiled once for each set of [`Vectors`]. It must be inlined, with all that is to use them, so
/// no closure may.
pub(crate) trait Vectorised {
    type Output;

    fn run(self, vectors: impl Vectors) -> Self::Output;

    /// Runs with the best that this processor has.
    #[inline(always)]
    fn dispatch(self) -> Self::Output
    where
        Self: Sized,
    {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = x86::Avx2::detect() {
            return avx2.run(self);
        }
        run_baseline(self)
    }
}

#[inline(never)]
fn run_baseline<W: Vectorised>(work: W) -> W::Output {
    work.run(Baseline)
}

/// What every processor of the target has.
#[derive(Clone, Copy)]
struct Baseline;

impl Vectors for Baseline {
    #[inline(always)]
    fn marks<const N: usize>(self, chunk: &[u8; STRIDE], needles: [u8; N]) -> u32 {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        return x86::sse2_marks(chunk, needles);
        #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
        word_marks(chunk, needles)
    }
}

#[cfg(any(test, not(all(target_arch = "x86_64", target_feature = "sse2"))))]
#[inline(always)]
fn word_marks<const N: usize>(chunk: &[u8; STRIDE], needles: [u8; N]) -> u32 {
    const ONES: u64 = u64::MAX / 255;
    const LOW_BITS: u64 = ONES * 0x7F;
    let mut marks = 0;
    for (index, word) in (0..).zip(chunk.as_chunks().0) {
        let top_bits = needles.iter().fold(0, |found, &needle| {
            let zero_where_equal = u64::from_le_bytes(*word) ^ (ONES * u64::from(needle));
            found | !(((zero_where_equal & LOW_BITS) + LOW_BITS) | zero_where_equal | LOW_BITS)
        });
        // The product has the top bits of all eight bytes in its highest byte.
        marks |= ((top_bits.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u32) << (8 * index);
    }
    marks
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "vector instructions make decoding measurably faster")]
mod x86 {
    use std::arch::x86_64::{
        _mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8, _mm256_or_si256, _mm256_set1_epi8,
        _mm256_setzero_si256,
    };
    use std::sync::LazyLock;

    use super::{STRIDE, Vectorised, Vectors};

    #[cfg(target_feature = "sse2")]
    #[inline(always)]
    pub(super) fn sse2_marks<const N: usize>(chunk: &[u8; STRIDE], needles: [u8; N]) -> u32 {
        use std::arch::x86_64::{
            _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
            _mm_setzero_si128,
        };
        let mut marks = 0;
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
            marks |= mask.cast_unsigned() << half;
        }
        marks
    }

    /// AVX2, and the instructions on bits that came with it.
    #[derive(Clone, Copy)]
    pub(super) struct Avx2(());

    impl Avx2 {
        #[inline(always)]
        pub(super) fn detect() -> Option<Self> {
            static IS_THERE: LazyLock<bool> = LazyLock::new(|| {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("bmi1")
                    && is_x86_feature_detected!("bmi2")
                    && is_x86_feature_detected!("popcnt")
            });
            IS_THERE.then_some(Self(()))
        }

        #[inline(always)]
        pub(super) fn run<W: Vectorised>(self, work: W) -> W::Output {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn enabled<W: Vectorised>(vectors: Avx2, work: W) -> W::Output {
                work.run(vectors)
            }
            // SAFETY: `self` comes only from `detect`, which has found these features.
            unsafe { enabled(self, work) }
        }
    }

    impl Vectors for Avx2 {
        #[inline(always)]
        fn marks<const N: usize>(self, chunk: &[u8; STRIDE], needles: [u8; N]) -> u32 {
            // SAFETY: `self` proves that there is AVX2, and the load, which needs no alignment, reads just the chunk.
            unsafe {
                let bytes = _mm256_loadu_si256(chunk.as_ptr().cast());
                let mut hits = _mm256_setzero_si256();
                for needle in needles {
                    hits = _mm256_or_si256(
                        hits,
                        _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(needle.cast_signed())),
                    );
                }
                _mm256_movemask_epi8(hits).cast_unsigned()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEEDLES: [u8; 2] = [b'\\', b'"'];

    struct Marks([u8; STRIDE]);

    impl Vectorised for Marks {
        type Output = u32;

        fn run(self, vectors: impl Vectors) -> u32 {
            vectors.marks(&self.0, NEEDLES)
        }
    }

    #[test]
    fn marks_every_needle_and_nothing_else_with_any_instructions() {
        for wanted in (0..2000_u32).map(|seed| seed.wrapping_mul(0x9e37_79b9)) {
            let others = [0, NEEDLES[0] ^ 1, NEEDLES[1] | 0x80, 0xFF];
            let chunk =
                std::array::from_fn(
                    |at| if wanted >> at & 1 == 1 { NEEDLES[at % 2] } else { others[at % 4] },
                );
            let marks = [word_marks(&chunk, NEEDLES), run_baseline(Marks(chunk)), Marks(chunk).dispatch()];
            assert_eq!(marks, [wanted; 3]);
        }
    }

    #[test]
    fn finds_a_needle_at_every_offset_from_every_start_with_any_instructions() {
        for at in 0..80 {
            let mut bytes = [0xA2; 80];
            bytes[at] = NEEDLES[at % 2];
            for from in 0..=81 {
                assert_eq!(find_any(&bytes, from, NEEDLES), if from <= at { at } else { 80 });
            }
            let chunk = *bytes.first_chunk().unwrap();
            let marks = [word_marks(&chunk, NEEDLES), run_baseline(Marks(chunk)), Marks(chunk).dispatch()];
            assert_eq!(marks.map(|marks| marks.trailing_zeros() as usize), [at.min(STRIDE); 3]);
        }
    }
}

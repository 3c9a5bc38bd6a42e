//! A Bloom filter in which all the bits of one hash lie in 32 bytes, so that a test costs one miss of the processor's cache.

use twox_hash::XxHash3_64;

use super::RecordId;

/// With this many bits for each hash, about one test in 400 is wrongly positive.
const BITS_PER_HASH: usize = 14;

const BUCKET_SIZE: usize = 32;

type Bucket = [[u8; 4]; BUCKET_SIZE / 4];

/// The hash under which a filter has `id`. A position is a hash of its key already.
#[inline]
pub(super) fn hash_of(id: RecordId<'_>) -> u64 {
    match id.is_head() {
        true => id.position.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        false => XxHash3_64::oneshot_with_seed(id.position, id.subkey),
    }
}

/// Appends a filter of `hashes` to `out`.
pub(super) fn write(hashes: &[u64], out: &mut Vec<u8>) {
    let mut buckets = vec![Bucket::default(); (hashes.len() * BITS_PER_HASH).div_ceil(8 * BUCKET_SIZE)];
    for &hash in hashes {
        let index = bucket_of(hash, buckets.len());
        for (word, bit) in buckets[index].iter_mut().zip(bits_of(hash)) {
            *word = (u32::from_le_bytes(*word) | bit).to_le_bytes();
        }
    }
    out.extend_from_slice(buckets.as_flattened().as_flattened());
}

/// Whether `hash` may be one of those that `filter` was made of.
#[inline]
pub(super) fn may_hold(filter: &[u8], hash: u64) -> bool {
    let (buckets, _) = filter.as_chunks::<BUCKET_SIZE>();
    let Some(bucket) = buckets.get(bucket_of(hash, buckets.len())) else { return false };
    let words = bucket.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    words.zip(bits_of(hash)).fold(0, |missing, (word, bit)| missing | (bit & !word)) == 0
}

#[inline]
fn bucket_of(hash: u64, buckets: usize) -> usize {
    (((hash >> 32) * buckets as u64) >> 32) as usize
}

/// One bit for each word of a bucket.
#[inline]
fn bits_of(hash: u64) -> [u32; 8] {
    let bits = (hash ^ hash >> 29).wrapping_mul(0xd6e8_feb8_6659_fd93);
    std::array::from_fn(|word| 1 << (bits >> (24 + 5 * word) & 31))
}

//! The frame around each block of a file: its checksum, and its compression.
//!
//! The header is a CRC-32, the number of bytes that follow the header, their number once decompressed, and the kind. The first
//! three are little-endian 32-bit numbers. Where the two lengths differ, the bytes are an LZ4 block.

use crate::{Error, ErrorKind, Result};

pub(super) const HEADER_SIZE: usize = 13;
const CHECKSUM_SIZE: usize = 4;

/// LZ4 makes no block smaller than this fraction of its length.
const MAX_RATIO: usize = 256;

/// The numbers are part of the checkpoint format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockKind {
    /// Records, the last of which is the last of its key.
    Data = 0,
    /// Records whose last key goes on in the next data block.
    UnfinishedData = 1,
    Index = 2,
}

/// Where a block's checksum starts from. It depends on the file and the offset, so that a block in the wrong place fails too.
#[derive(Debug, Clone, Copy)]
pub(super) struct Seed(u32);

impl Seed {
    pub(super) fn new(salt: u32, offset: u64) -> Self {
        Self(salt ^ offset as u32 ^ (offset >> 32) as u32)
    }

    pub(super) fn checksum(self, bytes: &[u8]) -> [u8; CHECKSUM_SIZE] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    }
}

/// Appends a block of `content` to `out`. If it `compresses` and that saves an eighth, it does so and returns true.
pub(super) fn write(
    out: &mut Vec<u8>,
    kind: BlockKind,
    content: &[u8],
    seed: Seed,
    compresses: bool,
) -> Result<bool> {
    let len = u32::try_from(content.len() + HEADER_SIZE)
        .map(|_| content.len() as u32)
        .map_err(|_| Error::new(ErrorKind::LimitExceeded, "one value in the state is larger than 4 GiB"))?;
    let start = out.len();
    let body = start + HEADER_SIZE;
    let mut compressed_len = None;
    if compresses {
        out.resize(body + lz4_flex::block::get_maximum_output_size(content.len()), 0);
        compressed_len = lz4_flex::block::compress_into(content, &mut out[body..])
            .ok()
            .filter(|len| *len < content.len() - content.len() / 8);
    }
    out.resize(body + compressed_len.unwrap_or(0), 0);
    if compressed_len.is_none() {
        out.extend_from_slice(content);
    }
    let stored_len = (out.len() - body) as u32;
    out[start + 4..start + 8].copy_from_slice(&stored_len.to_le_bytes());
    out[start + 8..start + 12].copy_from_slice(&len.to_le_bytes());
    out[start + 12] = kind as u8;
    let checksum = seed.checksum(&out[start + CHECKSUM_SIZE..]);
    out[start..start + CHECKSUM_SIZE].copy_from_slice(&checksum);
    Ok(compressed_len.is_some())
}

/// The length of the block that `bytes` start with, its header included. That has yet to be verified.
pub(super) fn framed_len(bytes: &[u8]) -> Option<usize> {
    Some(HEADER_SIZE + u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?) as usize)
}

/// Verifies the block that is all of `bytes`, and replaces `content` by its content. Returns `None` if it is damaged.
pub(super) fn read(bytes: &[u8], seed: Seed, content: &mut Vec<u8>) -> Option<BlockKind> {
    let (header, body) = bytes.split_first_chunk::<HEADER_SIZE>()?;
    if header[..CHECKSUM_SIZE] != seed.checksum(&bytes[CHECKSUM_SIZE..]) {
        return None;
    }
    let len = u32::from_le_bytes(*header[8..].first_chunk()?) as usize;
    if len == body.len() {
        body.clone_into(content);
    } else if len / MAX_RATIO <= body.len() {
        content.resize(len, 0);
        lz4_flex::block::decompress_into(body, content).ok().filter(|written| *written == len)?;
    } else {
        return None;
    }
    [BlockKind::Data, BlockKind::UnfinishedData, BlockKind::Index]
        .into_iter()
        .find(|kind| *kind as u8 == header[12])
}

//! Reads the logs in which a checkpoint of format 1 holds its states.
//!
//! A log is a run of segments. A segment is a header, its keys and values as one Arrow IPC stream, and a CRC-32 that covers the
//! file up to there. The header is five little-endian 64-bit numbers: the stream's length, the kind, the time, the number of
//! keys and the number of key columns.

use std::io::{BufReader, Read};

use arrow::array::ArrayRef;
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::state::{Segment, SegmentKind};
use crate::storage::{Location, ObjectReader, damaged, unreadable};

const HEADER_SIZE: usize = 40;
const CHECKSUM_SIZE: usize = 4;
const READ_SIZE: usize = 1 << 20;

/// The states whose segments of the third kind hold changes. Those of any other state hold their keys whole.
const AMENDED_STATES: [&str; 4] = ["groups", "windows", "left-rows", "right-rows"];

/// A prefix of a log file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedLog {
    pub(super) file: String,
    len: u64,
    /// The checksum of the last segment in the prefix.
    checksum: u32,
}

/// Hands each segment of a saved prefix to `each`, once its checksum has been verified.
pub(super) fn read(
    path: &Location,
    state: &str,
    saved: &SavedLog,
    mut each: impl FnMut(Segment) -> Result<()>,
) -> Result<()> {
    let cannot_read = |cause| unreadable(path, &cause);
    let object = path.get().map_err(cannot_read)?;
    let size = object.info().map_err(cannot_read)?.size;
    let mut file = BufReader::with_capacity(READ_SIZE, ObjectReader::new(object, 0));
    if size < saved.len {
        return Err(damaged(path, format_args!("it has {size} bytes instead of {}", saved.len)));
    }
    let mut at = 0;
    let mut checksum = 0;
    while at < saved.len {
        let wrong = || damaged(path, format_args!("the segment at byte {at} fails its checksum"));
        let room = (saved.len - at).checked_sub((HEADER_SIZE + CHECKSUM_SIZE) as u64).ok_or_else(wrong)?;
        let mut header = [[0; 8]; HEADER_SIZE / 8];
        let mut trailer = [0; CHECKSUM_SIZE];
        file.read_exact(header.as_flattened_mut()).map_err(cannot_read)?;
        let [size, kind, time, len, key_columns] = header.map(u64::from_le_bytes);
        let mut stream = MutableBuffer::from_len_zeroed(
            Some(size).filter(|size| *size <= room).ok_or_else(wrong)? as usize,
        );
        file.read_exact(stream.as_slice_mut())
            .and_then(|()| file.read_exact(&mut trailer))
            .map_err(cannot_read)?;
        checksum = extended(extended(checksum, header.as_flattened()), &stream);
        let kind = match kind {
            0 => SegmentKind::Removed,
            2 if AMENDED_STATES.contains(&state) => SegmentKind::Amended,
            1 | 2 => SegmentKind::Whole,
            _ => return Err(wrong()),
        };
        if checksum != u32::from_le_bytes(trailer) {
            return Err(wrong());
        }
        let mut keys = decode(stream.into()).map_err(|cause| damaged(path, cause))?;
        let values = keys.split_off(keys.len().min(key_columns as usize));
        each(Segment { kind, time: time.cast_signed(), len: len as usize, keys, values })?;
        at += size + (HEADER_SIZE + CHECKSUM_SIZE) as u64;
    }
    if checksum == saved.checksum { Ok(()) } else { Err(damaged(path, "it is not the file that was saved")) }
}

fn decode(mut stream: Buffer) -> Result<Vec<ArrayRef>, ArrowError> {
    Ok(StreamDecoder::new().decode(&mut stream)?.map(|rows| rows.columns().to_vec()).unwrap_or_default())
}

fn extended(checksum: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    hasher.update(bytes);
    hasher.finalize()
}

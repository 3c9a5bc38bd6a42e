//! The header and the blocks of an object container file.
//!
//! The reader of `arrow-avro` takes a file that is cut off within a block for a whole one, and never
//! returns from a block that has more bytes than its count of records says. So only the records are left
//! to it.

use std::io::{self, BufRead, Read};

pub(super) const MAGIC: &[u8; 4] = b"Obj\x01";

/// A file whose header has been read.
pub(super) struct Container<R> {
    input: R,
    /// The most bytes in a block, before and after decompression.
    max_size: usize,
    schema: String,
    codec: String,
    sync: [u8; 16],
}

impl<R: BufRead> Container<R> {
    /// `None` if the input is empty.
    pub(super) fn open(mut input: R, max_size: usize) -> io::Result<Option<Self>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut this =
            Self { input, max_size, schema: String::new(), codec: "null".to_owned(), sync: [0; 16] };
        if this.array().ok().as_ref() != Some(MAGIC) {
            return Err(io::Error::other("it does not start as an object container file does"));
        }
        while let Some(count) = Some(this.long()?).filter(|count| *count != 0) {
            if count < 0 {
                this.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let key = this.bytes()?;
                let value = this.bytes()?;
                match key.as_slice() {
                    b"avro.schema" => this.schema = String::from_utf8(value).map_err(io::Error::other)?,
                    b"avro.codec" => this.codec = String::from_utf8(value).map_err(io::Error::other)?,
                    _ => {}
                }
            }
        }
        this.sync = this.array()?;
        Ok(Some(this))
    }

    /// The writer's schema, as JSON.
    pub(super) fn schema(&self) -> &str {
        &self.schema
    }

    /// The number of records in the next block, and their bytes.
    pub(super) fn next_block(&mut self) -> io::Result<Option<(usize, Vec<u8>)>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let count = self.long()?;
        let stored = self.bytes()?;
        let count = usize::try_from(count).ok().filter(|count| *count <= self.max_size);
        match (count, self.array()? == self.sync) {
            (Some(count), true) => Ok(Some((count, self.decompress(stored)?))),
            _ => Err(io::Error::other("a block is damaged")),
        }
    }

    fn decompress(&self, stored: Vec<u8>) -> io::Result<Vec<u8>> {
        let decoder: Box<dyn Read> = match self.codec.as_str() {
            "null" => return Ok(stored),
            "snappy" => return self.unsnap(&stored),
            "deflate" => Box::new(flate2::bufread::DeflateDecoder::new(&*stored)),
            "zstandard" => Box::new(zstd::Decoder::with_buffer(&*stored)?),
            "bzip2" => Box::new(bzip2::bufread::BzDecoder::new(&*stored)),
            "xz" => Box::new(liblzma::bufread::XzDecoder::new(&*stored)),
            other => {
                return Err(io::Error::other(format!(
                    "its codec, {}, is not supported",
                    other.escape_debug()
                )));
            }
        };
        let mut block = Vec::new();
        decoder.take(self.max_size as u64 + 1).read_to_end(&mut block)?;
        self.within_limit(block.len()).map(|_| block)
    }

    fn unsnap(&self, stored: &[u8]) -> io::Result<Vec<u8>> {
        let (compressed, checksum) = stored.split_last_chunk().ok_or_else(cut_off)?;
        self.within_limit(snap::raw::decompress_len(compressed)?)?;
        let block = snap::raw::Decoder::new().decompress_vec(compressed)?;
        let mut crc = flate2::Crc::new();
        crc.update(&block);
        if crc.sum() == u32::from_be_bytes(*checksum) {
            Ok(block)
        } else {
            Err(io::Error::other("a block's checksum is wrong"))
        }
    }

    fn within_limit(&self, size: usize) -> io::Result<usize> {
        let too_large =
            || format!("a block is larger than `avro.max-record-size`, which is {} bytes", self.max_size);
        if size <= self.max_size { Ok(size) } else { Err(io::Error::other(too_large())) }
    }

    fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let len = usize::try_from(self.long()?).map_err(|_| io::Error::other("a length is negative"))?;
        let len = self.within_limit(len)?;
        let mut bytes = Vec::new();
        self.input.by_ref().take(len as u64).read_to_end(&mut bytes)?;
        if bytes.len() == len { Ok(bytes) } else { Err(cut_off()) }
    }

    /// A zigzag varint.
    fn long(&mut self) -> io::Result<i64> {
        let mut bits = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            bits |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
        }
        Err(io::Error::other("a number is too long"))
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.input.read_exact(&mut bytes) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(cut_off()),
            outcome => outcome.map(|()| bytes),
        }
    }
}

fn cut_off() -> io::Error {
    io::Error::other("the file is cut off")
}

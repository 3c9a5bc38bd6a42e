//! A bound on what is handled at once, so that wide rows make short batches.

/// How many more rows, and bytes of them, may be taken. The last row may go beyond the bytes, so one always fits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    rows: usize,
    bytes: usize,
}

impl Room {
    /// The bytes of rows that make a batch full, however few they are.
    pub(crate) const BYTES: usize = 2 << 20;
    pub(crate) const ROWS: usize = 4096;
    pub(crate) const BATCH: Self = Self::of_rows(Self::ROWS);

    /// How much of what large keys have shed is recalled in one step.
    pub(crate) const RECALL: Self = Self::of_rows(if cfg!(test) { 2 } else { 4 * Self::ROWS });

    pub(crate) const fn of_rows(rows: usize) -> Self {
        Self { rows, bytes: Self::BYTES }
    }

    pub(crate) const fn with_bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    #[inline]
    pub(crate) fn is_spent(self) -> bool {
        self.rows == 0 || self.bytes == 0
    }

    /// Counts a row of `len` bytes.
    #[inline]
    pub(crate) fn take(&mut self, len: usize) {
        self.rows = self.rows.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(len);
    }

    /// Counts a row of `len` bytes if there is any room left, and returns whether there was.
    #[inline]
    pub(crate) fn admits(&mut self, len: usize) -> bool {
        let admits = !self.is_spent();
        self.take(len);
        admits
    }

    /// Cuts `items` into runs that each fit, where `len` gives the bytes of an item.
    pub(crate) fn chunks<T>(self, mut items: &[T], len: impl Fn(&T) -> usize) -> Vec<&[T]> {
        let mut chunks = Vec::new();
        while !items.is_empty() {
            let mut room = self;
            let (chunk, rest) =
                items.split_at(items.iter().take_while(|item| room.admits(len(item))).count().max(1));
            chunks.push(chunk);
            items = rest;
        }
        chunks
    }
}

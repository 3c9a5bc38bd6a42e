//! An object that is open for reading. Each of its requests names the version that was opened.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tamias_runtime::internal::storage::{Info, Object};

use super::bucket::info_of;
use super::faults;
use super::read_plan::ReadPlan;
use super::requests::{Request, Requests};

pub(super) struct OpenObject {
    requests: Arc<Requests>,
    meta: ObjectMeta,
    /// The bytes at its start or at its end that the opening request has read.
    opening: Bytes,
    opening_range: Range<u64>,
    expected: Mutex<ExpectedReads>,
}

#[derive(Default)]
struct ExpectedReads {
    plan: ReadPlan,
    /// The plan's pieces that are on their way, and those that have come, by their numbers.
    asked: HashMap<usize, Request<Option<Bytes>>>,
    fetched: HashMap<usize, Bytes>,
}

impl OpenObject {
    /// Opens the object by a request for its `first` bytes to be read.
    pub(super) fn new(requests: Arc<Requests>, key: &Key, first: &GetRange) -> io::Result<Self> {
        let (meta, opening_range, opening) = requests.ask(|store| {
            let key = key.clone();
            let options = GetOptions::new().with_range(Some(first.clone()));
            async move {
                let answer = match store.get_opts(&key, options).await {
                    Err(error) if faults::lacks_range(&error) => store.get(&key).await?,
                    answer => answer?,
                };
                Ok((answer.meta.clone(), answer.range.clone(), answer.bytes().await?))
            }
        })?;
        Ok(Self { requests, meta, opening, opening_range, expected: Mutex::default() })
    }

    /// The request for a `range`. It gives `None` if another object has taken this one's place.
    fn request(
        &self,
        store: AmazonS3,
        range: Range<u64>,
    ) -> impl Future<Output = object_store::Result<Option<Bytes>>> + use<> {
        let key = self.meta.location.clone();
        let options = GetOptions::new().with_range(Some(range)).with_if_match(self.meta.e_tag.clone());
        async move {
            match store.get_opts(&key, options).await {
                Err(object_store::Error::Precondition { .. }) => Ok(None),
                answer => answer?.bytes().await.map(Some),
            }
        }
    }

    /// The bytes of a `range`, for which a request may have been `started`.
    fn fetch(&self, range: &Range<u64>, started: Option<Request<Option<Bytes>>>) -> io::Result<Bytes> {
        let bytes = match started.map(|request| self.requests.wait(request)) {
            Some(Ok(bytes)) => bytes,
            _ => self.requests.ask(|store| self.request(store, range.clone()))?,
        };
        match bytes {
            Some(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Some(_) => Err(io::Error::new(io::ErrorKind::NotConnected, "the store's answer was cut short")),
            None => Err(io::Error::other("it was written over while it was read")),
        }
    }

    /// The next bytes from `offset` on, if they were announced.
    fn expected_bytes(&self, offset: u64) -> io::Result<Option<Bytes>> {
        let ExpectedReads { plan, asked, fetched } = &mut *self.expected.lock();
        let Some(step) = plan.step(offset) else { return Ok(None) };
        if let Some(piece) = step.finished {
            fetched.remove(&piece);
        }
        for piece in step.upcoming.into_iter().filter(|piece| !fetched.contains_key(piece)) {
            let request = || self.request(self.requests.store.clone(), plan.range_of(piece));
            asked.entry(piece).or_insert_with(|| self.requests.start(request()));
        }
        let range = plan.range_of(step.piece);
        let bytes = match fetched.get(&step.piece) {
            Some(bytes) => bytes.clone(),
            None => self.fetch(&range, asked.remove(&step.piece))?,
        };
        let wanted = bytes.slice((offset - range.start) as usize..(step.end - range.start) as usize);
        fetched.insert(step.piece, bytes);
        Ok(Some(wanted))
    }
}

impl Object for OpenObject {
    fn info(&self) -> io::Result<Info> {
        Ok(info_of(&self.meta))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.meta.size.min(offset.saturating_add(buffer.len() as u64));
        if end <= offset {
            return Ok(0);
        }
        let in_opening = offset.checked_sub(self.opening_range.start);
        if let Some(mut rest @ [_, ..]) = in_opening.and_then(|start| self.opening.get(start as usize..)) {
            return rest.read(buffer);
        }
        match self.expected_bytes(offset)? {
            Some(bytes) => bytes.as_ref().read(buffer),
            None => self.fetch(&(offset..end), None)?.as_ref().read(buffer),
        }
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn expect_reads(&self, sequences: &[Vec<Range<u64>>]) {
        let unread = match self.opening_range.start {
            0 => self.opening_range.end..self.meta.size,
            start => 0..start,
        };
        *self.expected.lock() =
            ExpectedReads { plan: ReadPlan::new(sequences, &unread), ..Default::default() };
    }
}

impl fmt::Debug for OpenObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OpenObject").field(&self.meta.location).finish()
    }
}

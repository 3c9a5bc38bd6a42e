//! Measuring an operator's state for its metrics, and counting what it keeps beside that against the job's memory.

use std::sync::Arc;

use super::metrics::Counters;
use crate::memory::{Lease, MemoryPool, in_units};
use crate::operators::Operator;
use crate::state::Usage;
use crate::{Error, ErrorKind, Result};

/// How far what cannot spill may go beyond the limit on memory.
const ALLOWANCE: u64 = 64 << 20;

/// Adds the usage of one operator instance to its transformation's counters.
#[derive(Default)]
pub(crate) struct StateTracker {
    pub(crate) counters: Arc<Counters>,
    /// What was last added to the counters.
    usage: Usage,
    /// The memory of the operator's [cache](Operator::cache_size). Its states have leases of their own.
    lease: Option<Lease>,
}

impl StateTracker {
    pub(crate) fn new(counters: &Arc<Counters>, pool: &Arc<MemoryPool>) -> Self {
        Self { counters: counters.clone(), usage: Usage::default(), lease: Some(Lease::new(pool)) }
    }

    /// A tracker that belongs to no job, and so enforces no limit.
    pub(crate) fn named(name: &str) -> Self {
        Self {
            counters: Arc::new(Counters { name: name.to_owned(), ..Counters::default() }),
            ..Self::default()
        }
    }

    /// Measures the operator, and fails if its cache has outgrown the limit.
    pub(crate) fn measure(&mut self, operator: &mut dyn Operator) -> Result<()> {
        let cache_size = operator.cache_size();
        let mut usage = Usage { memory_bytes: cache_size, ..Usage::default() };
        operator.declare_state(&mut |_, state| usage += state.usage());
        if usage == self.usage {
            return Ok(());
        }
        self.counters.state_keys.adjust(&mut self.usage.keys, usage.keys);
        self.counters.state_bytes.adjust(&mut self.usage.memory_bytes, usage.memory_bytes);
        self.counters.state_disk_bytes.adjust(&mut self.usage.disk_bytes, usage.disk_bytes);
        self.counters.state_hits.adjust(&mut self.usage.hits, usage.hits);
        self.counters.state_misses.adjust(&mut self.usage.misses, usage.misses);
        let Some(lease) = &mut self.lease else { return Ok(()) };
        lease.update(0, cache_size);
        let Some(limit) = lease.outgrown_limit(ALLOWANCE).filter(|_| cache_size > 0) else { return Ok(()) };
        let message = format!(
            "the cache of {}, with {}, has outgrown `tamias.state.memory-limit`, which is {}",
            self.counters.name,
            in_units(cache_size as u64),
            in_units(limit)
        );
        Err(Error::new(ErrorKind::LimitExceeded, message).help(
            "a lookup's cache does not spill; bound it by `lookup.partial-cache.max-rows`, use a regular join, or raise the limit",
        ))
    }
}

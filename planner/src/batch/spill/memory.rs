//! How a job's memory is divided among its operators.
//!
//! Three quarters of the limit go to whoever asks first. The last quarter is divided evenly among the operators that can
//! spill, so that one that starts late does not have to spill each batch by itself. Both are granted only while the pool
//! that the job shares with others has room. An even share of a small floor is granted whatever the others hold.

use std::fmt;
use std::sync::Arc;

use datafusion_common::{Result as FusionResult, resources_err};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use tamias_runtime::internal::job::{Lease, MemoryPool as SharedPool};

/// The most that a job is given beyond its limit, so that it gets on even if the limit is nearly nothing.
const FLOOR: usize = 32 << 20;

/// A job with small batches has a lower floor: this much for each row of a batch.
const FLOOR_PER_ROW: usize = 8 << 10;

/// Memory is divided into at least this many shares, as more operators may start later.
const FEWEST_SHARES: usize = 4;

#[derive(Debug)]
pub(super) struct JobPool {
    limit: usize,
    floor: usize,
    usage: Mutex<Usage>,
}

#[derive(Debug)]
struct Usage {
    reserved: usize,
    /// The part of `reserved` that belongs to consumers that cannot spill.
    unspillable: usize,
    /// The number of consumers that can spill.
    spillers: usize,
    /// Tells the shared pool of `reserved`.
    lease: Lease,
}

impl JobPool {
    pub(super) fn new(shared: &Arc<SharedPool>, batch_size: usize) -> Self {
        Self {
            limit: shared.limit().and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX),
            floor: FLOOR.min(batch_size.saturating_mul(FLOOR_PER_ROW)),
            usage: Mutex::new(Usage { reserved: 0, unspillable: 0, spillers: 0, lease: Lease::new(shared) }),
        }
    }

    /// The bytes that are divided evenly.
    pub(super) fn divided_bytes(&self) -> usize {
        self.floor.max(self.limit / 4)
    }

    /// Whether a reservation that cannot spill may stay. A small one is never to blame for a full pool, and
    /// none is to blame for what the operators that can spill were granted before it.
    pub(super) fn tolerates(&self, reservation: &MemoryReservation) -> bool {
        reservation.size() <= FLOOR || self.usage.lock().unspillable <= self.limit.saturating_add(FLOOR)
    }
}

impl MemoryPool for JobPool {
    fn name(&self) -> &str {
        "job"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillers -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> FusionResult<()> {
        let mut usage = self.usage.lock();
        let shares = usage.spillers.max(FEWEST_SHARES);
        let wanted = reservation.size().saturating_add(bytes);
        if !reservation.consumer().can_spill() || wanted <= self.floor / shares {
            usage.grow(reservation, bytes);
            return Ok(());
        }
        if wanted <= self.divided_bytes() / shares
            || usage.reserved.saturating_add(bytes) <= self.limit / 4 * 3
        {
            usage.grow(reservation, bytes);
            if !usage.lease.must_give_back() {
                return Ok(());
            }
            usage.shrink(reservation, bytes);
        }
        resources_err!("the rows that the job holds have outgrown `tamias.state.memory-limit`")
    }

    fn reserved(&self) -> usize {
        self.usage.lock().reserved
    }
}

impl fmt::Display for JobPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Usage {
    fn grow(&mut self, reservation: &MemoryReservation, bytes: usize) {
        if !reservation.consumer().can_spill() {
            self.unspillable += bytes;
        }
        self.reserved += bytes;
        self.lease.update(self.reserved, 0);
    }

    fn shrink(&mut self, reservation: &MemoryReservation, bytes: usize) {
        if !reservation.consumer().can_spill() {
            self.unspillable -= bytes;
        }
        self.reserved -= bytes;
        self.lease.update(self.reserved, 0);
    }
}

/// A pool whose consumers all draw on one reservation, so that they take one share of the job's memory among them.
#[derive(Debug)]
pub(super) struct SingleShare(pub(super) MemoryReservation);

impl MemoryPool for SingleShare {
    fn name(&self) -> &str {
        "share"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.0.grow(bytes);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.0.shrink(bytes);
    }

    fn try_grow(&self, _: &MemoryReservation, bytes: usize) -> FusionResult<()> {
        self.0.try_grow(bytes)
    }

    fn reserved(&self) -> usize {
        self.0.size()
    }
}

impl fmt::Display for SingleShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn job(shared: &Arc<SharedPool>) -> Arc<dyn MemoryPool> {
        Arc::new(JobPool::new(shared, 4096))
    }

    /// An operator that has taken all that `job` grants it.
    fn greedy(job: &Arc<dyn MemoryPool>) -> MemoryReservation {
        let reservation = MemoryConsumer::new("rows").with_can_spill(true).register(job);
        while reservation.try_grow(MIB).is_ok() {}
        reservation
    }

    #[test]
    fn an_operator_that_starts_late_has_its_share() {
        let job = job(&SharedPool::with_limit(400 << 20));
        let [first, second] = [(); 2].map(|()| greedy(&job));
        assert_eq!([first.size() / MIB, second.size() / MIB], [300, 25]);
    }

    #[test]
    fn a_limit_of_nearly_nothing_leaves_a_share_of_the_floor() {
        assert_eq!(greedy(&job(&SharedPool::with_limit(1))).size(), 8 * MIB);
    }

    #[test]
    fn only_what_cannot_spill_counts_against_a_call_that_cannot() {
        let pool = Arc::new(JobPool::new(&SharedPool::with_limit(400 << 20), 4096));
        let job: Arc<dyn MemoryPool> = pool.clone();
        let _sort = greedy(&job);
        let [call, other] = [(); 2].map(|()| MemoryConsumer::new("buffers").register(&job));
        call.grow(400 * MIB);
        assert!(pool.tolerates(&call));
        other.grow(100 * MIB);
        assert!(!pool.tolerates(&call));
        drop(other);
        assert!(pool.tolerates(&call));
    }

    #[test]
    fn jobs_that_share_a_pool_keep_to_it_together() {
        let shared = SharedPool::with_limit(400 << 20);
        let [first, second] = [(); 2].map(|()| greedy(&job(&shared)));
        assert_eq!([first.size() / MIB, second.size() / MIB], [300, 124]);
        drop((first, second));
        assert_eq!(greedy(&job(&shared)).size(), 300 * MIB);
    }
}

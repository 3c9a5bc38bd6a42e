//! The memory that state may take, and who gives some back when it is short.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Below this, the machine is not even asked how much it has.
const NEGLIGIBLE: u64 = 16 << 20;

/// How far a pool may be beyond its limit before its smaller users, too, give memory back. The largest may be blocked.
const OVERDRAFT: u64 = 24 << 20;

/// What a pool keeps for its caches, whatever else takes of its limit.
const LEAST_FOR_CACHES: u64 = 16 << 20;

/// A user whose memory changes by this much at once has probably freed some, by growing a table or by dropping it.
const LARGE_CHANGE: usize = 1 << 20;

/// How far the process may be beyond a pool's limit before the allocator is asked to give back what is free.
const TRIM_MARGIN: u64 = 100 << 20;

static TRIM: OnceLock<fn()> = OnceLock::new();

/// Gives the pools a way to make the process's allocator return its free memory to the system at once.
pub fn set_allocator_trim(trim: fn()) {
    _ = TRIM.set(trim);
}

/// A limit on the state of one job, or of several together, and how much they have now.
#[derive(Debug, Default)]
pub struct MemoryPool {
    /// Without one, the machine's memory decides.
    limit: Option<u64>,
    /// The bytes that their users can give back, and the number of those users.
    cached: Counter,
    caches: Counter,
    /// The bytes that cannot be given back.
    fixed: Counter,
    /// The pool in which all that this one has counts as fixed.
    parent: Option<Arc<MemoryPool>>,
}

/// One user's part of a pool.
#[derive(Debug)]
pub struct Lease {
    pool: Arc<MemoryPool>,
    cached: usize,
    fixed: usize,
}

impl MemoryPool {
    /// The pool of all jobs in the process that have been given no other.
    pub fn of_process() -> Arc<Self> {
        static POOL: LazyLock<Arc<MemoryPool>> = LazyLock::new(Arc::default);
        POOL.clone()
    }

    /// An empty pool of so many bytes.
    pub fn with_limit(bytes: u64) -> Arc<Self> {
        Arc::new(Self { limit: Some(bytes), ..Self::default() })
    }

    /// Its size in bytes, if that is known.
    ///
    /// By default it is 60% of the memory of the machine or its container. The rest is for rows in flight, and for the
    /// moment in which a growing table exists twice.
    pub fn limit(&self) -> Option<u64> {
        static MEMORY: LazyLock<Option<u64>> = LazyLock::new(available_memory);
        self.limit.or_else(|| MEMORY.map(|bytes| bytes / 5 * 3))
    }

    /// A pool for one job with a limit of its own. What that takes is missing from this pool.
    pub(crate) fn child(self: &Arc<Self>, limit: u64) -> Arc<Self> {
        Arc::new(Self { limit: Some(limit), parent: Some(self.clone()), ..Self::default() })
    }

    /// An allocator keeps what is freed for a while, which can be as much again as the tables that have doubled meanwhile.
    pub(crate) fn trim_if_tight(&self) {
        let used = self.cached.get() + self.fixed.get();
        if let Some(trim) = TRIM.get()
            && let Some(room) = self.room_for_caches(used).filter(|room| used > room / 4)
            && resident_memory().is_some_and(|resident| resident > room + self.fixed.get() + TRIM_MARGIN)
        {
            trim();
        }
    }

    /// The bytes that the caches may take together, unless they have so few that it does not matter.
    fn room_for_caches(&self, wanted: u64) -> Option<u64> {
        let limit = if self.limit.is_none() && wanted < NEGLIGIBLE { None } else { self.limit() }?;
        Some(limit.saturating_sub(self.fixed.get()).max(limit.min(LEAST_FOR_CACHES)))
    }
}

impl Lease {
    /// A part of `pool` that is empty so far.
    pub fn new(pool: &Arc<MemoryPool>) -> Self {
        Self { pool: pool.clone(), cached: 0, fixed: 0 }
    }

    /// Says how many bytes its user could give back, and how many it could not.
    pub fn update(&mut self, cached: usize, fixed: usize) {
        if (cached, fixed) == (self.cached, self.fixed) {
            return;
        }
        if let Some(parent) = &self.pool.parent {
            parent.fixed.adjust(&mut (self.cached + self.fixed), cached + fixed);
        }
        self.pool.caches.adjust(&mut usize::from(self.cached > 0), usize::from(cached > 0));
        let is_large_change = self.cached.abs_diff(cached) >= LARGE_CHANGE;
        self.pool.cached.adjust(&mut self.cached, cached);
        self.pool.fixed.adjust(&mut self.fixed, fixed);
        if is_large_change {
            self.pool.trim_if_tight();
        }
    }

    /// Whether the pool is full, and this user is one of those who are to give back what they can.
    pub fn must_give_back(&self) -> bool {
        let all = self.pool.cached.get();
        let own = self.cached as u64;
        let Some(room) = self.pool.room_for_caches(all).filter(|room| all > *room) else { return false };
        let is_large = own > room || own * self.pool.caches.get() >= all;
        is_large || (all > room + OVERDRAFT && own * self.pool.caches.get() > OVERDRAFT)
    }

    /// Whether the pool can spare so many more bytes for a moment.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        let wanted = self.pool.cached.get() + bytes as u64;
        self.pool.room_for_caches(wanted).is_none_or(|room| wanted <= room + OVERDRAFT)
    }

    /// The limit, if what cannot be given back is beyond it by more than `allowance`.
    pub(crate) fn outgrown_limit(&self, allowance: u64) -> Option<u64> {
        let fixed = self.pool.fixed.get().checked_sub(allowance)?;
        self.pool.limit().filter(|limit| fixed > *limit)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.update(0, 0);
    }
}

/// A number of bytes as a message gives it.
pub fn in_units(bytes: u64) -> String {
    let (unit, shift) =
        [("GiB", 30), ("MiB", 20)].into_iter().find(|(_, shift)| bytes >> shift > 0).unwrap_or(("KiB", 10));
    format!("{:.1} {unit}", bytes as f64 / f64::from(1_u32 << shift)).replace(".0 ", " ")
}

/// A total that several threads add to.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    /// Moves one instance's share of the total from `share` to `to`.
    pub(crate) fn adjust(&self, share: &mut usize, to: usize) {
        self.add(to.wrapping_sub(std::mem::replace(share, to)));
    }

    pub(crate) fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The memory that this process has now, unless another thread is asking too.
fn resident_memory() -> Option<u64> {
    static SYSTEM: LazyLock<Option<Mutex<System>>> = LazyLock::new(|| System::new().ok().map(Mutex::new));
    let mut system = SYSTEM.as_ref()?.try_lock()?;
    let process = sysinfo::get_current_pid().ok()?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, wanted);
    Some(system.process(process)?.memory())
}

/// The memory of the machine, or the limit of this process's control group if that is less.
fn available_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let own_group = sysinfo::get_current_pid().ok().and_then(|process| {
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[process]),
            false,
            ProcessRefreshKind::nothing(),
        );
        system.process(process)?.cgroup_limits()
    });
    let groups = own_group.into_iter().chain(system.cgroup_limits()).map(|limits| limits.total_memory);
    groups.chain([system.total_memory()]).filter(|bytes| *bytes > 0).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_larger_users_of_a_full_pool_give_back_and_the_others_only_if_those_do_not() {
        let pool = MemoryPool::with_limit(100 << 20);
        let [mut large, mut small] = [(); 2].map(|()| Lease::new(&pool));
        let mut givers = |large_bytes: usize, small_bytes: usize, fixed: usize| {
            large.update(large_bytes << 20, 0);
            small.update(small_bytes << 20, fixed << 20);
            [large.must_give_back(), small.must_give_back()]
        };
        assert_eq!(givers(90, 10, 0), [false, false]);
        assert_eq!(givers(90, 10, 1), [true, false]);
        assert_eq!(givers(90, 30, 0), [true, false]);
        assert_eq!(givers(90, 40, 0), [true, true]);
    }

    #[test]
    fn a_job_with_its_own_limit_takes_from_the_shared_pool_until_it_ends() {
        let pool = MemoryPool::with_limit(100 << 20);
        let [mut shared, mut own] = [Lease::new(&pool), Lease::new(&pool.child(1 << 30))];
        shared.update(60 << 20, 0);
        own.update(60 << 20, 0);
        assert!(shared.must_give_back() && !own.must_give_back());
        drop(own);
        assert!(!shared.must_give_back());
    }

    #[test]
    fn the_default_limit_is_a_part_of_the_machines_memory() {
        let mut system = System::new().unwrap();
        system.refresh_memory();
        assert!((1..=system.total_memory() / 5 * 3).contains(&MemoryPool::of_process().limit().unwrap()));
    }
}

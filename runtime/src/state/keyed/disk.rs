//! A state's files, its share of the memory, and when it gives that back.

use arrow::datatypes::DataType;

use super::flush::Purpose;
use super::journal::Journal;
use super::{KeyedState, SavedSegments, Slab, Timers};
use crate::Result;
use crate::memory::Lease;
use crate::state::codec::{KeyHasher, SavedType};
use crate::state::files::{Content, Table};
use crate::state::{Layout, Segment, SlotValues, StateContext, StateSnapshot, Usage};

/// The names of a state's tables in a checkpoint. That of an overflow is made by [`overflow_name`].
pub(super) const KEYS: &str = "keys";
pub(super) const TIMERS: &str = "timers";
pub(super) const EXPIRIES: &str = "expiries";

/// The bytes for each key that a flush needs to sort them.
const SORTING_SIZE: usize = 8;
/// A table that doubles needs its old memory and the new at once. Up to this much of that is not counted.
const UNCOUNTED_GROWTH: usize = 32 << 20;
/// A state with less memory than this does not give it back merely because it is unused.
pub(super) const LEAST_WORTH_SHRINKING: usize = if cfg!(test) { 1 << 10 } else { 8 << 20 };
/// For how many milliseconds most of a state's memory or files must be unused before it gives them back.
const SHRINKING_DELAY: i64 = 2000;

/// For how many milliseconds [`Disk::whole_keys_size`] counts. After that, such keys are evicted and have to be needed again.
const WHOLE_KEYS_DELAY: i64 = 10_000;

pub(super) struct Disk {
    pub(super) context: StateContext,
    pub(super) lease: Lease,
    pub(super) hasher: KeyHasher,
    /// The types of the columns that the values export.
    pub(super) value_types: Vec<DataType>,
    pub(super) layout: Layout,
    pub(super) has_overflows: bool,
    pub(super) keys: Table,
    /// The keys by the times of their timers, and by those of their oldest writes. These are hints: the key's header says
    /// whether it is still due then.
    pub(super) timers: Table,
    pub(super) expiries: Table,
    /// Whether the files may have keys that are not in memory.
    pub(super) is_partial: bool,
    /// What is to be added to the usage of the keys in memory.
    pub(super) usage: Usage,
    /// How many rows to load at once, so that their keys do not take too much memory.
    pub(super) rows_per_load: usize,
    /// The most memory that one load of large keys which cannot shed has taken since the last eviction. They are likely to be
    /// needed again at once, so evicting them before the state has doubled would make each batch cost their whole size.
    pub(super) whole_keys_size: usize,
    whole_keys_since: Option<i64>,
    /// The memory of the keys when it was last measured, and the most that it has grown by at once.
    last_size: usize,
    largest_growth: usize,
    /// Since when most of the state's memory or files have been unused.
    sparse_since: Option<i64>,
}

pub(super) fn overflow_name(column: usize) -> String {
    format!("entries-{column}")
}

impl Disk {
    pub(super) fn new<V: SlotValues>(state: &mut KeyedState<V>, context: &StateContext) -> Result<Self> {
        let key_types = state.codec.plain_types().unwrap_or_default();
        let value_types: Vec<_> =
            state.values.export(&[])?.iter().map(|column| column.data_type().clone()).collect();
        let layout = Layout {
            keys: SavedType::of_all(key_types)?,
            values: SavedType::of_all(&value_types)?,
            has_ttl: state.ttl.is_some(),
            orders: Default::default(),
        };
        let mut has_overflows = false;
        state.values.overflows(&mut |_, overflow| {
            overflow.attach(context);
            has_overflows = true;
        });
        Ok(Self {
            context: context.clone(),
            lease: Lease::new(&context.pool),
            hasher: KeyHasher::new(key_types, &state.route),
            value_types,
            layout,
            has_overflows,
            keys: context.table(Content::Keys),
            timers: context.table(Content::Timers),
            expiries: context.table(Content::Timers),
            is_partial: false,
            usage: Usage::default(),
            rows_per_load: usize::MAX,
            whole_keys_size: 0,
            whole_keys_since: None,
            last_size: 0,
            largest_growth: 0,
            sparse_since: None,
        })
    }
}

impl<V: SlotValues> KeyedState<V> {
    /// Whether no key is on disk alone.
    #[inline]
    pub(crate) fn is_all_in_memory(&self) -> bool {
        self.disk.as_ref().is_none_or(|disk| !disk.is_partial)
    }

    /// Shows `visit` all that an attached state holds, as it would be saved. Unlike a [scan](Self::scan), that loads no key whole.
    pub(crate) fn read_segments(&mut self, visit: &mut dyn FnMut(Segment) -> Result<()>) -> Result<()> {
        self.with_disk((), |state, disk| {
            let snapshot = state.snapshot(disk, 0)?;
            SavedSegments::new(&snapshot, &disk.context)?.read(visit)
        })
    }

    pub(super) fn evict_if_pressed(&mut self, disk: &mut Disk) -> Result<()> {
        self.measure(disk);
        let may_evict = !self.is_pinned && disk.last_size >= 2 * disk.whole_keys_size;
        if may_evict && disk.lease.must_give_back() { self.evict(disk) } else { Ok(()) }
    }

    /// Takes in finished merges, and evicts the keys if memory is short or if most of them are gone.
    pub(super) fn tidy(&mut self, disk: &mut Disk, now: i64) -> Result<()> {
        let mut outcome = Ok(());
        self.each_table(disk, |table| {
            if table.is_merging() && outcome.is_ok() {
                outcome = table.compact();
            }
        });
        outcome?;
        disk.is_partial &= !disk.keys.is_empty();
        if disk.whole_keys_size > 0 && now - *disk.whole_keys_since.get_or_insert(now) >= WHOLE_KEYS_DELAY {
            disk.whole_keys_size = 0;
            disk.whole_keys_since = None;
        }
        self.evict_if_pressed(disk)?;
        let has_unused_memory =
            disk.last_size > LEAST_WORTH_SHRINKING && self.table.len() < self.keys.id_limit() / 4;
        let removed = self.journal.as_ref().map_or(0, Journal::removed_len);
        let has_unused_files = disk.usage.disk_bytes > 0 && removed > self.table.len() + disk.usage.keys;
        if !has_unused_memory && !has_unused_files {
            disk.sparse_since = None;
        } else if now - *disk.sparse_since.get_or_insert(now) >= SHRINKING_DELAY && !self.is_pinned {
            self.evict(disk)?;
        }
        Ok(())
    }

    /// Writes the keys that have changed, and starts again with none in memory.
    ///
    /// Containers never shrink, so only new ones really give memory back. And as nothing ranks the keys, a row pays nothing for
    /// the cache. The price is that the keys in use are read once more after each eviction.
    pub(super) fn evict(&mut self, disk: &mut Disk) -> Result<()> {
        let size = self.cache_size();
        if self.keys.id_limit() > 0 || self.journal.as_ref().is_some_and(|journal| journal.removed_len() > 0)
        {
            self.flush(disk, Purpose::Eviction)?;
            disk.is_partial = !disk.keys.is_empty();
            disk.usage.keys = if disk.is_partial { disk.usage.keys + self.table.len() } else { 0 };
            self.reset(disk)?;
        }
        let mut section_size = 0;
        self.each_table(disk, |table| section_size += table.cache_size());
        if section_size > size {
            self.each_table(disk, Table::drop_cache);
        }
        self.measure(disk);
        Ok(())
    }

    /// Forgets the keys in memory.
    pub(super) fn reset(&mut self, disk: &mut Disk) -> Result<()> {
        let mut old = std::mem::replace(&mut self.values, (self.new_values)()?);
        let mut emptied = Vec::new();
        old.overflows(&mut |_, overflow| emptied.push(overflow.take_table()));
        let mut emptied = emptied.into_iter();
        self.values.overflows(&mut |_, overflow| *overflow = emptied.next().unwrap_or_default());
        self.table = Default::default();
        self.keys = Slab::default();
        self.timers = Timers::default();
        if let Some(ttl) = &mut self.ttl {
            ttl.last_write = Vec::new();
            ttl.oldest_writes = Timers::default();
        }
        self.journal = disk.is_partial.then(Journal::default);
        disk.whole_keys_size = 0;
        disk.whole_keys_since = None;
        disk.last_size = 0;
        disk.largest_growth = 0;
        disk.sparse_since = None;
        Ok(())
    }

    /// Writes the keys that have changed, and names the files.
    pub(super) fn snapshot(&mut self, disk: &mut Disk, time: i64) -> Result<StateSnapshot> {
        self.flush(disk, Purpose::Checkpoint)?;
        self.measure(disk);
        let keys = (self.table.len() + disk.usage.keys) as u64;
        let mut snapshot =
            StateSnapshot { layout: disk.layout.clone(), time, keys, ..StateSnapshot::default() };
        for (name, table) in [(KEYS, &disk.keys), (TIMERS, &disk.timers), (EXPIRIES, &disk.expiries)] {
            snapshot.tables.extend((!table.is_empty()).then(|| (name.to_owned(), table.runs())));
        }
        self.values.overflows(&mut |column, overflow| {
            if let Some(table) = overflow.table.as_ref().filter(|table| !table.is_empty()) {
                snapshot.tables.insert(overflow_name(column), table.runs());
                snapshot.layout.orders.insert(overflow_name(column), overflow.order.clone());
            }
        });
        Ok(snapshot)
    }

    /// Tells the pool how much memory the state has, and how much more it may soon need.
    pub(super) fn measure(&mut self, disk: &mut Disk) {
        let size = self.cache_size();
        disk.largest_growth = disk.largest_growth.max(size.saturating_sub(disk.last_size));
        disk.last_size = size;
        let mut section_size = 0;
        let mut fixed_size = 0;
        let mut disk_size = 0;
        self.each_table(disk, |table| {
            section_size += table.cache_size();
            fixed_size += table.fixed_size();
            disk_size += table.disk_size();
        });
        disk.usage.memory_bytes = section_size + fixed_size;
        disk.usage.disk_bytes = disk_size;
        // Whatever has grown most has probably doubled, and will again.
        let reserve =
            self.table.len() * SORTING_SIZE + (2 * disk.largest_growth).saturating_sub(UNCOUNTED_GROWTH);
        disk.lease.update(size + reserve + section_size, fixed_size);
    }

    pub(super) fn each_table(&mut self, disk: &mut Disk, mut visit: impl FnMut(&mut Table)) {
        [&mut disk.keys, &mut disk.timers, &mut disk.expiries].into_iter().for_each(&mut visit);
        if disk.has_overflows {
            self.values.overflows(&mut |_, overflow| overflow.table.iter_mut().for_each(&mut visit));
        }
    }
}

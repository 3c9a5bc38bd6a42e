//! A keyed state against a plain map, through evictions, checkpoints, rescaling and migrations.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::connector::JobContext;
use crate::connector::job_context::DiskSettings;
use crate::operators::harness::schema;
use crate::state::{Room, RowBags, RowOrder, Selection, partition_rows};

type Lists = KeyedState<RowBags<1>>;

const TTL: i64 = 40;

/// What the model has for a key: its numbers, its timer and its last write.
#[derive(Debug, Default, Clone, PartialEq)]
struct Entry {
    numbers: Vec<i64>,
    timer: Option<i64>,
    last_write: i64,
}

fn context(memory_limit: Option<u64>) -> StateContext {
    let disk = DiskSettings { large_key_size: 100, ..DiskSettings::default() };
    StateContext::of_job(&JobContext { memory_limit, disk, ..JobContext::new("test") }, None)
}

fn lists(context: &StateContext) -> Lists {
    let values = || Ok(RowBags::of(&Schema::empty()).overflowing(RowOrder::Time(0)));
    let state = KeyedState::new(&schema("k BIGINT"), &[0], values).unwrap();
    let mut state = state.with_ttl(Some(Duration::from_millis(TTL as u64)));
    state.attach(context).unwrap();
    state
}

fn column(key: i64) -> [ArrayRef; 1] {
    [Arc::new(Int64Array::from(vec![key]))]
}

/// Loads a key, and returns its bytes.
fn load(state: &mut Lists, key: i64) -> Vec<u8> {
    let keys = state.codec.encode(&column(key)).unwrap();
    state.load_keys(&keys, 1, Access::Whole).unwrap();
    keys.get(0).to_vec()
}

fn slot_of(state: &mut Lists, key: i64) -> Slot {
    let key = load(state, key);
    state.find_or_insert(&key).0
}

fn numbers(state: &mut Lists, slot: Slot) -> Vec<i64> {
    while state.values.recall_until(slot, i64::MAX, &mut { Room::RECALL }).unwrap() < i64::MAX {}
    state.rewrite(slot);
    state.values.entries(slot).map(|id| state.values.value(id)[0]).sorted().collect()
}

fn save(instances: &mut [Lists], now: i64) -> StateSnapshot {
    let mut all = StateSnapshot::default();
    instances.iter_mut().for_each(|state| all.merge(&state.save(now).unwrap()));
    all
}

fn compare_with_a_map(seed: u64, memory_limit: Option<u64>) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let context = context(memory_limit);
    let mut instances = vec![lists(&context)];
    let mut model = BTreeMap::<i64, Entry>::new();
    for now in 0..400 {
        instances.iter_mut().for_each(|state| _ = state.maintain(now).unwrap());
        model.retain(|_, entry| entry.last_write > now - TTL);
        for _ in 0..rng.random_range(0..12) {
            let key = if rng.random_ratio(1, 4) { 0 } else { rng.random_range(0..150) };
            let owner = partition_rows(&column(key), 1, instances.len())
                .unwrap()
                .iter()
                .position(|rows| !rows.is_empty());
            let state = &mut instances[owner.unwrap()];
            let bytes = load(state, key);
            assert_eq!(state.find(&bytes).is_some(), model.contains_key(&key), "key {key} at {now}");
            let (slot, _) = state.find_or_insert(&bytes);
            let entry = model.entry(key).or_default();
            state.touch(slot, now);
            entry.last_write = now;
            match rng.random_range(0..if key == 0 { 60 } else { 6 }) {
                0 => {
                    state.remove(slot);
                    model.remove(&key);
                }
                1 | 2 => {
                    let time = now + rng.random_range(-2..30);
                    state.set_timer(slot, time);
                    entry.timer = Some(entry.timer.map_or(time, |earlier| earlier.min(time)));
                }
                3 => assert_eq!(numbers(state, slot), entry.numbers),
                _ => {
                    state.values.push_with(slot, &[], [now]);
                    entry.numbers.push(now);
                }
            }
        }
        if rng.random_ratio(1, 3) {
            let mut fired = Vec::new();
            for state in &mut instances {
                let mut due = Due::until(now);
                let mut times = Vec::new();
                while let Some(slots) = state.take_due(&mut due).unwrap() {
                    let keys = state.decode_keys(&slots).unwrap()[0].as_primitive::<Int64Type>().clone();
                    times.extend(keys.values().iter().map(|key| model[key].timer));
                    fired.extend(keys.values().iter().copied());
                }
                assert!(times.is_sorted() && state.next_timer().is_none_or(|next| next > now));
            }
            let due = model
                .iter_mut()
                .filter_map(|(key, entry)| entry.timer.take_if(|time| *time <= now).map(|_| *key));
            assert_eq!(fired.into_iter().sorted().collect_vec(), due.collect_vec(), "at {now}");
        }
        if rng.random_ratio(1, 5) {
            let snapshot = save(&mut instances, now);
            if rng.random_ratio(1, 4) {
                // An edit that keeps all columns still has every key read and written anew.
                let same = Selection::all(0);
                let edit =
                    Edit { columns: [rng.random_ratio(1, 3).then_some(same), None], ..Edit::default() };
                let parallelism = rng.random_range(1..4);
                instances = (0..parallelism)
                    .map(|instance| lists(&context.for_instance(instance, parallelism)))
                    .collect();
                instances.iter_mut().for_each(|state| state.restore(&snapshot, &edit).unwrap());
            }
        }
    }
}

#[test]
fn it_is_a_map_with_timers_and_a_ttl_whatever_its_memory() {
    for (seed, memory_limit) in (0..4).cartesian_product([None, Some(1), Some(6000)]) {
        compare_with_a_map(seed, memory_limit);
    }
}

#[test]
fn a_save_writes_only_what_has_changed_also_after_a_restore() {
    let context = context(None);
    let mut state = lists(&context);
    (0..1000).for_each(|key| _ = slot_of(&mut state, key));
    let first = state.save(0).unwrap();
    let mut state = lists(&context);
    state.restore(&first, &Edit::default()).unwrap();
    (0..1000).for_each(|key| _ = load(&mut state, key));
    for key in [1, 2000] {
        let slot = slot_of(&mut state, key);
        state.remove(slot);
    }
    (0..100).for_each(|_| _ = slot_of(&mut state, 7));
    let second = state.save(0).unwrap();
    let [old, new] = second.runs("keys") else { panic!("a save has not added one run") };
    assert!(Arc::ptr_eq(&old.file, &first.runs("keys")[0].file));
    assert!(new.file.info.len < old.file.info.len / 100);
    assert_eq!((second.count_keys(), second.keys), (999, 999));
    assert_eq!(state.save(0).unwrap().runs("keys").len(), 2);
}

#[test]
fn memory_and_files_are_given_back_when_keys_expire() {
    for memory_limit in [None, Some(20_000)] {
        let mut state = lists(&context(memory_limit));
        for key in 0..3000 {
            let slot = slot_of(&mut state, key);
            state.touch(slot, 0);
        }
        let before = state.usage();
        assert!(before.keys == 3000 && before.memory_bytes + before.disk_bytes > 50_000);
        let is_merging = |state: &Lists| {
            state.disk.as_ref().is_some_and(|disk| disk.keys.is_merging() || disk.expiries.is_merging())
        };
        for now in (0..20_000).step_by(1000) {
            while state.maintain(now).unwrap() || is_merging(&state) {
                std::thread::yield_now();
            }
        }
        let after = state.usage();
        assert_eq!((after.keys, after.disk_bytes), (0, 0));
        assert!(after.memory_bytes < 1000, "{after:?}");
    }
}

#[test]
fn timers_at_the_end_of_time_leave_no_hints_and_still_fire() {
    let context = context(Some(1));
    let mut state = lists(&context).with_last_timers();
    for key in 0..50 {
        let slot = slot_of(&mut state, key);
        state.set_timer(slot, i64::MAX);
    }
    let snapshot = state.save(0).unwrap();
    assert!(snapshot.runs("timers").is_empty());
    let mut state = lists(&context).with_last_timers();
    state.restore(&snapshot, &Edit::default()).unwrap();
    let mut due = Due::until(i64::MAX);
    let fired = std::iter::from_fn(|| state.take_due(&mut due).unwrap());
    assert_eq!(fired.flatten().count(), 50);
}

#[test]
fn a_large_key_that_cannot_shed_is_not_read_again_for_each_row() {
    let mut state =
        KeyedState::new(&schema("k BIGINT"), &[0], || Ok(RowBags::<1>::of(&Schema::empty()))).unwrap();
    state.attach(&context(Some(1))).unwrap();
    let mut early_misses = 0;
    for row in 0..4000 {
        let slot = slot_of(&mut state, 0);
        (0..10).for_each(|_| _ = state.values.push_with(slot, &[], [i64::MAX]));
        if row == 200 {
            early_misses = state.usage().misses;
        }
    }
    assert!(state.usage().misses - early_misses < 10, "{:?}", state.usage());
    for now in [0, 60_000] {
        state.maintain(now).unwrap();
    }
    assert!(state.cache_size() < 10_000, "{:?}", state.usage());
}

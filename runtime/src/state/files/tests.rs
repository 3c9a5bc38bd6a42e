//! A table against a plain map, and its files against damage.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::block::{self, Seed};
use super::*;
use crate::ErrorKind;
use crate::connector::JobContext;
use crate::state::KeyRange;
use crate::storage::Location;

type Key = (u64, Vec<u8>);
/// For each key, its values by subkey.
type Model = BTreeMap<Key, BTreeMap<Vec<u8>, Vec<u8>>>;

const NO_LIMITS: ReadLimits =
    ReadLimits { in_all: usize::MAX, for_each_key: usize::MAX, for_oversized_key: 0 };

fn workspace() -> Arc<Workspace> {
    let job = JobContext { memory_limit: Some(1 << 16), ..JobContext::new("test") };
    Workspace::new(&job, std::env::temp_dir())
}

/// Four keys share each position.
fn key(number: u64) -> Key {
    ((number / 4).wrapping_mul(0x9e37_79b9_7f4a_7c15), vec![b'k'; (number % 4) as usize])
}

fn value(rng: &mut SmallRng) -> Vec<u8> {
    let len = if rng.random_ratio(1, 20) { 300 } else { 12 };
    vec![rng.random(); rng.random_range(0..len)]
}

fn tables(workspace: &Arc<Workspace>, content: Content, saved: &[RunRef], parallelism: usize) -> Vec<Table> {
    let table = |instance| {
        let mut table = Table::new(workspace, content, KeyRange::of_instance(instance, parallelism));
        table.adopt(saved);
        table
    };
    (0..parallelism).map(table).collect()
}

fn scan(table: &mut Table) -> Model {
    let mut content = Model::new();
    let mut cursor = table.cursor_at(RecordId::default()).unwrap();
    while let Some(Record { id, value, .. }) = cursor.record() {
        if let Some(value) = value {
            content
                .entry((id.position, id.key.to_vec()))
                .or_default()
                .insert(id.subkey.to_vec(), value.to_vec());
        }
        cursor.advance().unwrap();
    }
    content
}

#[test]
fn keys_are_as_in_a_map_through_merges_and_rescaling() {
    let mut rng = SmallRng::seed_from_u64(1);
    let workspace = workspace();
    let mut model = Model::new();
    let mut instances = tables(&workspace, Content::Keys, &[], 1);
    for round in 0..400 {
        let count = if round % 50 == 0 { 200 } else { 12 };
        let mut changed: Vec<Key> = (0..count).map(|_| key(rng.random_range(0..240))).collect();
        changed.sort();
        changed.dedup();
        for table in &mut instances {
            let mut writer = table.writer();
            for key in changed.iter().filter(|key| table.range.contains(key.0)) {
                let head = RecordId::head(key.0, &key.1);
                let subkey = writer.sequence().to_be_bytes();
                let value = value(&mut rng);
                let record = match rng.random_range(0..3) {
                    0 => Record { id: head, value: None, replaces: model.remove(key).is_some() },
                    1 => {
                        let old = model.insert(key.clone(), [(Vec::new(), value.clone())].into());
                        Record { id: head, value: Some(&value), replaces: old.is_some() }
                    }
                    _ => {
                        model.entry(key.clone()).or_default().insert(subkey.to_vec(), value.clone());
                        Record {
                            id: RecordId { subkey: &subkey, ..head },
                            value: Some(&value),
                            replaces: false,
                        }
                    }
                };
                writer.add(record).unwrap();
            }
            table.add(writer).unwrap();
            assert!(table.runs.len() <= 50);

            let mut wanted: Vec<Key> = (0..260).map(key).filter(|key| table.range.contains(key.0)).collect();
            wanted.sort();
            let heads: Vec<_> = wanted.iter().map(|key| RecordId::head(key.0, &key.1)).collect();
            let found = table.find_keys(&heads, NO_LIMITS).unwrap().unwrap();
            let found: Vec<_> = found
                .pieces
                .iter()
                .map(|piece| (&wanted[piece.key], found.values.get(piece.value)))
                .collect();
            let own = || model.iter().filter(|(key, _)| table.range.contains(key.0));
            let expected: Vec<_> =
                own().flat_map(|(key, values)| values.values().map(move |value| (key, &value[..]))).collect();
            assert_eq!(found, expected, "round {round}");
            let own: Model = own().map(|(key, values)| (key.clone(), values.clone())).collect();
            assert_eq!(scan(table), own);
        }
        if rng.random_ratio(1, 15) {
            let saved: Vec<_> = instances.iter().flat_map(Table::runs).collect();
            instances = tables(&workspace, Content::Keys, &saved, rng.random_range(1..5));
        }
    }
}

#[test]
fn entries_are_found_by_their_subkeys() {
    let mut rng = SmallRng::seed_from_u64(2);
    let mut table = Table::new(&workspace(), Content::Entries, KeyRange::ALL);
    let mut model = BTreeMap::new();
    let subkeys: Vec<_> = (0..500_u16).map(u16::to_be_bytes).collect();
    let ids: Vec<_> = subkeys.iter().map(|subkey| RecordId { position: 7, key: b"k", subkey }).collect();
    for _ in 0..100 {
        let mut writer = table.writer();
        for (index, &id) in ids.iter().enumerate() {
            if rng.random_ratio(1, 20) {
                let value = rng.random_ratio(2, 3).then(|| value(&mut rng));
                let old = match &value {
                    Some(value) => model.insert(index, value.clone()),
                    None => model.remove(&index),
                };
                writer.add(Record { id, value: value.as_deref(), replaces: old.is_some() }).unwrap();
            }
        }
        table.add(writer).unwrap();
        let mut found = BTreeMap::new();
        table.find_entries(&ids, |index, value| _ = found.insert(index, value.to_vec())).unwrap();
        assert_eq!(found, model);
    }
}

#[test]
fn deleted_keys_leave_the_disk() {
    let mut table = Table::new(&workspace(), Content::Keys, KeyRange::ALL);
    for value in [Some(&[7; 50][..]), None] {
        let mut writer = table.writer();
        for position in 0..1000 {
            writer
                .add(Record { id: RecordId::head(position, b"k"), value, replaces: value.is_none() })
                .unwrap();
        }
        table.add(writer).unwrap();
        assert!(value.is_none() || table.disk_size() > 50_000);
    }
    while table.is_merging() {
        table.compact().unwrap();
    }
    assert!(table.is_empty());
}

/// The bytes of a small file, and a function that reads all its records from other bytes in their place.
fn small_file() -> (Vec<u8>, FileInfo, impl Fn(&[u8]) -> crate::Result<Model>) {
    let workspace = workspace();
    let mut writer = FileWriter::new(&workspace, Content::Keys, 1, true);
    for position in 0..30 {
        let id = RecordId { position: position / 2, key: b"key", subkey: &[1][..(position % 2) as usize] };
        writer.add(Record { id, value: Some(&[position as u8; 40]), replaces: false }).unwrap();
    }
    let file = writer.finish().unwrap().unwrap();
    let mut bytes = Vec::new();
    file.reader().read_to_end(&mut bytes).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let info = file.info.clone();
    let read = move |bytes: &[u8]| {
        let path = folder.path().join("a.state");
        std::fs::write(&path, bytes).unwrap();
        let file = StateFile::open(&Location::local(path), 0, info.clone(), Home::Elsewhere, &workspace)?;
        let run = RunRef {
            file: Arc::new(file),
            written_for: KeyRange::ALL,
            range: KeyRange::ALL,
            start: OwnedId::default(),
        };
        let mut table = tables(&workspace, Content::Keys, &[run], 1).remove(0);
        table.find_keys(
            &(0..15).map(|position| RecordId::head(position, b"key")).collect::<Vec<_>>(),
            NO_LIMITS,
        )?;
        let mut cursor = table.cursor_at(RecordId::default())?;
        while cursor.record().is_some() {
            cursor.advance()?;
        }
        Ok(scan(&mut table))
    };
    (bytes, file.info.clone(), read)
}

#[test]
fn damage_to_any_byte_is_refused_with_the_name_of_the_file() {
    let (bytes, _, read) = small_file();
    assert_eq!(read(&bytes).unwrap().len(), 15);
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << (at % 8);
        for bytes in [&damaged[..], &bytes[..at]] {
            let error = read(bytes).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Checkpoint);
            assert!(error.message().contains("a.state` is damaged"), "{}", error.message());
        }
    }
}

/// Checksums keep chance damage from the parsers, so this makes them right again after it.
#[test]
fn no_bytes_make_a_reader_panic() {
    let (bytes, info, read) = small_file();
    let mut rng = SmallRng::seed_from_u64(3);
    let mut starts = vec![0];
    while let Some(len) = block::framed_len(&bytes[starts[starts.len() - 1]..]) {
        starts.push(starts[starts.len() - 1] + len);
    }
    let mut refused = 0;
    for _ in 0..2000 {
        let index = rng.random_range(0..starts.len() - 1);
        let mut changed = bytes.clone();
        let block = &mut changed[starts[index]..starts[index + 1]];
        for _ in 0..rng.random_range(1..4) {
            block[rng.random_range(8..block.len())] = rng.random();
        }
        let checksum = Seed::new(info.salt, starts[index] as u64).checksum(&block[4..]);
        block[..4].copy_from_slice(&checksum);
        refused += usize::from(read(&changed).is_err());
    }
    assert!((1..2000).contains(&refused));
}

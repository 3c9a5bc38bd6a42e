//! The savepoints that releases have written, with every kind of state, still resume their scripts.
//!
//! `NEW_FIXTURE=1` writes the savepoint of a `job.sql` that has none yet. None is ever written again.

use super::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/checkpoints");
/// The rows that were read before the savepoint, with a checkpoint after each step.
const STEPS: [usize; 3] = [9, 17, 26];

#[test]
fn the_savepoints_of_all_versions_resume() {
    for entry in fs::read_dir(FIXTURES).unwrap() {
        let fixture = entry.unwrap().path();
        let sql = fs::read_to_string(fixture.join("job.sql")).unwrap();
        let savepoint = fixture.join("savepoint");
        let undisturbed = Site::new();
        let site = Site::new().with("execution.checkpointing.interval", "1 ms");
        undisturbed.finish(&sql).unwrap();

        let (job, gate) = site.hold(&sql, STEPS[0]);
        for rows in &STEPS[1..] {
            await_checkpoint(&job);
            gate.move_to(*rows);
            assert!(gate.holds(&job));
        }
        let new = job.stop_with_savepoint(site.path("saved"), false).unwrap();
        if !savepoint.exists() && std::env::var_os("NEW_FIXTURE").is_some() {
            fs::create_dir(&savepoint).unwrap();
            site.files(new.to_str().unwrap())
                .iter()
                .for_each(|file| _ = fs::copy(file, savepoint.join(file.file_name().unwrap())).unwrap());
        }
        // Its next checkpoint is in today's format, and is resumed from with little memory.
        let resumed = format!("{} {sql}", recover_from(&savepoint));
        site.interrupt(&resumed, STEPS[0]);
        site.finish(&format!("SET 'tamias.state.memory-limit' = '1 b'; {resumed}")).unwrap();
        assert_eq!(
            ["result", "other"].map(|name| site.table(name)),
            ["result", "other"].map(|name| undisturbed.table(name))
        );
    }
}

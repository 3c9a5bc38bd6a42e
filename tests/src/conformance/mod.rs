//! Compares Tamias with the answers that Flink gave. `tests/conformance/README.md` has the format.
//!
//! `CASE=text` runs only the cases whose suite or name contains the text.

mod compare;
mod suite;

use std::path::Path;

use compare::{Answer, difference};
use suite::Case;

use crate::support::{changes, run, session};

fn answer(case: &Case, options: &[(&str, &str)]) -> Answer {
    let folder = tempfile::tempdir().unwrap();
    let answer = run(&session(options), &case.lay_out(folder.path())).and_then(|result| {
        let columns =
            result.schema().iter().map(|field| (field.name.clone(), field.ty.to_string())).collect();
        Ok(Answer::Rows { columns, rows: changes(result)? })
    });
    answer.unwrap_or_else(Answer::Failure)
}

/// Runs every suite in a folder, as it was recorded and again one row at a time.
fn check(folder: &str) {
    let filter = std::env::var("CASE").unwrap_or_default();
    let cases = suite::load_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance").join(folder));
    assert!(!cases.is_empty());
    let mut failures = Vec::new();
    for (case, recorded) in cases.iter().filter(|(case, _)| case.title.contains(&filter)) {
        let differs = |size| {
            Some(format!(
                "{} (batches of {size}): {}",
                case.title,
                difference(case, recorded, answer(case, &[("tamias.batch-size", size)]))?
            ))
        };
        failures.extend(["4096", "1"].into_iter().find_map(differs));
    }
    assert!(
        failures.is_empty(),
        "{} of {} cases differ from Flink:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

macro_rules! folders {
    ($($folder:ident),*) => {
        $(
            #[test]
            fn $folder() {
                check(stringify!($folder));
            }
        )*

        #[test]
        fn no_folder_is_left_out() {
            for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/conformance")).unwrap().map(Result::unwrap) {
                let name = entry.file_name().into_string().unwrap();
                assert!(entry.path().is_file() || name == "__pycache__" || [$(stringify!($folder)),*].contains(&name.as_str()), "add {name} to the list");
            }
        }
    };
}

folders!(core, functions, formats, streaming, beyond);

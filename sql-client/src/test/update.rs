//! `--update`: puts what the jobs gave into a test file, and leaves the rest of it as it is.

use tamias_table_api::{Error, Result};
use toml_edit::{DocumentMut, Item, Table, Value};

use super::case::Mismatch;
use super::file::TestFile;

/// Each of `edits` is a test's position in the file, and what it should expect.
pub(super) fn rewrite(file: &TestFile, edits: &[(usize, Mismatch)]) -> Result<()> {
    let path = file.path.display();
    let edited = file.text.parse::<DocumentMut>().ok().and_then(|mut document| {
        edits.iter().try_for_each(|(test, mismatch)| {
            put(document["test"].as_array_of_tables_mut()?.get_mut(*test)?, mismatch)
        })?;
        Some(document.to_string())
    });
    let edited =
        edited.ok_or_else(|| Error::internal(format!("cannot find the expectations in `{path}` again")))?;
    // The file is the user's own work, so a full disk must not leave half of it.
    let replace = || {
        let target = file.path.canonicalize()?;
        let draft = target.with_extension("test.new");
        std::fs::write(&draft, &edited)?;
        std::fs::set_permissions(&draft, target.metadata()?.permissions())?;
        std::fs::rename(draft, target)
    };
    replace().map_err(|cause| Error::io(format_args!("cannot write `{path}`"), &cause))
}

fn put(test: &mut Table, Mismatch { step, view, table, actual, .. }: &Mismatch) -> Option<()> {
    let section = match step {
        Some(step) => test["step"].as_array_of_tables_mut()?.get_mut(*step)?,
        None => test,
    };
    let tables = section.entry(view.key()).or_insert_with(|| {
        let mut tables = Table::new();
        tables.set_dotted(true);
        Item::Table(tables)
    });
    let mut rows: Value = format!("'''\n{}\n'''", actual.lines().join("\n")).parse().ok()?;
    let entry = tables.as_table_like_mut()?.entry(table).or_insert(Item::Value("".into()));
    *rows.decor_mut() = entry.as_value()?.decor().clone();
    *entry = Item::Value(rows);
    Some(())
}

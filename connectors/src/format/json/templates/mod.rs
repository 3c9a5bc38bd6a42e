//! The fast path for whole rows.
//!
//! The objects of a stream come in few shapes. A template is one of them: the exact text before each value, such as
//! `, "price": `, and what to do with the value. It runs straight through the fields of nested rows, and takes in a row
//! that is `null`. Templates that start alike share that part, so together they form a tree.
//!
//! They are learnt from objects that the [general path](super::values) has read without a problem. So one that fits a
//! template has valid syntax, no repeated key and all its required fields. Any other object goes to the general path.
//! While the objects fit no few templates, they are read [member by member](any_order).

mod any_order;
mod follow;
mod learn;
mod step;

use self::any_order::{AnyOrder, Members};
use self::follow::Follower;
use self::step::{Action, Object, Step};
use super::cursor::{Cursor, Syntax};
use super::shape::Shape;
use super::values::ValueReader;
use crate::format::column::Column;
use crate::format::find::Vectorised;

/// These two limits bound the memory and the search for objects whose keys are data, and so seldom repeat.
const MAX_STEPS: usize = 4096;
const MAX_BRANCHES: usize = 16;
/// An object that fits a template earns one credit, up to this many, and one that does not costs [`MISS_COST`]. When
/// the credit runs out, the next [`OBJECTS_WITHOUT_TEMPLATES`] objects do without templates.
const FULL_CREDIT: i32 = 1024;
const MISS_COST: i32 = 8;
const OBJECTS_WITHOUT_TEMPLATES: i32 = 1 << 16;

pub(crate) struct Templates {
    /// A step is followed by the next of its template.
    steps: Vec<Step>,
    credit: i32,
    /// Made when the credit first runs out.
    members: Option<Members>,
}

impl Default for Templates {
    fn default() -> Self {
        Self { steps: Vec::new(), credit: FULL_CREDIT, members: None }
    }
}

impl Templates {
    /// As [`ValueReader::read_row`]. A change to the `shape` calls for new templates.
    #[inline(always)]
    pub(crate) fn read_row(
        &mut self,
        values: &mut ValueReader,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        table: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        if let Some(end) = self.follow(values, cursor, shape, table, row) {
            cursor.at = end;
            self.credit = FULL_CREDIT.min(self.credit + 1);
            return Ok(());
        }
        self.read_and_learn(values, cursor, shape, table, row)
    }

    /// Reads the object at the cursor and gives its end, if it fits a template and so has no problem. Otherwise `row` must be
    /// put anew.
    #[inline(always)]
    pub(crate) fn follow(
        &mut self,
        values: &mut ValueReader,
        cursor: &Cursor<'_>,
        shape: &mut Shape,
        table: &mut Column,
        row: usize,
    ) -> Option<usize> {
        let object = &mut Object { values, cursor, shape, table, row };
        if self.credit > 0 { Follower { steps: &mut self.steps, object }.dispatch() } else { None }
    }

    #[inline(never)]
    fn read_and_learn(
        &mut self,
        values: &mut ValueReader,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        table: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        self.credit = match self.credit {
            0 => FULL_CREDIT,
            ..0 => self.credit + 1,
            1..=MISS_COST => -OBJECTS_WITHOUT_TEMPLATES,
            _ => self.credit - MISS_COST,
        };
        if self.credit < 0
            && let members = self.members.get_or_insert_default()
            && let Some(end) =
                (AnyOrder { members, object: &mut Object { values, cursor, shape, table, row } }).dispatch()
        {
            cursor.at = end;
            return Ok(());
        }
        let start = cursor.clone();
        let known = values.problems.len();
        values.read_row(cursor, shape, table, row)?;
        if self.credit > 0 && values.problems.len() == known {
            self.add(learn::template_of(start, values, shape, table).unwrap_or_default());
        }
        Ok(())
    }

    fn add(&mut self, template: Vec<Step>) {
        if self.steps.len() + template.len() > MAX_STEPS {
            self.steps.clear();
        }
        let mut new = template.into_iter().peekable();
        let mut index = 0;
        let mut branches = 0;
        let identity = |step: &Step| (step.text, step.len, step.action.has(Action::MORE));
        while let (Some(known), Some(step)) = (self.steps.get(index), new.peek()) {
            match known.branch {
                _ if identity(known) == identity(step) => (_, index, branches) = (new.next(), index + 1, 0),
                _ if branches == MAX_BRANCHES => return,
                0 => {
                    self.steps[index].branch = self.steps.len();
                    break;
                }
                branch => (index, branches) = (branch, branches + 1),
            }
        }
        self.steps.extend(new);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::ArrayRef;
    use arrow::buffer::Buffer;
    use itertools::Itertools;
    use rand::rngs::SmallRng;
    use rand::seq::{IndexedRandom, SliceRandom};
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::format::block::{Block, Place};
    use crate::format::value::Spelling;
    use crate::tests::support::fields;

    const COLUMNS: &str = "n TINYINT, s STRING, d DECIMAL(5, 2), ok BOOLEAN, t TIMESTAMP(3), r ROW<s STRING>";
    const LONG_KEY: &str = "a key that is longer than one stride of text";
    const MEMBERS: [(&str, &[&str]); 9] = [
        ("n", &["7", "-128", r#""12""#, "128", "1.0", "null"]),
        ("s", &[r#""a""#, r#""a\"b\\ and a tail of some length""#, r#""松\u00e9\ud83d\udc3f\ud83d\n""#, "5"]),
        ("d", &["1.5", "-0.25", r#""999.99""#, "1000", "1.005", "1e2"]),
        ("ok", &["true", "false", r#""true""#, "null"]),
        ("t", &[r#""2026-03-02 08:00:01.5""#, r#""2026-02-30 08:00:01""#]),
        ("r", &[r#"{"s":"\t"}"#, "null", "{}"]),
        ("S", &[r#""another case""#]),
        ("a:b", &["1", r#""2""#, r#""\/""#, "[{}]"]),
        (LONG_KEY, &["true"]),
    ];

    fn object(random: &mut SmallRng, is_orderly: bool) -> String {
        let mut members =
            MEMBERS.iter().filter(|(key, _)| is_orderly && *key != "S" || random.random()).collect_vec();
        if !is_orderly {
            members.extend(MEMBERS.choose(random));
            members.shuffle(random);
        }
        let layouts = [(":", ","), (": ", ", "), (" :  ", " ,\n  ")];
        let (colon, comma) = layouts.choose(random).unwrap();
        let mut texts =
            members.iter().map(|(key, values)| format!("\"{key}\"{colon}{}", values.choose(random).unwrap()));
        let mut characters = format!("{{{}}}", texts.join(comma)).chars().collect_vec();
        if random.random_ratio(1, 3) {
            let at = random.random_range(1..characters.len());
            characters[at] = *b"\"\\,:{}0e.+ \n".map(char::from).choose(random).unwrap();
        }
        characters.into_iter().collect()
    }

    /// For each object its end and its number of problems, or else where its syntax is bad; and the columns.
    fn read(objects: &[String], mut templates: Option<Templates>) -> (Vec<String>, Vec<ArrayRef>) {
        let mut columns = fields(COLUMNS);
        columns[0].ty.nullable = false;
        let mut table = Column::table(&columns);
        let mut shape = Shape::of(&table, &columns);
        let mut values = ValueReader::new(Spelling::default());
        let credit = templates.as_ref().map_or(0, |templates| templates.credit);
        let mut outcomes = Vec::new();
        for (row, object) in objects.iter().enumerate() {
            let text = format!("{object}{}", " ".repeat(row % 2 * 200));
            let block = Block::new(Buffer::from(text.as_bytes()), true, "".into(), Place::START);
            let mut cursor = Cursor::new(&block, 0, 10);
            let outcome = match &mut templates {
                Some(templates) => {
                    templates.credit = credit;
                    templates.read_row(&mut values, &mut cursor, &mut shape, &mut table, row)
                }
                None => values.read_row(&mut cursor, &mut shape, &mut table, row),
            };
            if outcome.is_err() {
                table.truncate(row);
            }
            outcomes.push(format!(
                "{object}: {outcome:?} {} {}",
                cursor.at,
                values.problems.drain(..).count()
            ));
        }
        (outcomes, table.finish_fields(objects.len()).unwrap())
    }

    #[test]
    fn the_fast_paths_read_what_the_general_one_does() {
        let mut random = SmallRng::seed_from_u64(1);
        for (credit, is_orderly) in [(FULL_CREDIT, true), (-OBJECTS_WITHOUT_TEMPLATES, false)] {
            let objects = (0..5000).map(|_| object(&mut random, is_orderly)).collect_vec();
            let (expected, expected_columns) = read(&objects, None);
            let (actual, columns) = read(&objects, Some(Templates { credit, ..Templates::default() }));
            assert_eq!(expected.iter().zip(&actual).find(|(expected, actual)| expected != actual), None);
            assert!(columns == expected_columns);
        }
    }
}

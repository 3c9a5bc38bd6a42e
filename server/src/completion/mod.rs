//! What Tab offers: keywords, tables, columns and functions; and in quotes, options and the ids of jobs.

pub(crate) mod pieces;

use itertools::Itertools;
use tamias_table_api::internal::TableEnvironmentExt;
use tamias_table_api::types::quote_identifier;
use tamias_table_api::{TableEnvironment, option};

use self::pieces::{Kind, Piece, is_keyword, is_of_word, keywords, pieces, significant};
use crate::monitor::is_live;

/// Until a statement names a table, the columns of so many are offered.
const MOST_GUESSED_TABLES: usize = 20;

/// The words that a table's name follows.
const BEFORE_TABLES: [&str; 7] = ["FROM", "JOIN", "INTO", "OVERWRITE", "TABLE", "VIEW", "DESCRIBE"];

/// What may stand at a place in a statement.
#[non_exhaustive]
pub struct Completion {
    /// The offset of the first byte that a candidate replaces. It replaces all from there to the cursor.
    pub start: usize,
    /// The likeliest come first.
    pub candidates: Vec<String>,
}

/// What a session knows of, for completing its statements.
struct Completions<'a>(&'a TableEnvironment);

/// What may stand before the byte `cursor` of `sql`, in the session of `tables`.
pub fn complete(tables: &TableEnvironment, sql: &str, cursor: usize) -> Completion {
    Completions(tables).complete(sql, cursor)
}

impl Completions<'_> {
    fn complete(&self, sql: &str, cursor: usize) -> Completion {
        let all = pieces(sql).collect_vec();
        let at =
            all.iter().position(|piece| piece.start < cursor && cursor <= piece.start + piece.text.len());
        let current = at.map(|at| all[at]).filter(|piece| !matches!(piece.kind, Kind::Space | Kind::Symbol));
        let start = current.map_or(cursor, |piece| piece.start);
        let typed = &sql[start..cursor];

        let earlier = significant(sql).take_while(|piece| piece.start < start).collect_vec();
        let before = earlier.rsplit(|piece| piece.text == ";").next().unwrap_or_default();
        let after =
            significant(sql).filter(|piece| piece.start >= cursor).take_while(|piece| piece.text != ";");
        let statement = before.iter().copied().chain(after).collect_vec();
        let follows = |words: &[&str]| {
            before.last().is_some_and(|last| words.iter().any(|word| word.eq_ignore_ascii_case(last.text)))
        };

        let candidates = match (current.map(|piece| piece.kind), before) {
            (Some(Kind::Comment | Kind::Number), _) => Vec::new(),
            (_, [_]) if follows(&["SET", "RESET"]) => {
                option::all().map(|option| format!("'{}'", option.key())).sorted().collect()
            }
            _ if follows(&["JOB"]) => self
                .0
                .engine()
                .jobs()
                .iter()
                .filter(|job| is_live(job))
                .map(|job| format!("'{}'", job.id()))
                .collect(),
            (Some(Kind::Text), _) => Vec::new(),
            (_, [.., qualifier, dot]) if dot.text == "." => self.within(qualifier, &statement),
            _ if follows(&BEFORE_TABLES) && typed.is_empty() => self.names("SHOW TABLES"),
            _ if follows(&BEFORE_TABLES) => {
                self.names("SHOW TABLES").into_iter().chain(in_case_of(typed, keywords())).collect()
            }
            _ => self.anywhere(typed, &statement),
        };
        let bare = |text: &str| text.trim_start_matches(['`', '\'']).to_lowercase();
        let matching = candidates.into_iter().filter(|candidate| bare(candidate).starts_with(&bare(typed)));
        // A name with a control character could steer a terminal.
        Completion {
            start,
            candidates: matching.filter(|name| !name.contains(char::is_control)).unique().collect(),
        }
    }

    /// The columns of the statement's tables come first. Until it names one, all tables are its own.
    fn anywhere(&self, typed: &str, statement: &[Piece<'_>]) -> Vec<String> {
        if statement.is_empty() {
            return in_case_of(typed, keywords());
        }
        let tables = self.names("SHOW TABLES");
        let named = tables
            .iter()
            .filter(|table| statement.iter().any(|piece| is_same(piece.text, table)))
            .collect_vec();
        let own = if named.is_empty() { tables.iter().take(MOST_GUESSED_TABLES).collect() } else { named };
        let columns = own.into_iter().flat_map(|table| self.columns(table)).collect_vec();
        let functions = self.first_column("SHOW FUNCTIONS");
        let functions = functions.into_iter().filter(|name| name.chars().all(is_of_word));
        [columns, tables, in_case_of(typed, keywords().map(str::to_owned).chain(functions))].concat()
    }

    /// What may follow `qualifier.`: the columns of a table or of its alias, or else the tables of a database.
    fn within(&self, qualifier: &Piece<'_>, statement: &[Piece<'_>]) -> Vec<String> {
        let tables = self.names("SHOW TABLES");
        let uses = statement.iter().positions(|piece| is_same(piece.text, qualifier.text));
        // An alias is declared where no dot follows it, and is of the last table before it.
        let mut declarations = uses.filter(|at| statement.get(at + 1).is_none_or(|next| next.text != "."));
        let table_of = |piece: &Piece<'_>| tables.iter().find(|table| is_same(piece.text, table));
        match table_of(qualifier)
            .or_else(|| declarations.find_map(|at| statement[..at].iter().rev().find_map(table_of)))
        {
            Some(table) => self.columns(table),
            None if matches!(qualifier.kind, Kind::Word | Kind::Name) => {
                self.names(&format!("SHOW TABLES IN {}", qualifier.text))
            }
            None => Vec::new(),
        }
    }

    fn columns(&self, table: &str) -> Vec<String> {
        self.names(&format!("SHOW COLUMNS FROM {}", quote_identifier(&unquoted(table))))
    }

    /// The names that a `SHOW` lists, in backticks where they need them.
    fn names(&self, show: &str) -> Vec<String> {
        let spell = |name: String| {
            let is_plain = name.chars().all(is_of_word)
                && !name.starts_with(|c: char| c.is_numeric())
                && !is_keyword(&name);
            if is_plain { name } else { quote_identifier(&name) }
        };
        self.first_column(show).into_iter().map(spell).collect()
    }

    /// Nothing if the statement fails, as it does for a name that is not one.
    fn first_column(&self, show: &str) -> Vec<String> {
        self.0
            .execute_sql(show)
            .map(|result| result.rows().filter_map(|row| row.ok()?.text(0)).collect())
            .unwrap_or_default()
    }
}

/// `words` in lower case if that is how the user types, and else in upper case.
fn in_case_of(typed: &str, words: impl Iterator<Item = impl AsRef<str>>) -> Vec<String> {
    let is_lower = typed.starts_with(char::is_lowercase);
    words
        .map(|word| if is_lower { word.as_ref().to_lowercase() } else { word.as_ref().to_uppercase() })
        .sorted()
        .collect()
}

fn is_same(name: &str, other: &str) -> bool {
    unquoted(name) == unquoted(other)
}

fn unquoted(name: &str) -> String {
    name.strip_prefix('`')
        .and_then(|name| name.strip_suffix('`'))
        .map_or_else(|| name.to_owned(), |name| name.replace("``", "`"))
}

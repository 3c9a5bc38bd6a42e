//! Functions that join, cut and reshape strings. Positions and lengths count characters, from one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder};
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::types::{MAX_LENGTH, TypeKind};

use super::registry::{Call, Registry};
use crate::expr::TypedExpr;
use crate::expr::kernel::{Batch, Kernel, Operand, Values, merge};
use crate::limits::STRING_MEBIBYTES;

pub(super) fn register(functions: &mut Registry) {
    joining(functions);
    cutting(functions);
    reshaping(functions);
}

fn joining(functions: &mut Registry) {
    functions
        .kernel("||(left STRING, right STRING) -> STRING", Kernel::new(concat))
        .refine(joined_kind)
        .operator("left || right")
        .doc("The two strings joined, or NULL if either is NULL.")
        .example("'data' || 'flow'", "dataflow");
    functions
        .kernel("||(left BYTES, right BYTES) -> BYTES", Kernel::new(concat_bytes))
        .operator("left || right")
        .doc("The same for bytes.")
        .example("x'00' || x'ff'", "x'00ff'");
    functions
        .kernel("CONCAT(text STRING...) -> STRING", Kernel::new(concat))
        .doc("The strings joined, or NULL if any is NULL.")
        .example("CONCAT('a', 'b', 'c')", "abc");
    functions
        .kernel("CONCAT_WS(separator STRING, [text STRING...]) -> STRING", Kernel::new(concat_with_separator))
        .doc("The strings that are not NULL, with `separator` between them.")
        .example("CONCAT_WS('-', 'a', NULL, '', 'b')", "a--b");
    functions
        .text("REPEAT(text STRING, times INT) -> STRING", repeat)
        .doc("`text`, that many times over.")
        .example("REPEAT('ab', 3)", "ababab");
    functions
        .generic("ELT(position BIGINT, choice ANY...) -> STRING or BYTES", choose)
        .doc("The choice at `position`, or NULL if there is none.")
        .example("ELT(2, 'a', 'b')", "b");
}

fn cutting(functions: &mut Registry) {
    functions
        .scalar("CHAR_LENGTH(text STRING) -> INT", |text: &str| {
            (if text.is_ascii() { text.len() } else { text.chars().count() }) as i32
        })
        .doc("The number of characters.")
        .example("CHAR_LENGTH('naïve')", "5");
    functions.alias("CHARACTER_LENGTH", "CHAR_LENGTH");
    functions
        .scalar("SUBSTRING(text STRING, start INT, length INT = 2147483647) -> STRING NULL", substring)
        .refine(at_most_first)
        .syntax("SUBSTRING(text, start [, length]) or SUBSTRING(text FROM start [FOR length])")
        .doc("Up to `length` characters from `start`. A negative start counts from the end, 0 is 1, and a negative length gives NULL.")
        .example("SUBSTRING('stream' FROM 2 FOR 3)", "tre")
        .example("SUBSTR('stream', -2)", "am");
    functions.alias("SUBSTR", "SUBSTRING");
    functions
        .scalar("LEFT(text STRING, length INT) -> STRING NULL", left)
        .refine(at_most_first)
        .doc("The first `length` characters.")
        .example("LEFT('stream', 3)", "str");
    functions
        .scalar("RIGHT(text STRING, length INT) -> STRING NULL", right)
        .refine(at_most_first)
        .doc("The last `length` characters.")
        .example("RIGHT('stream', 3)", "eam");
    functions
        .generic("TRIM(first STRING, [second STRING]) -> STRING", trim)
        .syntax("TRIM([[BOTH | LEADING | TRAILING] [characters] FROM] text)")
        .doc("`text` without any of `characters`, by default a space, at its ends.")
        .example("TRIM(LEADING '0' FROM '0070')", "70");
    functions
        .scalar("LTRIM(text STRING, characters STRING = ' ') -> STRING", trim_start)
        .refine(at_most_first)
        .doc("`text` without any of `characters` at its start.")
        .example("LTRIM('xyxay', 'xy')", "ay");
    functions
        .scalar("RTRIM(text STRING, characters STRING = ' ') -> STRING", trim_end)
        .refine(at_most_first)
        .doc("`text` without any of `characters` at its end.")
        .example("RTRIM('1.500', '0')", "1.5");
    functions
        .scalar("BTRIM(text STRING, characters STRING = ' ') -> STRING", trim_both)
        .doc("`text` without any of `characters` at either end.")
        .example("BTRIM('[a]', '[]')", "a");
}

fn reshaping(functions: &mut Registry) {
    functions
        .text("UPPER(text STRING) -> STRING", upper)
        .refine(same_as_first)
        .doc("In upper case.")
        .example("UPPER('Straße')", "STRASSE");
    functions
        .text("LOWER(text STRING) -> STRING", lower)
        .refine(same_as_first)
        .doc("In lower case.")
        .example("LOWER('ÉCOLE')", "école");
    functions
        .text("INITCAP(text STRING) -> STRING", capitalize)
        .refine(same_as_first)
        .doc("With each run of ASCII letters and digits starting in upper case and going on in lower case.")
        .example("INITCAP('o''neil mcDONALD')", "O'Neil Mcdonald");
    functions
        .text("REVERSE(text STRING) -> STRING NULL", |out: &mut String, text: &str| {
            out.extend(text.chars().rev())
        })
        .doc("The characters in reverse order.")
        .example("REVERSE('abc')", "cba");
    functions
        .text("LPAD(text STRING, length INT, padding STRING) -> STRING", pad::<true>)
        .doc("`text` cut to `length`, or filled to it from the left. NULL if `length` is negative or `padding` is empty.")
        .example("LPAD('42', 5, '0')", "00042");
    functions
        .text("RPAD(text STRING, length INT, padding STRING) -> STRING", pad::<false>)
        .doc("As LPAD, filling on the right.")
        .example("RPAD('42', 5, '.-')", "42.-.");
    functions
        .text("REPLACE(text STRING, search STRING, replacement STRING) -> STRING", replace)
        .doc("With every `search` replaced, from the left and without overlaps.")
        .example("REPLACE('banana', 'an', '_')", "b__a");
    functions
        .text("TRANSLATE(text STRING, from STRING, to STRING) -> STRING", translate)
        .doc("With each character of `from` replaced by the one at its place in `to`, or removed if there is none.")
        .example("TRANSLATE('a-b.c', '-.', '_')", "a_bc");
    functions.alias("TRANSLATE3", "TRANSLATE");
    let syntax = "OVERLAY(text PLACING new FROM start [FOR length])";
    functions
        .text("OVERLAY(text STRING, new STRING, start INT, length INT) -> STRING", overlay)
        .refine(overlaid_kind)
        .syntax(syntax)
        .doc("With `length` characters from `start`, by default as many as `new` has, replaced by `new`. As in Flink, a start outside `text` changes nothing, and a length below 1 replaces all the rest.")
        .example("OVERLAY('2024-01-31' PLACING '12' FROM 6)", "2024-12-31");
    functions
        .text(
            "OVERLAY(text STRING, new STRING, start INT) -> STRING",
            |out: &mut String, text: &str, new: &str, start: i32| {
                overlay(out, text, new, start, new.chars().count() as i32);
            },
        )
        .refine(overlaid_kind)
        .syntax(syntax);
}

fn declared_length(arg: &TypedExpr) -> u32 {
    match arg.ty.kind {
        TypeKind::Char(length) | TypeKind::VarChar(length) => length,
        _ => MAX_LENGTH,
    }
}

fn same_as_first(args: &[TypedExpr]) -> TypeKind {
    args[0].ty.kind.clone()
}

fn at_most_first(args: &[TypedExpr]) -> TypeKind {
    TypeKind::VarChar(declared_length(&args[0]))
}

fn joined_kind(args: &[TypedExpr]) -> TypeKind {
    match overlaid_kind(args) {
        TypeKind::VarChar(length @ ..MAX_LENGTH)
            if args.iter().all(|arg| matches!(arg.ty.kind, TypeKind::Char(_))) =>
        {
            TypeKind::Char(length)
        }
        varying => varying,
    }
}

fn overlaid_kind(args: &[TypedExpr]) -> TypeKind {
    TypeKind::VarChar(declared_length(&args[0]).saturating_add(declared_length(&args[1])).min(MAX_LENGTH))
}

/// The byte at which the character after the first `count` starts, or the end.
pub(super) fn skip_chars(text: &str, count: usize) -> usize {
    match text.as_bytes().get(..count) {
        None => text.len(),
        Some(start) if start.is_ascii() => count,
        Some(_) => text.char_indices().nth(count).map_or(text.len(), |(at, _)| at),
    }
}

fn concat(batch: Batch) -> Result<ArrayRef> {
    check_joined_size(&batch)?;
    let parts = batch.args.iter().map(|arg| (arg, arg.array.as_string_view())).collect_vec();
    batch.write_strings(batch.nulls(), |out, row| {
        out.extend(parts.iter().map(|(arg, strings)| strings.value(arg.index(row))))
    })
}

fn concat_with_separator(batch: Batch) -> Result<ArrayRef> {
    check_joined_size(&batch)?;
    let args = batch.args.iter().map(|arg| (arg, arg.array.as_string_view())).collect_vec();
    let value = |arg: usize, row| {
        let (arg, strings) = args[arg];
        strings.is_valid(arg.index(row)).then(|| strings.value(arg.index(row)))
    };
    batch.write_strings(batch.args[0].nulls(batch.rows), |out, row| {
        let parts = (1..args.len()).filter_map(|arg| value(arg, row));
        out.extend(Itertools::intersperse(parts, value(0, row).unwrap_or_default()));
    })
}

fn concat_bytes(batch: Batch) -> Result<ArrayRef> {
    check_joined_size(&batch)?;
    let left = batch.array(0)?;
    let right = batch.array(1)?;
    let mut joined = BinaryViewBuilder::with_capacity(batch.rows);
    for pair in left.as_binary_view().iter().zip(right.as_binary_view()) {
        joined.append_option(pair.0.zip(pair.1).map(|(left, right)| [left, right].concat()));
    }
    Ok(Arc::new(joined.finish()))
}

/// Refuses to join arguments that are too long in some row, as stages of `s || s` would make them.
fn check_joined_size(batch: &Batch) -> Result<()> {
    let held = batch.args.iter().map(|arg| arg.array.get_buffer_memory_size());
    if held.sum::<usize>() <= STRING_MEBIBYTES.max << 20 {
        return Ok(());
    }
    let length = |arg: &Operand, row| match (arg.array.as_string_view_opt(), arg.array.as_binary_view_opt()) {
        _ if arg.array.is_null(arg.index(row)) => 0,
        (Some(strings), _) => strings.value(arg.index(row)).len(),
        (_, bytes) => bytes.map_or(0, |bytes| bytes.value(arg.index(row)).len()),
    };
    (0..batch.rows).try_for_each(|row| check_size(batch.args.iter().map(|arg| length(arg, row)).sum()))
}

/// Refuses to build a string that no column could hold.
fn check_size(bytes: usize) -> Result<()> {
    STRING_MEBIBYTES.check(bytes.div_ceil(1 << 20))
}

fn repeat(out: &mut String, text: &str, times: i32) -> Result<()> {
    let times = if text.is_empty() { 0 } else { usize::try_from(times).unwrap_or(0) };
    check_size(text.len().saturating_mul(times))?;
    out.extend(std::iter::repeat_n(text, times));
    Ok(())
}

fn choose(mut call: Call) -> Result<TypedExpr> {
    let (choices, ty) = call.binder.unify("the choices of ELT", call.args.split_off(1))?;
    call.args.extend(choices);
    if !ty.kind.is_string() && !ty.kind.is_binary() {
        return Err(call.mismatch());
    }
    let kernel = Kernel::new(|batch| {
        let positions = Values::<i64>::new(&batch.args[0]);
        let valid = batch.args[0].valid(batch.rows);
        let parts = batch.args[1..].iter().zip(1..).map(|(choice, position)| {
            (
                &valid & &BooleanBuffer::collect_bool(batch.rows, |row| positions.get(row) == position),
                choice.clone(),
            )
        });
        merge(&parts.collect_vec(), batch.rows, batch.output)
    });
    call.typed(kernel, ty.with_nullable(true))
}

fn substring(text: &str, start: i32, length: i32) -> Option<&str> {
    let length = usize::try_from(length).ok()?;
    let rest = match start {
        ..0 => {
            text.char_indices().nth_back(start.unsigned_abs() as usize - 1).map_or("", |(at, _)| &text[at..])
        }
        _ => &text[skip_chars(text, (start as usize).saturating_sub(1))..],
    };
    Some(&rest[..skip_chars(rest, length)])
}

fn left(text: &str, length: i32) -> &str {
    &text[..skip_chars(text, usize::try_from(length).unwrap_or(0))]
}

fn right(text: &str, length: i32) -> &str {
    let Some(skipped) = usize::try_from(length).ok().and_then(|length| length.checked_sub(1)) else {
        return "";
    };
    text.char_indices().nth_back(skipped).map_or(text, |(at, _)| &text[at..])
}

fn trim(mut call: Call) -> Result<TypedExpr> {
    call.args.reverse();
    call.args.resize_with(2, || TypedExpr::string(" "));
    call.symbols.retain(|symbol| symbol == "LEADING" || symbol == "TRAILING");
    let kernel = match call.symbols.first().map(String::as_str) {
        Some("LEADING") => Kernel::map(trim_start),
        Some(_) => Kernel::map(trim_end),
        None => Kernel::map(trim_both),
    };
    let kind = at_most_first(&call.args);
    call.strict(kernel, kind)
}

fn trim_start<'a>(text: &'a str, characters: &str) -> &'a str {
    text.trim_start_matches(|c| characters.contains(c))
}

fn trim_end<'a>(text: &'a str, characters: &str) -> &'a str {
    text.trim_end_matches(|c| characters.contains(c))
}

fn trim_both<'a>(text: &'a str, characters: &str) -> &'a str {
    trim_start(trim_end(text, characters), characters)
}

fn upper(out: &mut String, text: &str) {
    if text.is_ascii() {
        out.push_str(text);
        out.make_ascii_uppercase();
    } else {
        out.extend(text.chars().flat_map(char::to_uppercase));
    }
}

fn lower(out: &mut String, text: &str) {
    if text.is_ascii() {
        out.push_str(text);
        out.make_ascii_lowercase();
    } else {
        // Not by character: a sigma's lower case depends on whether it ends a word.
        out.push_str(&text.to_lowercase());
    }
}

fn capitalize(out: &mut String, text: &str) {
    let mut is_in_word = false;
    for c in text.chars() {
        out.push(if is_in_word { c.to_ascii_lowercase() } else { c.to_ascii_uppercase() });
        is_in_word = c.is_ascii_alphanumeric();
    }
}

fn pad<const ON_THE_LEFT: bool>(
    out: &mut String,
    text: &str,
    length: i32,
    padding: &str,
) -> Result<Option<()>> {
    let Ok(length) = usize::try_from(length) else { return Ok(None) };
    if padding.is_empty() {
        return Ok(None);
    }
    check_size(length)?;
    let kept = &text[..skip_chars(text, length)];
    out.push_str(if ON_THE_LEFT { "" } else { kept });
    out.extend(padding.chars().cycle().take(length - kept.chars().count()));
    out.push_str(if ON_THE_LEFT { kept } else { "" });
    Ok(Some(()))
}

fn replace(out: &mut String, text: &str, search: &str, replacement: &str) {
    let mut done = 0;
    let mut found = |start: usize| {
        out.extend([&text[done..start], replacement]);
        done = start + search.len();
    };
    match search.as_bytes() {
        [byte] => memchr::memchr_iter(*byte, text.as_bytes()).for_each(found),
        _ => text.match_indices(search).for_each(|(start, _)| found(start)),
    }
    out.push_str(&text[done..]);
}

fn translate(out: &mut String, text: &str, from: Option<&str>, to: Option<&str>) {
    let from = from.unwrap_or_default();
    let to = to.unwrap_or_default();
    out.extend(text.chars().filter_map(|c| match from.chars().position(|listed| listed == c) {
        Some(place) => to.chars().nth(place),
        None => Some(c),
    }));
}

fn overlay(out: &mut String, text: &str, new: &str, start: i32, length: i32) {
    let (before, rest) =
        text.split_at(if start < 1 { text.len() } else { skip_chars(text, start as usize - 1) });
    if rest.is_empty() {
        return out.push_str(text);
    }
    let after = if length < 1 { "" } else { &rest[skip_chars(rest, length as usize)..] };
    out.extend([before, new, after]);
}

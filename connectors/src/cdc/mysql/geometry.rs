//! Writes a stored geometry as Flink CDC does: GeoJSON with its `srid`.

use std::fmt::Write;

use mysql_common::io::ParseBuf;

const NAMES: [&str; 7] =
    ["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection"];
const POINT: usize = 0;
const LINE: usize = 1;
const POLYGON: usize = 2;
const COLLECTION: usize = 6;

const MOST_DEPTH: usize = 32;

/// `stored` is an SRID and then well-known binary, both little-endian.
pub(super) fn write_json(stored: &[u8], out: &mut String) -> Option<()> {
    let mut input = ParseBuf(stored);
    let srid = input.checked_eat_u32_le()?;
    let shape = read_shape(&mut input)?;
    out.push('{');
    write_member(&mut input, shape, 0, out)?;
    write!(out, r#","type":"{}","srid":{srid}}}"#, NAMES[shape]).ok()
}

/// The position in [`NAMES`] of the geometry that follows.
fn read_shape(input: &mut ParseBuf<'_>) -> Option<usize> {
    input.checked_eat_u8().filter(|order| *order == 1)?;
    (input.checked_eat_u32_le()? as usize).checked_sub(1).filter(|shape| *shape < NAMES.len())
}

fn write_member(input: &mut ParseBuf<'_>, shape: usize, depth: usize, out: &mut String) -> Option<()> {
    if shape != COLLECTION {
        out.push_str(r#""coordinates":"#);
        return write_coordinates(input, shape, out);
    }
    out.push_str(r#""geometries":"#);
    write_list(input, out, |input, out| {
        let shape = read_shape(input).filter(|_| depth < MOST_DEPTH)?;
        write!(out, r#"{{"type":"{}","#, NAMES[shape]).ok()?;
        write_member(input, shape, depth + 1, out)?;
        write!(out, "}}").ok()
    })
}

fn write_coordinates(input: &mut ParseBuf<'_>, shape: usize, out: &mut String) -> Option<()> {
    match shape {
        POINT => write!(out, "[{},{}]", input.checked_eat_f64_le()?, input.checked_eat_f64_le()?).ok(),
        LINE | POLYGON => write_list(input, out, |input, out| write_coordinates(input, shape - 1, out)),
        _ => write_list(input, out, |input, out| {
            let part = read_shape(input).filter(|part| *part <= POLYGON)?;
            write_coordinates(input, part, out)
        }),
    }
}

fn write_list(
    input: &mut ParseBuf<'_>,
    out: &mut String,
    write_element: impl Fn(&mut ParseBuf<'_>, &mut String) -> Option<()>,
) -> Option<()> {
    out.push('[');
    for index in 0..input.checked_eat_u32_le()? {
        out.push_str(if index == 0 { "" } else { "," });
        write_element(input, out)?;
    }
    write!(out, "]").ok()
}

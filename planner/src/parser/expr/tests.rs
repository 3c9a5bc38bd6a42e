use tamias_runtime::ErrorKind;

use super::{parse_expression, type_from_text, unparse};

fn shown(sql: &str) -> String {
    unparse(&parse_expression(sql).unwrap())
}

#[test]
fn expressions_are_shown_as_flink_shows_them_and_parse_again() {
    let cases = [
        ("ts - interval '5' second", "`ts` - INTERVAL '5' SECOND"),
        (
            "cast(a as int)+cast(s as decimal(5,2))*(a+1)",
            "CAST(`a` AS INTEGER) + CAST(`s` AS DECIMAL(5, 2)) * (`a` + 1)",
        ),
        ("((a*2))+1-(a-1)", "`a` * 2 + 1 - (`a` - 1)"),
        ("case a when 1 then 'it''s' end", "CASE WHEN `a` = 1 THEN 'it''s' ELSE NULL END"),
        (
            "a between 1 and 2 and not s like 'a%' or a in (1,-2)",
            "`a` BETWEEN ASYMMETRIC 1 AND 2 AND NOT `s` LIKE 'a%' OR `a` IN (1, -2)",
        ),
        ("substring(s from 1 for 2) || trim(s)", "SUBSTRING(`s`, 1, 2) || TRIM(BOTH ' ' FROM `s`)"),
        ("to_timestamp_ltz(r.p[1].q, 3)", "`to_timestamp_ltz`(`r`.`p`[1].`q`, 3)"),
        (
            "year(floor(ts + interval '1' hour to day))",
            "EXTRACT(YEAR FROM FLOOR(`ts` + INTERVAL '1' HOUR TO DAY))",
        ),
        ("timestampadd(hours, - a, localtimestamp)", "TIMESTAMPADD(HOUR, - `a`, LOCALTIMESTAMP)"),
        (
            "json_object('a': 1, key b value map[1, 2] absent on null)",
            "JSON_OBJECT(KEY 'a' VALUE 1, KEY `b` VALUE MAP[1, 2] ABSENT ON NULL)",
        ),
        (
            "json_value(j, '$' returning int default 1 on error)",
            "JSON_VALUE(`j`, '$' RETURNING INT DEFAULT 1 ON ERROR)",
        ),
        ("lpad(length => 2, text => s)", "LPAD(`length` => 2, `text` => `s`)"),
        ("position((a in (1)) in s)", "POSITION((`a` IN (1)) IN `s`)"),
        ("(a, b) overlaps (c, interval '1' day(3))", "(`a`, `b`) OVERLAPS (`c`, INTERVAL '1' DAY(3))"),
        ("a = (b is null)", "`a` = (`b` IS NULL)"),
        ("(a = b) is null", "`a` = `b` IS NULL"),
        ("-(-1)", "- -1"),
        ("'a'\n'b' || x'1f'", "'ab' || X'1F'"),
    ];
    for (sql, expected) in cases {
        assert_eq!(shown(sql), expected);
        assert_eq!(shown(expected), expected);
    }
}

#[test]
fn types_are_read_in_all_their_spellings() {
    let cases = [
        ("character varying(3) not null", "VARCHAR(3) NOT NULL"),
        ("timestamp(3) with local time zone", "TIMESTAMP_LTZ(3)"),
        ("int not null array multiset", "MULTISET<ARRAY<INT NOT NULL>>"),
        (
            "map<string,array<row(`a b` dec 'about', c interval day(3) to second)>>",
            "MAP<STRING, ARRAY<ROW<`a b` DECIMAL(10, 0), `c` INTERVAL SECOND(3)>>>",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(type_from_text(text).unwrap().to_string(), expected);
        assert_eq!(type_from_text(expected).unwrap().to_string(), expected);
    }
}

#[test]
fn an_error_has_its_kind_and_its_place() {
    let cases = [
        ("a +\n FROM", ErrorKind::Syntax, "expected an expression, found FROM", (2, 2)),
        (
            "CAST(a AS DECIMAL(5, 6))",
            ErrorKind::Syntax,
            "the scale of this DECIMAL must be from 0 to 5, not 6",
            (1, 22),
        ),
        ("CAST(a AS STRNG)", ErrorKind::Syntax, "`STRNG` is not a data type", (1, 11)),
        ("CAST(a AS ARRAY<BITMAP>)", ErrorKind::Unsupported, "the type BITMAP", (1, 17)),
        ("0x1F", ErrorKind::Syntax, "0x1F is not a number", (1, 1)),
        ("'a' 'b'", ErrorKind::Syntax, "expected a comma or `||` between two strings, found 'b'", (1, 5)),
        ("a || 'open", ErrorKind::Syntax, "unterminated string literal", (1, 6)),
    ];
    for (sql, kind, message, start) in cases {
        let error = parse_expression(sql).unwrap_err();
        assert_eq!(
            (error.kind(), error.message(), error.span().map(|span| span.start)),
            (kind, message, Some(start))
        );
    }
}

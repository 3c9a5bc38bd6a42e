//! Keeping passwords out of what is shown or saved.
//!
//! Secrets are found in the text rather than in tokens, because the SQL that an error quotes is often too broken to have any.
//! Nothing here parses SQL: the same search serves URLs, messages of libraries and a shell's history.

use std::ops::Range;

/// What stands in for a secret, whatever its length.
pub(crate) const HIDDEN: &str = "******";

const SECRET_WORDS: [&str; 15] = [
    "passw",
    "passphrase",
    "secret",
    "jaas",
    "token",
    "user-info",
    "user.info",
    "keystore.key",
    "key.pem",
    "private-key",
    "access-key",
    "access.key",
    "encryption.key",
    "api-key",
    "apikey",
];

/// Whether the whole value of the option `key` is a secret. Not even a digest of it belongs in a checkpoint.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    // Flink 1.9 gave the key of such a value in another option.
    if key.starts_with("connector.properties.") && key.ends_with(".value") {
        return true;
    }
    // Other options have these words in their keys, and are no secrets.
    let is_secret_header = key.starts_with("header.") && (key.contains("auth") || key.contains("cookie"));
    if key == "credential" || key == "s3.sse.key" || is_secret_header {
        return true;
    }
    // What follows `fields.` is a column's name.
    !key.starts_with("fields.") && SECRET_WORDS.iter().any(|word| key.contains(word))
}

/// The value of the option `key` as it may be shown: hidden if it is a secret, and otherwise without those within it,
/// such as the password in a URL.
pub fn shown(key: &str, value: &str) -> String {
    match is_secret(key) && !is_reference(value) {
        true => HIDDEN.to_owned(),
        false => without_secrets(value),
    }
}

/// SQL or any other text, with the values of secret options and the passwords of URLs hidden.
pub fn without_secrets(text: &str) -> String {
    let mut out = String::new();
    let mut done = 0;
    for secret in secrets_in(text) {
        out.extend([&text[done..secret.start], HIDDEN]);
        done = secret.end;
    }
    out + &text[done..]
}

/// The bytes of each secret in `text`, in order.
pub(crate) fn secrets_in(text: &str) -> Vec<Range<usize>> {
    let is_of_key = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    let mut secrets = Vec::new();
    let mut at = 0;
    while let Some(start) = text[at..].find(is_of_key).map(|skipped| at + skipped) {
        at = end_of(text, start, |c| !is_of_key(c));
        let secret = match text[at..].starts_with("://") {
            true => password_of_url(text, at + "://".len()),
            false if text[start..].starts_with("jdbc:oracle:") => password_of_oracle(text, at),
            false if !is_secret(&text[start..at]) => None,
            false => value_in_url(text, start..at).or_else(|| value_of(text, start..at)),
        };
        if let Some(secret) = secret {
            at = secret.end;
            secrets.extend((!secret.is_empty() && !is_reference(&text[secret.clone()])).then_some(secret));
        }
    }
    secrets
}

/// Whether `value` only says where the secret is.
fn is_reference(value: &str) -> bool {
    let name = value.strip_prefix("${env:").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

/// The first place from `start` on that `ends`, or the end of the text.
fn end_of(text: &str, start: usize, ends: impl Fn(char) -> bool) -> usize {
    text[start..].find(ends).map_or(text.len(), |length| start + length)
}

/// The value after a key, as in `'key' = 'value'`, `key = "value"`, `SET key=value` or `?key=value`. A column that is compared with
/// another, as in `token = other`, has none.
fn value_of(text: &str, key: Range<usize>) -> Option<Range<usize>> {
    let before = &text[..key.start];
    let after = &text[key.end..];
    let is_parameter = before.ends_with(['?', '&', ';']) && after.starts_with('=');
    if is_parameter && !after[1..].starts_with('"') {
        return Some(key.end + 1..unquoted_end(text, key.end + 1, |c| matches!(c, '&' | '\n')));
    }
    let is_quoted = after.starts_with(['\'', '"', '’', '”']);
    let gap = key.end + after.chars().next().filter(|c| is_quoted || *c == '`').map_or(0, char::len_utf8);
    let start = end_of(text, gap, |c| !c.is_whitespace() && !matches!(c, '=' | ':' | '>'));
    let is_assigned = text[gap..start].contains(['=', ':']);
    match text[start..].chars().next()? {
        quote @ ('\'' | '"' | '`') if is_assigned || is_quoted => {
            Some(start + 1..quoted_end(text, start + 1, quote))
        }
        _ if text[gap..start].contains('=') && ends_with_set(before) => {
            Some(start..start + text[start..end_of(text, start, |c| c == ';')].trim_end().len())
        }
        _ if is_assigned && (is_quoted || before.ends_with('(')) => {
            Some(start..end_of(text, start, |c| c.is_whitespace() || matches!(c, ',' | ')')))
        }
        _ => None,
    }
}

/// Whether the last word is `SET`, apart from comments and a key's opening quote. Its value needs no quotes.
fn ends_with_set(text: &str) -> bool {
    let mut text = text.trim_end_matches(['\'', '"', '`']);
    loop {
        text = text.trim_end();
        let word = text.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        if word.eq_ignore_ascii_case("SET") {
            return true;
        }
        let line = text.rfind('\n').map_or(0, |end| end + 1);
        let comment =
            if text.ends_with("*/") { text.rfind("/*") } else { text[line..].find("--").map(|at| line + at) };
        let Some(comment) = comment else { return false };
        text = &text[..comment];
    }
}

/// Where a quoted value ends. A quote that more text follows at once was meant as a part of it.
fn quoted_end(text: &str, start: usize, quote: char) -> usize {
    let mut at = start;
    loop {
        at = end_of(text, at, |c| c == quote);
        match text[at..].chars().nth(1) {
            Some(next) if next == quote => at += 2,
            Some(next) if !next.is_whitespace() && !matches!(next, ',' | ')' | ';' | '*' | '`') => at += 1,
            _ => return at,
        }
    }
}

/// Where a part of a string ends: with `ends`, or else with the string.
fn unquoted_end(text: &str, start: usize, ends: impl Fn(char) -> bool) -> usize {
    let mut at = start;
    loop {
        at = end_of(text, at, |c| c == '\'' || ends(c));
        match text[at..].strip_prefix('\'').and_then(|rest| rest.chars().next()) {
            Some('\'') => at += 2,
            Some(next) if next.is_alphanumeric() => at += 1,
            _ => return at,
        }
    }
}

/// The password in `user:password@host`, which starts at `start`. It may hold characters that should have been escaped.
fn password_of_url(text: &str, start: usize) -> Option<Range<usize>> {
    let url = &text[start..unquoted_end(text, start, char::is_whitespace)];
    let (user, rest) = url.split_once(':').filter(|(user, _)| !user.contains(['/', '?', '[']))?;
    let authority = &rest[..end_of(rest, 0, |c| c == '/')];
    let is_port = authority.split(',').next().is_some_and(|port| port.parse::<u16>().is_ok());
    if is_port && !authority.contains('@') {
        return None;
    }
    let length = rest.rfind('@')?;
    let start = start + user.len() + 1;
    // A later `@` may be in a parameter. The rest of that must be hidden too, in case it is a password.
    let is_in_parameter = rest[..length].contains('=') && authority.contains('@');
    Some(start..start + if is_in_parameter { authority.rfind('@')? } else { length })
}

/// The password in `jdbc:oracle:thin:user/password@host`.
fn password_of_oracle(text: &str, start: usize) -> Option<Range<usize>> {
    let url = &text[start..unquoted_end(text, start, char::is_whitespace)];
    let first = url.find('@')?;
    let last = url[..end_of(url, first, |c| c == '?')].rfind('@')?;
    Some(start + url[..first].find('/')? + 1..start + last)
}

/// The value after a key within a URL, as in `//(host=a,password=b)`. A parameter's goes on past each `&` that no
/// `key=` follows.
fn value_in_url(text: &str, key: Range<usize>) -> Option<Range<usize>> {
    let before = &text[..key.start];
    let start = key.end + 1;
    let url = before.rsplit(['\'', '"', '\n']).next()?;
    if !url.contains("://") || !text[key.end..].starts_with('=') || text[start..].starts_with(['"', '\'']) {
        return None;
    }
    if !before.ends_with(['?', '&', ';']) {
        return Some(start..unquoted_end(text, start, |c| matches!(c, ')' | '\n')));
    }
    let piece_end = |start| unquoted_end(text, start, |c| matches!(c, '&' | '\n'));
    let mut end = piece_end(start);
    let has_ended = is_reference(&text[start..end]);
    while !has_ended && text[end..].starts_with('&') && !text[end..piece_end(end + 1)].contains('=') {
        end = piece_end(end + 1);
    }
    Some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_its_option_is_mistyped() {
        let cases = [
            ("'password' = 'ab''c', 'a' = 'b'", "'password' = '******', 'a' = 'b'"),
            ("'password' = 'ab'c', 'a' = 'b'", "'password' = '******', 'a' = 'b'"),
            ("'password' = 'abc' 'a' = 'b'", "'password' = '******' 'a' = 'b'"),
            ("'password' 'abc')", "'password' '******')"),
            ("'password' = abc)", "'password' = ******)"),
            ("'password': \"abc\"", "'password': \"******\""),
            ("'password = 'abc'", "'password = '******'"),
            ("'password' = 'abc", "'password' = '******"),
            ("SET tamias.console.token=abc;", "SET tamias.console.token=******;"),
            (
                "SELECT 1;set s3.secret-key = a b,c ; SELECT 2",
                "SELECT 1;set s3.secret-key = ****** ; SELECT 2",
            ),
            ("SET /* a */ -- b\n s3.secret-key =\n a/b\n", "SET /* a */ -- b\n s3.secret-key =\n ******\n"),
            ("SET 's3.secret-key' = a b;", "SET 's3.secret-key' = ******;"),
            ("OPTIONS(password='abc')", "OPTIONS(password='******')"),
            (
                "'properties.sasl.jaas.config' =\n 'a\n password=\"b\";')",
                "'properties.sasl.jaas.config' =\n '******')",
            ),
            ("'avro-confluent.basic-auth.user-info'='a:b'", "'avro-confluent.basic-auth.user-info'='******'"),
        ];
        for (text, expected) in cases {
            assert_eq!(without_secrets(text), expected);
        }
    }

    #[test]
    fn a_url_loses_only_its_passwords() {
        let cases = [
            (
                "jdbc:mysql://db:3306/a?user=b@c&password=d;e f&x=1",
                "jdbc:mysql://db:3306/a?user=b@c&password=******&x=1",
            ),
            (
                "'jdbc:postgresql://db/a?sslpassword=b''c', 'd'",
                "'jdbc:postgresql://db/a?sslpassword=******', 'd'",
            ),
            ("jdbc:mysql://db/a?password=b&c&x=1", "jdbc:mysql://db/a?password=******&x=1"),
            ("jdbc:mysql://(host=h,user=a,password=b c)/d", "jdbc:mysql://(host=h,user=a,password=******)/d"),
            ("jdbc:oracle:thin:scott/a@b@//h:1521/s", "jdbc:oracle:thin:scott/******@//h:1521/s"),
            ("jdbc:oracle:thin:@//h/s?password=a@b", "jdbc:oracle:thin:@//h/s?password=******"),
            ("https://ann:p/w@d@registry:8081/x", "https://ann:******@registry:8081/x"),
            ("jdbc:mysql://ann:12@db/a?password=b@c", "jdbc:mysql://ann:******@db/a?password=******"),
        ];
        for (text, expected) in cases {
            assert_eq!(shown("url", text), expected);
        }
    }

    #[test]
    fn what_is_no_secret_stays() {
        let texts = [
            "SELECT token, password FROM t WHERE token = other AND kind IN ('secret', 'x')",
            "'password' = '${env:DB_PASSWORD}'",
            "SET tamias.console.token=${env:TOKEN};",
            "SELECT 1 FROM t WHERE offset\n token = other",
            "'fields.password.length' = '8'",
            "'jdbc:postgresql://[::1]:5432,b:5433/db?user=a@b'",
        ];
        for text in texts {
            assert_eq!(without_secrets(text), text);
        }
    }
}

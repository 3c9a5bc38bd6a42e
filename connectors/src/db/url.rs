//! The parts of a JDBC URL. No error here quotes more of it than one harmless part.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tamias_runtime::internal::options::is_secret;
use tamias_runtime::options::{ConfigOption, OptionReader, Options, parse};
use tamias_runtime::{Error, Result};

use super::dialect::Dialect;

const SEPARATORS: &str = "write `?` before the first parameter, and `&` before each of the others";

/// The user and the password that a table has as options, beside its URL.
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: String,
}

/// `//[user:password@]host[:port][,host[:port]..][/database][?key=value&..]`
#[derive(Debug, PartialEq)]
pub(crate) struct Url {
    pub(crate) hosts: Vec<(String, u16)>,
    pub(crate) database: String,
    /// The parameters, which include `user` and `password` wherever those were given.
    pub(crate) parameters: RawParameters,
}

/// The parameters as a URL has them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RawParameters {
    values: Options,
    /// The keys that may be a piece of a password, each with its place from one.
    doubtful: Vec<(String, usize)>,
}

impl Url {
    /// `text` follows the scheme. A user or a password in the URL comes before that of the `login`.
    pub(crate) fn new(text: &str, default_port: u16, login: Option<&Login>) -> Result<Self> {
        let (text, written) = split_parameters(text)?;
        let Some(text) = text.strip_prefix("//") else {
            return Err(malformed("has no `//` after its scheme").help(
                "write //host:port/database; several hosts are tried in turn, and no other mode is built",
            ));
        };
        let (authority, database) = text.split_once('/').unwrap_or((text, ""));
        let (credentials, hosts) =
            authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        let mut parameters = Options::default();
        parameters
            .extend(login.iter().flat_map(|login| [("user", &login.user), ("password", &login.password)]));
        for (key, value) in
            ["user", "password"].into_iter().zip(credentials.iter().flat_map(|text| text.splitn(2, ':')))
        {
            parameters.set(key, decode(value)?);
        }
        parameters.extend(written.values.iter());
        // The server would quote such a name.
        if database.contains([';', '&', '=']) {
            return Err(malformed("has `;`, `&` or `=` in the name of its database").help(SEPARATORS));
        }
        if parameters.text("user").is_some_and(has_password) {
            return Err(malformed("has a password within the name of its user").help(SEPARATORS));
        }
        let parameters = RawParameters { values: parameters, ..written };
        let hosts = hosts.split(',').map(|host| host_and_port(host, default_port)).collect::<Option<_>>();
        let hosts = match hosts {
            Some(hosts) if !database.contains('@') => hosts,
            _ => {
                return Err(malformed("has a host or a port that is not valid").help(
                    "write host:port or [address]:port, and give a password as the option `password`",
                ));
            }
        };
        Ok(Self { hosts, database: decode(database)?, parameters })
    }

    /// The hosts and the database for messages, as in `db:5432/shop`. It holds no password.
    pub(crate) fn address(&self) -> String {
        let host = |(host, port): &(String, u16)| match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        format!("{}/{}", self.hosts.iter().map(host).collect::<Vec<_>>().join(","), self.database)
    }
}

/// What comes before the `?`, and the parameters after it.
pub(crate) fn split_parameters(text: &str) -> Result<(&str, RawParameters)> {
    let (before, query) = text.split_once('?').unwrap_or((text, ""));
    if has_password(before) {
        return Err(malformed("has a password before its parameters").help(SEPARATORS));
    }
    let mut written = RawParameters::default();
    let mut follows_secret = false;
    for (text, place) in query.split('&').filter(|text| !text.is_empty()).zip(1..) {
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        // A URL that was copied out of XML still works in Flink.
        let key = key.trim().trim_start_matches("amp;");
        let value = decode(value)?;
        if !is_secret(key) && has_password(&value) {
            return Err(malformed("has a password within another parameter").help(SEPARATORS));
        }
        let is_word = key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'));
        if follows_secret || !is_word || (is_secret(key) && !text.contains('=')) {
            written.doubtful.push((key.to_owned(), place));
        }
        follows_secret |= is_secret(key);
        written.values.set(key, value);
    }
    Ok((before, written))
}

/// Whether a parameter with a password has become a part of `text`, after a wrong separator.
pub(crate) fn has_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["password=", "passwd=", "pwd="].iter().any(|key| text.contains(key))
}

fn host_and_port(text: &str, default_port: u16) -> Option<(String, u16)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => {
            bracketed.split_once(']').filter(|(host, _)| host.parse::<std::net::Ipv6Addr>().is_ok())?
        }
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
    let is_valid = host.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_' | ':'));
    is_valid.then(|| (if host.is_empty() { "localhost" } else { host }.to_owned(), port))
}

/// Decodes `%` escapes and `+` as Java's `URLDecoder` does, which the drivers use.
fn decode(text: &str) -> Result<String> {
    let text = text.replace('+', " ");
    percent_decode_str(&text)
        .decode_utf8()
        .map(Into::into)
        .map_err(|_| malformed("has a `%` escape that is not UTF-8"))
}

fn malformed(problem: &str) -> Error {
    Error::invalid_option(format!("`url` {problem}"))
}

/// A URL's parameters, each of which is honoured, known to be harmless, or refused.
pub(crate) struct Parameters<'a>(OptionReader<'a>, &'a RawParameters);

impl<'a> Parameters<'a> {
    pub(crate) fn new(written: &'a RawParameters) -> Self {
        Self(OptionReader::new(&written.values), written)
    }

    pub(crate) fn get<T>(
        &self,
        key: &'static str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let option = ConfigOption { key, default: None, parse, doc: "" };
        self.0.get_optional(&option).map_err(|error| error.context("in the parameters of `url`"))
    }

    pub(crate) fn text(&self, key: &str) -> Option<&'a str> {
        self.0.text(key)
    }

    /// A key without a value is true.
    pub(crate) fn flag(&self, key: &'static str) -> Result<Option<bool>> {
        self.get(key, |text| match text {
            "" | "1" | "yes" => Ok(true),
            "0" | "no" => Ok(false),
            _ => parse::boolean(text),
        })
    }

    /// A number of `unit`s, where zero sets no limit.
    pub(crate) fn timeout(
        &self,
        key: &'static str,
        unit: Duration,
        default: u32,
    ) -> Result<Option<Duration>> {
        let count = self.get(key, parse::integer)?.unwrap_or(default);
        Ok((count > 0).then(|| unit * count))
    }

    /// Refuses the parameters that have not been read, but for the `harmless`, which only tune the Java driver.
    pub(crate) fn finish(self, dialect: Dialect, harmless: &str) -> Result<()> {
        for key in harmless.split_whitespace() {
            let _ = self.0.text(key);
        }
        self.0.reject_unread(&format!("the `url` of {dialect}")).map_err(|error| {
            let is_quoted = |(key, _): &&(String, usize)| error.message().ends_with(&format!("`{key}`"));
            let Some((_, place)) = self.1.doubtful.iter().find(is_quoted) else { return error };
            malformed(&format!("has a parameter, number {place}, that is not known for {dialect}")).help(
                "it is not shown, as it may be a piece of a password: write `&` in one as %26, or put the password last",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_hosts_a_database_and_parameters() {
        let login = Login { user: "ann".to_owned(), password: "x".to_owned() };
        let url = Url::new("//bo:p%2Fw@a,[::1]:7/my%20db?ssl&amp;zone=GMT%2B8&", 5, Some(&login)).unwrap();
        assert_eq!(url.address(), "a:5,[::1]:7/my db");
        let parameters = [("password", "p/w"), ("ssl", ""), ("user", "bo"), ("zone", "GMT+8")];
        assert_eq!(url.parameters.values.iter().collect::<Vec<_>>(), parameters);
    }

    #[test]
    fn a_password_in_the_wrong_place_is_refused_without_being_quoted() {
        for text in [
            "//h/d;user=a;password=hunter2",
            "//h/d&user=a&password=hunter2",
            "//h/d;pass=hunter2",
            "//h/d?user=app?password=hunter2",
            "//h/d?user=app;PWD=hunter2",
            "//h/d?zone=UTC?password=hunter2",
            "//h/d?password=ab&hunter2",
            "//h/d?password=ab&zone&hunter2=c",
            "//h/d?password:hunter2",
            "//ann:12?hunter2@h/d",
            "//(host=h,user=a,password=hunter2)/d",
        ] {
            let finish =
                |url: Url| Parameters::new(&url.parameters).finish(Dialect::MySql, "user password zone");
            let error = Url::new(text, 5, None).and_then(finish).unwrap_err().to_string();
            assert!(error.starts_with("invalid option: `url` has") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_malformed_url_is_refused_without_being_quoted() {
        for text in
            ["loadbalance://a/b", "//a:hunter2/b", "//a:70000", "//ann:12/hunter2@a/b", "//(host=a)/b"]
        {
            let error = Url::new(text, 5, None).unwrap_err().to_string();
            assert!(error.starts_with("invalid option: `url` has") && !error.contains("hunter2"), "{error}");
        }
    }
}

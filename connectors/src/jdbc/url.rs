//! The parts of a JDBC URL. No error here quotes more of it than one harmless part.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tamias_runtime::options::{ConfigOption, OptionReader, Options, parse};
use tamias_runtime::{Error, Result};

use super::database::Dialect;
use super::options::Login;

/// `//[user:password@]host[:port][,host[:port]..][/database][?key=value&..]`
#[derive(Debug, PartialEq)]
pub(super) struct Url {
    pub(super) hosts: Vec<(String, u16)>,
    pub(super) database: String,
    /// With `user` and `password`, wherever those were given.
    pub(super) parameters: Options,
}

impl Url {
    /// `text` follows the scheme. A user or a password in the URL comes before that of the `login`.
    pub(super) fn new(text: &str, default_port: u16, login: Option<&Login>) -> Result<Self> {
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
        parameters.extend(written.iter());
        let hosts = hosts.split(',').map(|host| host_and_port(host, default_port)).collect::<Option<_>>();
        let hosts = hosts.filter(|_| !database.contains('@')).ok_or_else(|| {
            malformed("has a host or a port that is not valid")
                .help("write host:port or [address]:port, and give a password as the option `password`")
        })?;
        Ok(Self { hosts, database: decode(database)?, parameters })
    }

    /// See [`Database::address`](super::database::Database::address).
    pub(super) fn address(&self) -> String {
        let host = |(host, port): &(String, u16)| match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        format!("{}/{}", self.hosts.iter().map(host).collect::<Vec<_>>().join(","), self.database)
    }
}

/// What comes before the `?`, and the parameters after it.
pub(super) fn split_parameters(text: &str) -> Result<(&str, Options)> {
    let (before, query) = text.split_once('?').unwrap_or((text, ""));
    let pair = |text: &str| {
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        // A URL that was copied out of XML still works in Flink.
        Ok((key.trim().trim_start_matches("amp;").to_owned(), decode(value)?))
    };
    Ok((before, query.split('&').filter(|text| !text.is_empty()).map(pair).collect::<Result<_>>()?))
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

/// As Java's `URLDecoder`, which the drivers use.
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
pub(super) struct Parameters<'a>(OptionReader<'a>);

impl<'a> Parameters<'a> {
    pub(super) fn new(parameters: &'a Options) -> Self {
        Self(OptionReader::new(parameters))
    }

    pub(super) fn get<T>(
        &self,
        key: &'static str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let option = ConfigOption { key, default: None, parse, doc: "" };
        self.0.get_optional(&option).map_err(|error| error.context("in the parameters of `url`"))
    }

    pub(super) fn text(&self, key: &str) -> Option<&'a str> {
        self.0.text(key)
    }

    /// A key without a value is true.
    pub(super) fn flag(&self, key: &'static str) -> Result<Option<bool>> {
        self.get(key, |text| match text {
            "" | "1" | "yes" => Ok(true),
            "0" | "no" => Ok(false),
            _ => parse::boolean(text),
        })
    }

    /// A number of `unit`s, where zero sets no limit.
    pub(super) fn timeout(
        &self,
        key: &'static str,
        unit: Duration,
        default: u32,
    ) -> Result<Option<Duration>> {
        let count = self.get(key, parse::integer)?.unwrap_or(default);
        Ok((count > 0).then(|| unit * count))
    }

    /// Refuses the parameters that have not been read, but for the `harmless`, which only tune the Java driver.
    pub(super) fn finish(self, dialect: Dialect, harmless: &str) -> Result<()> {
        harmless.split_whitespace().for_each(|key| _ = self.0.text(key));
        self.0.reject_unread(&format!("the `url` of {dialect}"))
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
        assert_eq!(url.parameters.iter().collect::<Vec<_>>(), parameters);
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

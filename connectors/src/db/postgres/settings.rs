//! Connecting to PostgreSQL, by the parameters of its JDBC driver.

use std::time::Duration;

use postgres_openssl::MakeTlsConnector;
use tamias_runtime::Result;
use tamias_runtime::options::parse;
use tamias_runtime::time::TimeZone;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, TargetSessionAttrs};
use tokio_postgres::types::Type;

use super::client::Client;
use super::tls::Tls;
use crate::db::dialect::Dialect;
use crate::db::url::{Login, Parameters, Url};

/// The parameters that are accepted and have no effect. They tune the Java driver, or ask for what is always so. The last line is MySQL's, which that driver passes over too.
const HARMLESS: &str = "
    adaptiveFetch allowEncodingChanges assumeMinServerVersion binaryTransfer binaryTransferDisable binaryTransferEnable
    cancelSignalTimeout charSet databaseMetadataCacheFields databaseMetadataCacheFieldsMiB defaultRowFetchSize
    hostRecheckSeconds logServerErrorDetail logUnclosedConnections loggerFile loggerLevel preferQueryMode prepareThreshold
    preparedStatementCacheQueries preparedStatementCacheSizeMiB reWriteBatchedInserts receiveBufferSize sendBufferSize
    stringtype tcpKeepAlive tcpNoDelay autosave cleanupSavepoints readOnly readOnlyMode TimeZone
    allowMultiQueries autoReconnect characterEncoding rewriteBatchedStatements serverTimezone useSSL useUnicode";

/// Where a database is, and how to log in to it.
pub(crate) struct Settings {
    pub(super) config: Config,
    /// See [`Url::address`].
    pub(crate) address: String,
    pub(super) tls: Tls,
    /// The kinds of server that will do, best first.
    targets: &'static [TargetSessionAttrs],
    /// The variables that are set in each session.
    variables: Vec<(&'static str, String)>,
    /// How long it may take to try all hosts.
    pub(crate) login_timeout: Option<Duration>,
    socket_timeout: Option<Duration>,
}

impl Settings {
    /// `zone` is the one in which a `TIMESTAMP` and a `timestamptz` correspond.
    pub(crate) fn new(text: &str, login: Option<&Login>, zone: TimeZone) -> Result<Self> {
        let text = if text.starts_with("//") {
            text.to_owned()
        } else {
            format!("///{}", text.trim_start_matches('/'))
        };
        let url = Url::new(&text, 5432, login)?;
        let parameters = Parameters::new(&url.parameters);
        let mut config = Config::new();
        for (host, port) in &url.hosts {
            config.host(host).port(*port);
        }
        if !url.database.is_empty() {
            config.dbname(&url.database);
        }
        if let Some(user) = parameters.text("user") {
            config.user(user);
        }
        if let Some(options) = parameters.text("options") {
            config.options(options);
        }
        config.password(parameters.text("password").unwrap_or_default());
        config.application_name(parameters.text("ApplicationName").unwrap_or("Tamias"));
        if parameters.flag("loadBalanceHosts")? == Some(true) {
            config.load_balance_hosts(LoadBalanceHosts::Random);
        }
        if let Some(binding) = parameters.get("channelBinding", channel_binding)? {
            config.channel_binding(binding);
        }
        // Only the modes that work without GSSAPI are accepted.
        parameters.get("gssEncMode", |text| {
            parse::one_of(text, &[("disable", ()), ("allow", ()), ("prefer", ())])
        })?;
        let tls = Tls::new(&parameters)?;
        config.ssl_mode(tls.mode);

        let second = Duration::from_secs(1);
        let connect_timeout = parameters.timeout("connectTimeout", second, 10)?;
        if let Some(timeout) = connect_timeout {
            config.connect_timeout(timeout);
        }
        // A host that has gone without a word is noticed within a minute.
        config.keepalives_idle(30 * second).keepalives_interval(10 * second).tcp_user_timeout(60 * second);
        let targets = parameters.get("targetServerType", targets)?.unwrap_or(&[TargetSessionAttrs::Any]);
        let attempts = (url.hosts.len() * targets.len()) as u32;

        let fixed = [("DateStyle", "ISO"), ("extra_float_digits", "3"), ("bytea_output", "hex")];
        let chosen = parameters.text("currentSchema").map(|schemas| ("search_path", schemas));
        let variables = fixed.into_iter().chain(chosen).map(|(name, value)| (name, value.to_owned()));
        let settings = Self {
            config,
            address: url.address(),
            tls,
            targets,
            variables: variables.chain([("TimeZone", zone_name(zone))]).collect(),
            login_timeout: parameters
                .timeout("loginTimeout", second, 0)?
                .or(connect_timeout.map(|each| each * attempts)),
            socket_timeout: parameters.timeout("socketTimeout", second, 0)?,
        };
        parameters.finish(Dialect::Postgres, HARMLESS).map(|()| settings)
    }

    fn connect_to(&self, target: TargetSessionAttrs, tls: &MakeTlsConnector) -> Result<Client> {
        Client::connect(self.config.clone().target_session_attrs(target), tls.clone(), self.socket_timeout)
    }

    /// Connects to the best kind of server that answers, and sets the session's variables.
    pub(crate) fn log_in(&self) -> Result<Client> {
        let tls = self.tls.connector()?;
        let first = self.connect_to(self.targets[0], &tls);
        let connection = self.targets[1..]
            .iter()
            .fold(first, |last, target| last.or_else(|_| self.connect_to(*target, &tls)))?;
        let (names, values): (Vec<&str>, Vec<&str>) =
            self.variables.iter().map(|(name, value)| (*name, value.as_str())).unzip();
        let set = "SELECT set_config(name, value, false) FROM unnest($1, $2) AS variables (name, value)";
        connection.call(
            connection
                .requests
                .execute_typed(set, &[(&names, Type::TEXT_ARRAY), (&values, Type::TEXT_ARRAY)]),
        )?;
        Ok(connection)
    }
}

fn targets(text: &str) -> Result<&'static [TargetSessionAttrs], String> {
    use TargetSessionAttrs::{Any, ReadOnly, ReadWrite};
    let choices: [(&str, &'static [TargetSessionAttrs]); 8] = [
        ("any", &[Any]),
        ("primary", &[ReadWrite]),
        ("master", &[ReadWrite]),
        ("secondary", &[ReadOnly]),
        ("slave", &[ReadOnly]),
        ("preferPrimary", &[ReadWrite, Any]),
        ("preferSecondary", &[ReadOnly, Any]),
        ("preferSlave", &[ReadOnly, Any]),
    ];
    parse::one_of(text, &choices)
}

fn channel_binding(text: &str) -> Result<ChannelBinding, String> {
    use ChannelBinding::{Disable, Prefer, Require};
    parse::one_of(text, &[("disable", Disable), ("prefer", Prefer), ("require", Require)])
}

/// PostgreSQL reads an offset as POSIX does, with the opposite sign.
fn zone_name(zone: TimeZone) -> String {
    let name = zone.to_string();
    match name.split_at_checked(4) {
        Some(("GMT+", offset)) => format!("GMT-{offset}"),
        Some(("GMT-", offset)) => format!("GMT+{offset}"),
        _ => name,
    }
}

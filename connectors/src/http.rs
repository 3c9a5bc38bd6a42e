//! What the clients of Elasticsearch and of Iceberg's REST catalogs have in common.

use tamias_runtime::{Error, ErrorKind};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::typestate::AgentScope;

/// For a client that asks only the server that it is given, trusts the system's certificates, and takes any status for an answer.
pub(crate) fn agent_config(allows_insecure: bool) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .provider(TlsProvider::NativeTls)
        .root_certs(RootCerts::PlatformVerifier)
        .disable_verification(allows_insecure);
    Agent::config_builder().tls_config(tls.build()).http_status_as_error(false).max_redirects(0).proxy(None)
}

/// The error of a request without an answer. `option` says where the user has given the server's address.
pub(crate) fn cannot_reach(url: &str, option: &str, cause: &ureq::Error) -> Error {
    let error = Error::new(ErrorKind::Io, format!("cannot reach `{url}`: {cause}"));
    match cause.to_string().contains("certificate") {
        true => error.help(
            "name the PEM file of its certificate's authority in the environment variable SSL_CERT_FILE",
        ),
        false => error.help(format!("check {option}, and whether the server speaks http or https")),
    }
}

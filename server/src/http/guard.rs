//! Who may talk to the console or the gateway, and what a browser may do with its answers.
//!
//! On loopback the danger is another site's page in the user's own browser. It could read the console under a name of
//! its own that resolves to 127.0.0.1, which the `Host` header gives away; or send it writes, which `Origin` does.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tamias_table_api::internal::ConsoleOptions;

use super::{ErrorResponse, Role};

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
];

pub(super) async fn admit(
    State((role, options)): State<(Role, ConsoleOptions)>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let forbidden =
        |why: &str| ErrorResponse(StatusCode::FORBIDDEN, format!("{} {why}", role.name())).into_response();
    let host = text(headers, header::HOST).unwrap_or_default();
    let mut response = if options.address.is_loopback() && !is_loopback(host) {
        forbidden("answers only to localhost and to loopback addresses")
    } else if !request.method().is_safe() && is_cross_origin(headers, host) {
        forbidden("takes no writes from another site's page")
    } else if options.token.as_ref().is_some_and(|token| !has_token(headers, token)) {
        let refusal = ErrorResponse(
            StatusCode::UNAUTHORIZED,
            format!("{} needs its token, as a bearer token or a password", role.name()),
        );
        ([(header::WWW_AUTHENTICATE, "Basic realm=\"Tamias\"")], refusal).into_response()
    } else {
        next.run(request).await
    };
    response
        .headers_mut()
        .extend(SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Whether a `Host` header names this machine. Its port is not checked, since a tunnel has a port of its own.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

/// Whether a browser says that another site's page made the request. Other clients send neither of these headers.
fn is_cross_origin(headers: &HeaderMap, host: &str) -> bool {
    let is_own = |origin: &HeaderValue| {
        origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"))
            .is_some_and(|(_, site)| site.eq_ignore_ascii_case(host))
    };
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin")
        || !headers.get_all(header::ORIGIN).iter().all(is_own)
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let offered = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' ')).and_then(
        |(scheme, value)| match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(value.trim().to_owned()),
            "basic" => Some(
                String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?)
                    .ok()?
                    .split_once(':')?
                    .1
                    .to_owned(),
            ),
            _ => None,
        },
    );
    offered.is_some_and(|offered| offered.as_bytes().ct_eq(token.as_bytes()).into())
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

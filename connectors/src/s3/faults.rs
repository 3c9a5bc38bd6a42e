//! Says in a few words why a request has failed. A server's answer may quote the keys, so none is shown as it came.

use std::error::Error as _;
use std::io;

use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind};

/// The store's codes and words for what a user can mend, each with how.
const REMEDIES: [(&[&str], &str); 5] = [
    (&["wrong version number"], "if the server has no TLS, start `s3.endpoint` with `http://`"),
    (&["NoSuchBucket"], "make the bucket first"),
    (&["InvalidAccessKeyId", "SignatureDoesNotMatch"], "check `s3.access-key` and `s3.secret-key`"),
    (
        &["AuthorizationHeaderMalformed", "Redirect", "redirect"],
        "set `s3.endpoint.region` to the bucket's region",
    ),
    (
        &["/latest/api/token"],
        "there are no keys, so the machine was asked for its role; set `s3.access-key` and `s3.secret-key`",
    ),
];

/// The cause of `error`, without any of `secrets`. Only a missing object is [`NotFound`](io::ErrorKind::NotFound).
pub(super) fn describe(error: &Error, secrets: &[String]) -> io::Error {
    let whole = error.to_string();
    let mut text = match (element(&whole, "Code"), causes(error).last()) {
        (Some(code), _) => {
            format!("{code}: {}", element(&whole, "Message").unwrap_or_default().trim_end_matches('.'))
        }
        (None, Some(cause)) if causes(error).any(|cause| cause.is::<HttpError>()) => {
            let server = whole.split(' ').find(|word| word.contains("://")).unwrap_or("the store");
            format!("no answer from {}: {cause}", server.splitn(4, '/').take(3).collect::<Vec<_>>().join("/"))
        }
        (None, Some(cause)) => {
            cause.to_string().lines().next().unwrap_or_default().trim_end_matches([':', ' ']).to_owned()
        }
        (None, None) => whole.clone(),
    };
    for secret in secrets {
        text = text.replace(secret, "******");
    }
    text.truncate(text.floor_char_boundary(300));
    if let Some((_, remedy)) = REMEDIES
        .iter()
        .find(|(signs, _)| signs.iter().any(|sign| whole.contains(sign) || text.contains(sign)))
    {
        text = format!("{text}; {remedy}");
    }
    let kind = match error {
        // A proxy whose store is down may answer 404 too.
        Error::NotFound { .. } if element(&whole, "Code") == Some("NoSuchKey") => io::ErrorKind::NotFound,
        _ => io::ErrorKind::NotConnected,
    };
    io::Error::new(kind, text)
}

/// Whether the connection broke, so that the request may or may not have taken effect.
pub(super) fn was_interrupted(error: &Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<HttpError>())
        .any(|cause| cause.kind() == HttpErrorKind::Interrupted)
}

/// Whether the store is out of reach, overloaded or failing, so that the same request may succeed later.
pub(super) fn may_pass(error: &Error) -> bool {
    let whole = error.to_string();
    causes(error).any(|cause| cause.is::<HttpError>())
        || ["status code: 5", "status code: 408", "status code: 429"].iter().any(|sign| whole.contains(sign))
        || ["SlowDown", "InternalError", "RequestTimeout"].iter().any(|code| has_code(error, code))
}

/// Whether an answer has broken off in its body. The client names its request only in the errors from before that.
pub(super) fn broke_off(error: &Error) -> bool {
    causes(error).any(|cause| cause.is::<HttpError>()) && !error.to_string().contains("Error performing")
}

/// Whether the store has answered with this code.
pub(super) fn has_code(error: &Error, code: &str) -> bool {
    element(&error.to_string(), "Code") == Some(code)
}

/// Whether the store has not given the range that was asked for. An empty object has none.
pub(super) fn lacks_range(error: &Error) -> bool {
    let whole = error.to_string();
    ["status code: 416", "non-partial response", "CONTENT_RANGE"].iter().any(|sign| whole.contains(sign))
}

fn causes(error: &Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// The text of an element in the XML of an answer.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    rest.split('<').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stores_own_word_shows_that_an_object_is_missing() {
        let kind =
            |answer: &str| describe(&Error::NotFound { path: "a".into(), source: answer.into() }, &[]).kind();
        assert_eq!(kind("<Code>NoSuchKey</Code>"), io::ErrorKind::NotFound);
        assert_eq!(
            ["404 page not found", "<Code>NoSuchBucket</Code>"].map(kind),
            [io::ErrorKind::NotConnected; 2]
        );
    }

    #[test]
    fn an_answer_that_quotes_the_keys_is_shown_without_them() {
        let answer = "403 Forbidden: <Error><Code>InvalidAccessKeyId</Code><Message>AKIA1 is unknown.</Message>\
                      <AWSAccessKeyId>AKIA1</AWSAccessKeyId><StringToSign>hush</StringToSign></Error>";
        let error = Error::PermissionDenied { path: "a".into(), source: answer.into() };
        assert_eq!(
            describe(&error, &["AKIA1".to_owned()]).to_string(),
            "InvalidAccessKeyId: ****** is unknown; check `s3.access-key` and `s3.secret-key`"
        );
    }
}

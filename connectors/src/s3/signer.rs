//! Signing requests to Amazon's other services with SigV4, by the keys or the role that a client of S3 would have.

use object_store::aws::{AmazonS3ConfigKey, AwsAuthorizer, AwsCredentialProvider};
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::CancelTokenExt;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};
use ureq::http::Request;

use super::{client, faults};
use crate::threads;

pub(crate) struct Signer {
    credentials: AwsCredentialProvider,
    service: String,
    region: String,
}

impl Signer {
    /// `options` are the `s3.*` options. No request is made yet.
    pub(crate) fn new(service: &str, options: &Options) -> Result<Self> {
        if !service.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::invalid_option(format!(
                "`{service}` is not the name of a service of Amazon's"
            )));
        }
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        // The client is made only for its keys, so its bucket does not matter.
        let builder = client::configure("unused", options, variables)?;
        let region =
            builder.get_config_value(&AmazonS3ConfigKey::Region).unwrap_or_else(|| "us-east-1".to_owned());
        let secrets = client::secrets_of(&builder);
        let store = builder.build().map_err(|cause| cannot_sign(&cause, &secrets))?;
        Ok(Self { credentials: store.credentials().clone(), service: service.to_owned(), region })
    }

    pub(crate) fn sign(&self, request: &mut Request<Vec<u8>>) -> Result<()> {
        let credentials = self.credentials.clone();
        let (sender, answers) = std::sync::mpsc::channel();
        super::requests::runtime()?.spawn(async move { _ = sender.send(credentials.get_credential().await) });
        let credential = threads::wait_for(&answers, CancelToken::check_thread)?;
        let credential = credential.map_err(|cause| cannot_sign(&cause, &[]))?;
        let mut signed = request.clone().map(Into::into);
        let authorizer = AwsAuthorizer::new(&credential, &self.service, &self.region);
        authorizer.try_authorize(&mut signed, None).map_err(|cause| cannot_sign(&cause, &[]))?;
        *request.headers_mut() = signed.into_parts().0.headers;
        Ok(())
    }
}

fn cannot_sign(cause: &object_store::Error, secrets: &[String]) -> Error {
    Error::io("cannot sign a request with SigV4", &faults::describe(cause, secrets))
}

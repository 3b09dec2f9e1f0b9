//! Posting JSON to an address that is a secret.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, StatusCode, header, redirect};
use serde::Serialize;
use tokio::sync::OnceCell;
use url::Url;

use super::Failure;

/// Enough for any receiver's error.
const MAX_REPLY: usize = 4096;

/// For one address. The client is made by the first post that can.
#[derive(Default)]
pub struct Http(OnceCell<Client>);

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: String,
}

impl Http {
    fn client(url: &Url) -> Result<Client, Failure> {
        // A redirect would hand the token to another server, or turn the post into a GET that loses the notice.
        let mut client = Client::builder().redirect(redirect::Policy::none()).pool_max_idle_per_host(0);
        client = client.user_agent(concat!("restante/", env!("CARGO_PKG_VERSION")));
        if url.scheme() == "http" {
            // Loading the system's authorities takes time, and fails where there are none.
            client = client.tls_certs_only([]);
        }
        if is_loopback(url) {
            client = client.no_proxy();
        }
        client.build().map_err(unreachable)
    }

    pub async fn post(&self, url: &Url, bearer: Option<&str>, body: &impl Serialize) -> Result<Reply, Failure> {
        let client = self.0.get_or_try_init(|| async { Self::client(url) }).await?;
        let mut request = client.post(url.clone()).json(body);
        if let Some(token) = bearer {
            request = request.bearer_auth(token);
        }
        let mut response = request.send().await.map_err(unreachable)?;
        let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        let retry_after = retry_after.and_then(|seconds| seconds.trim().parse().ok()).map(Duration::from_secs);
        let (status, mut body) = (response.status(), Vec::new());
        while !status.is_success()
            && body.len() < MAX_REPLY
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk.iter().take(MAX_REPLY - body.len()));
        }
        Ok(Reply { status, retry_after, body: String::from_utf8_lossy(&body).into() })
    }
}

impl Reply {
    /// `explanation` is the part of the body that is worth showing, if any is.
    pub fn judge(&self, explanation: Option<&str>) -> Result<(), Failure> {
        let status = self.status;
        if status.is_success() {
            return Ok(());
        }
        let cause = match explanation {
            _ if status.is_redirection() => {
                format!("it answered {status}; redirects are not followed, so correct the url")
            }
            Some(explanation) => format!("it answered {status}: {explanation}"),
            None => format!("it answered {status}"),
        };
        let is_final = !status.is_server_error() && !matches!(status.as_u16(), 408 | 425 | 429);
        Err(Failure { cause, is_final, retry_after: self.retry_after })
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// `url` with `path` after its own, unless it ends with that already.
pub fn endpoint(url: &Url, path: &str) -> Url {
    let (mut endpoint, base) = (url.clone(), url.path().trim_end_matches('/'));
    endpoint.set_path(&format!("{}{path}", base.strip_suffix(path).unwrap_or(base)));
    endpoint
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(restante_input::address::is_loopback)
}

fn unreachable(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    Failure::passing(format!("it cannot be reached: {}", root.unwrap_or(&error)))
}

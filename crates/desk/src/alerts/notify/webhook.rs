//! Any HTTP server: one notice a post.

use url::Url;

use super::http::Http;
use super::{Failure, Notice};

pub async fn send(http: &Http, url: &Url, token: Option<&str>, notice: &Notice) -> Result<(), Failure> {
    // An unknown server's error page may quote the address in any encoding, so none of it is shown.
    http.post(url, token, notice).await?.judge(None)
}

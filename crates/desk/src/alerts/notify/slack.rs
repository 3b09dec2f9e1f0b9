//! Slack's incoming webhooks.

use serde_json::json;
use url::Url;

use super::http::Http;
use super::notice::digest;
use super::{Failure, Notice};

const MAX_TEXT: usize = 3900;

/// Returns how many notices the message held.
pub async fn send(http: &Http, url: &Url, notices: &[Notice]) -> (usize, Result<(), Failure>) {
    let escaped_width = |letter: char| if matches!(letter, '&' | '<' | '>') { 5 } else { letter.len_utf16() };
    let (text, count) = digest(notices, MAX_TEXT, escaped_width);
    // Unescaped, `<!channel>` in an error would notify everyone.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let reply = http.post(url, None, &json!({ "text": text, "mrkdwn": false, "unfurl_links": false })).await;
    let is_code = |body: &&str| !body.is_empty() && body.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    (count, reply.and_then(|reply| reply.judge(Some(reply.body.trim()).filter(is_code))))
}

//! Telegram's Bot API.

use std::time::Duration;

use serde_json::json;
use url::Url;

use super::http::{Http, endpoint};
use super::notice::digest;
use super::{Failure, Notice};

const MAX_TEXT: usize = 4096;

pub struct Chat<'a> {
    pub url: &'a Url,
    pub token: &'a str,
    pub id: &'a str,
    pub thread_id: Option<u64>,
    /// The id that a group got when it became a supergroup.
    pub moved_to: &'a mut Option<i64>,
}

/// A private chat takes a message a second; a group or a channel, 20 a minute.
pub fn pause(chat_id: &str) -> Duration {
    Duration::from_secs(if chat_id.starts_with(['-', '@']) { 3 } else { 1 })
}

/// Returns how many notices the message held.
pub async fn send(http: &Http, chat: Chat<'_>, notices: &[Notice]) -> (usize, Result<(), Failure>) {
    let (text, count) = digest(notices, MAX_TEXT, char::len_utf16);
    (count, send_text(http, chat, &text).await)
}

async fn send_text(http: &Http, chat: Chat<'_>, text: &str) -> Result<(), Failure> {
    let id = chat.moved_to.map_or_else(|| chat.id.into(), |id| id.to_string());
    // Without a `parse_mode` nothing in the text is markup.
    let mut message = json!({ "chat_id": id, "text": text, "link_preview_options": { "is_disabled": true } });
    if let Some(thread) = chat.thread_id {
        message["message_thread_id"] = thread.into();
    }
    let mut reply = http.post(&endpoint(chat.url, &format!("/bot{}/sendMessage", chat.token)), None, &message).await?;
    let answer = reply.json();
    if let Some(new_id) = answer["parameters"]["migrate_to_chat_id"].as_i64() {
        *chat.moved_to = Some(new_id);
        return Err(Failure::passing(format!("the group has a new id; set chat_id = \"{new_id}\"")));
    }
    reply.retry_after = answer["parameters"]["retry_after"].as_u64().map(Duration::from_secs).or(reply.retry_after);
    reply.judge(answer["description"].as_str())
}

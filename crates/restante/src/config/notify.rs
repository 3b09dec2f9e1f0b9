//! `[[notify]]`.

use std::collections::HashSet;

use restante_desk::alerts::AlertSeverity;
use restante_desk::alerts::notify::{Destination, Mailbox, Receiver};
use restante_input::address;
use url::Url;

use super::Sources;
use crate::values;

const MAX_RECEIVERS: usize = 100;
const MAX_URL_BYTES: usize = 4096;
const TELEGRAM: &str = "https://api.telegram.org";
const PAGERDUTY: &str = "https://events.pagerduty.com";
/// Each kind, with the keys that not all have.
const KINDS: [(&str, &[&str]); 6] = [
    ("webhook", &["token", "token_file"]),
    ("alertmanager", &["token", "token_file"]),
    ("slack", &[]),
    ("telegram", &["token", "token_file", "chat_id", "thread_id"]),
    ("pagerduty", &["routing_key", "routing_key_file"]),
    ("email", &["from", "to"]),
];

pub fn read(sources: &mut Sources) -> Vec<Receiver> {
    let mut names = HashSet::new();
    sources.each("notify", |table| {
        let receiver = read_receiver(table, &names)?;
        if !names.insert(receiver.name.clone()) {
            table.object("name", "another [[notify]] has this name");
        }
        if names.len() == MAX_RECEIVERS + 1 {
            table.object("kind", &format!("there can be at most {MAX_RECEIVERS} receivers"));
        }
        Some(receiver)
    })
}

fn read_receiver(table: &mut Sources, names: &HashSet<String>) -> Option<Receiver> {
    let kind = table.require("kind", kind);
    let name = table.get("name", name);
    let min_severity = table.get("min_severity", severity);
    let queues = table.list("queues", values::glob).unwrap_or_default();
    let url = table.secret_or_file("url", |text| match kind {
        Some(("email", _)) => smtp_url(text),
        Some(_) => http_url(text),
        None => smtp_url(text).or_else(|_| http_url(text)),
    });
    let (token, routing_key) = (table.secret_or_file("token", token), table.secret_or_file("routing_key", token));
    let (chat_id, thread_id) =
        (table.get("chat_id", chat_id), table.get("thread_id", values::number_within(1..=u64::MAX)));
    let (from, to) = (table.get("from", mailbox), table.list("to", mailbox).filter(|to| !to.is_empty()));

    let (kind, own_keys) = kind?;
    let foreign: HashSet<_> = KINDS.iter().flat_map(|(_, keys)| *keys).filter(|key| !own_keys.contains(key)).collect();
    for key in foreign {
        if table.origin(key).is_some() {
            table.object(key, &format!("a receiver of the kind {kind} has no such key"));
        }
    }
    let destination = match kind {
        "webhook" => Destination::Webhook { url: needed(table, "url", url)?, token },
        "alertmanager" => Destination::Alertmanager { url: needed(table, "url", url)?, token },
        "slack" => Destination::Slack { url: needed(table, "url", url)? },
        "telegram" => {
            let (url, token) = split_telegram(url.or_else(|| TELEGRAM.parse().ok())?, token);
            let (token, chat_id) = (needed(table, "token", token), needed(table, "chat_id", chat_id));
            Destination::Telegram { url, token: token?, chat_id: chat_id?, thread_id }
        }
        "pagerduty" => Destination::PagerDuty {
            url: url.or_else(|| PAGERDUTY.parse().ok())?,
            routing_key: needed(table, "routing_key", routing_key)?,
        },
        _ => {
            let (url, from, to) = (needed(table, "url", url), needed(table, "from", from), needed(table, "to", to));
            Destination::Email { url: url?, from: from?, to: to? }
        }
    };
    let numbered = (2..).map(|number| format!("{kind}-{number}"));
    let name = name.or_else(|| [kind.to_owned()].into_iter().chain(numbered).find(|name| !names.contains(name)))?;
    // Nobody wants to be woken for what is only news.
    let least = if kind == "pagerduty" { AlertSeverity::Warning } else { AlertSeverity::Info };
    Some(Receiver { name, min_severity: min_severity.unwrap_or(least), queues, destination })
}

fn needed<T>(table: &mut Sources, key: &str, value: Option<T>) -> Option<T> {
    if value.is_none() {
        table.object(key, &format!("also set `{key}`"));
    }
    value
}

/// Telegram's manual gives the token as a part of the address, so it may be written there.
fn split_telegram(mut url: Url, token: Option<String>) -> (Url, Option<String>) {
    let path = url.path().trim_end_matches('/').trim_end_matches("/sendMessage").to_owned();
    let Some((base, written)) = path.rsplit_once("/bot").filter(|(_, rest)| rest.contains(':')) else {
        return (url, token);
    };
    url.set_path(base);
    (url, token.or_else(|| Some(written.into())))
}

fn kind(text: &str) -> Result<(&'static str, &'static [&'static str]), String> {
    let found = KINDS.into_iter().find(|(kind, _)| text.trim().replace('-', "").eq_ignore_ascii_case(kind));
    found.ok_or_else(|| format!("write one of {}; the log is always told", KINDS.map(|(kind, _)| kind).join(", ")))
}

fn name(text: &str) -> Result<String, String> {
    let is_plain = (1..=64).contains(&text.len()) && !text.contains(char::is_control);
    is_plain.then(|| text.into()).ok_or_else(|| "write a name of 1 to 64 bytes, on one line".into())
}

fn severity(text: &str) -> Result<AlertSeverity, String> {
    let found = AlertSeverity::ALL.iter().copied().find(|severity| text.trim().eq_ignore_ascii_case(severity.as_str()));
    found.ok_or_else(|| "write info, warning or critical".into())
}

fn url_with(schemes: [&str; 2], text: &str) -> Result<Url, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("a URL may have at most {MAX_URL_BYTES} bytes"));
    }
    address::endpoint(text, schemes).map_err(|bad| bad.0)
}

pub fn http_url(text: &str) -> Result<Url, String> {
    url_with(["http", "https"], text)
}

fn smtp_url(text: &str) -> Result<Url, String> {
    let url = url_with(["smtp", "smtps"], text)?;
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(address::BadUrl::with_advice("write an address such as smtp://user:password@host:587").0);
    }
    match (url.scheme(), url.query()) {
        (_, None) | ("smtp", Some("tls=required" | "tls=off")) => Ok(url),
        _ => Err("the only options are ?tls=required and ?tls=off, and only with smtp://".into()),
    }
}

fn token(text: &str) -> Result<String, String> {
    let is_plain = (1..=4096).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_plain.then(|| text.into()).ok_or_else(|| "write 1 to 4096 ASCII characters, with no space".into())
}

fn chat_id(text: &str) -> Result<String, String> {
    let is_id = text.parse::<i64>().is_ok() || (text.starts_with('@') && token(text).is_ok());
    is_id.then(|| text.into()).ok_or_else(|| "write the chat's number, or a channel's @name".into())
}

fn mailbox(text: &str) -> Result<Mailbox, String> {
    text.trim().parse().map_err(|_| "write one address, such as ops@example.com or \"Ops <ops@example.com>\"".into())
}

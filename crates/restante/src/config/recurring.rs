//! `[[recurring]]`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use restante_analysis::recurring::{self, Recurring};
use restante_desk::Settings;

use super::Sources;
use crate::values;

const MOST: usize = 1000;
/// With the time, it must fit a `message_id`.
const NAME_BYTES: usize = 200;
const BODY_BYTES: usize = 64 << 10;

pub fn read(sources: &mut Sources, desk: &Settings) -> Vec<Recurring> {
    let mut names = BTreeSet::new();
    sources.each("recurring", |table| {
        let name = table.require("name", name);
        if name.as_ref().is_some_and(|name| !names.insert(name.clone())) {
            table.reject("name", "another [[recurring]] has this name");
        } else if names.len() > MOST {
            table.reject("name", &format!("there may be {MOST} recurring messages at most"));
        }
        let cron = table.require("cron", |line| recurring::check_cron(line, Timestamp::now()).map(|()| line.into()));
        let zone = table.get("zone", zone).unwrap_or_else(|| "UTC".into());
        let vhost = table.get("vhost", values::name).unwrap_or_else(|| desk.home_vhost.clone());
        if !desk.serves(&vhost) {
            table.reject("vhost", "the desk does not serve it; add it to `vhosts` in [desk]");
        }
        let exchange = table.require("exchange", values::short_text);
        let routing_key = table.get("routing_key", values::short_text).unwrap_or_default();
        let body = table.get("body", body).unwrap_or_default();
        let content_type = table.get("content_type", values::short_text);
        let headers = table.pairs("headers", values::short_text).unwrap_or_default();
        if headers.iter().any(|(name, _)| values::name(name).is_err()) {
            table.reject("headers", "a header's name has 1 to 255 bytes");
        }
        let skips_missed = table.get("missed", skips_missed).unwrap_or(false);
        let (name, cron, exchange) = (name?, cron?, exchange?);
        Some(Recurring { name, cron, zone, vhost, exchange, routing_key, body, content_type, headers, skips_missed })
    })
}

fn name(text: &str) -> Result<String, String> {
    let is_fit = (1..=NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    is_fit.then(|| text.into()).ok_or_else(|| format!("write one line of 1 to {NAME_BYTES} bytes"))
}

fn zone(text: &str) -> Result<String, String> {
    let advice = "write a zone such as \"Europe/Berlin\" or \"UTC\"; any but UTC needs the system's tzdata";
    TimeZone::get(text.trim()).ok().and_then(|zone| zone.iana_name().map(Into::into)).ok_or_else(|| advice.into())
}

fn body(text: &str) -> Result<String, String> {
    (text.len() <= BODY_BYTES).then(|| text.into()).ok_or_else(|| "it may have 64 KiB at most".into())
}

fn skips_missed(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "once" => Ok(false),
        "skip" => Ok(true),
        _ => Err("write \"once\" or \"skip\"".into()),
    }
}

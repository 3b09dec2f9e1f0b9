//! `[[rule]]`: what becomes of a letter.

use std::time::Duration;

use restante_analysis::settings::{Action, Backoff, Match, Rule};
use restante_desk::Glob;
use restante_input::spelling;

use super::Sources;
use crate::values;

const ACTIONS: [&str; 4] = ["retry", "forward", "keep", "discard"];
const MOST_ATTEMPTS: u32 = 1_000_000;
const LONGEST_WAIT: Duration = Duration::from_hours(24 * 3650);

pub fn read(sources: &mut Sources) -> Vec<Rule> {
    sources.each("rule", |rule| {
        let matches = rule.table("match", read_match).unwrap_or_default();
        Some(Rule { matches, action: read_action(rule)? })
    })
}

fn read_match(table: &mut Sources) -> Match {
    Match {
        vhost: any_of(table, "vhost", values::glob),
        queue: any_of(table, "queue", values::glob),
        reason: any_of(table, "reason", str::parse),
        routing_key: any_of(table, "routing_key", |text| values::short_text(text).map(Glob::new)),
        headers: table.pairs("header", |text| Ok(Glob::new(text))).unwrap_or_else(|| any_of(table, "header", header)),
        fields: any_of(table, "field", str::parse),
        error: any_of(table, "error", error),
        unrouted: table.get("unrouted", values::boolean).unwrap_or(false),
    }
}

fn any_of<T>(table: &mut Sources, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
    let values = table.list(key, parse);
    // It reads as "none", and would match every letter.
    if values.as_ref().is_some_and(Vec::is_empty) {
        table.object(key, "the list is empty; give it a value, or leave the key out");
    }
    values.unwrap_or_default()
}

fn header(text: &str) -> Result<(String, Glob), String> {
    let (name, value) = text.split_once('=').unwrap_or((text, "*"));
    let name = values::name(name.trim()).map_err(|_| "write \"name=value\", or \"name\" for any value")?;
    Ok((name, Glob::new(value.trim())))
}

fn error(text: &str) -> Result<Glob, String> {
    if text.is_empty() { Err("write a part of the error's text".into()) } else { Ok(Glob::new(text)) }
}

fn read_action(rule: &mut Sources) -> Option<Action> {
    let retry = rule.table("retry", read_backoff).map(Action::Retry);
    let forward = rule.table("forward", read_forward).flatten();
    let keep = rule.get("keep", only_true).map(|()| Action::Keep);
    let discard = rule.get("discard", only_true).map(|()| Action::Discard);

    let given: Vec<&str> = ACTIONS.into_iter().filter(|key| rule.origin(key).is_some()).collect();
    match given[..] {
        [] => rule.object("retry", "add one of retry = { ... }, forward = { ... }, keep = true or discard = true"),
        [_] => {}
        [first, second, ..] => rule.object(second, &format!("a rule does one thing; remove this or `{first}`")),
    }
    retry.or(forward).or(keep).or(discard)
}

fn only_true(text: &str) -> Result<(), String> {
    if values::boolean(text) == Ok(true) { Ok(()) } else { Err("write true, or leave the key out".into()) }
}

fn read_backoff(table: &mut Sources) -> Backoff {
    let default = Backoff::default();
    let attempts = table.get("attempts", values::number_within(0..=MOST_ATTEMPTS)).unwrap_or(default.attempts);
    let delay = table.get("delay", wait);
    let factor = table.get("factor", values::number_within(1.0..=1000.0)).unwrap_or(default.factor);
    let max_delay = table.get("max_delay", wait);
    let jitter = table.get("jitter", values::number_within(0.0..=1.0)).unwrap_or(default.jitter);
    let max_age = table.get("max_age", |text| wait(text).and_then(|_| values::period(text))).unwrap_or(default.max_age);
    if delay.zip(max_delay).is_some_and(|(delay, max_delay)| max_delay < delay) {
        table.object("max_delay", "it is shorter than `delay`; raise it, or leave it out");
    }
    // A default gives way to what was written.
    let delay = delay.unwrap_or(default.delay.min(max_delay.unwrap_or(Duration::MAX)));
    Backoff { attempts, delay, factor, max_delay: max_delay.unwrap_or(default.max_delay.max(delay)), jitter, max_age }
}

fn wait(text: &str) -> Result<Duration, String> {
    Some(spelling::duration(text)?).filter(|wait| *wait <= LONGEST_WAIT).ok_or("it can be at most 3650 days".into())
}

fn read_forward(table: &mut Sources) -> Option<Action> {
    let exchange = table.get("exchange", values::short_text).unwrap_or_default();
    let routing_key = table.get("routing_key", values::short_text);
    if exchange.is_empty() && routing_key.as_ref().is_none_or(String::is_empty) {
        table.object("routing_key", "name an `exchange`, or give a queue's name as the `routing_key`");
        return None;
    }
    Some(Action::Forward { exchange, routing_key })
}

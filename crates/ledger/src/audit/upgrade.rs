//! Taking search texts and values out of the subjects that release 0.1.0 wrote.

use serde_json::Value;

use super::AuditPlace;
use crate::database::{Transaction, values};
use crate::error::Result;

/// The parts of a filter that have values from messages, in the order in which they were written.
const WITH_VALUES: [&str; 3] = ["cause ", "search ", "header "];
/// What was written after those.
const LATER: [&str; 3] = ["since ", "older than ", "to queue "];

pub fn clean_subjects(transaction: &dyn Transaction) -> Result<()> {
    let read = |mut row: crate::database::Fields| Ok((row.number(), row.text().to_owned(), row.text().to_owned()));
    for (id, action, subject) in transaction.rows("SELECT id, action, subject FROM audit", &[], read)? {
        let (subject, place) = match action.as_str() {
            "replay" | "discard" | "prune" => clean_filter(&subject),
            "send" => {
                let subject = without(&subject, "message ", " to exchange '", "a message");
                (without(&subject, " with key '", " in virtual host '", ""), None)
            }
            "cancel" | "move" | "send now" => (without(&subject, " (message_id '", " for ", ""), None),
            _ => continue,
        };
        let sql = "UPDATE audit SET subject = ?2, places = ?3 WHERE id = ?1";
        transaction.execute(sql, values![id, subject, serde_json::to_string(place.as_slice())?])?;
    }
    let read = |mut row: crate::database::Fields| Ok((row.number(), serde_json::from_str::<Value>(row.text())));
    for (id, job) in transaction.rows("SELECT id, job FROM replays", &[], read)? {
        if let Ok(mut job) = job
            && let Some(Value::String(subject)) = job.pointer_mut("/replay/subject")
        {
            *subject = clean_filter(subject).0;
            transaction.execute("UPDATE replays SET job = ?2 WHERE id = ?1", values![id, job.to_string()])?;
        }
    }
    Ok(())
}

/// Replaces all from the first `start` up to the last `end`.
fn without(subject: &str, start: &str, end: &str, instead: &str) -> String {
    match subject.find(start).zip(subject.rfind(end)) {
        Some((from, to)) if from < to => [&subject[..from], instead, &subject[to..]].concat(),
        _ => subject.into(),
    }
}

/// A value may itself hold commas, so all between the first and the last part with one goes.
fn clean_filter(subject: &str) -> (String, Option<AuditPlace>) {
    let is_number = |text: &str| text.strip_suffix(')').is_some_and(|number| number.parse::<i64>().is_ok());
    let filter = subject.rsplit_once(" (replay ").filter(|(_, end)| is_number(end)).map_or(subject, |(it, _)| it);
    let is_among = |part: &str, names: [&str; 3]| names.iter().any(|name| part.starts_with(name));
    let mut parts = Vec::from_iter(filter.split(", ").map(String::from));
    let first = parts.iter().position(|part| is_among(part, WITH_VALUES)).unwrap_or(parts.len());
    let end = parts.iter().rposition(|part| !is_among(part, LATER)).map_or(0, |last| last + 1).max(first);
    let named = |name| parts[..first].iter().find_map(|part| part.strip_prefix(name)).map(String::from);
    let place = AuditPlace { vhost: named("vhost "), queue: named("queue ") };
    let kinds = WITH_VALUES.iter().filter(|name| parts[first..end].iter().any(|part| part.starts_with(**name)));
    let kinds = Vec::from_iter(kinds.map(|name| format!("a {}", name.trim_end())));
    parts.splice(first..end, kinds);
    (parts.join(", ") + &subject[filter.len()..], Some(place).filter(|it| it.vhost.is_some() || it.queue.is_some()))
}

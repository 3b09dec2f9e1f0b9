//! How old a message in a queue is. When in doubt it is the younger, or of unknown age.

use jiff::Timestamp;
use restante_amqp::{Message, Value};

use crate::cause::Diagnosis;

/// 2001. An earlier time is a counter or an unset field.
const EARLIEST_SECONDS: i64 = 1_000_000_000;
/// From here up a `timestamp` is in milliseconds, as some publishers write it.
const EARLIEST_MILLIS: i64 = 100_000_000_000;

/// When it last died or failed, or else was published.
pub fn since(message: &Message, diagnosis: &Diagnosis) -> Option<Timestamp> {
    let published = message.properties().timestamp.and_then(unix_time);
    let deaths = message.header("x-death");
    // A broker records only the first of repeated deaths, so the last may have been a moment ago.
    let known = if deaths.is_some() { diagnosis.died_at } else { diagnosis.died_at.or(published) };
    let entries = deaths.into_iter().filter_map(|deaths| if let Value::Array(all) = deaths { Some(all) } else { None });
    let times = entries.flat_map(|entries| entries.iter()).filter_map(|entry| match entry {
        Value::Table(entry) => match entry.get("time")? {
            Value::Timestamp(time) => unix_time(time),
            _ => None,
        },
        _ => None,
    });
    times.chain(published).chain([known.filter(|time| time.as_second() >= EARLIEST_SECONDS)?]).max()
}

fn unix_time(number: u64) -> Option<Timestamp> {
    match i64::try_from(number).ok()? {
        ..EARLIEST_SECONDS => None,
        seconds @ ..EARLIEST_MILLIS => Timestamp::from_second(seconds).ok(),
        millis => Timestamp::from_millisecond(millis).ok(),
    }
}

/// Most times are cut to a whole second, so all of that second must have passed.
pub fn is_before(since: Timestamp, cutoff: Timestamp) -> bool {
    since.as_second() < cutoff.as_second()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use restante_amqp::{Array, Properties, TableBuf};

    use super::*;
    use crate::Settings;
    use crate::cause::diagnose;

    const OLD: u64 = 1_700_000_000;
    const NEW: u64 = 1_800_000_000;

    fn age(timestamp: Option<u64>, death: Option<(u64, i64)>, mut headers: TableBuf) -> Option<u64> {
        if let Some((time, count)) = death {
            let entry = TableBuf::new().with("queue", Value::text("orders")).with("reason", Value::text("rejected"));
            let entry = entry.with("count", Value::I64(count)).with("time", Value::Timestamp(time));
            let mut entries = Vec::new();
            Value::Table(entry.as_table()).write(&mut entries);
            headers.push("x-death", Value::Array(Array::trusted(&entries)));
        }
        let mut properties = Vec::new();
        Properties { timestamp, headers: Some(headers.as_table()), ..Properties::default() }.write(&mut properties);
        let (exchange, routing_key, body) = <(Bytes, Bytes, Bytes)>::default();
        let message = Message { exchange, routing_key, properties: properties.into(), body };
        since(&message, &diagnose(&message, "orders_error", &Settings::default())).map(|time| time.as_second() as u64)
    }

    #[test]
    fn a_death_counts_before_the_time_of_publishing() {
        assert_eq!(age(Some(OLD), Some((NEW, 1)), TableBuf::new()), Some(NEW));
        assert_eq!(age(Some(OLD), None, TableBuf::new()), Some(OLD));
        assert_eq!(age(Some(OLD * 1000), None, TableBuf::new()), Some(OLD));
    }

    #[test]
    fn a_frameworks_time_counts_unless_the_broker_has_a_later_one() {
        let fault = TableBuf::new().with("MT-Reason", Value::text("fault")).with("MT-Fault-Message", Value::text("no"));
        let fault = fault.with("MT-Fault-Timestamp", Value::text("2023-11-14T22:13:20Z"));
        assert_eq!(age(None, None, fault.clone()), Some(OLD));
        assert_eq!(age(None, Some((NEW, 1)), fault), Some(NEW));
    }

    #[test]
    fn an_age_is_not_guessed() {
        assert_eq!(age(Some(OLD), Some((OLD, 2)), TableBuf::new()), None);
        for timestamp in [None, Some(0), Some(17), Some(u64::MAX)] {
            assert_eq!(age(timestamp, None, TableBuf::new()), None);
        }
    }
}

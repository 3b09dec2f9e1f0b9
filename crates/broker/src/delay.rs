//! The `x-delayed-message` exchange: reading when a message is due, and releasing it then.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use restante_amqp::{Table, Value};
use restante_store::{LaneId, Next, Place, Timestamp};

use crate::agenda::{Owner, SLICE, Slice};
use crate::broker::Broker;
use crate::catalog::Role;
use crate::clock::Clock;
use crate::error::{Error, refusal};
use crate::message::{Message, Unrouted};
use crate::name::ShownValue;
use crate::topology::{Delays, ExchangeId};

pub const DELAY_HEADER: &str = "x-delay";
pub const DELIVERY_TIME_HEADER: &str = "x-opt-delivery-time";
const TIME_HEADER: &str = "x-scheduled-time";
const TARGET_HEADER: &str = "x-delay-target";
/// From here up, a Unix time is in milliseconds: as seconds it would be after the year 5000.
const LEAST_UNIX_MILLIS: f64 = 1e11;
const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// When a message with these headers is due, unless that is now.
pub fn due_time(headers: Table, clock: &Clock) -> Result<Option<Timestamp>, Error> {
    let due = match (headers.get(TIME_HEADER), headers.get(DELAY_HEADER)) {
        (Some(time), _) => Some(clock.at_wall(scheduled_micros(time)?)),
        (None, Some(delay)) => requested_delay_ms(delay)?.map(|ms| clock.now.after_micros((ms * 1000.0).ceil() as u64)),
        (None, None) => None,
    };
    Ok(due.filter(|due| *due > clock.now))
}

/// The value of `x-delay`, if it asks for a delay. As in the plugin, a type that is no number asks for none.
pub fn requested_delay_ms(delay: Value) -> Result<Option<f64>, Error> {
    match (delay, number(delay)) {
        (_, Some(millis)) => Ok((millis > 0.0).then_some(millis)),
        (Value::Bool(_) | Value::Array(_) | Value::Table(_) | Value::Timestamp(_), None) => Ok(None),
        _ => Err(unreadable(DELAY_HEADER, delay, "a number of milliseconds")),
    }
}

pub fn target(headers: Table<'_>) -> Result<Option<&[u8]>, Error> {
    match headers.get(TARGET_HEADER) {
        None => Ok(None),
        Some(Value::Text(queue) | Value::Bytes(queue)) => Ok(Some(queue)),
        Some(other) => Err(unreadable(TARGET_HEADER, other, "the name of a queue")),
    }
}

/// The value of `x-opt-delivery-time`, in microseconds since 1970.
pub fn delivery_time_micros(time: Value) -> Result<u64, Error> {
    match (time, number(time)) {
        (Value::Timestamp(seconds), _) => Ok(seconds.saturating_mul(1_000_000)),
        (_, Some(millis)) => Ok((millis * 1000.0).ceil() as u64),
        _ => Err(unreadable(DELIVERY_TIME_HEADER, time, "Unix milliseconds")),
    }
}

fn scheduled_micros(time: Value) -> Result<u64, Error> {
    let unix = if let Value::Timestamp(seconds) = time { Some(seconds as f64) } else { number(time) };
    if let Some(unix) = unix {
        return Ok((unix * if unix < LEAST_UNIX_MILLIS { 1e6 } else { 1e3 }).ceil() as u64);
    }
    text(time).and_then(rfc_3339_micros).ok_or_else(|| {
        unreadable(
            TIME_HEADER,
            time,
            "a time with its zone, such as 2026-01-31T09:30:00Z, or Unix seconds or milliseconds",
        )
    })
}

/// Goes by the calendar, since a `jiff::Timestamp` ends a day before the year 9999 does.
fn rfc_3339_micros(text: &str) -> Option<u64> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?).duration_since(UNIX_EPOCH);
    let offset = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
    Some(((local - offset).as_nanos().max(0) as u128).div_ceil(1000) as u64)
}

/// A finite number of any type, or text that holds one.
fn number(value: Value) -> Option<f64> {
    value.as_number().or_else(|| text(value)?.parse().ok()).filter(|number| number.is_finite())
}

fn text(value: Value<'_>) -> Option<&str> {
    let (Value::Text(text) | Value::Bytes(text)) = value else { return None };
    Some(std::str::from_utf8(text).ok()?.trim())
}

fn unreadable(header: &str, value: Value, expected: &str) -> Error {
    refusal!(PreconditionFailed, "invalid header '{header}': expected {expected}, got '{}'", ShownValue(value))
}

impl Broker {
    pub(crate) fn delay_lane(&mut self, id: ExchangeId) -> Option<LaneId> {
        let exchange = self.topology.exchanges.get_mut(id)?;
        Some(*exchange.held.get_or_insert_with(|| {
            let lane = self.store.add_lane(Role::Delayed.lane_key(exchange.key), exchange.durable);
            self.topology.owners.insert(lane, Owner::Exchange(id));
            lane
        }))
    }

    pub(crate) fn release_due(&mut self, id: ExchangeId) -> Slice {
        let Some(lane) = self.topology.exchanges[id].held else { return Slice::Done };
        let floor = self.agenda.fuel - SLICE;
        while self.agenda.fuel > floor {
            if self.store.is_behind() {
                return Slice::DiskIsBehind;
            }
            let Next::At(place) = self.store.due(lane, self.clock.now) else { return Slice::Done };
            self.release(id, place);
        }
        Slice::More
    }

    /// Routes a message by the bindings of this moment.
    fn release(&mut self, id: ExchangeId, place: Place) {
        self.with_scratch(|broker, scratch| {
            let held = Message::of(broker.store.entry(place));
            let message = Message { note: held.note.released(), ..held };
            message.note.write(&mut scratch.note);
            let routed = broker.topology.route(id, &message, Delays::Ignore, &mut scratch.routes);
            let is_lost = routed.is_err() || scratch.routes.list.is_empty();
            let vhost = broker.topology.exchanges[id].vhost;
            broker.forward(vhost, place, is_lost.then_some(Unrouted::ScheduledNoRoute), scratch);
        });
    }
}

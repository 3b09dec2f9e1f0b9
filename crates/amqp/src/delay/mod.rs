//! The headers by which a message asks to wait. The broker and the desk both read them here, and so alike.

mod lateness;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
pub use lateness::Lateness;

use crate::table::{Table, Value};

pub const DELAY_HEADER: &str = "x-delay";
pub const TIME_HEADER: &str = "x-scheduled-time";
pub const TARGET_HEADER: &str = "x-delay-target";
pub const SCHEDULE_KEY_HEADER: &str = "x-schedule-key";
pub const CANCEL_HEADER: &str = "x-schedule-cancel";
pub const DELIVERY_TIME_HEADER: &str = "x-opt-delivery-time";
/// From here up, a Unix time is in milliseconds: as seconds it would be after the year 5000.
const LEAST_UNIX_MILLIS: f64 = 1e11;
const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// In microseconds, rounded up so that nothing is early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    For(u64),
    /// Since 1970. It may have passed.
    Until(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Unreadable<'a> {
    pub header: &'static str,
    pub value: Value<'a>,
    pub expected: &'static str,
}

/// What a message with these headers asks for. `x-scheduled-time` beats `x-delay`.
pub fn wait(headers: Table<'_>) -> Result<Option<Wait>, Unreadable<'_>> {
    Ok(match (headers.get(TIME_HEADER), headers.get(DELAY_HEADER)) {
        (Some(time), _) => Some(Wait::Until(scheduled_micros(time)?)),
        (None, Some(delay)) => requested_millis(delay)?.map(|millis| Wait::For((millis * 1000.0).ceil() as u64)),
        (None, None) => None,
    })
}

/// What takes the place of `x-delay` on a released message, if anything does. The plugin negates a delay that it has
/// served, so that a consumer who republishes does not repeat it.
pub fn served(headers: Table) -> Option<Value<'static>> {
    let millis = requested_millis(headers.get(DELAY_HEADER)?).ok()??;
    Some(Value::I64(-(millis as i64)))
}

/// The queue that `x-delay-target` names.
pub fn target(headers: Table<'_>) -> Result<Option<&[u8]>, Unreadable<'_>> {
    match headers.get(TARGET_HEADER) {
        None => Ok(None),
        Some(Value::Text(queue) | Value::Bytes(queue)) => Ok(Some(queue)),
        Some(value) => Err(Unreadable { header: TARGET_HEADER, value, expected: "the name of a queue" }),
    }
}

/// The key in `x-schedule-key` or `x-schedule-cancel`, whichever `header` is.
pub fn key<'a>(headers: Table<'a>, header: &'static str) -> Result<Option<&'a str>, Unreadable<'a>> {
    let Some(value) = headers.get(header) else { return Ok(None) };
    let key = if let Value::Text(key) | Value::Bytes(key) = value { str::from_utf8(key).ok() } else { None };
    let expected = match key {
        Some("") => "a key that is not empty",
        Some(key) if key.len() > 255 => "a key of at most 255 bytes; this one is too long",
        Some(key) if !key.contains('\0') => return Ok(Some(key)),
        _ => "a key that is text, in UTF-8 and with no NUL",
    };
    Err(Unreadable { header, value, expected })
}

/// The value of `x-opt-delivery-time`, in microseconds since 1970.
pub fn delivery_time_micros(value: Value<'_>) -> Result<u64, Unreadable<'_>> {
    match (value, number(value)) {
        (Value::Timestamp(seconds), _) => Ok(seconds.saturating_mul(1_000_000)),
        (_, Some(millis)) => Ok((millis * 1000.0).ceil() as u64),
        _ => Err(Unreadable { header: DELIVERY_TIME_HEADER, value, expected: "Unix milliseconds" }),
    }
}

/// The value of `x-scheduled-time`, in microseconds since 1970.
pub fn scheduled_micros(value: Value<'_>) -> Result<u64, Unreadable<'_>> {
    let unix = if let Value::Timestamp(seconds) = value { Some(seconds as f64) } else { number(value) };
    if let Some(unix) = unix {
        return Ok((unix * if unix < LEAST_UNIX_MILLIS { 1e6 } else { 1e3 }).ceil() as u64);
    }
    let expected = "a time with its zone, such as 2026-01-31T09:30:00Z, or Unix seconds or milliseconds";
    text(value).and_then(rfc_3339_micros).ok_or(Unreadable { header: TIME_HEADER, value, expected })
}

/// The value of `x-delay`, if it asks for a delay. As in the plugin, a type that is no number asks for none.
fn requested_millis(value: Value<'_>) -> Result<Option<f64>, Unreadable<'_>> {
    match (value, number(value)) {
        (_, Some(millis)) => Ok((millis > 0.0).then_some(millis)),
        (Value::Bool(_) | Value::Array(_) | Value::Table(_) | Value::Timestamp(_), None) => Ok(None),
        _ => Err(Unreadable { header: DELAY_HEADER, value, expected: "a number of milliseconds" }),
    }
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

//! Sizes, durations, addresses and choices as people type them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;

use clap::ValueEnum;
use jiff::{Span, SpanRelativeTo};

/// `16MiB`, `1.5 GB` or a number of bytes.
pub fn size_within(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let size: bytesize::ByteSize = text.parse().map_err(|_| "write a size such as 512KiB or 16MiB")?;
        let (least, most) = (bytesize::ByteSize(*range.start() as u64), bytesize::ByteSize(*range.end() as u64));
        let bytes = usize::try_from(size.0).ok().filter(|bytes| range.contains(bytes));
        bytes.ok_or_else(|| format!("it must be from {least} to {most}"))
    }
}

/// `90s`, `1h30m` or `2 days`, in milliseconds. A day is 24 hours.
pub fn millis(text: &str) -> Result<u64, String> {
    let span: Option<Span> = text.trim().parse().ok();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let millis = duration.and_then(|duration| u64::try_from(duration.as_millis()).ok()).filter(|&millis| millis > 0);
    millis.ok_or_else(|| "write a duration above zero with its unit, such as 90s, 30m or 1h30m".into())
}

/// `127.0.0.1:5672`, `[::]:5672` or `localhost:5672`.
fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write an address and a port, such as 127.0.0.1:5672 or 0.0.0.0:5672".into())
}

/// An address, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen(pub Option<SocketAddr>);

pub fn listen(text: &str) -> Result<Listen, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Listen(None));
    }
    address(text).map(|address| Listen(Some(address))).map_err(|advice| format!("{advice}, or \"off\""))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

/// One of a few words.
pub fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        format!("write one of {}", values.map(|value| value.get_name().to_owned()).collect::<Vec<_>>().join(", "))
    })
}

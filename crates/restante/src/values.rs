//! Sizes, names, paths, addresses and choices as people type them, in a flag or in the configuration.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PathBufValueParser, TypedValueParser};
use restante_desk::Glob;
use restante_input::spelling;

/// `16MiB`, `1.5 GB` or a number of bytes.
pub fn size_within(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let size: bytesize::ByteSize = text.parse().map_err(|_| "write a size such as 512KiB or 16MiB")?;
        let (least, most) = (bytesize::ByteSize(*range.start() as u64), bytesize::ByteSize(*range.end() as u64));
        let bytes = usize::try_from(size.0).ok().filter(|bytes| range.contains(bytes));
        bytes.ok_or_else(|| format!("it must be from {least} to {most}"))
    }
}

/// `90s`, `1h30m` or `2 days`, and at least a millisecond.
pub fn period(text: &str) -> Result<Duration, String> {
    let period = Some(spelling::duration(text)?).filter(|period| period.as_millis() > 0);
    period.ok_or_else(|| "write a duration above zero, such as 90s, 30m or 1h30m".into())
}

/// A [`period`] in milliseconds.
pub fn millis(text: &str) -> Result<u64, String> {
    Ok(u64::try_from(period(text)?.as_millis()).unwrap_or(u64::MAX))
}

/// A whole number, or with `f64` any number.
pub fn number_within<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd + Clone,
{
    move |text| {
        let number = text.trim().replace('_', "").parse().ok().filter(|number| range.contains(number));
        let kind = if "0.5".parse::<T>().is_ok() { "number" } else { "whole number" };
        number.ok_or_else(|| format!("write a {kind} from {} to {}", range.start(), range.end()))
    }
}

/// How many at most.
pub fn limit(text: &str) -> Result<u64, String> {
    number_within(1..=i64::MAX as u64)(text).map_err(|_| "write a whole number from 1 up".into())
}

/// What AMQP allows as the name of an exchange or as a routing key, which may be empty.
pub fn short_text(text: &str) -> Result<String, String> {
    if text.len() > usize::from(u8::MAX) { Err("it can be at most 255 bytes long".into()) } else { Ok(text.into()) }
}

/// The name of a queue, a virtual host or a header.
pub fn name(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("write a name".into()) } else { short_text(text) }
}

/// A [`name`] that may have wildcards.
pub fn glob(text: &str) -> Result<Glob, String> {
    name(text).map(Glob::new)
}

/// `NAME=VALUE`.
pub fn header(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.ok_or("write a name, = and a value, such as tenant=acme")?;
    Ok((short_text(name)?, value.into()))
}

/// No shell has expanded a `~` in a file, in a service's variable or in `--data=~/restante`.
pub fn with_home(path: PathBuf) -> PathBuf {
    path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or(path)
}

/// For a flag: [`with_home`].
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(with_home)
}

/// `127.0.0.1:5672`, `[::]:5672` or `localhost:5672`.
pub fn address(text: &str) -> Result<SocketAddr, String> {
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

//! Fields of JSON, where a Unix time may come as a number. These are for `deserialize_with`.

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::times::{WRITE_TIME, time};

/// A [`time`].
pub fn time_field<'de, D: Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
    optional_time_field(from)?.ok_or_else(|| D::Error::custom(WRITE_TIME))
}

/// Like [`time_field`], where it may be null.
pub fn optional_time_field<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    let text = optional_text_field(from).map_err(|_| D::Error::custom(WRITE_TIME))?;
    text.map(|text| time(&text).map(|time| time.at).map_err(D::Error::custom)).transpose()
}

/// A time or a duration that is read later. A number becomes its text, and so fares as it would on the command line.
pub fn optional_text_field<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "write text, such as \"90s\" or \"2026-01-31T09:30:00Z\"")]
    enum Written {
        Text(String),
        Number(f64),
    }
    Ok(Option::deserialize(from)?.map(|written| match written {
        Written::Text(text) => text,
        Written::Number(number) => number.to_string(),
    }))
}

//! Lengths of time.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use regex::Regex;

use super::{pattern, plain};

pub(super) const WRITE_DURATION: &str = "write a duration with its unit, such as 90s, 1h30m or 2 days";

/// `90s`, `1h30m`, `1.5h`, `2 days` or `PT90S`. A day is 24 hours.
pub fn duration(text: &str) -> Result<Duration, String> {
    static FRACTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^([0-9]*)[.,]([0-9]+) ?(h|hours?|d|days?|w|weeks?)$"));
    static THOUSANDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|[^0-9:])[1-9][0-9]{0,2},[0-9]{3} ?[a-z]"));
    let (written, text) = (text.trim(), plain(text).replace(" and ", " "));
    if THOUSANDS.is_match(&text) {
        return Err(
            "the comma is ambiguous; leave it out for thousands, as in 1500s, or write a point, as in 1.5s".into()
        );
    }
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if let Some(parts) = FRACTION.captures(&text) {
        let hours = match &parts[3][..1] {
            "w" => 168.0,
            "d" => 24.0,
            _ => 1.0,
        };
        let number: f64 = format!("0{}.{}", &parts[1], &parts[2]).parse().map_err(|_| WRITE_DURATION)?;
        // Through a span again, which has the upper limit.
        return duration(&format!("{:.3}s", number * hours * 3600.0));
    }
    let span: Span = text.parse().map_err(|_| WRITE_DURATION)?;
    let could_be_months = written.ends_with('M') && !text.starts_with('p') && !text.contains('h');
    if span.get_years() != 0 || span.get_months() != 0 || could_be_months {
        return Err("months and years differ in length; write days, such as 30d, or minutes, such as 30m".into());
    }
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| WRITE_DURATION)?;
    Duration::try_from(signed).map_err(|_| format!("it cannot be negative; {WRITE_DURATION}"))
}

/// Text that [`duration`] reads back, to the microsecond.
pub fn spelled(duration: Duration) -> String {
    format!("{}.{:06}s", duration.as_secs(), duration.subsec_micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_everyday_spellings() {
        for (text, seconds) in [
            ("90s", 90),
            (" 1h30m ", 5400),
            ("1h 30m", 5400),
            ("1.5h", 5400),
            ("1,5h", 5400),
            (".5h", 1800),
            ("1,5 days", 129_600),
            ("1 hour and 30 minutes", 5400),
            ("2\u{a0}days", 172_800),
            ("5m", 300),
            ("2 days", 172_800),
            ("1.5d", 129_600),
            ("24H", 86_400),
            ("1w", 604_800),
            ("PT5M", 300),
            ("0", 0),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
            let finer = Duration::new(seconds, 1000);
            assert_eq!(duration(&spelled(finer)), Ok(finer));
        }
        for (text, advice) in [
            ("30", "its unit"),
            ("", "its unit"),
            ("-5s", "negative"),
            ("1 month", "30d"),
            ("6M", "30d"),
            ("1,500s", "ambiguous"),
            ("1h30", "its unit"),
        ] {
            assert!(duration(text).unwrap_err().contains(advice), "{text}");
        }
    }
}

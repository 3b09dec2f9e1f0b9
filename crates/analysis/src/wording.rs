//! Numbers and durations as people read them, alike in the commands and the pages.

use std::time::Duration;

use jiff::Timestamp;

/// `12,345`.
pub fn number(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 letter` or `12,345 letters`.
pub fn count(how_many: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(how_many), if how_many == 1 { "" } else { "s" })
}

/// `53%`. It says `0%` and `100%` only of none and all.
pub fn percent(share: f64) -> String {
    let rounded = (share * 100.0).round();
    format!("{}%", if share > 0.0 && share < 1.0 { rounded.clamp(1.0, 99.0) } else { rounded })
}

/// Whole seconds, in the two largest units: `45s`, `3m 5s` or `2d 4h`.
pub fn duration(duration: Duration) -> String {
    milliseconds(duration.as_secs().saturating_mul(1000))
}

/// The same for a TTL, which may be `250ms` or `1s 500ms`.
pub fn milliseconds(millis: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let mut left = millis;
    let parts = units.into_iter().skip_while(|&(size, _)| millis < size).take(2).filter_map(|(size, unit)| {
        let count = left / size;
        left %= size;
        (count > 0).then(|| format!("{count}{unit}"))
    });
    parts.reduce(|larger, smaller| format!("{larger} {smaller}")).unwrap_or("0s".into())
}

/// `3m 5s ago` or `in 2h`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let age = now.duration_since(time);
    match age.as_secs() {
        0 => "now".into(),
        // Rounded up, so that a delay which was set a moment ago reads as it was given.
        ..0 => format!("in {}", duration(age.unsigned_abs() + Duration::from_millis(999))),
        _ => format!("{} ago", duration(age.unsigned_abs())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_durations_are_short() {
        assert_eq!([0, 1, 1234567].map(|n| count(n, "letter")), ["0 letters", "1 letter", "1,234,567 letters"]);
        let durations = [0, 45, 185, 3601, 187_300].map(|seconds| duration(Duration::from_secs(seconds)));
        assert_eq!(durations, ["0s", "45s", "3m 5s", "1h", "2d 4h"]);
    }

    #[test]
    fn a_ttl_keeps_its_milliseconds() {
        let written = [0, 250, 1500, 60_000, 61_500].map(milliseconds);
        assert_eq!(written, ["0s", "250ms", "1s 500ms", "1m", "1m 1s"]);
    }
}

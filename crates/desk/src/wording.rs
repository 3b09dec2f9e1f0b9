//! Numbers and durations as people read them, alike in the commands and the pages.

use std::fmt::Write;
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

/// In its two largest units: `45s`, `3m 5s` or `2d 4h`.
pub fn duration(duration: Duration) -> String {
    let (mut seconds, mut text) = (duration.as_secs(), String::new());
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    for (size, unit) in units.into_iter().skip_while(|(size, _)| duration.as_secs() < *size).take(2) {
        if seconds >= size {
            write!(text, " {}{unit}", seconds / size).ok();
        }
        seconds %= size;
    }
    if text.is_empty() { "0s".into() } else { text.trim_start().into() }
}

/// `3m 5s ago` or `in 2h`.
pub fn relative(time: Timestamp) -> String {
    let age = Timestamp::now().duration_since(time);
    match (age.as_secs(), duration(age.unsigned_abs())) {
        (0, _) => "now".into(),
        (..0, wait) => format!("in {wait}"),
        (_, age) => format!("{age} ago"),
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
}

//! Other people's text, times and numbers, made fit for a terminal.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use restante_desk::spelling::{self, Time};

use super::note;

/// On one line, with every control character written as an escape.
pub fn line(text: &str) -> Cow<'_, str> {
    escape(text, is_control, |letter| letter.escape_default().to_string())
}

/// Like [`line`], but line breaks and tabs stay.
pub fn block(text: &str) -> String {
    let is_unsafe = |letter| is_control(letter) && !matches!(letter, '\n' | '\t');
    escape(&text.replace("\r\n", "\n"), is_unsafe, |letter| letter.escape_default().to_string()).into_owned()
}

/// The same JSON value, with the control characters that JSON allows in a string escaped too.
pub fn json(json: &str) -> Cow<'_, str> {
    escape(json, |letter| letter > '~' && is_control(letter), |letter| format!("\\u{:04x}", u32::from(letter)))
}

/// It would move the cursor, change the terminal's state or reorder the text around it.
fn is_control(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, is_unsafe: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) { safe += &spell(letter) } else { safe.push(letter) }
    }
    safe.into()
}

/// As one word of a command that can be pasted into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./:@%+=,".contains(letter);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", line(text).replace('\'', r"'\''"))
}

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

/// How long it has been since `time`.
pub fn age(time: Timestamp) -> String {
    duration(Timestamp::now().duration_since(time).try_into().unwrap_or_default())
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

/// In this machine's zone, which it names.
pub fn time(time: Timestamp) -> String {
    spelling::with_zone(&time.to_zoned_datetime(TimeZone::system()))
}

/// Takes a time from a flag, and says how it was understood if it had no zone.
pub fn echoed(flag: &str, time: &Time) -> Timestamp {
    if let Some(echo) = time.echo() {
        note!("{flag} is read as local time: {echo}");
    }
    time.at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_passes_and_other_scripts_do() {
        let text = "заказ\u{1b}[2J\u{9b}\u{202e}\r\n\t注文\r";
        assert_eq!(line(text), r"заказ\u{1b}[2J\u{9b}\u{202e}\r\n\t注文\r");
        assert_eq!(block(text), "заказ\\u{1b}[2J\\u{9b}\\u{202e}\n\t注文\\r");

        let encoded = serde_json::to_string(text).unwrap();
        assert!(!json(&encoded).contains(is_control));
        assert_eq!(serde_json::from_str::<String>(&json(&encoded)).unwrap(), text);
    }

    #[test]
    fn numbers_and_durations_are_short() {
        assert_eq!([0, 1, 1234567].map(|n| count(n, "letter")), ["0 letters", "1 letter", "1,234,567 letters"]);
        let durations = [0, 45, 185, 3601, 187_300].map(|seconds| duration(Duration::from_secs(seconds)));
        assert_eq!(durations, ["0s", "45s", "3m 5s", "1h", "2d 4h"]);
    }
}

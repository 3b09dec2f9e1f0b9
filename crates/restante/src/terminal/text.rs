//! Other people's text, times and numbers, made fit for a terminal.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use restante_analysis::wording::{count, duration, number};
use restante_input::spelling::{self, Time};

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

/// How long it has been since `time`.
pub fn age(time: Timestamp) -> String {
    duration(Timestamp::now().duration_since(time).try_into().unwrap_or_default())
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

pub fn relative(time: Timestamp) -> String {
    restante_analysis::wording::relative(time, Timestamp::now())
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
}

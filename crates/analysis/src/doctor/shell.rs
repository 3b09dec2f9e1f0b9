//! Commands for a POSIX shell, in which no name can be anything but text.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use restante_input::address::RESERVED;
use serde::Serialize;

/// Holds the management API's address with the user's account. A command refuses to run while it is unset.
pub const API_VARIABLE: &str = "BROKER_API";
/// The same for a routing key.
pub const KEY_VARIABLE: &str = "ROUTING_KEY";

/// A terminal would show it as something else, or not at all.
pub fn is_invisible(character: char) -> bool {
    character.is_control() || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{206f}')
}

pub fn word(text: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./:@%+,".contains(character);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// JSON with nothing invisible in it. A string in this form is TOML too.
pub fn json(value: &impl Serialize) -> String {
    let mut shown = String::new();
    for character in serde_json::to_string(value).unwrap_or_default().chars() {
        match is_invisible(character) {
            true => _ = write!(shown, "\\u{:04x}", u32::from(character)),
            false => shown.push(character),
        }
    }
    shown
}

/// A request with no body. `query` is added as it is.
pub fn request(method: &str, path: &[&str], query: &str) -> String {
    let path: Vec<_> = path.iter().map(|segment| utf8_percent_encode(segment, RESERVED).to_string()).collect();
    format!("curl -sS --fail-with-body -X {method} \"${{{API_VARIABLE}:?}}/{}{query}\"", path.join("/"))
}

pub fn send(method: &str, path: &[&str], body: &impl Serialize) -> String {
    format!("{} -H content-type:application/json -d {}", request(method, path, ""), word(&json(body)))
}

/// Deletes the binding with this key and no arguments, of those at `path`.
pub fn delete_binding(path: &[&str], key: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let name =
        if key.is_empty() { "~".into() } else { utf8_percent_encode(key, ESCAPED).to_string().replace("%20", "+") };
    request("DELETE", &[path, &[&name]].concat(), "")
}

/// Deletes all the bindings at `path`. Only the broker knows the name of one that has arguments.
pub fn delete_bindings(path: &[&str]) -> String {
    let names = r#"grep -o '"properties_key":"[^"]*' | cut -d'"' -f4 | sed 's/%/%25/g; s/+/%2B/g'"#;
    let (list, delete) = (request("GET", path, ""), request("DELETE", path, "/$name"));
    format!(r#"(list=$({list}) && for name in $(printf %s "$list" | {names}); do {delete} || exit; done)"#)
}

/// Sends a binding whose key is in [`KEY_VARIABLE`], which may be empty.
pub fn send_key(method: &str, path: &[&str]) -> String {
    let body = format!(r#""{{\"routing_key\":\"${{{KEY_VARIABLE}?}}\"}}""#);
    format!("{} -H content-type:application/json -d {body}", request(method, path, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_every_name_as_it_was() {
        for name in ["", "plain", "two words", "it's", "$HOME `x` \"y\" \\ ! * ~ ;", "заказы", "bell\u{7}\u{202e}\n"]
        {
            let command = format!("printf %s {}", word(&json(&name)));
            let printed = std::process::Command::new("sh").args(["-c", &command]).output().unwrap();
            assert_eq!(serde_json::from_slice::<String>(&printed.stdout).unwrap(), name);
            assert!(!json(&name).contains(is_invisible));
        }
    }
}

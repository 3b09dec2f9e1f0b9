//! The names that are masked with no configuration.

use std::sync::LazyLock;

use regex::bytes::Regex;

const WORDS: &str = "passw(?:or)?d|passphrase|secret|token|authori[sz]ation|api[-_]?key";

fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?i-u){pattern}")).expect("the pattern is a constant")
}

pub fn may_name_a_secret(bytes: &[u8]) -> bool {
    static ANY: LazyLock<Regex> = LazyLock::new(|| compile(WORDS));
    ANY.is_match(bytes)
}

pub fn is_secret(name: &str) -> bool {
    static HARMLESS: LazyLock<Regex> = LazyLock::new(|| compile("secretar|tokeni[sz]er"));
    may_name_a_secret(name.as_bytes()) && may_name_a_secret(&HARMLESS.replace_all(name.as_bytes(), b""))
}

/// Adds the values that a text gives to such names, as in `token=…`, `'password': '…'`, XML and PHP's serialisation.
///
/// A bare `token: …` counts only in a body, because in an error it is mostly a sentence.
pub fn find_assigned(text: &str, is_body: bool, found: &mut Vec<String>) {
    static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| {
        let sign = r#"[\w-]*\\?["'](?:\s*(?::|=>)|;s:\d+:)|[\w-]*\s*=|s?(?<bare>:)"#;
        let value = r#"b?\\?"((?:[^"\\]|\\[^"])*)|b?'((?:[^'\\]|\\.)*)|((?:(?:bearer|basic) )?[^\s&,;<>(){}\[\]"']+)"#;
        compile(&format!(r"(?:{WORDS})(?:(?:{sign})[ \t]*(?:{value})|[\w-]*>([^<]+)</)"))
    });
    if !may_name_a_secret(text.as_bytes()) {
        return;
    }
    for assignment in ASSIGNED.captures_iter(text.as_bytes()).filter(|it| is_body || it.name("bare").is_none()) {
        let values = assignment.iter().skip(2).flatten();
        found.extend(values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()));
    }
}

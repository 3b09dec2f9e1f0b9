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
    // Apart, because a pattern that reads far and then fails would be tried again after each match of another.
    static FORMS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        let sign = r#"[\w-]*\\?["'](?:\s*(?::|=>)|;s:\d+:)|[\w-]*(?:\]|%5d)?\s*=|s?(?<bare>:)"#;
        let value = r#"b?\\?"((?:[^"\\]|\\[^"])*)|b?'((?:[^'\\]|\\.)*)|((?:(?:bearer|basic) )?[^\s&,;<>(){}\[\]"']+)"#;
        let attributes = r#"(?:\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'))*\s*"#;
        let content = r"\s*<!\[CDATA\[((?:\]?[^\]])*)|([^<]+)</";
        let next_attribute = r#"["']\s+value=(?:"([^"<]*)|'([^'<]*))"#;
        [
            compile(&format!(r"(?:{WORDS})(?:{sign})[ \t]*(?:{value})")),
            compile(&format!(r"(?:{WORDS})[\w-]*(?:{attributes}>(?:{content})|{next_attribute})")),
            // A line of YAML, or of a mail's head.
            compile(&format!(r#"(?m)^[ \t]*[\w-]*(?:{WORDS})s?(?<bare>:)[ \t]+([^\s"'][^\r\n]*)"#)),
            // A capital or a digit within it tells credentials from the next word of a sentence.
            compile(r"authori[sz]ation: *(?:bearer|basic) ([\w.~+/=-]+(?-i:[A-Z0-9])[\w.~+/=-]*)"),
        ]
    });
    if !may_name_a_secret(text.as_bytes()) {
        return;
    }
    for assignment in FORMS.iter().flat_map(|form| form.captures_iter(text.as_bytes())) {
        if is_body || assignment.name("bare").is_none() {
            let value = assignment.iter().flatten().last();
            found.extend(value.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()));
        }
    }
}

//! The Perl-style regular expressions that RabbitMQ matches names with.

use fancy_regex::{Regex, RegexBuilder};

/// An expression that needs more steps than this for one name does not match it.
const BACKTRACK_LIMIT: usize = 100_000;
const COMPILED_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Expression(Regex);

impl Expression {
    /// The error says what is wrong with it.
    pub fn new(expression: &str) -> Result<Self, String> {
        let mut builder = RegexBuilder::new(&from_perl(expression));
        builder.backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_BYTES);
        builder.build().map(Self).map_err(|error| error.to_string())
    }

    pub fn is_found_in(&self, name: &str) -> bool {
        self.0.is_match(name).unwrap_or(false)
    }
}

/// The expression that matches just this text.
pub fn literal(text: &str) -> String {
    fancy_regex::escape(text).into()
}

/// Spells out `\w`, `\d` and `\s` as ASCII, which they are on RabbitMQ. Over all of Unicode, `\w{32}` would exceed
/// [`COMPILED_BYTES`]. It also makes a hyphen beside one, as in `[\w-.]`, stand for itself, and escapes what
/// is between `\Q` and `\E`, and a `[`, `&` or `~` inside a class, which means itself in Perl.
fn from_perl(expression: &str) -> String {
    let (mut out, mut characters) = (String::new(), expression.chars());
    let (mut follows_hyphen, mut in_class) = (false, false);
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        let literal_bytes = match character {
            // A named class, such as `[:alpha:]`.
            '[' if in_class && rest.starts_with(':') => rest.find(":]").map(|end| end + 2),
            // A `]` that comes first does not end the class.
            '[' if !in_class => {
                Some(["]", "^]"].iter().find(|start| rest.starts_with(*start)).map_or(0, |it| it.len()))
            }
            _ => None,
        };
        if let Some(length) = literal_bytes {
            out.extend([character].into_iter().chain(rest[..length].chars()));
            (characters, follows_hyphen, in_class) = (rest[length..].chars(), false, true);
            continue;
        }
        in_class &= character != ']';
        if in_class && matches!(character, '[' | '&' | '~') {
            out.push('\\');
        }
        let escaped = if character == '\\' { characters.next() } else { None };
        let class = match escaped {
            Some('Q') => {
                let (quoted, rest) = characters.as_str().split_once(r"\E").unwrap_or((characters.as_str(), ""));
                out.push_str(&literal(quoted));
                (characters, follows_hyphen) = (rest.chars(), false);
                continue;
            }
            Some('w') => Some("[0-9A-Za-z_]"),
            Some('W') => Some("[^0-9A-Za-z_]"),
            Some('d') => Some("[0-9]"),
            Some('D') => Some("[^0-9]"),
            Some('s') => Some(r"[\t-\r ]"),
            Some('S') => Some(r"[^\t-\r ]"),
            _ => None,
        };
        match class {
            Some(class) => {
                if follows_hyphen {
                    out.insert(out.len() - 1, '\\');
                }
                out.push_str(class);
            }
            None => out.extend([character].into_iter().chain(escaped)),
        }
        follows_hyphen = character == '-';
    }
    out
}

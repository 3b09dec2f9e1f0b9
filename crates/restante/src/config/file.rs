//! `restante.toml` as a list of keys, each with its place in the text.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use restante_input::text_file;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problems::Problem;

/// Stands for text that may hold a password.
const HIDDEN: &str = "...";

pub struct ConfigFile {
    pub path: PathBuf,
    text: String,
    /// Every table and every key, however deep. With a syntax error there are none.
    pub entries: Vec<Entry>,
    index: HashMap<String, usize>,
    pub syntax_error: Option<(Range<usize>, String)>,
}

pub struct Entry {
    /// Such as `log`, `log.level`, `rule[0]` or `rule[0].retry.delay`. An item of a list is `desk.vhosts[1]`.
    pub key: String,
    /// The last part of the key, as it is meant. An item has that of its list.
    pub name: String,
    pub key_span: Range<usize>,
    pub value: Value,
    pub value_span: Range<usize>,
}

pub enum Value {
    Text(String),
    /// A number, a boolean or a date.
    Unquoted(String),
    /// With the number of its items.
    List(usize),
    Table,
}

impl ConfigFile {
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = text_file::read(path)?;
        let mut entries = Vec::new();
        let parsed = DeTable::parse(&text).map(|table| flatten(table.get_ref(), "", &mut entries));
        let syntax_error = parsed.err().map(|error| {
            let span = error.span().unwrap_or_default();
            let advice = look_alike(line_at(&text, span.start).1).unwrap_or(error.message());
            (span, advice.into())
        });
        let index = entries.iter().enumerate().map(|(place, entry)| (entry.key.clone(), place)).collect();
        Ok(Self { path: path.into(), text, entries, index, syntax_error })
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.get(*self.index.get(key)?)
    }

    /// An error with the line where `span` starts. A value is shown only if `is_public` says so of its key.
    pub fn point_at(&self, span: Range<usize>, title: &str, advice: &str, is_public: impl Fn(&str) -> bool) -> Problem {
        let (start, line) = line_at(&self.text, span.start);
        let number = self.text[..start].split('\n').count();
        let (safe, hidden) = match self.syntax_error {
            Some(_) => without_secrets(line, is_public),
            None => self.up_to_a_secret(start, line, is_public),
        };
        let shown = format!("{safe}{hidden}");
        let (from, to) = (span.start - start, span.end.saturating_sub(start));
        let marked =
            safe.floor_char_boundary(from)..if to > safe.len() { shown.len() } else { shown.ceil_char_boundary(to) };

        let snippet = Snippet::source(&shown).path(self.path.to_string_lossy()).line_start(number);
        let snippet = snippet.annotation(AnnotationKind::Primary.span(marked).label(advice));
        let full = Renderer::plain().render(&[Level::ERROR.primary_title(title).element(snippet)]);
        Problem { full, brief: format!("{title} at {}:{number} ({advice})", self.path.display()) }
    }

    /// Like [`without_secrets`], for a valid file, where the place of each value is known.
    fn up_to_a_secret<'a>(
        &self,
        start: usize,
        line: &'a str,
        is_public: impl Fn(&str) -> bool,
    ) -> (&'a str, &'static str) {
        let mut values: Vec<(&Entry, &String)> = Vec::new();
        for entry in &self.entries {
            if let Value::Text(text) | Value::Unquoted(text) = &entry.value
                && (entry.value_span.start <= start + line.len() && entry.value_span.end > start)
            {
                values.push((entry, text));
            }
        }
        // An address may have been given as a URL with credentials.
        let secrets = values.iter().filter(|(entry, text)| !is_public(&entry.key) || text.contains('@'));
        if let Some(first) = secrets.map(|(entry, _)| entry.value_span.start.saturating_sub(start)).min() {
            return (&line[..first], HIDDEN);
        }
        let end = values.iter().map(|(entry, _)| entry.value_span.end - start).max().unwrap_or(0).min(line.len());
        let comment = line[end..].find('#').map_or(line.len(), |place| end + place);
        (line[..comment].trim_end(), "")
    }
}

/// The line that holds `offset`, and where it starts.
fn line_at(text: &str, offset: usize) -> (usize, &str) {
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |newline| newline + 1);
    (start, text[start..].lines().next().unwrap_or_default())
}

/// What pasting from a web page leaves behind, and the parser's own message would not explain.
fn look_alike(line: &str) -> Option<&'static str> {
    line.chars().find_map(|letter| match letter {
        '\u{a0}' => Some("this line has a no-break space; type an ordinary one"),
        '“' | '”' | '‘' | '’' => Some("this line has curly quotes; type straight ones"),
        '`' if line.starts_with("```") => Some("this line is from Markdown; remove it"),
        _ => None,
    })
}

/// The parser limits how deep tables and lists can be.
fn flatten(table: &DeTable, prefix: &str, entries: &mut Vec<Entry>) {
    for (name, value) in table {
        // A dot or a bracket inside quotes is part of the name, and must not pass for a table's or a list's.
        let written = name.get_ref().escape_debug().to_string();
        let quoted = written.replace('.', "\\u002E").replace('[', "\\u005B").replace(']', "\\u005D");
        let written = if quoted == written { written } else { format!("\"{quoted}\"") };
        add(format!("{prefix}{written}"), name.get_ref(), name.span(), value, entries);
    }
}

fn add(key: String, name: &str, key_span: Range<usize>, value: &Spanned<DeValue>, entries: &mut Vec<Entry>) {
    let content = match value.get_ref() {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => Value::Unquoted(number.to_string()),
        DeValue::Float(number) => Value::Unquoted(number.to_string()),
        DeValue::Boolean(flag) => Value::Unquoted(flag.to_string()),
        DeValue::Datetime(time) => Value::Unquoted(time.to_string()),
        DeValue::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                add(format!("{key}[{index}]"), name, item.span(), item, entries);
            }
            Value::List(items.len())
        }
        DeValue::Table(inner) => {
            flatten(inner, &format!("{key}."), entries);
            Value::Table
        }
    };
    entries.push(Entry { key, name: name.into(), key_span, value: content, value_span: value.span() });
}

/// The start of `line` that surely holds no password, and what stands for the rest. The line need not be valid, and
/// a password's key may be mistyped, so nothing is shown unless it is known to be harmless.
fn without_secrets(line: &str, is_public: impl FnOnce(&str) -> bool) -> (&str, &'static str) {
    let line = line.split('#').next().unwrap_or_default().trim_end();
    let Some((key, value)) = line.split_once(['=', ':']) else {
        return if line.trim_start().starts_with('[') { (line, "") } else { ("", HIDDEN) };
    };
    if key.trim().contains(char::is_whitespace) {
        return ("", HIDDEN);
    }
    // Another key may follow in an inline table, and an address may have been given as a URL with credentials.
    if is_public(key.trim()) && !value.contains(['=', '@']) {
        return (line, "");
    }
    (&line[..line.len() - value.trim_start().len()], HIDDEN)
}

/// The table that holds a key, which is empty at the top of the file.
pub fn table_of(key: &str) -> &str {
    key.rsplit_once('.').map_or("", |(table, _)| table)
}

pub fn name_of(key: &str) -> &str {
    let name = key.rsplit_once('.').map_or(key, |(_, name)| name);
    name.split_once('[').map_or(name, |(name, _)| name)
}

/// As the manual names a key: `rule.retry.delay` for `rule[0].retry.delay`.
pub fn without_indexes(key: &str) -> String {
    key.split('.').map(name_of).collect::<Vec<_>>().join(".")
}

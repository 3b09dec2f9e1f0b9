//! `restante.toml` as a list of keys, each with its place in the text.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml::de::{DeTable, DeValue};

use crate::text_file;

/// Stands for text that may hold a password.
const HIDDEN: &str = "...";

pub struct ConfigFile {
    pub path: PathBuf,
    text: String,
    /// Sections, and the keys directly in them. With a syntax error there are none.
    pub entries: Vec<Entry>,
    pub syntax_error: Option<(Range<usize>, String)>,
}

pub struct Entry {
    /// `section` or `section.name`.
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Value,
    pub value_span: Range<usize>,
}

pub enum Value {
    Text(String),
    /// A number, a boolean or a date.
    Unquoted(String),
    List,
    Section,
}

impl ConfigFile {
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = text_file::read(path)?.replace("\r\n", "\n").replace('\r', "\n");
        let mut entries = Vec::new();
        let parsed = DeTable::parse(&text).map(|table| flatten(table.get_ref(), None, &mut entries));
        let syntax_error = parsed.err().map(|error| {
            let span = error.span().unwrap_or_default();
            let advice = look_alike(line_at(&text, span.start).1).unwrap_or(error.message());
            (span, advice.into())
        });
        Ok(Self { path: path.into(), text, entries, syntax_error })
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// An error with the line where `span` starts. Its value is shown only if `is_public` says so of its key.
    pub fn point_at(
        &self,
        span: Range<usize>,
        title: &str,
        advice: &str,
        is_public: impl FnOnce(&str) -> bool,
    ) -> String {
        let (start, line) = line_at(&self.text, span.start);
        let number = self.text[..start].split('\n').count();
        let (safe, hidden) = without_secrets(line, is_public);
        let shown = format!("{safe}{hidden}");
        let (from, to) = (span.start - start, span.end.saturating_sub(start));
        let marked =
            safe.floor_char_boundary(from)..if to > safe.len() { shown.len() } else { shown.ceil_char_boundary(to) };

        let snippet = Snippet::source(&shown).path(self.path.to_string_lossy()).line_start(number);
        let snippet = snippet.annotation(AnnotationKind::Primary.span(marked).label(advice));
        Renderer::plain().render(&[Level::ERROR.primary_title(title).element(snippet)])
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
        _ => None,
    })
}

fn flatten(table: &DeTable, section: Option<&str>, entries: &mut Vec<Entry>) {
    for (name, value) in table {
        // A dot inside quotes is part of the name, and must not pass for a section's.
        let written = name.get_ref().escape_debug().to_string();
        let written = if written.contains('.') { format!("\"{}\"", written.replace('.', "\\u002E")) } else { written };
        let key = section.map_or_else(|| written.clone(), |section| format!("{section}.{written}"));
        let content = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => Value::Unquoted(number.to_string()),
            DeValue::Float(number) => Value::Unquoted(number.to_string()),
            DeValue::Boolean(flag) => Value::Unquoted(flag.to_string()),
            DeValue::Datetime(time) => Value::Unquoted(time.to_string()),
            DeValue::Array(_) => Value::List,
            DeValue::Table(_) => Value::Section,
        };
        if let (DeValue::Table(inner), None) = (value.get_ref(), section) {
            flatten(inner, Some(&key), entries);
        }
        entries.push(Entry { key, key_span: name.span(), value: content, value_span: value.span() });
    }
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

pub fn section_of(key: &str) -> &str {
    key.split_once('.').map_or(key, |(section, _)| section)
}

pub fn name_of(key: &str) -> &str {
    key.rsplit_once('.').map_or(key, |(_, name)| name)
}

//! How one message differs from another, line by line.

use std::time::Duration;

use askama::Template;
use askama::filters::HtmlSafe;
use restante_analysis::message::{BodyFormat, show_body, show_body_as, show_headers};
use restante_desk::Message;
use similar::{ChangeTag, TextDiff};

use super::text::Sentence;

/// Of each side, once it is laid out.
const COMPARED_BYTES: usize = 4 << 20;
const CONTEXT_LINES: usize = 3;
const LINES: usize = 500;
const LINE_CHARACTERS: usize = 2000;
/// After this the comparison settles for a longer answer.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Template)]
#[template(path = "parts/diff.html")]
pub struct Diff {
    /// Of the body and of the headers, if they differ.
    parts: Vec<(&'static str, Vec<Line>)>,
}

#[derive(Debug, PartialEq)]
enum Line {
    Same(String),
    Removed(String),
    Added(String),
    Gap,
}

impl HtmlSafe for Diff {}

impl Diff {
    pub fn between(old: &Message, new: &Message) -> Self {
        let headers = |message| {
            let line = |header: restante_analysis::message::ShownHeader| {
                format!("{} ({}): {}\n", header.name, header.kind, header.text.replace('\n', "\\n"))
            };
            // An edit moves a header to the end, which is no news.
            let mut lines: Vec<_> = show_headers(message).into_iter().map(line).collect();
            lines.sort();
            lines.concat()
        };
        let mut parts = Vec::from_iter((old.body != new.body).then(|| ("Body", bodies(&old.body, &new.body))));
        parts.extend(Some(("Headers", lines(&headers(old), &headers(new), 0))).filter(|(_, lines)| !lines.is_empty()));
        Self { parts }
    }
}

/// JSON is compared in its indented form, for it often comes as one long line.
fn bodies(old: &[u8], new: &[u8]) -> Vec<Line> {
    let [mut before, mut after] = [old, new].map(|body| show_body(body, COMPARED_BYTES));
    if before.format != after.format || before.text == after.text {
        [before, after] = [old, new].map(|body| show_body_as(body, BodyFormat::Text, COMPARED_BYTES));
    }
    lines(&before.text, &after.text, CONTEXT_LINES)
}

fn lines(old: &str, new: &str, context: usize) -> Vec<Line> {
    let (diff, mut lines) = (TextDiff::configure().timeout(PATIENCE).diff_lines(old, new), Vec::new());
    for group in diff.grouped_ops(context) {
        lines.extend((context > 0 && !lines.is_empty()).then_some(Line::Gap));
        for change in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
            if lines.len() >= LINES {
                lines.push(Line::Gap);
                return lines;
            }
            let text = change.value().trim_end_matches('\n').cut(LINE_CHARACTERS);
            lines.push(match change.tag() {
                ChangeTag::Equal => Line::Same(text),
                ChangeTag::Delete => Line::Removed(text),
                ChangeTag::Insert => Line::Added(text),
            });
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_on_one_line_is_compared_field_by_field() {
        let lines = bodies(br#"{"order":7,"total":"9,90"}"#, br#"{"order":7,"total":9.90}"#);
        let changed: Vec<_> = lines.into_iter().filter(|line| !matches!(line, Line::Same(_))).collect();
        assert_eq!(changed, [Line::Removed(r#"  "total": "9,90""#.into()), Line::Added(r#"  "total": 9.90"#.into())]);
    }

    #[test]
    fn a_change_of_layout_alone_is_shown_too() {
        assert_eq!(bodies(b"[1,2]", b"[1, 2]"), [Line::Removed("[1,2]".into()), Line::Added("[1, 2]".into())]);
    }
}

//! A message's properties, headers and body, for people.

use restante_amqp::Message;
use restante_analysis::message::{DecodedView, MessageView, show_body, show_headers};

use crate::terminal::{self, bold, dim, say, text};

const SHOWN_BYTES: usize = 64 << 10;
/// A header that holds a stack trace would bury the others, and the trace is shown by itself.
const HEADER_LETTERS: usize = 400;

/// `flag` is the one that prints all of a long body.
pub fn print_message(
    view: &MessageView,
    message: &Message,
    decoded: Option<&DecodedView>,
    flag: &str,
) -> anyhow::Result<()> {
    print_properties(view)?;
    print_headers(message);
    let body = show_body(&DecodedView::readable(decoded, &message.body), SHOWN_BYTES);
    let heading = format!("Body ({}, {})", text::count(message.body.len() as u64, "byte"), body.format.as_str());
    let note = decoded.map(|decoded| format!("{}\n", dim(text::line(&decoded.note())))).unwrap_or_default();
    section(&heading, &(note + &text::block(&body.text)));
    if body.is_cut {
        say!("  {}", dim(format!("… cut short here; {flag} prints all of it")));
    }
    Ok(())
}

/// Those that it has, by their names in JSON.
pub fn properties(view: &MessageView) -> anyhow::Result<Vec<(String, String)>> {
    let all: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(&view.properties)?)?;
    let plain = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    Ok(all.into_iter().map(|(name, value)| (name, plain(value))).collect())
}

fn print_properties(view: &MessageView) -> anyhow::Result<()> {
    let properties = properties(view)?;
    if !properties.is_empty() {
        say!("\n{}", bold("Properties"));
        terminal::fields(properties.iter().map(|(name, value)| (name.as_str(), value.clone())));
    }
    Ok(())
}

fn print_headers(message: &Message) {
    let headers = show_headers(message);
    if !headers.is_empty() {
        say!("\n{}", bold("Headers"));
        terminal::fields(headers.iter().map(|header| {
            let line = header.text.lines().next().unwrap_or_default();
            let shown: String = line.chars().take(HEADER_LETTERS).collect();
            let cut = if shown.len() < header.text.trim_end_matches('\n').len() { " …" } else { "" };
            (header.name.as_str(), format!("{:<9} {shown}{cut}", header.kind))
        }));
    }
}

/// Indented, so that no line of a message can pass for a heading.
pub fn section(heading: &str, safe_text: &str) {
    let lines: String = safe_text.lines().map(|line| format!("\n  {line}")).collect();
    say!("\n{}{lines}", bold(heading));
}

//! `restante letters show`.

use std::io::IsTerminal;

use anyhow::Context;
use restante_amqp::Message;
use restante_desk::portable::{MessageView, escaped, show_body, show_headers};
use restante_desk::{Event, Letter, LetterDetail, State};

use crate::commands::Global;
use crate::commands::client::segment;
use crate::commands::terminal::{self, bold, dim, say, text};
use crate::units;

const SHOWN_BYTES: usize = 64 << 10;
/// A header that holds a stack trace would bury the others, and the trace is shown by itself.
const HEADER_LETTERS: usize = 400;

#[derive(clap::Args)]
pub struct Show {
    #[arg(value_parser = units::name)]
    id: String,
    /// Print only the body: its exact bytes, unless that is to a terminal
    #[arg(long)]
    body: bool,
    /// Show the message as it was before its first edit
    #[arg(long)]
    original: bool,
}

impl Show {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let detail: LetterDetail = global.client()?.get(&format!("letters/{}", segment(&self.id)), &()).await?;
        if global.json && !self.body {
            return terminal::json_lines([detail]);
        }
        let LetterDetail { letter, message, original, stack_trace, history, .. } = detail;
        let view = original.filter(|_| self.original).unwrap_or(message);
        let message = Message::try_from(view.clone()).context("cannot read the letter's message")?;
        if self.body {
            match std::io::stdout().is_terminal() {
                true => say!("{}", escaped(&message.body)),
                false => terminal::write(&message.body),
            }
            return Ok(());
        }

        say!("{}", bold(format!("Letter {}", letter.id)));
        terminal::fields(facts(&letter));
        section("Error", &text::block(letter.error.as_deref().unwrap_or("none: the message carries no error text")));
        if let Some(trace) = stack_trace {
            section("Stack trace", &text::block(&trace));
        }
        print_message(&view, &message, "--body")?;
        print_history(&letter, &history);
        Ok(())
    }
}

fn facts(letter: &Letter) -> Vec<(&'static str, String)> {
    let queue = letter.queue.as_deref().unwrap_or("unknown: the message does not say");
    let exchange = letter.exchange.as_deref().map(|name| if name.is_empty() { "(default)" } else { name });
    let is_for_a_person = letter.state == State::Review;
    let facts = [
        ("State", Some(format!("{}, for {}", letter.state, text::age(letter.changed_at)))),
        ("Not sent", letter.problem.clone().filter(|_| is_for_a_person)),
        ("Queue", Some(queue.into())),
        ("Reason", Some(letter.reason.to_string())),
        ("Unrouted", letter.unrouted.clone()),
        ("Cause", Some(format!("{} (id {})", letter.cause, letter.cause_id))),
        ("Retries", Some(letter.attempts.to_string())),
        ("Replays", (letter.replays > 0).then(|| letter.replays.to_string())),
        ("Vhost", Some(letter.vhost.clone())),
        ("Exchange", exchange.map(String::from)),
        ("Routing key", Some(letter.routing_key.clone())),
        ("Taken from", Some(letter.taken_from.clone())),
        ("Framework", letter.framework.clone()),
        ("Edited", letter.edited.then(|| "yes; --original shows the message as it was".into())),
        ("May repeat", letter.repeat_of.map(|other| format!("letter {other}, taken before a crash"))),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// `flag` is the one that prints all of a long body.
pub fn print_message(view: &MessageView, message: &Message, flag: &str) -> anyhow::Result<()> {
    print_properties(view)?;
    print_headers(message);
    let body = show_body(&message.body, SHOWN_BYTES);
    let heading = format!("Body ({}, {})", text::count(message.body.len() as u64, "byte"), body.format.as_str());
    section(&heading, &text::block(&body.text));
    if body.is_cut {
        say!("  {}", dim(format!("… cut short here; {flag} prints all of it")));
    }
    Ok(())
}

fn print_properties(view: &MessageView) -> anyhow::Result<()> {
    let properties: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(&view.properties)?)?;
    if !properties.is_empty() {
        say!("\n{}", bold("Properties"));
        let plain = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        terminal::fields(properties.iter().map(|(name, value)| (name.as_str(), plain(value))));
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

fn print_history(letter: &Letter, history: &[Event]) {
    let past = history.iter().map(|event| (event.time, event.what.to_string()));
    let next = letter.due.map(|due| (due, format!("will be sent ({})", text::relative(due))));
    let lines = past.chain(next).map(|(time, what)| format!("{}  {}", dim(text::time(time)), text::line(&what)));
    section("History", &lines.collect::<Vec<_>>().join("\n"));
}

/// Indented, so that no line of a message can pass for a heading.
fn section(heading: &str, safe_text: &str) {
    let lines: String = safe_text.lines().map(|line| format!("\n  {line}")).collect();
    say!("\n{}{lines}", bold(heading));
}

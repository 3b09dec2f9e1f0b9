//! `restante letters show`.

use std::io::IsTerminal;

use anyhow::Context;
use restante_amqp::Message;
use restante_analysis::field::Link;
use restante_analysis::json::Json;
use restante_analysis::message::{DecodedView, escaped, show_body};
use restante_desk::{Event, Letter, LetterDetail, State};

use crate::commands::Global;
use crate::commands::client::segment;
use crate::commands::message::{print_message, section};
use crate::terminal::{self, bold, dim, note, say, text};
use crate::values;

#[derive(clap::Args)]
pub struct Command {
    /// Its id, as `letters list` gives it
    #[arg(value_parser = values::name)]
    id: String,
    /// Print only the body: its exact bytes, unless that is to a terminal
    #[arg(long)]
    body: bool,
    /// Print only the body, as people read it: unpacked, and as JSON if it is MessagePack, CBOR or Protobuf
    #[arg(long, conflicts_with = "body")]
    decoded: bool,
    /// Show the message as it was before its first edit
    #[arg(long)]
    original: bool,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let detail: LetterDetail = global.client()?.get(&format!("letters/{}", segment(&self.id)), &()).await?;
        if global.json && !self.body && !self.decoded {
            return terminal::json_lines([detail]);
        }
        let LetterDetail { letter, message, decoded, original, original_decoded, stack_trace, links, history, .. } =
            detail;
        let original = original.filter(|_| self.original).map(|original| (original, original_decoded));
        let (view, decoded) = original.unwrap_or((message, decoded));
        let message = Message::try_from(view.clone()).context("cannot read the letter's message")?;
        if self.body || self.decoded {
            if letter.damaged {
                note!("warning: letter {} is damaged, so this may not be the body that was published", letter.id);
            }
            let decoded = decoded.filter(|_| self.decoded);
            if let Some(decoded) = decoded.as_ref().filter(|decoded| decoded.problem.is_some()) {
                note!("warning: {}", text::line(&decoded.note()));
            }
            let body = DecodedView::readable(decoded.as_ref(), &message.body);
            match std::io::stdout().is_terminal() {
                true if self.decoded && Json::parse(&body).is_ok() => say!("{}", show_body(&body, usize::MAX).text),
                true => say!("{}", escaped(&body)),
                false => terminal::write(&body),
            }
            return Ok(());
        }

        say!("{}", bold(format!("Letter {}", letter.id)));
        print_facts(&letter);
        if !links.is_empty() {
            say!("\n{}", bold("Links"));
            terminal::fields(links.iter().map(|Link { name, url }| (name.as_str(), url.clone())));
        }
        section("Error", &text::block(letter.error.as_deref().unwrap_or("none: the message carries no error text")));
        if let Some(trace) = stack_trace {
            section("Stack trace", &text::block(&trace));
        }
        print_message(&view, &message, decoded.as_ref(), if decoded.is_some() { "--decoded" } else { "--body" })?;
        print_history(&letter, &history);
        Ok(())
    }
}

fn print_facts(letter: &Letter) {
    let queue = letter.queue.as_deref().unwrap_or("unknown: the message does not say");
    let exchange = letter.exchange.as_deref().map(|name| if name.is_empty() { "(default)" } else { name });
    let is_for_a_person = letter.state == State::Review;
    terminal::known_fields([
        ("State", Some(format!("{}, for {}", letter.state, text::age(letter.changed_at)))),
        ("Not sent", letter.problem.clone().filter(|_| is_for_a_person || letter.damaged)),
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
    ]);
}

fn print_history(letter: &Letter, history: &[Event]) {
    let past = history.iter().map(|event| (event.time, event.what.to_string()));
    let next = letter.due.map(|due| (due, format!("will be sent ({})", text::relative(due))));
    let lines = past.chain(next).map(|(time, what)| format!("{}  {}", dim(text::time(time)), text::line(&what)));
    section("History", &lines.collect::<Vec<_>>().join("\n"));
}

//! `restante scheduled`.

use clap::{Args, Subcommand};
use restante_amqp::Message;
use restante_desk::Page;
use restante_desk::service::schedules::{ID_PREFIX, NamedMessages, ScheduledDetail, ScheduledMessage};
use restante_input::spelling::{self, Time};
use serde_json::{Value, json};

use super::Global;
use super::client::segment;
use super::listing::{Listing, note_more};
use super::message::print_message;
use crate::terminal::{self, Table, bold, say, text};
use crate::values;

#[derive(Subcommand)]
pub enum Command {
    /// List the messages that wait, the next one first
    #[command(after_help = "Example:\n  restante scheduled list --exchange reminders --due-before 'in 1h'")]
    List(List),
    /// Show a message with its headers and body
    #[command(after_help = "Example:\n  restante scheduled show sch_4711")]
    Show {
        /// Its id, as `scheduled list` gives it
        id: String,
    },
    /// Delete a message before its time
    #[command(after_help = "Examples:\n  restante scheduled cancel sch_4711\n  restante scheduled cancel reminder-17")]
    Cancel(Which),
    /// Give a message another time
    #[command(after_help = "Examples:\n  restante scheduled move sch_4711 --at 'tomorrow 09:00'\n  \
        restante scheduled move reminder-17 --at now")]
    Move {
        #[command(flatten)]
        which: Which,
        /// The new time, such as 2026-01-31T09:30:00Z or "in 2h". One that has passed means now
        #[arg(long, value_name = "TIME", value_parser = spelling::time)]
        at: Time,
    },
}

#[derive(Args)]
pub struct List {
    /// Only in this virtual host
    #[arg(long)]
    vhost: Option<String>,
    /// Only those that wait for this exchange
    #[arg(long)]
    exchange: Option<String>,
    /// Only those that this queue holds
    #[arg(long, conflicts_with = "exchange")]
    queue: Option<String>,
    /// Only those with this message_id
    #[arg(long)]
    message_id: Option<String>,
    /// Only those with this text in the body, the headers or the routing key, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those that are due at or after this time
    #[arg(long, value_name = "TIME", value_parser = spelling::time)]
    due_from: Option<Time>,
    /// Only those that are due before this time
    #[arg(long, value_name = "TIME", value_parser = spelling::time)]
    due_before: Option<Time>,
    /// At most this many [default: 50, or all with --json]
    #[arg(long, value_name = "N", value_parser = values::limit)]
    limit: Option<u64>,
}

#[derive(Args)]
pub struct Which {
    /// Its id, which starts with sch_, or else its message_id
    #[arg(required_unless_present = "message_id")]
    id: Option<String>,
    /// Its message_id, whatever that starts with
    #[arg(long, conflicts_with = "id")]
    message_id: Option<String>,
    /// Look for the message_id only in this virtual host
    #[arg(long)]
    vhost: Option<String>,
    /// Look for the message_id only among those that wait for this exchange
    #[arg(long)]
    exchange: Option<String>,
    /// If several have the message_id, take all of them
    #[arg(long)]
    all: bool,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::List(list) => list.run(global).await,
            Self::Show { id } => show(global, &id).await,
            Self::Cancel(which) => which.change(global, "cancel", json!({}), "Cancelled", "it was due").await,
            Self::Move { which, at } => {
                which.change(global, "move", json!({ "at": text::echoed("--at", &at) }), "Moved", "it is now due").await
            }
        }
    }
}

impl List {
    async fn run(self, global: &Global) -> anyhow::Result<()> {
        let Self { vhost, exchange, queue, message_id, search, due_from, due_before, limit } = self;
        let time = |flag, time: Option<Time>| time.map(|time| text::echoed(flag, &time).to_string());
        let flags = [
            ("vhost", vhost),
            ("exchange", exchange),
            ("queue", queue),
            ("message_id", message_id),
            ("search", search),
            ("due_from", time("--due-from", due_from)),
            ("due_before", time("--due-before", due_before)),
        ];
        let query: Vec<_> = flags.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let listing = Listing { client: &global.client()?, path: "scheduled", query: &query, limit };
        if global.json {
            return listing.print_json::<ScheduledMessage>().await;
        }
        let (messages, has_more) = listing.start().await?;
        if messages.is_empty() {
            say!("No scheduled message {}.", if query.is_empty() { "is waiting" } else { "matches" });
            terminal::hint(&format!("`{}` shows the exchanges that can delay one.", global.command("delay list")));
            return Ok(());
        }
        print_table(&messages);
        if has_more {
            note_more();
        }
        Ok(())
    }
}

fn print_table(messages: &[ScheduledMessage]) {
    let has_vhosts = messages.windows(2).any(|pair| pair[0].vhost != pair[1].vhost);
    let table = Table::new(&["ID", "DUE", "WHEN", "WAITS FOR", "ROUTING KEY", "MESSAGE ID"]);
    let mut table = table.one_line_a_row().dispensable(&["DUE", "ROUTING KEY"]);
    for message in messages {
        let holder = if has_vhosts { format!("{} in '{}'", message.holder(), message.vhost) } else { message.holder() };
        let (due, when) = (text::time(message.due), text::relative(message.due));
        table.row([
            &message.id,
            &due,
            &when,
            &holder,
            &message.routing_key,
            message.message_id.as_deref().unwrap_or("-"),
        ]);
    }
    table.print();
}

async fn show(global: &Global, id: &str) -> anyhow::Result<()> {
    let detail: ScheduledDetail = global.client()?.get(&format!("scheduled/{}", segment(id)), &()).await?;
    if global.json {
        return terminal::json_lines([detail]);
    }
    let ScheduledDetail { scheduled, message, decoded } = detail;
    say!("{}", bold(format!("Scheduled message {}", scheduled.id)));
    let why = if scheduled.retry { ", to be retried" } else { "" };
    terminal::fields([
        ("Due", format!("{} ({}){why}", text::time(scheduled.due), text::relative(scheduled.due))),
        ("Waits for", scheduled.holder()),
        ("Vhost", scheduled.vhost),
        ("Routing key", scheduled.routing_key),
    ]);
    print_message(&message, &Message::try_from(message.clone())?, decoded.as_ref(), "--json")
}

impl Which {
    async fn change(self, global: &Global, verb: &str, mut body: Value, done: &str, due: &str) -> anyhow::Result<()> {
        let (Self { id, message_id, vhost, exchange, all }, client) = (self, global.client()?);
        let changed: Vec<ScheduledMessage> = match id {
            Some(id) if id.trim().to_ascii_lowercase().starts_with(ID_PREFIX) => {
                vec![client.post(&format!("scheduled/{}/{verb}", segment(id.trim())), &body).await?]
            }
            id => {
                let named = NamedMessages { message_id: id.or(message_id).unwrap_or_default(), vhost, exchange, all };
                for (name, value) in serde_json::to_value(named)?.as_object().into_iter().flatten() {
                    body[name] = value.clone();
                }
                client.post::<Page<_>>(&format!("scheduled/{verb}"), &body).await?.items
            }
        };
        if global.json {
            return terminal::json_lines(changed);
        }
        for message in changed {
            let (holder, time, when) = (message.holder(), text::time(message.due), text::relative(message.due));
            say!("{done} {} for {}; {due} {time} ({when}).", message.id, text::line(&holder));
        }
        Ok(())
    }
}

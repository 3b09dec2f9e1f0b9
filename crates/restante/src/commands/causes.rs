//! `restante causes`.

use std::cmp::Reverse;
use std::time::Duration;

use restante_desk::{CauseDetail, CauseStatus, CauseSummary, Letter, MergeRequest, MuteRequest, NoteRequest};
use restante_input::spelling;

use super::Global;
use super::client::{Client, segment};
use super::listing::Listing;
use crate::terminal::{self, Table, bold, say, text};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every cause with its status and note, the largest first
    #[command(after_help = "Example:\n  restante causes list --status regressed")]
    List {
        /// Only those that are open, muted, fixed or regressed
        #[arg(long)]
        status: Option<CauseStatus>,
    },
    /// Show a cause with its first and last letter and its history
    #[command(after_help = "Example:\n  restante causes show 3")]
    Show(Which),
    /// Replace a cause's note
    #[command(after_help = "Example:\n  restante causes note 3 'Waits for the release of payments'")]
    Note {
        #[command(flatten)]
        which: Which,
        /// An empty one removes the note
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Keep a cause out of every alert. Its letters are still stored and counted
    #[command(after_help = "Example:\n  restante causes mute 3 --for 2h")]
    Mute {
        #[command(flatten)]
        which: Which,
        /// For this long [default: until an hour brings ten times the letters of its busiest hour so far]
        #[arg(long = "for", value_name = "DURATION", value_parser = values::period)]
        period: Option<Duration>,
    },
    /// Mark a cause as fixed. The next letter that dies of it makes it regressed, and sends a notice
    #[command(after_help = "Example:\n  restante causes fixed 3")]
    Fixed(Which),
    /// Make a muted, fixed or regressed cause open
    #[command(after_help = "Example:\n  restante causes reopen 3")]
    Reopen(Which),
    /// Merge causes of one queue and reason into the first, for good. They take its text and status
    #[command(after_help = "Example:\n  restante causes merge 3 7 8")]
    Merge {
        #[command(flatten)]
        which: Which,
        /// The causes that join it
        #[arg(required = true, value_name = "ID", value_parser = values::name)]
        others: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Which {
    /// Its number, as `causes list` gives it
    #[arg(value_parser = values::name)]
    id: String,
}

impl Which {
    fn path(&self, action: &str) -> String {
        format!("causes/{}{action}", segment(&self.id))
    }
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let (client, is_shown_in_full) = (global.client()?, matches!(self, Self::Show(_)));
        let cause: CauseDetail = match self {
            Self::List { status } => return list(&client, status, global).await,
            Self::Show(which) => client.get(&which.path(""), &()).await?,
            Self::Note { which, text } => client.post(&which.path("/note"), &NoteRequest { note: text }).await?,
            Self::Mute { which, period } => {
                client.post(&which.path("/mute"), &MuteRequest { period: period.map(spelling::spelled) }).await?
            }
            Self::Fixed(which) => client.post(&which.path("/fixed"), &()).await?,
            Self::Reopen(which) => client.post(&which.path("/reopen"), &()).await?,
            Self::Merge { which, others } => {
                client.post(&which.path("/merge"), &MergeRequest { causes: others }).await?
            }
        };
        if global.json {
            return terminal::json_lines([cause]);
        }
        show(&cause.summary);
        if is_shown_in_full {
            show_past(&cause);
        }
        Ok(())
    }
}

async fn list(client: &Client, status: Option<CauseStatus>, global: &Global) -> anyhow::Result<()> {
    let query = Vec::from_iter(status.map(|status| ("status", status.to_string())));
    let (mut causes, _) = Listing { client, path: "causes", query: &query, limit: Some(u64::MAX) }.start().await?;
    causes.sort_by_key(|cause: &CauseSummary| Reverse(cause.group.count));
    if global.json {
        return terminal::json_lines(causes);
    }
    let headings = ["ID", "STATUS", "LETTERS", "LAST DIED", "CAUSE", "NOTE"];
    let mut table = Table::new(&headings).one_line_a_row().dispensable(&["LAST DIED"]);
    for CauseSummary { id, group, .. } in &causes {
        let (count, died) = (text::number(group.count), text::relative(group.last_seen));
        table.row([id, group.status.as_str(), &count, &died, &group.cause, group.note.as_deref().unwrap_or_default()]);
    }
    match causes.is_empty() {
        true => say!("There are no such causes."),
        false => table.print(),
    }
    Ok(())
}

fn show(CauseSummary { id, group, muted_until, muted_below, .. }: &CauseSummary) {
    say!("{}", bold(format!("Cause {id} is {}", group.status)));
    let growth = muted_below.map(|limit| format!("an hour brings {}", text::count(limit, "letter")));
    terminal::known_fields([
        ("Cause", Some(group.cause.clone())),
        ("Muted until", muted_until.map(text::time).or(growth)),
        ("Open letters", Some(text::number(group.count))),
        ("Note", group.note.clone()),
    ]);
}

fn show_past(CauseDetail { summary: CauseSummary { group, .. }, first_letter, last_letter, history }: &CauseDetail) {
    let letter =
        |letter: &Option<Letter>| letter.as_ref().map(|it| format!("{}, died {}", it.id, text::time(it.died_at)));
    terminal::known_fields([
        ("Virtual host", Some(group.vhost.clone())),
        ("Grouped by", Some(group.made_by.to_string())),
        ("First seen", Some(text::time(group.first_seen))),
        ("First letter", letter(first_letter)),
        ("Last letter", letter(last_letter)),
    ]);
    if !history.is_empty() {
        say!("");
        let mut table = Table::new(&["TIME", "USER", "ACTION", "DETAIL"]);
        history
            .iter()
            .for_each(|event| table.row([&text::time(event.time), &event.user, &event.action, &event.detail]));
        table.print();
    }
}

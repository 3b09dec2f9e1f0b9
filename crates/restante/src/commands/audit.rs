//! `restante audit`.

use restante_desk::{AuditEntry, AuditFilter};

use super::Global;
use super::bound::Bound;
use super::listing::{Listing, note_more};
use crate::terminal::{Table, say, text};
use crate::values;

#[derive(clap::Args)]
pub struct Command {
    /// Only those of this user, as the trail names them
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    user: Option<String>,
    /// Only this action, such as replay, export or read
    #[arg(long, value_parser = values::name)]
    action: Option<String>,
    /// Only in this virtual host
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    vhost: Option<String>,
    /// Only about this queue: a name, or a pattern with * and ?
    #[arg(long, value_name = "GLOB", value_parser = values::name)]
    queue: Option<String>,
    /// From this time on, or within this duration
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = Bound::parse)]
    since: Option<Bound>,
    /// Before this time, or longer ago than this duration
    #[arg(long, alias = "older-than", value_name = "TIME", allow_hyphen_values = true, value_parser = Bound::parse)]
    until: Option<Bound>,
    /// At most this many
    #[arg(long, value_name = "N", value_parser = values::limit)]
    limit: Option<u64>,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let Self { user, action, vhost, queue, since, until, limit } = self;
        let (since, until) = (since.map(|bound| bound.spell("--since")), until.map(|bound| bound.spell("--until")));
        let query = AuditFilter { user, action, vhost, queue, since, until }.pairs();
        let listing = Listing { client: &global.client()?, path: "audit", query: &query, limit };
        if global.json {
            return listing.print_json::<AuditEntry>().await;
        }
        let (entries, has_more) = listing.start::<AuditEntry>().await?;
        if entries.is_empty() {
            say!("{}", if query.is_empty() { "Nothing has been changed yet." } else { "No entry matches." });
            return Ok(());
        }
        let mut table = Table::new(&["TIME", "USER", "ACTION", "COUNT", "WHERE", "SUBJECT"]);
        for AuditEntry { time, user, action, count, subject, places, .. } in entries {
            let place = match places.as_slice() {
                [first, others @ ..] if others.len() > 1 => format!("{first} and {} more", others.len()),
                few => Vec::from_iter(few.iter().map(ToString::to_string)).join(", "),
            };
            table.row([text::time(time), user, action, text::number(count), place, subject]);
        }
        table.print();
        if has_more {
            note_more();
        }
        Ok(())
    }
}

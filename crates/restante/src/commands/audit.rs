//! `restante audit`.

use restante_desk::AuditEntry;

use super::Global;
use super::listing::{Listing, note_more};
use crate::terminal::{Table, say, text};
use crate::values;

#[derive(clap::Args)]
pub struct Command {
    /// At most this many
    #[arg(long, value_name = "N", value_parser = values::limit)]
    limit: Option<u64>,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let listing = Listing { client: &global.client()?, path: "audit", query: &[], limit: self.limit };
        if global.json {
            return listing.print_json::<AuditEntry>().await;
        }
        let (entries, has_more) = listing.start::<AuditEntry>().await?;
        if entries.is_empty() {
            say!("Nothing has been changed yet.");
            return Ok(());
        }
        let mut table = Table::new(&["TIME", "USER", "ACTION", "COUNT", "SUBJECT"]);
        for AuditEntry { time, user, action, count, subject, .. } in entries {
            table.row([text::time(time), user, action, text::number(count), subject]);
        }
        table.print();
        if has_more {
            note_more();
        }
        Ok(())
    }
}

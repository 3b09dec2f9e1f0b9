//! Long lists: all of one as JSON Lines, or its start for a table.

use restante_desk::{Page, Paging};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::client::Client;
use crate::terminal::{self, note};

/// What a table shows without `--limit`.
const TABLE_ROWS: u64 = 50;

pub struct Listing<'a> {
    pub client: &'a Client,
    pub path: &'a str,
    pub query: &'a [(&'static str, String)],
    pub limit: Option<u64>,
}

impl Listing<'_> {
    /// Page by page, so that a list of any length needs little memory.
    pub async fn print_json<T: DeserializeOwned + Serialize>(&self) -> anyhow::Result<()> {
        self.read(self.limit.unwrap_or(u64::MAX), |rows: Vec<T>| terminal::json_lines(rows)).await.map(drop)
    }

    /// The rows of a table, and whether there are more.
    pub async fn start<T: DeserializeOwned>(&self) -> anyhow::Result<(Vec<T>, bool)> {
        let mut all = Vec::new();
        let gather = |rows| {
            all.extend(rows);
            Ok(())
        };
        let has_more = self.read(self.limit.unwrap_or(TABLE_ROWS), gather).await?;
        Ok((all, has_more))
    }

    async fn read<T: DeserializeOwned>(
        &self,
        mut wanted: u64,
        mut take: impl FnMut(Vec<T>) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let mut after = None;
        loop {
            let paging = Paging { after, limit: Paging::all().limit.min(Some(wanted)) };
            let request = self.client.request(reqwest::Method::GET, self.path).query(self.query).query(&paging);
            let Page { items, next } = self.client.call(request).await?;
            wanted = wanted.saturating_sub(items.len() as u64);
            take(items)?;
            if next.is_none() || wanted == 0 {
                return Ok(next.is_some());
            }
            after = next;
        }
    }
}

/// Follows a table that [`Listing::start`] has cut short.
pub fn note_more() {
    note!("… and more. Raise --limit, or use --json for all.");
}

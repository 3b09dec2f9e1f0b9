//! Letters as a file, a few megabytes at a time.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use restante_ledger::{Entry, LetterId, Order, Selection};
use serde::{Deserialize, Serialize};

use super::{ExportedLetter, Files, spreadsheet};
use crate::link::off_thread;
use crate::{Caller, Error, Filter, Result, State};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    /// One letter a line, without loss.
    #[default]
    Jsonl,
    /// For spreadsheets.
    Csv,
}

impl ExportFormat {
    /// Also the ending of its files.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Csv => "csv",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Jsonl => "application/jsonl",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }

    fn write(self, entries: Vec<Entry>) -> serde_json::Result<Bytes> {
        let mut out = Vec::new();
        for entry in entries {
            match self {
                Self::Jsonl => {
                    serde_json::to_writer(&mut out, &ExportedLetter::from(entry)).map(|()| out.push(b'\n'))?
                }
                Self::Csv => spreadsheet::write_row(&mut out, &entry),
            }
        }
        Ok(out.into())
    }
}

impl std::str::FromStr for ExportFormat {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" => Ok(Self::Jsonl),
            "csv" => Ok(Self::Csv),
            _ => Err("write jsonl or csv".into()),
        }
    }
}

impl Files {
    /// The oldest `limit` letters that match, in any state unless the filter names some. Those that arrive meanwhile
    /// are left out. After an error the file is not whole, and its reader must be made to notice.
    pub async fn export(
        &self,
        caller: &Caller,
        filter: &Filter,
        format: ExportFormat,
        limit: Option<u64>,
    ) -> Result<impl Stream<Item = Result<Bytes>> + Send + use<>> {
        let newest = self.ledger.ids(Selection::default(), Order::NewestFirst, None, 1).await?.pop();
        let selected = self.letters.select(caller, filter, State::ALL).await?;
        let act = caller.act("export", format!("{}, as {}", filter.describe(&selected.causes), format.as_str()));
        let (ledger, audit, selection) = (self.ledger.clone(), self.letters.audit(), selected.selection);
        let audited = audit.record_part(None, act.clone(), 0).await;
        let start = (None::<LetterId>, limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX)));
        let rows = stream::try_unfold(start, move |(after, left)| {
            let (ledger, audit, selection, act) = (ledger.clone(), audit.clone(), selection.clone(), act.clone());
            async move {
                let mut entries = if left == 0 { Vec::new() } else { ledger.scan(selection, after).await? };
                entries.retain(|entry| Some(entry.letter.id) <= newest);
                entries.truncate(left);
                let Some(last) = entries.last() else { return Ok(None) };
                let next = (Some(last.letter.id), left - entries.len());
                // Before each part leaves, so that a download that breaks off is counted too.
                let act = act.at_sources(entries.iter().map(|entry| &entry.cause));
                audit.record_part(audited, act, entries.len() as u64).await;
                let written = off_thread(move || format.write(entries)).await;
                Ok(Some((written.map_err(|error| Error::Unavailable(format!("the export failed: {error}")))?, next)))
            }
        });
        Ok(stream::iter((format == ExportFormat::Csv).then(|| Ok(spreadsheet::heading().into()))).chain(rows))
    }
}

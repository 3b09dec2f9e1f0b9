//! What `restante verify` prints: JSON Lines, or the same for people.

use std::path::Path;

use serde::Serialize;

use super::Findings;
use crate::commands::Global;
use crate::terminal::text::line;
use crate::terminal::{Table, json_lines, red, say, yellow};

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Row {
    Damage(Fault),
    Warning(Fault),
    Queue(Toll),
    Exchange(Toll),
    /// In the ledger, by the queue where they died.
    Letters(Toll),
    /// In the ledger, by exchange.
    Scheduled(Toll),
    Note {
        message: String,
    },
    Summary {
        sound: bool,
        certainty: &'static str,
        messages: Option<u64>,
        letters: Option<u64>,
        scheduled: Option<u64>,
        /// After a repair: where the originals are.
        set_aside: Option<String>,
        message: String,
    },
}

#[derive(Serialize)]
pub struct Fault {
    pub file: String,
    pub offset: Option<u64>,
    pub problem: String,
}

#[derive(Serialize)]
pub struct Toll {
    pub vhost: Option<String>,
    pub name: Option<String>,
    pub kept: u64,
    pub lost: u64,
    pub repeated: u64,
}

impl Fault {
    pub fn new(file: &Path, offset: Option<u64>, problem: &str) -> Self {
        Self { file: file.display().to_string(), offset, problem: problem.into() }
    }

    fn sentence(&self) -> String {
        let place = self.offset.map(|offset| format!(" at byte {offset}")).unwrap_or_default();
        line(&format!("{}{place}: {}", self.file, self.problem)).into_owned()
    }
}

impl Row {
    pub fn summary(findings: &Findings, set_aside: Option<String>, message: String) -> Self {
        let (messages, letters, scheduled) = (findings.messages(), findings.letters(), findings.scheduled());
        let (sound, certainty) = (findings.is_sound(), findings.certainty());
        Self::Summary { sound, certainty, messages, letters, scheduled, set_aside, message }
    }

    fn toll(&self) -> Option<(&'static str, &Toll)> {
        match self {
            Self::Queue(toll) => Some(("queue", toll)),
            Self::Exchange(toll) => Some(("delayed exchange", toll)),
            Self::Letters(toll) => Some(("letters of queue", toll)),
            Self::Scheduled(toll) => Some(("scheduled for exchange", toll)),
            _ => None,
        }
    }
}

pub fn print(rows: &[Row], global: &Global) -> anyhow::Result<()> {
    if global.json {
        return json_lines(rows);
    }
    for run in rows.chunk_by(|one, next| one.toll().is_some() && next.toll().is_some()) {
        match &run[0] {
            Row::Damage(fault) => say!("{} {}", red("damaged:"), fault.sentence()),
            Row::Warning(fault) => say!("{} {}", yellow("warning:"), fault.sentence()),
            Row::Note { message } => say!("note: {}", line(message)),
            Row::Summary { message, .. } => say!("{}", line(message)),
            Row::Queue(_) | Row::Exchange(_) | Row::Letters(_) | Row::Scheduled(_) => {
                let mut table = Table::new(&["AFFECTED", "NAME", "VHOST", "KEPT", "LOST", "MAY COME AGAIN"]);
                for (kind, toll) in run.iter().filter_map(Row::toll) {
                    let names = [&toll.name, &toll.vhost].map(|name| name.as_deref().unwrap_or("(unknown)").into());
                    let counts = [toll.kept, toll.lost, toll.repeated].map(|count| count.to_string());
                    table.row([String::from(kind)].into_iter().chain(names).chain(counts));
                }
                table.print();
            }
        }
    }
    Ok(())
}

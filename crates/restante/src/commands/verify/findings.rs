//! What reading a whole data directory has found.

use std::path::{Path, PathBuf};

use restante_broker::{Assessment, MESSAGE_CHECK};
use restante_ledger::{BLANK, Checked, Condition};
use restante_store::Config;
use restante_store::salvage::{self, Certainty, Damage, Report};

use super::rows::{Fault, Row, Toll};
use crate::commands::stopped::Stopped;
use crate::terminal::text::count;

#[derive(Default)]
pub struct Findings {
    pub broker: Option<BrokerFindings>,
    pub ledger: Option<(PathBuf, Condition)>,
    is_ledger_on_server: bool,
}

pub struct BrokerFindings {
    pub directory: PathBuf,
    pub report: Report,
    pub assessment: Assessment,
}

impl BrokerFindings {
    pub fn is_sound(&self) -> bool {
        self.report.is_sound() && self.assessment.amendments.is_empty()
    }

    fn fault(&self, Damage { file, offset, fault }: &Damage) -> Fault {
        Fault::new(&self.directory.join(file), *offset, fault)
    }

    fn rows(&self) -> Vec<Row> {
        let (report, assessment) = (&self.report, &self.assessment);
        let mut rows: Vec<_> = report.damage.iter().map(|damage| Row::Damage(self.fault(damage))).collect();
        if report.is_sound() && !self.is_sound() {
            rows.push(Row::Damage(Fault::new(
                &self.directory,
                None,
                "its definitions and messages do not fit together",
            )));
        }
        rows.extend(report.torn_tail.iter().map(|tail| {
            let Fault { file, offset, problem } = self.fault(tail);
            let meaning = "after a crash, nothing in it had been confirmed; if there was none, it is damage";
            Row::Warning(Fault { file, offset, problem: format!("{problem}: {meaning}") })
        }));
        for holding in assessment.holdings.iter().filter(|holding| holding.is_affected) {
            let (vhost, name) = holding.place.clone().unzip();
            let toll = Toll { vhost, name, kept: holding.kept, lost: holding.lost, repeated: holding.repeated };
            rows.push(if holding.is_exchange { Row::Exchange(toll) } else { Row::Queue(toll) });
        }
        let mut notes = Vec::new();
        if report.unlisted > 0 {
            notes.push(format!("those files have {} besides", count(report.unlisted, "fault")));
        }
        notes.extend(match report.certainty {
            Certainty::Exact if report.is_sound() || assessment.holdings.iter().any(|it| it.is_affected) => None,
            Certainty::Exact => Some("no message is affected".into()),
            Certainty::Estimated => Some("what is lost or may come again is estimated, from the damaged records".into()),
            Certainty::Unknown => Some(
                "what the lost records held cannot be known: any queue or delayed exchange may lack messages, or deliver \
                 some again, and declarations, deletions and changes to accounts may be undone"
                    .into(),
            ),
        });
        rows.extend(notes.into_iter().chain(assessment.remarks.iter().cloned()).map(|message| Row::Note { message }));
        rows
    }
}

impl Findings {
    pub fn of(stopped: &Stopped) -> anyhow::Result<Self> {
        let mut findings = Self::default();
        if let Some(disk) = &stopped.broker {
            let report = salvage::verify(disk.clone(), Config::default(), MESSAGE_CHECK)?;
            let directory = disk.path("").components().collect();
            findings.broker = Some(BrokerFindings { directory, assessment: Assessment::of(&report), report });
        }
        if let Some(file) = &stopped.ledger {
            let missing = || Condition { faults: vec!["it is missing".into()], ..Condition::default() };
            let condition = if file.try_exists()? { restante_ledger::check_file(file)? } else { missing() };
            findings.ledger = Some((file.clone(), condition));
        }
        Ok(findings)
    }

    pub fn add_server(&mut self, checked: Checked) {
        self.ledger = Some(("PostgreSQL".into(), Condition { checked, ..Condition::default() }));
        self.is_ledger_on_server = true;
    }

    /// For findings in a copy, which are about the original.
    pub fn relative_to(mut self, copy: &Path) -> Self {
        let paths =
            self.broker.iter_mut().map(|it| &mut it.directory).chain(self.ledger.iter_mut().map(|it| &mut it.0));
        paths.for_each(|path| *path = path.strip_prefix(copy).unwrap_or(path).into());
        self
    }

    pub fn is_sound(&self) -> bool {
        self.broker.iter().all(BrokerFindings::is_sound) && self.damaged_ledger().is_none()
    }

    /// A repair replaces files, and does nothing in PostgreSQL.
    pub fn has_damaged_files(&self) -> bool {
        !self.broker.iter().all(BrokerFindings::is_sound) || self.damaged_ledger_file().is_some()
    }

    pub fn has_damage_on_server(&self) -> bool {
        self.is_ledger_on_server && self.damaged_ledger().is_some()
    }

    pub fn damaged_ledger_file(&self) -> Option<&Path> {
        self.damaged_ledger().filter(|_| !self.is_ledger_on_server).map(|(file, _)| file.as_path())
    }

    fn damaged_ledger(&self) -> Option<&(PathBuf, Condition)> {
        self.ledger.as_ref().filter(|(_, it)| it.faults.len() + it.checked.damaged.len() > 0)
    }

    fn sound_ledger(&self) -> Option<&Checked> {
        self.ledger.as_ref().filter(|(_, it)| it.faults.is_empty()).map(|(_, it)| &it.checked)
    }

    pub fn messages(&self) -> Option<u64> {
        Some(self.broker.as_ref()?.assessment.holdings.iter().map(|holding| holding.kept).sum())
    }

    pub fn letters(&self) -> Option<u64> {
        Some(self.sound_ledger()?.letters)
    }

    pub fn scheduled(&self) -> Option<u64> {
        Some(self.sound_ledger()?.scheduled)
    }

    pub fn certainty(&self) -> &'static str {
        match self.broker.as_ref().map(|broker| broker.report.certainty).unwrap_or_default() {
            _ if self.ledger.is_some() && self.sound_ledger().is_none() => "unknown",
            Certainty::Exact => "exact",
            Certainty::Estimated => "estimated",
            Certainty::Unknown => "unknown",
        }
    }

    pub fn inventory(&self) -> String {
        let broker = self.messages().map(|messages| format!("{} in the broker", count(messages, "message")));
        let ledger = self.sound_ledger().map_or("no SQLite ledger".into(), |ledger| match ledger.scheduled {
            0 => format!("{} in the ledger", count(ledger.letters, "letter")),
            _ => {
                let (letters, scheduled) =
                    (count(ledger.letters, "letter"), count(ledger.scheduled, "scheduled message"));
                format!("{letters} and {scheduled} in the ledger")
            }
        });
        broker.map_or(ledger.clone(), |broker| format!("{broker}, {ledger}"))
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows: Vec<_> = self.broker.iter().flat_map(BrokerFindings::rows).collect();
        if let Some((file, condition)) = self.damaged_ledger() {
            let faults = condition.faults.iter().chain(&condition.checked.damaged);
            rows.extend(faults.map(|fault| Row::Damage(Fault::new(file, None, fault))));
            let message = match condition.faults.is_empty() {
                true => {
                    "what is damaged is never sent, and holds up nothing else; `restante letters prune ID` deletes a letter"
                }
                false => "which letters the ledger has lost cannot be known before a repair",
            };
            rows.push(Row::Note { message: message.into() });
        }
        if let Some((file, _)) = self.ledger.as_ref().filter(|(_, condition)| condition.is_blank) {
            rows.push(Row::Warning(Fault::new(file, None, BLANK)));
        }
        rows
    }
}

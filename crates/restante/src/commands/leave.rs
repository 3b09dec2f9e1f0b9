//! `restante leave`.

use anyhow::ensure;
use restante_desk::{Departure, LeaveRequest, LettersOf, Made};

use super::Global;
use super::consent::Consent;
use crate::terminal::{self, Table, note, text};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    consent: Consent,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        terminal::outlive_reader();
        let client = global.client()?;
        let mut plan: Departure = client.post("leave", &LeaveRequest { dry_run: true }).await?;
        if !global.json {
            print(&plan);
        }
        plan.warnings.iter().for_each(|warning| note!("Warning: {}.", text::line(warning)));
        let action = format!("put back {}, and remove {}", total(&plan.put_back), objects(&plan));
        if self.consent.dry_run {
            note!("This would {action}. Nothing was changed.");
        } else {
            self.consent.ask(&action)?;
            plan = client.post("leave", &LeaveRequest { dry_run: false }).await?;
            note!(
                "Put back {}, and removed {}. The desk is idle until it is restarted.",
                total(&plan.put_back),
                objects(&plan)
            );
        }
        if !plan.kept.is_empty() {
            let export = global.command("letters export --state review --state waiting");
            note!("The ledger keeps {} with no queue to return to. To save them: {export}", total(&plan.kept));
        }
        if global.json {
            terminal::json_lines([&plan])?;
        }
        let (failed, list) = (text::count(plan.failed, "letter"), global.command("letters list --state review"));
        ensure!(plan.failed == 0, "could not put back {failed}; `{list}` says why");
        Ok(())
    }
}

fn total(letters: &[LettersOf]) -> String {
    text::count(letters.iter().map(|it| it.count).sum(), "letter")
}

fn objects(plan: &Departure) -> String {
    format!("{} of the desk's exchanges, queues and policies", text::number(plan.removed.len() as u64))
}

fn print(plan: &Departure) {
    let mut table = Table::new(&["VHOST", "NAME", "PLAN"]);
    for (letters, verb) in [(&plan.put_back, "put back"), (&plan.kept, "keep in the ledger")] {
        for LettersOf { vhost, queue, count } in letters {
            table.row([vhost, queue, &format!("{verb} {}", text::count(*count, "letter"))]);
        }
    }
    for Made { vhost, kind, name } in &plan.removed {
        table.row([vhost, name, &format!("remove the {}", kind.replace('-', " "))]);
    }
    if plan.put_back.len() + plan.kept.len() + plan.removed.len() > 0 {
        table.print();
    }
}

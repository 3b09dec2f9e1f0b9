//! `restante migrate`.

use std::time::Duration;

use anyhow::bail;
use reqwest::Method;
use restante_desk::jobs::migration::{Amounts, Difference, Migration, MigrationPlan, MigrationState, NewMigration};
use restante_ledger::Location;

use super::Global;
use super::client::Client;
use super::consent::Consent;
use crate::terminal::text::{count, line};
use crate::terminal::{self, Progress, bold, json_lines, note, say};

const SHOWN_SUBJECTS: usize = 20;
const POLL: Duration = Duration::from_millis(200);

/// The URLs are text here, for clap would repeat a wrong one with its password.
#[derive(clap::Args)]
pub struct Command {
    /// The RabbitMQ cluster, with an administrator's account
    amqp_url: String,
    /// Its management API [default: the same host, on port 15672]
    #[arg(long, value_name = "URL")]
    management: Option<String>,
    /// Where the letters go: postgres://… or sqlite:FILE [default: they stay in this ledger]
    #[arg(long, value_name = "URL")]
    ledger: Option<String>,
    /// Make quorum queues of the durable classic queues
    #[arg(long)]
    quorum: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        terminal::outlive_reader();
        // The running process has another working directory.
        let ledger_url = match self.ledger.as_deref().map(str::parse) {
            Some(Ok(Location::Sqlite(path))) => Some(format!("sqlite:{}", std::path::absolute(path)?.display())),
            _ => self.ledger,
        };
        let request =
            NewMigration { amqp_url: self.amqp_url, management_url: self.management, ledger_url, quorum: self.quorum };
        let client = global.client()?;
        let plan: MigrationPlan = client.post("migration/plan", &request).await?;
        if global.json {
            json_lines([&plan])?;
        } else {
            show(&plan);
        }
        if self.consent.dry_run {
            return Ok(());
        }
        self.consent.ask(&format!("move {} to {}, and remove them here", amounts(plan.amounts), line(&plan.target)))?;

        let migration = follow(&client, client.post("migration", &request).await?).await?;
        if global.json {
            json_lines([&migration])?;
        } else {
            say!("Moved {}.", amounts(migration.moved));
        }
        if migration.state != MigrationState::Done {
            migration.problems.iter().for_each(|problem| note!("{}", line(problem)));
            bail!("the migration is not complete; nothing is lost, and the same command goes on from here");
        }
        note!("Now stop `restante serve`, start `restante attach` on RabbitMQ, and point your applications there.");
        Ok(())
    }
}

fn amounts(Amounts { queued, scheduled, letters }: Amounts) -> String {
    format!(
        "{}, {} and {}",
        count(queued, "queued message"),
        count(scheduled, "scheduled message"),
        count(letters, "letter")
    )
}

fn show(plan: &MigrationPlan) {
    let new =
        [(plan.vhosts, "virtual host"), (plan.users, "user"), (plan.exchanges, "exchange"), (plan.queues, "queue")];
    let policies = if plan.policies == 1 { "1 policy".into() } else { format!("{} policies", plan.policies) };
    say!("{}", bold(format!("To RabbitMQ {} at {}", line(&plan.version), line(&plan.target))));
    say!("  Declare {} and {policies}.", new.map(|(number, kind)| count(number, kind)).join(", "));
    say!("  Move {}.", amounts(plan.amounts));
    say!("\n{}", bold("What will be different"));
    for Difference { text, subjects } in &plan.differences {
        say!("- {}.", line(text));
        let mut shown: Vec<String> =
            subjects.iter().take(SHOWN_SUBJECTS).map(|subject| line(subject).to_string()).collect();
        shown.extend(
            subjects
                .get(SHOWN_SUBJECTS)
                .map(|_| format!("and {} more, which --json lists", subjects.len() - SHOWN_SUBJECTS)),
        );
        if !shown.is_empty() {
            say!("    {}", shown.join(", "));
        }
    }
}

/// Until it ends. Ctrl-C stops it.
async fn follow(client: &Client, mut migration: Migration) -> anyhow::Result<Migration> {
    let progress = Progress::bar("Starting", migration.total.sum());
    let mut interrupt = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    while migration.state == MigrationState::Running {
        progress.describe(&line(&migration.step));
        progress.set(migration.moved.sum());
        let method =
            if tokio::time::timeout(POLL, interrupt.recv()).await.is_ok() { Method::DELETE } else { Method::GET };
        let answer = client.call(client.request(method, "migration")).await;
        migration =
            answer.map_err(|error| error.context("the migration was cut off; the same command goes on from here"))?;
    }
    Ok(migration)
}

//! `restante protect`.

use restante_analysis::protect::{PolicyAction, ProtectRequest, Protection, QueueOutcome, QueuePlan};

use super::Global;
use super::consent::Consent;
use super::vhost::VhostFlag;
use crate::terminal::{self, Table, note, say, text};

/// Of those that it protects, unless JSON is asked for. The others are all named.
const SHOWN_QUEUES: usize = 200;
/// It sets that policy itself, but only on a queue that has none. Its queue cannot be told from others beforehand.
const NSERVICEBUS: &str = "If you use NServiceBus: a new endpoint whose queue matches will not start until you give \
    that queue a policy with \"delivery-limit\": -1.";

#[derive(clap::Args)]
pub struct Command {
    /// A queue's name, or a pattern with * and ? in quotes. Queues that are declared later count too
    glob: String,
    #[command(flatten)]
    vhost: VhostFlag,
    /// Remove the policies that were made for this same glob
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        terminal::outlive_reader();
        let Self { glob, vhost: VhostFlag { vhost }, undo, consent } = self;
        let (client, request) = (global.client()?, ProtectRequest { glob, vhost, undo, dry_run: true });
        let plan: Protection = client.post("protect", &request).await?;
        match global.json {
            true => terminal::json_lines(&plan.queues)?,
            false => print(&plan),
        }
        let glob = text::shell_word(&plan.glob);
        if plan.policies.is_empty() {
            match undo {
                true => {
                    note!("Nothing to undo: no policy was made for {glob}. Give the glob just as it was written then.")
                }
                false => note!("Nothing to do: the policies for {glob} are in place."),
            }
            return Ok(());
        }
        if !undo && (plan.queues.is_empty() || plan.glob.contains(['*', '?'])) {
            note!("{NSERVICEBUS}");
        }
        let action = |plan: &Protection| match (undo, text::count(plan.changed_queues(), "queue")) {
            (true, queues) => format!("the protection of {queues}"),
            (false, _) if plan.changed_queues() == 0 => format!("the queues that match {glob} from now on"),
            (false, queues) => format!("{queues}, and those that match {glob} later"),
        };
        let (verb, past) = if undo { ("remove", "Removed") } else { ("protect", "Protected") };
        if consent.dry_run {
            note!("This would {verb} {}. Nothing was changed.", action(&plan));
            return Ok(());
        }
        consent.ask(&format!("{verb} {}", action(&plan)))?;
        let done: Protection = client.post("protect", &ProtectRequest { dry_run: false, ..request }).await?;
        note!("{past} {}.", action(&done));
        if !undo {
            let vhost = text::shell_word(&done.vhost);
            note!("To undo it: {}", global.command(&format!("protect {glob} --vhost {vhost} --undo")));
        }
        Ok(())
    }
}

fn print(plan: &Protection) {
    let mut queues: Vec<_> = plan.queues.iter().collect();
    queues.sort_by_key(|queue| queue.outcome);
    let shown = queues.partition_point(|queue| queue.outcome < QueueOutcome::Protected) + SHOWN_QUEUES;
    if !queues.is_empty() {
        let mut table = Table::new(&["QUEUE", "PLAN"]);
        queues.iter().take(shown).for_each(|queue| table.row([&queue.queue, &describe(queue)]));
        table.print();
        if queues.len() > shown {
            say!("… and {} more; --json lists them all", text::number((queues.len() - shown) as u64));
        }
        say!();
    }
    for policy in &plan.policies {
        let name = text::line(&policy.name);
        match policy.action {
            PolicyAction::Delete => say!("Delete the policy {name}"),
            PolicyAction::Put => {
                let definition = serde_json::Value::from(policy.definition.clone()).to_string();
                say!("Set the policy {name}, priority {}", policy.priority);
                say!("  pattern     {}\n  definition  {}", text::line(&policy.pattern), text::json(&definition));
            }
        }
    }
}

fn describe(plan: &QueuePlan) -> String {
    let (exchange, policy) = (plan.dead_letter_exchange.as_deref(), plan.policy.as_deref());
    let named = exchange.unwrap_or_default();
    match (plan.outcome, policy) {
        (QueueOutcome::OwnArguments, _) => {
            format!("not protected: its own arguments win, and name the exchange '{named}'")
        }
        (QueueOutcome::OwnPolicy, policy) => {
            format!("left alone: the policy '{}' already sends its letters to '{named}'", policy.unwrap_or_default())
        }
        (QueueOutcome::DeadLetterQueue, _) => {
            "left alone: it is a dead-letter queue; name it in full to protect it".into()
        }
        (QueueOutcome::Stream, _) => "left alone: a stream has no dead letters".into(),
        (QueueOutcome::Protected, None) => "protect".into(),
        (QueueOutcome::Protected, Some(policy)) if exchange.is_some() => {
            format!("protect, in place of '{named}', which leads nowhere; keep the other keys of the policy '{policy}'")
        }
        (QueueOutcome::Protected, Some(policy)) => format!("protect, and keep every key of the policy '{policy}'"),
        (QueueOutcome::AlreadyProtected, _) => "protected already".into(),
        (QueueOutcome::Restored, _) if exchange.is_some() => format!("its dead letters go to '{named}' again"),
        (QueueOutcome::Restored, _) => "its dead letters are deleted again".into(),
    }
}

//! `restante status`.

use std::time::Duration;

use bytesize::ByteSize;
use restante_desk::alerts::{Alert, AlertSeverity};
use restante_desk::scheduled::ScheduledHolder;
use restante_desk::{Counts, Page, Status, TakenQueue};

use super::{Global, replays};
use crate::terminal::{self, bold, red, say, text};

const SHOWN_NAMES: usize = 12;
const EXTRA_TIME: Duration = Duration::from_secs(2);

pub async fn run(global: &Global) -> anyhow::Result<()> {
    let client = global.client()?;
    let status: Status = client.get("status", &()).await?;
    if global.json {
        return terminal::json_lines([status]);
    }
    say!("{}", bold(text::line(&format!("Restante {} at {}", status.version, client.url()))));
    let ledger = status
        .ledger
        .as_ref()
        .map(|ledger| format!("{}, {} of {}", ledger.kind, ByteSize(ledger.bytes), ByteSize(ledger.max_bytes)));
    // What cannot be had is left out: this command is needed most when something is away.
    let holders = async {
        let holders = client.get::<Page<ScheduledHolder>>("scheduled/holders", &());
        tokio::time::timeout(EXTRA_TIME, holders).await.ok()?.ok()
    };
    let scheduled = holders.await.map(|holders| holders.items.iter().map(|holder| holder.count).sum());
    let mut alerts = client.get::<Page<Alert>>("alerts", &()).await.map(|page| page.items).unwrap_or_default();
    alerts.retain(|alert| alert.severity != AlertSeverity::Info);
    terminal::known_fields([
        (
            "Broker",
            Some(format!("{}, {}", status.broker, if status.connected { "connected" } else { "not connected" })),
        ),
        ("Vhosts", Some(some_of(status.vhosts.clone(), "none"))),
        ("Taking from", Some(some_of(taken(&status), "no queue; see --watch and `restante protect`"))),
        ("Letters", status.letters.map(letters)),
        ("Oldest in review", status.oldest_in_review.map(text::relative)),
        ("Scheduled", scheduled.map(|count| text::count(count, "message"))),
        ("Ledger", ledger.or(Some("cannot be read".into()))),
    ]);
    if !alerts.is_empty() {
        say!("\n{}", red(format!("{} firing", text::count(alerts.len() as u64, "alert"))));
        terminal::fields(alerts.iter().take(SHOWN_NAMES).map(|alert| (alert.severity.as_str(), alert.summary.clone())));
    }
    if !status.replays.is_empty() {
        say!();
        replays::print_table(&status.replays);
    }
    for problem in &status.problems {
        let place =
            problem.queue.as_ref().or(problem.vhost.as_ref()).map(|name| format!("{name}: ")).unwrap_or_default();
        let heading = red(format!("A problem, for {}", text::age(problem.since)));
        say!("\n{heading}\n  {}", text::line(&format!("{place}{}", problem.message)));
    }
    if status.letters.is_some_and(|letters| letters.review > 0) {
        terminal::hint(&format!("To see why they failed: {}", global.command("letters groups")));
    }
    Ok(())
}

fn letters(counts: Counts) -> String {
    let [review, waiting, sent, discarded] =
        [counts.review, counts.waiting, counts.sent, counts.discarded].map(text::number);
    format!("{review} in review, {waiting} waiting, {sent} sent, {discarded} discarded")
}

fn taken(status: &Status) -> Vec<String> {
    let name = |TakenQueue { vhost, queue, consuming, .. }: &TakenQueue| {
        let vhost = if status.vhosts.len() > 1 { format!(" in {vhost}") } else { String::new() };
        format!("{queue}{vhost}{}", if *consuming { "" } else { " (not consuming)" })
    };
    status.queues.iter().map(name).collect()
}

fn some_of(mut names: Vec<String>, none: &str) -> String {
    if names.len() > SHOWN_NAMES {
        let more = names.split_off(SHOWN_NAMES).len();
        names.push(format!("and {} more", text::number(more as u64)));
    }
    if names.is_empty() { none.into() } else { names.join(", ") }
}

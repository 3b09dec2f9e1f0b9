//! `restante letters replay`: starts a job in the desk, and follows it to its end.

use std::time::{Duration, Instant};

use crate::commands::{pause, replays};
use anyhow::{Context, bail, ensure};
use reqwest::StatusCode;
use restante_desk::{Glob, NewReplay, Pause, Plan, Replay, ReplayOptions, ReplayState, Status, Verb};
use restante_input::spelling;
use tokio::signal::unix::{SignalKind, signal};

use super::plan::Proposal;
use crate::commands::Global;
use crate::commands::client::{Client, Refused, Unreachable};
use crate::commands::consent::Consent;
use crate::commands::filter::BatchFlags;
use crate::terminal::{self, Progress, note, say, text};
use crate::values;

const SLOWEST_POLL: Duration = Duration::from_millis(250);
/// How long the desk may be away, as in a restart, before the command stops waiting.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Command {
    /// At most this many letters a second
    #[arg(long, value_name = "N", value_parser = values::number_within(0.001..=1e9))]
    rate: Option<f64>,
    /// Send this many first, and stop if one of them dies again, or later more than a fifth of the latest 100
    #[arg(long, value_name = "N", value_parser = values::limit)]
    canary: Option<u64>,
    /// How long the canaries must live [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "canary", value_parser = spelling::duration)]
    canary_wait: Option<Duration>,
    /// Wait for an outage to end: send one letter at a time until one is handled, and then speed up
    #[arg(long, conflicts_with = "canary")]
    when_healed: bool,
    /// The time between those letters [default: 5m]
    #[arg(long, value_name = "DURATION", requires = "when_healed", value_parser = spelling::duration)]
    probe_every: Option<Duration>,
    /// Send them all to this queue instead
    #[arg(long, value_name = "QUEUE", value_parser = values::name)]
    to: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    letters: BatchFlags,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let Self { rate, canary, canary_wait, when_healed, probe_every, to, consent, letters } = self;
        let [canary_wait, probe_every] = [canary_wait, probe_every].map(|time| time.map(spelling::spelled));
        let options = ReplayOptions { to, rate, canary, canary_wait, when_healed, probe_every };
        let (client, mut order) = (global.client()?, NewReplay { letters: letters.batch(), options });
        // With nobody to decide, the replay itself says soon enough what it refuses.
        let path = if consent.yes && !consent.dry_run { "replays/plan?count_only=true" } else { "replays/plan" };
        let plan: Plan = client.post(path, &order).await?;
        let (to, manner) = (order.options.to.as_deref(), manner(&order.options, plan.count));
        if !(Proposal { verb: Verb::Replay, plan: &plan, to, manner }).put(consent, global)? {
            let refused = plan.refused.iter().map(|it| it.count).sum();
            ensure!(refused == 0, "the replay would not send {}", text::count(refused, "letter"));
            return Ok(());
        }
        (order.letters.filter.revision, order.letters.limit) = (Some(plan.revision), Some(plan.count));

        // Caught before the job exists, so that nobody is left with a job that they were not told of.
        let mut interrupt = signal(SignalKind::interrupt())?;
        let started: Replay = client.post("replays", &order).await?;
        if let Ok(Status { pauses, .. }) = client.get("status", &()).await {
            let is_held = |pause: &&Pause| {
                let mut queues =
                    plan.queues.iter().filter_map(|share| order.options.to.as_ref().or(share.queue.as_ref()));
                pause.queue == "*" || queues.any(|queue| Glob::new(&pause.queue).matches(queue))
            };
            for held in pauses.iter().filter(is_held) {
                note!(
                    "The desk is paused {}. Those letters wait for `{}`.",
                    pause::describe(held),
                    global.command("resume")
                );
            }
        }
        let command = |verb| global.command(&format!("replays {verb} {}", started.id));
        let goes_on = format!("replay {} goes on in the desk", started.id);
        let replay = tokio::select! {
            ended = follow(started.clone(), client, global) => {
                ended.with_context(|| format!("{goes_on}, and `{}` shows how far it is; lost sight of it", command("show")))?
            }
            _ = interrupt.recv() => bail!("interrupted, but {goes_on}; to stop it: {}", command("cancel")),
        };
        report(&replay, global)
    }
}

fn manner(options: &ReplayOptions, count: u64) -> Option<String> {
    let canary = options.canary.map(|canary| format!("The first {} go ahead as canaries.", canary.min(count)));
    let rate = options.rate.map(|rate| {
        let time = Duration::try_from_secs_f64((count as f64 / rate).ceil()).unwrap_or(Duration::MAX);
        format!("At {rate} a second it takes about {}.", text::duration(time))
    });
    let every = options.probe_every.as_deref().unwrap_or("5m");
    let probes =
        options.when_healed.then(|| format!("One goes every {every} until one is handled, and then the rest follow."));
    [canary, probes, rate].into_iter().flatten().reduce(|first, second| format!("{first} {second}"))
}

async fn follow(mut replay: Replay, mut client: Client, global: &Global) -> anyhow::Result<Replay> {
    let (progress, path) = (Progress::bar("Replaying", replay.total), format!("replays/{}", replay.id));
    let (mut pause, mut away_since) = (Duration::from_millis(10), None);
    while replay.state.is_open() {
        tokio::time::sleep(pause).await;
        pause = SLOWEST_POLL.min(pause * 2);
        match client.get::<Replay>(&path, &()).await {
            // Another ledger may have come to the same address, with a job of the same number.
            Ok(now) if now.started_at != replay.started_at => bail!("another desk now answers there"),
            Ok(now) => (replay, away_since) = (now, None),
            Err(error) if may_pass(&error) && away_since.is_none_or(|since: Instant| since.elapsed() < PATIENCE) => {
                if away_since.is_none() {
                    progress.suspend(|| note!("The desk is away. The replay goes on when it is back."));
                    away_since = Some(Instant::now());
                }
                // A new process has a new token, and perhaps a new port.
                client = global.client().unwrap_or(client);
            }
            Err(error) => return Err(error),
        }
        progress.set(replay.sent + replay.failed);
        progress.describe(&match (replay.state, replays::waiting_for(&replay)) {
            (ReplayState::Paused, _) => "Paused".into(),
            (_, Some(what)) => format!("Waiting for {}", text::line(&what)),
            _ => "Replaying".into(),
        });
    }
    Ok(replay)
}

fn may_pass(error: &anyhow::Error) -> bool {
    let passing = |refused: &Refused| refused.status.is_server_error() || refused.status == StatusCode::UNAUTHORIZED;
    error.is::<Unreachable>() || error.downcast_ref().is_some_and(passing)
}

fn report(replay: &Replay, global: &Global) -> anyhow::Result<()> {
    let Replay { id, total, sent, failed, skipped, died_again, .. } = replay;
    let letters = |count: &u64| text::count(*count, "letter");
    if global.json {
        terminal::json_lines([replay])?;
    } else {
        let of_all =
            if sent == total { letters(sent) } else { format!("{} of {}", text::number(*sent), letters(total)) };
        say!("Replayed {of_all}.");
    }
    if *skipped > 0 {
        note!("Skipped {} that had been dealt with meanwhile.", letters(skipped));
    }
    if *died_again > 0 {
        note!("{} died again so far.", letters(died_again));
    }
    let problem = text::line(replay.problem.as_deref().unwrap_or("no cause was recorded"));
    match replay.state {
        ReplayState::Stopped => {
            let resume = global.command(&format!("replays resume {id}"));
            bail!("replay {id} stopped, and left the other letters alone: {problem}; to try them: {resume}")
        }
        ReplayState::Cancelled => bail!("replay {id} was cancelled"),
        _ if *failed > 0 => bail!("could not send {}, now in review: {problem}", letters(failed)),
        _ => Ok(()),
    }
}

//! One log line for each death, and a summary in their place during a flood.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use restante_analysis::masks::Subject;
use restante_analysis::message::escaped;
use restante_ledger::{Arrival, Reason, Taken};
use tokio::sync::Notify;

use crate::lock::Lock;
use crate::{Current, Settings};

const PREVIEW_BYTES: usize = 100;
const BURST_LINES: f64 = 200.0;
const LINES_A_SECOND: f64 = 20.0;
const SUMMARY_PAUSE: Duration = Duration::from_secs(2);
/// Of one summary. Further queues are counted together.
const SUMMARY_LINES: usize = 20;

pub struct DeathLog {
    settings: Current<Settings>,
    allowance: Lock<Allowance>,
    flooded: Notify,
}

struct Allowance {
    lines: f64,
    at: Instant,
    /// By virtual host, queue and reason.
    unlogged: BTreeMap<Option<(String, Option<String>, Reason)>, u64>,
}

impl DeathLog {
    pub fn new(settings: Current<Settings>) -> Self {
        let allowance = Allowance { lines: BURST_LINES, at: Instant::now(), unlogged: BTreeMap::new() };
        Self { settings, allowance: Lock::new(allowance), flooded: Notify::new() }
    }

    pub fn write<'a>(&self, deaths: impl Iterator<Item = (&'a Arrival, Taken)>) {
        let mut allowance = self.allowance.lock();
        let elapsed = std::mem::replace(&mut allowance.at, Instant::now()).elapsed();
        allowance.lines = BURST_LINES.min(allowance.lines + elapsed.as_secs_f64() * LINES_A_SECOND);
        for (arrival, taken) in deaths.filter(|(_, taken)| !taken.is_merged) {
            if allowance.lines >= 1.0 {
                allowance.lines -= 1.0;
                self.line(arrival, taken);
                continue;
            }
            let key = Some((arrival.cause.vhost.clone(), arrival.cause.queue.clone(), arrival.cause.reason));
            let has_place = allowance.unlogged.len() < SUMMARY_LINES || allowance.unlogged.contains_key(&key);
            *allowance.unlogged.entry(key.filter(|_| has_place)).or_default() += 1;
        }
        if !allowance.unlogged.is_empty() {
            self.flooded.notify_one();
        }
    }

    /// Text fields are quoted and escaped in either format of the log.
    fn line(&self, Arrival { cause, origin, message, .. }: &Arrival, taken: Taken) {
        let (settings, queue, taken_from) = (self.settings.get(), cause.queue.as_deref(), &cause.taken_from);
        let subject = Subject { queue, taken_from, origin, message, original: None, error: "" };
        let has_secrets = || settings.log_preview && !settings.masks.values(subject).is_empty();
        let needs_masks = settings.masks.cover(queue, taken_from) || has_secrets();
        let masked = needs_masks.then(|| settings.masks.apply(subject));
        let (origin, message) = masked.as_ref().map_or((origin, message), |it| (&it.origin, &it.message));
        tracing::warn!(
            letter = %taken.id,
            reason = %cause.reason,
            vhost = cause.vhost,
            exchange = origin.exchange.as_deref().map(escaped),
            routing_key = escaped(&origin.routing_key),
            queue = cause.queue,
            time = %taken.died_at,
            attempt = taken.attempts + 1,
            state = %taken.state,
            unrouted = cause.unrouted,
            repeat_of = taken.repeat_of.map(tracing::field::display),
            body = settings.log_preview.then(|| escaped(&message.body[..message.body.len().min(PREVIEW_BYTES)])),
            "dead letter"
        );
    }

    pub fn summarise(&self) {
        for (key, count) in std::mem::take(&mut self.allowance.lock().unlogged) {
            let (vhost, queue, reason) =
                key.map_or((None, None, None), |(vhost, queue, reason)| (Some(vhost), queue, Some(reason)));
            let reason = reason.map(tracing::field::display);
            tracing::warn!(count, reason, vhost, queue, "more dead letters than are logged one by one");
        }
    }

    pub async fn summarise_floods(&self) {
        loop {
            self.flooded.notified().await;
            tokio::time::sleep(SUMMARY_PAUSE).await;
            self.summarise();
        }
    }
}

//! Sending the ledger's messages when they are due: claim, publish, see the confirm, and then delete.

use std::sync::Arc;
use std::time::{Duration, Instant};

use restante_amqp::client::{Connection, ID_HEADER};
use restante_amqp::delay::{self, DELAY_HEADER, TARGET_HEADER};
use restante_amqp::table::write_entry;
use restante_amqp::{Message, Properties, Value};
use restante_ledger::{Release, ReleaseOutcome, Releases};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::EXPIRATION_HEADER;
use super::trouble::Trouble;
use crate::dispatch::{Address, LEASE, Published, QUEUE_HEADER, SHARED_POLL, Way};
use crate::own::twin_of;
use crate::pause::Pause;
use crate::tasks::Running;
use crate::{Concern, Desk, republish};

/// With a batch of arrivals, a dead desk repeats 300 at most.
const BATCH: u32 = 150;
/// The wall clock may be set, so even the only desk looks again now and then.
const POLL: Duration = Duration::from_secs(10);
/// For when all that is due is being claimed by another desk.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);
/// A queue that refuses a message may be full, or choosing a leader. The wait doubles, for about four minutes in all.
const FIRST_WAIT_AFTER_NACK: Duration = Duration::from_millis(250);
const NACKS: u32 = 10;
const TAGS_KNOWN_FOR: Duration = Duration::from_secs(10);

/// Sends the messages of one virtual host, so that one that is down or blocked holds up no other.
struct Releaser {
    desk: Desk,
    vhost: String,
    running: Running,
    /// Whether the broker takes another user's `user_id` from the desk, and when it said so.
    may_impersonate: Option<(bool, Instant)>,
}

impl Desk {
    /// Finds what was stored before this desk began, and what another has stored or left unfinished.
    pub(crate) async fn watch_schedule(self) {
        let poll = if self.ledger().is_shared() { SHARED_POLL } else { POLL };
        loop {
            for delaying in self.insist(|| self.ledger().delaying()).await {
                if delaying.wait <= 2 * poll.as_millis() as i64 && self.settings().serves(&delaying.vhost) {
                    self.wake_releaser(&delaying.vhost);
                }
            }
            sleep(poll).await;
        }
    }

    /// A message may have become due sooner.
    pub(super) fn wake_releaser(&self, vhost: &str) {
        let start = || {
            let releaser =
                Releaser { desk: self.clone(), vhost: vhost.into(), running: self.running(), may_impersonate: None };
            let woken = Arc::new(Notify::new());
            tokio::spawn(releaser.run(woken.clone()));
            woken
        };
        self.0.scheduler.releasers.lock().entry(vhost.into()).or_insert_with(start).notify_one();
    }
}

impl Releaser {
    async fn run(mut self, woken: Arc<Notify>) -> Option<()> {
        let (desk, vhost, mut pause) = (self.desk.clone(), self.vhost.clone(), Pause::default());
        let subject = Concern::Sending.of(&vhost, None);
        if !desk.ledger().is_shared() {
            self.running.unless_stopped(desk.insist(|| desk.ledger().abandon_releases(&vhost, 2 * BATCH))).await?;
        }
        loop {
            // Nothing is claimed without a connection, so that it stays free to be cancelled or sent by another desk.
            let wait = match self.running.unless_stopped(desk.0.publishers.connection(&vhost)).await? {
                Ok(connection) => {
                    desk.0.health.clear(subject.clone());
                    self.release_all_due(&connection).await
                }
                Err(error) => {
                    let why = desk.cannot_connect(&vhost, &error);
                    desk.0.health.report(subject.clone(), format!("what is due waits in the ledger: {why}"));
                    None
                }
            };
            let Some(wait) = wait else {
                self.running.unless_stopped(pause.wait()).await?;
                // With nothing left to send, there is nothing to report either.
                if !desk.insist(|| desk.ledger().delaying()).await.iter().any(|it| it.vhost == vhost) {
                    desk.0.health.forget(subject.clone());
                    self.running.unless_stopped(woken.notified()).await?;
                }
                continue;
            };
            pause.reset();
            self.running.unless_stopped(tokio::time::timeout(wait.max(SHORTEST_WAIT), woken.notified())).await?.ok();
        }
    }

    /// Returns the time until more is due, or `None` if the connection is lost or the desk stops.
    async fn release_all_due(&mut self, connection: &Connection) -> Option<Duration> {
        let (desk, vhost) = (self.desk.clone(), self.vhost.clone());
        let (ledger, rate) = (desk.ledger(), desk.settings().scheduled.max_rate.max(1));
        let (mut outcomes, mut limit) = (Vec::new(), BATCH.min(rate.div_ceil(10)));
        loop {
            let began = Instant::now();
            let Releases { claimed, wait } =
                desk.insist(|| ledger.release(&vhost, outcomes.clone(), limit, LEASE)).await;
            if claimed.is_empty() {
                return (limit > 0).then(|| wait.map_or(Duration::MAX, |wait| wait.saturating_sub(began.elapsed())));
            }
            let ids = || claimed.iter().map(|release| release.id);
            let renew = || ledger.extend_releases(ids().collect(), LEASE);
            outcomes =
                ids().zip(desk.hold_claims(&vhost, renew, self.send(connection, &claimed, began)).await).collect();

            let rest = (Duration::from_secs(claimed.len() as u64) / rate).saturating_sub(began.elapsed());
            let pace = async {
                if rest > SHORTEST_WAIT {
                    sleep(rest).await;
                }
            };
            let is_unsure = outcomes.iter().any(|(_, outcome)| *outcome == ReleaseOutcome::Unknown);
            if is_unsure || connection.is_closed() || self.running.unless_stopped(pace).await.is_none() {
                limit = 0;
            }
        }
    }

    /// One outcome for each. Those that cannot be delivered are letters by then.
    async fn send(&mut self, connection: &Connection, claimed: &[Release], claimed_at: Instant) -> Vec<ReleaseOutcome> {
        let may_impersonate = self.may_impersonate(claimed).await;
        let (desk, vhost) = (&self.desk, &self.vhost);
        let may_keep_user = |user: &[u8]| may_impersonate || user == desk.broker().user().as_bytes();
        let (mut outcomes, mut troubled) = (vec![ReleaseOutcome::Unknown; claimed.len()], Vec::new());
        let mut pending: Vec<_> = (0..claimed.len()).collect();
        // What the desk's own exchange does not bring to its target is tried again by the default exchange.
        for may_use_own_exchange in [true, false] {
            let (mut messages, mut sent) = (Vec::new(), Vec::new());
            for index in std::mem::take(&mut pending) {
                let release = &claimed[index];
                let target = match desk.target_of(&release.message) {
                    Ok(Some(queue)) if may_use_own_exchange => {
                        match desk.0.ways_back.find(connection, vhost, queue).await {
                            Ok(way) => Ok(Some((queue, way))),
                            Err(_) => continue,
                        }
                    }
                    other => other.map(|queue| Some((queue?, Way::DefaultExchange))),
                };
                match target.and_then(|target| Ok((outgoing(release, target, may_keep_user, connection)?, target))) {
                    Ok((message, target)) => {
                        messages.push(message);
                        sent.push((index, target));
                    }
                    Err(trouble) => troubled.push((index, trouble)),
                }
            }
            let late_by = claimed_at.elapsed();
            for ((index, target), result) in sent.into_iter().zip(desk.0.publishers.publish(vhost, &messages).await) {
                let release = &claimed[index];
                match (result, target) {
                    (Published::Unknown, _) => {}
                    (Published::Confirmed, _) => {
                        desk.0.scheduler.lateness.lock().record((release.late + late_by).as_micros() as u64);
                        outcomes[index] = ReleaseOutcome::Done;
                    }
                    (Published::Nacked, _) if release.refusals < NACKS => {
                        outcomes[index] = ReleaseOutcome::Refused(FIRST_WAIT_AFTER_NACK * 2u32.pow(release.refusals));
                    }
                    (Published::Returned | Published::Refused(_), Some((queue, Way::OwnExchange))) => {
                        desk.0.ways_back.forget(vhost, queue);
                        pending.push(index);
                    }
                    (result, target) => troubled.push((index, trouble(release, target.is_some(), result))),
                }
            }
        }
        let repeats = claimed.iter().filter(|release| release.is_repeat).count();
        if repeats > 0 {
            tracing::warn!(
                vhost,
                repeats,
                "sent scheduled messages again, as it is not known whether they had arrived"
            );
        }
        troubled.iter().for_each(|&(index, _)| outcomes[index] = ReleaseOutcome::Done);
        let letters = troubled.into_iter().map(|(index, trouble)| (as_letter(&claimed[index].message), trouble));
        desk.keep_as_letters(vhost, letters.collect()).await;
        outcomes
    }

    async fn may_impersonate(&mut self, claimed: &[Release]) -> bool {
        let is_known = self.may_impersonate.is_some_and(|(_, at)| at.elapsed() < TAGS_KNOWN_FOR);
        if !is_known && claimed.iter().any(|release| release.message.properties().user_id.is_some()) {
            self.may_impersonate = Some((self.desk.broker().may_impersonate().await, Instant::now()));
        }
        self.may_impersonate.is_some_and(|(may, _)| may)
    }
}

/// The same bytes, but for a negated `x-delay`, the id of the send, and what the broker would refuse from the desk.
fn outgoing(
    release: &Release,
    target: Option<(&str, Way)>,
    may_keep_user: impl Fn(&[u8]) -> bool,
    connection: &Connection,
) -> Result<Message, Trouble> {
    let (stored, unsendable) = (&release.message, |text| Trouble { unrouted: "unsendable", text });
    let properties = Properties::parse(&stored.properties);
    let mut properties =
        properties.map_err(|error| unsendable(format!("its properties are not valid AMQP: {error}")))?;
    let headers = stored.headers();
    let put_off = headers.get(EXPIRATION_HEADER).and_then(Value::as_text).filter(|text| republish::is_ttl(text));
    properties.expiration = put_off.or(properties.expiration);
    let is_kept = |name: &str| match name {
        EXPIRATION_HEADER => put_off.is_none(),
        // These would take it to further queues.
        "CC" | "BCC" | QUEUE_HEADER => target.is_none(),
        _ => true,
    };
    let Address { exchange, routing_key, queue } = match target {
        Some((queue, way)) => way.address(queue, &stored.routing_key),
        None => Address { exchange: stored.exchange.clone(), routing_key: stored.routing_key.clone(), queue: None },
    };
    let send = release.send.to_string();
    let added = [
        (DELAY_HEADER, delay::served(headers)),
        (ID_HEADER, Some(Value::text(&send))),
        (QUEUE_HEADER, queue.map(Value::text)),
    ];
    let properties = republish::properties(properties, may_keep_user, is_kept, &added);

    let message = Message { exchange, routing_key, properties, body: stored.body.clone() };
    let too_large =
        || unsendable(format!("its headers do not fit in the broker's frame of {} bytes", connection.frame_max()));
    if connection.fits(&message) { Ok(message) } else { Err(too_large()) }
}

fn trouble(release: &Release, has_target: bool, result: Published) -> Trouble {
    let exchange = String::from_utf8_lossy(&release.message.exchange);
    let (unrouted, text) = match result {
        Published::Refused(why) if why.starts_with("NOT_FOUND") => {
            ("scheduled_no_route", format!("there was no exchange '{exchange}' when it was due"))
        }
        Published::Refused(why) => ("unsendable", format!("the broker refused it when it was due: {why}")),
        Published::Nacked => {
            ("unsendable", format!("a queue behind exchange '{exchange}' kept refusing it, as a full one does"))
        }
        _ if has_target => {
            ("scheduled_no_route", format!("the queue in its {TARGET_HEADER} did not exist when it was due"))
        }
        _ => ("scheduled_no_route", format!("exchange '{exchange}' had no route for it when it was due")),
    };
    Trouble { unrouted, text }
}

/// Its delay is served, so that a replay does not wait again. Only the twin knows what to do with a target.
fn as_letter(stored: &Message) -> Message {
    let (mut letter, headers) = (stored.clone(), stored.headers());
    let (served, has_target) = (delay::served(headers), headers.get(TARGET_HEADER).is_some());
    if has_target {
        letter.exchange = twin_of(&String::from_utf8_lossy(&stored.exchange)).into();
    }
    if let Some(properties) = Properties::parse(&stored.properties).ok().filter(|_| served.is_some() || has_target) {
        let mut encoded = Vec::new();
        properties.write_with_headers(&mut encoded, |out| {
            headers.copy_entries(out, |name| match str::from_utf8(name).unwrap_or_default() {
                DELAY_HEADER => served.is_none(),
                // It may have been moved to before its time.
                delay::TIME_HEADER => !has_target,
                _ => true,
            });
            served.inspect(|&served| write_entry(out, DELAY_HEADER, served));
        });
        letter.properties = encoded.into();
    }
    letter
}

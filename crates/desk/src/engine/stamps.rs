//! Counting `x-delay` from the publish, by the time that RabbitMQ's incoming interceptor writes into a message.
//!
//! A publisher can write that header too, and one that republishes a delivery does so by accident. So the desk trusts
//! it only after it has seen the broker overwrite it, and counts no time from before it first saw that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use restante_amqp::{Message, Properties, TableBuf, Value};
use restante_analysis::own::OWN_PREFIX;
use restante_ledger::{Due, Held};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Context;
use crate::Result;
use crate::link::declare;
use crate::lock::Lock;

const STAMP_HEADER: &str = "timestamp_in_ms";
/// When the broker was first seen to overwrite the header, by its own clock.
const SINCE_NOTE: &str = "stamps since";
/// How far the clocks of a cluster's nodes may be apart.
const SKEW_MILLIS: i64 = 250;
const PROBE_TIME: Duration = Duration::from_secs(2);
/// Shorter than the restart that a change of the broker's setting takes.
const RECENT: Duration = Duration::from_secs(5);
/// After this long the broker's clock is read again before it shortens a delay.
const TRUSTED: Duration = Duration::from_mins(1);

/// The latest reading in each virtual host.
#[derive(Default)]
pub struct Stamps(Lock<BTreeMap<String, Arc<Mutex<Option<Reading>>>>>);

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    /// `None` unless the broker overwrote the header.
    clock: Option<Clock>,
}

/// In Unix milliseconds by the broker's clock.
#[derive(Clone, Copy)]
struct Clock {
    since: i64,
    read: i64,
}

impl Reading {
    /// How much of its delay a message has surely served. The broker's clock is compared only with itself.
    fn served_millis(&self, due: &Due) -> i64 {
        let (Some(clock), Some(stamp)) = (self.clock, stamp_of(due)) else { return 0 };
        let now = clock.read.saturating_add(self.at.elapsed().as_millis() as i64);
        now.saturating_sub(stamp.max(clock.since)).saturating_sub(SKEW_MILLIS).clamp(0, due.millis)
    }
}

/// A message that was dead-lettered to the twin has the stamp of its publish to another queue.
fn stamp_of(Due { message, is_relative, .. }: &Due) -> Option<i64> {
    message.header(STAMP_HEADER).filter(|_| *is_relative && message.header("x-death").is_none())?.as_integer()
}

impl Context {
    /// Whether `x-delay` counts from the publish. `None` on a broker that has no such setting.
    pub async fn check_stamps(&self, vhost: &str) -> Option<bool> {
        self.broker.connection(vhost).await.ok().filter(|connection| connection.product().contains("RabbitMQ"))?;
        Some(self.reading(vhost, |it| it.at.elapsed() < RECENT).await.clock.is_some())
    }

    /// Takes the time that each message has waited in the broker off its delay.
    pub(super) async fn shorten_delays(&self, vhost: &str, all: &mut [Held]) {
        let stamped = || all.iter().flat_map(|held| &held.messages).filter(|due| stamp_of(due).is_some());
        if stamped().next().is_none() || !self.stamps.0.lock().contains_key(vhost) {
            return;
        }
        let is_needless = |it: &Reading| it.clock.is_some() && stamped().all(|due| it.served_millis(due) == 0);
        let reading = self.reading(vhost, |it| it.at.elapsed() < TRUSTED || is_needless(it)).await;
        all.iter_mut().flat_map(|held| &mut held.messages).for_each(|due| due.millis -= reading.served_millis(due));
    }

    async fn reading(&self, vhost: &str, will_do: impl Fn(&Reading) -> bool) -> Reading {
        let latest = self.stamps.0.lock().entry(vhost.into()).or_default().clone();
        let mut latest = latest.lock().await;
        if let Some(reading) = latest.filter(will_do) {
            return reading;
        }
        let clock = match timeout(PROBE_TIME, self.read_clock(vhost)).await {
            Ok(Ok(clock)) => clock,
            failed => {
                let why = failed.ok().and_then(Result::err).map_or("no answer".into(), |error| error.to_string());
                tracing::info!(vhost, why, "cannot tell whether the broker stamps messages");
                None
            }
        };
        *latest.insert(Reading { at: Instant::now(), clock })
    }

    async fn read_clock(&self, vhost: &str) -> Result<Option<Clock>> {
        let read = self.probe(vhost).await?;
        let known = self.ledger.note(SINCE_NOTE).await?.and_then(|text| text.parse().ok());
        let since = read.map(|read| known.unwrap_or(read));
        if since != known {
            self.ledger.set_note(SINCE_NOTE, since.map(|since| since.to_string())).await?;
        }
        Ok(since.zip(read).map(|(since, read)| Clock { since, read }))
    }

    /// Sends itself a message with a false stamp, and returns the broker's if that has taken its place.
    async fn probe(&self, vhost: &str) -> Result<Option<i64>> {
        let connection = self.broker.connect(vhost, "restante desk: reading the clock").await?;
        let (channel, name) = (connection.channel().await?, format!("{OWN_PREFIX}clock.{:016x}", fastrand::u64(..)));
        channel.declare_temporary(&name, declare::mark().as_table()).await?;
        let mut consumer = channel.consume(&name).await?;
        let (headers, mut properties) = (TableBuf::new().with(STAMP_HEADER, Value::I64(0)), Vec::new());
        Properties { headers: Some(headers.as_table()), ..Properties::default() }.write(&mut properties);
        let (routing_key, body) = Default::default();
        channel.publish(&Message { exchange: name.into(), routing_key, properties: properties.into(), body }).await?;
        let echo = consumer.next_batch(1).await?;
        connection.close().await;
        Ok(echo.first().and_then(|it| it.message.header(STAMP_HEADER)?.as_integer()).filter(|&stamp| stamp > 0))
    }
}

//! Rates: each figure is compared with a sample of it that is five to ten seconds old.
//!
//! A sample is taken when the broker is told the time, never by a timer, so an idle broker does not wake for it.

use restante_store::Timestamp;
use slotmap::SecondaryMap;

use crate::broker::Broker;
use crate::inspect::Counters;
use crate::topology::VhostId;
use crate::traffic::{Activity, Churn};

const INTERVAL_MS: u64 = 5000;

#[derive(Clone, Copy, Default)]
pub struct Samples<T> {
    older: T,
    newer: T,
}

impl<T: Copy> Samples<T> {
    fn push(&mut self, figures: T, was_idle: bool) {
        (self.older, self.newer) = (if was_idle { figures } else { self.newer }, figures);
    }
}

/// Figures as they are, and as they were `seconds` ago.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured<T> {
    pub now: T,
    earlier: T,
    seconds: f64,
}

impl<T> Measured<T> {
    /// The change of one figure in a second, to a tenth.
    pub fn rate(&self, figure: impl Fn(&T) -> u64) -> f64 {
        let change = figure(&self.now) as f64 - figure(&self.earlier) as f64;
        if change == 0.0 { 0.0 } else { (change / self.seconds * 10.0).round() / 10.0 }
    }

    pub fn map<U>(&self, part: impl Fn(&T) -> U) -> Measured<U> {
        Measured { now: part(&self.now), earlier: part(&self.earlier), seconds: self.seconds }
    }
}

impl Measured<Activity> {
    pub fn add(&mut self, other: &Self) {
        self.now.add(&other.now);
        self.earlier.add(&other.earlier);
        self.seconds = other.seconds;
    }
}

pub struct Meter {
    /// When the next sample is due.
    pub due: Timestamp,
    times: Samples<Timestamp>,
    pub churn: Churn,
    pub churn_samples: Samples<Churn>,
    pub counters: Counters,
}

impl Default for Meter {
    fn default() -> Self {
        let (zero, churn) = (Timestamp(0), Churn::default());
        Self {
            due: zero,
            times: Samples { older: zero, newer: zero },
            churn,
            churn_samples: Samples::default(),
            counters: Counters::default(),
        }
    }
}

impl Broker {
    #[cold]
    pub(crate) fn take_samples(&mut self) {
        let now = self.clock.now;
        // Had anything happened in the last interval, it would have brought a sample with it.
        let was_idle = now >= self.meter.due.after_millis(INTERVAL_MS);
        let older = if was_idle { Timestamp(now.0.saturating_sub(INTERVAL_MS * 1000)) } else { self.meter.times.newer };
        (self.meter.times, self.meter.due) = (Samples { older, newer: now }, now.after_millis(INTERVAL_MS));

        self.meter.churn_samples.push(self.meter.churn, was_idle);
        for (id, activity) in self.vhost_activity() {
            self.topology.vhosts[id].samples.push(activity, was_idle);
        }
        for queue in self.topology.queues.values_mut() {
            queue.samples.push(Activity::new(queue.traffic, &queue.lanes.depth(&self.store)), was_idle);
        }
        for exchange in self.topology.exchanges.values_mut() {
            exchange.samples.push(exchange.routed.get(), was_idle);
        }
        for channel in self.sessions.channels.values_mut() {
            channel.samples.push(channel.traffic, was_idle);
        }
    }

    pub(crate) fn measure<T: Copy>(&self, now: T, samples: &Samples<T>) -> Measured<T> {
        let micros = self.clock.now.0.saturating_sub(self.meter.times.older.0).max(1);
        Measured { now, earlier: samples.older, seconds: micros as f64 / 1e6 }
    }

    /// For each virtual host, the traffic of its clients and the messages in its queues.
    pub(crate) fn vhost_activity(&self) -> SecondaryMap<VhostId, Activity> {
        let vhosts = self.topology.vhosts.iter();
        let mut totals: SecondaryMap<_, _> =
            vhosts.map(|(id, vhost)| (id, Activity { traffic: vhost.traffic, ..Activity::default() })).collect();
        for channel in self.sessions.channels.values() {
            totals[channel.caller.vhost].traffic.add(&channel.traffic);
        }
        for queue in self.topology.queues.values() {
            totals[queue.vhost].add(&Activity::new(Default::default(), &queue.lanes.depth(&self.store)));
        }
        totals
    }
}

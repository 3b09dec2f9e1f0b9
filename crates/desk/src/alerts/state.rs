//! Which alerts fire, and when somebody is told. It reads no clock and does no I/O.
//!
//! Patience is counted in rounds, so that a step of the clock resolves nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::shares::Shares;
use super::{Alert, AlertKind, AlertSeverity, AlertSubject};
use crate::alerts::notify::Notice;

/// An alert resolves in the round that finds it clear for this many times running.
const CLEAR_ROUNDS: u32 = 3;
/// One that keeps coming back must be clear for twice as long each time, up to this.
const MAX_CLEAR_ROUNDS: u32 = 60;
/// One that has been quiet for this long starts afresh.
const FLAP_ROUNDS: u32 = 120;
/// A reconnection should wake nobody: an outage fires once it has lasted for three rounds and for this long.
const OUTAGE_GRACE: Duration = Duration::from_secs(3);
const OUTAGE_ROUNDS: u32 = 3;

#[derive(Default)]
pub struct AlertState {
    firing: BTreeMap<AlertSubject, Firing>,
    /// Outages that have not fired yet, with their rounds so far.
    pending: BTreeMap<AlertSubject, u32>,
    resolved: BTreeMap<AlertSubject, Resolved>,
}

/// What is stored of an alert.
#[derive(Clone, Serialize, Deserialize)]
pub struct Firing {
    alert: Alert,
    /// The alert's own, which it keeps out of its JSON. Set only on the way to the ledger.
    #[serde(default)]
    shares: Option<Shares>,
    told: Timestamp,
    /// How often it came back soon after it resolved.
    relapses: u32,
    /// Rounds running in which it was below its severity.
    #[serde(skip)]
    calm_rounds: u32,
}

struct Resolved {
    relapses: u32,
    rounds_ago: u32,
}

#[derive(Clone, Copy)]
pub struct Round {
    pub now: Timestamp,
    pub interval: Duration,
    pub remind_every: Option<Duration>,
}

impl AlertState {
    pub fn restore(firing: Vec<Firing>) -> Self {
        let restore = |mut firing: Firing| {
            firing.alert.shares = firing.shares.take();
            (firing.alert.subject.clone(), firing)
        };
        Self { firing: firing.into_iter().map(restore).collect(), ..Self::default() }
    }

    pub fn stored(&self) -> Vec<Firing> {
        self.firing.values().map(|firing| Firing { shares: firing.alert.shares.clone(), ..firing.clone() }).collect()
    }

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.firing.values().map(|firing| &firing.alert)
    }

    /// `breaches` are all that is above its number now. Of a subject that is not among them, `value_of` gives the
    /// figure, or `None` if it is unknown, which resolves nothing.
    pub fn evaluate(
        &mut self,
        round: Round,
        breaches: Vec<Alert>,
        value_of: impl Fn(&AlertSubject) -> Option<u64>,
    ) -> Vec<Notice> {
        let mut breaches: BTreeMap<_, _> = breaches.into_iter().map(|alert| (alert.subject.clone(), alert)).collect();
        let mut notices = Vec::new();
        self.resolved.retain(|_, resolved| {
            resolved.rounds_ago += 1;
            resolved.rounds_ago < FLAP_ROUNDS
        });

        self.firing.retain(|subject, firing| {
            let breach = breaches.remove(subject);
            let value = breach.as_ref().map(|alert| alert.value).or_else(|| value_of(subject));
            let goes_on = firing.advance(round, breach, value, &mut notices);
            if !goes_on {
                self.resolved.insert(subject.clone(), Resolved { relapses: firing.relapses, rounds_ago: 0 });
            }
            goes_on
        });

        let was_pending = std::mem::take(&mut self.pending);
        for (subject, alert) in breaches {
            let rounds = was_pending.get(&subject).map_or(1, |rounds| rounds + 1);
            let is_brief = rounds < OUTAGE_ROUNDS || round.interval.saturating_mul(rounds - 1) < OUTAGE_GRACE;
            if subject.kind.is_outage() && is_brief {
                self.pending.insert(subject, rounds);
                continue;
            }
            let relapses = self.resolved.remove(&subject).map_or(0, |resolved| resolved.relapses.saturating_add(1));
            notices.push(Notice::firing(alert.clone(), round.now));
            self.firing.insert(subject, Firing { alert, shares: None, told: round.now, relapses, calm_rounds: 0 });
        }
        notices
    }
}

impl Firing {
    /// Whether it still fires.
    fn advance(&mut self, round: Round, breach: Option<Alert>, value: Option<u64>, notices: &mut Vec<Notice>) -> bool {
        let (now, severity) = (round.now, self.alert.severity);
        // Receivers know it by the installation that it began under, until it ends.
        let breach = breach.map(|mut breach| {
            if breach.severity >= severity {
                breach.installation = self.alert.installation.clone();
            }
            breach
        });
        match (breach, value) {
            (Some(again), _) if again.subject.kind == AlertKind::Regressed && again.since > self.alert.since => {
                notices.push(Notice::firing(again.clone(), now));
                (self.alert, self.told, self.calm_rounds) = (again, now, 0);
            }
            (Some(worse), _) if worse.severity > severity => {
                notices.push(Notice { replaces: Some(severity), ..Notice::firing(worse.clone(), now) });
                (self.alert, self.told, self.calm_rounds) = (worse, now, 0);
            }
            (Some(same), _) if same.severity == severity => {
                (self.alert, self.calm_rounds) = (Alert { since: self.alert.since, ..same }, 0);
            }
            (_, None) => self.calm_rounds = 0,
            (milder, Some(value)) => {
                self.calm_rounds += 1;
                if self.calm_rounds < self.patience() {
                    return true;
                }
                let mut over = Alert { detail: None, causes: Vec::new(), ..self.alert.clone() };
                over.set_value(value);
                notices.push(Notice::resolved(over, now));
                let Some(milder) = milder else { return false };
                notices.push(Notice::firing(milder.clone(), now));
                (self.alert, self.told, self.relapses, self.calm_rounds) =
                    (milder, now, self.relapses.saturating_add(1), 0);
            }
        }
        let silence = now.duration_since(self.told).unsigned_abs();
        let is_news = self.alert.subject.kind.is_event() || self.alert.severity == AlertSeverity::Info;
        if round.remind_every.is_some_and(|every| silence >= every) && !is_news {
            notices.push(Notice { reminder: true, ..Notice::firing(self.alert.clone(), now) });
            self.told = now;
        }
        true
    }

    /// Coming back once is not yet flapping.
    fn patience(&self) -> u32 {
        (CLEAR_ROUNDS << self.relapses.saturating_sub(1).min(8)).min(MAX_CLEAR_ROUNDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::AlertSeverity::{Critical, Warning};

    /// One queue, with the default sizes, measured every five seconds.
    struct World {
        state: AlertState,
        round: Round,
        kind: AlertKind,
    }

    impl World {
        fn new(kind: AlertKind) -> Self {
            let (interval, remind_every) = (Duration::from_secs(5), Some(Duration::from_hours(1)));
            Self {
                state: AlertState::default(),
                round: Round { now: Timestamp::UNIX_EPOCH, interval, remind_every },
                kind,
            }
        }

        fn measure(&mut self, values: impl IntoIterator<Item = impl Into<Option<u64>>>) -> Vec<String> {
            let mut told = Vec::new();
            for value in values.into_iter().map(Into::into) {
                self.round.now += self.round.interval;
                let subject = AlertSubject::queue(self.kind, "/", "dead");
                let breach = [(Critical, 100), (Warning, 10)].into_iter().find(|&(_, limit)| value > Some(limit));
                let breach = breach
                    .map(|(severity, limit)| Alert::new(subject, severity, value.unwrap(), limit, self.round.now));
                told.extend(self.state.evaluate(self.round, Vec::from_iter(breach), |_| value));
            }
            let word = |notice: &Notice| if notice.reminder { "reminder" } else { notice.status.as_str() };
            told.iter()
                .map(|notice| format!("{} {} {}", word(notice), notice.alert.severity, notice.alert.value))
                .collect()
        }

        fn restart(&mut self) {
            let stored = serde_json::to_string(&self.state.stored()).unwrap();
            self.state = AlertState::restore(serde_json::from_str(&stored).unwrap());
        }
    }

    const NOTHING: [&str; 0] = [];

    #[test]
    fn it_fires_once_and_resolves_with_the_severity_that_fired() {
        let mut world = World::new(AlertKind::Size);
        assert_eq!(world.measure([0, 10, 11, 12, 50]), ["firing warning 11"]);
        assert_eq!(world.measure([101, 500]), ["firing critical 101"]);
        assert_eq!(world.measure([40, 0]), NOTHING);
        assert_eq!(world.measure([2, 0, 0, 0]), ["resolved critical 2"]);
    }

    #[test]
    fn a_critical_alert_that_eases_becomes_a_warning() {
        let mut world = World::new(AlertKind::Size);
        world.measure([200]);
        assert_eq!(world.measure([50, 50, 50, 50]), ["resolved critical 50", "firing warning 50"]);
        assert_eq!(world.measure([0, 0, 0]), ["resolved warning 0"]);
    }

    #[test]
    fn it_reminds_each_hour_with_the_figure_of_the_moment() {
        let mut world = World::new(AlertKind::Size);
        world.measure([11]);
        let since = world.round.now;
        assert_eq!(world.measure([20; 719]), NOTHING);
        assert_eq!(world.measure([30; 721]), ["reminder warning 30", "reminder warning 30"]);
        assert_eq!(world.state.firing().next().unwrap().since, since);
    }

    #[test]
    fn a_new_cause_is_not_repeated() {
        assert_eq!(World::new(AlertKind::NewCause).measure([11; 2000]), ["firing warning 11"]);
    }

    #[test]
    fn a_figure_that_hovers_at_the_number_fires_once() {
        assert_eq!(World::new(AlertKind::Size).measure([11, 10, 9].repeat(100)), ["firing warning 11"]);
    }

    #[test]
    fn slow_swings_are_damped_and_forgiven_later() {
        let mut world = World::new(AlertKind::Size);
        let swing = [11, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(world.measure(swing.repeat(50)).len(), 7, "three come and go, and the fourth stays");
        assert_eq!(world.measure([0; 200]), ["resolved warning 0"]);
        assert_eq!(world.measure([11, 0, 0, 0]), ["firing warning 11", "resolved warning 0"]);
    }

    #[test]
    fn an_unknown_figure_neither_fires_nor_resolves() {
        let mut world = World::new(AlertKind::Size);
        assert_eq!(world.measure([None; 10]), NOTHING);
        world.measure([11]);
        assert_eq!(world.measure([None; 100]), NOTHING);
        assert_eq!(world.measure([Some(0), Some(0), None, Some(0), Some(0)]), NOTHING);
        assert_eq!(world.measure([0]), ["resolved warning 0"]);
    }

    #[test]
    fn a_restart_neither_repeats_nor_forgets() {
        let mut world = World::new(AlertKind::Size);
        world.measure([101]);
        world.restart();
        assert_eq!(world.measure([None, Some(101), Some(101)]), NOTHING);
        world.restart();
        assert_eq!(world.measure([0, 0, 0]), ["resolved critical 0"]);
    }

    #[test]
    fn a_brief_outage_wakes_nobody() {
        let mut world = World::new(AlertKind::BrokerUnreachable);
        assert_eq!(world.measure([101, 101, 0, 101, 101]), NOTHING);
        assert_eq!(world.measure([101]), ["firing critical 101"]);

        let mut hasty = World::new(AlertKind::BrokerUnreachable);
        hasty.round.interval = Duration::from_millis(200);
        assert_eq!(hasty.measure([101; 15]), NOTHING);
        assert_eq!(hasty.measure([101]), ["firing critical 101"]);
    }
}

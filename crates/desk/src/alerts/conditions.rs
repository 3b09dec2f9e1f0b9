//! What, in one round's figures, is above its number.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use restante_analysis::settings::Thresholds;
use restante_ledger::{Cause, CauseId};

use super::AlertSeverity::{self, Critical, Info, Warning};
use super::arrivals::WINDOW;
use super::{Alert, AlertCause, AlertKind, AlertSettings, AlertSubject, Figures, LedgerFigures, QueueFigures};
use crate::Settings;

const TOP_CAUSES: usize = 3;
const MAX_CAUSE_CHARACTERS: usize = 400;
const MAX_DETAIL_CHARACTERS: usize = 600;
const LEDGER_PERCENT: u64 = 80;
/// For how long a cause is new.
const NOVELTY: SignedDuration = SignedDuration::from_mins(15);
/// Errors that masking cannot bring together must not flood anyone.
const MAX_NEW_CAUSES: usize = 10;
/// Their names come from headers.
const MAX_UNROUTED_SOURCES: usize = 100;

pub struct Conditions<'a> {
    pub figures: &'a Figures,
    pub settings: &'a Settings,
    pub alerts: &'a AlertSettings,
}

impl Conditions<'_> {
    /// `firing` are the alerts so far. Causes up to `known_causes` are not news, and it is moved past the rest.
    pub fn breaches<'a>(
        &self,
        firing: impl Iterator<Item = &'a Alert>,
        known_causes: &mut Option<CauseId>,
    ) -> Vec<Alert> {
        let mut breaches = Vec::new();
        for queue in &self.figures.queues {
            breaches.extend(self.size(queue).into_iter().chain(self.rate(queue)));
        }
        breaches.extend(self.outages());
        if let Ok(ledger) = &self.figures.ledger {
            breaches.extend(self.ledger_size(ledger).into_iter().chain(self.lateness()).chain(self.pause(ledger)));
            breaches.extend(self.unrouted(ledger));
            breaches.extend(self.new_causes(ledger, firing, known_causes));
        }
        breaches
    }

    /// The figure of a subject that is not above its number, if it is known.
    pub fn value_of(&self, subject: &AlertSubject) -> Option<u64> {
        let (figures, vhost) = (self.figures, subject.vhost.as_deref().unwrap_or_default());
        let queue = figures.queue(vhost, subject.queue.as_deref().unwrap_or_default());
        let has_topology = figures.without_topology.as_ref().is_some_and(|vhosts| !vhosts.contains(vhost));
        let is_connected = figures.broker_error.is_none();
        match (subject.kind, queue) {
            (AlertKind::Size, Some(queue)) => queue.size,
            (AlertKind::Rate, Some(queue)) => queue.rate.filter(|rate| !rate.is_partial).map(|rate| rate.per_minute),
            (AlertKind::Size | AlertKind::Rate, None) => {
                (has_topology && is_connected && figures.ledger.is_ok()).then_some(0)
            }
            (AlertKind::IntakeStopped | AlertKind::ManagementUnreachable, _) => {
                (has_topology && is_connected).then_some(0)
            }
            // Just after a start, nothing has failed yet because nothing has been tried.
            (AlertKind::BrokerUnreachable, _) => {
                (figures.without_topology.is_some() || figures.management_error.is_some()).then_some(0)
            }
            (AlertKind::NewCause, _) => {
                let group = figures.ledger.as_ref().ok()?.summary.group(subject.cause_id.as_ref()?.parse().ok()?);
                Some(group.map(|cause| cause.deaths).sum())
            }
            (AlertKind::Unrouted, _) => figures.ledger.is_ok().then_some(0),
            (AlertKind::SchedulerBehind, _) => self.seconds_behind().filter(|_| figures.scheduled.is_some()),
            (AlertKind::Paused, _) => figures.ledger.as_ref().ok().map(|it| it.paused.unwrap_or_default().as_secs()),
            (AlertKind::LedgerSize, _) => figures.ledger.as_ref().ok().map(percent_used),
            (AlertKind::LedgerUnreachable | AlertKind::Test, _) => Some(0),
        }
    }

    fn thresholds(&self, queue: &QueueFigures) -> Thresholds {
        self.settings
            .watch(&queue.vhost, &queue.name)
            .and_then(|watch| watch.thresholds)
            .unwrap_or(self.alerts.thresholds)
    }

    fn size(&self, queue: &QueueFigures) -> Option<Alert> {
        let (size, limits) = (queue.size?, self.thresholds(queue));
        let levels = [(Critical, limits.critical_size), (Warning, limits.warn_size)];
        let (severity, limit) =
            levels.into_iter().find_map(|(severity, limit)| Some((severity, limit.filter(|&limit| size > limit)?)))?;
        let alert = self.alert(AlertSubject::queue(AlertKind::Size, &queue.vhost, &queue.name), severity, size, limit);
        Some(Alert { causes: self.top(self.causes_of(queue), |cause| cause.letters.review), ..alert })
    }

    fn rate(&self, queue: &QueueFigures) -> Option<Alert> {
        let rate = queue.rate?.per_minute;
        let limit = self.thresholds(queue).critical_per_minute.filter(|&limit| rate > limit)?;
        let alert = self.alert(AlertSubject::queue(AlertKind::Rate, &queue.vhost, &queue.name), Critical, rate, limit);
        let is_recent = |cause: &&Cause| self.now().duration_since(cause.last_seen).unsigned_abs() <= WINDOW;
        let recent = BTreeSet::from_iter(self.causes_of(queue).filter(is_recent).map(|cause| cause.group.id));
        let causes = self.causes_of(queue).filter(|cause| recent.contains(&cause.group.id));
        Some(Alert { causes: self.top(causes, |cause| cause.letters.total()), ..alert })
    }

    fn outages(&self) -> Vec<Alert> {
        let figures = self.figures;
        let outage = |subject, severity, error: &String| Alert {
            detail: Some(error.chars().take(MAX_DETAIL_CHARACTERS).collect()),
            ..self.alert(subject, severity, 1, 0)
        };
        let management = figures.management_error.as_ref().filter(|_| figures.broker_error.is_none());
        let of_desk = [
            (AlertKind::BrokerUnreachable, Critical, figures.broker_error.as_ref()),
            (AlertKind::LedgerUnreachable, Critical, figures.ledger.as_ref().err()),
            (AlertKind::ManagementUnreachable, Warning, management),
        ];
        let of_desk = of_desk
            .into_iter()
            .filter_map(|(kind, severity, error)| Some(outage(AlertSubject::desk(kind), severity, error?)));
        let stopped = figures.stopped.iter().filter(|_| figures.broker_error.is_none()).map(|problem| {
            let (vhost, queue) = (problem.vhost.clone(), problem.queue.clone());
            outage(
                AlertSubject { vhost, queue, ..AlertSubject::desk(AlertKind::IntakeStopped) },
                Critical,
                &problem.message,
            )
        });
        of_desk.chain(stopped).collect()
    }

    fn ledger_size(&self, ledger: &LedgerFigures) -> Option<Alert> {
        let (percent, subject) = (percent_used(ledger), AlertSubject::desk(AlertKind::LedgerSize));
        match percent {
            100.. => Some(self.alert(subject, Critical, percent, 99)),
            LEDGER_PERCENT.. => Some(self.alert(subject, Warning, percent, LEDGER_PERCENT - 1)),
            _ => None,
        }
    }

    fn lateness(&self) -> Option<Alert> {
        let (behind, limit) = (self.seconds_behind()?, self.alerts.max_lateness?.as_secs());
        (behind > limit).then(|| self.alert(AlertSubject::desk(AlertKind::SchedulerBehind), Warning, behind, limit))
    }

    fn pause(&self, ledger: &LedgerFigures) -> Option<Alert> {
        let (paused, limit) = (ledger.paused?.as_secs(), self.alerts.max_pause?.as_secs());
        (paused > limit).then(|| self.alert(AlertSubject::desk(AlertKind::Paused), Warning, paused, limit))
    }

    fn seconds_behind(&self) -> Option<u64> {
        // Without a broker all is late, and that has an alert of its own.
        let ledger = self.figures.ledger.as_ref().ok().filter(|_| self.figures.broker_error.is_none())?;
        let scheduled = self.figures.scheduled.as_ref().map_or(0, |scheduled| scheduled.behind_seconds as u64);
        Some(ledger.overdue.as_secs().max(scheduled))
    }

    fn unrouted(&self, ledger: &LedgerFigures) -> Vec<Alert> {
        let mut by_source = BTreeMap::<_, Vec<&Cause>>::new();
        for cause in ledger.summary.unrouted().filter(|_| self.alerts.unrouted) {
            let source = (cause.key.vhost.as_str(), cause.key.guard());
            if by_source.len() < MAX_UNROUTED_SOURCES || by_source.contains_key(&source) {
                by_source.entry(source).or_default().push(cause);
            }
        }
        let alert = |((vhost, queue), causes): ((&str, &str), Vec<&Cause>)| {
            let count = causes.iter().map(|cause| cause.letters.review).sum();
            Alert {
                detail: causes
                    .iter()
                    .find_map(|cause| cause.key.unrouted.as_ref())
                    .map(|why| format!("{}; `restante doctor` names the fix", why.replace('_', " "))),
                causes: self.top(causes.into_iter(), |cause| cause.letters.review),
                ..self.alert(AlertSubject::queue(AlertKind::Unrouted, vhost, queue), Warning, count, 0)
            }
        };
        by_source.into_iter().map(alert).collect()
    }

    fn new_causes<'a>(
        &self,
        ledger: &LedgerFigures,
        firing: impl Iterator<Item = &'a Alert>,
        known: &mut Option<CauseId>,
    ) -> Vec<Alert> {
        let causes = &ledger.summary.causes;
        let newest = causes.last().map_or(0, |cause| cause.id).max(known.unwrap_or_default());
        let known = known.replace(newest).unwrap_or(newest);
        if !self.alerts.new_cause {
            return Vec::new();
        }
        let recent = firing.filter(|alert| self.now().duration_since(alert.since) < NOVELTY);
        let recent = recent.filter_map(|alert| alert.subject.cause_id.as_ref()?.parse::<CauseId>().ok());
        let recent = recent.filter_map(|id| causes.get(causes.binary_search_by_key(&id, |cause| cause.id).ok()?));
        let alert = |cause: &Cause| {
            let subject = AlertSubject::queue(AlertKind::NewCause, &cause.key.vhost, cause.key.guard());
            let deaths = ledger.summary.group(cause.id).map(|cause| cause.deaths).sum();
            let alert = self.alert(AlertSubject { cause_id: Some(cause.id.to_string()), ..subject }, Info, deaths, 0);
            Alert { causes: self.top(ledger.summary.group(cause.id), |cause| cause.letters.total()), ..alert }
        };
        // An import makes causes too, but no deaths.
        let fresh = causes.iter().filter(|cause| cause.id > known && cause.deaths > 0);
        recent.chain(fresh).filter(|cause| cause.id == cause.group.id).take(MAX_NEW_CAUSES).map(alert).collect()
    }

    fn alert(&self, subject: AlertSubject, severity: AlertSeverity, value: u64, threshold: u64) -> Alert {
        Alert { link: self.alerts.link(&subject.page()), ..Alert::new(subject, severity, value, threshold, self.now()) }
    }

    fn causes_of(&self, queue: &QueueFigures) -> impl Iterator<Item = &Cause> {
        self.figures.ledger.iter().flat_map(|ledger| ledger.summary.causes_of(&queue.vhost, &queue.name))
    }

    fn top<'a>(&self, causes: impl Iterator<Item = &'a Cause>, count: fn(&Cause) -> u64) -> Vec<AlertCause> {
        let mut groups = BTreeMap::new();
        for cause in causes.filter(|cause| count(cause) > 0) {
            groups.entry(cause.group.id).or_insert((cause, 0)).1 += count(cause);
        }
        let mut causes: Vec<_> = groups.into_values().collect();
        causes.sort_by_key(|&(_, count)| Reverse(count));
        let shown = |(cause, count): (&Cause, u64)| AlertCause {
            cause_id: cause.group.id.to_string(),
            cause: cause.label().chars().take(MAX_CAUSE_CHARACTERS).collect(),
            queue: cause.key.guard().into(),
            count,
            link: self.alerts.link(&format!("/letters?cause={}", cause.group.id)),
        };
        causes.into_iter().take(TOP_CAUSES).map(shown).collect()
    }

    fn now(&self) -> Timestamp {
        self.figures.measured_at
    }
}

fn percent_used(ledger: &LedgerFigures) -> u64 {
    ledger.used_bytes.saturating_mul(100) / ledger.max_bytes.max(1)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::alerts::summary::tests::cause;
    use crate::alerts::{LedgerSummary, Rate};

    fn figures(causes: Vec<Cause>, used_bytes: u64, overdue: u64) -> Figures {
        let (summary, overdue) = (Arc::new(LedgerSummary::new(None, causes, None)), Duration::from_secs(overdue));
        Figures {
            measured_at: Timestamp::UNIX_EPOCH,
            queues: Vec::new(),
            without_topology: Some(Default::default()),
            broker_error: None,
            management_error: None,
            ledger: Ok(LedgerFigures { summary, used_bytes, max_bytes: 1000, overdue, paused: None }),
            scheduled: None,
            stopped: Vec::new(),
        }
    }

    fn with_queue(size: u64, per_minute: u64, is_partial: bool) -> Figures {
        let (size, rate) = (Some(size), Some(Rate { per_minute, is_partial }));
        Figures {
            queues: vec![QueueFigures { vhost: "/".into(), name: "dead".into(), size, rate }],
            ..figures(Vec::new(), 0, 0)
        }
    }

    fn breaches(figures: &Figures, firing: &[Alert], known: &mut Option<CauseId>) -> Vec<Alert> {
        Conditions { figures, settings: &Settings::default(), alerts: &AlertSettings::default() }
            .breaches(firing.iter(), known)
    }

    #[test]
    fn each_default_fires_just_past_its_number() {
        for (figures, expected) in [
            (with_queue(10, 5, false), ""),
            (with_queue(11, 0, false), "size warning 11"),
            (with_queue(100, 0, false), "size warning 100"),
            (with_queue(101, 6, true), "size critical 101, rate critical 6"),
            (figures(Vec::new(), 799, 60), ""),
            (figures(Vec::new(), 800, 61), "ledger_size warning 80, scheduler_behind warning 61"),
            (figures(Vec::new(), 1000, 0), "ledger_size critical 100"),
            (
                Figures { broker_error: Some("refused".into()), ..figures(Vec::new(), 0, 900) },
                "broker_unreachable critical 1",
            ),
        ] {
            let found = breaches(&figures, &[], &mut None);
            let found = found.iter().map(|alert| format!("{} {} {}", alert.subject.kind, alert.severity, alert.value));
            assert_eq!(Vec::from_iter(found).join(", "), expected);
        }
    }

    #[test]
    fn what_was_not_measured_is_not_zero() {
        let value = |figures: Figures, kind| {
            Conditions { figures: &figures, settings: &Settings::default(), alerts: &AlertSettings::default() }
                .value_of(&AlertSubject::queue(kind, "/", "dead"))
        };
        assert_eq!(value(with_queue(0, 2, false), AlertKind::Rate), Some(2));
        assert_eq!(value(with_queue(0, 2, true), AlertKind::Rate), None);
        assert_eq!(value(figures(Vec::new(), 0, 0), AlertKind::Size), Some(0), "the queue is gone");
        assert_eq!(value(Figures { without_topology: None, ..figures(Vec::new(), 0, 0) }, AlertKind::Size), None);
        assert_eq!(value(Figures { ledger: Err("away".into()), ..figures(Vec::new(), 0, 0) }, AlertKind::Size), None);
    }

    #[test]
    fn a_cause_is_news_once_for_a_quarter_of_an_hour_and_a_flood_is_cut() {
        let ids = |alerts: &[Alert]| Vec::from_iter(alerts.iter().filter_map(|alert| alert.subject.cause_id.clone()));
        let up_to = |last| figures((1..=last).map(|id| cause(id, "jobs", 1)).collect(), 0, 0);
        let mut known = None;
        assert_eq!(breaches(&up_to(2), &[], &mut known), [], "these were there before");
        let firing = breaches(&up_to(3), &[], &mut known);
        assert_eq!(ids(&firing), ["3"]);
        assert_eq!(ids(&breaches(&up_to(3), &firing, &mut known)), ["3"]);
        assert_eq!(
            breaches(&Figures { measured_at: Timestamp::UNIX_EPOCH + NOVELTY, ..up_to(3) }, &firing, &mut known),
            []
        );
        assert_eq!(breaches(&up_to(500), &[], &mut known).len(), MAX_NEW_CAUSES);
    }
}

//! The desk's figures under their names. `docs/metrics.md` lists them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, NoLabelSet};
use prometheus_client::metrics::MetricType;
use restante_desk::alerts::notify::ReceiverStatus;
use restante_desk::alerts::{AlertSeverity, Figures, LedgerFigures, Snapshot, Totals};
use restante_desk::service::schedules::ScheduledFigures;
use restante_desk::{Caller, State};

const NO_LABELS: [(&str, &str); 0] = [];

pub struct DeskMetrics {
    pub snapshot: Snapshot,
    /// With one, the queues of virtual hosts that it may not enter are left out.
    pub caller: Option<Caller>,
}

impl Collector for DeskMetrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut families = Families(encoder);
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        families.gauges("restante_build_info", "The version of Restante.", [(version, 1u64)])?;
        let help = "Tasks and requests of the desk that failed for a bug.";
        families.counters("restante_panics", help, [(NO_LABELS, restante_desk::panics())])?;
        if let Some(figures) = &self.snapshot.figures {
            let shows = |vhost: &str| self.caller.as_ref().is_none_or(|caller| caller.may_enter(vhost));
            families.queues(figures, &shows)?;
            families.health(figures)?;
            if let Ok(ledger) = &figures.ledger {
                families.ledger(ledger, figures, &shows)?;
            }
            if let Some(scheduled) = &figures.scheduled {
                families.scheduled(scheduled)?;
            }
        }
        families.alerts(&self.snapshot)
    }
}

impl fmt::Debug for DeskMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("DeskMetrics").finish_non_exhaustive()
    }
}

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    fn queues(&mut self, figures: &Figures, shows: &dyn Fn(&str) -> bool) -> fmt::Result {
        let queues = || {
            figures
                .queues
                .iter()
                .filter(|queue| shows(&queue.vhost))
                .map(|queue| (of_queue(&queue.vhost, &queue.name), queue))
        };
        self.gauges(
            "rabbitmq_dlq_size",
            "Messages in a dead-letter queue, and its letters in review.",
            queues().filter_map(|(labels, queue)| Some((labels, queue.size?))),
        )?;
        self.gauges(
            "rabbitmq_dlq_rate",
            "Letters that reached a dead-letter queue in the last minute.",
            queues().filter_map(|(labels, queue)| Some((labels, queue.rate?.per_minute))),
        )?;
        self.gauges(
            "restante_unmuted_size",
            "A dead-letter queue's size, without the letters of muted causes.",
            queues().filter_map(|(labels, queue)| Some((labels, figures.unmuted_size(queue)?.total()))),
        )?;
        self.gauges(
            "restante_new_letters",
            "Letters of the last minute that count toward the rate alert.",
            queues().filter_map(|(labels, queue)| Some((labels, figures.new_letters(queue)?.total()))),
        )
    }

    fn health(&mut self, figures: &Figures) -> fmt::Result {
        let time = figures.measured_at.as_duration().as_secs_f64();
        self.gauge("restante_measured_timestamp_seconds", "When the desk's figures were measured.", time)?;
        self.gauge(
            "restante_broker_up",
            "Whether the desk reaches its broker.",
            u64::from(figures.broker_error.is_none()),
        )?;
        self.gauge("restante_ledger_up", "Whether the desk reaches its ledger.", u64::from(figures.ledger.is_ok()))?;
        self.gauge("restante_stopped_intakes", "Queues that the desk should take and cannot.", figures.stopped.len())
    }

    fn ledger(&mut self, ledger: &LedgerFigures, figures: &Figures, shows: &dyn Fn(&str) -> bool) -> fmt::Result {
        let summary = &ledger.summary;
        let sources = |total: fn(&Totals) -> u64| {
            summary.sources.iter().filter(|((vhost, ..), _)| shows(vhost)).map(
                move |((vhost, queue, reason), totals)| {
                    ([("vhost", vhost.as_str()), ("queue", queue), ("reason", reason.as_str())], total(totals))
                },
            )
        };
        self.counters(
            "restante_deaths",
            "Deaths that the desk took, by source queue and reason.",
            sources(|all| all.deaths),
        )?;
        self.counters("restante_retries", "Retries that were sent.", sources(|all| all.retries))?;
        self.counters("restante_replays", "Letters that were replayed.", sources(|all| all.replays))?;
        let letters =
            summary.taken.iter().filter(|((vhost, _), _)| shows(vhost)).flat_map(|((vhost, queue), taken)| {
                let labels =
                    move |state: State| [("vhost", vhost.as_str()), ("queue", queue), ("state", state.as_str())];
                State::ALL.iter().map(move |&state| (labels(state), taken.letters.of(state)))
            });
        self.gauges("restante_letters", "Letters in the ledger, by dead-letter queue and state.", letters)?;
        self.gauge(
            "restante_unrouted_letters",
            "Letters in review that had no route.",
            summary.unrouted().map(|cause| cause.letters.review).sum::<u64>(),
        )?;
        let age =
            summary.oldest_in_review.map_or(0.0, |oldest| figures.measured_at.duration_since(oldest).as_secs_f64());
        self.gauge(
            "restante_oldest_letter_age_seconds",
            "The age of the oldest letter in review, or 0.",
            age.max(0.0),
        )?;
        self.gauge(
            "restante_sends_behind_seconds",
            "How overdue the earliest retry or replay is.",
            ledger.overdue.as_secs_f64(),
        )?;
        self.gauge("restante_ledger_used_bytes", "The size of the ledger.", ledger.used_bytes)?;
        self.gauge("restante_ledger_max_bytes", "The size at which letters wait in the broker.", ledger.max_bytes)
    }

    fn scheduled(&mut self, scheduled: &ScheduledFigures) -> fmt::Result {
        self.gauge("restante_scheduled_messages", "Messages that are held until their time.", scheduled.count)?;
        let help = "How overdue the earliest scheduled message is.";
        self.gauge("restante_scheduled_behind_seconds", help, scheduled.behind_seconds)?;
        let help = "Messages with x-schedule-cancel that found nothing under their key.";
        self.counters("restante_scheduled_missed_cancels", help, [(NO_LABELS, scheduled.missed_cancels)])?;
        let (name, late) = ("restante_scheduled_lateness_seconds", &scheduled.lateness);
        let help = "How long after their time scheduled messages were released.";
        let mut histogram = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        histogram.encode_histogram::<NoLabelSet>(late.sum_micros as f64 / 1e6, late.count(), &late.buckets(), None)
    }

    fn alerts(&mut self, snapshot: &Snapshot) -> fmt::Result {
        let firing = AlertSeverity::ALL.iter().map(|&severity| {
            (
                [("severity", severity.as_str())],
                snapshot.firing.iter().filter(|alert| alert.severity == severity).count(),
            )
        });
        self.gauges("restante_alerts_firing", "The desk's own alerts that fire now.", firing)?;
        let receivers = |count: fn(&ReceiverStatus) -> u64| {
            snapshot.receivers.iter().map(move |receiver| ([("receiver", receiver.name.as_str())], count(receiver)))
        };
        self.gauges(
            "restante_notices_waiting",
            "Notices that a receiver has yet to get.",
            receivers(|all| all.waiting),
        )?;
        self.counters("restante_notices_delivered", "Notices that a receiver took.", receivers(|all| all.delivered))?;
        self.counters("restante_notices_dropped", "Notices that were given up.", receivers(|all| all.dropped))?;
        self.counters(
            "restante_notice_failures",
            "Attempts to deliver that failed.",
            receivers(|all| all.failed_attempts),
        )
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn gauges<L: EncodeLabelSet, V: EncodeGaugeValue>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, V)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    /// The encoder adds `_total` to the name.
    fn counters<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        series.into_iter().try_for_each(|(labels, value)| {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }
}

fn of_queue<'a>(vhost: &'a str, queue: &'a str) -> [(&'static str, &'a str); 2] {
    [("vhost", vhost), ("queue", queue)]
}

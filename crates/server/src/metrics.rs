//! The broker's figures for Prometheus, under the names and labels of RabbitMQ's own plugin where it has them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use restante_broker::{Pressure, QueueKind, Reason, Totals, Traffic};

use crate::descriptors;
use crate::handle::{Handle, Stopped};
use crate::memory::resident_bytes;

const PROTOCOL: (&str, &str) = ("protocol", "amqp091");
const QUEUE_TYPES: [(QueueKind, &str); 2] =
    [(QueueKind::Classic, "rabbit_classic_queue"), (QueueKind::Quorum, "rabbit_quorum_queue")];
/// Dead-lettering here is one atomic step, which is at least what RabbitMQ means by `at_least_once`.
const STRATEGIES: [(bool, &str); 2] = [(false, "disabled"), (true, "at_least_once")];

type Figure = fn(&Traffic) -> u64;

const DELIVERIES: [(&str, &str, Figure); 8] = [
    ("delivered", "Messages delivered to consumers", Traffic::deliver_get),
    ("delivered_consume_manual_ack", "Messages pushed to consumers that acknowledge", |it| it.deliver),
    ("delivered_consume_auto_ack", "Messages pushed to consumers that do not acknowledge", |it| it.deliver_no_ack),
    ("delivered_get_manual_ack", "Messages fetched by basic.get, to be acknowledged", |it| it.get),
    ("delivered_get_auto_ack", "Messages fetched by basic.get, not to be acknowledged", |it| it.get_no_ack),
    ("get_empty", "Calls of basic.get that found no message", |it| it.get_empty),
    ("redelivered", "Messages delivered again", |it| it.redeliver),
    ("acknowledged", "Messages acknowledged by consumers", |it| it.ack),
];

/// The figures of one moment.
#[derive(Debug)]
pub struct Metrics {
    totals: Totals,
    pressure: Pressure,
    resident_bytes: Option<u64>,
}

impl Handle {
    pub async fn metrics(&self) -> Result<Metrics, Stopped> {
        let (totals, pressure) = self.read(|broker| (broker.totals(), broker.pressure())).await?;
        Ok(Metrics { totals, pressure, resident_bytes: resident_bytes() })
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_levels(&mut encoder)?;
        self.encode_events(&mut encoder)?;
        self.encode_messages(&mut encoder)?;
        self.encode_deaths(&mut encoder)
    }
}

impl Metrics {
    fn encode_levels(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let (totals, depth) = (&self.totals, &self.totals.depth);
        let Pressure { alarms, readings, memory_limit, disk_free_limit, blocked_connections } = self.pressure;
        let always = [
            ("rabbitmq_connections", "Open connections", totals.connections as u64),
            ("rabbitmq_channels", "Open channels", totals.channels as u64),
            ("rabbitmq_consumers", "Consumers", totals.consumers as u64),
            ("rabbitmq_queues", "Queues", totals.queues as u64),
            ("rabbitmq_queue_consumers", "Consumers of all queues", totals.consumers as u64),
            ("rabbitmq_queue_messages", "Messages in all queues", depth.total()),
            ("rabbitmq_queue_messages_ready", "Messages ready for delivery", depth.ready),
            ("rabbitmq_queue_messages_unacked", "Messages delivered and not yet acknowledged", depth.unacknowledged),
            ("rabbitmq_queue_messages_bytes", "The bodies of the messages in all queues", depth.total_bytes),
            ("rabbitmq_queue_messages_ready_bytes", "The bodies of ready messages", depth.ready_bytes),
            ("rabbitmq_queue_messages_unacked_bytes", "The bodies of delivered messages", depth.unacknowledged_bytes),
            ("restante_broker_letters_waiting", "Dead letters that wait for room in a full queue", depth.waiting),
            ("restante_broker_message_memory_bytes", "Messages in memory", totals.memory as u64),
            ("restante_broker_message_memory_budget_bytes", "The budget for those", totals.memory_budget as u64),
            ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", alarms.memory.into()),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", alarms.disk.into()),
            ("restante_broker_connections_blocked", "Connections that an alarm blocks", blocked_connections as u64),
        ];
        let if_known = [
            ("restante_broker_memory_used_bytes", "The anonymous resident memory of the process", readings.memory),
            ("rabbitmq_resident_memory_limit_bytes", "The memory at which publishers are blocked", memory_limit),
            ("rabbitmq_disk_space_available_bytes", "The free space on the broker's disk", readings.disk_free),
            (
                "rabbitmq_disk_space_available_limit_bytes",
                "The free space at which publishers are blocked",
                disk_free_limit,
            ),
            ("rabbitmq_process_resident_memory_bytes", "The resident memory of the process", self.resident_bytes),
            ("rabbitmq_process_max_fds", "The limit on open files", descriptors::limit_if_any()),
        ];
        let known = if_known.into_iter().filter_map(|(name, help, value)| Some((name, help, value?)));
        for (name, help, value) in always.into_iter().chain(known) {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))?;
        }
        Ok(())
    }

    fn encode_events(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Totals { churn, counters, .. } = &self.totals;
        let enqueued = QUEUE_TYPES.iter().map(|&(kind, _)| counters.queue_traffic(kind).publish).sum();
        for (name, help, count) in [
            ("rabbitmq_connections_opened", "Connections opened", churn.connection_created),
            ("rabbitmq_connections_closed", "Connections closed", churn.connection_closed),
            ("rabbitmq_channels_opened", "Channels opened", churn.channel_created),
            ("rabbitmq_channels_closed", "Channels closed", churn.channel_closed),
            ("rabbitmq_queues_declared", "Declarations of queues", churn.queue_declared),
            ("rabbitmq_queues_created", "Queues created", churn.queue_created),
            ("rabbitmq_queues_deleted", "Queues deleted", churn.queue_deleted),
            ("rabbitmq_queue_messages_published", "Messages that entered a queue", enqueued),
            ("restante_broker_unrouted", "Dead letters and due messages that had no route", counters.unrouted),
        ] {
            ConstCounter::new(count).encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }
        let (name, late) = ("restante_broker_expiry_lateness_seconds", &counters.expiries);
        let help = "How long after their time messages expired";
        let mut histogram = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        histogram.encode_histogram::<NoLabelSet>(late.sum_micros as f64 / 1e6, late.count(), &late.buckets(), None)
    }

    fn encode_messages(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let (totals, traffic) = (&self.totals, &self.totals.counters.traffic);
        for (what, help, count) in [
            ("received", "Messages received from publishers", traffic.publish),
            ("received_confirm", "Messages received from publishers that want a confirm", totals.confirms_asked),
            ("confirmed", "Messages confirmed to publishers", totals.confirmed),
            ("unroutable_dropped", "Messages that had no route and were not mandatory", traffic.drop_unroutable),
            ("unroutable_returned", "Messages that had no route and were returned", traffic.return_unroutable),
        ] {
            encode_global(encoder, what, help, [([PROTOCOL], count)])?;
        }
        for (what, help, figure) in DELIVERIES {
            let series = QUEUE_TYPES
                .map(|(kind, name)| ([PROTOCOL, ("queue_type", name)], figure(totals.counters.queue_traffic(kind))));
            encode_global(encoder, what, help, series)?;
        }
        Ok(())
    }

    fn encode_deaths(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for reason in Reason::ALL {
            let series = QUEUE_TYPES.into_iter().flat_map(|(kind, name)| {
                STRATEGIES.map(|(has_exchange, strategy)| {
                    let labels = [("queue_type", name), ("dead_letter_strategy", strategy)];
                    (labels, self.totals.counters.deaths(kind, has_exchange, reason))
                })
            });
            let help = format!("Messages that died with the reason {}", reason.name());
            encode_global(encoder, &format!("dead_lettered_{}", reason.name()), &help, series)?;
        }
        Ok(())
    }
}

fn encode_global<const LABELS: usize>(
    encoder: &mut DescriptorEncoder,
    what: &str,
    help: &str,
    series: impl IntoIterator<Item = ([(&'static str, &'static str); LABELS], u64)>,
) -> fmt::Result {
    let name = format!("rabbitmq_global_messages_{what}");
    let mut family = encoder.encode_descriptor(&name, help, None, MetricType::Counter)?;
    series.into_iter().try_for_each(|(labels, count)| ConstCounter::new(count).encode(family.encode_family(&labels)?))
}

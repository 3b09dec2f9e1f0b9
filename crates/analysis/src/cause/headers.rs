//! Every header that tells of a failure, found in one pass.

use restante_amqp::{Table, Value};

use crate::Settings;

macro_rules! headers {
    ($($field:ident = $($name:literal)|+,)*) => {
        #[derive(Default)]
        pub struct Headers<'a> {
            $(pub $field: Option<Value<'a>>,)*
            /// From the headers that the user names, in their order of preference.
            pub named_error: Option<(usize, Value<'a>)>,
            pub named_source: Option<(usize, Value<'a>)>,
        }

        impl<'a> Headers<'a> {
            fn field(&mut self, name: &[u8]) -> Option<&mut Option<Value<'a>>> {
                match name {
                    $($($name)|+ => Some(&mut self.$field),)*
                    _ => None,
                }
            }
        }
    };
}

headers! {
    deaths = b"x-death",
    unrouted = b"x-restante-unrouted",

    spring_message = b"x-exception-message",
    spring_trace = b"x-exception-stacktrace",
    original_exchange = b"x-original-exchange",
    spring_key = b"x-original-routingKey",
    spring_class = b"__TypeId__",

    masstransit_reason = b"MT-Reason",
    masstransit_class = b"MT-Fault-ExceptionType",
    masstransit_message = b"MT-Fault-Message",
    masstransit_trace = b"MT-Fault-StackTrace",
    masstransit_time = b"MT-Fault-Timestamp",
    masstransit_address = b"MT-Fault-InputAddress",
    masstransit_retries = b"MT-Fault-RetryCount",
    masstransit_redeliveries = b"MT-Redelivery-Count" | b"MT-Fault-RedeliveryCount",

    nservicebus_class = b"NServiceBus.ExceptionInfo.ExceptionType",
    nservicebus_message = b"NServiceBus.ExceptionInfo.Message",
    nservicebus_trace = b"NServiceBus.ExceptionInfo.StackTrace",
    nservicebus_time = b"NServiceBus.TimeOfFailure",
    nservicebus_queue = b"NServiceBus.FailedQ",
    nservicebus_retries = b"NServiceBus.Retries",

    rebus_details = b"rbs2-error-details",
    rebus_queue = b"rbs2-source-queue",

    wolverine_class = b"exception-type",
    wolverine_message = b"exception-message",
    wolverine_trace = b"exception-stack",
    wolverine_time = b"failed-at",
    wolverine_destination = b"original-destination",
    wolverine_attempts = b"attempts",

    celery_task = b"task",
    celery_id = b"id",
    celery_retries = b"retries",

    symfony_error = b"X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\ErrorDetailsStamp",
    symfony_redelivery = b"X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\RedeliveryStamp",
    symfony_failure = b"X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\SentToFailureTransportStamp",
    symfony_class = b"type",

    kicks_info = b"retry_info",

    error = b"x-error" | b"x-error-message" | b"x-last-error" | b"x-exception" | b"error" | b"error-message"
        | b"error_message" | b"errorMessage" | b"exception",
    error_reason = b"x-error-reason" | b"x-failure-reason" | b"x-death-reason" | b"x-dlq-reason",
    error_class = b"x-error-type" | b"x-error-class" | b"x-exception-type" | b"x-exception-class",
    trace = b"x-stacktrace" | b"x-stack-trace" | b"x-error-stack" | b"x-traceback",
    source = b"x-original-queue" | b"x-source-queue",
    original_key = b"x-original-routing-key",
    retries = b"x-retries" | b"x-retry-count",
}

impl<'a> Headers<'a> {
    pub fn read(table: Table<'a>, settings: &Settings) -> Self {
        let mut headers = Self::default();
        for (name, value) in table.iter() {
            if matches!(value, Value::Void) {
                continue;
            }
            if let Some(field) = headers.field(name) {
                field.get_or_insert(value);
            }
            prefer(&mut headers.named_error, &settings.error_headers, name, value);
            prefer(&mut headers.named_source, &settings.source_headers, name, value);
        }
        headers
    }
}

fn prefer<'a>(best: &mut Option<(usize, Value<'a>)>, wanted: &[String], name: &[u8], value: Value<'a>) {
    if let Some(rank) = wanted.iter().position(|wanted| wanted.as_bytes().eq_ignore_ascii_case(name))
        && best.is_none_or(|(best, _)| rank < best)
    {
        *best = Some((rank, value));
    }
}

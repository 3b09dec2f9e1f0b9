//! The desk's readers of dead letters.
//!
//! An input's parts are the queue that the letter lay in, its routing key, its type, its body, and then its headers.
//! A header is its name, `=`, a type tag and the value, without a length.

#![no_main]

#[path = "../../../crates/analysis/tests/letters/samples.rs"]
#[allow(dead_code, reason = "that crate's tests use more of it")]
mod samples;

use bytes::Bytes;
use restante_amqp::wire::Put;
use restante_amqp::{Message, Properties, Table, Value};
use restante_analysis::{Settings, cause};
use restante_fuzz::{SEPARATOR, parts, within_memory, write_seeds};

/// For the letters that have no sample, with a line for each part.
const WRITTEN: [&str; 9] = [
    "jobs.dlq\nerror.jobs\n\n{}\nx-exception-message=SOrder 17 of a@b.example on Mon, 3 Jan at 'A-1' /a?b=c\n\
     x-exception-stacktrace=Sa.Wrapper: x\tCaused by: a.B: c\nx-original-exchange=Sshop\nx-original-routingKey=Sjobs",
    "jobs_error\n\n\n{}\nMT-Reason=Sfault\nMT-Fault-ExceptionType=SA.B\nMT-Fault-Message=Sno\nMT-Fault-RetryCount=S2\n\
     MT-Fault-Timestamp=S2026-01-31T09:30:00Z\nMT-Fault-InputAddress=Srabbitmq://h/v/jo%62s?bind=true",
    "error\n\n\n{}\nNServiceBus.ExceptionInfo.ExceptionType=SA.B\nNServiceBus.ExceptionInfo.Message=Sno\n\
     NServiceBus.TimeOfFailure=S2026-01-31 09:30:00:123456 Z\nNServiceBus.FailedQ=Sjobs\nNServiceBus.Retries=S3",
    "error\n\n\n{}\nrbs2-source-queue=Sjobs\n\
     rbs2-error-details=S5 unhandled exceptions: 2026-01-31 09:30:00 +01:00: System.Exception: no",
    "wolverine-dead-letter-queue\n\n\n{}\nexception-type=SA.B\nexception-message=Sno\nattempts=S3\n\
     failed-at=S2026-01-31 09:30:00:123456 Z\noriginal-destination=Srabbitmq://queue/jobs",
    "jobs-error\njobs\n\n{}\nretry_info=S[{\"error_class\":\"A\",\"error_message\":\"no\",\"num_attempts\":5,\
     \"failed_at\":\"2026-01-31T09:30:00Z\",\"backtrace\":[\"a\"],\"properties\":{\"headers\":{\"a\":1}}}]",
    "EasyNetQ_Default_Error_Queue\n\nEasyNetQ.SystemMessages.Error\n{\"RoutingKey\":\"k\",\"Exchange\":\"x\",\
     \"Queue\":\"jobs\",\"Exception\":\"System.AggregateException ---> A: no\",\"Message\":\"e30=\",\
     \"DateTime\":\"/Date(1312196313848+0100)/\",\"BasicProperties\":{\"ContentType\":\"a/b\",\"DeliveryMode\":2,\
     \"Expiration\":\"5\",\"Headers\":{\"a\":[1,0.5,null,{\"b\":true}]}}}",
    "dead\njobs\n\n\nmy-error=S\x1b[31mno «d1» 0a:1b:ff\x1b[0m\nmy-source=Sjobs\nx-error-type=SA\nx-retries=S1",
    "amq.restante.unrouted\njobs\n\n\nx-restante-unrouted=Sscheduled_no_route",
];

libfuzzer_sys::fuzz_target!(init: write_seeds(seeds), |input: &[u8]| within_memory(4 << 20, || read_letter(input)));

fn read_letter(input: &[u8]) {
    let (taken_from, message) = letter(input);
    let settings = Settings {
        error_headers: vec!["my-error".into()],
        source_headers: vec!["my-source".into()],
        ..Settings::default()
    };
    let found = cause::diagnose(&message, &taken_from, &settings);

    let is_safe = |text: &str, most, kept: &str| {
        (1..=most).contains(&text.chars().count())
            && text.chars().all(|character| kept.contains(character) || !cause::is_unprintable(character))
    };
    assert!(is_safe(&found.cause, 200, ""), "{found:?}");
    assert!(found.error.iter().all(|error| is_safe(error, 1000, "\n\t")), "{found:?}");
    assert!(cause::stack_trace(&message).is_none_or(|trace| is_safe(&trace, 64 << 10, "\n\t")));
    // A letter is sent back by these, and the ledger holds the queue's name as text.
    assert!(found.queue.iter().all(|queue| (1..=255).contains(&queue.len()) && !queue.contains('\0')), "{found:?}");
    assert!(found.exchange.iter().chain([&found.routing_key]).all(|name| name.len() <= 255), "{found:?}");

    cause::precautions(&message);
    cause::takes_only_text_headers(&message);
    if let Some(headers) = cause::wrapped_headers(&message) {
        Table::parse(headers.as_table().as_bytes()).expect("wrapped headers are a valid table");
    }
    if let Some(inner) = cause::rerun(&message).filter(|_| Properties::parse(&message.properties).is_ok()) {
        assert!(inner.exchange.len() <= 255 && inner.routing_key.len() <= 255);
        Properties::parse(&inner.properties).expect("a broker would take what is sent again");
    }
}

fn letter(input: &[u8]) -> (String, Message) {
    let mut parts = parts(input);
    let [queue, key, kind] = [(); 3].map(|()| parts.next().map_or(&[][..], |part| &part[..part.len().min(255)]));
    let (body, mut headers, mut properties) = (parts.next().unwrap_or_default(), Vec::new(), Vec::new());
    for header in parts {
        let (name, value) = header.split_at(memchr::memchr(b'=', header).unwrap_or(0));
        let [_, tag, value @ ..] = value else { continue };
        headers.put_short(name);
        headers.push(*tag);
        if b"SxAF".contains(tag) { headers.put_long(value) } else { headers.extend_from_slice(value) }
    }
    Properties { headers: Some(Table::trusted(&headers)), kind: Some(kind), ..Properties::default() }
        .write(&mut properties);
    let (routing_key, body) = (Bytes::copy_from_slice(key), Bytes::copy_from_slice(body));
    let queue = str::from_utf8(queue).ok().filter(|name| !name.is_empty() && !name.contains('\0')).unwrap_or("dead");
    (queue.into(), Message { exchange: "dlx".into(), routing_key, properties: properties.into(), body })
}

fn seeds() -> Vec<Vec<u8>> {
    let header = |(name, value): (&[u8], Value)| {
        let mut encoded = Vec::new();
        value.write(&mut encoded);
        if b"SxAF".contains(&encoded[0]) {
            encoded.drain(1..5);
        }
        [name, b"=", &encoded].concat()
    };
    let sampled = samples::samples().into_iter().chain(samples::framework_letters()).map(
        |samples::Sample { lay_in, message, .. }| {
            let start =
                [lay_in.as_bytes(), &message.routing_key, message.properties().kind.unwrap_or(b""), &message.body];
            start
                .map(Vec::from)
                .into_iter()
                .chain(message.headers().iter().map(header))
                .collect::<Vec<_>>()
                .join(SEPARATOR)
        },
    );
    sampled.chain(WRITTEN.map(|text| text.lines().map(str::as_bytes).collect::<Vec<_>>().join(SEPARATOR))).collect()
}

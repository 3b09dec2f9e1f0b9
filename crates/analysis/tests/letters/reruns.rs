//! What each framework's consumer gets when its letter is sent again.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use restante_amqp::{Message, Properties, TableBuf, Value};
use restante_analysis::cause::{Precautions, precautions, rerun, takes_only_text_headers, wrapped_headers};
use serde_json::{Value as Json, json};

use crate::making::{framework_letters, letter, samples, with_table};

fn sample(source: &str) -> Message {
    samples().into_iter().chain(framework_letters()).find(|sample| sample.source == source).unwrap().message
}

/// Apart from the broker's records of its deaths.
fn names(message: &Message) -> Vec<&str> {
    let names = message.headers().iter().map(|(name, _)| str::from_utf8(name).unwrap());
    names.filter(|name| !name.contains("-death")).collect()
}

fn with_header(message: &Message, name: &str, text: &str) -> Message {
    let (headers, mut properties) = (message.headers().to_buf().with(name, Value::text(text)), Vec::new());
    Properties { headers: Some(headers.as_table()), ..message.properties() }.write(&mut properties);
    Message { properties: properties.into(), ..message.clone() }
}

fn inner<'a>(message: &'a Message, header: &str, name: &str) -> Option<Value<'a>> {
    if let Value::Table(table) = message.header(header)? { table.get(name) } else { None }
}

#[test]
fn a_letter_with_no_mark_that_matters_goes_as_it_is() {
    let others = ["nestjs_event", "taskiq_task", "watermill_rejected"].map(sample);
    let own =
        letter("k", &[("x-exception-message", "no"), ("attempts", "3"), ("x-retries", "2"), ("expires", "1")], &[]);
    let real = samples().into_iter().filter(|sample| !sample.source.starts_with("symfony")).map(|it| it.message);
    for message in real.chain(others).chain([own]) {
        assert_eq!((rerun(&message), precautions(&message)), (None, Precautions::default()), "{message:?}");
    }
}

#[test]
fn the_headers_of_a_failure_are_removed_and_no_others() {
    let marked = |headers: &[(&str, &str)]| with_header(&letter("k", headers, &[]), "tenant", "acme");
    let cases = [
        (
            sample("nservicebus_failed"),
            &["NServiceBus.EnclosedMessageTypes", "NServiceBus.MessageId", "NServiceBus.MessageIntent"][..],
        ),
        (sample("rebus_delivery_count"), &["rbs2-content-type", "rbs2-intent", "rbs2-msg-id", "rbs2-msg-type"]),
        (sample("spring_cloud_stream_partition"), &[]),
        (sample("spring_retry_count"), &[]),
        (marked(&[("MT-Reason", "fault"), ("MT-Fault-Message", "no"), ("MT-Redelivery-Count", "3")]), &["tenant"]),
        (marked(&[("exception-type", "A"), ("failed-at", "1"), ("attempts", "3")]), &["tenant"]),
        (
            marked(&[("_watermill_message_uuid", "1"), ("reason_poisoned", "no")]),
            &["_watermill_message_uuid", "tenant"],
        ),
        (marked(&[("NServiceBus.Retries", "2"), ("MT-Reason", "fault")]), &["tenant"]),
    ];
    for (message, kept) in cases {
        let again = rerun(&message).unwrap();
        assert_eq!((names(&again).as_slice(), &again.body), (kept, &message.body));
        assert_eq!(again.properties().message_id, message.properties().message_id);
    }
}

#[test]
fn a_message_that_died_in_an_error_queue_keeps_its_report() {
    assert_eq!(rerun(&letter("k", &[("NServiceBus.FailedQ", "orders")], &[("error", "maxlen", 1)])), None);
    assert_eq!(rerun(&letter("k", &[("MT-Reason", "fault")], &[("orders_error", "expired", 1)])), None);
}

#[test]
fn counters_and_deadlines_that_would_stop_a_handler_are_renewed() {
    let rascal = rerun(&sample("rascal_immediate_nack")).unwrap();
    let state = ["recovery", "error", "originalRoutingKey"].map(|name| inner(&rascal, "rascal", name));
    assert_eq!(state, [None, None, Some(Value::text("order.paid"))]);
    assert_eq!(rerun(&sample("brighter_handled_count")).unwrap().header("HandledCount"), Some(Value::I32(0)));

    let job = r#"{"uuid":"1","displayName":"A","retryUntil":1798696466,"data":{"retryUntil":5, "a":1.50}}"#;
    let laravel = rerun(&Message { body: job.into(), ..sample("laravel_attempts_used") }).unwrap();
    assert_eq!(inner(&laravel, "laravel", "attempts"), Some(Value::I32(0)));
    assert_eq!(laravel.body, job.replace("1798696466", "null"));

    let task = letter("k", &[("task", "ship"), ("id", "1"), ("expires", "2026-01-31T09:30:00+00:00")], &[]);
    assert_eq!(rerun(&task).unwrap().header("expires"), Some(Value::Void));

    let (fault, mut properties) = (TableBuf::new().with("MT-Reason", Value::text("fault")), Vec::new());
    let content_type = Some(&b"application/vnd.masstransit+json"[..]);
    Properties { content_type, headers: Some(fault.as_table()), ..Properties::default() }.write(&mut properties);
    let envelope = r#"{"message": {"n": 3}, "headers": {"MT-Redelivery-Count": 12}}"#;
    let masstransit = Message { properties: properties.into(), ..with_table("k", &[], envelope) };
    assert_eq!(rerun(&masstransit).unwrap().body, envelope.replace("12", "0"));
}

fn easynetq(properties: &Json) -> Message {
    let wrapper = json!({"Exchange": "shop", "Exception": "no", "Message": "{}", "BasicProperties": properties});
    with_table("k", &[], wrapper.to_string())
}

#[test]
fn easynetqs_headers_get_their_types_back() {
    for source in ["easynetq_typed_headers", "easynetq_newtonsoft_headers"] {
        let expected = TableBuf::new().with("tenant", Value::text("acme")).with("version", Value::I32(2));
        assert_eq!(rerun(&sample(source)).unwrap().headers(), expected.as_table());
        assert_eq!(wrapped_headers(&sample(source)), Some(expected));
    }
    let typed = |code: u8, value: Json| json!({"Type": code, "Value": value});
    let bytes = json!({"$type": "System.Byte[], mscorlib", "$value": "YQ=="});
    let class =
        "System.Collections.Generic.Dictionary`2[[System.String, mscorlib],[System.Object, mscorlib]], mscorlib";
    for (kept, expected) in [
        (typed(1, Json::Null), "Void"),
        (typed(2, json!(true)), "Bool(true)"),
        (typed(3, json!(200)), "U8(200)"),
        (typed(4, json!(-2)), "I8(-2)"),
        (typed(5, json!(2)), "I16(2)"),
        (typed(7, json!(2)), "U32(2)"),
        (typed(8, json!(2)), "I64(2)"),
        (typed(9, json!(0.1)), "F32(0.1)"),
        (typed(10, json!(2)), "F64(2.0)"),
        (typed(11, json!(9.95)), "Decimal { scale: 2, digits: 995 }"),
        (typed(12, json!(7)), "Timestamp(7)"),
        (typed(13, json!("a")), "Text([97])"),
        (typed(15, json!([typed(14, json!("YQ=="))])), "Array([Text([97])])"),
        (
            typed(16, json!({"Type": typed(6, json!(6)), "Value": typed(6, json!(1))})),
            r#"Table({"Type": I32(6), "Value": I32(1)})"#,
        ),
        (typed(17, json!("YQ==")), "Bytes([97])"),
        (typed(3, json!(300)), r#"Table({"Type": I32(3), "Value": I32(300)})"#),
        (json!({"$type": "RabbitMQ.Client.AmqpTimestamp, RabbitMQ.Client", "UnixTime": 7}), "Timestamp(7)"),
        (json!({"$type": "RabbitMQ.Client.BinaryTableValue, RabbitMQ.Client", "Bytes": "YQ=="}), "Bytes([97])"),
        (json!({"$type": "System.Collections.ArrayList, mscorlib", "$values": [bytes]}), "Array([Text([97])])"),
        (json!({"$type": class, "Type": 6, "Value": bytes}), r#"Table({"Type": I32(6), "Value": Text([97])})"#),
    ] {
        let again = rerun(&easynetq(&json!({"Headers": {"h": kept}}))).unwrap();
        assert_eq!(format!("{:?}", again.header("h").unwrap()), expected);
    }
    for (kept, expected) in [("5000", Some("5000")), ("1.00:00:01.5000000", Some("86401500")), ("soon", None)] {
        let again = rerun(&easynetq(&json!({"Expiration": kept}))).unwrap();
        assert_eq!(again.properties().expiration, expected.map(str::as_bytes));
    }
}

#[test]
fn kicks_gets_back_the_properties_that_its_oldest_report_has_kept() {
    let again = rerun(&with_header(&sample("kicks_maxretry"), "edited", "yes")).unwrap();
    let Properties { content_type, message_id, correlation_id, delivery_mode, .. } = again.properties();
    assert_eq!(
        [content_type, message_id, correlation_id],
        ["application/json", "m-1042", "c-1042"].map(|it| Some(it.as_bytes()))
    );
    assert_eq!((delivery_mode, names(&again), again.header("x-death")), (Some(2), vec!["tenant", "edited"], None));

    let latest =
        json!({"error": "no", "properties": {"content_type": "application/octet-stream", "headers": {"a": 1}}});
    for time in ["2026-01-31 10:30:00 +0100", "2026-01-31 09:30:00 UTC", "2026-01-31T09:30:00.000Z"] {
        let reports = json!([latest, ["error", "no"], ["properties", {"message_id": "m", "timestamp": time}]]);
        let twice = letter("k", &[("retry_info", &reports.to_string())], &[]);
        let again = rerun(&twice).unwrap();
        assert_eq!(
            (again.properties().message_id, again.properties().timestamp),
            (Some(&b"m"[..]), Some(1_769_851_800))
        );
        assert_eq!(wrapped_headers(&twice), Some(TableBuf::new().with("a", Value::I32(1))));
    }
}

#[test]
fn symfonys_stamps_of_failing_are_removed_unless_it_is_signed() {
    for source in ["symfony_retry_json_serializer", "symfony_retry_php_serializer"] {
        let (message, signed) = (sample(source), with_header(&sample(source), "Body-Sign", "00"));
        let again = rerun(&message).unwrap();
        let text = String::from_utf8([&again.properties[..], &again.body].concat().escape_ascii().collect()).unwrap();
        let stamps = ["BusName", "Delay", "ErrorDetails", "Redelivery", "SentToFailureTransport"];
        assert_eq!(stamps.map(|stamp| text.contains(&format!("{stamp}Stamp"))), [true, false, false, false, false]);
        assert_eq!((precautions(&message), rerun(&again)), (Precautions::default(), None));
        assert_eq!(rerun(&signed), None);
        assert!(precautions(&signed).needs_dead_letter_exchange.is_some());
    }
}

/// The values are numbered: the envelope 1, its stamps 2, and then those of `stamps`.
fn envelope(stamps: &[(&str, &str)], message: &str) -> Message {
    let text = |text: &str| format!("s:{}:\"{text}\";", text.len());
    let class = |name| text(&format!(r"Symfony\Component\Messenger\Stamp\{name}Stamp"));
    let entries: String = stamps.iter().map(|(name, value)| class(name) + value).collect();
    let property = |name| text(&format!("\0Symfony\\Component\\Messenger\\Envelope\0{name}"));
    let members = format!("{}a:{}:{{{entries}}}{}{message}", property("stamps"), stamps.len(), property("message"));
    let php = format!(r#"O:36:"Symfony\Component\Messenger\Envelope":2:{{{members}}}"#);
    with_table("k", &[], php.replace('\\', r"\\").replace('"', "\\\"").replace('\'', r"\'").replace('\0', r"\0"))
}

#[test]
fn references_in_a_php_body_still_lead_to_their_values() {
    let (failure, bus) =
        (("SentToFailureTransport", r#"a:1:{i:0;O:1:"S":0:{}}"#), ("BusName", r#"a:1:{i:0;s:4:"}';R";}"#));
    let message = |to: u8| format!(r#"O:1:"M":4:{{i:0;E:3:"A:B";i:1;r:{to};i:2;R:{to};i:3;r:1;}}"#);
    let (old, new) = (envelope(&[failure, bus], &message(8)), envelope(&[bus], &message(6)));
    assert_eq!(rerun(&old).as_ref(), Some(&new));
    let in_base64 = |message: &Message| with_table("k", &[], BASE64_STANDARD.encode(&message.body));
    assert_eq!(rerun(&in_base64(&old)), Some(in_base64(&new)));

    for unsafe_to_change in [&message(4), r#"C:1:"M":4:{r:5;}"#, r#"s:99:"cut";"#] {
        let letter = envelope(&[failure, bus], unsafe_to_change);
        assert_eq!(rerun(&letter), None);
        assert!(precautions(&letter).needs_dead_letter_exchange.is_some());
    }
}

#[test]
fn only_watermill_takes_only_text_headers() {
    let sources: Vec<_> = framework_letters().into_iter().filter(|it| takes_only_text_headers(&it.message)).collect();
    assert_eq!(sources.iter().map(|it| it.source.as_str()).collect::<Vec<_>>(), ["watermill_rejected"]);
}

#[test]
fn a_message_waits_while_wolverines_inbox_may_know_its_id() {
    let wait = |id: &str, header: &str, reason: &str| {
        let (message, mut properties) = (letter("k", &[(header, "1.0")], &[("orders", reason, 1)]), Vec::new());
        Properties { message_id: Some(id.as_bytes()), ..message.properties() }.write(&mut properties);
        precautions(&Message { properties: properties.into(), ..message }).not_before.map(|(wait, _)| wait.as_secs())
    };
    let (guid, mark) = ("0d4f7a52-6c1b-4e83-8a10-b2c901041042", "wolverine-protocol-version");
    assert_eq!(wait(guid, mark, "rejected"), Some(370));
    assert_eq!([wait("m-1", mark, "rejected"), wait(guid, mark, "expired"), wait(guid, "a", "rejected")], [None; 3]);
}

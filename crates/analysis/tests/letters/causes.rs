use proptest::prelude::*;
use restante_amqp::{Array, Message, TableBuf, Value};
use restante_analysis::cause::{Diagnosis, Evidence, diagnose, precautions, rerun, signature, stack_trace};
use restante_analysis::{Reason, Settings};
use serde_json::json;

use crate::making::{DIED_AT, Sample, framework_letters, letter, mangled, samples, seeded, with_table};

fn read(message: &Message, taken_from: &str) -> Diagnosis {
    diagnose(message, taken_from, &Settings::default())
}

fn sample(source: &str) -> Sample {
    samples().into_iter().find(|sample| sample.source == source).unwrap()
}

#[test]
fn each_sample_gives_its_source_and_its_error_or_none() {
    use Reason::*;
    for Sample { source, lay_in, message } in samples() {
        let carrier = Some("RuntimeException: Carrier refused order 1042");
        let mailbox = Some("ValueError: mailbox ada@example.com is full (order 1042)");
        let expected = match source.as_str() {
            "amqplib_delayed_exchange_retry" => ("webhooks", Rejected, "webhook.send", Some("HTTP 503"), true),
            "bunny_retry_loop" => ("imports", Failed, "imports", None, true),
            "celery_quorum_delivery_limit" => ("billing-quorum", DeliveryLimit, "billing-quorum", None, false),
            "celery_quorum_retry_to_dlx" => ("billing-quorum", Rejected, "billing-quorum", None, true),
            "celery_reject_to_dlx" => ("billing", Rejected, "billing", None, false),
            "celery_retry" => ("billing", Rejected, "billing", None, true),
            "dramatiq_retries_to_xq" => ("emails", Rejected, "emails", mailbox, true),
            "faststream_rpc_and_reject" => ("signups", Rejected, "signups", None, false),
            "pika_delivery_limit" => ("orders", DeliveryLimit, "order.created", None, false),
            "pika_expired" => ("orders", Expired, "order.created", None, false),
            "pika_maxlen" => ("orders", Maxlen, "order.created", None, false),
            "pika_rejected" => ("orders", Rejected, "order.created", None, false),
            "rabbitmqadmin_dead_letter_policy" => ("ledger", Expired, "ledger", None, false),
            "symfony_retry_json_serializer" | "symfony_retry_php_serializer" => {
                ("shipping", Failed, "shipping", carrier, true)
            }
            other => panic!("nothing is expected of {other}"),
        };
        // Also as it arrives when someone moves it to another queue.
        let moved = Message { exchange: "".into(), routing_key: "elsewhere".into(), ..message.clone() };
        for found in [read(&message, &lay_in), read(&moved, "elsewhere")] {
            let key = str::from_utf8(&found.routing_key).unwrap();
            let queue = found.queue.as_deref().unwrap();
            assert_eq!((queue, found.reason, key, found.error.as_deref(), found.retried_already), expected, "{source}");
        }
    }
}

#[test]
fn the_samples_causes_evidence_and_traces() {
    for (source, cause, evidence, trace) in [
        ("celery_retry", "billing.charge", Evidence::Claimed, None),
        ("pika_rejected", "order.created", Evidence::Claimed, None),
        ("bunny_retry_loop", "imports", Evidence::Claimed, None),
        ("dramatiq_retries_to_xq", "ValueError: mailbox * is full (order *)", Evidence::Naming, Some("Traceback")),
        (
            "symfony_retry_json_serializer",
            "RuntimeException: Carrier refused order *",
            Evidence::Naming,
            Some("#0 /app"),
        ),
        (
            "symfony_retry_php_serializer",
            "RuntimeException: Carrier refused order *",
            Evidence::Naming,
            Some("#0 /app"),
        ),
    ] {
        let Sample { lay_in, message, .. } = sample(source);
        let found = read(&message, &lay_in);
        assert_eq!((found.cause.as_str(), found.evidence), (cause, evidence), "{source}");
        let start = stack_trace(&message).map(|found| found[..trace.map_or(0, str::len)].to_owned());
        assert_eq!(start.as_deref(), trace, "{source}");
    }
}

const WHEN: &str = "2026-01-31T09:30:00.25Z";

fn moved_by_frameworks() -> Vec<(&'static str, &'static str, Message)> {
    let failed = |headers: &[(&str, &str)]| letter("order.created", headers, &[]);
    let rebus = "System.AggregateException: 5 unhandled exceptions (no stock) ---> Shop.StockException: no stock\r\n   at Shop.Run()";
    let kicks = json!([
        {"error": "no stock", "error_class": "Shop.StockException", "error_message": "no stock", "num_attempts": 6,
         "failed_at": WHEN, "backtrace": ["at Shop.Run()"]},
        {"error": "an earlier one"},
    ]);
    let wrapper = format!(
        r#"{{"RoutingKey":"order.created","Exchange":"shop","Queue":"orders","Exception":{},"Message":"{{\"id\":7}}",
            "DateTime":"{WHEN}","BasicProperties":{{"Type":"Order","DeliveryMode":2,"Priority":0,"Headers":{{"n":[1]}}}}}}"#,
        json!(rebus)
    );
    vec![
        (
            "masstransit",
            "orders_error",
            failed(&[
                ("MT-Reason", "fault"),
                ("MT-Fault-ExceptionType", "Shop.StockException"),
                ("MT-Fault-Message", "no stock"),
                ("MT-Fault-StackTrace", "at Shop.Run()"),
                ("MT-Fault-Timestamp", "2026-01-31T09:30:00.2500000Z"),
                ("MT-Fault-InputAddress", "rabbitmq://broker/shop/orders?bind=true"),
            ]),
        ),
        (
            "nservicebus",
            "error",
            failed(&[
                ("NServiceBus.ExceptionInfo.ExceptionType", "Shop.StockException"),
                ("NServiceBus.ExceptionInfo.Message", "no stock"),
                ("NServiceBus.ExceptionInfo.StackTrace", "at Shop.Run()"),
                ("NServiceBus.TimeOfFailure", "2026-01-31 09:30:00:250000 Z"),
                ("NServiceBus.FailedQ", "orders"),
            ]),
        ),
        ("rebus", "error", failed(&[("rbs2-error-details", rebus), ("rbs2-source-queue", "orders")])),
        (
            "wolverine",
            "wolverine-dead-letter-queue",
            failed(&[
                ("exception-type", "Shop.StockException"),
                ("exception-message", "no stock"),
                ("exception-stack", "at Shop.Run()"),
                ("failed-at", "1769851800250"),
                ("original-destination", "rabbitmq://queue/orders"),
            ]),
        ),
        ("kicks", "orders-error", failed(&[("retry_info", &kicks.to_string())])),
        ("easynetq", "EasyNetQ_Default_Error_Queue", with_table("order.created", &[], wrapper)),
    ]
}

#[test]
fn frameworks_that_move_a_message_say_where_and_why_it_failed() {
    for (framework, taken_from, message) in moved_by_frameworks() {
        let expected = Diagnosis {
            reason: Reason::Failed,
            queue: Some("orders".into()),
            evidence: Evidence::Naming,
            exchange: (framework == "easynetq").then(|| "shop".into()),
            routing_key: "order.created".into(),
            died_at: (framework != "rebus").then(|| WHEN.parse().unwrap()),
            error: Some("Shop.StockException: no stock".into()),
            framework: Some(framework),
            retried_already: matches!(framework, "rebus" | "kicks"),
            cause: "Shop.StockException: no stock".into(),
            signature: signature(&message, "Shop.StockException: no stock"),
            unrouted: None,
        };
        assert_eq!(read(&message, taken_from), expected);
        assert_eq!(read(&message, "payroll_error2").evidence, Evidence::Claimed, "{framework:?}");
        assert!(stack_trace(&message).unwrap().contains("at Shop.Run()"), "{framework:?}");
    }
}

#[test]
fn each_frameworks_letter_gives_its_source_its_job_and_its_counter() {
    for Sample { source, lay_in, message } in framework_letters() {
        let no_stock = "System.InvalidOperationException: no stock";
        let expected = match source.as_str() {
            "brighter_handled_count" => (Some("brighter"), "greetings", "greetings", true, "greetings"),
            "easynetq_newtonsoft_headers" | "easynetq_typed_headers" => {
                (Some("easynetq"), "orders", "order.paid", false, no_stock)
            }
            "kicks_maxretry" => (Some("kicks"), "mail", "mail", true, "RuntimeError: mailbox full"),
            "laravel_attempts_used" => (Some("laravel"), "default", "default", true, r"App\Jobs\SendInvoice"),
            "laravel_other_job" => (Some("laravel"), "default", "default", true, r"App\Jobs\ResizeImage"),
            "nestjs_event" => (Some("nestjs"), "events", "events", false, "order_paid"),
            "nservicebus_failed" => (Some("nservicebus"), "Sales", "error", false, "The stock service did not answer"),
            "rascal_immediate_nack" => (Some("rascal"), "orders", "order.paid", true, "card declined for order"),
            "rebus_delivery_count" => (Some("rebus"), "billing", "error", true, "is over the limit"),
            "spring_cloud_stream_partition" => (Some("spring"), "orders.billing-1", "orders-1", false, "card declined"),
            "spring_retry_count" => (None, "payments", "payments", true, "payments"),
            "taskiq_task" => (Some("taskiq"), "taskiq", "taskiq", false, "shop.tasks:charge"),
            "watermill_rejected" => (Some("watermill"), "orders", "orders", false, "orders"),
            other => panic!("nothing is expected of {other}"),
        };
        let found = read(&message, &lay_in);
        let (queue, key) = (found.queue.as_deref().unwrap(), str::from_utf8(&found.routing_key).unwrap());
        let cause = if found.cause.contains(expected.4) { expected.4 } else { &found.cause };
        assert_eq!((found.framework, queue, key, found.retried_already, cause), expected, "{source}");
    }
}

#[test]
fn a_frameworks_header_of_the_wrong_type_makes_a_plain_letter() {
    let plain = letter("k", &[], &[("orders", "rejected", 1)]);
    let names =
        ["rascal", "laravel", "retry_info", "HandledCount", "task_name", "_watermill_message_uuid", "MT-Reason"];
    for name in names.into_iter().chain(["NServiceBus.FailedQ", "rbs2-source-queue", "exception-type", "retry-count"]) {
        for value in [Value::Bool(true), Value::F64(1.5), Value::Array(Array::default())] {
            let odd = with_table("k", plain.headers().to_buf().with(name, value).as_table().as_bytes(), "{}");
            assert_eq!(read(&odd, "dead"), read(&plain, "dead"), "{name}");
        }
    }
}

#[test]
fn a_rejected_symfony_message_is_not_retried_for_its_worker_has_done_so() {
    let bus = [(r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\BusNameStamp", "[]"), ("type", "Ship")];
    let found = read(&letter("k", &bus, &[("shipping", "rejected", 1)]), "dead");
    assert_eq!((found.reason, found.retried_already, found.cause.as_str()), (Reason::Rejected, true, "Ship"));
}

#[test]
fn spring_names_a_route_and_no_queue() {
    let trace = "ListenerExecutionFailedException: Listener threw\n\tat a.B\nCaused by: a.Boom: order 7\n\tat a.C";
    let headers = [("x-exception-stacktrace", trace), ("x-original-exchange", ""), ("x-original-routingKey", "orders")];
    for deaths in [&[][..], &[("later", "expired", 1)]] {
        let found = read(&letter("error.orders", &headers, deaths), "errors");
        assert_eq!((found.reason, found.queue, found.evidence), (Reason::Failed, None, Evidence::Naming));
        assert_eq!((found.exchange, found.routing_key), (Some("".into()), "orders".into()));
        assert_eq!(found.cause, "a.Boom: order *");
    }
    assert_eq!(read(&letter("failed", &headers, &[]), "errors").evidence, Evidence::Claimed);
    assert_eq!(read(&letter("orders.a", &headers, &[]), "orders.a.dlq").queue.as_deref(), Some("orders.a"));
}

#[test]
fn easynetq_is_unwrapped_with_its_properties() {
    let (.., wrapper) = moved_by_frameworks().pop().unwrap();
    let in_base64 = str::from_utf8(&wrapper.body).unwrap().replace(r#"{\"id\":7}"#, "eyJpZCI6N30=");
    for wrapper in [with_table("", &[], in_base64), wrapper] {
        let original = rerun(&wrapper).unwrap();
        assert_eq!(
            [&original.exchange, &original.routing_key, &original.body],
            ["shop", "order.created", r#"{"id":7}"#]
        );
        let properties = original.properties();
        assert_eq!(
            (properties.kind, properties.delivery_mode, properties.priority),
            (Some(&b"Order"[..]), Some(2), None)
        );
        assert_eq!(format!("{:?}", original.headers()), r#"{"n": Array([I32(1)])}"#);
    }
}

#[test]
fn a_wrapper_that_was_rejected_goes_back_whole() {
    let (.., Message { body, .. }) = moved_by_frameworks().pop().unwrap();
    let rejected = Message { body, ..letter("k", &[], &[("error_reports", "rejected", 1)]) };
    assert_eq!(read(&rejected, "dead").queue.as_deref(), Some("error_reports"));
    assert_eq!(rerun(&rejected), None);
}

#[test]
fn a_publishers_header_does_not_outweigh_the_brokers_record() {
    let forged = [("NServiceBus.FailedQ", "payroll")];
    let rejected = read(&letter("k", &forged, &[("orders", "rejected", 1)]), "error");
    assert_eq!((rejected.reason, rejected.queue.as_deref()), (Reason::Rejected, Some("orders")));
    assert_eq!(rejected.died_at.unwrap().as_second(), DIED_AT as i64);
    assert_eq!(read(&letter("k", &forged, &[("orders", "expired", 1)]), "error").evidence, Evidence::Claimed);

    let elsewhere = [("MT-Reason", "fault"), ("MT-Fault-InputAddress", "rabbitmq://broker/payroll")];
    assert_eq!(read(&letter("k", &elsewhere, &[]), "orders_error").evidence, Evidence::Claimed);
}

#[test]
fn a_wait_for_a_retry_is_not_the_failure() {
    let origin = |headers: &[(&str, &str)], deaths: &[(&str, &str, i64)]| {
        let found = read(&letter("k", headers, deaths), "error");
        format!("{} in {}", found.reason, found.queue.as_deref().unwrap_or("?"))
    };
    assert_eq!(
        origin(&[("NServiceBus.FailedQ", "orders")], &[("nsb.delay-level-00", "expired", 1)]),
        "failed in orders"
    );
    assert_eq!(origin(&[("NServiceBus.FailedQ", "orders")], &[("orders.dlq", "maxlen", 1)]), "maxlen in orders.dlq");
    assert_eq!(origin(&[], &[("later", "expired", 3), ("orders", "rejected", 3)]), "failed in orders");
    assert_eq!(origin(&[], &[("orders.wait", "expired", 1), ("orders", "rejected", 1)]), "failed in orders");
    assert_eq!(origin(&[("x-error", "boom")], &[("orders.retry", "expired", 1)]), "failed in ?");
    assert_eq!(origin(&[], &[("orders", "rejected", 1), ("orders.delay", "expired", 1)]), "rejected in orders");
    assert_eq!(origin(&[], &[("orders.dlq", "expired", 1), ("orders", "rejected", 1)]), "expired in orders.dlq");
    assert_eq!(origin(&[], &[("orders.delay", "expired", 1)]), "expired in orders.delay");
}

#[test]
fn the_headers_that_the_user_names_come_first() {
    let settings = Settings {
        error_headers: vec!["why".into(), "x-problem".into()],
        source_headers: vec!["from".into()],
        ..Settings::default()
    };
    let headers = [("x-exception-message", "a"), ("x-problem", "b"), ("Why", "disk 3 is full"), ("from", "orders")];
    let found = diagnose(&letter("k", &headers, &[]), "parked", &settings);
    assert_eq!((found.cause.as_str(), found.queue.as_deref()), ("disk * is full", Some("orders")));
    assert_eq!((found.reason, found.evidence), (Reason::Failed, Evidence::Claimed));
}

#[test]
fn only_the_brokers_own_queue_says_that_a_letter_is_unrouted() {
    let scheduled = letter("remind.7", &[("x-restante-unrouted", "scheduled_no_route")], &[("payroll", "rejected", 1)]);
    let found = read(&scheduled, "amq.restante.unrouted");
    assert_eq!((found.reason, found.queue, found.cause.as_str()), (Reason::Unroutable, None, "remind.*"));
    assert_eq!(found.unrouted.as_deref(), Some("scheduled_no_route"));
    let forged = read(&scheduled, "dead");
    assert_eq!((forged.reason, forged.unrouted), (Reason::Rejected, None));

    let deaths = [("orders.wait", "expired", 1), ("orders", "rejected", 1)];
    let lost = read(&letter("k", &[("x-restante-unrouted", "no_route")], &deaths), "amq.restante.unrouted");
    assert_eq!((lost.reason, lost.queue.as_deref()), (Reason::Expired, Some("orders.wait")));
}

#[test]
fn x_death_in_odd_shapes_is_read_or_ignored() {
    let sound = letter("k", &[], &[("orders", "rejected", 1)]);
    let mut nested = Vec::new();
    sound.header("x-death").unwrap().write(&mut nested);
    let no_queue = TableBuf::new().with("reason", Value::text("rejected")).with("queue", Value::Text(b"\xff"));
    for (value, queue) in [
        (Value::Array(Array::trusted(&nested)), Some("orders")),
        (Value::text("[{queue=orders}]"), None),
        (Value::Array(Array::default()), None),
        (Value::Table(no_queue.as_table()), None),
        (Value::I64(-1), None),
    ] {
        let found = read(&with_table("k", TableBuf::new().with("x-death", value).as_table().as_bytes(), ""), "dead");
        assert_eq!(found.queue.as_deref(), queue);
        assert_eq!(found.reason, if queue.is_some() { Reason::Rejected } else { Reason::Failed });
    }
}

#[test]
fn an_error_is_found_at_either_end_of_a_huge_body() {
    let padding = "x".repeat(16 << 20);
    let grown = |message: &Message, mark: &str| {
        let body = str::from_utf8(&message.body).unwrap().replacen(mark, &format!("{mark}{padding}"), 1);
        Message { body: body.into(), ..message.clone() }
    };
    let dramatiq = grown(&sample("dramatiq_retries_to_xq").message, r#""to":""#);
    assert_eq!(read(&dramatiq, "emails.XQ").cause, "ValueError: mailbox * is full (order *)");
    let easynetq = grown(&moved_by_frameworks().pop().unwrap().2, r#""Message":""#);
    assert_eq!(read(&easynetq, "errors").cause, "Shop.StockException: no stock");
}

fn assert_bounded(found: &Diagnosis) {
    assert!((1..=200).contains(&found.cause.chars().count()) && !found.cause.contains(char::is_control), "{found:?}");
    assert!(found.error.as_ref().is_none_or(|error| error.chars().count() <= 1000), "{found:?}");
    assert!([&found.queue, &found.error].into_iter().flatten().all(|text| !text.contains('\0')), "{found:?}");
}

fn every_kind_of_letter() -> Vec<Sample> {
    let made = moved_by_frameworks().into_iter().map(|(framework, lay_in, message)| Sample {
        source: framework.into(),
        lay_in: lay_in.into(),
        message,
    });
    samples().into_iter().chain(framework_letters()).chain(made).collect()
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_mangled_letter_gets_a_bounded_diagnosis(sample in mangled(every_kind_of_letter())) {
        assert_bounded(&read(&sample.message, &sample.lay_in));
        assert!(stack_trace(&sample.message).is_none_or(|trace| !trace.contains('\0')));
        let is_valid = |message: &Message| restante_amqp::Properties::parse(&message.properties).is_ok();
        assert!(rerun(&sample.message).is_none_or(|again| is_valid(&again) || !is_valid(&sample.message)));
        precautions(&sample.message);
    }

    #[test]
    fn any_error_text_gets_a_bounded_diagnosis(text in "(?s)(.|[ -~]|[0-9a-f@'?=:/*-]){0,40}", times in 1..40_usize) {
        let text = text.repeat(times);
        for name in ["x-error", "rbs2-error-details", "task"] {
            assert_bounded(&read(&letter("k", &[(name, &text)], &[]), "dead"));
        }
    }
}

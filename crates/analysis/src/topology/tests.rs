use serde_json::json;

use super::builder::{Builder, dying_to, with};
use super::*;
use crate::own::RETURN_EXCHANGE;

const NOWHERE: [&str; 0] = [];

fn queues(names: &[&str]) -> Builder {
    names.iter().fold(Builder::default(), |builder, name| builder.queue(name, json!({})))
}

#[test]
fn each_type_of_exchange_routes_by_its_own_rule() {
    let topology = (queues(&["a", "b"]).bind("amq.direct", "x.*", "a").bind("amq.topic", "x.*", "a"))
        .bind("amq.topic", "#.z", "b")
        .bind("amq.fanout", "ignored", "b")
        .binding("amq.headers", "", ("queue", "a"), json!({"kind": "order"}))
        .binding("amq.headers", "", ("queue", "b"), json!({"x-match": "any", "x-ignored": 1}))
        .exchange_with("later", "x-delayed-message", json!({"x-delayed-type": "topic"}))
        .bind("later", "*", "a")
        .exchange("spread", "x-consistent-hash")
        .bind("spread", "10", "b")
        .build();

    assert_eq!(topology.route("amq.direct", b"x.y"), NOWHERE);
    assert_eq!(topology.route("amq.direct", b"x.*"), ["a"]);
    assert_eq!(topology.route("amq.topic", b"x.z"), ["a", "b"]);
    assert_eq!(topology.route("amq.topic", b"x.\xff"), ["a"]);
    assert_eq!(topology.route("amq.fanout", b""), ["b"]);
    assert_eq!(topology.route("amq.headers", b"k"), ["a"]);
    assert_eq!(topology.route("later", b"k"), ["a"]);
    assert_eq!(topology.route("later", b"k.k"), NOWHERE);
    assert_eq!(topology.route("spread", b"k"), ["b"]);
    assert_eq!(topology.route("", b"b"), ["b"]);
    assert_eq!(topology.route("missing", b"b"), NOWHERE);
}

#[test]
fn an_alternate_exchange_takes_only_what_no_binding_does_and_rings_end() {
    let topology = (queues(&["a", "rest"]).exchange("front", "direct").exchange("spare", "fanout"))
        .policy("spare", "^front$", 0, json!({"alternate-exchange": "spare"}))
        .exchange("inner", "fanout")
        .chain("front", "k", "inner")
        .chain("inner", "", "front")
        .bind("inner", "", "a")
        .bind("spare", "", "rest")
        .build();

    assert_eq!(topology.route("front", b"k"), ["a"]);
    assert_eq!(topology.route("front", b"other"), ["rest"]);
    let any = topology.reach(topology.exchange("front").unwrap(), &Key::any());
    assert_eq!((any.queues.len(), any.has_gap), (2, false));
}

#[test]
fn the_desks_way_back_is_no_route() {
    let builder = queues(&["a"]).exchange(RETURN_EXCHANGE, "headers");
    let topology = builder.binding(RETURN_EXCHANGE, "", ("queue", "a"), json!({"queue": "a"})).build();
    assert_eq!(topology.route(RETURN_EXCHANGE, b""), NOWHERE);
    assert!(topology.queue("a").unwrap().bound_to.is_empty());
}

#[test]
fn arguments_and_policies_are_settled_by_rabbitmqs_rules() {
    let arguments = json!({"x-dead-letter-exchange": "own", "x-message-ttl": 900, "x-overflow": "drop-head"});
    let definition = json!({
        "dead-letter-exchange": "dlx", "dead-letter-routing-key": "k", "message-ttl": 500, "overflow": "reject-publish",
    });
    let topology = (Builder::default().queue("q.classic", arguments.clone()))
        .queue("q.quorum", with(with(arguments, "x-queue-type", "quorum"), "x-delivery-limit", -1))
        .policy("weak", ".*", 0, json!({"max-length": 1}))
        .policy("strong", r"^q\.(?!other)", 1, definition)
        .policy("foreign", "classic", 2, json!({"delivery-limit": 3}))
        .operator_policy("quorum", json!({"message-ttl": 100, "delivery-limit": 7}))
        .build();

    let (classic, quorum) = (topology.queue("q.classic").unwrap(), topology.queue("q.quorum").unwrap());
    assert_eq!(topology[classic.policy.unwrap()].name, "strong");
    assert_eq!((classic.passed_over.len(), classic.max_length), (2, None));
    assert_eq!(classic.dead_letter_exchange, Some(Setting { value: "own".into(), origin: Origin::Argument }));
    assert_eq!(classic.dead_letter_key, Some(Setting { value: "k".into(), origin: Origin::Policy }));
    assert_eq!(classic.message_ttl_ms, Some(Setting { value: 500, origin: Origin::Policy }));
    assert_eq!(quorum.message_ttl_ms, Some(Setting { value: 100, origin: Origin::OperatorPolicy }));
    assert_eq!((classic.overflow, quorum.overflow), (Overflow::DropHead, Overflow::RejectPublish));
    assert_eq!(quorum.delivery_limit.unwrap().value, 7);
}

#[test]
fn a_queue_feeds_what_its_letters_can_reach_in_any_number_of_hops() {
    let topology = (queues(&["dead", "other", "plain"]).exchange("dlx", "direct"))
        .bind("dlx", "dead", "dead")
        .bind("dlx", "other", "other")
        .queue("keyed", dying_to("dlx", Some("dead")))
        .queue("keyless", dying_to("dlx", None))
        .queue("far", dying_to("", Some("keyed")))
        .queue("off", dying_to("", None))
        .build();

    for (source, watched, expected) in [
        ("keyed", "dead", true),
        ("keyed", "other", false),
        ("keyless", "other", true),
        ("far", "dead", true),
        ("far", "other", false),
        ("off", "dead", false),
        ("plain", "dead", false),
        ("dead", "dead", false),
        ("missing", "dead", false),
    ] {
        assert_eq!(topology.feeds(source, watched), expected, "{source} to {watched}");
    }
}

#[test]
fn letters_rest_neither_in_a_waiting_room_nor_in_the_queue_behind_it() {
    let waiting = |key| with(dying_to("", Some(key)), "x-message-ttl", 5000);
    let topology = queues(&["mail", "bin", "unclear", "billing", "billing_error", "log_error", "orders.dlq"])
        .queue("jobs", dying_to("", Some("room")))
        .queue("room", waiting("jobs"))
        .queue("mail.delay", waiting("mail"))
        .queue("payments", waiting("bin"))
        .consumed("payments")
        .queue("idle", waiting("unclear"))
        .queue("spring", dying_to("", Some("spring.dlq")))
        .queue("spring.dlq", waiting("spring"))
        .queue("later", dying_to("", Some("jobs")))
        .celery_ladder()
        .build();

    assert_eq!(topology.dead_letter_queues(), ["billing_error", "bin", "orders.dlq", "unclear"]);
    assert_eq!(topology.queue("room").unwrap().role, Role::Delay);
}

#[test]
fn celerys_ladder_leads_down_to_its_queue() {
    let topology = Builder::default().celery_ladder().build();
    let key = format!("{}1.0.1.celery", "0.".repeat(25));
    assert_eq!(topology.route("celery_delayed_27", key.as_bytes()), ["celery_delayed_2"]);
    assert_eq!(topology.route("celery_delayed_1", key.as_bytes()), ["celery_delayed_0"]);
    assert!(topology.feeds("celery_delayed_27", "celery"));
}

#[test]
fn a_glob_may_take_only_where_dead_letters_rest() {
    let waits_for = |exchange, key| with(dying_to(exchange, Some(key)), "x-message-ttl", 5000);
    let topology = queues(&["bin", "lone.dead", "lone", "payment.failed", "shared.dead", "cancel", "audit"])
        .exchange("events", "topic")
        .queue("orders", dying_to("", Some("bin")))
        .queue("orders.hold", waits_for("", "orders"))
        .queue("unpaid.delay", waits_for("", "cancel"))
        .bind("events", "payment.failed", "payment.failed")
        .queue("payment.retry", waits_for("events", "payment.failed"))
        .queue("mails", waits_for("events", "dead"))
        .bind("events", "dead", "shared.dead")
        .bind("events", "#", "audit")
        .queue("log.dlq", json!({"x-queue-type": "stream"}))
        .build();

    let unfit = |name, is_named| topology.unfit(topology.queue(name).unwrap(), is_named);
    assert_eq!(["bin", "lone.dead", "shared.dead"].map(|name| unfit(name, false)), [None; 3]);
    for name in ["orders", "lone", "payment.failed", "cancel", "audit"] {
        assert_eq!((unfit(name, false), unfit(name, true)), (Some(Unfit::Work), None), "{name}");
    }
    assert_eq!(["orders.hold", "payment.retry"].map(|name| unfit(name, false)), [Some(Unfit::Waiting); 2]);
    assert_eq!(unfit("log.dlq", false), Some(Unfit::Stream));
}

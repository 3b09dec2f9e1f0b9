//! What needs no broker. The desk's black-box tests try each check, and its fix, on both.

use serde_json::{Value, json};

use super::*;
use crate::topology::builder::{Builder, dying_to, with};

const SOUND: [(Check, &str); 0] = [];

fn assert_finds<const N: usize>(builder: &Builder, expected: [(Check, &str); N]) {
    let (topology, product, settings, evidence) =
        (builder.build(), Product::RabbitMq4, Settings::default(), Evidence::default());
    let findings = Examination::new(&topology, product, &settings, &evidence).report_all(|_| true).findings;
    let found: Vec<_> = findings.iter().map(|finding| (finding.check, finding.subject.as_str())).collect();
    assert_eq!(found, expected, "{findings:#?}");
    assert!(findings.iter().all(|finding| !finding.fix.is_empty() && !finding.advice.is_empty()));
}

/// A dead-letter queue `dead` that is read, behind an exchange `dlx`.
fn shop(kind: &str, keys: &[&str]) -> Builder {
    let builder = Builder::default().exchange("dlx", kind).queue("dead", json!({})).consumed("dead");
    keys.iter().fold(builder, |builder, key| builder.bind("dlx", key, "dead"))
}

fn waiting(arguments: Value) -> Value {
    with(arguments, "x-message-ttl", 5000)
}

#[test]
fn a_check_has_one_name_in_json_and_in_flags() {
    for check in Check::ALL {
        assert_eq!(json!(check), check.name());
    }
}

#[test]
fn each_key_that_can_enter_a_queue_must_find_a_way_out() {
    let orders = |dlx: Builder, exchange, keys: &[&str]| {
        let builder = dlx.queue("other", dying_to("", Some("dead"))).queue("orders", dying_to("dlx", None));
        keys.iter().fold(builder, |builder, key| builder.bind(exchange, key, "orders"))
    };
    let (lost, partial) = ([(Check::NoRoute, "orders")], [(Check::PartialRoute, "orders")]);
    assert_finds(&orders(shop("direct", &["a", "b"]), "amq.direct", &["a", "b"]), SOUND);
    assert_finds(&orders(shop("direct", &["a"]), "amq.direct", &["a", "b"]), lost);
    assert_finds(&orders(shop("direct", &["orders"]), "", &[]), SOUND);
    assert_finds(&orders(shop("direct", &["dead"]), "", &[]), lost);
    assert_finds(&orders(shop("topic", &["order.#"]), "amq.topic", &["order.*.eu", "order.#"]), SOUND);
    assert_finds(&orders(shop("topic", &["order.*"]), "amq.topic", &["order.#"]), partial);
    assert_finds(&orders(shop("topic", &["dead.#"]), "amq.topic", &["order.#"]), lost);
    assert_finds(&orders(shop("direct", &["order.paid"]), "amq.topic", &["order.*"]), partial);
    assert_finds(&orders(shop("direct", &["dead"]), "amq.fanout", &[""]), lost);
    assert_finds(&orders(shop("fanout", &[""]), "amq.fanout", &[""]), SOUND);
    assert_finds(&orders(shop("x-consistent-hash", &["1"]), "amq.topic", &["#"]), SOUND);

    let spare = shop("direct", &[]).exchange_with("dlx", "direct", json!({"alternate-exchange": "amq.fanout"}));
    assert_finds(&orders(spare.clone(), "amq.topic", &["#"]), lost);
    assert_finds(&orders(spare.bind("amq.fanout", "", "dead"), "amq.topic", &["#"]), SOUND);
}

#[test]
fn keys_are_followed_through_a_waiting_room() {
    let round = |back: &str| {
        (Builder::default().exchange("work", "direct").exchange("back", "direct").bind("back", "mail", "mail"))
            .queue("mail", dying_to("amq.fanout", None))
            .bind("work", "mail", "mail")
            .bind("work", "mail.urgent", "mail")
            .queue("room", waiting(dying_to(back, None)))
            .bind("amq.fanout", "", "room")
    };
    assert_finds(&round("work"), SOUND);
    assert_finds(&round("back"), [(Check::NoRoute, "room")]);

    let sibling = round("work").queue("audit", dying_to("", Some("audit.dlq"))).bind("work", "mail", "audit");
    assert_finds(&sibling.queue("audit.dlq", json!({})).consumed("audit.dlq"), [(Check::RetryReachesSiblings, "mail")]);
}

#[test]
fn a_retry_loop_needs_both_a_rejection_and_a_wait() {
    let round = |jobs, room| Builder::default().queue("jobs", jobs).consumed("jobs").queue("room", room);
    let (to_room, to_jobs) = (dying_to("", Some("room")), dying_to("", Some("jobs")));
    let both = [(Check::Cycle, "jobs"), (Check::Cycle, "room")];
    assert_finds(&round(to_room.clone(), waiting(to_jobs.clone())), SOUND);
    assert_finds(&round(waiting(to_room.clone()), waiting(to_jobs.clone())), both);
    assert_finds(&round(with(to_room.clone(), "x-max-length", 5), waiting(to_jobs.clone())), both);
    assert_finds(&round(to_room, to_jobs.clone()).consumed("room"), both);
    assert_finds(&Builder::default().queue("jobs", to_jobs), [(Check::Cycle, "jobs")]);
}

#[test]
fn a_chain_of_any_length_needs_no_stack() {
    let mut builder = Builder::default();
    let name = |at: usize| format!("q{}", at % 5000);
    let link = |at: usize| json!({"name": name(at), "arguments": waiting(dying_to("", Some(&name(at + 1))))});
    builder.0.queues = (0..5000).map(|at| serde_json::from_value(link(at)).unwrap()).collect();
    assert_eq!(cycles::find(&builder.build(), |_| true).len(), 5000);
}

#[test]
fn the_default_exchange_with_no_key_is_sound_only_for_a_delay() {
    let off = [(Check::EmptyExchangeName, "dead")];
    let orders = shop("fanout", &[""]).queue("orders", dying_to("dlx", None));
    let week = with(dying_to("", None), "x-message-ttl", 604_800_000);
    assert_finds(&orders.clone().queue("dead", dying_to("", None)).consumed("dead"), off);
    assert_finds(&orders.clone().queue("dead", week).consumed("dead"), off);
    assert_finds(&orders.queue("later", waiting(dying_to("", None))).bind("amq.fanout", "", "later"), SOUND);
}

#[test]
fn a_policy_is_hidden_only_if_the_queue_loses_a_key() {
    let under = |priority, definition| {
        let general = json!({"dead-letter-exchange": "dlx", "max-length": 10});
        let builder = shop("fanout", &[""]).queue("orders", json!({})).policy("general", "^o", 0, general);
        builder.policy("special", "orders", priority, definition)
    };
    let hidden = [(Check::HiddenPolicy, "orders")];
    assert_finds(&under(1, json!({"dead-letter-exchange": "dlx", "max-length": 99})), SOUND);
    assert_finds(&under(0, json!({"dead-letter-exchange": "dlx", "max-length": 99})), hidden);
    assert_finds(&under(1, json!({"dead-letter-exchange": "dlx"})), hidden);
    assert_finds(&under(1, json!({"delivery-limit": 3})), SOUND);
    assert_finds(&under(1, json!({"delivery-limit": 3, "message-ttl": 9000})), hidden);
}

#[test]
fn a_policy_for_all_queues_must_cost_the_desks_own_nothing() {
    let own = json!({"x-restante-own": true, "x-queue-type": "quorum", "x-delivery-limit": -1});
    let desk = shop("fanout", &[""]).queue("restante.dead-letters", own.clone());
    let desk = desk.queue("restante.delayed.mail", with(own, "x-dead-letter-exchange", "amq.fanout"));
    let under = |definition| desk.clone().policy("all", "^restante", 0, definition);
    let both = ["restante.dead-letters", "restante.delayed.mail"].map(|name| (Check::LimitedOwnQueue, name));
    assert_finds(&desk, SOUND);
    assert_finds(&under(json!({"overflow": "reject-publish"})), SOUND);
    for key in ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"] {
        assert_finds(&under(json!({key: 5000})), both);
    }
    assert_finds(&desk.clone().operator_policy("^restante", json!({"max-length": 10})), both);
    assert_finds(&under(json!({"message-ttl": 5000, "dead-letter-exchange": "dlx"})), [both[1]]);
    assert_finds(&under(json!({"expires": 5000, "dead-letter-exchange": "dlx"})), both);
}

#[test]
fn celerys_ladder_is_sound_whether_or_not_it_is_used() {
    let mut ladder = Builder::default().celery_ladder();
    assert_finds(&ladder, [(Check::NoDeadLetterExchange, "celery")]);
    ladder.0.bindings.retain(|binding| binding.source != "celery_delayed_delivery");
    assert_finds(&ladder, [(Check::NoDeadLetterExchange, "celery")]);
}

#[test]
fn a_drawing_of_many_queues_is_bounded_and_starts_with_what_is_broken() {
    let crowd =
        (0..300).fold(shop("fanout", &[""]), |builder, at| builder.queue(&format!("q{at}"), dying_to("dlx", None)));
    let topology = crowd.queue("z", dying_to("amq.direct", Some("lost"))).build();
    let (product, settings, evidence) = (Product::RabbitMq4, Settings::default(), Evidence::default());
    let examination = Examination::new(&topology, product, &settings, &evidence);
    let outline = |routes: &Routes| -> Vec<_> {
        routes.nodes.iter().take(3).map(|node| (node.kind, node.name.clone(), node.rank)).collect()
    };

    let whole = examination.draw(None, &|_| true);
    let expected = [(NodeKind::Queue, "z", 0), (NodeKind::Exchange, "amq.direct", 1), (NodeKind::Nowhere, "", 2)];
    assert_eq!(outline(&whole), expected.map(|(kind, name, rank)| (kind, name.into(), rank)));
    assert_eq!(
        (whole.nodes[0].severity, whole.edges[1].broken, whole.edges[2].broken),
        (Some(Severity::Error), true, false)
    );
    let drawn = whole.nodes.iter().filter(|node| node.kind == NodeKind::Queue).count() as u64;
    assert!(whole.nodes.len() <= 80);
    assert_eq!(drawn + whole.omitted, 302);

    let near = examination.draw(topology.queue("dead"), &|name| name == "dead" || name == "q7");
    let expected = [(NodeKind::Queue, "dead", 2), (NodeKind::Queue, "q7", 0), (NodeKind::Exchange, "dlx", 1)];
    assert_eq!(outline(&near), expected.map(|(kind, name, rank)| (kind, name.into(), rank)));
    assert_eq!((near.nodes.len(), near.omitted), (3, 0));
}

/// Every queue has a consumer, as in a running system.
fn running(mut builder: Builder) -> Builder {
    builder.0.queues.iter_mut().for_each(|queue| queue.consumers = Some(1));
    builder
}

/// As a file of definitions shows it.
fn in_file(mut builder: Builder) -> Builder {
    builder.0.queues.iter_mut().for_each(|queue| queue.consumers = None);
    builder
}

fn assert_always_finds<const N: usize>(builder: Builder, expected: [(Check, &str); N]) {
    assert_finds(&running(builder.clone()), expected);
    assert_finds(&in_file(builder), expected);
}

/// `orders` and `mail`, which dead-letter to `dlx` with their names as keys.
fn services(kind: &str, bindings: &[(&str, &str)]) -> Builder {
    let builder = Builder::default().exchange("dlx", kind);
    let builder = ["orders", "mail"].iter().fold(builder, |it, name| it.queue(name, dying_to("dlx", Some(name))));
    bindings.iter().fold(builder, |builder, (key, queue)| builder.queue(queue, json!({})).bind("dlx", key, queue))
}

#[test]
fn a_services_letters_must_not_reach_anothers_dead_letter_queue() {
    let both = ["mail", "orders"].map(|name| (Check::SharedDeadLetters, name));
    assert_always_finds(services("fanout", &[("", "orders.dlq"), ("", "mail.dlq")]), both);
    assert_always_finds(services("topic", &[("#", "dlq.order"), ("*", "MailDeadLetters")]), both);
    assert_always_finds(services("headers", &[("", "orders-failed"), ("", "mail-failed")]), both);
    assert_always_finds(services("topic", &[("orders", "orders.dlq"), ("#", "mail.dlq")]), [both[1]]);
    let chained = services("fanout", &[("", "orders.dlq")]).queue("mail.dlq", json!({}));
    assert_always_finds(chained.chain("dlx", "", "amq.fanout").bind("amq.fanout", "", "mail.dlq"), both);

    assert_always_finds(services("fanout", &[("", "dead")]), SOUND);
    assert_always_finds(services("fanout", &[("", "orders.dlq")]), SOUND);
    assert_always_finds(services("fanout", &[("", "dead"), ("", "dead.archive"), ("", "alerts")]), SOUND);
    assert_always_finds(services("direct", &[("orders", "orders.dlq"), ("mail", "mail.dlq")]), SOUND);
    assert_always_finds(services("topic", &[("orders", "orders.dlq"), ("mail", "mail.dlq"), ("#", "all.dlq")]), SOUND);

    let by_headers = |header: &str, values: [&str; 2]| {
        ["orders.dlq", "mail.dlq"].into_iter().zip(values).fold(services("headers", &[]), |builder, (queue, value)| {
            builder.queue(queue, json!({})).binding(
                "dlx",
                "",
                ("queue", queue),
                json!({"x-match": "all-with-x", header: value}),
            )
        })
    };
    assert_always_finds(by_headers("x-first-death-reason", ["rejected", "rejected"]), both);
    assert_always_finds(by_headers("x-first-death-queue", ["orders", "mail"]), SOUND);
}

/// `orders` dead-letters to `shop`, to which `other` is bound with these keys.
fn shared_exchange(kind: &str, other: &str, keys: &[&str]) -> Builder {
    let builder = (Builder::default().exchange("shop", kind).queue("orders", dying_to("shop", Some("order.failed"))))
        .queue("orders.dlq", json!({}))
        .bind("shop", "order.failed", "orders.dlq")
        .queue(other, dying_to("", Some("dlq")))
        .queue("dlq", json!({}));
    keys.iter().fold(builder, |builder, key| builder.bind("shop", key, other))
}

#[test]
fn dead_letters_must_not_reach_a_work_queue() {
    let found = [(Check::DeadLettersReachWork, "orders")];
    assert_always_finds(shared_exchange("topic", "shipping", &["order.*"]), found);
    assert_always_finds(shared_exchange("topic", "shipping", &["#"]), found);
    assert_always_finds(shared_exchange("direct", "shipping", &["order.paid", "order.failed"]), found);
    assert_always_finds(shared_exchange("fanout", "shipping", &[""]), found);
    let chained = shared_exchange("topic", "shipping", &[]).chain("shop", "order.#", "amq.fanout");
    assert_always_finds(chained.bind("amq.fanout", "", "shipping"), found);
    let with_ttl = with(dying_to("shop", Some("order.failed")), "x-message-ttl", 60_000);
    assert_always_finds(shared_exchange("topic", "shipping", &["order.*"]).queue("orders", with_ttl), found);
    let unprotected = shared_exchange("topic", "shipping", &["order.*"]).queue("shipping", json!({}));
    assert_always_finds(unprotected, [(Check::NoDeadLetterExchange, "shipping"), found[0]]);

    assert_always_finds(shared_exchange("topic", "shipping", &["order.paid"]), SOUND);
    assert_always_finds(shared_exchange("topic", "refunds", &["*.failed"]), SOUND);
    assert_always_finds(shared_exchange("topic", "audit", &["#"]), SOUND);
}

#[test]
fn a_parking_key_must_not_reach_a_work_queue() {
    let shop = |kind, work_key, parking: &str, key| {
        (Builder::default().exchange("shop", kind).queue("orders", dying_to("", Some("dead"))).queue("dead", json!({})))
            .bind("shop", work_key, "orders")
            .queue(parking, json!({}))
            .bind("shop", key, parking)
    };
    for parking in ["orders.parking.dlq", "orders.parking", "dlq.orders", "orders-parking-lot"] {
        let found = [(Check::ParkedReachWork, parking)];
        assert_always_finds(shop("topic", "orders.#", parking, "orders.parking"), found);
        assert_always_finds(shop("topic", "orders.*", parking, "*.parking"), found);
        assert_always_finds(shop("direct", "orders", parking, "orders"), found);
        assert_always_finds(shop("fanout", "", parking, ""), found);
        assert_always_finds(shop("topic", "orders.new", parking, "orders.parking"), SOUND);
    }
    let mut chained = shop("topic", "orders.#", "orders.dlq", "").chain("shop", "orders.parking", "amq.fanout");
    chained.0.bindings.retain(|binding| binding.destination != "orders.dlq");
    assert_always_finds(chained.bind("amq.fanout", "", "orders.dlq"), [(Check::ParkedReachWork, "orders.dlq")]);
    // These hold events.
    for (queue, key) in [("orders.failed", "orders.failed"), ("parking.tickets", "parking.#")] {
        assert_always_finds(shop("topic", "#", queue, key), [(Check::NoDeadLetterExchange, queue)]);
    }
}

#[test]
fn the_last_dead_letter_queue_must_keep_its_letters() {
    let ending_in =
        |name, arguments| Builder::default().queue("orders", dying_to("", Some(name))).queue(name, arguments);
    let found = [(Check::LimitDeletes, "orders.dlq")];
    for key in ["message-ttl", "max-length", "max-length-bytes", "expires"] {
        let (argument, plain) = (format!("x-{key}"), ending_in("orders.dlq", json!({})));
        assert_finds(&in_file(ending_in("orders.dlq", json!({&argument: 60_000}))), found);
        assert_finds(&in_file(plain.clone().policy("limit", "dlq", 0, json!({key: 60_000}))), found);
        assert_finds(&in_file(plain.operator_policy("dlq", json!({key: 60_000}))), found);
        let onward = in_file(
            ending_in("orders.dlq", with(dying_to("", Some("dead")), &argument, 60_000)).queue("dead", json!({})),
        );
        if key == "expires" { assert_finds(&onward, found) } else { assert_finds(&onward, SOUND) }
    }
    let refusing = ending_in("orders.dlq", json!({"x-max-length": 10, "x-overflow": "reject-publish"}));
    assert_finds(&in_file(refusing.clone()), found);
    let mut patient = dying_to("", Some("orders.dlq"));
    for (name, value) in
        [("x-queue-type", "quorum"), ("x-dead-letter-strategy", "at-least-once"), ("x-overflow", "reject-publish")]
    {
        patient[name] = value.into();
    }
    assert_finds(&in_file(refusing.queue("orders", patient)), SOUND);
    assert_finds(&in_file(ending_in("orders.XQ", json!({"x-message-ttl": 604_800_000}))), SOUND);
}

#[test]
fn a_name_shows_a_dead_letter_queue_wherever_the_word_stands() {
    for name in ["dlq.orders", "DLQ_orders", "shop.dlq.orders", "dead-letter.orders", "deadletter.orders"] {
        assert_finds(&in_file(Builder::default().queue(name, json!({}))), SOUND);
    }
    for name in ["dead-reckoning", "dlq.orders.retry"] {
        assert_finds(&in_file(Builder::default().queue(name, json!({}))), [(Check::NoDeadLetterExchange, name)]);
    }
}

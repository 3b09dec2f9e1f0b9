//! Listing, counting, cancelling and moving scheduled messages, and peeking into queues.

use restante_amqp::{Method, ReplyCode, Value};
use restante_broker::{Change, Changed, LaneScan, Page, Scheduled, ScheduledId, ScheduledQuery, Visitor};

use crate::rig::{GUEST, HOUR, MINUTE, SECOND, World, arguments, message};

impl World {
    fn scan<V: Visitor>(&self, scan: LaneScan<V>) -> V::Outcome {
        self.machine.scan_now(scan).unwrap().expect("a broker at rest has written all that it began")
    }

    fn page(&self, query: ScheduledQuery) -> Page {
        let broker = &self.machine.broker;
        self.scan(broker.list_scheduled(broker.holders(GUEST), ScheduledQuery { truncate: Some(100), ..query }))
    }

    fn scheduled(&self) -> Vec<Scheduled> {
        self.page(ScheduledQuery { limit: 10_000, ..ScheduledQuery::default() }).messages
    }

    fn change(&mut self, id: ScheduledId, change: Change) -> Changed {
        loop {
            self.machine.broker.set_time(self.machine.time);
            let outcome = self.machine.broker.change_scheduled(GUEST, id, change).unwrap();
            self.machine.turn().unwrap();
            self.machine.rest().unwrap();
            if !matches!(outcome, Changed::Busy) {
                return outcome;
            }
        }
    }

    fn peek(&self, queue: &str, count: usize) -> Vec<(String, bool)> {
        let broker = &self.machine.broker;
        let scan = broker.peek(&broker.caller(GUEST, b"/").unwrap(), queue.as_bytes(), count, 100).unwrap();
        let peeked = self.scan(scan).into_iter();
        peeked.map(|it| (String::from_utf8(it.preview.content.unwrap().body).unwrap(), it.redelivered)).collect()
    }
}

fn text(message: &Scheduled) -> &str {
    std::str::from_utf8(&message.preview.content.as_ref().unwrap().body).unwrap().trim()
}

/// 500 messages, mostly on disk and in no order. Each is due in as many minutes as its body says.
fn backlog() -> World {
    let mut world = World::tiny();
    world.declare_later();
    for minutes in (0..500).map(|step| step * 211 % 500 + 1) {
        world.schedule(message(format!("{minutes:100}")).delay(minutes * MINUTE));
    }
    world
}

fn minutes(messages: &[Scheduled]) -> Vec<u64> {
    messages.iter().map(|message| text(message).parse().unwrap()).collect()
}

#[test]
fn pages_come_in_order_of_due_time_and_leave_nothing_out() {
    let mut world = backlog();
    world.lose_power_and_restart();
    let (memory, mut after, mut seen) = (world.machine.broker.node().memory, None, Vec::new());
    loop {
        let page = world.page(ScheduledQuery { limit: 37, after, ..ScheduledQuery::default() });
        after = page.messages.last().map(|last| last.cursor);
        seen.extend(minutes(&page.messages));
        if !page.has_more {
            break;
        }
    }

    assert_eq!(seen, Vec::from_iter(1..=500));
    assert_eq!(world.machine.broker.node().memory, memory);
}

#[test]
fn messages_that_are_due_together_are_paged_in_the_order_of_their_arrival() {
    let mut world = World::tiny();
    world.declare_later();
    (0..300).for_each(|number| world.schedule(message(format!("{number:100}")).delay(HOUR)));

    let first = world.page(ScheduledQuery { limit: 120, ..ScheduledQuery::default() }).messages;
    let rest = world.page(ScheduledQuery { limit: 180, after: Some(first[119].cursor), ..ScheduledQuery::default() });

    assert_eq!([minutes(&first), minutes(&rest.messages)].concat(), Vec::from_iter(0..300));
    assert!(!rest.has_more);
}

#[test]
fn a_listing_can_be_narrowed_by_time_and_by_text() {
    let mut world = backlog();
    world.schedule(message("für die ΟΔΟΣΟΣ").delay(HOUR).header("tenant", Value::text("Acme")));
    let (start, all) = (world.wall(), ScheduledQuery { limit: 100, ..ScheduledQuery::default() });
    let search = |text: &str| world.page(ScheduledQuery { search: text.parse().ok(), ..all.clone() }).messages.len();

    let (due_from, due_before) = (Some(start + 400 * MINUTE), Some(start + 403 * MINUTE));
    assert_eq!(minutes(&world.page(ScheduledQuery { due_from, due_before, ..all.clone() }).messages), [400, 401, 402]);
    assert_eq!(["FÜR", "οδος", "aCME", " 499", "nowhere"].map(search), [1, 1, 1, 1, 0]);
}

#[test]
fn the_counts_by_time_are_exact_after_releases_and_a_restart() {
    let mut world = backlog();
    let edges = [100, 101, 350].map(|minutes| world.wall() + minutes * MINUTE);
    world.advance(30 * MINUTE);
    world.stop_and_restart();

    let broker = &world.machine.broker;
    assert_eq!(world.scan(broker.count_scheduled(&broker.holders(GUEST), &edges)), [69, 1, 249, 151]);
}

#[test]
fn a_cancel_and_a_move_outlast_a_crash_and_the_id_outlasts_the_move() {
    let mut world = backlog();
    let listed = world.scheduled();
    let (cancelled, moved) = (listed[0].id, listed[499].id);
    world.change(cancelled, Change::Cancel);
    world.change(moved, Change::Move(world.wall() + HOUR));
    world.lose_power_and_restart();
    world.change(moved, Change::Move(world.wall() + 30 * SECOND));
    world.stop_and_restart();

    assert_eq!(world.scheduled()[0].id, moved);
    assert!(matches!(world.change(cancelled, Change::Cancel), Changed::Gone));
    world.expect_arrival("due", 30 * SECOND);
    world.expect_arrival("due", 90 * SECOND);
    assert_eq!(world.bodies("due"), [500, 2].map(|minutes| format!("{minutes:100}")));
    assert!(matches!(world.change(moved, Change::Cancel), Changed::Gone));
}

#[test]
fn a_move_overrides_the_delivery_time_that_a_queue_holds_a_message_for() {
    let mut world = World::with_jobs(arguments());
    world.publish("jobs", message("soon").delivery_time(world.wall() + HOUR));

    world.change(world.scheduled()[0].id, Change::Move(0));

    assert_eq!(world.bodies("jobs"), ["soon"]);
}

#[test]
fn a_retry_cannot_be_moved_past_its_ttl() {
    let mut world = World::with_jobs(arguments().retry_after(MINUTE).ttl(HOUR));
    world.publish("jobs", message("again"));
    let delivery = world.get("jobs");
    world.requeue(&delivery);
    assert!(world.scheduled()[0].is_retry);

    world.change(world.scheduled()[0].id, Change::Move(world.wall() + 2 * HOUR));

    world.expect_arrival("dead", HOUR);
}

#[test]
fn an_id_that_no_message_has_had_is_not_found() {
    let mut world = backlog();
    let holder = world.machine.broker.holders(GUEST)[0].key;
    for id in [format!("{holder}-500"), format!("{}-0", holder + 1), format!("{0}-{0}", u64::MAX)] {
        let outcome = world.machine.broker.change_scheduled(GUEST, id.parse().unwrap(), Change::Cancel);
        assert_eq!(outcome.unwrap_err().code, ReplyCode::NotFound);
    }
}

#[test]
fn a_peek_shows_what_a_consumer_then_gets() {
    for queue in [arguments(), arguments().quorum(), arguments().number("x-max-priority", 9)] {
        let mut world = World::tiny();
        world.declare("jobs", queue);
        for number in 0..300 {
            world.publish("jobs", message(format!("{number:100}")).priority([0, 9, 9, 2, 7][number % 5]));
        }
        let taken = [world.get("jobs"), world.get("jobs"), world.get("jobs"), world.get("jobs")];
        world.requeue(&taken[2]);
        world.requeue(&taken[0]);

        let peeked = world.peek("jobs", 250);

        let get = |_| world.call(Method::BasicGet { queue: b"jobs", no_ack: true });
        let got: Vec<_> = (0..250).map(get).map(|event| (event.text(), event.delivery().unwrap().1)).collect();
        assert_eq!(peeked, got);
    }
}

#[test]
fn lateness_and_deaths_are_counted_and_outlast_their_queue() {
    let mut world = World::with_jobs(arguments().ttl(SECOND));
    world.declare_later();
    world.publish("jobs", message("expires"));
    world.schedule(message("is released").delay(SECOND));
    world.machine.pass(4 * SECOND);
    world.machine.rest().unwrap();
    world.delete("jobs");

    let totals = world.machine.broker.totals();
    let (classic, counters) = (restante_broker::QueueKind::Classic, totals.counters);
    assert_eq!(
        [counters.expiries, counters.releases].map(|late| (late.counts[8], late.sum_micros)),
        [(1, 3 * SECOND); 2]
    );
    assert_eq!(counters.deaths(classic, true, restante_broker::Reason::Expired), 1);
    assert_eq!((totals.confirmed, counters.traffic.publish, counters.queue_traffic(classic).publish), (2, 2, 3));
}

#[test]
fn a_listing_outlasts_the_files_that_it_was_about_to_read() {
    let mut world = backlog();
    world.stop_and_restart();
    let (broker, query) =
        (&world.machine.broker, ScheduledQuery { limit: 500, truncate: Some(100), ..Default::default() });
    let mut scan = broker.list_scheduled(broker.holders(GUEST), query);
    broker.supply(&mut scan);

    world.advance(450 * MINUTE);

    let seen = minutes(&world.scan(scan).messages);
    assert!(seen.is_sorted_by(|one, next| one < next) && seen.ends_with(&Vec::from_iter(451..=500)), "{seen:?}");
    assert!(seen.len() < 400, "no file was removed");
}

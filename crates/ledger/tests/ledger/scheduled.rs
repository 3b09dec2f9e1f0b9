//! Messages that wait in the ledger for their time.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use restante_amqp::{Message, Properties};
use restante_ledger::{
    Claim, Claimed, Due, Held, Keyed, Ledger, Outcome, Release, ScheduledChange, ScheduledQuery, Standing,
};

use crate::site::Site;
use crate::story::{Story, held, refused};

const HOUR: i64 = 3_600_000;
const LEASE: Duration = Duration::from_secs(600);
/// The start of the year 2100.
const LATER: i64 = 4_102_444_800_000;

on_both!(
    only_what_is_due_is_claimed_and_only_once,
    a_claim_that_ends_is_repeated_under_the_same_send,
    a_backlog_for_one_exchange_leaves_room_for_another,
    pages_filters_and_counts_cover_several_exchanges,
    what_is_being_sent_cannot_be_cancelled_or_moved,
    a_batch_that_is_stored_again_after_an_error_is_there_once,
    only_a_sure_repeat_shares_its_send,
    keys_take_effect_in_order_within_a_batch_and_across_batches,
    a_keyed_message_waits_for_its_queue_to_be_read_and_holds_up_no_other,
    a_consumer_that_has_lost_its_twin_stores_nothing,
);

/// Its body and its `message_id` are both `name`, unless that is empty.
fn due_at(name: &str, millis: i64) -> Due {
    let mut properties = Vec::new();
    Properties { message_id: Some(name.as_bytes()).filter(|_| !name.is_empty()), ..Properties::default() }
        .write(&mut properties);
    let (exchange, routing_key) = ("twin".into(), "key".into());
    let message = Message { exchange, routing_key, properties: properties.into(), body: name.to_owned().into() };
    Due { message, millis, is_relative: false, is_redelivered: false, key: None }
}

async fn hold(ledger: &Ledger, exchange: &str, arrivals: impl IntoIterator<Item = Due>) -> u64 {
    ledger.hold(held(exchange, arrivals)).await.unwrap()
}

async fn claim(ledger: &Ledger, limit: u32, lease: Duration) -> Vec<Claim> {
    ledger.release(Vec::new(), limit, lease).await.claims
}

fn release(claim: &Claim) -> &Release {
    let Claimed::Scheduled(release) = &claim.of else { panic!("a letter was claimed") };
    release
}

async fn everything(ledger: &Ledger) -> ScheduledQuery {
    let exchanges = ledger.delaying().await.unwrap().iter().map(|delaying| delaying.id).collect();
    ScheduledQuery { exchanges, limit: 100, ..ScheduledQuery::default() }
}

async fn names(ledger: &Ledger, query: ScheduledQuery) -> Vec<String> {
    ledger.scheduled(query).await.unwrap().into_iter().map(|row| row.message_id.unwrap()).collect()
}

async fn only_what_is_due_is_claimed_and_only_once(site: Site) {
    let ledger = site.open().await;
    let in_an_hour = Due { is_relative: true, ..due_at("later", HOUR) };
    hold(&ledger, "x", [in_an_hour, due_at("first", 0), due_at("second", 0)]).await;

    let claimed = claim(&ledger, 10, LEASE).await;
    let sent: Vec<_> = claimed.iter().map(|it| (it.message.exchange.clone(), it.message.body.clone())).collect();
    assert_eq!(sent, [("x".into(), "first".into()), ("x".into(), "second".into())]);
    assert!(claim(&ledger, 10, LEASE).await.is_empty());

    let outcomes = [Outcome::Done, refused(Duration::from_hours(2))];
    let next = ledger.release(claimed.iter().map(Claim::row).zip(outcomes).collect(), 10, LEASE).await;
    assert!(next.claims.is_empty());
    assert!((Duration::from_mins(50)..Duration::from_mins(61)).contains(&next.next.wait().unwrap()));
    assert_eq!(names(&ledger, everything(&ledger).await).await, ["later", "second"]);
    assert_eq!(ledger.delaying().await.unwrap()[0].count, 2);
}

async fn a_claim_that_ends_is_repeated_under_the_same_send(site: Site) {
    let ledger = site.open().await;
    hold(&ledger, "x", [due_at("once", 0)]).await;

    let lapsed = claim(&ledger, 1, Duration::ZERO).await.remove(0);
    let abandoned = claim(&ledger, 1, LEASE).await.remove(0);
    ledger.abandon_claims(LEASE).await.unwrap();
    let last = claim(&ledger, 1, LEASE).await.remove(0);

    let sends = [&lapsed, &abandoned, &last].map(|claim| (claim.send, release(claim).is_repeat));
    assert_eq!(sends, [false, true, true].map(|is_repeat| (lapsed.send, is_repeat)));
}

async fn a_backlog_for_one_exchange_leaves_room_for_another(site: Site) {
    let ledger = site.open().await;
    hold(&ledger, "busy", (0..50).map(|_| due_at("", 0))).await;
    hold(&ledger, "quiet", [due_at("", 0)]).await;

    let claimed = claim(&ledger, 10, LEASE).await;

    assert_eq!(claimed.iter().filter(|release| release.message.exchange == "quiet").count(), 1);
    assert!((6..=10).contains(&claimed.len()));
}

async fn pages_filters_and_counts_cover_several_exchanges(site: Site) {
    let ledger = site.open().await;
    for (exchange, hours) in [("odd", [5, 1, 3]), ("even", [0, 4, 2])] {
        hold(&ledger, exchange, hours.map(|hour| due_at(&format!("Nº{hour}"), LATER + hour * HOUR))).await;
    }
    let all = everything(&ledger).await;
    let last = ledger.scheduled(ScheduledQuery { limit: 2, ..all.clone() }).await.unwrap().remove(1);

    let cases = [
        (ScheduledQuery { after: Some((last.due, last.id)), limit: 3, ..all.clone() }, &["Nº2", "Nº3", "Nº4"][..]),
        (
            ScheduledQuery { due_from: Some(LATER + HOUR), due_before: Some(LATER + 3 * HOUR), ..all.clone() },
            &["Nº1", "Nº2"],
        ),
        (ScheduledQuery { message_id: Some("Nº4".into()), ..all.clone() }, &["Nº4"]),
        (ScheduledQuery { search: Some("nº5".into()), ..all.clone() }, &["Nº5"]),
    ];
    for (query, expected) in cases {
        assert_eq!(names(&ledger, query).await, expected);
    }
    assert_eq!(ledger.count_scheduled(all.exchanges, vec![LATER + 1, LATER + 3 * HOUR]).await.unwrap(), [1, 2, 3]);
}

async fn what_is_being_sent_cannot_be_cancelled_or_moved(site: Site) {
    let ledger = site.open().await;
    hold(&ledger, "x", [due_at("sent", 0), due_at("waits", LATER)]).await;
    let sent = release(&claim(&ledger, 10, LEASE).await[0]).id;
    let waits = ledger.scheduled(everything(&ledger).await).await.unwrap()[1].id;

    let just_after = ScheduledChange::Move(Timestamp::from_microsecond(LATER * 1000 + 1).unwrap());
    assert_eq!(ledger.change_scheduled(vec![sent, waits], just_after).await.unwrap(), (vec![waits], Some(LATER + 1)));
    assert_eq!(ledger.change_scheduled(vec![sent, waits], ScheduledChange::Cancel).await.unwrap().0, [waits]);

    assert_eq!(ledger.scheduled_message(waits, false).await.unwrap(), Standing::Gone);
    assert_eq!(ledger.scheduled_message(waits + 1, false).await.unwrap(), Standing::Unknown);
    assert_eq!(ledger.delaying().await.unwrap()[0].count, 1);
}

async fn a_batch_that_is_stored_again_after_an_error_is_there_once(site: Site) {
    let ledger = site.open().await;
    let first = held("x", [due_at("", LATER)]);
    for batch in (0..20).flat_map(|batch| [batch; 2]) {
        ledger.hold(Held { batch, ..first.clone() }).await.unwrap();
    }

    assert_eq!(site.sql("SELECT count(*) FROM scheduled").await, [[20]]);
    assert_eq!(site.sql("SELECT count(*) FROM scheduled_receipts").await, [[16]]);
}

async fn only_a_sure_repeat_shares_its_send(site: Site) {
    let ledger = site.open().await;
    hold(&ledger, "x", ["sure", "", "equal", "equal", "published twice"].map(|name| due_at(name, 0))).await;

    let redelivered = ["sure", "", "equal", "new"].map(|name| Due { is_redelivered: true, ..due_at(name, 0) });
    let repeats = hold(&ledger, "x", redelivered.into_iter().chain([due_at("published twice", 0)])).await;

    let (claimed, mut sends) = (claim(&ledger, 100, LEASE).await, HashSet::new());
    let shared: Vec<_> = claimed.iter().filter(|it| !sends.insert(it.send)).map(|it| &it.message.body).collect();
    assert_eq!((claimed.len(), repeats), (10, 1));
    assert_eq!(shared, ["sure"]);
}

#[tokio::test]
async fn desks_that_share_a_ledger_release_each_message_once() {
    let site = Site::postgres();
    let (one, other) = (site.open().await, site.open().await);
    hold(&one, "x", (0..1000).map(|_| due_at("", 0))).await;
    let drain = async |ledger: &Ledger| {
        let (mut released, mut outcomes) = (Vec::new(), Vec::new());
        loop {
            let claimed = ledger.release(outcomes, 25, LEASE).await.claims;
            if claimed.is_empty() {
                return released;
            }
            released.extend(claimed.iter().map(|claim| release(claim).id));
            outcomes = claimed.iter().map(|claim| (claim.row(), Outcome::Done)).collect();
        }
    };

    let (first, second) = tokio::join!(drain(&one), drain(&other));

    assert_eq!((first.len() + second.len(), first.iter().chain(&second).collect::<HashSet<_>>().len()), (1000, 1000));
    assert_eq!(one.delaying().await.unwrap(), []);
}

fn keyed(name: &str, key: &str, millis: i64) -> Due {
    Due { key: Some(Keyed::Replace(key.into())), ..due_at(name, millis) }
}

fn cancel(key: &str) -> Due {
    Due { key: Some(Keyed::Cancel(key.into())), ..due_at("cancel", 0) }
}

async fn keys_take_effect_in_order_within_a_batch_and_across_batches(site: Site) {
    let ledger = site.open().await;
    hold(&ledger, "other", [keyed("other a", "a", LATER)]).await;
    hold(&ledger, "x", ["a", "b", "c"].map(|key| keyed(key, key, LATER))).await;
    let changes = [cancel("a"), cancel("a"), keyed("b2", "b", LATER), keyed("b3", "b", LATER), cancel("c")];
    let more = [keyed("c2", "c", LATER), keyed("d", "d", LATER), cancel("d"), cancel("A")];
    hold(&ledger, "x", changes.into_iter().chain(more)).await;

    assert_eq!(names(&ledger, everything(&ledger).await).await, ["other a", "b3", "c2"]);
    assert_eq!(names(&ledger, ScheduledQuery { key: Some("b".into()), ..everything(&ledger).await }).await, ["b3"]);
    assert_eq!(Vec::from_iter(ledger.delaying().await.unwrap().iter().map(|it| it.count)), [1, 2]);
    assert_eq!(ledger.twin_queues().await.unwrap()[0].missed_cancels, 2);
}

async fn a_keyed_message_waits_for_its_queue_to_be_read_and_holds_up_no_other(site: Site) {
    let ledger = site.open().await;
    hold(&ledger, "x", [keyed("keyed", "a", 0), due_at("plain", 0)]).await;
    tokio::time::sleep(Duration::from_millis(5)).await;

    let first = ledger.release(Vec::new(), 10, LEASE).await;
    assert_eq!(Vec::from_iter(first.claims.iter().map(|it| it.message.body.clone())), ["plain"]);
    ledger.note_caught_up("/", "x", first.held_back[0].due).await.unwrap();
    assert!(claim(&ledger, 10, LEASE).await.is_empty());
    ledger.note_caught_up("/", "x", first.held_back[0].now).await.unwrap();
    assert_eq!(claim(&ledger, 10, LEASE).await[0].message.body, "keyed");
}

async fn a_consumer_that_has_lost_its_twin_stores_nothing(site: Site) {
    let ledger = site.open().await;
    assert!(ledger.take_twin("/", "x", 1, LEASE).await.unwrap());
    assert_eq!(ledger.take_twin("/", "x", 2, LEASE).await.unwrap(), !ledger.is_shared());
    ledger.end_subscribing("/", "x", 1).await.unwrap();
    assert!(ledger.take_twin("/", "x", 2, LEASE).await.unwrap());

    for (consumer, name) in [(2, "later"), (1, "slow and earlier")] {
        ledger.hold(Held { consumer, is_in_order: true, ..held("x", [keyed(name, "a", LATER)]) }).await.unwrap();
    }
    assert_eq!(names(&ledger, everything(&ledger).await).await, ["later"]);
}

use jiff::{SignedDuration, Timestamp};
use restante_amqp::{Properties, TableBuf, Value};
use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(
    a_letter_keeps_its_exact_bytes_across_a_reopening,
    a_body_of_16_mib_and_the_longest_names_are_kept,
    each_fate_gives_its_state,
    two_equal_messages_are_two_letters,
    a_redelivery_is_kept_and_names_its_first_copy,
    a_quorum_queue_s_delivery_count_does_not_hide_a_repeat,
    only_a_sure_repeat_is_retried_under_the_same_ids,
    a_second_death_rejoins_its_letter,
    a_death_may_come_before_the_confirm,
    a_second_copy_of_one_send_is_merged,
    a_copied_header_does_not_join_another_letter,
    a_forward_rejoins_only_from_its_target,
    the_rules_learn_the_attempts_or_that_the_letter_is_gone,
    an_old_death_keeps_its_time_and_a_future_one_does_not,
    a_queue_has_a_bounded_number_of_causes,
    a_new_letter_that_another_desk_stores_first_makes_no_old_one_new,
);

async fn a_letter_keeps_its_exact_bytes_across_a_reopening(site: Site) {
    let every_byte: Vec<u8> = (0..=255).collect();
    let odd = death(&every_byte)
        .because("qu'est-ce ?1 $1 \\ \"日本\"")
        .properties(Properties { message_id: Some(b"m\0\xff"), ..Properties::default() })
        .with(|arrival| arrival.origin = Origin { exchange: None, routing_key: vec![0, 0xfe].into() });
    let empty = death("").with(|arrival| {
        arrival.message.properties.clear();
        arrival.origin.exchange = Some("".into());
    });
    let ids = site.open().await.store([odd.clone(), empty.clone()]).await;

    let ledger = site.open().await;
    for (&id, Death { arrival, .. }) in ids.iter().zip([odd, empty]) {
        let entry = ledger.whole(id).await;
        assert_eq!((entry.message, entry.origin, entry.cause), (arrival.message, arrival.origin, arrival.cause));
        assert_eq!(entry.letter.error, arrival.error);
    }
    assert_eq!(ledger.letter(ids[0]).await.message_id.unwrap(), "m\u{fffd}\u{fffd}");
}

async fn a_body_of_16_mib_and_the_longest_names_are_kept(site: Site) {
    let (ledger, mut random) = (site.open().await, fastrand::Rng::with_seed(1));
    let mut name = || (0..2000).map(|_| random.char('\u{4e00}'..'\u{9fff}')).collect::<String>();
    let large = death(b"0123456789abcdef".repeat(1 << 20)).in_queue(&name()).because(&name());
    let ids = ledger.store([death("before"), large.clone(), death("after")]).await;

    let entry = ledger.whole(ids[1]).await;
    assert!(entry.message == large.arrival.message && entry.cause == large.arrival.cause);
    assert_eq!(ledger.scan(all(), None).await.unwrap().len(), 1, "a scan holds few megabytes at once");
    assert_eq!(ledger.export().await.len(), 3);
}

async fn each_fate_gives_its_state(site: Site) {
    let ledger = site.open().await;
    let fates = [
        (Fate::Retry { after: HOUR }, State::Waiting),
        (Fate::Forward(Target::Queue("other".into())), State::Waiting),
        (Fate::Review(Some("no way back".into())), State::Review),
        (Fate::Discard, State::Discarded),
    ];
    let ids = ledger.store(fates.iter().map(|(fate, _)| death("x").fate(fate.clone()))).await;

    for (&id, (_, state)) in ids.iter().zip(fates) {
        assert_eq!(ledger.letter(id).await.state, state);
    }
    let retry = ledger.letter(ids[0]).await;
    assert!(retry.due.unwrap() >= retry.died_at + HOUR);
    assert_eq!(ledger.letter(ids[2]).await.problem.unwrap(), "no way back");
    assert_eq!(ledger.history(ids[3]).await, ["died", "discarded"]);
    assert_eq!(ledger.causes().await.unwrap()[0].letters, Counts { waiting: 2, sent: 0, review: 1, discarded: 1 });
}

async fn two_equal_messages_are_two_letters(site: Site) {
    let ledger = site.open().await;
    let (first, second) = (ledger.store_one(death("same")).await, ledger.store_one(death("same")).await);
    assert!(first.id < second.id && second.repeat_of.is_none());
    assert_eq!(first.id.to_string().to_uppercase().parse(), Ok(first.id));
}

async fn a_redelivery_is_kept_and_names_its_first_copy(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store([death("same"), death("same"), death("other")]).await;

    let again = ledger.try_to_store(["same", "same", "same", "new"].map(|body| death(body).redelivered())).await;

    let copies: Vec<_> = again.unwrap().iter().map(|taken| taken.repeat_of).collect();
    assert_eq!(copies, [Some(ids[0]), Some(ids[1]), None, None]);
    assert_eq!(ledger.counted(all()).await, 7);
}

async fn a_quorum_queue_s_delivery_count_does_not_hide_a_repeat(site: Site) {
    let ledger = site.open().await;
    let tenant = |name| TableBuf::new().with("tenant", Value::text(name));
    let counted = |headers: TableBuf| headers.with("x-delivery-count", Value::I64(1));
    let ids = ledger.store([death("x").headers(tenant("a")), death("x")]).await;

    for (headers, copy) in [(tenant("b"), None), (tenant("a"), Some(ids[0])), (TableBuf::new(), Some(ids[1]))] {
        assert_eq!(ledger.store_one(death("x").headers(counted(headers)).redelivered()).await.repeat_of, copy);
    }
}

async fn only_a_sure_repeat_is_retried_under_the_same_ids(site: Site) {
    let ledger = site.open().await;
    let named =
        |name: &str| death("x").properties(Properties { message_id: Some(name.as_bytes()), ..Properties::default() });
    let batch = [named("once"), death("nameless"), named("twice"), named("twice")].map(Death::retried);
    ledger.store(batch.clone()).await;
    ledger.store(batch.map(Death::redelivered)).await;

    let mut seen = std::collections::HashSet::new();
    for _ in 0..2 {
        let mut claims = ledger.claim_all(8, HOUR).await;
        claims.sort_by_key(|claim| claim.letter);
        let is_new: Vec<_> = claims.iter().map(|claim| seen.insert(claim.send)).collect();
        assert_eq!(is_new, [true, true, true, true, false, true, true, true]);
        ledger.store(claims.iter().map(|claim| death_of(claim).retried())).await;
    }
}

async fn a_second_death_rejoins_its_letter(site: Site) {
    let ledger = site.open().await;
    let sent = ledger.sent("order").await;

    let taken = ledger.store_one(death_of(&sent).because("timeout")).await;

    assert_eq!((taken.id, taken.attempts, taken.state), (sent.letter, 1, State::Review));
    assert_eq!(ledger.history(taken.id).await, ["died", "retried", "died"]);
    let letter = ledger.letter(taken.id).await;
    assert_eq!((letter.deaths, letter.cause.as_str()), (2, "orders rejected: timeout"));
    let letters: Vec<_> = ledger.causes().await.unwrap().iter().map(|cause| cause.letters.total()).collect();
    assert_eq!(letters, [0, 1]);
}

async fn a_death_may_come_before_the_confirm(site: Site) {
    let ledger = site.open().await;
    ledger.store_one(death("order").retried()).await;
    let claim = ledger.claim_one().await;

    let id = ledger.store_one(death_of(&claim).fate(Fate::Retry { after: HOUR })).await.id;
    ledger.confirm(&[claim]).await;

    let letter = ledger.letter(id).await;
    assert_eq!((letter.state, letter.attempts), (State::Waiting, 1));
    assert_eq!(ledger.history(id).await, ["died", "retried", "died"]);
}

async fn a_second_copy_of_one_send_is_merged(site: Site) {
    let ledger = site.open().await;
    let sent = ledger.sent("order").await;

    let together = ledger.try_to_store([death_of(&sent), death_of(&sent)]).await.unwrap();
    let later = ledger.store_one(death_of(&sent)).await;

    assert_eq!([together[0].is_merged, together[1].is_merged, later.is_merged], [false, true, true]);
    assert_eq!(ledger.found(all()).await, [sent.letter]);
    let entry = ledger.whole(sent.letter).await;
    assert_eq!((entry.letter.deaths, entry.history.len()), (2, 5));
}

async fn a_copied_header_does_not_join_another_letter(site: Site) {
    let ledger = site.open().await;
    let sent = ledger.sent("order").await;
    let other_send = Some(Echo { letter: sent.letter, send: Some(SendId::random()) });

    let strangers = [
        death_of(&sent).in_queue("invoices"),
        death_of(&sent).with(|arrival| arrival.cause.vhost = "other".into()),
        death_of(&sent).with(|arrival| arrival.cause.queue = None),
        death("another body").with(|arrival| arrival.echo = other_send),
    ];
    for taken in ledger.try_to_store(strangers).await.unwrap() {
        assert!(taken.id != sent.letter && taken.repeat_of.is_none() && taken.attempts == 0);
    }
    let alike = ledger.store_one(death("order").with(|arrival| arrival.echo = other_send)).await;
    assert_eq!(alike.repeat_of, Some(sent.letter));
    assert_eq!(ledger.letter(sent.letter).await.state, State::Sent);
}

async fn a_forward_rejoins_only_from_its_target(site: Site) {
    let ledger = site.open().await;
    let by_key = Target::Exchange { exchange: String::new(), routing_key: Some("cancel".into()) };
    for target in [Target::Queue("cancel".into()), by_key] {
        let id = ledger.store_one(death("order").fate(Fate::Forward(target))).await.id;
        let claim = ledger.claim_one().await;
        assert_ne!(ledger.store_one(death_of(&claim)).await.id, id);
        assert_eq!(ledger.store_one(death_of(&claim).in_queue("cancel")).await.id, id);
        assert_eq!(ledger.history(id).await, ["died", "forwarded", "died"]);
    }
}

async fn the_rules_learn_the_attempts_or_that_the_letter_is_gone(site: Site) {
    let ledger = site.open().await;
    let (kept, deleted) = (ledger.sent("kept").await, ledger.sent("deleted").await);
    ledger.remove_all(Removal::Delete, only(&[deleted.letter])).await;

    let arrivals = Arrivals::new([death("new"), death_of(&kept), death_of(&deleted)], Vec::new());
    let taken = ledger
        .store_batch(arrivals, |_: &Death, Facts { attempts, .. }| Fate::Review(Some(format!("{attempts:?}"))))
        .await;

    for (taken, told) in taken.unwrap().letters.iter().zip(["Some(0)", "Some(1)", "None"]) {
        assert_eq!(ledger.letter(taken.id).await.problem.unwrap(), told);
    }
}

async fn an_old_death_keeps_its_time_and_a_future_one_does_not(site: Site) {
    let ledger = site.open().await;
    let (now, old) = (ledger.now().await.unwrap(), Timestamp::from_second(1_000_000_000).unwrap());
    let at = |time| death("x").with(|arrival| arrival.died_at = Some(time));

    assert_eq!(ledger.store_one(at(old)).await.died_at, old);
    let died_at = ledger.store_one(at(now + SignedDuration::from_hours(9))).await.died_at;
    assert!((now..=ledger.now().await.unwrap()).contains(&died_at));
}

async fn a_queue_has_a_bounded_number_of_causes(site: Site) {
    let ledger = site.open().await;
    ledger.store((0..1010).map(|number| death("x").because(&format!("error {number}")))).await;
    ledger.store([death("x").because("error 3"), death("x").in_queue("invoices").because("new")]).await;

    let causes = ledger.causes().await.unwrap();
    let letters = |text: &str| causes.iter().find(|cause| cause.key.text == text).unwrap().letters.total();
    assert_eq!((causes.len(), letters("(other errors)"), letters("error 3"), letters("new")), (1002, 10, 2, 1));
}

async fn a_new_letter_that_another_desk_stores_first_makes_no_old_one_new(site: Site) {
    let (ledger, CauseKey { vhost, taken_from: queue, .. }) = (site.open().await, death("").arrival.cause);
    let watches = [(queue.clone(), vec![queue.clone()])].into();
    ledger.record_watches(Watched { vhost: vhost.clone(), age: HOUR, watches, is_all: true }).await.unwrap();
    assert_eq!(ledger.count_backlog(&vhost, &queue, 2, true).await.unwrap().found, 2);
    for hours_ago in [2, 0, 2] {
        let died_at = Some(Timestamp::now() - SignedDuration::from_hours(hours_ago));
        ledger.store([death("").with(|it| (it.died_at, it.is_from_queue) = (died_at, true))]).await;
    }
    assert_eq!(ledger.old_letters().await.unwrap()[&(vhost, queue)], 2);
}

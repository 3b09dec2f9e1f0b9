use std::time::Duration;

use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(
    nothing_is_claimed_before_its_time,
    claims_are_the_earliest_of_one_virtual_host,
    a_claim_holds_a_few_megabytes,
    queues_take_turns,
    a_pause_holds_the_letters_of_its_queues,
    a_lease_that_ends_gives_the_same_send_again,
    claims_can_be_extended_and_released,
    each_outcome_moves_its_letter,
    a_late_outcome_does_not_hide_that_of_the_next_send,
);

const BRIEF: Duration = Duration::from_millis(150);

async fn nothing_is_claimed_before_its_time(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store([HOUR, BRIEF].map(|after| death("x").fate(Fate::Retry { after }))).await;
    let died_at = ledger.letter(ids[1]).await.died_at;

    let claim = ledger.claim_one().await;

    assert!(claim.letter == ids[1] && ledger.now().await.unwrap() > died_at + BRIEF);
    assert!(ledger.claim_now().await.is_empty());
    assert!((3_000_000..3_600_000).contains(&ledger.next_due().await.unwrap()["/"].letters.unwrap()));
}

async fn claims_are_the_earliest_of_one_virtual_host(site: Site) {
    let ledger = site.open().await;
    let elsewhere = ledger.store_one(death("x").retried().with(|arrival| arrival.cause.vhost = "eu".into())).await;
    let ids = ledger.store([BRIEF, Duration::ZERO, Duration::ZERO].map(|after| death("x").fate(Fate::Retry { after })));
    let ids = ids.await;
    let due = ledger.letter(ids[0]).await.due.unwrap();
    eventually(async || (ledger.now().await.unwrap() > due).then_some(())).await;

    assert!(ledger.next_due().await.unwrap()["/"].letters.unwrap() <= -(BRIEF.as_millis() as i64));
    assert_eq!(letters_of(&ledger.claim("/", 2, HOUR).await), ids[1..]);
    assert_eq!(letters_of(&ledger.claim_now().await), ids[..1]);
    assert_eq!(letters_of(&ledger.claim("eu", 9, HOUR).await), [elsewhere.id]);
    assert_eq!(ledger.letter(ids[0]).await.due, None);
}

async fn queues_take_turns(site: Site) {
    let ledger = site.open().await;
    ledger.store(deaths(50).map(|death| death.in_queue("busy").retried())).await;
    let quiet = ledger.store_one(death("x").in_queue("quiet").retried()).await.id;
    ledger.tick().await;
    ledger.tick().await;

    let claims = ledger.claim("/", 10, HOUR).await;
    assert!(letters_of(&claims).contains(&quiet) && claims.len() > 5);
}

async fn a_pause_holds_the_letters_of_its_queues(site: Site) {
    let ledger = site.open().await;
    let forward = |queue| {
        death("x").in_queue(queue).fate(Fate::Forward(Target::Exchange { exchange: "x".into(), routing_key: None }))
    };
    let ids = ledger.store(["pay.eu", "mail"].map(forward)).await;
    assert!(ledger.pause("pay.*", act("pause")).await.unwrap() && !ledger.pause("pay.*", act("pause")).await.unwrap());

    let ledger = site.open().await;
    assert_eq!(letters_of(&ledger.claim_now().await), ids[1..]);
    assert!(ledger.next_due().await.unwrap()["/"].letters > Some(0), "what is paused is not overdue");
    assert!(!ledger.is_sending_held(2 * HOUR).await.unwrap());
    ledger.pause("mail", act("pause")).await.unwrap();
    assert!(ledger.is_sending_held(2 * HOUR).await.unwrap());

    assert_eq!(ledger.resume(Some("pay.eu"), act("resume")).await.unwrap(), 0);
    assert_eq!(ledger.resume(None, act("resume")).await.unwrap(), 2);
    assert_eq!(letters_of(&ledger.claim_now().await), ids[..1]);
}

async fn a_claim_holds_a_few_megabytes(site: Site) {
    let ledger = site.open().await;
    let forward = Fate::Forward(Target::Queue("other".into()));
    ledger.store(vec![death(vec![7; 3 << 20]).fate(forward); 3]).await;
    assert_eq!([ledger.claim_now().await.len(), ledger.claim_now().await.len()], [2, 1]);
}

async fn a_lease_that_ends_gives_the_same_send_again(site: Site) {
    let ledger = site.open().await;
    let before = ledger.store_one(death("order").retried()).await.died_at;
    let first = ledger.claim_all(1, BRIEF).await.remove(0);

    let second = ledger.claim_one().await;

    assert!(ledger.now().await.unwrap() >= before + BRIEF);
    assert_eq!((second.letter, second.send, &second.message), (first.letter, first.send, &message("order")));
    ledger.confirm(&[first]).await;
    ledger.confirm(std::slice::from_ref(&second)).await;
    assert_eq!(ledger.letter(second.letter).await.attempts, 1);
}

async fn claims_can_be_extended_and_released(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store([death("now").retried(), death("later").fate(Fate::Retry { after: HOUR / 2 })]).await;
    let send = ledger.claim_all(1, Duration::ZERO).await[0].send;
    ledger.extend_claims(ids.iter().map(|&id| Row::Letter(id, send)).collect(), HOUR).await.unwrap();
    assert!(ledger.claim_now().await.is_empty());

    ledger.abandon_claims(HOUR).await.unwrap();
    assert_eq!(letters_of(&ledger.claim_now().await), ids[..1]);
    let later = ledger.letter(ids[1]).await;
    assert!(later.due.unwrap() < later.died_at + HOUR);
}

async fn each_outcome_moves_its_letter(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(5).map(Death::retried)).await;
    let claims = ledger.claim_all(5, HOUR).await;

    ledger.confirm(&claims[..1]).await;
    ledger.answer(&claims[1..2], Outcome::Failed("no queue\0".into())).await;
    ledger.answer(&claims[2..3], refused(HOUR)).await;
    ledger.answer(&claims[3..4], refused(Duration::ZERO)).await;
    ledger.answer(&claims[4..], Outcome::Unknown).await;

    let letters = ledger.list(all(), Order::OldestFirst, None, 9).await.unwrap();
    let states: Vec<_> = letters.iter().map(|letter| (letter.state.as_str(), letter.attempts)).collect();
    assert_eq!(states, [("sent", 1), ("review", 0), ("waiting", 0), ("waiting", 0), ("waiting", 0)]);
    assert_eq!(letters[1].problem.as_deref(), Some("no queue\u{fffd}"));
    let again: Vec<_> = ledger.claim_now().await.iter().map(|it| (it.letter, it.send, it.refusals)).collect();
    assert_eq!(again, [(ids[3], claims[3].send, 1), (ids[4], claims[4].send, 0)]);
}

async fn a_late_outcome_does_not_hide_that_of_the_next_send(site: Site) {
    let ledger = site.open().await;
    ledger.store_one(death("order").retried()).await;
    let first = ledger.claim_one().await;
    let id = ledger.store_one(death_of(&first).retried()).await.id;
    let second = ledger.claim_one().await;
    assert_ne!(first.send, second.send);

    ledger.confirm(&[first, second]).await;

    let letter = ledger.letter(id).await;
    assert_eq!((letter.state, letter.attempts), (State::Sent, 2));
}

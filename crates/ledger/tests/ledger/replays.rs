use std::time::Duration;

use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(
    a_replay_sends_each_letter_once_and_survives_a_reopening,
    a_replay_may_take_the_oldest_few_to_another_queue,
    a_replay_leaves_what_came_or_changed_after_its_start,
    a_replay_never_outruns_its_rate,
    a_replay_goes_on_when_its_canaries_live,
    a_replay_stops_when_a_canary_dies,
    a_replay_stops_when_a_canary_cannot_be_sent,
    a_paused_replay_plans_nothing,
    cancelling_takes_back_what_has_not_begun,
    two_replays_of_one_group_send_each_letter_once,
    replays_are_listed_by_user_and_limited,
);

fn at_once() -> ReplayOrder {
    ReplayOrder::default()
}

fn with_canaries(canary_wait: Duration) -> ReplayOrder {
    ReplayOrder { canary: Some(2), canary_wait, ..at_once() }
}

/// Sent, failed, skipped.
async fn tally(ledger: &Ledger, number: i64) -> [u64; 3] {
    let replay = ledger.job(number).await;
    [replay.sent, replay.failed, replay.skipped]
}

async fn a_replay_sends_each_letter_once_and_survives_a_reopening(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(700)).await;
    let number = ledger.begin_replay(all(), at_once()).await;
    let mut claims = ledger.dispatch().await;
    assert_eq!(claims.len(), 500);

    let ledger = site.open().await;
    claims.extend(ledger.dispatch_until(number, ReplayState::Done).await);

    assert_eq!(letters_of(&claims), ids);
    assert_eq!(tally(&ledger, number).await, [700, 0, 0]);
    let entry = ledger.whole(ids[0]).await;
    assert_eq!((entry.letter.state, entry.letter.replays, entry.letter.attempts), (State::Sent, 1, 0));
    assert_eq!(entry.history[1].what.to_string(), "replayed to orders by ada");
    assert_eq!(ledger.feed().await, None);
}

async fn a_replay_may_take_the_oldest_few_to_another_queue(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(5)).await;
    let number = ledger.begin_replay(all(), ReplayOrder { total: 3, to: Some("lab".into()), ..at_once() }).await;

    let claims = ledger.dispatch_until(number, ReplayState::Done).await;

    assert_eq!(letters_of(&claims), ids[..3]);
    assert!(claims.iter().all(|claim| claim.target == Target::Queue("lab".into())));
    let nothing = ledger.begin_replay(in_state(State::Discarded), at_once()).await;
    assert_eq!(ledger.job(nothing).await.state, ReplayState::Done);
}

async fn a_replay_leaves_what_came_or_changed_after_its_start(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(504)).await;
    let number = ledger.begin_replay(all(), at_once()).await;
    let first = ledger.dispatch().await;

    ledger.store(deaths(3).chain([death_of(&first[0])])).await;
    ledger.remove_all(Removal::Discard, only(&ids[500..501])).await;
    ledger.remove_all(Removal::Delete, only(&ids[501..502])).await;
    ledger.edit(ids[502], 1, message("mended"), act("edit")).await.unwrap();
    let rest = ledger.dispatch_until(number, ReplayState::Done).await;

    assert_eq!((letters_of(&rest), &rest[0].message), (ids[502..].into(), &message("mended")));
    assert_eq!((tally(&ledger, number).await, ledger.job(number).await.died_again), ([502, 0, 2], 1));
    assert_eq!(ledger.counted(in_state(State::Review)).await, 4);
}

async fn a_replay_never_outruns_its_rate(site: Site) {
    let ledger = site.open().await;
    ledger.store(deaths(60)).await;
    let number = ledger.begin_replay(all(), ReplayOrder { rate: Some(100.0), ..at_once() }).await;
    let (start, mut sent) = (ledger.job(number).await.started_at, 0);

    eventually(async || {
        sent += ledger.dispatch().await.len() as i64;
        let millis = ledger.now().await.unwrap().as_millisecond() - start.as_millisecond();
        assert!(sent <= millis / 10 + 1, "{sent} in {millis} ms");
        (sent == 60).then_some(())
    })
    .await;
    assert_eq!(ledger.job(number).await.state, ReplayState::Done);
}

async fn a_replay_goes_on_when_its_canaries_live(site: Site) {
    let (ledger, wait) = (site.open().await, Duration::from_millis(200));
    let ids = ledger.store(deaths(5)).await;
    let number = ledger.begin_replay(all(), with_canaries(wait)).await;

    assert_eq!(letters_of(&ledger.dispatch().await), ids[..2]);
    assert_eq!(ledger.job(number).await.state, ReplayState::Watching);
    assert_eq!(letters_of(&ledger.dispatch_until(number, ReplayState::Done).await), ids[2..]);

    assert!(ledger.letter(ids[2]).await.changed_at >= ledger.letter(ids[1]).await.changed_at + wait);
}

async fn a_replay_stops_when_a_canary_dies(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(5)).await;
    let number = ledger.begin_replay(all(), with_canaries(HOUR)).await;
    let canaries = ledger.dispatch().await;
    ledger.feed().await;
    assert!(ledger.feed().await.unwrap() > HOUR / 2);

    ledger.store_one(death_of(&canaries[1])).await;

    let replay = ledger.job(number).await;
    assert_eq!((replay.state, replay.problem.as_deref()), (ReplayState::Stopped, Some("a canary died again")));
    assert!(ledger.dispatch().await.is_empty());
    assert_eq!(ledger.counted(in_state(State::Review)).await, 4);

    ledger.control_replay(number, Control::Resume, act("resume")).await.unwrap();
    assert_eq!(letters_of(&ledger.dispatch().await), ids[2..4]);
    assert_eq!(ledger.job(number).await.state, ReplayState::Watching);
}

async fn a_replay_stops_when_a_canary_cannot_be_sent(site: Site) {
    let ledger = site.open().await;
    ledger.store(deaths(5)).await;
    let number = ledger.begin_replay(all(), with_canaries(HOUR)).await;
    ledger.feed().await;

    ledger.answer(&ledger.claim_now().await, Outcome::Failed("no queue".into())).await;

    assert_eq!(ledger.job(number).await.problem.unwrap(), "a canary could not be sent: no queue");
    assert_eq!((ledger.job(number).await.state, tally(&ledger, number).await), (ReplayState::Stopped, [0, 2, 0]));
}

async fn a_paused_replay_plans_nothing(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(3)).await;
    let number = ledger.begin_replay(all(), at_once()).await;
    let control = async |control| ledger.control_replay(number, control, act("control")).await;

    assert_eq!(control(Control::Pause).await.unwrap().state, ReplayState::Paused);
    assert!(ledger.dispatch().await.is_empty());
    assert_eq!(control(Control::Pause).await.unwrap_err().to_string(), format!("replay {number} is paused already"));

    control(Control::Resume).await.unwrap();
    assert_eq!(letters_of(&ledger.dispatch_until(number, ReplayState::Done).await), ids);
    assert!(matches!(control(Control::Cancel).await, Err(Error::Refused(_))));
    assert!(matches!(ledger.control_replay(99, Control::Pause, act("pause")).await, Err(Error::Refused(_))));
}

async fn cancelling_takes_back_what_has_not_begun(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(6)).await;
    let number = ledger.begin_replay(only(&ids[..5]), at_once()).await;
    let other = ledger.begin_replay(only(&ids[5..]), at_once()).await;
    ledger.feed().await;
    let under_way = ledger.claim_all(2, HOUR).await;

    ledger.control_replay(number, Control::Cancel, act("cancel")).await.unwrap();
    ledger.confirm(&under_way).await;

    assert_eq!(letters_of(&ledger.dispatch_until(other, ReplayState::Done).await), ids[5..]);
    assert_eq!(ledger.found(in_state(State::Review)).await, ids[2..5]);
    assert_eq!((ledger.job(number).await.state, tally(&ledger, number).await[0]), (ReplayState::Cancelled, 2));
}

async fn two_replays_of_one_group_send_each_letter_once(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(600)).await;
    let (first, second) = (ledger.begin_replay(all(), at_once()).await, ledger.begin_replay(all(), at_once()).await);

    let mut claims = ledger.dispatch_until(first, ReplayState::Done).await;
    claims.extend(ledger.dispatch_until(second, ReplayState::Done).await);

    assert_eq!(letters_of(&claims), ids);
    assert_eq!([tally(&ledger, first).await, tally(&ledger, second).await], [[500, 0, 100], [100, 0, 500]]);
}

async fn replays_are_listed_by_user_and_limited(site: Site) {
    let ledger = site.open().await;
    let start = async |user: &str, total| {
        let act = Act { user: user.into(), ..act("replay") };
        ledger.start_replay(Selection { revision: Some(0), ..all() }, ReplayOrder { total, ..at_once() }, act).await
    };
    let ended = start("bob", 0).await.unwrap();
    for _ in 0..100 {
        start("ada", 1).await.unwrap();
    }

    assert!(matches!(start("ada", 1).await, Err(Error::Refused(why)) if why.contains("100 replays")));
    assert_eq!(ledger.replays(Some("bob"), false, None, u64::MAX).await.unwrap(), [ended]);
    assert_eq!(ledger.replays(None, true, None, 999).await.unwrap().len(), 100);
    let page = ledger.replays(None, false, Some(50), 2).await.unwrap();
    assert_eq!([&page[0].id, &page[1].id], ["49", "48"]);
}

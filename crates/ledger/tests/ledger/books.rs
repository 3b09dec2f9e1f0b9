//! What is kept beside the letters.

use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(
    notes_are_set_replaced_and_removed,
    the_audit_trail_is_newest_first_and_by_user,
    activity_is_summed_by_cause_until_it_is_forgotten,
    only_old_causes_with_no_letters_are_forgotten,
);

async fn notes_are_set_replaced_and_removed(site: Site) {
    let ledger = site.open().await;
    for text in [Some("one".to_owned()), Some("два".repeat(500_000)), None] {
        ledger.set_note("alerts", text.clone()).await.unwrap();
        assert!(ledger.note("alerts").await.unwrap() == text);
        assert_eq!(ledger.note("other").await.unwrap(), None);
    }
}

async fn the_audit_trail_is_newest_first_and_by_user(site: Site) {
    let ledger = site.open().await;
    for (count, user) in (1..).zip(["ada", "b\0b", "ada"]) {
        ledger.audit(Act { user: user.into(), ..act("send") }, count).await.unwrap();
    }
    for (user, after, limit, expected) in [
        (None, None, u64::MAX, vec![3, 2, 1]),
        (Some("ada"), None, 9, vec![3, 1]),
        (Some("b\0b"), None, 9, vec![2]),
        (None, Some(3), 1, vec![2]),
    ] {
        let query = AuditQuery { user: user.map(String::from), ..AuditQuery::default() };
        let trail = ledger.audit_trail(query, after, limit).await.unwrap();
        assert_eq!(trail.iter().map(|entry| entry.count).collect::<Vec<_>>(), expected);
    }
}

async fn activity_is_summed_by_cause_until_it_is_forgotten(site: Site) {
    let ledger = site.open().await;
    let start = ledger.now().await.unwrap();
    let sent = ledger.sent("order").await;
    ledger.store([death_of(&sent), death("mail").in_queue("mail")]).await;
    let replay = ledger.begin_replay(all(), ReplayOrder::default()).await;
    ledger.dispatch_until(replay, ReplayState::Done).await;
    let mail = ledger.causes().await.unwrap()[1].id;
    let sum = async |causes| {
        let steps = ledger.activity(causes, start - HOUR, 10).await.unwrap();
        assert!((7..=8).contains(&steps.len()));
        steps.iter().fold([0; 3], |sum, step| [sum[0] + step.deaths, sum[1] + step.retries, sum[2] + step.replays])
    };

    assert_eq!([sum(None).await, sum(Some(vec![mail])).await, sum(Some(vec![])).await], [[3, 1, 2], [1, 0, 1], [0; 3]]);
    ledger.forget_activity(start - HOUR).await.unwrap();
    assert_eq!(sum(None).await, [3, 1, 2]);
    ledger.forget_activity(start + HOUR).await.unwrap();
    assert_eq!(sum(None).await, [0; 3]);
}

async fn only_old_causes_with_no_letters_are_forgotten(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store([death("x").because("kept"), death("x").because("emptied")]).await;
    let (between, emptied) = (ledger.tick().await, ledger.causes().await.unwrap()[1].id);
    let recent = ledger.store_one(death("x").because("recent")).await.id;
    ledger.remove_all(Removal::Delete, only(&[ids[1], recent])).await;

    ledger.forget_causes(between).await.unwrap();
    ledger.store_one(death("x").because("emptied")).await;

    let causes = ledger.causes().await.unwrap();
    assert_eq!(causes.iter().map(|cause| &cause.key.text).collect::<Vec<_>>(), ["kept", "(erased)", "emptied"]);
    assert!(causes[2].id > emptied, "a replay may still name the old id");
}

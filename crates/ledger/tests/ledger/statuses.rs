//! The statuses, notes and merges of causes.

use jiff::{SignedDuration, Timestamp};
use restante_ledger::CauseStatus::{Fixed, Muted, Open, Regressed};
use restante_ledger::*;

use crate::groups::{failing, sizes, unknown};
use crate::site::Site;
use crate::story::*;

on_both!(
    a_status_and_a_note_outlast_a_join_and_a_split,
    only_a_death_after_the_mark_regresses,
    a_mute_ends_when_an_hour_brings_ten_times_the_busiest,
    a_merge_outlasts_regrouping_retention_and_a_move,
);

async fn change(ledger: &Ledger, id: CauseId, change: CauseChange) {
    ledger.change_cause(id, change, "ada".into()).await.unwrap();
}

/// Of each row.
async fn statuses(ledger: &Ledger) -> Vec<CauseStatus> {
    ledger.causes().await.unwrap().iter().map(|cause| cause.status(Timestamp::now())).collect()
}

async fn actions(ledger: &Ledger) -> Vec<String> {
    let rows = ledger.causes().await.unwrap().iter().map(|cause| cause.id).collect();
    ledger.cause_history(rows).await.unwrap().into_iter().map(|event| event.action).collect()
}

async fn a_status_and_a_note_outlast_a_join_and_a_split(site: Site) {
    let ledger = site.open().await;
    ledger.store(["oslo", "rome"].map(unknown)).await;
    change(&ledger, 1, CauseChange::Note("north".into())).await;
    change(&ledger, 2, CauseChange::Note("south".into())).await;
    change(&ledger, 2, CauseChange::Mute(Some(HOUR))).await;
    assert_eq!(statuses(&ledger).await, [Open, Muted]);

    ledger.store(["kyiv", "lima"].map(unknown)).await;
    assert_eq!(sizes(ledger.causes().await.unwrap()).len(), 1);
    ledger.store(["lima"; 100].map(unknown)).await;
    let causes = ledger.causes().await.unwrap();
    assert_eq!((sizes(causes.clone()).len(), statuses(&ledger).await), (2, vec![Muted; 4]));
    assert!(causes.iter().all(|cause| cause.note.as_deref() == Some("north\nsouth")));
    assert_eq!(causes[3].status(Timestamp::now() + 2 * HOUR), Open);
}

async fn only_a_death_after_the_mark_regresses(site: Site) {
    let elsewhere = site.another();
    let (ledger, other) = (site.open().await, elsewhere.open().await);
    ledger.store(["oslo", "rome"].map(unknown)).await;
    other.store([unknown("oslo")]).await;
    change(&ledger, 1, CauseChange::Fixed).await;

    let earlier = Timestamp::now() - SignedDuration::from_secs(2);
    ledger.store([unknown("oslo").with(|arrival| arrival.died_at = Some(earlier)), unknown("rome")]).await;
    ledger.import(other.export().await.into_iter().map(Ok), act("import")).await.unwrap();
    assert_eq!(statuses(&ledger).await, [Fixed, Open]);

    // Each is a row of its own, until together they show that the word varies.
    ledger.store(["kyiv", "lima", "bern", "baku"].map(unknown)).await;
    ledger.store([unknown("oslo")]).await;
    assert_eq!(
        (statuses(&ledger).await, actions(&ledger).await),
        (vec![Regressed; 6], vec!["fixed".into(), "regress".into()])
    );
}

async fn a_mute_ends_when_an_hour_brings_ten_times_the_busiest(site: Site) {
    let ledger = site.open().await;
    for minutes_later in 70..75 {
        site.sql(&format!("UPDATE activity SET minute = minute - {minutes_later}")).await;
        ledger.store(deaths(3)).await;
    }
    change(&ledger, 1, CauseChange::Mute(None)).await;
    ledger.store(deaths(26)).await;
    assert_eq!(statuses(&ledger).await, [Muted]);
    ledger.store(deaths(1)).await;
    assert_eq!((statuses(&ledger).await, actions(&ledger).await), (vec![Open], vec!["mute".into(), "reopen".into()]));
}

async fn a_merge_outlasts_regrouping_retention_and_a_move(site: Site) {
    let ledger = site.open().await;
    ledger.store(["oslo", "rome", "kyiv", "lima"].map(unknown)).await;
    ledger.store([failing("the disk is full"), failing("access denied"), failing("timeout").in_queue("mails")]).await;
    let refusal = ledger.change_cause(5, CauseChange::Merge(vec![7]), "ada".into()).await.unwrap_err();
    assert!(refusal.to_string().contains("same queue and reason"), "{refusal}");
    change(&ledger, 5, CauseChange::Merge(vec![3])).await;
    change(&ledger, 6, CauseChange::Fixed).await;

    ledger.store(["lima"; 100].map(unknown)).await;
    assert_eq!(sizes(ledger.causes().await.unwrap())[0], (1, "the disk is full".into(), 105));
    ledger.remove(Removal::Delete, all(), u64::MAX, act("prune")).await.unwrap();
    ledger.forget_causes(Timestamp::now() + HOUR).await.unwrap();

    let elsewhere = site.another();
    let moved = elsewhere.open().await;
    for _ in 0..2 {
        ledger.move_into(&moved, |_| true).await.unwrap();
    }
    for ledger in [ledger, moved] {
        ledger.store([unknown("rome"), failing("access denied")]).await;
        let expected = [(1, "the disk is full".into(), 1), (6, "access denied".into(), 1)];
        assert_eq!(sizes(ledger.causes().await.unwrap()), expected);
        assert_eq!(actions(&ledger).await, ["merge", "fixed", "regress"]);
    }
}

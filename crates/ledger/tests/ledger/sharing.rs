//! Several desks on one PostgreSQL ledger.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use restante_ledger::*;

use crate::counts::{Run, assert_all_ended, assert_books_balance};
use crate::site::Site;
use crate::story::*;

async fn three_desks() -> (Site, Vec<Ledger>) {
    let site = Site::postgres();
    let desks = join_all((0..3).map(|_| site.open())).await;
    (site, desks)
}

#[tokio::test]
async fn no_letter_gets_two_ids_and_no_send_two_desks() {
    let (_site, desks) = three_desks().await;
    let work = async |desk: &Ledger| {
        let (mut ids, mut claims) = (Vec::new(), Vec::new());
        for _ in 0..10 {
            ids.extend(desk.store(deaths(20).map(Death::retried)).await);
            claims.extend(desk.claim_all(20, HOUR).await);
        }
        (ids, claims)
    };

    let (ids, claims): (Vec<_>, Vec<_>) = join_all(desks.iter().map(work)).await.into_iter().unzip();

    let ids: BTreeSet<_> = ids.concat().into_iter().collect();
    assert!(ids.len() == 600 && ids.iter().eq(&letters_of(&claims.concat())));
    assert_eq!(desks[0].causes().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_replay_s_rate_holds_for_all_desks_together() {
    let (_site, desks) = three_desks().await;
    let ids = desks[0].store(deaths(80)).await;
    let number = desks[0].begin_replay(all(), ReplayOrder { rate: Some(100.0), ..ReplayOrder::default() }).await;
    let (start, sent) = (desks[1].job(number).await.started_at, RefCell::new(Vec::new()));

    let work = async |desk: &Ledger| {
        eventually(async || {
            let claims = desk.dispatch().await;
            sent.borrow_mut().extend(claims);
            let count = sent.borrow().len() as i64;
            let millis = desk.now().await.unwrap().as_millisecond() - start.as_millisecond();
            assert!(count <= millis / 10 + 1, "{count} in {millis} ms");
            (count >= 80).then_some(())
        })
        .await
    };
    join_all(desks.iter().map(work)).await;

    assert_eq!(letters_of(&sent.borrow()), ids);
}

#[tokio::test]
async fn a_lease_has_one_holder_until_it_ends() {
    let (_site, desks) = three_desks().await;
    let names = ["a", "b", "c"];
    let won = join_all(desks.iter().zip(names).map(|(desk, name)| desk.lease("alerts", name, HOUR))).await;
    let winners: Vec<_> = names.into_iter().zip(won).filter(|(_, won)| *won.as_ref().unwrap()).collect();
    let [(winner, _)] = winners[..] else { panic!("{winners:?}") };

    assert!(desks[0].lease("retention", "d", HOUR).await.unwrap());
    assert!(!desks[0].lease("alerts", "d", HOUR).await.unwrap());
    assert!(desks[0].lease("alerts", winner, Duration::ZERO).await.unwrap());
    assert!(desks[1].lease("alerts", "d", HOUR).await.unwrap());
    assert!(!desks[2].lease("alerts", winner, HOUR).await.unwrap());
}

#[tokio::test]
async fn the_counts_equal_the_rows_after_random_runs_side_by_side() {
    let (site, desks) = three_desks().await;
    let run = async |(seed, desk): (u64, &Ledger)| {
        let mut run = Run::new(desk.clone(), seed);
        run.is_alone = false;
        run.steps(150).await;
        run.settle().await;
    };
    join_all((10..).zip(&desks).map(run)).await;

    assert_books_balance(&site, &desks[0]).await;
    assert_all_ended(&desks[0]).await;
}

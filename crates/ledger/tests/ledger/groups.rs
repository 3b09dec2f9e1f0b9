//! Rows that are joined into groups, and parted again.

use std::collections::BTreeMap;

use restante_amqp::{TableBuf, Value};
use restante_analysis::cause::grouping;
use restante_ledger::*;

use crate::damage::go_back_to_format_2;
use crate::site::Site;
use crate::story::*;

on_both!(
    a_group_is_learned_and_a_word_that_repeats_leaves_it,
    a_letter_that_dies_again_is_no_further_evidence,
    a_value_that_always_varies_takes_a_bounded_number_of_rows,
    a_forgotten_row_loses_its_text_and_still_leads_to_its_group,
    letters_of_the_first_release_are_grouped_like_new_ones,
);

pub fn failing(error: &str) -> Death {
    let signature = grouping::signature(error, None, b"");
    death("x").because(&grouping::text_of(&signature)).with(|arrival| arrival.cause.signature = signature)
}

pub fn unknown(word: &str) -> Death {
    failing(&format!("no route to '{word}'"))
}

/// Different ones, with no digit.
fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'm')).collect()
}

pub fn sizes(causes: Vec<Cause>) -> Vec<(CauseId, String, u64)> {
    let mut groups = BTreeMap::new();
    for Cause { group, letters, .. } in causes {
        groups.entry(group.id).or_insert((group.id, group.text, 0)).2 += letters.total();
    }
    groups.into_values().collect()
}

async fn a_group_is_learned_and_a_word_that_repeats_leaves_it(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(["oslo", "rome"].map(unknown)).await;
    let (apart, planned) = (sizes(ledger.causes().await.unwrap()), ledger.revision().await.unwrap());
    assert_eq!(apart, [(1, "no route to 'oslo'".into(), 1), (2, "no route to 'rome'".into(), 1)]);

    ledger.store(["kyiv", "lima"].map(unknown)).await;
    assert_eq!(sizes(ledger.causes().await.unwrap()), [(1, "no route to '*'".into(), 4)]);
    let letter = ledger.letter(ids[1]).await;
    assert_eq!((letter.cause_id.as_str(), letter.cause.as_str()), ("1", "orders rejected: no route to '*'"));
    let joined = ledger.revision().await.unwrap();

    ledger.store(["rome"; 5].map(unknown)).await;
    let parted = [(1, "no route to '*'".into(), 3), (2, "no route to 'rome'".into(), 6)];
    assert_eq!(sizes(ledger.causes().await.unwrap()), parted);
    let groups_at =
        async |revision| Vec::from_iter(ledger.causes_at(revision).await.unwrap().iter().map(|it| it.group.id));
    assert_eq!((groups_at(planned).await, groups_at(joined).await), (vec![1, 2], vec![1; 4]));
}

async fn a_letter_that_dies_again_is_no_further_evidence(site: Site) {
    let ledger = site.open().await;
    ledger.store([unknown("oslo").retried(), unknown("rome"), unknown("kyiv")]).await;
    for _ in 0..6 {
        let claim = eventually(async || ledger.claim("/", 1, HOUR).await.pop()).await;
        ledger.store_one(death_of(&claim).retried()).await;
    }
    assert_eq!(sizes(ledger.causes().await.unwrap()), [(1, "no route to '*'".into(), 3)]);
}

async fn a_value_that_always_varies_takes_a_bounded_number_of_rows(site: Site) {
    let ledger = site.open().await;
    let desks = [ledger.clone(), if ledger.is_shared() { site.open().await } else { ledger.clone() }];
    ledger.store(["home"; 8].map(unknown)).await;
    for batch in 0..30 {
        desks[batch % 2].store((0..40).map(|number| unknown(&word(batch * 40 + number)))).await;
    }
    ledger.store([unknown("home"), failing("no route to 'a' or any other")]).await;

    let causes = ledger.causes().await.unwrap();
    assert!(causes.len() < 100, "{}", causes.len());
    let found = Vec::from_iter(sizes(causes).into_iter().map(|(_, text, count)| format!("{count} {text}")));
    assert_eq!(found, ["9 no route to 'home'", "1200 no route to '*'", "1 no route to 'a' or any other"]);
}

async fn a_forgotten_row_loses_its_text_and_still_leads_to_its_group(site: Site) {
    let ledger = site.open().await;
    let mut ids = ledger.store([unknown("oslo")]).await;
    ids.extend(ledger.store(["rome", "kyiv", "lima"].map(unknown)).await);
    ledger.remove_all(Removal::Delete, only(&ids[..1])).await;
    ledger.forget_causes(ledger.tick().await).await.unwrap();

    let sql = "SELECT (SELECT count(*) FROM causes WHERE text || signature || group_about LIKE '%oslo%')
               + (SELECT count(*) FROM former_groups WHERE group_about LIKE '%oslo%')";
    assert_eq!(site.number(sql).await, 0);
    assert_eq!(sizes(ledger.causes().await.unwrap()), [(1, "no route to '*'".into(), 3)]);

    ledger.remove_all(Removal::Delete, all()).await;
    ledger.forget_causes(ledger.tick().await).await.unwrap();
    assert!(ledger.causes().await.unwrap().is_empty());
}

/// As a framework writes it: the error is the same for all, and only the trace tells the cause.
fn wrapped(root: &str) -> Death {
    let trace = format!("a.Wrapper: failed\n\tat a.Main.run(Main.java:1)\nCaused by: {root}\n\tat a.B.c(B.java:1)");
    let death = failing("a.Wrapper: failed").headers(TableBuf::new().with("x-stacktrace", Value::text(&trace)));
    let signature = restante_analysis::cause::signature(&death.arrival.message, "a.Wrapper: failed");
    death.with(|it| (it.cause.text, it.cause.signature) = (grouping::text_of(&signature), signature))
}

async fn letters_of_the_first_release_are_grouped_like_new_ones(site: Site) {
    let ledger = site.open().await;
    let old = ["a.Full: 7", "a.Gone: 8", "a.Gone: 9"].map(|root| wrapped(root).because("a.Wrapper: failed"));
    let old = old.into_iter().chain(["oslo", "rome", "kyiv"].map(unknown));
    ledger.store(old.map(|death| death.with(|arrival| arrival.cause.signature.clear()))).await;
    let (first, planned) = (Selection { causes: Some(vec![1]), ..all() }, ledger.revision().await.unwrap());
    ledger.start_replay(first, ReplayOrder { total: 3, ..ReplayOrder::default() }, act("replay")).await.unwrap();
    drop(ledger);
    go_back_to_format_2(&site).await;

    let ledger = site.open().await;
    ledger.store([wrapped("a.Gone: 10"), unknown("lima")]).await;
    let expected = [(1, "a.Full: *".into(), 1), (2, "no route to '*'".into(), 4), (5, "a.Gone: *".into(), 3)];
    assert_eq!(sizes(ledger.causes().await.unwrap()), expected);
    let then = Vec::from_iter(ledger.causes_at(planned).await.unwrap().iter().map(|it| (it.id, it.group.id)));
    assert_eq!(then, [(1, 1), (2, 2), (3, 3), (4, 4), (5, 1)], "a plan from before means what it did");
    assert_eq!(site.number(r#"SELECT count(*) FROM replays WHERE selection LIKE '%"causes":[1,5]%'"#).await, 1);
    assert_eq!(
        site.sql("SELECT sum(deaths) FROM activity WHERE cause IN (1, 5) GROUP BY cause ORDER BY cause").await,
        [[1], [2]]
    );
    assert!(ledger.check().await.unwrap().damaged.is_empty());
}

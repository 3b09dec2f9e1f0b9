use jiff::Timestamp;
use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(
    each_part_of_a_selection_narrows_it,
    a_revision_leaves_out_what_came_or_changed_since,
    pages_follow_each_other_in_both_orders,
    a_count_with_a_limit_counts_the_oldest,
);

/// Finding, listing, scanning and counting must agree, with and without a search that everything passes.
async fn assert_selects(ledger: &Ledger, selection: Selection, expected: &[LetterId]) {
    for selection in [Selection { search: Some("order".into()), ..selection.clone() }, selection] {
        assert_eq!(ledger.found(selection.clone()).await, expected, "{selection:?}");
        assert_eq!(ledger.counted(selection.clone()).await, expected.len() as u64, "{selection:?}");
        let listed = ledger.list(selection.clone(), Order::NewestFirst, None, 99).await.unwrap();
        assert!(listed.iter().map(|letter| &letter.id).eq(expected.iter().rev()));
        let scanned = ledger.scan(selection, None).await.unwrap();
        assert!(scanned.iter().map(|entry| &entry.letter.id).eq(expected));
    }
}

async fn each_part_of_a_selection_narrows_it(site: Site) {
    let ledger = site.open().await;
    let second = |second| Some(Timestamp::from_second(second).unwrap());
    let at = |time, death: Death| death.with(|arrival| arrival.died_at = second(time));
    let early = [at(100, death("a")), at(200, death("b").in_queue("mail")), at(300, death("c").fate(Fate::Discard))];
    let [a, b, c] = ledger.store(early).await[..] else { panic!() };
    let between = ledger.tick().await;
    ledger.tick().await;
    let rest = ledger.store(deaths(20).map(|death| death.in_queue("bulk").fate(Fate::Retry { after: HOUR }))).await;
    let [orders, mail, _] = &ledger.causes().await.unwrap()[..] else { panic!() };
    let of = |causes: &[CauseId]| Selection { causes: Some(causes.into()), ..all() };

    for (selection, expected) in [
        (all(), [&[a, b, c], &rest[..]].concat()),
        (of(&[orders.id]), vec![a, c]),
        (of(&[mail.id, 999]), vec![b]),
        (of(&[]), vec![]),
        (in_state(State::Review), vec![a, b]),
        (in_state(State::Sent), vec![]),
        (Selection { states: vec![], ..all() }, vec![]),
        (only(&[c, a, a]), vec![a, c]),
        (only(&[]), vec![]),
        (Selection { since: second(200), before: second(300), ..all() }, vec![b]),
        (Selection { since: Some(between), ..all() }, rest.clone()),
        (Selection { unchanged_since: Some(between), ..all() }, vec![a, b, c]),
        (Selection { since: Some(Timestamp::MIN), before: Some(Timestamp::MAX), ..of(&[mail.id]) }, vec![b]),
        (Selection { states: vec![State::Review], ids: Some(vec![a, b, c]), ..of(&[orders.id]) }, vec![a]),
    ] {
        assert_selects(&ledger, selection, &expected).await;
    }
    assert_eq!(ledger.oldest(State::Discarded).await.unwrap(), Some(c.time()));
    assert_eq!(ledger.oldest(State::Sent).await.unwrap(), None);
}

async fn a_revision_leaves_out_what_came_or_changed_since(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(3)).await;
    let fixed = Selection { revision: Some(ledger.revision().await.unwrap()), ..all() };
    assert_selects(&ledger, fixed.clone(), &ids).await;

    ledger.store(deaths(2)).await;
    ledger.remove_all(Removal::Discard, only(&ids[..1])).await;
    ledger.edit(ids[1], 1, message("edited"), act("edit")).await.unwrap();

    assert_selects(&ledger, fixed, &ids[1..]).await;
}

async fn pages_follow_each_other_in_both_orders(site: Site) {
    let ledger = site.open().await;
    let body = |number| if number % 3 == 0 { "hay" } else { "needle" };
    let ids = ledger.store((0..900).map(|number| death(body(number)))).await;
    let needles: Vec<_> = (0..900).filter(|&number| body(number) == "needle").map(|number| ids[number]).collect();

    for (search, expected) in [(None, ids), (Some("needle".to_owned()), needles)] {
        for order in [Order::OldestFirst, Order::NewestFirst] {
            let (selection, mut seen) = (Selection { search: search.clone(), ..all() }, Vec::new());
            while let page = ledger.ids(selection.clone(), order, seen.last().copied(), 256).await.unwrap()
                && !page.is_empty()
            {
                assert!(page.len() <= 256);
                seen.extend(page);
            }
            if order == Order::NewestFirst {
                seen.reverse();
            }
            assert_eq!(seen, expected);
        }
    }
}

async fn a_count_with_a_limit_counts_the_oldest(site: Site) {
    let ledger = site.open().await;
    ledger.store(["orders", "mail", "orders", "mail", "mail"].map(|queue| death("x").in_queue(queue))).await;
    for (limit, expected) in [(0, vec![]), (3, vec![2, 1]), (u64::MAX, vec![2, 3])] {
        let counts = ledger.count(all(), Some(limit)).await.unwrap();
        assert_eq!(counts.values().map(|counts| counts.review).collect::<Vec<_>>(), expected);
    }
}

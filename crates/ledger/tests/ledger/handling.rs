use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(
    an_edit_keeps_the_first_message_and_is_what_is_sent,
    an_edit_of_a_letter_that_has_changed_is_refused,
    discarding_takes_back_a_retry_but_not_one_under_way,
    a_letter_that_is_edited_after_a_plan_is_replayed_but_not_removed,
    a_long_removal_is_one_entry_of_the_audit_trail,
    what_expires_in_one_day_is_one_entry_of_the_audit_trail,
    deleting_leaves_nothing_and_frees_the_room,
    an_export_is_imported_whole_and_only_once,
    an_import_with_a_fault_takes_nothing,
);

async fn an_edit_keeps_the_first_message_and_is_what_is_sent(site: Site) {
    let ledger = site.open().await;
    let id = ledger.store_one(death("first").retried()).await.id;
    for body in ["second", "the third"] {
        let version = ledger.whole(id).await.version;
        assert_eq!(ledger.edit(id, version, message(body), act("edit")).await.unwrap(), Edited::Yes);
    }

    let entry = ledger.whole(id).await;
    assert_eq!((entry.original, entry.letter.size, entry.letter.edited), (Some(message("first")), 9, true));
    assert_eq!(ledger.history(id).await, ["died", "edited", "edited"]);
    let claim = ledger.claim_one().await;
    assert!(claim.message == message("the third") && claim.is_altered);
}

async fn an_edit_of_a_letter_that_has_changed_is_refused(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store([death("edited"), death("deleted"), death("claimed").retried()]).await;
    ledger.edit(ids[0], 1, message("theirs"), act("edit")).await.unwrap();
    ledger.remove_all(Removal::Delete, only(&ids[1..2])).await;
    ledger.claim_one().await;

    for &id in &ids {
        assert_eq!(ledger.edit(id, 1, message("mine"), act("edit")).await.unwrap(), Edited::Changed);
    }
    assert_eq!(ledger.whole(ids[0]).await.message, message("theirs"));
}

async fn discarding_takes_back_a_retry_but_not_one_under_way(site: Site) {
    let ledger = site.open().await;
    let claimed = ledger.store_one(death("claimed").retried()).await.id;
    ledger.claim_one().await;
    let ids = ledger.store([death("due").retried(), death("review"), death("gone").fate(Fate::Discard)]).await;

    assert_eq!(ledger.remove_all(Removal::Discard, all()).await, 2);

    assert_eq!(ledger.found(in_state(State::Discarded)).await, ids);
    assert_eq!(ledger.found(in_state(State::Waiting)).await, [claimed]);
    ledger.tick().await;
    assert!(ledger.claim_now().await.is_empty());
}

async fn a_letter_that_is_edited_after_a_plan_is_replayed_but_not_removed(site: Site) {
    let ledger = site.open().await;
    let id = ledger.store_one(death("first")).await.id;
    let planned = async || Selection { revision: Some(ledger.revision().await.unwrap()), ..all() };
    let (before, replay) = (planned().await, ledger.begin_replay(all(), ReplayOrder::default()).await);
    ledger.edit(id, 1, message("second"), act("edit")).await.unwrap();

    for removal in [Removal::Discard, Removal::Delete] {
        assert_eq!(ledger.remove_all(removal, before.clone()).await, 0);
    }
    assert_eq!(ledger.dispatch_until(replay, ReplayState::Done).await[0].message, message("second"));
    assert_eq!(ledger.remove_all(Removal::Delete, planned().await).await, 1);
}

async fn a_long_removal_is_one_entry_of_the_audit_trail(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(1300)).await;

    let removed = ledger.remove(Removal::Delete, all(), 1200, act("prune")).await;

    assert_eq!(removed.unwrap(), 1200);
    assert_eq!(ledger.found(all()).await, ids[1200..]);
    assert_eq!(ledger.remove_all(Removal::Delete, in_state(State::Sent)).await, 0);
    let trail = ledger.audit_trail(AuditQuery::default(), None, 9).await.unwrap();
    assert_eq!(trail.iter().map(|entry| (entry.action.as_str(), entry.count)).collect::<Vec<_>>(), [("prune", 1200)]);
}

async fn what_expires_in_one_day_is_one_entry_of_the_audit_trail(site: Site) {
    let ledger = site.open().await;
    ledger.store(deaths(6)).await;
    let expire = async |count| ledger.remove(Removal::Expire, all(), count, act("prune")).await.unwrap();

    assert_eq!([expire(1).await, expire(2).await, expire(9).await, expire(9).await], [1, 2, 3, 0]);

    let trail = ledger.audit_trail(AuditQuery::default(), None, 9).await.unwrap();
    assert_eq!(trail.iter().map(|entry| entry.count).collect::<Vec<_>>(), [6]);
}

async fn deleting_leaves_nothing_and_frees_the_room(site: Site) {
    let (ledger, mut random) = (site.open().await, fastrand::Rng::with_seed(2));
    let mut noise = |size| {
        let mut body = vec![0; size];
        random.fill(&mut body);
        death(body)
    };
    let empty = ledger.used_bytes().await.unwrap();
    let ids = ledger.store((0..3000).map(|number| noise(if number % 10 == 0 { 11_000 } else { 1000 }))).await;
    ledger.edit(ids[1], 1, message("edited"), act("edit")).await.unwrap();
    let full = ledger.used_bytes().await.unwrap();
    assert!((5_000_000..11_000_000).contains(&(full - empty)), "6 MB of bodies take {full} bytes");

    ledger.remove_all(Removal::Delete, all()).await;

    eventually(async || ledger.used_bytes().await.ok().filter(|&bytes| bytes < empty + 100_000)).await;
    for table in ["letters", "messages", "originals", "events"] {
        assert_eq!(site.number(&format!("SELECT count(*) FROM {table}")).await, 0, "{table}");
    }
}

async fn an_export_is_imported_whole_and_only_once(site: Site) {
    let (source, elsewhere) = (site.open().await, site.another());
    source.sent("sent").await;
    let ids = source.store([death([0, 255]).because("timeout"), death("due").fate(Fate::Retry { after: HOUR })]).await;
    source.edit(ids[0], 1, message("edited"), act("edit")).await.unwrap();
    let (exported, target) = (source.export().await, elsewhere.open().await);

    let twice = exported.clone().into_iter().chain(exported.clone()).map(Ok);
    assert_eq!(target.import(twice, act("import")).await.unwrap(), Imported { imported: 3, already_there: 3 });

    let imported = target.export().await;
    assert_eq!(
        imported.iter().map(|entry| entry.letter.state.as_str()).collect::<Vec<_>>(),
        ["sent", "review", "review"]
    );
    for (mut new, old) in imported.into_iter().zip(exported) {
        assert_eq!(new.history.pop().unwrap().what, Happening::Imported { user: "ada".into() });
        let Letter { state, due, changed_at, .. } = old.letter;
        let letter = Letter { state, due, changed_at, ..new.letter };
        assert_eq!(Entry { letter, version: old.version, ..new }, old);
    }
    assert!(target.store_one(death("next")).await.id > ids[1]);
}

async fn an_import_with_a_fault_takes_nothing(site: Site) {
    let (source, elsewhere) = (site.open().await, site.another());
    source.store(deaths(3)).await;
    let (exported, target) = (source.export().await, elsewhere.open().await);
    let mut future = exported[0].clone();
    future.letter.id = "3zzzzzzzzzzzz".parse().unwrap();

    for (fault, said) in [(Err("line 4 is not JSON".to_owned()), "line 4"), (Ok(future), "from the future")] {
        let refusal = target.import(exported.clone().into_iter().map(Ok).chain([fault]), act("import")).await;
        assert!(matches!(refusal, Err(Error::Refused(why)) if why.contains(said)));
    }
    target.store_one(death("afterwards").in_queue("mail")).await;
    assert_eq!((target.found(all()).await.len(), target.causes().await.unwrap().len()), (1, 1));
}

#[tokio::test]
async fn deleting_letters_shrinks_the_files_also_of_a_ledger_that_could_not_shrink() {
    for is_old in [false, true] {
        let site = Site::sqlite();
        let ids = site.open().await.store((0..200).map(|number| death([number; 50_000]))).await;
        if is_old {
            let file = rusqlite::Connection::open(site.file()).unwrap();
            file.execute_batch("PRAGMA auto_vacuum = NONE; VACUUM").unwrap();
        }
        let ledger = site.open().await;
        let kept = ledger.export().await.split_off(150);
        let bytes = |extension| site.file().with_extension(extension).metadata().unwrap().len();
        assert!(bytes("db") > 10_000_000);

        ledger.remove_all(Removal::Delete, only(&ids[..150])).await;
        assert!(bytes("db") + bytes("db-wal") < 3_000_000);
        assert!(ledger.export().await == kept);

        ledger.remove_all(Removal::Expire, all()).await;
        ledger.tidy().await.unwrap();
        assert!(bytes("db") + bytes("db-wal") < 500_000);
    }
}

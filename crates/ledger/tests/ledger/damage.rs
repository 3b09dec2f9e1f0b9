//! Rows that are changed behind the ledger's back.

use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(
    a_damaged_letter_is_set_aside_and_the_rest_are_sent,
    a_damaged_letter_stays_so_wherever_it_goes,
    a_replay_ends_though_one_of_its_sends_is_lost,
    a_damaged_replay_holds_up_no_other,
    a_damaged_scheduled_message_becomes_a_letter,
    an_earlier_format_gets_its_checksums_and_its_actors,
);

/// Each damages the oldest letter, which has been edited.
const DAMAGE: [&str; 10] = [
    "UPDATE messages SET body = routing_key WHERE letter = ?",
    "UPDATE messages SET properties = routing_key WHERE letter = ?",
    "UPDATE originals SET body = routing_key WHERE letter = ?",
    "UPDATE letters SET routing_key = exchange WHERE id = ?",
    "DELETE FROM messages WHERE letter = ?",
    "DELETE FROM originals WHERE letter = ?",
    "UPDATE letters SET send = '{' WHERE id = ?",
    "UPDATE letters SET send = NULL WHERE id = ?",
    "UPDATE letters SET cause = 999 WHERE id = ?",
    "UPDATE letters SET state = 7 WHERE id = ?",
];

async fn damage(site: &Site, statement: &str) {
    site.sql(&statement.replace('?', "(SELECT min(id) FROM letters)")).await;
}

async fn is_set_aside(ledger: &Ledger, id: LetterId) -> bool {
    let listed = ledger.list(only(&[id]), Order::OldestFirst, None, 1).await.unwrap().remove(0);
    listed.damaged && listed.state == State::Review && listed.problem.unwrap().contains("damaged")
}

async fn a_damaged_letter_is_set_aside_and_the_rest_are_sent(site: Site) {
    let ledger = site.open().await;
    for (statement, is_checked_first) in DAMAGE.iter().flat_map(|statement| [(statement, false), (statement, true)]) {
        let ids = ledger.store([death("first").retried(), death("sound").retried()]).await;
        ledger.edit(ids[0], 1, message("edited"), act("edit")).await.unwrap();
        damage(&site, statement).await;
        if is_checked_first {
            assert_eq!(ledger.check_letters(None).await.unwrap(), Some(ids[1]));
            assert!(is_set_aside(&ledger, ids[0]).await, "{statement}");
        }

        let claim = ledger.claim_one().await;
        assert_eq!(claim.letter, ids[1], "{statement}");
        ledger.confirm(&[claim]).await;

        assert!(is_set_aside(&ledger, ids[0]).await, "{statement}");
        assert!(ledger.next_due().await.unwrap().is_empty(), "{statement}");
        assert_eq!((ledger.counted(all()).await, ledger.export().await.len()), (2, 2), "{statement}");
        assert_eq!(ledger.remove_all(Removal::Discard, all()).await, 2, "{statement}");
        assert_eq!(ledger.remove_all(Removal::Delete, all()).await, 2, "{statement}");
        assert_eq!(ledger.counted(all()).await, 0, "{statement}");
    }
}

async fn a_damaged_letter_stays_so_wherever_it_goes(site: Site) {
    let (ledger, sites) = (site.open().await, [site.another(), site.another()]);
    let id = ledger.store_one(death("first").retried()).await.id;
    damage(&site, DAMAGE[0]).await;
    let (imported, moved) = (sites[0].open().await, sites[1].open().await);

    assert!(matches!(ledger.edit(id, 1, message("new"), act("edit")).await, Err(Error::Refused(_))));
    imported.import(ledger.export().await.into_iter().map(Ok), act("import")).await.unwrap();
    ledger.move_into(&moved, |_| true).await.unwrap();

    for ledger in [imported, moved] {
        assert!(is_set_aside(&ledger, id).await);
        let replay = ledger.begin_replay(all(), ReplayOrder::default()).await;
        assert!(ledger.dispatch_until(replay, ReplayState::Done).await.is_empty());
        assert!(ledger.job(replay).await.failed == 1 && is_set_aside(&ledger, id).await);
    }
}

async fn a_replay_ends_though_one_of_its_sends_is_lost(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(3)).await;
    let replay = ledger.begin_replay(all(), ReplayOrder::default()).await;
    ledger.feed().await;
    damage(&site, "UPDATE letters SET send = '{' WHERE id = ?").await;

    assert_eq!(letters_of(&ledger.dispatch_until(replay, ReplayState::Done).await), ids[1..]);
    assert_eq!(ledger.job(replay).await.failed, 1);
}

async fn a_damaged_replay_holds_up_no_other(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(2)).await;
    ledger.begin_replay(only(&ids[..1]), ReplayOrder::default()).await;
    ledger.feed().await;
    site.sql("UPDATE replays SET job = '{'").await;
    let sound = ledger.begin_replay(only(&ids[1..]), ReplayOrder::default()).await;

    assert_eq!(ledger.replays(None, false, None, 9).await.unwrap().len(), 1);
    assert_eq!(letters_of(&ledger.dispatch_until(sound, ReplayState::Done).await), ids);
}

async fn schedule(ledger: &Ledger, bodies: [&str; 3]) {
    let due = bodies.map(|body| Due {
        message: message(body),
        millis: 0,
        is_relative: false,
        is_redelivered: false,
        key: None,
    });
    ledger.hold(held("reminders", due)).await.unwrap();
}

async fn released(ledger: &Ledger) -> Vec<bytes::Bytes> {
    let claimed = ledger.release(Vec::new(), 9, HOUR).await.claims;
    claimed.into_iter().map(|release| release.message.body).collect()
}

async fn a_damaged_scheduled_message_becomes_a_letter(site: Site) {
    let ledger = site.open().await;
    schedule(&ledger, ["read", "due", "sound"]).await;
    site.sql("UPDATE scheduled SET body = routing_key WHERE id < 3").await;

    assert_eq!(ledger.scheduled_message(1, true).await.unwrap(), Standing::Gone);
    assert_eq!(released(&ledger).await, ["sound"]);

    let letters = ledger.found(all()).await;
    assert_eq!((letters.len(), ledger.delaying().await.unwrap()[0].count), (2, 1));
    assert!(is_set_aside(&ledger, letters[0]).await && is_set_aside(&ledger, letters[1]).await);
}

pub async fn go_back_to_format_2(site: &Site) {
    for index in ["causes_by_group", "scheduled_by_key", "scheduled_by_recurring"] {
        site.sql(&format!("DROP INDEX {index}")).await;
    }
    for column in ["key", "recurring", "occurrence"] {
        site.sql(&format!("ALTER TABLE scheduled DROP COLUMN {column}")).await;
    }
    for table in ["cause_events", "sessions", "tokens"] {
        site.sql(&format!("DROP TABLE {table}")).await;
    }
    site.sql("ALTER TABLE audit DROP COLUMN places").await;
    site.sql("ALTER TABLE activity DROP COLUMN letters").await;
    let groups = ["signature", "seen", "group_id", "group_about", "grouped_at", "joined_to", "template"];
    for column in groups.into_iter().chain(["status", "note", "new_letters"]) {
        site.sql(&format!("ALTER TABLE causes DROP COLUMN {column}")).await;
    }
    let added = ["checksum", "original_checksum", "damage", "edit_revision"].map(|column| ("letters", column));
    let commits = matches!(site, Site::Sqlite(_)).then_some(("counters", "commits"));
    site.sql("DROP INDEX letters_by_due").await;
    let more = [("letters", "lane"), ("scheduled", "checksum"), ("scheduled", "lacking")];
    for (table, column) in added.into_iter().chain(more).chain(commits) {
        site.sql(&format!("ALTER TABLE {table} DROP COLUMN {column}")).await;
    }
    for table in ["watches", "watched_queues", "imports", "copies", "former_groups", "error_notes", "scheduled_twins"] {
        site.sql(&format!("DROP TABLE {table}")).await;
    }
    site.sql("CREATE INDEX letters_by_due ON letters (vhost, due) WHERE due IS NOT NULL").await;
    site.sql("DELETE FROM format WHERE version > 2").await;
}

#[tokio::test]
async fn a_migration_waits_for_a_killed_desk_and_is_refused_beside_a_running_one() {
    let site = Site::postgres();
    site.open().await.lease("alerts", "old", HOUR).await.unwrap();
    go_back_to_format_2(&site).await;
    let renew = async {
        loop {
            site.sql("UPDATE leases SET until = until + 1").await;
        }
    };
    let refusal = tokio::select! {
        opened = Ledger::open(site.location()) => opened.err().unwrap().to_string(),
        () = renew => unreachable!(),
    };
    assert!(refusal.contains("earlier release"), "{refusal}");
    assert_eq!(site.number("SELECT max(version) FROM format").await, 2);

    site.sql("UPDATE leases SET until = extract(epoch FROM now()) * 1000 + 500").await;
    site.open().await.store(deaths(1)).await;
}

async fn an_earlier_format_gets_its_checksums_and_its_actors(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(deaths(1100)).await;
    ledger.edit(ids[1050], 1, message("edited"), act("edit")).await.unwrap();
    schedule(&ledger, ["a", "b", "c"]).await;
    for user in ["owner", "(retention)", "(user) owner"] {
        ledger.audit(Act { user: user.into(), ..act("send") }, 1).await.unwrap();
    }
    ledger.start_replay(all(), ReplayOrder::default(), Act { user: "(x".into(), ..act("replay") }).await.unwrap();
    drop(ledger);
    go_back_to_format_2(&site).await;

    let ledger = site.open().await;

    assert_eq!(ledger.export().await.iter().filter(|entry| !entry.letter.damaged).count(), 1100);
    assert_eq!(ledger.whole(ids[1050]).await.original, Some(message("1050")));
    assert_eq!(released(&ledger).await, ["a", "b", "c"]);
    for (actor, count) in [
        (Actor::Owner, 1),
        (Actor::Retention, 1),
        (Actor::User("owner"), 0),
        (Actor::User("(retention)"), 0),
        (Actor::User("(user) owner"), 1),
    ] {
        let query = AuditQuery { user: Some(actor.to_string()), ..AuditQuery::default() };
        assert_eq!(ledger.audit_trail(query, None, 9).await.unwrap().len(), count, "{actor}");
    }
    let actor = Actor::User("(x").to_string();
    assert_eq!(ledger.replays(Some(&actor), false, None, 9).await.unwrap()[0].user, actor);
}

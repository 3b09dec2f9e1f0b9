//! What is left of letters that have been deleted.

use restante_ledger::*;

use crate::damage::go_back_to_format_2;
use crate::groups::{failing, sizes};
use crate::site::Site;
use crate::story::*;

on_both!(
    an_erased_cause_is_known_when_it_comes_again,
    a_cause_that_goes_on_keeps_only_what_its_letters_had_in_common,
    the_subjects_of_the_first_release_lose_their_values,
);

fn unknown(city: &str) -> Death {
    failing(&format!("no route to '{city}'"))
}

async fn rows_with(site: &Site, text: &str) -> i64 {
    site.number(&format!(
        "SELECT (SELECT count(*) FROM causes WHERE text || signature || group_about || coalesce(template, '') LIKE '%{text}%')
         + (SELECT count(*) FROM former_groups WHERE group_about LIKE '%{text}%')"
    ))
    .await
}

async fn an_erased_cause_is_known_when_it_comes_again(site: Site) {
    let ledger = site.open().await;
    ledger.store(["oslo", "rome", "kyiv", "lima"].map(unknown)).await;
    ledger.remove_all(Removal::Expire, all()).await;
    assert_eq!(rows_with(&site, "route").await, 0);

    ledger.store([unknown("kyiv")]).await;
    assert_eq!(sizes(ledger.causes().await.unwrap()), [(1, "no route to 'kyiv'".into(), 1)]);
}

async fn a_cause_that_goes_on_keeps_only_what_its_letters_had_in_common(site: Site) {
    let ledger = site.open().await;
    let ids = ledger.store(["oslo", "rome", "kyiv", "lima"].map(unknown)).await;
    ledger.remove_all(Removal::Delete, only(&ids[..2])).await;
    assert_eq!(sizes(ledger.causes().await.unwrap()), [(1, "no route to '*'".into(), 2)]);

    ledger.change_cause(1, CauseChange::Mute(Some(HOUR)), "ada".into()).await.unwrap();
    ledger.remove_all(Removal::Delete, all()).await;
    for city in ["oslo", "rome", "kyiv", "lima"] {
        assert_eq!(rows_with(&site, city).await, 0, "{city}");
    }
    ledger.store([unknown("bern")]).await;
    assert_eq!(sizes(ledger.causes().await.unwrap()), [(1, "no route to '*'".into(), 1)]);

    ledger.change_cause(1, CauseChange::Reopen, "ada".into()).await.unwrap();
    ledger.remove_all(Removal::Delete, all()).await;
    assert_eq!(rows_with(&site, "route").await, 0);
}

async fn the_subjects_of_the_first_release_lose_their_values(site: Site) {
    let subjects = [
        (
            "prune",
            "vhost /, queue a, search x, y, header h=x, since 2h",
            "vhost /, queue a, a search, a header, since 2h",
        ),
        ("discard", "letter 1, state review", "letter 1, state review"),
        (
            "send",
            "message x to exchange 'e' with key 'x' in virtual host '/'",
            "a message to exchange 'e' in virtual host '/'",
        ),
        ("cancel", "scheduled message sch_1 (message_id 'x') for e", "scheduled message sch_1 for e"),
    ];
    let (ledger, about) = (site.open().await, |action, subject: &str| Act::new("ada".into(), action, subject.into()));
    for (action, subject, _) in subjects {
        ledger.audit(about(action, subject), 1).await.unwrap();
    }
    let replay = about("replay", "cause a rejected: x, to queue b");
    ledger.start_replay(all(), ReplayOrder::default(), replay).await.unwrap();
    drop(ledger);
    go_back_to_format_2(&site).await;

    let ledger = site.open().await;

    let mut trail = ledger.audit_trail(AuditQuery::default(), None, 9).await.unwrap();
    assert_eq!(trail.remove(0).subject, "a cause, to queue b (replay 1)");
    assert_eq!(ledger.replay(1).await.unwrap().unwrap().subject, "a cause, to queue b");
    assert_eq!(Vec::from_iter(trail.iter().rev().map(|it| it.subject.as_str())), subjects.map(|(.., clean)| clean));
    assert_eq!((trail[3].vhost.as_deref(), trail[3].queue.as_deref()), (Some("/"), Some("a")));
}

/// Rows of many sizes, deleted here and there, make SQLite pack pages anew. `secure_delete` alone fails this.
#[tokio::test]
async fn no_copy_of_a_deleted_letter_stays_in_a_page() {
    let (site, mut random) = (Site::sqlite(), fastrand::Rng::with_seed(1));
    let ledger = site.open().await;
    let bodies = Vec::from_iter((0..3000).map(|number| format!("<{number:06}>").repeat(random.usize(10..150))));
    let mut left = Vec::from_iter(ledger.store(bodies.iter().map(death)).await.into_iter().enumerate());
    for _ in 0..3 {
        let gone = Vec::from_iter(left.extract_if(.., |_| random.u8(..10) < 6).map(|(_, id)| id));
        ledger.remove_all(Removal::Delete, only(&gone)).await;

        // By another process, for closing the file here would release SQLite's locks.
        let (file, mut grep) = (site.file(), std::process::Command::new("grep"));
        let found =
            grep.args(["-rahoE", "<[0-9]{6}>"]).arg(file.parent().unwrap()).env("LC_ALL", "C").output().unwrap();
        let found = std::collections::BTreeSet::from_iter(str::from_utf8(&found.stdout).unwrap().lines());
        assert_eq!(Vec::from_iter(found), Vec::from_iter(left.iter().map(|(number, _)| format!("<{number:06}>"))));
    }
    assert_eq!(ledger.export().await.iter().filter(|entry| !entry.letter.damaged).count(), left.len());
    drop(ledger);
    assert!(check_file(&site.file()).unwrap().faults.is_empty());
}

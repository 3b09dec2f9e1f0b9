//! Notes that no letter comes for.

use std::time::Duration;

use restante_amqp::Properties;
use restante_analysis::cause::note::ErrorNote;
use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(notes_expire_and_the_oldest_make_room);

async fn store(ledger: &Ledger, notes: &[&str], letters: &[&str]) -> Vec<Option<String>> {
    let note =
        |id: &&str| ErrorNote { vhost: "/".into(), queue: Some("orders".into()), id: (*id).into(), text: "no".into() };
    let decide = Box::new(|_: &Arrival, _| Fate::Review(None));
    let noting = Noting {
        notes: notes.iter().map(note).collect(),
        by_task_id: false,
        least_wait: Duration::ZERO,
        masks: Default::default(),
        decide,
    };
    let letter =
        |id: &&str| death("x").properties(Properties { message_id: Some(id.as_bytes()), ..Properties::default() });
    let batch = Arrivals::with_notes(letters.iter().map(letter), Vec::new(), Some(noting));
    let mut errors = Vec::new();
    for taken in ledger.store_batch(batch, |death: &Death, _| death.fate.clone()).await.unwrap().letters {
        errors.push(ledger.letter(taken.id).await.error);
    }
    errors
}

async fn notes_expire_and_the_oldest_make_room(site: Site) {
    let (ledger, noted) = (site.open().await, || Some("no".to_owned()));
    store(&ledger, &["old", "older"], &[]).await;
    site.sql("UPDATE error_notes SET at = at - 3600000").await;
    assert_eq!(store(&ledger, &["new"], &["old", "new"]).await, [None, noted()]);
    ledger.tidy().await.unwrap();
    assert_eq!(site.number("SELECT count(*) FROM error_notes WHERE text IS NOT NULL").await, 0);

    store(&ledger, &["first"], &[]).await;
    store(&ledger, &["second"], &[]).await;
    site.sql("UPDATE error_notes SET position = position + (64 << 20) WHERE name LIKE '%second%'").await;
    store(&ledger, &["third"], &[]).await;
    assert_eq!(store(&ledger, &[], &["first", "second", "third"]).await, [None, noted(), noted()]);
}

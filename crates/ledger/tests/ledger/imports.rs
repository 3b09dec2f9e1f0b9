//! An import that is under way, or is cut off.

use std::sync::mpsc;

use restante_ledger::*;
use tokio::task::JoinHandle;

use crate::counts::assert_books_balance;
use crate::site::Site;
use crate::story::*;

on_both!(
    other_work_goes_on_during_an_import_and_sees_none_of_it,
    an_import_that_fails_late_leaves_nothing,
    an_import_that_is_cut_off_leaves_nothing_and_can_be_run_again,
    an_import_waits_for_another_of_the_same_letters,
);

/// More than one transaction takes.
const LETTERS: u64 = 1200;

async fn export(site: &Site) -> Vec<Entry> {
    let elsewhere = site.another();
    let source = elsewhere.open().await;
    source.store(deaths(LETTERS as usize).map(|death| death.in_queue("imported"))).await;
    source.export().await
}

/// An import that has stored some letters, and waits for the end of its input.
struct Halted {
    end: mpsc::Sender<Result<Entry, String>>,
    task: JoinHandle<Result<Imported, Error>>,
}

impl Halted {
    async fn begin(ledger: &Ledger, entries: &[Entry]) -> Self {
        let (ledger, (end, rest), (reaches, reached)) =
            (ledger.clone(), mpsc::channel(), tokio::sync::oneshot::channel());
        let tell = std::iter::once(reaches).filter_map(|reaches| reaches.send(()).ok().and(None));
        let input = Vec::from(entries).into_iter().map(Ok).chain(tell).chain(rest);
        let task = tokio::spawn(async move { ledger.import(input, act("import")).await });
        reached.await.unwrap();
        Self { end, task }
    }

    async fn finish(self, fault: Option<&str>) -> Result<Imported, Error> {
        fault.into_iter().for_each(|fault| self.end.send(Err(fault.into())).unwrap());
        drop(self.end);
        self.task.await.unwrap()
    }
}

async fn assert_is_empty(site: &Site) {
    for table in ["letters", "messages", "events", "causes", "imports", "audit"] {
        assert_eq!(site.number(&format!("SELECT count(*) FROM {table}")).await, 0, "{table}");
    }
}

async fn other_work_goes_on_during_an_import_and_sees_none_of_it(site: Site) {
    let (entries, ledger) = (export(&site).await, site.open().await);
    let import = Halted::begin(&ledger, &entries).await;
    assert!(site.number("SELECT count(*) FROM letters").await > 0);

    ledger.forget_causes(ledger.now().await.unwrap() + HOUR).await.unwrap();
    let own = [ledger.sent("1").await.letter, ledger.store_one(death("1").in_queue("imported")).await.id];
    ledger.tidy().await.unwrap();
    assert_eq!(ledger.found(all()).await, own);
    assert_eq!(ledger.found(Selection { search: Some("1".into()), ..all() }).await, own);
    assert_eq!(ledger.entry(entries[0].letter.id).await.unwrap(), None);
    assert_eq!((ledger.counted(all()).await, ledger.check().await.unwrap().letters), (2, 2));
    assert_eq!(ledger.remove_all(Removal::Discard, in_state(State::Review)).await, 1);
    let planned = Selection { revision: Some(ledger.revision().await.unwrap()), ..all() };

    assert_eq!(import.finish(None).await.unwrap(), Imported { imported: LETTERS, already_there: 0 });
    assert_eq!(ledger.found(all()).await.len() as u64, LETTERS + 2);
    assert_eq!(ledger.remove_all(Removal::Delete, planned).await, 2, "a plan has only what it counted");
    assert_books_balance(&site, &ledger).await;
    let later = Selection { revision: Some(ledger.revision().await.unwrap()), ..all() };
    assert_eq!(ledger.remove_all(Removal::Discard, later).await, LETTERS);
}

async fn an_import_that_fails_late_leaves_nothing(site: Site) {
    let (entries, ledger) = (export(&site).await, site.open().await);
    let refusal = Halted::begin(&ledger, &entries).await.finish(Some("the last line")).await;
    assert!(matches!(refusal, Err(Error::Refused(why)) if why == "the last line"));
    assert_is_empty(&site).await;
}

async fn an_import_that_is_cut_off_leaves_nothing_and_can_be_run_again(site: Site) {
    let (entries, crashed) = (export(&site).await, site.another());
    let import = Halted::begin(&site.open().await, &entries).await;
    let after = if let Site::Sqlite(_) = site {
        for extension in ["db", "db-wal"] {
            std::fs::copy(site.file().with_extension(extension), crashed.file().with_extension(extension)).unwrap();
        }
        assert_eq!(check_file(&crashed.file()).unwrap().checked.letters, 0);
        &crashed
    } else {
        site.sql("UPDATE imports SET until = began - 1").await;
        &site
    };

    let ledger = after.open().await;
    assert!(after.number("SELECT count(*) FROM letters").await > 0 && ledger.found(all()).await.is_empty());
    ledger.tidy().await.unwrap();
    assert_is_empty(after).await;

    assert_eq!(ledger.import(entries.into_iter().map(Ok), act("import")).await.unwrap().imported, LETTERS);
    assert_eq!(import.finish(None).await.is_err(), ledger.is_shared(), "a desk that was only frozen gives up");
    assert_eq!(ledger.counted(all()).await, LETTERS);
    assert_books_balance(after, &ledger).await;
}

async fn an_import_waits_for_another_of_the_same_letters(site: Site) {
    let (entries, ledger) = (export(&site).await, site.open().await);
    let first = Halted::begin(&ledger, &entries).await;

    let (second, first) =
        tokio::join!(ledger.import(entries.into_iter().map(Ok), act("import")), first.finish(Some("a bad line")));

    assert!(first.is_err());
    assert_eq!(second.unwrap(), Imported { imported: LETTERS, already_there: 0 });
    assert_books_balance(&site, &ledger).await;
}

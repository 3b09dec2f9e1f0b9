//! A PostgreSQL server, or a desk, that goes away or stands still.

use std::sync::{Mutex, mpsc};

use futures_util::future::join_all;
use restante_ledger::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::site::{SERVER, Site};
use crate::story::*;

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Open,
    Cut,
    Frozen,
    /// The server gets the next commit, and the desk no answer.
    CutAtCommit,
}

async fn carry(desk: &mut TcpStream, server: &mut TcpStream, line: &watch::Receiver<Line>) -> std::io::Result<()> {
    let (mut asked, mut answered) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    desk.set_nodelay(true).and(server.set_nodelay(true))?;
    while tokio::select! { read = desk.read_buf(&mut asked) => read?, read = server.read_buf(&mut answered) => read? }
        > 0
    {
        server.write_all(&asked).await?;
        if *line.borrow() == Line::CutAtCommit && asked.ends_with(b"COMMIT\0") {
            while !answered.windows(7).any(|bytes| bytes == b"COMMIT\0") && server.read_buf(&mut answered).await? > 0 {}
            break;
        }
        desk.write_all(&answered).await?;
        asked.clear();
        answered.clear();
    }
    Ok(())
}

/// A URL that reaches the site over a line that the case controls.
async fn behind_a_line(site: &Site) -> (String, watch::Sender<Line>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url =
        site.url().replace(&format!(":{}/", SERVER.port), &format!(":{}/", listener.local_addr().unwrap().port()));
    let (switch, line) = watch::channel(Line::Open);
    tokio::spawn(async move {
        while let Ok((mut desk, _)) = listener.accept().await {
            let (mut line, state) = (line.clone(), line.clone());
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", SERVER.port)).await.unwrap();
                tokio::select! {
                    biased;
                    _ = line.wait_for(|line| matches!(line, Line::Cut | Line::Frozen)) => {}
                    _ = carry(&mut desk, &mut server, &state) => return,
                }
                _ = line.wait_for(|&line| line != Line::Frozen).await;
            });
        }
    });
    (url, switch)
}

#[tokio::test]
async fn a_ledger_is_unavailable_while_its_server_is_away_and_then_goes_on() {
    let site = Site::postgres();
    let (url, line) = behind_a_line(&site).await;
    let ledger = Ledger::open(Location::Postgres(url.clone())).await.unwrap();

    for (fault, cause) in [(Line::Cut, "PostgreSQL at 127.0.0.1"), (Line::Frozen, "has not answered for 5 s")] {
        line.send(fault).unwrap();
        // Were each to wait out its own time-out, these would take minutes.
        let (writes, opened) = tokio::join!(
            join_all((0..40).map(|_| ledger.try_to_store(deaths(1)))),
            Ledger::open(Location::Postgres(url.clone()))
        );
        for error in writes.into_iter().map(Result::unwrap_err).chain([opened.err().unwrap()]) {
            assert!(matches!(&error, Error::Unavailable(why) if why.contains(cause)), "{error}");
        }
        line.send(Line::Open).unwrap();
        eventually(async || ledger.try_to_store(deaths(1)).await.ok()).await;
    }
    assert_eq!(ledger.counted(all()).await, 2);
}

#[tokio::test]
async fn sessions_that_the_server_closed_while_idle_cost_no_failure() {
    let site = Site::postgres();
    let ledger = Ledger::open(Location::Postgres(format!("{}&application_name=idle", site.url()))).await.unwrap();
    join_all((0..4).map(|_| ledger.counted(all()))).await;
    let end = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = 'idle'";
    assert!(site.number(end).await > 0);
    eventually(async || (site.number(end).await == 0).then_some(())).await;

    ledger.store(deaths(1)).await;
    assert_eq!(join_all((0..4).map(|_| ledger.counted(all()))).await, [1; 4]);
}

#[tokio::test]
async fn of_several_hosts_the_one_that_answers_is_used() {
    let site = Site::postgres();
    let (url, line) = behind_a_line(&site).await;
    let both = url.replace("/postgres?", &format!(",127.0.0.1:{}/postgres?connect_timeout=2&", SERVER.port));
    let open = async || Ledger::open(Location::Postgres(both.clone())).await.ok();
    let ledger = eventually(open).await;

    line.send(Line::Cut).unwrap();
    eventually(async || ledger.try_to_store(deaths(1)).await.ok()).await;
    line.send(Line::Frozen).unwrap();
    eventually(open).await.store(deaths(1)).await;

    assert_eq!(ledger.counted(all()).await, 2);
}

#[tokio::test]
async fn a_statement_that_was_put_off_and_fails_stores_nothing() {
    let site = Site::postgres();
    let ledger = site.open().await;
    site.sql("ALTER TABLE messages ADD CHECK (body <> '7')").await;

    let batch = Arrivals::new(deaths(9), Vec::new());
    let take = async || ledger.store_batch(batch.clone(), |_, _| Fate::Review(None)).await;

    let error = take().await.unwrap_err().to_string();

    assert!(error.contains("violates check constraint") && !error.contains("Failing row"), "{error}");
    assert_eq!(site.sql("SELECT count(*), (SELECT count(*) FROM causes) FROM letters").await, [[0, 0]]);
    ledger.store(deaths(7)).await;
    site.sql("ALTER TABLE messages DROP CONSTRAINT messages_body_check").await;
    take().await.unwrap();
    assert_eq!(ledger.found(all()).await.len(), 16);
}

#[tokio::test]
async fn a_desk_that_freezes_with_the_lock_loses_it() {
    let site = Site::postgres();
    let (frozen, other) = (site.open().await, site.open().await);
    let ((holds, mut held), (thaw, thawed)) = (tokio::sync::mpsc::unbounded_channel(), mpsc::channel());
    let batch = Arrivals::new([Freezes(death("frozen"), holds, thawed.into())], Vec::new());
    let freeze = |Freezes(_, holds, thawed): &Freezes, _| {
        holds.send(()).unwrap();
        thawed.lock().unwrap().recv().unwrap()
    };
    let store = tokio::spawn(async move { frozen.store_batch(batch, freeze).await });
    held.recv().await.unwrap();

    assert_eq!(other.counted(all()).await, 0, "reading needs no lock");
    eventually(async || other.try_to_store(deaths(1)).await.ok()).await;

    thaw.send(Fate::Discard).unwrap();
    assert!(matches!(store.await.unwrap(), Err(Error::Unavailable(_))));
    assert_eq!(other.counted(all()).await, 1);
}

/// A death that says when the rules are asked, and then waits for its fate.
struct Freezes(Death, tokio::sync::mpsc::UnboundedSender<()>, Mutex<mpsc::Receiver<Fate>>);

impl AsRef<Arrival> for Freezes {
    fn as_ref(&self) -> &Arrival {
        self.0.as_ref()
    }
}

#[tokio::test]
async fn a_batch_whose_commit_got_no_answer_is_stored_once() {
    let site = Site::postgres();
    let (url, line) = behind_a_line(&site).await;
    let ledger = Ledger::open(Location::Postgres(url)).await.unwrap();
    let letters = Arrivals::new(deaths(3), Vec::new());
    let due = |body| Due { message: message(body), millis: 0, is_relative: true, is_redelivered: false, key: None };
    let delayed = held("shop", ["a", "b"].map(due));
    let take = async || ledger.store_batch(letters.clone(), |_, _| Fate::Review(None)).await;
    let rows = async || site.sql("SELECT (SELECT count(*) FROM letters), (SELECT count(*) FROM scheduled)").await;

    line.send(Line::CutAtCommit).unwrap();
    assert!(take().await.is_err() && ledger.hold(delayed.clone()).await.is_err());
    assert_eq!(rows().await, [[3, 2]]);
    line.send(Line::Open).unwrap();
    let taken = take().await.unwrap();
    ledger.hold(delayed).await.unwrap();

    assert_eq!(rows().await, [[3, 2]]);
    assert_eq!(taken.letters.iter().map(|taken| taken.id).collect::<Vec<_>>(), ledger.found(all()).await);
    assert_eq!(ledger.delaying().await.unwrap()[0].count, 2);
}

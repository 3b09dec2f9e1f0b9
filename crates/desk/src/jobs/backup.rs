//! A copy of the built-in broker's files and of the SQLite ledger, as they stood at one moment.
//!
//! No order of two separate copies is safe. A letter is stored and then acknowledged, so a ledger that is older than the
//! broker may lack it; a retry is confirmed and then marked as sent, so a broker that is older than the ledger may too.
//! The ledger therefore stands still while the broker's moment is fixed, and the pair is what a crash would leave.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
pub use restante_ledger::Checked;
use restante_ledger::Image;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

use crate::engine::Context;
use crate::link::{Cut, Files, ListedFile, Readers, off_thread};
use crate::service::Audit;
use crate::{Caller, Error, Result, Tag};

pub const VERSION: u32 = 1;
/// Within a data directory.
pub const BROKER_DIRECTORY: &str = "broker";
pub const LEDGER_FILE: &str = "ledger/ledger.sqlite";
/// The refusal of a desk that has neither a built-in broker nor a SQLite ledger.
pub const NO_FILES: &str = "this desk keeps everything in PostgreSQL; back that up with pg_dump";

const PIECE_BYTES: u64 = 1 << 20;
/// A reader that takes nothing for this long is given up, for the broker can free no space that it still wants.
const PATIENCE: Duration = Duration::from_secs(60);
static PLACES: Semaphore = Semaphore::const_new(4);
/// A check is long, and several would leave the desk no connection to read with.
static CHECKING: Semaphore = Semaphore::const_new(1);

/// The first line of a backup's stream. The files' bytes follow it, in this order, with nothing between them.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub version: u32,
    pub files: Vec<ListedFile>,
}

pub struct Backups {
    pub(crate) context: Context,
    pub(crate) audit: Audit,
}

impl Backups {
    /// How a ledger in PostgreSQL is verified, since no backup holds it.
    pub async fn check_ledger(&self, caller: &Caller) -> Result<Checked> {
        caller.require_tag(Tag::Administrator, "check the ledger")?;
        let _turn = CHECKING.acquire().await;
        Ok(self.context.ledger.check().await?)
    }

    /// If the stream cannot be finished, it ends short of what its first line lists.
    pub async fn make(&self, caller: &Caller) -> Result<BoxStream<'static, io::Result<Bytes>>> {
        caller.require_tag(Tag::Administrator, "make a backup")?;
        let busy = |_| Error::Conflict("four backups are running; wait for one to end".into());
        let place = PLACES.try_acquire().map_err(busy)?;
        let failed = |error: io::Error| Error::Unavailable(format!("cannot make the backup: {error}"));
        let (cut, image) = self.context.ledger.standing_still(self.context.broker.cut()).await?;
        let cut = cut.map_err(failed)?;
        if cut.is_none() && image.is_none() {
            return Err(Error::Conflict(NO_FILES.into()));
        }
        let Files(files, readers) = off_thread(move || gather(cut, image)).await.map_err(failed)?;
        self.audit.record_done(caller.act("backup", "the data directory".into()), 0).await;

        let mut first_line =
            serde_json::to_vec(&Contents { version: VERSION, files }).map_err(|it| failed(it.into()))?;
        first_line.push(b'\n');
        let (pieces, mut received) = mpsc::channel(2);
        pieces.try_send(Ok(first_line.into())).ok();
        self.context.tasks.spawn(async move {
            if let Err(error) = send(readers, &pieces).await {
                tracing::warn!("a backup was broken off: {error}");
                pieces.try_send(Err(error)).ok();
            }
            drop(place);
        });
        Ok(Box::pin(stream::poll_fn(move |context| received.poll_recv(context))))
    }
}

/// The broker's come last, as its checkpoint does among them.
fn gather(cut: Option<Cut>, image: Option<Image>) -> io::Result<Files> {
    let broker = cut.map(|cut| cut()).transpose()?;
    let Files(mut files, mut readers) = broker.unwrap_or_else(|| Files(Vec::new(), Box::new(std::iter::empty())));
    if let Some(image) = image {
        let file = image.into_file().map_err(io::Error::other)?;
        files.insert(0, ListedFile { path: LEDGER_FILE.into(), bytes: file.metadata()?.len() });
        readers = Box::new(std::iter::once(Ok(Box::new(file) as Box<dyn Read + Send>)).chain(readers));
    }
    Ok(Files(files, readers))
}

async fn send(readers: Readers, pieces: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<()> {
    let mut source = Source { readers, current: None };
    loop {
        let piece;
        (piece, source) = off_thread(move || source.next_piece().map(|piece| (piece, source))).await?;
        let Some(piece) = piece else { return Ok(()) };
        let sent = pieces.send_timeout(Ok(piece), PATIENCE).await;
        sent.map_err(|_| io::Error::other("its reader has gone, or takes no more"))?;
    }
}

struct Source {
    readers: Readers,
    current: Option<Box<dyn Read + Send>>,
}

impl Source {
    fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
        loop {
            if let Some(reader) = &mut self.current
                && reader.take(PIECE_BYTES).read_to_end(&mut piece)? > 0
            {
                return Ok(Some(piece.into()));
            }
            self.current = self.readers.next().transpose()?;
            if self.current.is_none() {
                return Ok(None);
            }
        }
    }
}

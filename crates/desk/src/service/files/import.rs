//! Taking in a file that `export` wrote.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::time::Duration;

use bytes::{Buf, Bytes};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use restante_input::text_file;
use restante_ledger::{Entry, Imported};
use tokio::sync::mpsc;

use super::{Files, line};
use crate::access::Right;
use crate::{Caller, Error};

/// Room for an edited letter of the largest size that RabbitMQ takes by default, several times over.
const MAX_LINE_BYTES: u64 = 256 << 20;
const IDLE_TIME: Duration = Duration::from_secs(60);

impl Files {
    /// Takes every letter in `upload`, or none. With `vhost`, they all go there. No letter is sent by this.
    ///
    /// The file is checked into a temporary one first, so that a slow sender does not keep intake from the ledger.
    pub async fn import(
        &self,
        caller: &Caller,
        vhost: Option<String>,
        upload: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Imported, Error> {
        let check = Check {
            caller: caller.clone(),
            vhost: vhost.clone(),
            now: self.ledger.now().await?,
            room: self.settings.max_ledger_bytes.saturating_sub(self.ledger.used_bytes().await?),
        };
        let spool = self.settings.scratch.as_ref().map_or_else(tempfile::tempfile, tempfile::tempfile_in);
        let (spool, (chunks, receiver)) = (spool.map_err(cannot_spool)?, mpsc::channel(4));
        let checked = tokio::task::spawn_blocking(move || check.copy(Upload(receiver, Bytes::new()), spool));

        let mut upload = std::pin::pin!(upload);
        let broken = |cause: &dyn ToString| Error::Invalid(format!("the upload broke off: {}", cause.to_string()));
        while let Some(chunk) = tokio::time::timeout(IDLE_TIME, upload.next()).await.map_err(|idle| broken(&idle))? {
            // After a bad line the rest is still read, because a client that cannot send it all hears no answer.
            _ = chunks.send(chunk.map_err(|error| broken(&error))?).await;
        }
        drop(chunks);
        let spool = checked.await.map_err(|error| cannot_spool(error.into()))??;

        let subject = vhost.as_ref().map_or("a file".into(), |vhost| format!("a file, into {vhost}"));
        let read =
            move |json: io::Result<String>| line::read(&json.map_err(|error| error.to_string())?, vhost.as_deref());
        Ok(self.ledger.import(BufReader::new(spool).lines().map(read), caller.act("import", subject)).await?)
    }
}

struct Check {
    caller: Caller,
    vhost: Option<String>,
    now: Timestamp,
    /// What the ledger has left, in bytes.
    room: u64,
}

impl Check {
    /// Returns `spool`, rewound, with the lines that hold a letter, in UTF-8.
    fn copy(mut self, file: impl Read, spool: File) -> Result<File, Error> {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let (mut file, mut spool, mut bytes) = (BufReader::new(decoded), BufWriter::new(spool), Vec::new());
        for number in 1_u64.. {
            let at_line = |problem: &str| format!("line {number}: {problem}. Nothing was imported");
            let invalid = |problem: &str| Error::Invalid(at_line(problem));
            bytes.clear();
            match text_file::read_line(&mut file.by_ref().take(MAX_LINE_BYTES + 1), &mut bytes).map_err(cannot_spool)?
                as u64
            {
                0 => break,
                1..=MAX_LINE_BYTES => {}
                _ => return Err(invalid(&format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20))),
            }
            let text = str::from_utf8(&bytes);
            let json = text.map_err(|_| invalid("it is not UTF-8 text; unpack the file, or save it as UTF-8"))?.trim();
            if json.is_empty() {
                continue;
            }
            let entry = line::read(json, self.vhost.as_deref()).map_err(|problem| invalid(&problem))?;
            let (vhost, queue) = (&entry.cause.vhost, entry.cause.guard());
            for right in [Right::Read, Right::Write] {
                let allowed = self.caller.require(right, vhost, "queue", queue);
                allowed.map_err(|refusal| Error::Forbidden(at_line(&refusal.to_string())))?;
            }
            if entry.letter.id.is_from_the_future(self.now) {
                return Err(invalid("its `id` is from the future; check the clocks of both desks"));
            }
            self.room = self.room.checked_sub(weight(&entry, json)).ok_or_else(|| {
                Error::Conflict(at_line("the ledger has no room for more; prune it, or raise `max_size` in [ledger]"))
            })?;
            writeln!(spool, "{json}").map_err(cannot_spool)?;
        }
        let mut spool = spool.into_inner().map_err(|error| cannot_spool(error.into_error()))?;
        spool.rewind().map_err(cannot_spool)?;
        Ok(spool)
    }
}

/// About what a letter takes in the ledger. The line's own length counts, which bounds the temporary file too.
fn weight(entry: &Entry, json: &str) -> u64 {
    let messages = entry.original.iter().chain([&entry.message]);
    messages.map(|message| message.properties.len() + message.body.len()).sum::<usize>().max(json.len() / 2) as u64
}

fn cannot_spool(error: io::Error) -> Error {
    Error::Unavailable(format!("cannot keep the upload in a temporary file: {error}. Nothing was imported"))
}

/// The chunks of an upload, and what is left of the last, for a thread that may block.
struct Upload(mpsc::Receiver<Bytes>, Bytes);

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.is_empty() {
            let Some(chunk) = self.0.blocking_recv() else { return Ok(0) };
            self.1 = chunk;
        }
        (&mut self.1).reader().read(buffer)
    }
}

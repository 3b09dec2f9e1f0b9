//! Taking in a file that `export` wrote, or another tool's dump.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use restante_amqp::Message;
use restante_input::text_file;
use restante_ledger::{CauseKey, Imported, Incoming};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::dump::{self, Place};
use super::{Files, line};
use crate::access::Right;
use crate::link::Broker;
use crate::{Caller, Error, Settings};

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
            room: self.settings.get().max_ledger_bytes.saturating_sub(self.ledger.used_bytes().await?),
            broker: self.broker.clone(),
            settings: self.settings.get(),
        };
        let spool = self.settings.get().scratch.as_ref().map_or_else(tempfile::tempfile, tempfile::tempfile_in);
        let (spool, (chunks, receiver)) = (spool.map_err(cannot_spool)?, mpsc::channel(4));
        let checked = tokio::task::spawn_blocking(move || check.copy(Upload(receiver, Bytes::new()), spool));

        let mut upload = std::pin::pin!(upload);
        let broken = |cause: &dyn ToString| Error::Invalid(format!("the upload broke off: {}", cause.to_string()));
        while let Some(chunk) = tokio::time::timeout(IDLE_TIME, upload.next()).await.map_err(|idle| broken(&idle))? {
            // After a bad line the rest is still read, because a client that cannot send it all hears no answer.
            _ = chunks.send(chunk.map_err(|error| broken(&error))?).await;
        }
        drop(chunks);
        let (spool, place) = checked.await.map_err(|error| cannot_spool(error.into()))??;

        let subject = vhost.as_ref().map_or("a file".into(), |vhost| format!("a file, into {vhost}"));
        let read = move |json: io::Result<String>| {
            let json = json.map_err(|error| error.to_string())?;
            match &place {
                None => line::read(&json, vhost.as_deref()).map(Incoming::from),
                Some(place) => {
                    place.arrival(serde_json::from_str(&json).map_err(|error| error.to_string())?).map(Incoming::from)
                }
            }
        };
        Ok(self.ledger.import(BufReader::new(spool).lines().map(read), caller.act("import", subject)).await?)
    }
}

struct Check {
    caller: Caller,
    vhost: Option<String>,
    now: Timestamp,
    /// What the ledger has left, in bytes.
    room: u64,
    broker: Broker,
    settings: Arc<Settings>,
}

impl Check {
    /// Returns `spool`, rewound, with a line in UTF-8 for each letter. For a dump it also returns where that goes.
    fn copy(mut self, file: impl Read, spool: File) -> Result<(File, Option<Place>), Error> {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let (mut file, mut spool, mut first_line) = (BufReader::new(decoded), BufWriter::new(spool), Vec::new());
        let (blank_lines, first_byte) = dump::skip_blanks(&mut file).map_err(cannot_spool)?;
        if first_byte == Some(b'{') {
            text_file::read_line(&mut file.by_ref().take(MAX_LINE_BYTES), &mut first_line).map_err(cannot_spool)?;
        }
        let is_export = first_byte.is_none() || line::is_of_export(&first_line);
        let file = Read::chain(Cursor::new(first_line), file);
        let place = match is_export {
            true => self.copy_export(file, blank_lines + 1, &mut spool).map(|()| None)?,
            false => self.copy_dump(file, &mut spool)?,
        };
        let mut spool = spool.into_inner().map_err(|error| cannot_spool(error.into_error()))?;
        spool.rewind().map_err(cannot_spool)?;
        Ok((spool, place))
    }

    fn copy_export(&mut self, mut file: impl BufRead, first_line: u64, spool: &mut impl Write) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for number in first_line.. {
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
            self.admit(&entry.cause, weight(entry.original.iter().chain([&entry.message]), json), at_line)?;
            if entry.letter.id.is_from_the_future(self.now) {
                return Err(invalid("its `id` is from the future; check the clocks of both desks"));
            }
            writeln!(spool, "{json}").map_err(cannot_spool)?;
        }
        Ok(())
    }

    fn copy_dump(&mut self, file: impl BufRead, spool: &mut impl Write) -> Result<Option<Place>, Error> {
        let (mut reader, mut known_place) = (dump::Reader::new(file, MAX_LINE_BYTES), None);
        loop {
            let next = reader.next();
            let at_message = |problem: &str| format!("{}: {problem}. Nothing was imported", reader.position());
            let invalid = |problem: String| Error::Invalid(at_message(&problem));
            let Some(dumped) = next.map_err(invalid)? else { return Ok(known_place) };
            let place = match &known_place {
                Some(place) => place,
                None => known_place.insert(self.place()?),
            };
            let json = serde_json::to_string(&dumped).map_err(|error| cannot_spool(error.into()))?;
            let arrival = place.arrival(dumped).map_err(invalid)?;
            self.admit(&arrival.cause, weight([&arrival.message].into_iter(), &json), at_message)?;
            writeln!(spool, "{json}").map_err(cannot_spool)?;
        }
    }

    /// Blocks while the broker is asked.
    fn place(&self) -> Result<Place, Error> {
        let vhost = self.caller.enter(&self.settings, self.vhost.as_deref())?;
        let topology = Handle::current().block_on(self.broker.topology(vhost, Duration::ZERO))?;
        Ok(Place { settings: self.settings.clone(), topology })
    }

    /// `at` adds the letter's place in the file to a problem.
    fn admit(&mut self, cause: &CauseKey, weight: u64, at: impl Fn(&str) -> String) -> Result<(), Error> {
        for right in [Right::Read, Right::Write] {
            let allowed = self.caller.require(right, &cause.vhost, "queue", cause.guard());
            allowed.map_err(|refusal| Error::Forbidden(at(&refusal.to_string())))?;
        }
        self.room = self.room.checked_sub(weight).ok_or_else(|| {
            Error::Conflict(at("the ledger has no room for more; prune it, or raise `max_size` in [ledger]"))
        })?;
        Ok(())
    }
}

/// About what a letter takes in the ledger. The line's own length counts, which bounds the temporary file too.
fn weight<'a>(messages: impl Iterator<Item = &'a Message>, json: &str) -> u64 {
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
